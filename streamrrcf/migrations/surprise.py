"""The default features of formats 1 and 2, rebuilt by a replay of their history.

Schedules and seasonal profiles reach further back than the history, so they are merged in.
"""

import dataclasses
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.detectors.forest import RobustRandomCutForest
from streamrrcf.features.surprise.encoder import SurpriseEncoder
from streamrrcf.features.surprise.limits import LIMIT
from streamrrcf.features.surprise.models.transition_log import LOG_LENGTH, TRANSITION
from streamrrcf.features.surprise.parameters import (
    DAY,
    INIT_SAMPLE_COUNT,
    PERIOD_TOLERANCE,
    STEP_RATIO,
    WEEK,
)
from streamrrcf.features.surprise.table import BIN_OFFSETS, FEATURE_NAMES, INDEX, IS_FORECAST_ERROR
from streamrrcf.forest.capacity import decode_coordinates
from streamrrcf.forest.coordinates import ORIGIN
from streamrrcf.migrations.surprise_records import read_version_1, read_version_2
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline.clock import COMMITTED, load_clock
from streamrrcf.pipeline.config import PARAMETERS, DetectorConfig
from streamrrcf.pipeline.runner import Runner
from streamrrcf.pipeline.state import Snapshot, create_snapshot
from streamrrcf.pipeline.step import LEARN, SAMPLE

_MAX_UNTIMED_ROWS, _RESCORED_COUNT = 65_536, 2048
_RATE_TOLERANCE = 0.02  # a ratio of two channels' intervals this near an integer is one
_MAX_IRREGULARITY = 0.1  # above it, format 2 did not keep its history aligned in time
_MIN_VISITS, _MAX_VISITS = 3, 12  # format 2 has three, which cannot stand for many more


class _Replay(Runner):
    def _warn_of_unknown_channels(self) -> None:
        """The saved detector has warned already."""


def upgrade_state(version: int, parameters: State, learned: State) -> None:
    """Convert both dicts in place. All but the default features are in format 3 already."""
    reader, wrapped = StateReader(learned, "state.learned"), parameters.get("detector")
    # A `WindowedDetector` has the forest's parameters in the detector that it wraps.
    settings = wrapped._get_params() if isinstance(wrapped, RobustRandomCutForest) else {}
    settings = {
        name: value for name, value in (settings | parameters).items() if name in PARAMETERS
    }
    config = DetectorConfig(**settings)
    config = dataclasses.replace(config, seed=config.seed or 0, warm_up=DetectorConfig.warm_up)
    snapshot, now = create_snapshot(config), load_clock(reader)[COMMITTED]
    names = snapshot.frontend.channels.with_state(reader.read_group("channels"))
    encoder, count = reader.read_group("encoder"), len(names.names)
    sample_count = encoder.read_group("counters").read_int("sample_count")
    old_channels, histories = (
        read_version_1(encoder, count, now["time"])
        if version == 1
        else read_version_2(encoder, count)
    )

    snapshot = snapshot.with_channels(names, np.zeros(count))
    state = _replay_histories(snapshot, old_channels, histories, now).get_state()
    learned["encoder"] = state["encoder"]
    learned["encoder"]["counters"]["sample_count"] = sample_count
    if wrapped is not None:
        parameters["detector"] = _retrain_detector(wrapped, state["forest"], config.tree_size)
        return
    learned["forest"], counters = state["forest"], reader.read_group("threshold").fields["counters"]
    if counters["score_count"]:  # otherwise it is still in warm-up
        learned["threshold"] = state["threshold"]
        learned["threshold"]["counters"] |= {
            key: counters[key] for key in ("sample_count", "elapsed")
        }


