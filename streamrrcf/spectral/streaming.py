"""What the spectral river detectors share: a window of each channel, scored separately."""

import math
from typing import Any

import numpy as np
from river.base import AnomalyDetector

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.features.window.ring_buffer import RingBuffer
from streamrrcf.jit.decorators import kernel
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.channels import MAX_CHANNELS, Channels, Sample
from streamrrcf.spectral.transform import SaliencyTransform

MAX_WINDOW_VALUES = 2**22

# The columns of a channel's counts: samples since its readings began, and since the latest one.
AGE, MISSING_COUNT = 0, 1


@kernel
def _update_counts(counts: IntArray, values: FloatArray, window: int) -> int:
    """Count one sample. Return how many channels the next one would give a full window."""
    ready_count = 0
    for channel in range(len(values)):
        age, missing_count = counts[channel, AGE], counts[channel, MISSING_COUNT]
        if math.isfinite(values[channel]):
            age, missing_count = age + 1, 0
        elif age:
            age, missing_count = age + 1, missing_count + 1
        if missing_count >= window // 2:
            # The window is mostly imputed, so the next reading would score as a spike.
            age = missing_count = 0
        counts[channel, AGE], counts[channel, MISSING_COUNT] = min(age, window - 1), missing_count
        ready_count += age >= window - 1
    return ready_count


class SpectralDetectorBase(SerializableMixin, AnomalyDetector):
    """Scores a sample by the saliency of the window that it ends, in its highest channel."""

    def __init__(self, window: int, spec_window: int, padding: int = 0) -> None:
        self._channels = Channels((), min(MAX_CHANNELS, MAX_WINDOW_VALUES // window))
        self._ring = RingBuffer(window)
        self._counts = np.zeros((0, 2), np.int64)
        self._n_ready = 0
        self._saliency_settings = window, spec_window, padding
        self._saliency = SaliencyTransform(0, *self._saliency_settings)
        # Filters and pipelines ask for the same score several times.
        self._cached_score: tuple[bytes | None, float] = None, 0.0

    def _compute_score(self, windows: FloatArray) -> float:
        """The highest score of the last position, among windows shaped (channels, window)."""
        raise NotImplementedError

    def score_one(self, x: Sample, **kwargs: Any) -> float:
        """Score a dict, a number or a sequence of numbers. Nothing changes.

        Examples
        --------
        >>> from streamrrcf import SpectralResidual
        >>> SpectralResidual().score_one({"flow": 3.2})
        0.0
        """
        values = self._channels.read(x)[1]
        if not self._n_ready:
            return 0.0
        channel_count = len(self._counts)
        key = values[:channel_count].tobytes()
        if key != self._cached_score[0]:
            windows = self._ring.build_window(values[:channel_count]).T
            if self._n_ready < channel_count:
                windows = windows[self._counts[:, AGE] == self._ring.window - 1]
            if self._saliency.count != self._n_ready:
                self._saliency = SaliencyTransform(self._n_ready, *self._saliency_settings)
            self._cached_score = key, self._compute_score(np.ascontiguousarray(windows))
        return self._cached_score[1]

    def learn_one(self, x: Sample, **kwargs: Any) -> None:
        """Add a sample to the window. A missing reading repeats the one before it.

        Examples
        --------
        >>> from streamrrcf import SpectralResidual
        >>> SpectralResidual().learn_one({"flow": 3.2, "level": None})
        """
        self._channels, values = self._channels.read(x)
        if not len(values):
            return
        if new_count := len(values) - len(self._counts):
            self._counts = np.vstack((self._counts, np.zeros((new_count, 2), np.int64)))
        self._ring.append(values)
        self._n_ready = _update_counts(self._counts, values, self._ring.window)
        self._cached_score = None, 0.0

    skip_one = defer_one = learn_one  # there is no model to protect, so the window advances

    def get_state(self) -> State:
        return {
            "channels": self._channels.get_state(),
            "ring": self._ring.get_state(),
            "history": self._counts,
        }

    def load_state(self, reader: StateReader) -> None:
        self._channels = self._channels.with_state(reader.read_group("channels"))
        count, window = len(self._channels.names), self._ring.window
        self._ring.load_state(reader.read_group("ring"), count)
        self._counts = reader.read_indices("history", np.int64, (count, 2), window)
        self._n_ready = int((self._counts[:, AGE] == window - 1).sum())
