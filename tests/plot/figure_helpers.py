"""Inspection of matplotlib figures."""

import io

import numpy as np


def get_points(axes, label):
    lines = [line for line in axes.lines if line.get_label().startswith(label)]
    return np.concatenate([np.empty((0, 2)), *(line.get_xydata() for line in lines)])


def get_legend_labels(axes):
    return [text.get_text().strip() for text in axes.get_legend().get_texts()]


def get_tick_labels(figure):
    figure.canvas.draw()
    return [label.get_text() for label in figure.axes[-1].get_xticklabels()]


def render_svg(artist):
    svg = io.StringIO()
    artist.figure.savefig(svg, format="svg")
    return svg.getvalue()


def get_spans(axes):
    """Return the (start, end) of each incident span."""
    collections = [each for each in axes.collections if each.get_label() == "incident"]
    paths = [path for collection in collections for path in collection.get_paths()]
    return [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in paths]
