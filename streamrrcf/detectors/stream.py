"""The default detector: the compiled pipeline behind river's interface."""

import dataclasses
import math
import textwrap
from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from river import base

from streamrrcf.core.results import Explanation, Incident
from streamrrcf.core.times import NO_TIME, read_time
from streamrrcf.core.validation import check_integer, check_number
from streamrrcf.detectors.parameters import expose_parameters
from streamrrcf.incidents.silence import compute_deadline, find_silences
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline.clock import COMMITTED, extrapolate_clock
from streamrrcf.pipeline.config import MUTABLE_PARAMETERS, PARAMETERS, DetectorConfig
from streamrrcf.pipeline.runner import Runner
from streamrrcf.pipeline.state import create_snapshot
from streamrrcf.samples.channels import Sample
lazy from streamrrcf.detectors.forest import RobustRandomCutForest

__all__ = ["Explanation", "StreamRRCF"]


@expose_parameters
class StreamRRCF(Runner, SerializableMixin, base.AnomalyFilter, base.AnomalyDetector):
    """Finds anomalies in a stream of sensor readings, one sample at a time.

    A sample is a dict, a number or a 1-D sequence of numbers. A missing reading (NaN, None, ±inf
    or an absent key) is counted, and a new key becomes a channel. Its time `t` is optional: a
    `datetime`, a NumPy or pandas timestamp, or seconds. A rejected sample changes nothing, and
    calls from several threads are safe.

    Parameters
    ----------
    {parameters}

    Examples
    --------
    >>> detector = StreamRRCF(seed=0)
    >>> for step in range(500):
    ...     x = {"flow": 90.0 if step == 400 else 20.0 + step % 7}
    ...     if detector.classify(detector.score_one(x)):
    ...         print(step)
    ...         break
    ...     detector.learn_one(x)
    400
    """

    def __init__(
        self,
        window: int = DetectorConfig.window,
        stride: int = DetectorConfig.stride,
        features: str = DetectorConfig.features,
        normalization: str = DetectorConfig.normalization,
        n_trees: int = DetectorConfig.n_trees,
        tree_size: int = DetectorConfig.tree_size,
        scoring: str = DetectorConfig.scoring,
        sampling: str = DetectorConfig.sampling,
        time_decay: float | None = DetectorConfig.time_decay,
        threshold: str | float = DetectorConfig.threshold,
        k: float | None = DetectorConfig.k,
        q: float | None = DetectorConfig.q,
        threshold_window: int = DetectorConfig.threshold_window,
        warm_up: int | timedelta = DetectorConfig.warm_up,
        protect_detector: bool = DetectorConfig.protect_detector,
        accept_after: int | timedelta | None = DetectorConfig.accept_after,
        quiet_period: int | timedelta = DetectorConfig.quiet_period,
        direction: str | Mapping[Any, str] = DetectorConfig.direction,
        min_deviation: float | Mapping[Any, float] = DetectorConfig.min_deviation,
        seed: int | None = DetectorConfig.seed,
        context: Sequence[Any] | None = DetectorConfig.context,
    ) -> None:
        arguments = locals()
        config = DetectorConfig(**{name: arguments[name] for name in PARAMETERS})
        super().__init__(create_snapshot(config))

    if TYPE_CHECKING:  # the attributes from `expose_parameters`

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def defer_one(self, x: Sample, t: Any = None) -> None:
        """A protecting filter calls this for an anomaly. The detector's own policy decides."""
        self.learn_one(x, t)

    def settle_skipped(self, lasting: bool) -> None:
        """A protecting filter calls this after a run of anomalies. With `lasting`, accept them."""
        with self._lock:
            if lasting:
                self._set_snapshot(self._snapshot.with_acceptance_request())

    def get_incidents(self) -> list[Incident]:
        """Return the open incidents and the latest 256 closed ones, ordered by id."""
        with self._lock:
            log = self._get_snapshot().log
            return sorted(log.list_closed() + log.list_open(self.channels), key=attrgetter("id"))

    def check_silence(self, now: Any) -> list[Incident]:
        """Open and return the silence incidents that have begun by the time `now`.

        Each is returned once, and closes when a reading arrives. A stream without times has none.
        """
        seconds, zone = read_time(now)
        if zone == NO_TIME:
            raise ValueError(f"now must be a time, not {now!r}")
        with self._lock:
            snapshot = self._get_snapshot()
            clock = extrapolate_clock(snapshot.frontend.clock, seconds, zone)
            if clock is not None:
                log = snapshot.log.copy()
                find_silences(log.tracker, clock, self.n_seen)
                self._set_snapshot(snapshot._replace(log=log))
            return self._take_opened_incidents()

    def open_silence(self, start_time: Any, now: Any, severity: float) -> Incident | None:
        """Open a silence of the whole device that was detected elsewhere, as from arrival times.

        The next sample closes it. The result is None if every channel is silent already.
        """
        start, end = read_time(start_time), read_time(now)
        severity = check_number("severity", severity, 0)
        with self._lock:
            log = self._get_snapshot().log.with_device_silence(
                self.n_seen - 1, start, end, severity
            )
            self._set_snapshot(self._snapshot._replace(log=log))
            return next(reversed(self._take_opened_incidents()), None)

    def get_silence_deadline(self) -> float | None:
        """Return the earliest time, in seconds, at which `check_silence` would open an incident."""
        with self._lock:
            clock, tracker = self._snapshot.frontend.clock[COMMITTED], self._snapshot.log.tracker
            deadline = compute_deadline(tracker) if clock["has_time"] else math.inf
            # The margin keeps the deadline after the limit, whatever the rounding.
            deadline = float(deadline + clock["origin"] - clock["shift"]) + 1e-4
        return deadline if deadline < math.inf else None

    def get_missing_counts(self) -> dict[Any, int]:
        """Return by channel how many of the latest samples had no reading."""
        with self._lock:
            last_indices = self._snapshot.log.tracker.channels["last_index"]
            return dict(zip(self.channels, (self.n_seen - 1 - last_indices).tolist(), strict=True))

    def get_reading_counts(self) -> dict[Any, int]:
        """Return by channel how many samples had a reading."""
        with self._lock:
            counts = self._snapshot.log.tracker.channels["reading_count"]
            return dict(zip(self.channels, counts.tolist(), strict=True))

    def dismiss_incident(self, id: int) -> Incident:
        """Declare an incident normal, close it, and return it.

        Later excursions of the same channel, direction and shape, and of no greater size within a
        tolerance, score below the threshold. An unknown `id` raises ValueError.
        """
        incident_id = check_integer("the incident id", id, 0, 2**62)
        with self._lock:
            log, incident = self._get_snapshot().log.dismiss(incident_id, self.channels)
            snapshot = self._snapshot._replace(log=log)
            is_lasting = incident.is_open and incident.kind not in ("spike", "silence")
            # Acceptance applies to all channels, so it must wait while another fault is open.
            if is_lasting and not log.tracker.header["open_count"][0]:
                snapshot = snapshot.with_acceptance_request()
            self._set_snapshot(snapshot)
        return incident._replace(is_open=incident.is_open and incident.kind == "silence")

    def mutate(self, new_attrs: Mapping[str, Any]) -> None:
        """Change parameters, and keep all that was learned. Assigning an attribute does the same.

        `threshold`, `k`, `q`, `direction`, `min_deviation`, `context`, `quiet_period` and
        `accept_after` can change. A new value for any other parameter raises ValueError.
        """
        with self._lock:
            if changes := self.config.resolve_changes(new_attrs, None):
                config = dataclasses.replace(self.config, **changes)
                self._set_snapshot(self._get_snapshot().with_config(config))
                if self.is_ready and changes.keys() & {"direction", "min_deviation", "context"}:
                    self._warn_of_unknown_channels()

    def remove_channels(self, names: Collection[Hashable]) -> None:
        """Forget these channels. One that appears again starts anew."""
        names = {names} if isinstance(names, str) else set(names)
        with self._lock:
            if unknown := names.difference(self.channels):
                raise ValueError(f"cannot remove {unknown.pop()!r}: it is not a channel")
            self._set_snapshot(self._get_snapshot().without_channels(names))

    @property
    def last_time(self) -> float | None:
        """The latest plausible time that was given, in seconds, or None."""
        with self._lock:
            clock = self._snapshot.frontend.clock[COMMITTED]
            seconds = clock["seconds" if clock["is_provisional"] else "accepted_seconds"]
            return float(seconds) if clock["has_time"] else None

    @property
    def protect_anomaly_detector(self) -> bool:  # type: ignore[override]
        """river's name for `protect_detector`."""
        return self.config.protect_detector

    @property
    def _wrapped_model(self) -> RobustRandomCutForest:
        """An untrained forest, from which river takes a filter's tags and diagram."""
        return RobustRandomCutForest(
            self.n_trees, self.tree_size, self.scoring, self.sampling, self.time_decay, self.seed
        )

    @property
    def _supervised(self) -> bool:  # pipelines read it for every sample
        return False

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(MUTABLE_PARAMETERS)

    def get_state(self) -> State:
        with self._lock:
            return self._get_snapshot().get_state()

    def __getstate__(self) -> State:
        with self._lock:  # `mutate` must not run between the parameters and the state
            return super().__getstate__()

    def __setstate__(self, state: State) -> None:
        reader = StateReader(state)
        config = DetectorConfig(**reader.read_value("parameters", dict))
        Runner.__init__(self, create_snapshot(config, reader.read_group("learned")))


StreamRRCF.__doc__ = (StreamRRCF.__doc__ or "").replace(
    "{parameters}",
    "\n".join(
        f"{name}\n{textwrap.indent(textwrap.fill(metadata['help'], 92), '    ')}"
        for name, metadata in PARAMETERS.items()
    ),
)
