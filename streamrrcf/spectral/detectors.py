"""The river detectors."""

import math
import os
from typing import Any

from streamrrcf._typing import FloatArray
from streamrrcf.core.validation import check_integer
from streamrrcf.features.window.ring_buffer import MAX_WINDOW
from streamrrcf.persistence.state_reader import State
from streamrrcf.spectral.burg import NEWEST, compute_prediction_errors
from streamrrcf.spectral.network import Network
from streamrrcf.spectral.simulation import MIN_WINDOW, SPEC_WINDOW
from streamrrcf.spectral.streaming import SpectralDetectorBase
from streamrrcf.spectral.transform import compute_relative_saliency


class SpectralResidual(SpectralDetectorBase):
    """Scores a sample by how far its saliency stands out in the window that it ends.

    The score is the last value of `anomaly_score` on that window. It suits spikes and sudden steps,
    needs no training and keeps nothing but the window. Channels are scored separately, and the
    highest score counts. A channel scores 0 until it has filled a window, and starts over after
    half a window without a reading. A sample costs O(channels x window x log window).

    Parameters
    ----------
    window
        How many samples are transformed, from 4 to 100,000. Channels x window is limited to about
        4 million.
    score_window
        How many of the latest saliency values are averaged. By default, the whole window.
    spec_window
        How many frequency bins the trailing average of the log spectrum spans.
    extrapolation
        As in `anomaly_score`, but off by default: extending the window from its newest sample
        hides a spike in that very sample.

    Examples
    --------
    >>> import numpy as np
    >>> from streamrrcf import SpectralResidual
    >>> readings = np.random.default_rng(0).normal(20, 0.5, 400)
    >>> readings[300] = 26
    >>> detector, scores = SpectralResidual(), []
    >>> for x in readings:
    ...     scores.append(detector.score_one(x))
    ...     detector.learn_one(x)
    >>> int(np.argmax(scores))
    300
    """

    def __init__(
        self,
        window: int = 64,
        score_window: int | None = None,
        spec_window: int = 3,
        extrapolation: int = 0,
    ) -> None:
        self.window = check_integer("window", window, MIN_WINDOW, MAX_WINDOW)
        if score_window is not None:
            score_window = check_integer("score_window", score_window, 2, self.window)
        self.score_window = score_window
        self.spec_window = check_integer("spec_window", spec_window, 1, self.window)
        self.extrapolation = check_integer("extrapolation", extrapolation, 0, self.window - 1)
        super().__init__(self.window, self.spec_window, self.extrapolation)

    def _compute_score(self, windows: FloatArray) -> float:
        scores = compute_relative_saliency(
            self._saliency.transform(windows), self.score_window or self.window
        )
        newest: list[float] = scores[:, self.window - 1].tolist()
        return max(newest)


class SRCNN(SpectralDetectorBase):
    """Scores a sample with a network that reads the saliency of the window that it ends.

    The score is a probability from 0 to 1, and 0.9 to 0.99 are usual cut-offs. What linear
    prediction explains is first taken out of the window, so that a trend or a cycle does not hide
    a spike. The network does not learn from the stream, and torch is not needed. Channels and
    warm-up are as in `SpectralResidual`.

    Parameters
    ----------
    network
        A `spectral.Network`, its parameters, or the file that its `save` wrote. It sets the
        window. By default, the one that comes with the package.

    Examples
    --------
    >>> import numpy as np
    >>> from streamrrcf import SRCNN
    >>> readings = np.random.default_rng(0).normal(20, 0.5, 400)
    >>> readings[300] = 28
    >>> detector, flagged = SRCNN(), []
    >>> for t, x in enumerate(readings):
    ...     if detector.score_one(x) >= 0.99:
    ...         flagged.append(t)
    ...     detector.learn_one(x)
    >>> flagged
    [300]
    """

    def __init__(self, network: Any = None) -> None:
        if network is None:
            network = Network.default()
        elif isinstance(network, str | os.PathLike):
            network = Network.load(network)
        self.network = network if isinstance(network, Network) else Network(network)
        super().__init__(self.network.window, SPEC_WINDOW)

    def _compute_score(self, windows: FloatArray) -> float:
        saliency = self._saliency.transform(compute_prediction_errors(windows), from_zero=True)
        newest: list[float] = self.network._compute_logits(saliency)[:, NEWEST].tolist()
        return (1 + math.tanh(max(newest) / 2)) / 2

    def __getstate__(self) -> State:
        # The parameters are saved, so a change of the default network does not affect the file.
        return super().__getstate__() | {"parameters": {"network": self.network.parameters}}
