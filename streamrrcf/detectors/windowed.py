"""The pipeline's features and normalizer in front of any river detector."""

import dataclasses
import math
import threading
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from river import base
lazy from river.anomaly import HalfSpaceTrees

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.results import Explanation
from streamrrcf.core.times import read_time
from streamrrcf.core.validation import check_bool, check_detector
from streamrrcf.detectors.forest import RobustRandomCutForest
from streamrrcf.detectors.parameters import ConfigParameter, ReadOnlyParameter
from streamrrcf.jit.decorators import inlined, kernel
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader, get_record_state
from streamrrcf.pipeline.clock import COMMITTED, NEXT, compute_clock, create_clock, load_clock
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.encoder import (
    Encoder,
    build_explanation,
    compute_features,
    compute_observations,
    compute_point,
    create_encoder,
    get_encoder_state,
    get_max_channels,
    load_encoder,
    resize_encoder,
    update_encoder,
)
from streamrrcf.pipeline.encoder_header import is_stride_end
from streamrrcf.pipeline.entry_points import call_kernel
from streamrrcf.pipeline.point_buffer import DUE, LENGTH, discard_deferred, pop_due_row
from streamrrcf.pipeline.state import count_bytes
from streamrrcf.samples.channels import Channels, Sample

_SCORE, _OBSERVE = -1, -2  # modes of `_encode`, beside the values of `LearningAction`

type _Input = tuple[FloatArray, float, float]  # values, seconds, zone


@inlined
def _to_action(value: int) -> LearningAction:
    if value == LearningAction.DEFER:
        return LearningAction.DEFER
    if value == LearningAction.ACCEPT_DEFERRED:
        return LearningAction.ACCEPT_DEFERRED
    return LearningAction.SKIP if value == LearningAction.SKIP else LearningAction.LEARN


