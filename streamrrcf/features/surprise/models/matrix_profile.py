"""The left matrix profile: the distance from the latest readings to their best earlier match.

For every lag, the distance between the stream and the stream that long ago is an exponentially
weighted mean of absolute differences, so a sample costs O(lags) whatever the length of a match.
The long match searches all of the history, on every fourth sample.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import Float32Array, IntArray, StructScalar
from streamrrcf.jit.decorators import inlined, to_float32
from streamrrcf.jit.simd import LANES, broadcast, load, maximum, minimum, reduce_min, store_all
from streamrrcf.persistence.records import Float, Int, Record

MAX_RELATIVE_VALUE = 1e30

_SHORT_RATE = 0.6
_LONG_STRIDE, _LONG_WINDOWS = 4, 4
_SEARCH_BLOCK = LANES * LANES
# The history grows to this length for one channel, and to a share of it for more. The short and
# the medium match search an eighth of that.
_MAX_LENGTH, _MIN_MAX_LENGTH, _RECENT_DIVISOR = 16_384, 4096, 8

MATRIX_PROFILE = Record(
    count=Int(),
    origin=Float(),  # the float32 history is relative to it
    long_distance=Float(0),
    best_lag=Int(),
)


class History(NamedTuple):
    """One row per channel. The length is a power of two."""

    values: Float32Array  # (channels, length + LANES): a ring, newest first; see `get_position`
    recent_distances: Float32Array  # (channels, 2, recent length): short and medium, by lag
    long_distances: Float32Array  # (channels, length)


def compute_history_shapes(counts: IntArray) -> list[tuple[int, ...]]:
    """Return the shapes of a `History` for channels with these counts of readings."""
    channel_count = len(counts)
    max_length = max(_MAX_LENGTH >> (channel_count - 1).bit_length(), _MIN_MAX_LENGTH)
    length = min(max(2 << int(counts.max(initial=0)).bit_length(), 2 * _SEARCH_BLOCK), max_length)
    recent_length = min(length, max_length // _RECENT_DIVISOR)
    return [
        (channel_count, length + LANES),
        (channel_count, 2, recent_length),
        (channel_count, length),
    ]


def resize_history(history: History, retained: IntArray, counts: IntArray) -> History:
    """Return a history for `counts`, whose first channels are the `retained` ones."""
    resized = History(*(np.zeros(shape, np.float32) for shape in compute_history_shapes(counts)))
    for source, target in zip(history[1:], resized[1:], strict=True):
        length = min(source.shape[-1], target.shape[-1])
        target[: len(retained), ..., :length] = source[retained, ..., :length]
    old_length, length = history.long_distances.shape[1], resized.long_distances.shape[1]
    positions = np.arange(1, min(old_length, length) + 1) - counts[: len(retained), np.newaxis]
    values = np.take_along_axis(history.values[retained], positions % old_length, axis=1)
    np.put_along_axis(resized.values[: len(retained)], positions % length, values, axis=1)
    resized.values[:, length:] = resized.values[:, :LANES]
    return resized


@inlined
def needs_resizing(profile: StructScalar, history: History) -> bool:
    """Whether the history is half full and not yet at its full length."""
    length, channel_count = history.long_distances.shape[1], len(history.values)
    is_short = length < _MIN_MAX_LENGTH or length * channel_count * 2 <= _MAX_LENGTH
    return bool(is_short and 2 * profile.count >= length)


@inlined
def get_position(profile: StructScalar, history: Float32Array, lag: int) -> int:
    """The index in `history` of the reading that is `lag` samples older than the next one."""
    return int((lag - profile.count) & (len(history) - LANES - 1))


@inlined
def to_relative(origin: float, reading: float) -> float:
    return to_float32(min(max(reading - origin, -MAX_RELATIVE_VALUE), MAX_RELATIVE_VALUE))


@inlined
def _get_min_lag(window: int) -> int:
    """The exclusion zone, which keeps a subsequence from matching its own beginning."""
    return LANES * min(max(2 * window // LANES, 1), LANES)


@inlined
def _compute_difference(profile: StructScalar, history: Float32Array, lag: int, value: Any) -> Any:
    difference = value - load(history, get_position(profile, history, lag))
    # The lower bound keeps a perfect match from decaying into slow subnormal numbers.
    return maximum(
        maximum(difference, broadcast(to_float32(1 / MAX_RELATIVE_VALUE))), 0 - difference
    )


@inlined
def _blend(distances: Float32Array, lag: int, difference: Any, rule: tuple[Any, Any]) -> Any:
    (rate, max_difference), distance = rule, load(distances, lag)
    return distance + (minimum(difference, max_difference) - distance) * rate


@inlined
def _create_rule(rate: float, max_difference: float) -> Any:
    max_difference = min(max(max_difference, 1 / MAX_RELATIVE_VALUE), MAX_RELATIVE_VALUE)
    return broadcast(to_float32(rate)), broadcast(to_float32(max_difference))


@inlined
def predict_matches(
    profile: StructScalar,
    history: Float32Array,
    recent: Float32Array,
    reading: float,
    window: int,
    max_differences: tuple[float, float, float],
) -> tuple[float, float, float]:
    """Return the short, medium and long distance, or NaN while the history is too short."""
    min_lag = _get_min_lag(window)
    if profile.count < min_lag + 2 * LANES:
        return math.nan, math.nan, math.nan
    value = broadcast(to_relative(profile.origin, reading))
    short_rule = _create_rule(_SHORT_RATE, max_differences[0])
    medium_rule = _create_rule(1 / (1 + window), max_differences[1])
    short = medium = broadcast(to_float32(math.inf))
    for lag in range(min_lag, min(profile.count, recent.shape[1]) - LANES + 1, LANES):
        difference = _compute_difference(profile, history, lag, value)
        short = minimum(short, _blend(recent[0], lag, difference, short_rule))
        medium = minimum(medium, _blend(recent[1], lag, difference, medium_rule))
    return float(reduce_min(short)), float(reduce_min(medium)), profile.long_distance


@inlined
def get_reading(profile: StructScalar, history: Float32Array, lag: int) -> float:
    return float(profile.origin + history[get_position(profile, history, lag)])


@inlined
def update_matches(
    profile: StructScalar,
    history: Float32Array,
    recent: Float32Array,
    distances: Float32Array,
    reading: float,
    window: int,
    max_differences: tuple[float, float, float],
) -> None:
    value, min_lag = broadcast(to_relative(profile.origin, reading)), _get_min_lag(window)
    short_rule = _create_rule(_SHORT_RATE, max_differences[0])
    medium_rule = _create_rule(1 / (1 + window), max_differences[1])
    # Lags just beyond the history so far are updated too, so that they do not start from 0.
    end_lag = profile.count + _SEARCH_BLOCK
    for lag in range(min_lag, min(end_lag, recent.shape[1]), LANES):
        difference = _compute_difference(profile, history, lag, value)
        store_all(recent[0], lag, _blend(recent[0], lag, difference, short_rule))
        store_all(recent[1], lag, _blend(recent[1], lag, difference, medium_rule))
    if profile.count % _LONG_STRIDE:
        return
    rule = _create_rule(_LONG_STRIDE / (_LONG_STRIDE + _LONG_WINDOWS * window), max_differences[2])
    best_distance, best_lag = to_float32(math.inf), 0
    for start in range(min_lag, min(end_lag, len(distances)), _SEARCH_BLOCK):
        smallest = broadcast(to_float32(math.inf))
        for lag in range(start, min(start + _SEARCH_BLOCK, end_lag, len(distances)), LANES):
            distance = _blend(
                distances, lag, _compute_difference(profile, history, lag, value), rule
            )
            store_all(distances, lag, distance)
            if lag < profile.count:
                smallest = minimum(smallest, distance)
        if reduce_min(smallest) < best_distance:
            best_distance, best_lag = reduce_min(smallest), start
    if best_lag:
        while distances[best_lag] > best_distance and best_lag < len(distances) - 1:
            best_lag += 1
        profile.long_distance, profile.best_lag = best_distance, best_lag


@inlined
def append_history(
    profile: StructScalar, history: Float32Array, reading: float, is_masked: bool
) -> None:
    """A masked reading is replaced by what followed the best match, so it is no match itself."""
    value = to_relative(profile.origin, reading)
    if is_masked:
        value = history[get_position(profile, history, max(profile.best_lag, 1))]
    position = get_position(profile, history, 0)
    history[position] = value
    if position < LANES:  # vectors are loaded past the end of the ring
        history[len(history) - LANES + position] = value
    profile.count += 1


@inlined
def move_origin(profile: StructScalar, history: Float32Array, origin: float) -> None:
    """Keep the float32 history precise when the level has moved far from its origin."""
    shift = to_relative(profile.origin, origin)
    for position in range(len(history)):
        history[position] = to_relative(shift, history[position])
    profile.origin = origin if abs(shift) >= MAX_RELATIVE_VALUE else profile.origin + shift
