"""Reads the default features of formats 1 and 2, as channel records of format 2 and readings."""

import math

import numpy as np

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.persistence.layout import parse_layout
from streamrrcf.persistence.records import Float, Int
from streamrrcf.persistence.state_reader import StateReader

# Format 1.
_HISTORY_LENGTH, _PADDING, _INIT_COUNT, _MASKED_VALUE = 2048, 16, 32, 1e38

# Format 2 has a memory image of the channels' records and then the stream's, without zero pages.
# The arrays named `unused` stand for the 8-byte words of fields that are rebuilt.
_PAGE_WORDS, _STREAM_BYTES, _RING_LENGTH = 16, 336, 16_384
_TRANSITION = (
    "{time origin first_step peak end tolerance period due_time sign:i8 duration:i8 "
    "is_scheduled:i8}"
)
_CHANNEL = parse_layout(
    "is_context:i8 last_time interval irregularity last_value last_change resolution unused_1[6] "
    "count:i8 unused_2[7] init_buffer[16] unused_3[432] states[8]{unused[10] rest_value "
    "longest_rest rest_total} unused_4[790] "
    f"transitions[32]{_TRANSITION} daily_events[48]{{occurred_days:i8 observed_days:i8 "
    f"has_occurred:i8 transition{_TRANSITION}}} seasonal_origin residual_mean "
    "seasons[2]{total loss level level_loss count unused[2]} bins[432,3]:f4 origin unused_5[2] "
    "history_count:i8 unused_6[10244] history[16400]:f4 unmasked_history[512]:f4"
)
_RANGES = frozendict(
    dict.fromkeys(("last_value", "init_buffer", "origin", "seasonal_origin"), Float())
    | dict.fromkeys(("bins", "history", "unmasked_history"), Float())
    | dict.fromkeys(("count", "history_count"), Int())
    | {"last_time": Float(-1e18, 1e18), "interval": Float(0, 1e18), "resolution": Float(0)}
)


def read_version_1(
    encoder: StateReader, count: int, end_time: float
) -> tuple[StructArray, list[FloatArray]]:
    """Return the records, and each channel's readings, newest first. An anomalous one is NaN."""
    tracks, lags = encoder.read_group("tracks"), np.arange(1, _HISTORY_LENGTH + 1)
    ring = tracks.read_array("trusted", np.float32, (count, _HISTORY_LENGTH + _PADDING))
    ages, init_counts = (tracks.read_array(name, np.int64, (count,)) for name in ("age", "n_first"))
    relative = np.take_along_axis(ring, (lags - ages[:, np.newaxis]) % _HISTORY_LENGTH, axis=1)
    readings = relative + tracks.read_array("origin", np.float64, (count,))[:, np.newaxis]
    readings[relative > _MASKED_VALUE] = np.nan
    init_buffers = tracks.read_array("first", np.float64, (count, _INIT_COUNT))
    channels = np.zeros(count, _CHANNEL)
    channels["last_time"], channels["interval"] = end_time, 1.0
    return channels, [
        first[:init_count][::-1] if 0 < init_count < _INIT_COUNT else history[lags <= age]
        for history, age, first, init_count in zip(
            readings, ages, init_buffers, init_counts, strict=True
        )
    ]


def read_version_2(encoder: StateReader, count: int) -> tuple[StructArray, list[FloatArray]]:
    """Return the records, and each channel's readings, newest first."""
    reader = encoder.read_group("features")
    page_count = (count * _CHANNEL.itemsize + _STREAM_BYTES) // (8 * _PAGE_WORDS) + 1
    page_mask = reader.read_array("page_mask", np.uint8, (math.ceil(page_count / 8),))
    is_used = np.unpackbits(page_mask, count=page_count).astype(bool)
    pages = np.zeros((page_count, _PAGE_WORDS), np.int64)
    pages[is_used] = reader.read_array("pages", np.int64, (int(is_used.sum()), _PAGE_WORDS))
    channels: StructArray = np.ndarray(count, _CHANNEL, pages)
    for name, field in _RANGES.items():
        field.validate(channels[name], f"{reader.path}.{name}")
    return channels, list(map(_read_history, channels))


def _read_history(channel: StructScalar) -> FloatArray:
    if channel["count"] < len(channel["init_buffer"]):
        return np.asarray(channel["init_buffer"][: channel["count"]][::-1])
    count, unmasked = channel["history_count"], channel["unmasked_history"]
    lags = np.arange(1, min(count, _RING_LENGTH) + 1)
    relative = channel["history"][(lags - count) % _RING_LENGTH]
    relative[: len(unmasked)] = unmasked[(count - lags[: len(unmasked)]) % len(unmasked)]
    readings, precision = channel["origin"] + relative.astype(float), 2 * abs(np.spacing(relative))
    # Undo the rounding to float32, which would hide the resolution and the idle values.
    last_value, resolution = channel["last_value"], channel["resolution"] or 1.0
    quantized = last_value + np.round((readings - last_value) / resolution) * resolution
    for exact in quantized, 0.0, *channel["states"]["rest_value"], last_value:
        readings = np.where(abs(readings - exact) <= precision, exact, readings)
    return np.asarray(readings)
