"""From a table with a key in each row to one table per device, and back."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import IntArray
from streamrrcf.core.results import Explanation, FrameSource, Incident, Result, Results
from streamrrcf.fleet.routing import validate_key
from streamrrcf.fleet.shard import DeviceTable, RejectionError, TableOutcome
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.tables import read_timed_table

_REJECTED_RESULT = Result(np.nan, np.nan, is_anomaly=False, alarm=False, ready=False, missing=0)


class DeviceError(ValueError):
    """Some devices rejected their rows of a batch. All other rows were processed.

    Attributes
    ----------
    errors
        The exception for each rejected key. Those devices are unchanged.
    results
        The results of the whole batch, with a NaN score in each rejected row.

    Examples
    --------
    >>> from streamrrcf import Fleet
    >>> with Fleet() as fleet:
    ...     _ = fleet.process_one("pump", [1.0, 2.0])
    ...     try:
    ...         fleet.process_many(["pump", "fan"], [3.0, 4.0])
    ...     except DeviceError as error:
    ...         print(list(error.errors), np.isnan(error.results.score).tolist())
    ['pump'] [True, False]
    """

    errors: dict[str, RejectionError]
    results: Results


class Partition(NamedTuple):
    source: Any
    row_indices: dict[str, IntArray]
    tables: dict[str, DeviceTable]


def split_table(keys: Any, X: Any, t: Any, skip: Any, max_channels: int) -> Partition:
    """Validate a batch, and group its rows by key."""
    if isinstance(keys, str):
        raise ValueError("keys must have one key for each row, not be a single key")
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(keys, method):
            keys = getattr(keys, method)()
            break
    channels, values, times = read_timed_table(X, Channels(limit=max_channels), t)
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys):,} keys for {len(values):,} rows")
    if skip is not None:
        skip = np.asarray(skip)
        if skip.shape != (len(values),) or (len(skip) and skip.dtype != bool):
            raise ValueError(
                f"skip must be {len(values):,} booleans, got {skip.dtype} of shape {skip.shape}"
            )
    row_indices = _group_rows(keys)
    is_positional = channels.names == tuple(range(len(channels.names))) and not (
        isinstance(X, dict) or hasattr(type(X), "columns")
    )
    names = channels.get_positional_names(len(channels.names)) if len(values) else ()
    columns = {name: channels.names.index(name) for name in names}
    tables = {}
    for key, rows in row_indices.items():
        table = values[rows]
        tables[key] = DeviceTable(
            table if is_positional else {name: table[:, index] for name, index in columns.items()},
            None if times is None else times.take(rows),
            None if skip is None else skip[rows],
        )
    return Partition(X, row_indices, tables)


def merge_outcomes(
    partition: Partition,
    outcomes: Mapping[str, TableOutcome | RejectionError],
    on_alarm: Callable[[int, Explanation], object] | None,
    on_incident: Callable[[str, Incident], object] | None,
) -> Results:
    """Restore the order of the rows and call the callbacks. Raises DeviceError for rejections."""
    row_count = sum(map(len, partition.row_indices.values()))
    columns: dict[str, Any] = {
        name: np.full(row_count, value) for name, value in _REJECTED_RESULT._asdict().items()
    }
    incident_ids = np.full(row_count, -1)
    alarms, events, incidents, errors = [], [], [], {}
    for key, rows in partition.row_indices.items():
        outcome = outcomes[key]
        if isinstance(outcome, Exception):
            errors[key] = outcome
            continue
        results = outcome.results
        for merged_column, column in zip(columns.values(), results, strict=True):
            merged_column[rows] = column
        incident_ids[rows] = results.incident_id
        alarms += [(int(rows[row]), explanation) for row, explanation in outcome.explanations]
        events += [(key, incident) for incident in outcome.events]
        for incident in results.incidents:
            # A silence starts at the sample before it, which may belong to an earlier call.
            first_row = rows[max(incident.start - results.start_index, 0)]
            incidents.append((first_row, key, incident))
    incidents.sort(key=lambda item: item[0])
    merged_results = Results(
        **columns,
        source=FrameSource.from_table(partition.source),
        incident_id=incident_ids,
        incidents=[incident for _, _, incident in incidents],
        incident_keys=[key for _, key, _ in incidents],
    )
    if on_alarm:
        for row, explanation in sorted(alarms, key=lambda alarm: alarm[0]):
            on_alarm(row, explanation)
    if on_incident:
        for key, incident in events:
            on_incident(key, incident)
    if errors:
        key, cause = next(iter(errors.items()))
        suffix = f" ({len(errors) - 1:,} more devices were rejected)" if len(errors) > 1 else ""
        error = DeviceError(f"device {key!r:.60}: {cause}{suffix}")
        error.errors, error.results = errors, merged_results
        raise error
    return merged_results


def _group_rows(keys: Sequence[Any]) -> dict[str, IntArray]:
    groups: dict[Any, list[int]] = defaultdict(list)
    try:
        for row, key in enumerate(keys):
            groups[key].append(row)
    except TypeError:  # an unhashable key
        validate_key(key)
    return {validate_key(key): np.array(rows) for key, rows in groups.items()}
