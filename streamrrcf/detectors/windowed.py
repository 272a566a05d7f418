"""The pipeline's features and normalizer in front of any river detector."""

import dataclasses
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from river import base
lazy from river.anomaly import HalfSpaceTrees

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.point_buffer import DUE, LENGTH, discard_deferred, find_oldest, pop_due_row
from streamrrcf.core.results import Explanation
from streamrrcf.core.times import read_time
from streamrrcf.core.validation import check_detector
from streamrrcf.detectors.delegation import create_sample_counter, run_atomically
from streamrrcf.detectors.forest import RobustRandomCutForest
from streamrrcf.detectors.parameters import expose_parameters
from streamrrcf.features.encoder import Encoder, build_explanation, compute_observations
from streamrrcf.jit.decorators import kernel
from streamrrcf.jit.entry_points import call_kernel, get_entry_point
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline.clock import COMMITTED
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.state import Frontend, count_bytes, create_frontend
from streamrrcf.pipeline.step import commit_sample, encode_sample
from streamrrcf.samples.channels import Sample

_SCORE, _OBSERVE = -1, -2  # modes of `_run_step`, beside the values of `LearningAction`


@kernel
def _run_step(
    clock: StructArray, encoder: Encoder, values: FloatArray, seconds: float, zone: float, mode: int
) -> float:
    """Encode the sample and apply `mode`. Return its score, or NaN if the point needs one."""
    encode_sample(clock, encoder, None, values, seconds, zone)
    if mode == _OBSERVE:
        compute_observations(encoder, values)
    elif mode != _SCORE:
        commit_sample(clock, encoder, values, mode, mode == LearningAction.SKIP)
    return float(encoder.header[0].score)


class _BoundFrontend:
    """A frontend with fast access to its step and to its fields, replaced in one assignment."""

    def __init__(self, frontend: Frontend) -> None:
        self.frontend, self.channels, self.encoder = frontend, frontend.channels, frontend.encoder
        header = frontend.encoder.header
        self.score, self.score_cap = header["score"].data, header["score_cap"].data
        self.sample_count: Sequence[int] = frontend.clock["sample_count"].data
        self.buffer_counts = frontend.encoder.buffer.counts.data

    @cached_property
    def step(self) -> Callable[[float, float, int], float]:
        """`_run_step` for the values that `channels` has read last."""
        clock, encoder, values = self.frontend.clock, self.encoder, self.channels.values
        run = get_entry_point(_run_step, type(encoder), (clock, encoder, values, 0.0, 0.0, 0))
        return lambda seconds, zone, mode: run(clock, encoder, values, seconds, zone, mode)

    def to_dict(self, point: FloatArray) -> dict[Hashable, float]:
        names = self.encoder.get_dimension_names(self.channels.names)
        return dict(zip(names, point.tolist(), strict=True))


