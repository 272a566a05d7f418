"""Spectral residual and SR-CNN (Ren et al., KDD 2019), on whole series and on streams.

Examples
--------
>>> import numpy as np
>>> from streamrrcf import spectral
>>> series = np.sin(np.arange(500) / 9) + np.random.default_rng(0).normal(0, 0.05, 500)
>>> series[321] += 1
>>> int(spectral.anomaly_score(series, score_window=100).argmax())
321
"""

from streamrrcf.spectral.detectors import SRCNN, SpectralResidual
from streamrrcf.spectral.injection import Injected, inject_anomalies
from streamrrcf.spectral.network import Detections, Evaluation, Network
from streamrrcf.spectral.series import anomaly_flags, anomaly_score, extrapolate, saliency_map
from streamrrcf.spectral.simulation import Examples, simulate_series, training_windows
from streamrrcf.spectral.training import Training, train_srcnn

__all__ = [
    "SRCNN",
    "Detections",
    "Evaluation",
    "Examples",
    "Injected",
    "Network",
    "SpectralResidual",
    "Training",
    "anomaly_flags",
    "anomaly_score",
    "extrapolate",
    "inject_anomalies",
    "saliency_map",
    "simulate_series",
    "train_srcnn",
    "training_windows",
]