def upgrade_filter(detector: Any, learned: State) -> None:
    """Replace a filter's scores in place, if they came from the default features."""
    inner = detector
    while not hasattr(inner, "config") and hasattr(inner, "detector"):
        inner = inner.detector
    if getattr(getattr(inner, "config", None), "features", None) != "surprise":
        return
    frontend = inner._bound.frontend if hasattr(inner, "detector") else inner._snapshot.frontend
    features = frontend.encoder.features
    profiles, length = features.channels["matrix_profile"], features.history.long_distances.shape[1]
    lags = np.arange(min(profiles["count"].max(initial=0), _RESCORED_COUNT), 0, -1)[:, np.newaxis]
    rows = features.history.values[np.arange(len(profiles)), (lags - profiles["count"]) % length]
    clone, scores = detector.clone(), []
    for row in np.where(lags <= profiles["count"], rows + profiles["origin"], np.nan).tolist():
        sample = dict(zip(frontend.channels.names, row, strict=True))
        scores.append(clone.score_one(sample))
        clone.learn_one(sample)
    threshold = learned["threshold"]
    # The first scores are those of an untrained detector.
    window = np.array(scores[len(scores) // 4 :][::-1][: len(threshold["scores"])][::-1])
    mean = float(window.sum()) / max(len(window), 1)
    squares = float(((window - mean) ** 2).sum())
    threshold["counters"] |= {"score_count": len(window), "mean": mean, "squares": squares}
    threshold["scores"], threshold["counters"]["peak_squares"] = window, squares


def _replay_histories(
    snapshot: Snapshot, old_channels: StructArray, histories: list[FloatArray], now: StructScalar
) -> Snapshot:
    times, rows = _align_histories(old_channels, histories, now)
    if not len(rows):
        return snapshot
    samples, replay = SAMPLE.create(len(rows)), _Replay(snapshot)
    if now["has_time"]:
        samples["seconds"], samples["zone"] = times, 0.0
    else:
        snapshot.frontend.clock["time"] = times[0]
    # Earlier transitions enter the log once it has started, so that the replay expects theirs.
    for part in slice(2 * INIT_SAMPLE_COUNT), slice(2 * INIT_SAMPLE_COUNT, None):
        replay._run(rows[part], samples[part], LEARN)
        encoder = replay._get_snapshot().frontend.encoder
        assert isinstance(encoder, SurpriseEncoder)
        channels, end_time = encoder.features.channels, times[: part.stop][-1]
        for channel, old in zip(channels, old_channels, strict=True):
            _merge_transitions(channel["transitions"]["log"], old, now["origin"], end_time)
    for channel, old in zip(channels, old_channels, strict=True):
        channel["sampling"]["last_time"] = old["last_time"]
        _merge_seasons(channel, old)
        if old["irregularity"] > _MAX_IRREGULARITY:  # the replay's even times inflate its errors
            channel["sampling"]["irregularity"] = old["irregularity"]
            for feature in np.flatnonzero(IS_FORECAST_ERROR):
                channel["bins"][BIN_OFFSETS[feature] : BIN_OFFSETS[feature + 1]] = 0
                channel["limits"][feature], channel["histograms"][feature] = LIMIT.create(2), 0
    return replay._get_snapshot()


def _align_histories(
    channels: StructArray, histories: list[FloatArray], now: StructScalar
) -> tuple[FloatArray, FloatArray]:
    """Return times on the fastest channel's grid, and (times, channels) readings or NaN."""
    intervals, end_time = channels["interval"], channels["last_time"].max(initial=-np.inf)
    unit = min(intervals[intervals > 0], default=1.0) if now["has_time"] else 1.0
    ratios = np.maximum(intervals / unit, 1.0)
    ratios = np.where(abs(ratios - ratios.round()) < _RATE_TOLERANCE, ratios.round(), ratios)
    ages = [
        np.round((end_time - last_time) / unit + ratio * np.arange(len(history)))
        for last_time, ratio, history in zip(channels["last_time"], ratios, histories, strict=True)
    ]
    row_ages = np.unique(np.concatenate([[], *ages]))
    if not now["has_time"]:  # the clock counts rows, so empty ones are needed too
        row_ages = np.arange(min(row_ages.max(initial=-1) + 1, _MAX_UNTIMED_ROWS))
    rows = np.full((len(row_ages) + 1, len(channels)), np.nan)  # the last row takes older readings
    for index, history in enumerate(histories):
        rows[np.searchsorted(row_ages, ages[index]), index] = history
    return end_time - unit * row_ages[::-1], rows[:-1][::-1].copy()


def _convert_transitions(old: StructArray) -> StructArray:
    names = {"sign", "time", "origin", "first_step", "peak", "end", "duration", "is_scheduled"}
    entries = TRANSITION.create(len(old), **{name: old[name] for name in names | {"period"}})
    entries["is_lasting"] = (abs(old["end"] - old["origin"]) > old["tolerance"]) & (old["sign"] % 2)
    entries["jump_count"] = 1
    return entries


def _expand_daily_events(events: StructArray) -> StructArray:
    """Return a transition for each day on which a recurring event occurred."""
    days = np.arange(3 * int(WEEK / DAY) + 1)  # before the next due time
    masks = (events["occurred_days"] | events["has_occurred"])[:, np.newaxis]
    has_occurred = (masks >> days & 1 != 0) & (np.bitwise_count(masks) > 1)
    index, day = np.nonzero(has_occurred)
    entries = _convert_transitions(events["transition"][index])
    entries["time"] = events["transition"]["due_time"][index] - day * DAY
    # An entry is due again if it is the latest of an unbroken daily or weekly series.
    series, is_latest = masks[index, 0] >> day, day == has_occurred.argmax(axis=1)[index]
    is_daily = np.isin(series & 0x7F, (0x1F, 0x3F, 0x7F)) & (series & (series + 1) & 0xFF == 0)
    is_weekly = (series >> 7 & series >> 14 & 1 != 0) & ~is_daily
    entries["period"] = np.where(is_daily, DAY * is_latest, WEEK * is_weekly)
    entries["is_scheduled"] = is_daily | is_weekly
    return entries


def _merge_transitions(
    log: StructScalar, old: StructScalar, origin: float, end_time: float
) -> None:
    """Add the saved transitions up to `end_time` that the replay did not find."""
    recent = _convert_transitions(old["transitions"])
    recent = recent[recent["time"] >= origin]  # any others are in sample counts, before a calendar
    entries = log["entries"][: 0 if old["irregularity"] > _MAX_IRREGULARITY else None].copy()
    for saved, period in (recent, 0.0), (_expand_daily_events(old["daily_events"]), DAY):
        new, known = saved[:, np.newaxis], entries
        is_same = (
            abs(new["time"] - known["time"]) <= 2 * old["interval"] + PERIOD_TOLERANCE * period
        )
        is_same &= (new["sign"] == known["sign"]) & (
            STEP_RATIO * known["first_step"] > new["first_step"]
        )
        for name in "period", "is_scheduled":
            entries[name] = np.where(
                known[name], known[name], (is_same * new[name]).max(0, initial=0)
            )
        entries = np.concatenate((entries, saved[~is_same.any(axis=1)]), dtype=entries.dtype)
    entries = entries[(entries["sign"] != 0) & (entries["time"] <= end_time)]
    if not len(entries):
        return
    # Evict as the log does. It is complete only since the latest large entry that it lacks.
    ages = end_time - entries["time"] + 1
    entries = entries[np.argsort(-abs(entries["peak"] - entries["origin"]) / ages)]
    entries, evicted = np.sort(entries[:LOG_LENGTH], order="time"), entries[LOG_LENGTH:]
    is_large = 2 * evicted["first_step"] > np.median(entries["first_step"])
    start_time = min(log["start_time"], entries["time"][0])
    log["start_time"] = evicted["time"][is_large].max(initial=start_time)
    entries["period"] *= entries["time"] + entries["period"] > end_time
    lasting = np.flatnonzero(entries["is_lasting"])
    entries["stay"][lasting[:-1]] = np.diff(entries["time"][lasting])
    log["entries"] = TRANSITION.select(entries, np.arange(len(entries)), LOG_LENGTH)
    log["latest_index"] = max(lasting, default=LOG_LENGTH - 1)
    log["next_due_time"] = end_time


def _merge_seasons(channel: StructScalar, old: StructScalar) -> None:
    """Replace the bins that the replay visited less often, or at wrong times."""
    profiles = np.split(old["bins"].astype(float), [96])  # daily and weekly
    for feature, period, visits, season in zip(
        (INDEX.daily_residual, INDEX.weekly_residual),
        (DAY, WEEK),
        profiles,
        old["seasons"],
        strict=True,
    ):
        bins = channel["bins"][BIN_OFFSETS[feature] : BIN_OFFSETS[feature + 1]]
        # Each new bin takes the old ones at its first and its third quarter.
        positions = (np.arange(len(bins))[:, np.newaxis] + [0.25, 0.75]) * len(visits) / len(bins)
        visits = np.ma.masked_equal(visits[positions.astype(int)].reshape(len(bins), -1), 0)
        center = old["seasonal_origin"] + np.ma.median(visits, axis=1).filled(0)
        scale = np.hypot(np.maximum(visits.std(axis=1).filled(0), season["loss"]), channel["noise"])
        count = visits.count(axis=1) / 2
        total = np.clip(season["count"] * old["interval"] / period, _MIN_VISITS, _MAX_VISITS)
        count[count == _MIN_VISITS] = total
        is_wrong = abs(bins["center"] - center) > STEP_RATIO * scale
        is_replaced = (count > 0) & (
            is_wrong | (bins["count"] < np.minimum(count - 1, _MIN_VISITS))
        )
        for name, values in ("center", center), ("scale", scale), ("count", count):
            bins[name][is_replaced] = values[is_replaced]


def _retrain_detector(detector: Any, forest: State, min_count: int) -> Any:
    detector = detector.clone()
    points = decode_coordinates(forest["trees"]["points"]) + forest["frame"][ORIGIN]
    for index in range(max(len(points), min_count) if points.size else 0):
        point = points[index % len(points)]
        if isinstance(detector, RobustRandomCutForest):
            detector.learn_values(point)
        else:
            detector.learn_one(dict(zip(FEATURE_NAMES, point.tolist(), strict=True)))
    return detector