@kernel
def _encode(
    encoder: Encoder, clock: StructArray, values: FloatArray, seconds: float, zone: float, mode: int
) -> float:
    """Compute the point, and apply `mode`. Return the score cap, or NaN between strides."""
    compute_clock(clock, seconds, zone)
    now = clock[NEXT]
    compute_features(encoder, values, now.sample_time)
    if mode == _OBSERVE:
        compute_observations(encoder, values)
    score_cap = compute_point(encoder)
    score_cap = score_cap if is_stride_end(encoder.header[0]) else math.nan
    if mode >= 0:
        if len(values):
            update_encoder(encoder, values, now, _to_action(mode))
        clock[COMMITTED] = now
    return float(score_cap)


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
    accept_jumps
        With `"surprise"`: whether an anomalous jump that lasts is normal the next time.

    Examples
    --------
    >>> from streamrrcf import RobustRandomCutForest
    >>> model = WindowedDetector(RobustRandomCutForest(seed=0), window=4)
    >>> for step in range(400):
    ...     model.learn_one({"level": step % 20})
    >>> model.score_one({"level": 0}) < 20 < model.score_one({"level": 90})
    True
    """

    detector: Any = ReadOnlyParameter()
    accept_jumps: Any = ReadOnlyParameter()
    window = ConfigParameter()
    stride = ConfigParameter()
    features = ConfigParameter()
    normalization = ConfigParameter()
    direction = ConfigParameter()
    min_deviation = ConfigParameter()

    def __init__(
        self,
        detector: Any,
        window: int = 16,
        stride: int = 1,
        features: str = "stats",
        normalization: str = "zscore",
        direction: str | Mapping[Any, str] = "both",
        min_deviation: float | Mapping[Any, float] = 0.0,
        accept_jumps: bool = True,
    ) -> None:
        self.detector = check_detector(detector)
        self.accept_jumps = check_bool("accept_jumps", accept_jumps)
        self._takes_arrays = isinstance(detector, RobustRandomCutForest)
        self.config = DetectorConfig(
            window,
            stride,
            features,
            normalization,
            accept_after=DetectorConfig.accept_after if accept_jumps else None,
            direction=direction,
            min_deviation=min_deviation,
        )
        self._is_capped = self.config.is_calibrated and getattr(detector, "scoring", "") == "depth"
        self._encoder = resize_encoder(create_encoder(self.config), self.config, ())
        max_dimensions = detector.max_dimensions if self._takes_arrays else 2**62
        self._channels = Channels(limit=get_max_channels(self._encoder, max_dimensions))
        self._clock = create_clock()
        self._is_accept_requested = False
        self._memo: tuple[object, float] | None = None  # a filter scores each sample twice
        self._lock = threading.RLock()

    def score_one(self, x: Sample, t: Any = None, **kwargs: Any) -> float:
        """Return the detector's score for the window that `x` would end. Nothing changes."""
        with self._lock:
            channels, encoder, arguments = self._read(x, t)
            key = channels, arguments[0].tobytes(), *arguments[1:]
            if self._memo is None or self._memo[0] != key:
                self._memo = key, self._compute_score(channels, encoder, arguments)
            return self._memo[1]

    def learn_one(self, x: Sample, t: Any = None, **kwargs: Any) -> None:
        """Advance the window, and train the normalizer and the detector."""
        with self._lock:
            is_accepted = self._is_accept_requested
            self._update(
                x, t, LearningAction.ACCEPT_DEFERRED if is_accepted else LearningAction.LEARN
            )
            self._is_accept_requested = False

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
                discard_deferred(self._encoder.buffer)

    def explain_one(self, x: Sample, t: Any = None) -> Explanation:
        """As `StreamRRCF.explain_one`. The detector must be a `RobustRandomCutForest`."""
        if not self._takes_arrays:
            raise TypeError(f"explanations need a RobustRandomCutForest, not {self.detector!s}")
        with self._lock:
            channels, encoder, arguments = self._read(x, t)
            call_kernel(_encode, type(encoder), encoder, self._clock, *arguments, _OBSERVE)
            attribution = self.detector.compute_attribution(encoder.point)
            return build_explanation(encoder, channels.names, attribution)

    def mutate(self, new_attrs: Mapping[str, Any]) -> None:
        """Change `direction` or `min_deviation`, and keep all that was learned."""
        for name in new_attrs.keys() - self._mutable_attributes:
            raise ValueError(f"{name} cannot change after a WindowedDetector is constructed")
        with self._lock:
            config = dataclasses.replace(self.config, **new_attrs)
            encoder = resize_encoder(self._encoder, config, self._channels.names)
            self.config, self._encoder, self._memo = config, encoder, None

    @property
    def nbytes(self) -> int:
        """The memory held now, without the detector's."""
        return count_bytes(self._encoder)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"direction", "min_deviation"}

    def _read(self, x: Any, t: Any) -> tuple[Channels, Encoder, _Input]:
        """Return the channels and the encoder with any new keys, and the arguments of `_encode`."""
        channels, values = self._channels.read(x)
        seconds, zone = read_time(channels.get_time(x) if t is None else t)
        encoder = self._encoder
        if channels is not self._channels:
            encoder = resize_encoder(encoder, self.config, channels.names, values)
        return channels, encoder, (values, float(seconds), zone)

    def _compute_score(self, channels: Channels, encoder: Encoder, arguments: _Input) -> float:
        score_cap = call_kernel(_encode, type(encoder), encoder, self._clock, *arguments, _SCORE)
        if math.isnan(score_cap):
            return float(encoder.header["state"]["last_score"][0])
        if self._takes_arrays:
            score = self.detector.score_values(encoder.point)
        else:
            score = self.detector.score_one(_to_dict(encoder, encoder.point, channels))
        return float(min(score, score_cap) if self._is_capped else score)

    def _update(self, x: Any, t: Any, action: LearningAction) -> None:
        channels, encoder, arguments = self._read(x, t)
        if self.config.stride > 1 and action != LearningAction.SKIP:
            score = self._compute_score(channels, encoder, arguments)
            encoder.header["state"]["last_score"] = score if math.isfinite(score) else 0.0
        if encoder.buffer.counts[LENGTH] == len(encoder.buffer.tags):
            encoder = encoder._replace(buffer=encoder.buffer.with_capacity())
        self._channels, self._encoder, self._memo = channels, encoder, None
        call_kernel(_encode, type(encoder), encoder, self._clock, *arguments, int(action))
        while encoder.buffer.counts[DUE]:
            point = encoder.buffer.rows[call_kernel(pop_due_row, None, encoder.buffer)]
            if self._takes_arrays:
                self.detector.learn_values(point)
            else:
                self.detector.learn_one(_to_dict(encoder, point, channels))

    def get_state(self) -> State:
        with self._lock:
            return {
                "channels": self._channels.get_state(),
                "clock": get_record_state(self._clock[:1]),
                "encoder": get_encoder_state(self._encoder),
                "is_accept_requested": self._is_accept_requested,
            }

    def load_state(self, reader: StateReader) -> None:
        self._channels = self._channels.with_state(reader.read_group("channels"))
        self._clock = load_clock(reader, "clock")
        self._encoder = load_encoder(
            self._encoder, self.config, self._channels.names, reader.read_group("encoder")
        )
        self._is_accept_requested = reader.read_value("is_accept_requested", bool)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"detector": HalfSpaceTrees(n_trees=2, height=2), "normalization": "range"}


def _to_dict(encoder: Encoder, point: FloatArray, channels: Channels) -> dict[Hashable, float]:
    return dict(zip(encoder.get_dimension_names(channels.names), point.tolist(), strict=True))
