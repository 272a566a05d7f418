"""Training data for SR-CNN: simulated series, cut into windows that are given anomalies."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.validation import check_choice, check_integer, check_number, check_seed
from streamrrcf.samples.channels import MAX_CHANNELS
from streamrrcf.spectral import kernels
from streamrrcf.spectral.injection import inject_into_rows
from streamrrcf.spectral.transform import SaliencyTransform
from streamrrcf.spectral.validation import read_channels

MIN_WINDOW, MAX_WINDOW = 4, 2048
SPEC_WINDOW = 3
MAX_VALUES = 50_000_000
_WINDOW_HEIGHT = 3
_LOCAL_MEAN = 6


class Examples(NamedTuple):
    """Labelled windows: `saliency` and `is_anomaly` both have shape (windows, window length).

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> examples = spectral.training_windows(spectral.simulate_series(10, 75, seed=0), seed=0)
    >>> [len(part.saliency) for part in examples.split(seed=0)]
    [60, 20, 20]
    """

    saliency: FloatArray
    is_anomaly: BoolArray

    def split(
        self, training: float = 0.6, validation: float = 0.2, *, seed: int | None = None
    ) -> tuple[Examples, Examples, Examples]:
        """Shuffle the windows into these shares for training and validation; the rest is for test.

        Examples
        --------
        >>> from streamrrcf import spectral
        >>> examples = spectral.training_windows(spectral.simulate_series(10, 75))
        >>> [len(part.saliency) for part in examples.split(0.8, 0.1)]
        [80, 10, 10]
        """
        training = check_number("training", training, 0, 1, exclusive=True)
        validation = check_number("validation", validation, 0, 1 - training, exclusive=True)
        order = np.random.default_rng(check_seed(seed)).permutation(len(self.saliency))
        cuts = [round(fraction * len(order)) for fraction in (training, training + validation)]
        subsets = [Examples(self.saliency[p], self.is_anomaly[p]) for p in np.split(order, cuts)]
        if not all(len(subset.saliency) for subset in subsets):
            raise ValueError(f"{len(order)} windows are too few to split into these three parts")
        return subsets[0], subsets[1], subsets[2]

    def validate(self, name: str, window: int | None = None) -> Examples:
        """Return the examples as contiguous arrays. Errors refer to them as `name`."""
        saliency = np.require(self.saliency, np.float64, ["C", "W"])
        is_anomaly = np.asarray(self.is_anomaly, np.bool_)
        if saliency.ndim != 2 or not len(saliency) or saliency.shape != is_anomaly.shape:
            raise ValueError(f"{name} needs one or more windows, and a label for each value")
        length = check_integer(f"the window of {name}", saliency.shape[1], MIN_WINDOW, MAX_WINDOW)
        if window not in (None, length):
            raise ValueError(f"{name} has windows of {length}, but {window} were expected")
        if not ((saliency >= 0) & (saliency < 1e30)).all():
            raise ValueError(f"the saliency of {name} must be finite and not negative")
        return Examples(saliency, is_anomaly)


def simulate_series(
    count: int = 1000, length: int = 1512, kind: str = "noise", *, seed: int | None = None
) -> FloatArray:
    """Simulate normal behavior.

    Parameters
    ----------
    count, length
        How many series, and the samples in each: at most 50 million in all.
    kind
        `"noise"` is Gaussian, with an integer mean from -10 to 10 and a standard deviation of 0.1,
        1.1, ... or 4.1. `"varied"` adds a cycle, a random walk and a trend, each to half of the
        series.
    seed
        Seeds the draws.

    Returns
    -------
    An array of shape (length, count): each series is a channel.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> spectral.simulate_series(4, 100, "varied", seed=0).shape
    (100, 4)
    """
    count = check_integer("count", count, 1, MAX_CHANNELS)
    length = check_integer("length", length, 1, MAX_VALUES // count)
    check_choice("kind", kind, ("noise", "varied"))
    random = np.random.default_rng(check_seed(seed))
    series = random.standard_normal((length, count))
    if kind == "varied":

        def draw_log_uniform(low: float, high: float) -> FloatArray:
            return np.exp(random.uniform(np.log(low), np.log(high), count))

        time = np.arange(length)[:, np.newaxis]
        cycle, walk, trend = random.random((3, count)) < 0.5
        phases = time / draw_log_uniform(4, 500) + random.random(count)
        series += cycle * draw_log_uniform(0.5, 1000) * np.sin(2 * np.pi * phases)
        series += (
            walk * draw_log_uniform(0.05, 10) * random.standard_normal(series.shape).cumsum(axis=0)
        )
        series += trend * draw_log_uniform(0.01, 30) * random.choice([-1, 1], count) * time
    means = random.integers(-10, 11, count)
    series *= 0.1 + random.integers(0, 5, count)
    series += means
    return series


def training_windows(
    series: Any,
    window: int = 12,
    stride: int = 7,
    anomalies: int = 1,
    *,
    clean_share: float = 0.0,
    seed: int | None = None,
) -> Examples:
    """Cut series into windows, rescale each to [0, 3], inject anomalies and take the saliency.

    Parameters
    ----------
    series
        Normal data, simulated or recorded: an array (rows x channels) or a data frame. Each
        channel is a series of its own.
    window, stride
        The windows' length, from 4 to 2,048, and the distance between their starts. Together the
        windows hold at most 50 million values.
    anomalies
        How many samples of each window to disturb.
    clean_share
        The probability that a window is left undisturbed. Without such windows, a network learns
        that there is always something to flag.
    seed
        Seeds the draws.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> examples = spectral.training_windows(spectral.simulate_series(2, 26), window=12)
    >>> examples.saliency.shape, examples.is_anomaly.sum(axis=1).tolist()
    ((6, 12), [1, 1, 1, 1, 1, 1])
    """
    window = check_integer("window", window, MIN_WINDOW, MAX_WINDOW)
    stride = check_integer("stride", stride, 1, MAX_VALUES)
    anomalies = check_integer("anomalies", anomalies, 0, window - 1)
    clean_share = check_number("clean_share", clean_share, 0, 1)
    random = np.random.default_rng(check_seed(seed))
    views = sliding_window_view(read_channels(series, window, "the window"), window, 1)[:, ::stride]
    if views.size > MAX_VALUES:
        raise ValueError(
            f"the windows would hold {views.size:,} values, more than the limit of "
            f"{MAX_VALUES:,}: raise stride"
        )
    scaled = np.empty((views.size // window, window))
    kernels.rescale_rows(views.copy().reshape(-1, window), scaled, np.empty(len(scaled)))
    scaled[~scaled.any(axis=1)] = 0.5  # a disturbance is in proportion to the level
    scaled *= _WINDOW_HEIGHT
    values, is_anomaly = inject_into_rows(scaled, anomalies, _LOCAL_MEAN, window, random)
    is_clean = random.random(len(values)) < clean_share
    values[is_clean], is_anomaly[is_clean] = scaled[is_clean], False
    return Examples(
        SaliencyTransform(len(values), window, SPEC_WINDOW).transform(values), is_anomaly
    )
