"""The pipeline's threshold and learning policy around any river detector or pipeline."""

import copy
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from river import base
lazy from river.anomaly import HalfSpaceTrees

from streamrrcf._typing import StructArray
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.river_pipeline import is_pipeline_training
from streamrrcf.core.validation import (
    MAX_SAMPLES,
    check_bool,
    check_detector,
    check_integer,
    check_number,
)
from streamrrcf.detectors import delegation
from streamrrcf.detectors.parameters import expose_parameters
from streamrrcf.jit.decorators import kernel
from streamrrcf.jit.entry_points import call_kernel
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline.config import MAX_ACCEPT_AFTER
from streamrrcf.pipeline.step import commit_score
from streamrrcf.thresholds.learning_policy import (
    POLICY_STATE,
    compute_action,
    create_policy,
)
from streamrrcf.thresholds.rolling import (
    KSIGMA,
    MAX_SCORE,
    QUANTILE,
    RollingThreshold,
    SortedScores,
    ThresholdRule,
    create_threshold,
    is_full,
    load_threshold,
)

_MAX_FLOOR = MAX_SCORE / 10

type _Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@kernel
def _select_action(policy: StructArray, is_anomaly: bool) -> int:
    return compute_action(policy[0], is_anomaly, 0.0).value


@kernel
def _try_commit(
    threshold: RollingThreshold, policy: StructArray, score: float, is_anomaly: bool, action: int
) -> bool:
    """Return False, and change nothing, if the threshold needs capacity."""
    if is_full(threshold):
        return False
    commit_score(threshold, policy[0], score, is_anomaly, action, 0.0, 0.0)
    return True


