"""The arithmetic of each threshold rule. Scores are finite and options are already checked."""

import math

import numpy as np
lazy from scipy.special import stdtrit

from streamrrcf._typing import FloatArray

MAD_TO_SD = 1.4826  # for normally distributed values
_MIN_DENSITY_BINS = 2**16


def compute_mean(scores: FloatArray) -> float:
    # Rounding can put the mean of equal scores below them, which would flag them all.
    return float(np.clip(scores.mean(), scores.min(), scores.max()))


def compute_sd(scores: FloatArray) -> float:
    return float((scores - scores[0]).std(ddof=1)) if len(scores) > 1 else 0.0


def compute_k_sigma(scores: FloatArray, k: float) -> float:
    return compute_mean(scores) + k * compute_sd(scores)


def compute_upper_fence(scores: FloatArray, k: float) -> float:
    lower, upper = np.quantile(scores, [0.25, 0.75])
    return float(upper + k * (upper - lower))


def compute_mad_threshold(scores: FloatArray, k: float) -> float:
    median = np.median(scores)
    return float(median + k * MAD_TO_SD * np.median(np.abs(scores - median)))


def compute_kde_threshold(scores: FloatArray, k: float) -> float:
    low, high = scores.min(), scores.max()
    if low == high:
        return float(low)
    scaled = (scores - low) / (high - low)
    weights = np.interp(scaled, np.linspace(0, 1, len(scaled)), _estimate_density(scaled))
    return float(low + (high - low) * np.average(scaled, weights=weights) + k * compute_sd(scores))


def _estimate_density(scaled: FloatArray) -> FloatArray:
    """A Gaussian kernel density, up to a factor, at as many even steps over [0, 1] as values.

    Binning the values and convolving takes O(n log n), where the plain sum takes O(n²).
    """
    count = len(scaled)
    lower, upper = np.quantile(scaled, [0.25, 0.75])
    sd = compute_sd(scaled)
    bandwidth = 0.9 * (min(sd, (upper - lower) / 1.34) or sd) * count**-0.2

    bins_per_step = math.ceil(_MIN_DENSITY_BINS / (count - 1))
    last_bin = (count - 1) * bins_per_step
    size = 1 << (2 * last_bin + 1).bit_length()  # so that the convolution does not wrap around
    fractions, integer_parts = np.modf(scaled * last_bin)
    bins = integer_parts.astype(np.intp)
    mass = np.bincount(bins, 1 - fractions, size) + np.bincount(bins + 1, fractions, size)

    distance = np.fft.fftfreq(size) * (size / last_bin)
    gaussian = np.exp(-0.5 * (distance / bandwidth) ** 2)
    density = np.fft.irfft(np.fft.rfft(mass) * np.fft.rfft(gaussian), size)
    return np.maximum(density[: last_bin + 1 : bins_per_step], 0)


def compute_thompson_tau_threshold(scores: FloatArray, alpha: float, rounds: int) -> float:
    retained = np.sort(scores)
    for _ in range(rounds):
        count = len(retained)
        if count < 3:
            break
        t_quantile = -stdtrit(count - 2, alpha / (2 * count))
        tau = (count - 1) / math.sqrt(count * ((count - 2) / t_quantile**2 + 1))
        center = compute_mean(retained)
        below, above = center - retained[0], retained[-1] - center
        if max(below, above) <= tau * compute_sd(retained):
            break
        retained = retained[1:] if below > above else retained[:-1]
    return compute_k_sigma(retained, 3)


def compute_budget_threshold(
    scores: FloatArray, alarms: float, per: float, quiet_period: int
) -> float:
    """Lower the threshold from the top score for as long as the alarms stay within budget."""
    allowed = len(scores) * alarms / per * (1 + 1e-12)  # a whole number must survive rounding
    preceding_max = _compute_preceding_max(scores, quiet_period)
    # A score raises an alarm under the thresholds in [preceding_max, score).
    rises = scores > preceding_max
    thresholds = np.unique(scores)[::-1]
    opened = np.searchsorted(np.sort(preceding_max[rises]), thresholds, side="right")
    counts = opened - np.searchsorted(np.sort(scores[rises]), thresholds, side="right")
    is_over_budget = counts > allowed
    # Below the threshold with the most alarms, incidents only merge, until everything is one.
    return float(
        thresholds[is_over_budget.argmax() - 1 if is_over_budget.any() else counts.argmax()]
    )


def _compute_preceding_max(scores: FloatArray, length: int) -> FloatArray:
    """The highest of the `length` scores before each score."""
    maxima = np.full(len(scores), -np.inf)
    if length:
        maxima[1:] = scores[:-1]
    covered = 1
    while covered < min(length, len(scores)):
        shift = min(covered, length - covered)
        maxima[shift:] = np.maximum(maxima[shift:], maxima[:-shift])
        covered += shift
    return maxima
