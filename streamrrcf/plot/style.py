"""Figure creation, colors, labels and legends."""

from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamrrcf._optional import import_extra

# Okabe and Ito's palette, which stays distinct under the common types of color blindness.
BLUE, VERMILION, YELLOW, SKY_BLUE = "#0072B2", "#D55E00", "#F0E442", "#56B4E9"
PALETTE = (BLUE, "#E69F00", "#009E73", "#CC79A7", SKY_BLUE, VERMILION)

NORMAL_STYLE: dict[str, Any] = {"color": BLUE, "marker": ".", "linestyle": "", "markeredgewidth": 0}
ANOMALY_STYLE: dict[str, Any] = {
    "color": VERMILION,
    "marker": "D",
    "linestyle": "",
    "markeredgewidth": 0,
}
FAULT_STYLE: dict[str, Any] = {"facecolor": (YELLOW, 0.4), "edgecolor": YELLOW, "zorder": 0.5}
THRESHOLD_STYLE: dict[str, Any] = {
    "color": "black",
    "linestyle": "--",
    "linewidth": 1.1,
    "zorder": 3,
}
INCIDENT_STYLE: dict[str, Any] = {
    "facecolor": (VERMILION, 0.18),
    "edgecolor": (VERMILION, 0.45),
    "zorder": 0.6,
}
EXPECTED_STYLE: dict[str, Any] = {"color": "black", "linewidth": 0.7, "zorder": 1.9}
BAND_STYLE: dict[str, Any] = {"facecolor": ("#009E73", 0.25), "linewidth": 0, "zorder": 0.7}

# Channel names are literal text: "$" and "_" must not be parsed as mathtext.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def create_figure(
    row_count: int, column_count: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, list[Axes]]:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    figure, grid = pyplot.subplots(
        row_count, column_count, figsize=size, layout="constrained", squeeze=False, **options
    )
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat)


def get_or_create_axes(ax: Axes | None, size: tuple[float, float] = (7, 5)) -> Axes:
    return create_figure(1, 1, size)[1][0] if ax is None else ax


def format_label(name: object, width: int = 40) -> str:
    """Return `name` on one line, elided in the middle, since related names differ at the ends."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    half_width = (width - 1) // 2
    return text if len(text) <= width else f"{text[:half_width]}…{text[-half_width:]}"


def add_legend(ax: Axes, *other_axes: Axes, column_count: int = 6) -> None:
    """Add one legend above `ax`, where it hides no data, for the artists of all these axes."""
    handles: dict[str, Any] = {}
    for axes in (ax, *other_axes):
        artists, labels = axes.get_legend_handles_labels()
        handles.update(zip(labels, artists, strict=True))
    legend = ax.legend(
        list(handles.values()),
        list(handles),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=column_count,
        frameon=False,
        borderaxespad=0.1,
        columnspacing=1.2,
        handlelength=1.4,
        handletextpad=0.5,
    )
    for text in legend.get_texts():
        text.set(**PLAIN_TEXT)


def format_legend_label(name: object) -> str:
    text = format_label(name)
    return f" {text}" if text.startswith("_") else text  # matplotlib omits labels that start with _