@expose_parameters
class WindowedDetector(SerializableMixin, base.AnomalyDetector):
    """Features of the stream's recent past, normalized, in front of any river detector.

    Parameters
    ----------
    detector
        A river anomaly detector. It gets dicts with keys such as `"flow_mean"`.
    window
        How many of the latest samples the features describe, up to 100,000.
    stride
        Only every this many samples is scored and learned. Those between repeat the last score.
    features
        `"stats"` is each channel's mean, sd, min, max, RMS, skewness, kurtosis and slope. `"raw"`
        is the window itself. `"surprise"` is the default of `StreamRRCF`.
    normalization
        `"zscore"`, `"range"` or `"off"`.
    direction, min_deviation
        As in `StreamRRCF`.

    Examples
    --------
    >>> from streamrrcf import RobustRandomCutForest
    >>> model = WindowedDetector(RobustRandomCutForest(seed=0), window=4)
    >>> for step in range(400):
    ...     model.learn_one({"level": step % 20})
    >>> model.score_one({"level": 0}) < 20 < model.score_one({"level": 90})
    True
    """

    def __init__(
        self,
        detector: Any,
        window: int = 16,
        stride: int = 1,
        features: str = "stats",
        normalization: str = "zscore",
        direction: str | Mapping[Any, str] = "both",
        min_deviation: float | Mapping[Any, float] = 0.0,
    ) -> None:
        self.detector = check_detector(detector)
        self._takes_arrays = isinstance(detector, RobustRandomCutForest)
        config = DetectorConfig(
            window,
            stride,
            features,
            normalization,
            scoring="depth" if getattr(detector, "scoring", "") == "depth" else "codisp",
            direction=direction,
            min_deviation=min_deviation,
        )
        max_dimensions = detector.max_dimensions if self._takes_arrays else 2**62
        self._bound = _BoundFrontend(create_frontend(config, max_dimensions))
        self._count_learned = create_sample_counter(detector)
        self._is_accept_requested = False
        self._lock = threading.RLock()

    def score_one(self, x: Sample, t: Any = None, **kwargs: Any) -> float:
        """Return the detector's score for the window that `x` would end. Nothing changes."""
        with self._lock:
            return self._compute_score(*self._read(x, t))

    def learn_one(self, x: Sample, t: Any = None, **kwargs: Any) -> None:
        """Advance the window, and train the normalizer and the detector."""
        with self._lock:
            is_accepted = self._is_accept_requested
            self._update(
                x, t, LearningAction.ACCEPT_DEFERRED if is_accepted else LearningAction.LEARN
            )

    def skip_one(self, x: Sample, t: Any = None) -> None:
        """Take `x` as a maintenance sample: time advances, and it is never learned."""
        with self._lock:
            self._update(x, t, LearningAction.SKIP)

    def defer_one(self, x: Sample, t: Any = None) -> None:
        """Advance the window without training. A protecting filter calls this for an anomaly."""
        with self._lock:
            self._update(x, t, LearningAction.DEFER)

    def settle_skipped(self, lasting: bool) -> None:
        """Learn the deferred samples with the next one if the change is `lasting`, or drop them."""
        with self._lock:
            self._is_accept_requested = bool(lasting)
            if not lasting:
                discard_deferred(self._bound.encoder.buffer)

    def explain_one(self, x: Sample, t: Any = None) -> Explanation:
        """As `StreamRRCF.explain_one`. The detector must be a `RobustRandomCutForest`."""
        if not self._takes_arrays:
            raise TypeError(f"explanations need a RobustRandomCutForest, not {self.detector!s}")
        with self._lock:
            bound, seconds, zone = self._read(x, t)
            bound.step(seconds, zone, _OBSERVE)
            attribution = self.detector.compute_attribution(bound.encoder.point)
            return build_explanation(bound.encoder, bound.channels.names, attribution)

    def mutate(self, new_attrs: Mapping[str, Any]) -> None:
        """Change `direction` or `min_deviation`, and keep all that was learned."""
        for name in new_attrs.keys() - self._mutable_attributes:
            raise ValueError(f"{name} cannot change after a WindowedDetector is constructed")
        with self._lock:
            config = dataclasses.replace(self.config, **new_attrs)
            self._bound = _BoundFrontend(self._bound.frontend.with_config(config))

    @property
    def config(self) -> DetectorConfig:
        """The validated parameters."""
        return self._bound.frontend.config

    @property
    def n_seen(self) -> int:
        """The number of samples so far, including maintenance."""
        return self._bound.sample_count[COMMITTED]

    @property
    def nbytes(self) -> int:
        """The memory held now, without the detector's."""
        return count_bytes(self._bound.encoder)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"direction", "min_deviation"}

    def _read(self, x: Any, t: Any) -> tuple[_BoundFrontend, float, float]:
        """Return the frontend with any new keys and a free row, and the sample's time."""
        bound = self._bound
        if bound.buffer_counts[LENGTH] == len(bound.encoder.buffer.tags):
            self._bound = bound = _BoundFrontend(bound.frontend.with_capacity())
        channels, values = bound.channels.read(x)
        seconds, zone = read_time(channels.get_time(x) if t is None else t)
        if channels is not bound.channels:
            bound = _BoundFrontend(bound.frontend.with_channels(channels, values))
        return bound, seconds, zone

    def _compute_score(self, bound: _BoundFrontend, seconds: float, zone: float) -> float:
        if math.isnan(score := bound.step(seconds, zone, _SCORE)):
            if self._takes_arrays:
                score = self.detector.score_values(bound.encoder.point)
            else:
                score = self.detector.score_one(bound.to_dict(bound.encoder.point))
            bound.score[0] = score = float(min(score, bound.score_cap[0]))
        return score

    def _update(self, x: Any, t: Any, action: LearningAction) -> None:
        bound, seconds, zone = self._read(x, t)
        if bound.frontend.config.stride > 1 and action != LearningAction.SKIP:
            self._compute_score(bound, seconds, zone)
        sample_count = self.n_seen
        try:
            bound.step(seconds, zone, action)
            self._finish_update(bound, action)
        except KeyboardInterrupt:
            if self.n_seen != sample_count:
                self._finish_update(bound, action)
            raise

    def _finish_update(self, bound: _BoundFrontend, action: LearningAction) -> None:
        """Do what follows the commit half. It is safe to repeat."""
        self._bound, buffer, counts = bound, bound.encoder.buffer, bound.buffer_counts
        if action == LearningAction.ACCEPT_DEFERRED:
            self._is_accept_requested = False
        if self._takes_arrays:
            self.detector.learn_due_points(buffer)
        while counts[DUE]:
            point = buffer.rows[call_kernel(find_oldest, None, buffer, DUE)]
            if self._takes_arrays:
                learn = partial(self.detector.learn_values, point)
            else:
                learn = partial(self.detector.learn_one, bound.to_dict(point))
            calls = partial(call_kernel, pop_due_row, None, buffer), learn
            run_atomically(calls, lambda: (counts[DUE], self._count_learned()))

    def get_state(self) -> State:
        with self._lock:
            return self._bound.frontend.get_state() | {
                "is_accept_requested": self._is_accept_requested,
                "can_accept": self.config.accept_after is not None,
            }

    def load_state(self, reader: StateReader) -> None:
        frontend = self._bound.frontend
        if not reader.read_value("can_accept", bool):  # `accept_jumps=False` of earlier releases
            frontend = frontend.with_config(dataclasses.replace(self.config, accept_after=None))
        self._bound = _BoundFrontend(frontend.with_state(reader))
        self._is_accept_requested = reader.read_value("is_accept_requested", bool)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"detector": HalfSpaceTrees(n_trees=2, height=2), "normalization": "range"}
