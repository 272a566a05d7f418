"""Figures of signals, scores and explanations, drawn with matplotlib (the `plot` extra).

`draw_results` and `draw_incident` show the incidents of a `StreamRRCF`. The other functions take
arrays or data frames, so they serve any detector. Each returns its figure or axes, and none needs
a display.

Examples
--------
>>> from streamrrcf import plot
>>> figure = plot.run([5.0, 5.1, 9.0, 5.0], scores=[0.1, 0.1, 0.9, 0.2], threshold=0.5)
>>> [axes.get_ylabel() for axes in figure.axes]
['value', 'score']
"""

from streamrrcf.plot.explanations import boxplot, boxplot_faceted, contributions
from streamrrcf.plot.incidents import draw_incident, draw_results
from streamrrcf.plot.projection_plots import projection, projections
from streamrrcf.plot.scatter_plots import heatmap, scatter
from streamrrcf.plot.score_distribution import histogram, roc
from streamrrcf.plot.time_series import run, scores, signal

__all__ = [
    "boxplot",
    "boxplot_faceted",
    "contributions",
    "draw_incident",
    "draw_results",
    "heatmap",
    "histogram",
    "projection",
    "projections",
    "roc",
    "run",
    "scatter",
    "scores",
    "signal",
]
