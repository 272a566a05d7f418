"""The horizontal axis of time series figures: row positions, gaps and known faults."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from streamrrcf._optional import import_extra
from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.core.intervals import read_intervals
from streamrrcf.core.times import Times
from streamrrcf.plot.downsampling import select_line_rows
from streamrrcf.plot.style import FAULT_STYLE, add_legend
from streamrrcf.plot.time_column import TimeColumn

type Faults = Any  # as `read_intervals` takes them

# A line breaks at a time step that exceeds both limits: the first tolerates jitter, and the
# second is about two pixels.
MIN_GAP_IN_MEDIAN_STEPS = 10
MIN_GAP_FRACTION = 1 / 500


class Timeline:
    """Maps rows to the x coordinates that all panels share.

    Attributes
    ----------
    x
        One finite coordinate per row: a matplotlib date number if the times are dates.
    """

    def __init__(self, time: TimeColumn, faults: Faults = ()) -> None:
        self._time = time
        self.x = _repair_times(self._to_coordinates(time.values))
        self._faults = self._to_coordinates(_convert_faults(faults, time))

    def draw_line(
        self, ax: Axes, values: FloatArray, rows: IntArray | slice = slice(None), **style: Any
    ) -> None:
        """Draw the values of `rows` in time order, downsampled, and broken at gaps."""
        x, (y,) = self.select_vertices([values], rows)
        is_finite = np.pad(np.isfinite(y), 1)
        is_isolated = is_finite[1:-1] & ~is_finite[:-2] & ~is_finite[2:]
        if is_isolated.any():  # a line of one point is invisible
            style |= {"marker": ".", "markersize": 3, "markevery": is_isolated}
        ax.plot(x, y, **style)

    def select_vertices(
        self, curves: Sequence[FloatArray], rows: IntArray | slice
    ) -> tuple[FloatArray, list[FloatArray]]:
        """Return the x and the y of each curve: sorted, downsampled, with NaN in each gap."""
        order = np.argsort(self.x[rows], kind="stable")
        x, curves = self.x[rows][order], [curve[order] for curve in curves]
        gap_ends = _find_gap_ends(x)
        selected = np.unique(np.concatenate([gap_ends - 1, gap_ends, select_line_rows(curves)]))
        breaks = selected.searchsorted(gap_ends)
        return (
            np.insert(x[selected], breaks, x[gap_ends]),
            [np.insert(curve[selected], breaks, np.nan) for curve in curves],
        )

    def decorate(self, panels: Sequence[Axes], legend_column_count: int = 6) -> None:
        """Shade the faults, add the legend and format the axis."""
        first_x, last_x = self.x.min(), self.x.max()
        for ax in panels:
            ax.margins(x=0.01, y=0.08)
            for start, end in self._faults:
                if start <= last_x and end >= first_x:
                    # The edge keeps a short fault visible in a long run.
                    span = max(start, first_x), min(end, last_x)
                    ax.axvspan(*span, label="known fault", **FAULT_STYLE)
        add_legend(*panels, column_count=legend_column_count)
        panels[-1].set_xlabel(self._time.label)
        if self._time.zones is not None:
            dates = import_extra("matplotlib.dates", "plot")
            locator = dates.AutoDateLocator(tz=self._time.time_zone)
            panels[-1].xaxis_date(self._time.time_zone)
            panels[-1].xaxis.set_major_locator(locator)
            panels[-1].xaxis.set_major_formatter(
                dates.ConciseDateFormatter(locator, tz=self._time.time_zone)
            )
        else:
            panels[-1].ticklabel_format(axis="x", scilimits=(-4, 9))

    def _to_coordinates(self, values: FloatArray) -> FloatArray:
        if self._time.zones is None:
            return values
        epoch = import_extra("matplotlib.dates", "plot").date2num(np.datetime64(0, "s"))
        return np.asarray(epoch + values / 86_400)


def _convert_faults(faults: Faults, time: TimeColumn) -> FloatArray:
    """Return the start and end of each fault, in the unit of `time.values`."""
    intervals = read_intervals(faults)
    # The commands pass `Intervals`, whose numbers are Unix times. A caller's may be row indices.
    is_mismatch = intervals.has_dates != (time.zones is not None) and intervals is not faults
    if is_mismatch and intervals.pairs:
        type_name = "numbers" if time.zones is None else "datetimes"
        raise ValueError(
            f"each fault must be a pair of {type_name}, like time, not {intervals.pairs[0]!r}"
        )
    if time.zones is not None and intervals.pairs:
        return intervals.convert_bounds(Times(time.values, time.zones))
    return intervals.bounds if intervals.has_dates else np.array(intervals.pairs, np.float64)


def _repair_times(x: FloatArray) -> FloatArray:
    """Interpolate missing times, and single times that lie far outside the range of the rest."""
    rows = np.flatnonzero(np.isfinite(x))
    if len(rows) > 3 and (np.diff(x[rows]) < 0).any():
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[rows], 1, "reflect"), 3)
        medians = np.median(windows, axis=1)
        rows = rows[np.abs(x[rows] - medians) <= np.ptp(medians)]
    return x if len(rows) == len(x) else np.interp(np.arange(len(x)), rows, x[rows])


def _find_gap_ends(sorted_x: FloatArray) -> IntArray:
    """Return the index of the first point after each gap."""
    steps = np.diff(sorted_x)
    median_step = np.median(steps[steps > 0]) if steps.any() else 0.0
    limit = max(MIN_GAP_IN_MEDIAN_STEPS * median_step, MIN_GAP_FRACTION * steps.sum())
    return np.flatnonzero(steps > limit) + 1
