"""A threshold from the latest scores: fixed, an exact quantile, or mean + k standard deviations.

The arrays are the whole state. A quantile above the floor needs a sorted list, which cannot enter
a kernel. So the kernel interpolates between two cached order statistics and, once they are out of
date, sets `threshold` to NaN for `SortedScores` to refresh them.
"""

import math
from typing import NamedTuple

import numpy as np
from sortedcontainers import SortedList

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.jit.decorators import inlined, kernel
from streamrrcf.persistence.records import Float, Int, Record
from streamrrcf.persistence.state_reader import State, StateReader

MAX_SCORE = 1e100  # squares of smaller scores, and their sums, are finite
FIXED, QUANTILE, KSIGMA = range(3)

_MAX_CANCELLATION = 1e6  # the sum of squares is recomputed after it falls by this factor
_KSIGMA_MIN_SCORES, _QUANTILE_MIN_SCORES = 32, 128
_KSIGMA_RUN_LIMIT = 8
_MAX_CHANGES = 32

THRESHOLD_STATE = Record(
    sample_count=Int(),
    elapsed=Float(),  # seconds from the first sample to the next one
    score_count=Int(),
    consecutive_anomaly_count=Int(),
    mean=Float(-MAX_SCORE, MAX_SCORE),
    squares=Float(0),  # the sum of squared deviations from the mean
    peak_squares=Float(),  # its maximum since it was recomputed
)
_HEADER = Record(
    threshold=Float(),  # NaN while it is out of date
    rank=Int(),  # of `lower`, from the top; 0 if it and `upper` are out of date
    lower=Float(),
    upper=Float(),
    change_count=Int(),  # of the scores above the floor, since the last refresh
    length=Int(),
    parameter=Float(),
    floor=Float(),
    ceiling=Float(),
    method=Int(),
    window_size=Int(),
    warm_up_count=Int(),
    warm_up_seconds=Float(),
    min_length=Int(),
    run_limit=Int(),  # how many scores of an anomalous run enter the window
    above_floor_count=Int(),
    state=THRESHOLD_STATE,
    changes=Float()[_MAX_CHANGES, 2],  # the entering and the leaving score
)
_unpack_settings = _HEADER.create_unpacker("change_count", "length", "parameter", "floor")


class ThresholdRule(NamedTuple):
    method: int
    parameter: float  # q or k
    window_size: int
    floor: float = -math.inf
    ceiling: float = math.inf
    warm_up_count: int = 0
    warm_up_seconds: float = 0.0


class RollingThreshold(NamedTuple):
    header: StructArray
    scores: FloatArray  # a ring that grows to `window_size`

    def get_threshold_view(self) -> memoryview[float]:
        return self.header["threshold"].data  # type: ignore[no-any-return]

    def with_rule(self, rule: ThresholdRule) -> RollingThreshold:
        return create_threshold(rule, self.header["state"], self.scores)

    def with_capacity(self) -> RollingThreshold:
        """Return a threshold whose ring is larger."""
        size = min(max(4 * len(self.scores), 32), self.header["window_size"][0])
        scores = np.zeros(size)
        scores[: len(self.scores)] = self.scores
        return RollingThreshold(self.header, scores)

    def get_state(self) -> State:
        return {
            "counters": THRESHOLD_STATE.get_state(self.header["state"]),
            "scores": self.scores[: self.header["length"][0]].copy(),
        }


def create_threshold(
    rule: ThresholdRule, state: StructArray = None, scores: FloatArray | None = None
) -> RollingThreshold:
    min_length, run_limit = _KSIGMA_MIN_SCORES, _KSIGMA_RUN_LIMIT
    if rule.method == QUANTILE:
        # One run of anomalies takes at most half of the ranks above the quantile.
        min_length = min(round(1 / (1 - rule.parameter)), _QUANTILE_MIN_SCORES)
        run_limit = max(1, int((1 - rule.parameter) * rule.window_size / 2))
    min_length = min(min_length, rule.window_size)
    header = _HEADER.create(**rule._asdict(), min_length=min_length, run_limit=run_limit)
    if state is None or scores is None:
        is_ready = not (rule.warm_up_count or rule.warm_up_seconds)
        header["threshold"] = rule.floor if is_ready and rule.floor > -math.inf else math.inf
        return RollingThreshold(header, np.zeros(0))
    header["state"] = state
    header["length"] = length = min(state["score_count"][0], rule.window_size)
    header["above_floor_count"] = np.count_nonzero(scores[:length] > rule.floor)
    _refresh_threshold(header)
    return RollingThreshold(header, scores)


def load_threshold(rule: ThresholdRule, reader: StateReader) -> RollingThreshold:
    state = THRESHOLD_STATE.load(reader, "counters")
    length = min(int(state["score_count"][0]), rule.window_size)
    scores = reader.read_array("scores", np.float64, (length,))
    reader.require(np.abs(scores).max(initial=0) < MAX_SCORE, "scores", "are too large")
    return create_threshold(rule, state, scores)


