"""The `--plot` option."""

import argparse
from pathlib import Path
from typing import Any

from streamrrcf._optional import import_extra


def add_plot_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw the run in a .png, .svg or .pdf file (needs the plot extra)",
    )


def prepare_figure(path: Path) -> None:
    """Validate `path` and the plot extra before the run, and select a backend without a display."""
    import_extra("matplotlib", "plot").use("agg")
    canvas_class = import_extra("matplotlib.backend_bases", "plot").FigureCanvasBase
    if path.suffix.lower()[1:] not in canvas_class.get_supported_filetypes():
        raise ValueError(f"--plot {path}: the name must end in a format such as .png, .svg or .pdf")
    check_parent_directory("--plot", path)


def check_parent_directory(option: str, path: Path) -> None:
    if not path.parent.is_dir():
        raise ValueError(f"{option} {path}: the directory {path.parent} does not exist")


def save_figure(figure: Any, path: Path) -> None:
    figure.savefig(path)
    import_extra("matplotlib.pyplot", "plot").close(figure)
