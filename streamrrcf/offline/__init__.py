"""Train on whole normal series, then detect on others."""

from streamrrcf.offline.detector import TimeSeriesDetector
from streamrrcf.offline.model import WindowDetections

__all__ = ["TimeSeriesDetector", "WindowDetections"]
