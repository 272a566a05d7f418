"""The CSV that `detect` writes: one row for each sample, or for each incident."""

from collections.abc import Iterable, Mapping
from datetime import datetime

import numpy as np
import pyarrow as pa

from streamrrcf.cli.scorers import Explanations, Scorer
from streamrrcf.core.results import Incident, Result, Results
from streamrrcf.io.batches import Batch
from streamrrcf.io.csv_writer import format_csv_header, format_csv_rows

type ScoredBatch = tuple[Batch, Results, Explanations]

_RESULT_COLUMNS = (*Result._fields, "leading_channel", "direction", "expected")


def format_result_header(copied_columns: Iterable[str]) -> bytes:
    names = [f"input_{name}" if name in _RESULT_COLUMNS else name for name in copied_columns]
    return format_csv_header([*names, *_RESULT_COLUMNS])


def format_result_rows(scorer: Scorer, step: int, scored_batch: ScoredBatch) -> bytes:
    """`step` is -1 to write the rows in reverse order, and otherwise 1."""
    batch, results, explanations = scored_batch
    leaders = {
        row: next(iter(explanation.items()))
        for row, explanation in explanations.items()
        if explanation
    }
    indices = np.full(len(batch.lines), -1)
    indices[list(leaders)] = range(len(leaders))
    alarm_columns = [
        pa.array([scorer.get_column_name(channel) for channel, _ in leaders.values()], pa.string()),
        pa.array([leader.direction for _, leader in leaders.values()], pa.string()),
        pa.array([leader.expected for _, leader in leaders.values()], pa.float64()),
    ]
    columns = [*batch.copied.values(), *map(pa.array, results)]
    columns += [column.take(pa.array(indices, mask=indices < 0)) for column in alarm_columns]
    return format_csv_rows([column[::step] for column in columns])


def format_incidents(incidents: Mapping[tuple[str, int], Incident], has_keys: bool) -> bytes:
    names = ["key", *Incident._fields] if has_keys else list(Incident._fields)
    rows = [
        {
            **incident._asdict(),
            "key": key,
            "channels": "|".join(incident.channels),
            "start_time": _format_time(incident.start_time),
            "end_time": _format_time(incident.end_time),
        }
        for (key, _), incident in sorted(incidents.items())
    ]
    columns = [pa.array([row[name] for row in rows]) for name in names]
    return format_csv_header(names) + (format_csv_rows(columns) if rows else b"")


def _format_time(time: datetime | float | None) -> str | None:
    return None if time is None else str(time).removesuffix(".0")