@kernel
def _refresh_threshold(header: StructArray) -> None:
    _recompute_threshold(header[0])


@inlined
def is_warm(header: StructScalar) -> bool:
    state = header.state
    return bool(
        state.sample_count >= header.warm_up_count and state.elapsed >= header.warm_up_seconds
    )


@inlined
def is_full(threshold: RollingThreshold) -> bool:
    """Whether `with_capacity` must be called before `update_threshold`."""
    header = threshold.header[0]
    return bool(header.length == len(threshold.scores) < header.window_size)


@inlined
def update_threshold(
    threshold: RollingThreshold, score: float, is_excluded: bool, is_accepted: bool, elapsed: float
) -> None:
    """Add a sample's score. `is_excluded` means that it is anomalous, under protection.

    Only the first scores of such a run are added, so a fault cannot hide itself. Without a
    ceiling, all are once the change `is_accepted`.
    """
    header = threshold.header[0]
    state, is_added = header.state, is_warm(header)
    state.consecutive_anomaly_count = state.consecutive_anomaly_count + 1 if is_excluded else 0
    if is_excluded and (not is_accepted or header.ceiling < math.inf):
        is_added = state.consecutive_anomaly_count <= header.run_limit
        if header.method == KSIGMA:
            margin = header.threshold - state.mean if header.length >= header.min_length else 0.0
            score = min(score, header.threshold + 2 * margin)
    state.sample_count += 1
    state.elapsed = max(state.elapsed, elapsed)
    if is_added and abs(score) < MAX_SCORE:
        _add_score(header, threshold.scores, score)
    _recompute_threshold(header)


@inlined
def _add_score(header: StructScalar, scores: FloatArray, score: float) -> None:
    state, is_growing = header.state, header.length < header.window_size
    index, previous_mean = state.score_count % header.window_size, state.mean
    leaving = -math.inf if is_growing else scores[index]
    scores[index] = score
    state.score_count += 1
    header.length += is_growing

    replaced = previous_mean if is_growing else leaving
    state.mean += (score - replaced) / header.length
    state.squares += (score - replaced) * (score - state.mean + replaced - previous_mean)
    state.peak_squares = max(state.peak_squares, state.squares)
    if index == header.window_size - 1 or state.squares * _MAX_CANCELLATION < state.peak_squares:
        total = squares = 0.0
        for index in range(header.length):
            total += scores[index] - score
        state.mean = score + total / header.length
        for index in range(header.length):
            squares += (scores[index] - state.mean) ** 2
        state.squares = state.peak_squares = squares

    if score > header.floor or leaving > header.floor:
        header.above_floor_count += int(score > header.floor) - int(leaving > header.floor)
        if header.change_count < _MAX_CHANGES:
            header.changes[header.change_count, 0] = score
            header.changes[header.change_count, 1] = leaving
        header.change_count += 1
        is_outside = max(score, leaving) < header.lower or min(score, leaving) > header.upper
        if not is_outside or header.change_count >= _MAX_CHANGES:
            header.rank = 0


@inlined
def _recompute_threshold(header: StructScalar) -> None:
    length = header.length
    position = (length - 1) * header.parameter
    if not is_warm(header):
        header.threshold = math.inf
    elif header.method == FIXED or length < header.min_length:
        header.threshold = header.floor if header.floor > -math.inf else math.inf
    elif header.method == KSIGMA:
        std = math.sqrt(header.state.squares / (length - 1))
        header.threshold = max(header.state.mean + header.parameter * std, header.floor)
    elif header.above_floor_count < length - math.ceil(position):
        header.threshold = header.floor
    elif header.rank != length - int(position):
        header.threshold = math.nan
    else:
        quantile = header.lower + (header.upper - header.lower) * (position % 1)
        header.threshold = min(quantile, header.ceiling)


class SortedScores:
    """A cache of the scores above the floor, in order. One change costs O(log window_size)."""

    def __init__(self) -> None:
        self._scores = SortedList()
        self._header: StructArray = None  # None while the cache is invalid

    def refresh_threshold(self, threshold: RollingThreshold) -> float:
        """Refresh and return the quantile, interpolated linearly. Lower scores count as `floor`."""
        header, scores = threshold.header, self._scores
        change_count, length, q, floor = _unpack_settings(header)
        is_valid, self._header = header is self._header, None
        if is_valid and change_count <= _MAX_CHANGES:
            for entering, leaving in header["changes"][0, :change_count].tolist():
                if entering > floor:
                    scores.add(entering)
                if leaving > floor:
                    scores.remove(leaving)
        else:
            window = threshold.scores[:length]
            self._scores = scores = SortedList(window[window > floor].tolist())
        header["change_count"], self._header = 0, header

        rank = length - int((length - 1) * q)
        header["lower"] = scores[-rank] if rank <= len(scores) else floor
        header["upper"], header["rank"] = scores[-max(rank - 1, 1)], rank
        _refresh_threshold(header)
        return float(header["threshold"][0])

    @property
    def nbytes(self) -> int:
        return 40 * len(self._scores)
