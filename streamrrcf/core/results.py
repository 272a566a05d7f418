"""The records that a detector returns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

lazy import narwhals

from streamrrcf._typing import BoolArray, FloatArray, IntArray

INCIDENT_KINDS = (
    "spike",
    "shift",
    "drift",
    "variance",
    "flatline",
    "pattern",
    "correlation",
    "silence",
)

_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")


class Result(NamedTuple):
    """The result for one sample.

    Attributes
    ----------
    score
        Higher is more anomalous.
    threshold
        What the score had to exceed. It is infinite during warm-up.
    is_anomaly
        Whether the score exceeded the threshold.
    alarm
        Whether this is the first sample of an incident.
    ready
        Whether warm-up is over.
    missing
        The number of channels without a reading.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF
    >>> result = StreamRRCF().process_one({"flow": 3.2, "level": None})
    >>> result.ready, result.alarm, result.missing
    (False, False, 1)
    """

    score: float
    threshold: float
    is_anomaly: bool
    alarm: bool
    ready: bool
    missing: int


class Incident(NamedTuple):
    """A run of anomalous samples with one alarm, or an interval without readings.

    Attributes
    ----------
    id
        Counts up from 0 within a detector.
    channel
        The leading channel.
    channels
        All affected channels, the leading one first.
    kind
        `"spike"`, `"shift"`, `"drift"`, `"variance"`, `"flatline"`, `"pattern"`, `"correlation"`
        or `"silence"`. It can change while the incident is open.
    start, end
        The indices of the first and the latest anomalous sample, from 0. A silence spans the
        samples on either side of it.
    start_time, end_time
        Their times: a `datetime` or seconds, as `t` was given, or None without `t`.
    is_open
        Whether later samples can extend it.
    severity
        The peak deviation in standard deviations of what is normal there. For a flatline or a
        silence, its duration divided by the longest normal one.
    observed, expected
        The leading channel's actual and expected reading at the peak. None for a silence.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF
    >>> results = StreamRRCF(seed=0).process_many({"valve": [0] * 200 + [1] + [0] * 99})
    >>> [(incident.channel, incident.kind, incident.start) for incident in results.incidents]
    [('valve', 'spike', 200)]
    """

    id: int
    channel: Any
    channels: tuple[Any, ...]
    kind: str
    start: int
    end: int
    start_time: datetime | float | None
    end_time: datetime | float | None
    is_open: bool
    severity: float
    observed: float | None
    expected: float | None

    def __str__(self) -> str:
        channel = self.channel if isinstance(self.channel, str) else f"channel {self.channel}"
        if len(self.channels) > 1:
            channel += f" (and {len(self.channels) - 1} more)"
        text = f"incident {self.id}: {channel} {self.kind} {self._format_span()}"
        if self.kind == "flatline":
            text += f", constant at {self.observed:.6g}"
        elif self.observed is not None and self.expected is not None:
            observed, expected = _format_distinctly(self.observed, self.expected)
            text += f", {observed} where {expected} was expected"
        severity = f"{self.severity:.1f}" if self.severity < 10 else f"{round(self.severity):g}"
        return f"{text} (severity {severity}{', open' if self.is_open else ''})"

    def _format_span(self) -> str:
        match self.start_time, self.end_time:
            case datetime() as start, datetime() as end if bool(start.tzinfo) == bool(end.tzinfo):
                text = start.isoformat(" ", "seconds" if start.second else "minutes")
                seconds = (end - start).total_seconds()
            case float(start), float(end):
                text, seconds = f"t={start:.15g}", end - start
            case _:
                length = f" for {self.end - self.start + 1} samples" * (self.end > self.start)
                return f"at sample {self.start}{length}"
        return f"at {text} for {format_duration(seconds)}" if seconds > 0 else f"at {text}"


class FrameSource(NamedTuple):
    """The library and the index of an input data frame, for `Results.to_frame`."""

    backend: str | None = None
    row_index: Any = None

    @classmethod
    def from_table(cls, table: Any) -> FrameSource:
        library = type(table).__module__.partition(".")[0]
        row_index = getattr(table, "index", None) if library == "pandas" else None
        return cls(library if library in _FRAME_LIBRARIES else None, row_index)


@dataclass(frozen=True, eq=False)
class Results:
    """The fields of `Result` as arrays, with one entry per sample. It unpacks as those six.

    Attributes
    ----------
    incidents
        The incidents that began in this call, as they stand at its end.
    incident_id
        The id of each anomalous sample's incident, and -1 for other samples.
    start_index
        The index of the first sample in its stream.
    channels
        The names of the stream's channels.
    expected, expected_std
        With `record_expected=True`, the (samples, channels) forecasts and their standard
        deviations, in each channel's units. Otherwise None.
    incident_keys
        From a `Fleet`, the device of each incident.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF
    >>> StreamRRCF().process_many([3.2, None, 3.1]).missing.tolist()
    [0, 1, 0]
    """

    score: FloatArray
    threshold: FloatArray
    is_anomaly: BoolArray
    alarm: BoolArray
    ready: BoolArray
    missing: IntArray
    incidents: Sequence[Incident] = ()
    incident_id: IntArray | None = None
    start_index: int = 0
    channels: tuple[Any, ...] = ()
    expected: FloatArray | None = None
    expected_std: FloatArray | None = None
    incident_keys: Sequence[str] = ()
    source: FrameSource = field(default=FrameSource(), repr=False)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._asdict().values())

    def __len__(self) -> int:
        return len(Result._fields)

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Result._fields}

    def to_frame(self) -> Any:
        """One row per sample, in the input's kind of data frame and with its index.

        For other input it is a pandas frame or, if pandas is not installed, an Arrow table.
        """
        columns = self._asdict()
        if self.incident_id is not None:
            columns["incident_id"] = self.incident_id
        frame = _create_frame(columns, self.source.backend)
        return frame if self.source.row_index is None else frame.set_axis(self.source.row_index)


class Contribution(NamedTuple):
    """One channel's contribution to a score.

    Attributes
    ----------
    share
        Its fraction of the score. The shares of a sample sum to 1.
    direction
        `"up"` if the channel is above what was expected, otherwise `"down"`.
    expected
        The reading that was expected, in the channel's own units.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF
    >>> detector = StreamRRCF(seed=0)
    >>> _ = detector.process_many([5.0] * 500)
    >>> detector.explain_one(2.0)
    {0: Contribution(share=1.0, direction='down', expected=5.0)}
    """

    share: float
    direction: Literal["up", "down"]
    expected: float


type Explanation = dict[Any, Contribution]


def incidents_to_frame(incidents: Iterable[Incident], backend: str | None = None) -> Any:
    """One row per incident, with the fields of `Incident` as columns.

    Parameters
    ----------
    incidents
        From `results.incidents` or `get_incidents()`.
    backend
        `"pandas"`, `"polars"` or `"pyarrow"`. The default is pandas if it is installed.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF, incidents_to_frame
    >>> results = StreamRRCF(seed=0).process_many({"valve": [0] * 200 + [1] + [0] * 99})
    >>> incidents_to_frame(results.incidents, "pyarrow")["start"].to_pylist()
    [200]
    """
    rows = [incident._replace(channels=list(incident.channels)) for incident in incidents]  # type: ignore[arg-type]
    columns = {name: [getattr(row, name) for row in rows] for name in Incident._fields}
    for name in "start_time", "end_time":
        # A column has one time zone, and daylight saving time gives a stream two offsets.
        if len({getattr(time, "tzinfo", None) for time in columns[name]} - {None}) > 1:
            columns[name] = [time and time.astimezone(UTC) for time in columns[name]]
    return _create_frame(columns, backend)


def _create_frame(columns: dict[str, Any], backend: Any) -> Any:
    backend = backend or ("pandas" if find_spec("pandas") else "pyarrow")
    return narwhals.from_dict(columns, backend=backend).to_native()


def _format_distinctly(first: float, second: float) -> tuple[str, str]:
    """Format two numbers with at least 4 digits, and with enough to show their difference."""
    ratio = max(abs(first), abs(second)) / abs(first - second) if first != second else 1
    digits = max(4, math.ceil(math.log10(ratio)) + 2)
    return f"{first:.{digits}g}", f"{second:.{digits}g}"


def format_duration(seconds: float) -> str:
    for unit, length in ("d", 86_400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length or seconds == length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{seconds:.3g} s"
