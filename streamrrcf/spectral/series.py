"""The spectral residual of a whole series (Ren et al., KDD 2019)."""

from typing import Any

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.validation import check_integer
from streamrrcf.spectral import kernels
from streamrrcf.spectral.transform import SaliencyTransform, compute_relative_saliency
from streamrrcf.spectral.validation import read_channel
lazy from streamrrcf.thresholds import from_scores

MAX_AVERAGE = 10**9
MAX_EXTRAPOLATION = 10_000


def saliency_map(x: Any, spec_window: int = 3) -> FloatArray:
    """The magnitude of a series after its spectrum has been flattened. O(n log n).

    Parameters
    ----------
    x
        One channel, evenly spaced. A missing reading repeats the one before it.
    spec_window
        How many frequency bins the trailing average of the log spectrum spans.

    Returns
    -------
    One value per sample, near 1 at a lone spike. The scale of `x` has no effect.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> spectral.saliency_map([1, 2, 3, 4, 5, 100, 5, 4, 3, 2, 1])[3:8].round(2).tolist()
    [0.02, 0.02, 0.98, 0.02, 0.02]
    """
    spec_window = check_integer("spec_window", spec_window, 1, MAX_AVERAGE)
    series = read_channel(x, 1, "a saliency map")
    saliency: FloatArray = SaliencyTransform(1, series.shape[1], spec_window).transform(series)[0]
    return saliency


def extrapolate(x: Any, points: int = 5) -> float:
    """Estimate the value after a series from the slopes between its last value and `points` others.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> spectral.extrapolate([1, 2, 3, 4, 5, 6])
    7.0
    """
    points = check_integer("points", points, 1, MAX_EXTRAPOLATION)
    series = read_channel(x, points + 1, f"extrapolating from {points} slopes")
    return kernels.extrapolate_value(series[0], points)


def anomaly_score(
    x: Any, score_window: int, spec_window: int = 3, extrapolation: int = 5
) -> FloatArray:
    """How far each sample's saliency is from the recent average, as a multiple of that average.

    Every score depends on the whole series, later samples included. For a live stream, use
    `SpectralResidual`.

    Parameters
    ----------
    x
        One channel, evenly spaced. A missing reading repeats the one before it.
    score_window
        How many samples the average spans, the scored one included.
    spec_window
        As in `saliency_map`.
    extrapolation
        The series is first extended by this many copies of `extrapolate(x, extrapolation)`, which
        keeps its last samples away from the edge. 0 turns that off.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> scores = spectral.anomaly_score([1, 2, 3, 4, 5, 100, 5, 4, 3, 2, 1], score_window=3)
    >>> scores[3:8].round(2).tolist()
    [0.18, 0.22, 1.57, 0.76, 0.81]
    """
    score_window = check_integer("score_window", score_window, 1, MAX_AVERAGE)
    spec_window = check_integer("spec_window", spec_window, 1, MAX_AVERAGE)
    extrapolation = check_integer("extrapolation", extrapolation, 0, MAX_EXTRAPOLATION)
    series = read_channel(x, extrapolation + 1, f"extrapolation={extrapolation}")
    length = series.shape[1]
    saliency = SaliencyTransform(1, length, spec_window, extrapolation).transform(series)
    return compute_relative_saliency(saliency, score_window)[0, :length]


def anomaly_flags(scores: Any, q: float = 0.99) -> BoolArray:
    """Which scores lie above their own `q` quantile. Equal scores give no flag.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> spectral.anomaly_flags([0.2, 0.1, 1.6, 0.8], q=0.75).tolist()
    [False, False, True, False]
    """
    threshold = from_scores(scores, "quantile", q=q)
    return np.asarray(scores, np.float64) > threshold
