"""The rows of a run with their results, which the incident figures draw."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.core.results import Incident, Results
from streamrrcf.plot.inputs import Table, check_length, to_timed_table
from streamrrcf.plot.panels import ScoreSeries
from streamrrcf.plot.time_column import TimeColumn


class Recording(NamedTuple):
    """One entry per row in every array. The rows may be a subset of the stream's.

    Attributes
    ----------
    sample_indices
        Each row's index in the stream, ascending.
    expected, expected_std
        Shaped like `table.rows`, or None if they were not recorded.
    """

    table: Table
    sample_indices: IntArray
    time: TimeColumn
    scores: ScoreSeries
    expected: FloatArray | None
    expected_std: FloatArray | None

    @classmethod
    def from_results(cls, series: Any, results: Results, time: Any) -> Recording:
        if not isinstance(results, Results):
            raise ValueError(f"results must come from process_many, not be a {type(results)}")
        table, time = to_timed_table(series, time, results.start_index)
        check_length("results", results.score, len(table.rows))
        if not set(table.names) <= set(results.channels):
            if not len(table.names) == len(results.channels) == 1:
                raise ValueError(
                    f"series has the channels {table.names!r:.200}, "
                    f"but results has {results.channels!r:.200}"
                )
            table = table._replace(names=results.channels)
        columns = [results.channels.index(name) for name in table.names]
        return cls(
            table,
            results.start_index + np.arange(len(table.rows)),
            time,
            ScoreSeries.from_arguments(results.score, results.threshold, results.is_anomaly),
            None if results.expected is None else results.expected[:, columns],
            None if results.expected_std is None else results.expected_std[:, columns],
        )

    def find_rows(self, incidents: Sequence[Incident]) -> IntArray:
        """Return the nearest first and last row of each incident, with shape (incidents, 2)."""
        bounds = np.reshape([(incident.start, incident.end) for incident in incidents], (-1, 2))
        return np.minimum(self.sample_indices.searchsorted(bounds), len(self.sample_indices) - 1)

    def select_range(self, first_index: int, last_index: int) -> Recording:
        """Return the rows whose sample indices are in this inclusive range."""
        rows = slice(*self.sample_indices.searchsorted([first_index, last_index + 1]))
        return Recording(
            Table(self.table.names, self.table.rows[rows]),
            self.sample_indices[rows],
            self.time.take(rows),
            ScoreSeries._make(values[rows] for values in self.scores),
            None if self.expected is None else self.expected[rows],
            None if self.expected_std is None else self.expected_std[rows],
        )

    def get_expectation(self, column: int, incident: Incident) -> tuple[FloatArray, FloatArray]:
        """Return each row's expected value and standard deviation, NaN where they are unknown."""
        if self.expected is not None and self.expected_std is not None:
            is_ready = np.isfinite(self.scores.thresholds)
            return (
                np.where(is_ready, self.expected[:, column], np.nan),
                np.where(is_ready, self.expected_std[:, column], np.nan),
            )
        expected, std = np.full((2, len(self.sample_indices)), np.nan)
        is_leading = self.table.names[column] == incident.channel
        if is_leading and incident.expected is not None and incident.observed is not None:
            first_row, last_row = self.find_rows([incident])[0]
            rows = slice(max(first_row - 5, 0), last_row + 6)  # visible around a single sample
            expected[rows] = incident.expected
            if incident.kind in ("spike", "shift") and incident.severity > 0:
                std[rows] = abs(incident.observed - incident.expected) / incident.severity
        return expected, std