class RollingFilter(SerializableMixin, base.AnomalyFilter, base.AnomalyDetector):
    """The part of `QuantileFilter` and `KSigmaFilter` that does not depend on the rule."""

    def __init__(
        self,
        detector: Any,
        window_size: int,
        protect_detector: bool,
        warm_up: int,
        floor: float | None,
        accept_after: int | None,
    ) -> None:
        self.detector = self.anomaly_detector = check_detector(detector)
        self.window_size = check_integer("window_size", window_size, 2, MAX_SAMPLES)
        self.protect_detector = check_bool("protect_detector", protect_detector)
        self.protect_anomaly_detector = self.protect_detector
        self.warm_up = check_integer("warm_up", warm_up, 0, MAX_SAMPLES)
        self.floor = (
            None if floor is None else check_number("floor", floor, -_MAX_FLOOR, _MAX_FLOOR)
        )
        if accept_after is not None:
            accept_after = check_integer("accept_after", accept_after, 0, MAX_ACCEPT_AFTER)
        self.accept_after = accept_after
        self._takes_target = bool(getattr(detector, "_supervised", False))
        self._policy = create_policy(self.protect_detector, accept_after)
        # The anomalous samples of a detector that cannot defer them itself.
        self._deferred: deque[_Arguments] = deque(maxlen=accept_after or 0)
        self._learned_id, self._was_anomaly = 0, False
        self._sorted_scores = SortedScores()
        self._lock = threading.RLock()

    def _set_rule(self, method: int, parameter: float, ceiling: float = math.inf) -> None:
        floor = -math.inf if self.floor is None else self.floor
        self._rule = ThresholdRule(
            method, parameter, self.window_size, floor, ceiling, self.warm_up
        )
        self._set_threshold(create_threshold(self._rule))

    def _set_threshold(self, threshold: RollingThreshold) -> None:
        self._threshold, self._threshold_view = threshold, threshold.get_threshold_view()
        self._count_view = count_view = threshold.header["state"]["sample_count"].data
        count_inner = delegation.create_sample_counter(self.detector)
        self._count_samples = lambda: (count_view[0], count_inner())

    @property
    def n_seen(self) -> int:
        """The number of samples that `learn_one` has received."""
        return int(self._count_view[0])

    @property
    def threshold(self) -> float:
        """The value that a score must exceed. It is infinite during warm-up."""
        if math.isnan(value := self._threshold_view[0]):
            with self._lock:  # another thread may have refreshed it meanwhile
                if math.isnan(value := self._threshold_view[0]):
                    value = self._sorted_scores.refresh_threshold(self._threshold)
        return value

    def score_one(self, x: Any, y: Any = None, t: Any = None, **kwargs: Any) -> float:
        """Return the wrapped detector's score. `y` is for detectors that take a target."""
        if id(x) == self._learned_id and is_pipeline_training():
            # `x` is learned already, so make `classify` repeat its result.
            return math.inf if self._was_anomaly else -math.inf
        method = self.detector.score_one
        if t is not None:
            kwargs |= delegation.select_time_keyword(method, t)
        with self._lock:
            return float(method(x, y, **kwargs) if self._takes_target else method(x, **kwargs))

    def classify(self, score: float) -> bool:
        """Whether the score is above `threshold`."""
        return bool(score > self.threshold)

    def learn_one(self, x: Any, y: Any = None, t: Any = None, **kwargs: Any) -> None:
        """Update the threshold, and the detector unless it is protected from this sample."""
        detector, arguments = self.detector, (x, y) if self._takes_target else (x,)
        if t is not None:
            kwargs |= delegation.select_time_keyword(detector.learn_one, t)
        with self._lock:
            score = self.score_one(x, y, t)
            is_anomaly = score > self.threshold
            self._learned_id, self._was_anomaly = id(x), is_anomaly
            action = call_kernel(_select_action, None, self._policy, is_anomaly)
            calls = self._plan_training(action, (arguments, kwargs), t)
            calls.append(partial(self._commit, score, is_anomaly, action))
            delegation.run_atomically(calls, self._count_samples)

    def _commit(self, *outcome: float) -> None:
        while not call_kernel(_try_commit, None, self._threshold, self._policy, *outcome):
            self._threshold = self._threshold.with_capacity()

    def _plan_training(self, action: int, sample: _Arguments, t: Any) -> list[Callable[[], object]]:
        """Return the calls that apply the action to the detector."""
        detector, (arguments, kwargs) = self.detector, sample
        learn = partial(detector.learn_one, *arguments, **kwargs)
        if action == LearningAction.LEARN:
            return [learn]
        if action == LearningAction.DEFER:
            if hasattr(delegation.get_last_step(detector), "defer_one"):
                return [partial(delegation.pass_sample, detector, "defer_one", arguments[0], t)]
            return (
                [partial(self._store_deferred, copy.deepcopy(sample))] if self.accept_after else []
            )
        is_accepted = action == LearningAction.ACCEPT_DEFERRED
        resolve = partial(delegation.resolve_deferred, detector, is_accepted)
        if not is_accepted:
            return [learn, self._deferred.clear, resolve]
        replay = [
            partial(detector.learn_one, *args, **keywords) for args, keywords in self._deferred
        ]
        return [*replay, self._deferred.clear, resolve, learn]

    def _store_deferred(self, sample: _Arguments) -> None:
        if not self._deferred or self._deferred[-1] is not sample:  # so that it is safe to repeat
            self._deferred.append(sample)

    def skip_one(self, x: Any, t: Any = None) -> None:
        """Take `x` as a maintenance sample: time advances, and nothing is learned."""
        with self._lock:
            delegation.pass_sample(self.detector, "skip_one", x, t)

    def defer_one(self, x: Any, t: Any = None) -> None:
        """Pass on an anomaly from a protecting filter around this one."""
        with self._lock:
            delegation.pass_sample(self.detector, "defer_one", x, t)

    def settle_skipped(self, lasting: bool) -> None:
        """Pass on whether the deferred samples began a lasting change."""
        with self._lock:
            delegation.resolve_deferred(self.detector, lasting)

    @property
    def nbytes(self) -> int:
        """About how much memory the scores take now."""
        return self._threshold.scores.nbytes + self._sorted_scores.nbytes

    def get_state(self) -> State:
        with self._lock:
            return {
                "threshold": self._threshold.get_state(),
                "policy": POLICY_STATE.get_state(self._policy["state"]),
                "deferred": list(self._deferred),
            }

    def load_state(self, reader: StateReader) -> None:
        self._set_threshold(load_threshold(self._rule, reader.read_group("threshold")))
        self._policy["state"] = POLICY_STATE.load(reader, "policy")
        for sample in reader.read_value("deferred", list):
            types = list(map(type, sample)) if isinstance(sample, tuple) else None
            reader.require(types == [tuple, dict], "deferred", "are not samples")
            self._deferred.append(sample)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"detector": HalfSpaceTrees(n_trees=2, height=2)}


