"""The default detector: the compiled pipeline behind river's interface."""

import dataclasses
import math
import textwrap
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import Any

import numpy as np
from river import base

from streamrrcf.core.results import Explanation, Incident, Result, Results
from streamrrcf.core.times import NO_TIME, read_time
from streamrrcf.core.validation import check_integer, check_number
from streamrrcf.detectors.parameters import ConfigParameter
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline import operations
from streamrrcf.pipeline.config import MUTABLE_PARAMETERS, PARAMETERS, DetectorConfig
from streamrrcf.pipeline.runner import AlarmCallback, IncidentCallback, Runner
from streamrrcf.pipeline.state import create_snapshot, load_snapshot
from streamrrcf.samples.channels import Sample
from streamrrcf.samples.tables import is_list_of_dicts, read_timed_runs
lazy from streamrrcf.detectors.forest import RobustRandomCutForest

__all__ = ["Explanation", "StreamRRCF"]


class StreamRRCF(SerializableMixin, base.AnomalyFilter, base.AnomalyDetector):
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

    window = ConfigParameter()
    stride = ConfigParameter()
    features = ConfigParameter()
    normalization = ConfigParameter()
    n_trees = ConfigParameter()
    tree_size = ConfigParameter()
    scoring = ConfigParameter()
    sampling = ConfigParameter()
    time_decay = ConfigParameter()
    threshold = ConfigParameter()
    k = ConfigParameter()
    q = ConfigParameter()
    threshold_window = ConfigParameter()
    warm_up = ConfigParameter()
    protect_detector = ConfigParameter()
    accept_after = ConfigParameter()
    quiet_period = ConfigParameter()
    direction = ConfigParameter()
    min_deviation = ConfigParameter()
    seed = ConfigParameter()
    context = ConfigParameter()

    # Whether `process_many` rejects a first table that lacks a channel named by a parameter.
    # Otherwise there is a warning when warm-up ends, as for single samples.
    requires_named_channels = True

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
        self._runner = Runner(create_snapshot(config))

    def score_one(self, x: Sample, t: Any = None, **kwargs: Any) -> float:
        """Return the score that `x` would get as the next sample. Nothing changes."""
        return self._runner.score(x, t)

    def classify(self, score: float) -> bool:
        """Whether a score is above the present threshold. None is during warm-up."""
        threshold = self._runner.threshold_view[0]
        return bool(score > (threshold if threshold == threshold else self._runner.get_threshold()))

    def learn_one(self, x: Sample, t: Any = None, **kwargs: Any) -> None:
        """Take `x` as the next sample. If it is anomalous, it is kept out of the model."""
        self._runner.learn(x, t)

    def skip_one(
        self, x: Sample, t: Any = None, *, on_incident: IncidentCallback | None = None
    ) -> None:
        """Take `x` as a maintenance sample: time advances, and it is never learned or anomalous.

        `on_incident` receives the incidents that close meanwhile.
        """
        self._runner.skip(x, t, on_incident)

    def defer_one(self, x: Sample, t: Any = None) -> None:
        """A protecting filter calls this for an anomaly. The detector's own policy decides."""
        self._runner.learn(x, t)

    def settle_skipped(self, lasting: bool) -> None:
        """A protecting filter calls this after a run of anomalies. With `lasting`, accept them."""
        with self._runner.lock:
            if lasting:
                self._runner.set_snapshot(operations.request_acceptance(self._runner.snapshot))

    def explain_one(self, x: Sample, t: Any = None) -> Explanation:
        """Return each channel's contribution to the score of `x`, largest first. Nothing changes.

        Call it before `x` is learned, or use `on_alarm`.

        Examples
        --------
        >>> detector = StreamRRCF(seed=0)
        >>> _ = detector.process_many(np.random.default_rng(0).normal([5, 80], [0.1, 9], (500, 2)))
        >>> channel, contribution = next(iter(detector.explain_one([3.0, 85.0]).items()))
        >>> channel, contribution.direction, round(contribution.expected)
        (0, 'down', 5)
        """
        return self._runner.explain(x, t)

    def process_one(
        self,
        x: Sample,
        on_alarm: Callable[[Explanation], object] | None = None,
        *,
        t: Any = None,
        on_incident: IncidentCallback | None = None,
    ) -> Result:
        """`score_one`, `classify` and `learn_one` in one call.

        On an alarm, `on_alarm` receives the explanation before the sample is learned.
        `on_incident` receives an `Incident` when it opens and when it closes.

        Examples
        --------
        >>> detector = StreamRRCF(seed=0)
        >>> [step for step in range(300) if detector.process_one(float(step == 200)).alarm]
        [200]
        """
        return self._runner.process(x, t, on_alarm, on_incident)

    def process_many(
        self,
        X: Any,
        on_alarm: AlarmCallback | None = None,
        *,
        t: Any = None,
        skip: Any = None,
        on_incident: IncidentCallback | None = None,
        record_expected: bool = False,
    ) -> Results:
        """`process_one` for each row of an array, data frame, dict of columns or list.

        If any reading or time is rejected, no row is learned.

        Parameters
        ----------
        X
            The samples.
        on_alarm
            Receives the row's index and explanation.
        t
            One time per row. The default is a data frame's datetime index or time column.
        skip
            One bool per row: True for maintenance, as in `skip_one`. Such a row scores 0.
        on_incident
            As in `process_one`.
        record_expected
            Fill `expected` and `expected_std` of the results.

        Examples
        --------
        >>> results = StreamRRCF(seed=0).process_many({"valve": [0] * 200 + [1] + [0] * 99})
        >>> np.flatnonzero(results.alarm).tolist()
        [200]
        """
        runner = self._runner
        with runner.lock:
            config, channels, *_ = runner.snapshot
            tables = read_timed_runs(X, channels, t)
            row_count = sum(len(table.rows) for table in tables)
            skip_mask = None if skip is None else np.asarray(skip)
            if skip_mask is not None and (
                skip_mask.shape != (row_count,) or (row_count and skip_mask.dtype != bool)
            ):
                raise ValueError(
                    f"skip must have one bool for each of the {row_count:,} rows, not "
                    f"{skip_mask.dtype} values of shape {skip_mask.shape}"
                )
            has_all_columns = row_count and not channels.names and not is_list_of_dicts(X)
            if has_all_columns and self.requires_named_channels:
                message = config.describe_unknown_channels(tables[0].channels.names)
                if message:
                    raise ValueError(message)
            results = runner.process_tables(
                tables, skip_mask, record_expected, on_alarm, on_incident
            )
        return results.with_details(X)

    def get_incidents(self) -> list[Incident]:
        """Return the open incidents and the latest 256 closed ones, ordered by id."""
        with self._runner.lock:
            _, channels, log, _ = self._runner.get_snapshot()
            return sorted(log.list_closed() + log.list_open(channels.names), key=attrgetter("id"))

    def check_silence(self, now: Any) -> list[Incident]:
        """Open and return the silence incidents that have begun by the time `now`.

        Each is returned once, and closes when a reading arrives. A stream without times has none.
        """
        seconds, zone = read_time(now)
        if zone == NO_TIME:
            raise ValueError(f"now must be a time, not {now!r}")
        runner = self._runner
        with runner.lock:
            runner.set_snapshot(operations.detect_silences(runner.get_snapshot(), seconds, zone))
            return runner.take_opened_incidents()

    def open_silence(self, start_time: Any, now: Any, severity: float) -> Incident | None:
        """Open a silence of the whole device that was detected elsewhere, as from arrival times.

        The next sample closes it. The result is None if every channel is silent already.
        """
        start, end = read_time(start_time), read_time(now)
        severity, runner = check_number("severity", severity, 0), self._runner
        with runner.lock:
            runner.set_snapshot(
                operations.open_silence(runner.get_snapshot(), start, end, severity)
            )
            return next(reversed(runner.take_opened_incidents()), None)

    def get_silence_deadline(self) -> float | None:
        """Return the earliest time, in seconds, at which `check_silence` would open an incident."""
        with self._runner.lock:
            return operations.get_silence_deadline(self._runner.snapshot)

    def get_missing_counts(self) -> dict[Any, int]:
        """Return by channel how many of the latest samples had no reading."""
        with self._runner.lock:
            last_indices = self._runner.snapshot.log.tracker.channels["last_index"]
            return dict(zip(self.channels, (self.n_seen - 1 - last_indices).tolist(), strict=True))

    def get_reading_counts(self) -> dict[Any, int]:
        """Return by channel how many samples had a reading."""
        with self._runner.lock:
            counts = self._runner.snapshot.log.tracker.channels["reading_count"]
            return dict(zip(self.channels, counts.tolist(), strict=True))

    def dismiss_incident(self, id: int) -> Incident:
        """Declare an incident normal, close it, and return it.

        Later excursions of the same channel, direction and shape, and of no greater size within a
        tolerance, score below the threshold. An unknown `id` raises ValueError.
        """
        incident_id, runner = check_integer("the incident id", id, 0, 2**62), self._runner
        with runner.lock:
            snapshot, incident = operations.dismiss_incident(runner.get_snapshot(), incident_id)
            runner.set_snapshot(snapshot)
        return incident._replace(is_open=incident.is_open and incident.kind == "silence")

    def mutate(self, new_attrs: Mapping[str, Any]) -> None:
        """Change parameters, and keep all that was learned. Assigning an attribute does the same.

        `threshold`, `k`, `q`, `direction`, `min_deviation`, `context`, `quiet_period` and
        `accept_after` can change. A new value for any other parameter raises ValueError.
        """
        runner = self._runner
        with runner.lock:
            if changes := self.config.resolve_changes(new_attrs, None):
                config = dataclasses.replace(self.config, **changes)
                runner.set_snapshot(runner.get_snapshot().with_config(config))
                if self.is_ready and changes.keys() & {"direction", "min_deviation", "context"}:
                    runner.warn_of_unknown_channels()

    def remove_channels(self, names: Collection[Hashable]) -> None:
        """Forget these channels. One that appears again starts anew."""
        names, runner = {names} if isinstance(names, str) else set(names), self._runner
        with runner.lock:
            if unknown := names.difference(self.channels):
                raise ValueError(f"cannot remove {unknown.pop()!r}: it is not a channel")
            runner.set_snapshot(runner.get_snapshot().without_channels(names))

    @property
    def config(self) -> DetectorConfig:
        """The validated parameters."""
        return self._runner.snapshot.config

    @property
    def channels(self) -> tuple[Any, ...]:
        """The names of the channels seen so far."""
        return self._runner.snapshot.channels.names

    @property
    def n_seen(self) -> int:
        """The number of samples so far, including maintenance."""
        return self._runner.sample_count

    @property
    def is_ready(self) -> bool:
        """Whether warm-up is over."""
        return self._runner.get_threshold() < math.inf

    @property
    def last_time(self) -> float | None:
        """The latest plausible time that was given, in seconds, or None."""
        with self._runner.lock:
            return operations.get_last_time(self._runner.snapshot)

    @property
    def nbytes(self) -> int:
        """About how much memory the detector holds now."""
        return self._runner.nbytes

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
        with self._runner.lock:
            return self._runner.get_snapshot().get_state()

    def __getstate__(self) -> State:
        with self._runner.lock:  # `mutate` must not run between the parameters and the state
            return super().__getstate__()

    def __setstate__(self, state: State) -> None:
        reader = StateReader(state)
        config = DetectorConfig(**reader.read_value("parameters", dict))
        self._runner = Runner(load_snapshot(config, reader.read_group("learned")))


StreamRRCF.__doc__ = (StreamRRCF.__doc__ or "").replace(
    "{parameters}",
    "\n".join(
        f"{name}\n{textwrap.indent(textwrap.fill(metadata['help'], 92), '    ')}"
        for name, metadata in PARAMETERS.items()
    ),
)
