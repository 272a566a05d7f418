"""Anomaly detection for live sensor streams, one sample at a time.

Examples
--------
>>> import numpy as np
>>> from streamrrcf import StreamRRCF
>>> readings = np.random.default_rng(0).normal(20, 0.5, 1000)
>>> readings[900] = 26
>>> np.flatnonzero(StreamRRCF(seed=0).process_many(readings).alarm).tolist()
[900]
"""

# Names are imported on first use, so that a program loads only what it needs.
lazy from streamrrcf import plot, spectral, thresholds
lazy from streamrrcf.core.results import Contribution, Incident, Result, Results, incidents_to_frame
lazy from streamrrcf.detectors.filters import KSigmaFilter, QuantileFilter
lazy from streamrrcf.detectors.forest import RobustRandomCutForest
lazy from streamrrcf.detectors.stream import StreamRRCF
lazy from streamrrcf.detectors.windowed import WindowedDetector
lazy from streamrrcf.evaluation import Evaluation, evaluate
lazy from streamrrcf.fleet.fleet import Fleet
lazy from streamrrcf.isolation.detector import IsolationForest
lazy from streamrrcf.loading import load
lazy from streamrrcf.offline import TimeSeriesDetector
lazy from streamrrcf.persistence.state_reader import StateError
lazy from streamrrcf.spectral import SRCNN, SpectralResidual

__version__ = "0.2.0"

__all__ = [
    "SRCNN",
    "Contribution",
    "Evaluation",
    "Fleet",
    "Incident",
    "IsolationForest",
    "KSigmaFilter",
    "QuantileFilter",
    "Result",
    "Results",
    "RobustRandomCutForest",
    "SpectralResidual",
    "StateError",
    "StreamRRCF",
    "TimeSeriesDetector",
    "WindowedDetector",
    "evaluate",
    "incidents_to_frame",
    "load",
    "plot",
    "spectral",
    "thresholds",
]