@expose_parameters
class QuantileFilter(RollingFilter):
    """Flags scores above an exact quantile of the latest ones.

    Anomalous scores count too, or the quantile would keep falling. Under protection, one run of
    anomalies takes at most half of the ranks above the quantile, so a fault cannot hide itself.

    Parameters
    ----------
    detector
        A river anomaly detector, or a pipeline that ends in one.
    q
        The quantile, between 0 and 1. It is used once there are 1 / (1 - q) scores, or 128.
    window_size
        How many of the latest scores it is taken over.
    protect_detector
        Keep anomalous samples out of the detector. Its window, if it has one, still advances.
    warm_up
        How many samples pass before scores count or are flagged.
    floor
        The threshold is never below this. Lower scores count as the floor.
    accept_after
        After about this many consecutive anomalies, the change is accepted as normal, and the
        detector learns it from its start. With None, it stays protected and flagged.
    ceiling
        The threshold is never above this, so a recurring fault is still flagged.

    Examples
    --------
    >>> from streamrrcf import RobustRandomCutForest
    >>> model = QuantileFilter(RobustRandomCutForest(seed=0), q=0.99, window_size=500)
    >>> for step in range(500):
    ...     model.learn_one({"level": step % 20})
    >>> [model.classify(model.score_one({"level": level})) for level in (10, 90)]
    [False, True]
    """

    def __init__(
        self,
        detector: Any,
        q: float = 0.99,
        window_size: int = 1000,
        protect_detector: bool = True,
        warm_up: int = 64,
        floor: float | None = None,
        accept_after: int | None = 256,
        ceiling: float | None = None,
    ) -> None:
        super().__init__(detector, window_size, protect_detector, warm_up, floor, accept_after)
        min_ceiling = -math.inf if self.floor is None else self.floor
        self.ceiling = None if ceiling is None else check_number("ceiling", ceiling, min_ceiling)
        self.q = check_number("q", q, 0, 1, exclusive=True)
        self._set_rule(QUANTILE, self.q, math.inf if self.ceiling is None else self.ceiling)


@expose_parameters
class KSigmaFilter(RollingFilter):
    """Flags scores more than `k` standard deviations above the mean of the latest ones.

    Under protection, an anomalous score counts as 3 `k` deviations at most, and only the first few
    of a run count. So a fault does not inflate the deviation, and the lack of high scores does
    not shrink it.

    Parameters
    ----------
    detector
        A river anomaly detector, or a pipeline that ends in one.
    k
        The number of standard deviations, 0 or more. They are used once there are 32 scores.
    window_size, protect_detector, warm_up, floor, accept_after
        As in `QuantileFilter`.

    Examples
    --------
    >>> from streamrrcf import RobustRandomCutForest
    >>> model = KSigmaFilter(RobustRandomCutForest(seed=0), k=4, window_size=500)
    >>> for step in range(500):
    ...     model.learn_one({"level": step % 20})
    >>> [model.classify(model.score_one({"level": level})) for level in (10, 90)]
    [False, True]
    """

    def __init__(
        self,
        detector: Any,
        k: float = 3.0,
        window_size: int = 1000,
        protect_detector: bool = True,
        warm_up: int = 64,
        floor: float | None = None,
        accept_after: int | None = 256,
    ) -> None:
        super().__init__(detector, window_size, protect_detector, warm_up, floor, accept_after)
        self.k = check_number("k", k, 0, 1e6)
        self._set_rule(KSIGMA, self.k)
