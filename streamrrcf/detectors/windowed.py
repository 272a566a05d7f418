"""The pipeline's features and normalizer in front of any river detector."""

import dataclasses
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any

from river import base
lazy from river.anomaly import HalfSpaceTrees

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.point_buffer import DUE, discard_deferred, find_oldest, pop_due_row
from streamrrcf.core.results import Explanation
from streamrrcf.core.times import read_time
from streamrrcf.core.validation import check_detector
from streamrrcf.detectors.delegation import count_samples, run_atomically
from streamrrcf.detectors.forest import RobustRandomCutForest
from streamrrcf.detectors.parameters import expose_parameters
from streamrrcf.features.encoder import Encoder, build_explanation, compute_observations
from streamrrcf.jit.decorators import kernel
from streamrrcf.jit.entry_points import call_kernel
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline.clock import COMMITTED
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.state import Frontend, count_bytes, create_frontend
from streamrrcf.pipeline.step import commit_sample, encode_sample
from streamrrcf.samples.channels import Sample

_SCORE, _OBSERVE = -1, -2  # modes of `_run_step`, beside the values of `LearningAction`

type _Step = Callable[[int], float]  # `_run_step` for one sample, as a function of the mode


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
        self._frontend = create_frontend(config, max_dimensions)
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
                discard_deferred(self._frontend.encoder.buffer)

    def explain_one(self, x: Sample, t: Any = None) -> Explanation:
        """As `StreamRRCF.explain_one`. The detector must be a `RobustRandomCutForest`."""
        if not self._takes_arrays:
            raise TypeError(f"explanations need a RobustRandomCutForest, not {self.detector!s}")
        with self._lock:
            frontend, step = self._read(x, t)
            step(_OBSERVE)
            attribution = self.detector.compute_attribution(frontend.encoder.point)
            return build_explanation(frontend.encoder, frontend.channels.names, attribution)

    def mutate(self, new_attrs: Mapping[str, Any]) -> None:
        """Change `direction` or `min_deviation`, and keep all that was learned."""
        for name in new_attrs.keys() - self._mutable_attributes:
            raise ValueError(f"{name} cannot change after a WindowedDetector is constructed")
        with self._lock:
            config = dataclasses.replace(self.config, **new_attrs)
            self._frontend = self._frontend.with_config(config)

    @property
    def config(self) -> DetectorConfig:
        """The validated parameters."""
        return self._frontend.config

    @property
    def n_seen(self) -> int:
        """The number of samples so far, including maintenance."""
        return int(self._frontend.clock["sample_count"][COMMITTED])

    @property
    def nbytes(self) -> int:
        """The memory held now, without the detector's."""
        return count_bytes(self._frontend.encoder)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"direction", "min_deviation"}

    def _read(self, x: Any, t: Any) -> tuple[Frontend, _Step]:
        """Return the frontend with any new keys and with a free row, and the sample's step."""
        frontend = self._frontend
        if frontend.encoder.buffer.is_full():
            self._frontend = frontend = frontend.with_capacity()
        channels, values = frontend.channels.read(x)
        seconds, zone = read_time(channels.get_time(x) if t is None else t)
        if channels is not frontend.channels:
            frontend = frontend.with_channels(channels, values)
        arguments = frontend.clock, frontend.encoder, values, float(seconds), zone
        return frontend, partial(call_kernel, _run_step, type(frontend.encoder), *arguments)

    def _compute_score(self, frontend: Frontend, step: _Step) -> float:
        if math.isnan(score := step(_SCORE)):
            header, point = frontend.encoder.header[0], frontend.encoder.point
            if self._takes_arrays:
                score = self.detector.score_values(point)
            else:
                score = self.detector.score_one(_to_dict(frontend, point))
            header["score"] = score = float(min(score, header["score_cap"]))
        return score

    def _update(self, x: Any, t: Any, action: LearningAction) -> None:
        frontend, step = self._read(x, t)
        if frontend.config.stride > 1 and action != LearningAction.SKIP:
            self._compute_score(frontend, step)
        is_waiting = self._is_accept_requested and action != LearningAction.ACCEPT_DEFERRED
        assign = partial(vars(self).update, _frontend=frontend, _is_accept_requested=is_waiting)
        calls = assign, partial(step, int(action)), self._learn_due_points
        run_atomically(calls, partial(frontend.clock["sample_count"].item, COMMITTED))

    def _learn_due_points(self) -> None:
        buffer, detector = self._frontend.encoder.buffer, self.detector
        while buffer.counts[DUE]:
            point = buffer.rows[call_kernel(find_oldest, None, buffer, DUE)]
            if self._takes_arrays:
                learn = partial(detector.learn_values, point)
            else:
                learn = partial(detector.learn_one, _to_dict(self._frontend, point))
            calls = learn, partial(call_kernel, pop_due_row, None, buffer)
            run_atomically(calls, lambda: (count_samples(detector), buffer.counts.item(DUE)))

    def get_state(self) -> State:
        with self._lock:
            return self._frontend.get_state() | {
                "is_accept_requested": self._is_accept_requested,
                "can_accept": self.config.accept_after is not None,
            }

    def load_state(self, reader: StateReader) -> None:
        if not reader.read_value("can_accept", bool):  # `accept_jumps=False` of earlier releases
            config = dataclasses.replace(self.config, accept_after=None)
            self._frontend = self._frontend.with_config(config)
        self._frontend = self._frontend.with_state(reader)
        self._is_accept_requested = reader.read_value("is_accept_requested", bool)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"detector": HalfSpaceTrees(n_trees=2, height=2), "normalization": "range"}


def _to_dict(frontend: Frontend, point: FloatArray) -> dict[Hashable, float]:
    names = frontend.encoder.get_dimension_names(frontend.channels.names)
    return dict(zip(names, point.tolist(), strict=True))
