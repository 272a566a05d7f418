"""Artificial anomalies, for training and for trying a detector."""

from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.validation import check_integer, check_seed
from streamrrcf.spectral.series import MAX_AVERAGE
from streamrrcf.spectral.transform import compute_trailing_means
from streamrrcf.spectral.validation import read_channel


class Injected(NamedTuple):
    """Altered `values`, and `is_anomaly`, which is True where they were altered.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> values, is_anomaly = spectral.inject_anomalies([5.0] * 10, 2, 3, seed=0)
    >>> bool(((values != 5) == is_anomaly).all())
    True
    """

    values: FloatArray
    is_anomaly: BoolArray


def inject_anomalies(
    x: Any,
    count: int,
    score_window: int,
    spec_window: int = 3,
    *,
    variance_cap: tuple[int, int] = (5, 15),
    seed: int | None = None,
) -> Injected:
    """Copy a series and disturb `count` random samples, never the first.

    A disturbance is the sum of two trailing means, times 1 plus the trailing variance, times a
    standard normal draw. So it is small where the series is near 0, and zero where it is 0.

    Parameters
    ----------
    x
        One channel. A missing reading repeats the one before it.
    count
        How many samples to disturb.
    score_window, spec_window
        The spans of the two means. The variance spans `spec_window`, which is at least 2.
    variance_cap
        1 plus the variance is capped at an integer drawn from this range, ends included.
    seed
        Seeds the draws.

    Examples
    --------
    >>> import numpy as np
    >>> from streamrrcf import spectral
    >>> injected = spectral.inject_anomalies(np.full(100, 20.0), 3, score_window=10, seed=1)
    >>> int(injected.is_anomaly.sum())
    3
    """
    count = check_integer("count", count, 0, MAX_AVERAGE)
    score_window = check_integer("score_window", score_window, 1, MAX_AVERAGE)
    spec_window = check_integer("spec_window", spec_window, 2, MAX_AVERAGE)
    if np.shape(variance_cap) != (2,):
        raise ValueError(f"variance_cap must be a pair of integers, not {variance_cap!r}")
    low = check_integer("variance_cap[0]", variance_cap[0], 1, MAX_AVERAGE)
    high = check_integer("variance_cap[1]", variance_cap[1], low, MAX_AVERAGE)
    random = np.random.default_rng(check_seed(seed))
    series = read_channel(x, count + 1, f"count={count}")
    values, is_anomaly = inject_into_rows(
        series, count, score_window, spec_window, random, (low, high)
    )
    return Injected(values[0], is_anomaly[0])


def inject_into_rows(
    series: FloatArray,
    count: int,
    score_window: int,
    spec_window: int,
    random: np.random.Generator,
    variance_cap: tuple[int, int] = (5, 15),
) -> Injected:
    """`inject_anomalies` on each row of `series`, without checks."""
    n_series, length = series.shape
    keys = random.random((n_series, length - 1))
    columns = 1 + np.argsort(keys, axis=1)[:, :count]
    index = np.arange(n_series)[:, np.newaxis], columns

    level = (
        compute_trailing_means(series, score_window)[index]
        + compute_trailing_means(series, spec_window)[index]
    )
    centered = series - series[:, :1]  # a large level would cancel catastrophically
    sample_counts = np.minimum(columns + 1, spec_window)
    biased_variance = compute_trailing_means(centered**2, spec_window)[index]
    biased_variance -= compute_trailing_means(centered, spec_window)[index] ** 2
    variance = np.maximum(biased_variance, 0) * sample_counts / (sample_counts - 1)
    cap = random.integers(*variance_cap, size=level.shape, endpoint=True)

    values = series.copy()
    values[index] += level * np.fmin(1 + variance, cap) * random.standard_normal(level.shape)
    return Injected(values, values != series)
