"""The spectral residual of many series at once, shared by whole-series calls and detectors."""

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.spectral import kernels


class SaliencyTransform:
    """Buffers for the saliency of `count` series of `length` values, each extended by `padding`.

    A detector keeps one, so that a sample allocates almost nothing. Each call overwrites the last.
    """

    def __init__(self, count: int, length: int, spec_window: int, padding: int = 0) -> None:
        self.count = count
        self._spec_window = spec_window
        total = length + padding
        self._scaled = np.empty((count, total))
        self._offsets = np.empty(count)
        self._spectra = np.empty((count, total), np.complex128)
        self._real_bins = self._spectra[:, : total // 2 + 1]
        self._scratch = np.empty((2, total))

    def transform(self, series: FloatArray, *, from_zero: bool = False) -> FloatArray:
        """The saliency of finite series, shaped (count, length), and of their extensions.

        With `from_zero`, each series is first shifted so that its minimum is 0. A constant one then
        has no saliency at all.
        """
        kernels.rescale_rows(series, self._scaled, self._offsets)
        if from_zero:
            self._offsets.fill(0)
        np.fft.rfft(self._scaled, out=self._real_bins)
        kernels.whiten_spectra(self._spectra, self._offsets, self._spec_window, self._scratch)
        np.fft.ifft(self._spectra, out=self._spectra)
        return np.abs(self._spectra, out=self._scaled)


def compute_relative_saliency(saliency: FloatArray, score_window: int) -> FloatArray:
    scores = np.empty(saliency.shape)
    kernels.compute_relative_saliency(saliency, score_window, scores)
    return scores


def compute_trailing_means(series: FloatArray, window: int) -> FloatArray:
    means = np.empty(series.shape)
    kernels.compute_trailing_means(series, window, means)
    return means
