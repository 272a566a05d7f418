"""A trained SR-CNN. Using one needs no torch."""

import functools
import io
import math
import zipfile
import zlib
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamrrcf._typing import BoolArray, Float32Array, FloatArray
from streamrrcf.core.validation import check_integer, check_number
from streamrrcf.metrics import compute_roc_curve
from streamrrcf.persistence.atomic_write import PathLike, write_atomically
from streamrrcf.spectral import kernels
from streamrrcf.spectral.simulation import MAX_WINDOW, MIN_WINDOW, SPEC_WINDOW, Examples
from streamrrcf.spectral.transform import SaliencyTransform
from streamrrcf.spectral.validation import read_channels

_BLOCK_VALUES = 2**16


class Evaluation(NamedTuple):
    """The weighted `loss`, the `accuracy` at a cut-off of 0.5 and the ROC `auc`, over all points.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> spectral.Evaluation(loss=0.6, accuracy=0.9, auc=0.95).auc
    0.95
    """

    loss: float
    accuracy: float
    auc: float


class Detections(NamedTuple):
    """A `score` from 0 to 1 and an `is_anomaly` flag for each sample.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> score, is_anomaly = spectral.Network.default().detect([2.5] * 100)
    >>> float(score.max()), bool(is_anomaly.any())
    (0.0, False)
    """

    score: FloatArray
    is_anomaly: BoolArray


class Network:
    """SR-CNN's layers, which turn the saliency of a window into a probability for each position.

    Get one from `train_srcnn`, `Network.default` or `Network.load`.

    Parameters
    ----------
    parameters
        15W² + 8W numbers for a window of W: for each dense layer of W → W → 2W → 4W → W, the
        weights (inputs x outputs, row by row) and then the biases.

    Examples
    --------
    >>> import numpy as np
    >>> from streamrrcf import spectral
    >>> spectral.Network(np.zeros(2256))
    Network(window=12)
    """

    def __init__(self, parameters: Any) -> None:
        values = np.asarray(parameters)
        self.window = math.isqrt(values.size // 15)
        has_valid_shape = values.shape == (15 * self.window**2 + 8 * self.window,)
        if not (
            has_valid_shape
            and values.dtype.kind in "fiu"
            and MIN_WINDOW <= self.window <= MAX_WINDOW
        ):
            raise ValueError(
                f"a network is 15W² + 8W numbers in one dimension, for a window W from "
                f"{MIN_WINDOW} to {MAX_WINDOW:,}, not {parameters!r:.60} of shape {values.shape}"
            )
        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise ValueError("a network's parameters must be finite")
        self.parameters: Float32Array = values.astype(np.float32)
        self.parameters.flags.writeable = False

    def __repr__(self) -> str:
        return f"Network(window={self.window})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.parameters,)

    @staticmethod
    @functools.cache
    def default() -> Network:
        """The network that comes with the package, trained on simulated series only.

        Examples
        --------
        >>> from streamrrcf import spectral
        >>> spectral.Network.default()
        Network(window=48)
        """
        with resources.as_file(resources.files(__package__) / "srcnn.npz") as path:
            return Network.load(path)

    @staticmethod
    def load(path: PathLike) -> Network:
        """Read what `save` wrote. No pickle is involved. For an example, see `save`."""
        content = io.BytesIO(Path(path).read_bytes())
        try:
            with np.lib.npyio.NpzFile(content) as arrays:
                return Network(arrays["parameters"])
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a saved SR-CNN network: {error}") from error

    def save(self, path: PathLike) -> None:
        """Write the parameters in the `.npz` format, replacing the file in one step.

        Examples
        --------
        >>> import tempfile
        >>> from streamrrcf import spectral
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     spectral.Network.default().save(f"{directory}/network.npz")
        ...     spectral.Network.load(f"{directory}/network.npz")
        Network(window=48)
        """
        content = io.BytesIO()
        np.savez(content, parameters=self.parameters)
        write_atomically(path, content.getvalue())

    def detect(self, series: Any, stride: int = 4, cutoff: float = 0.9) -> Detections:
        """Score a recorded series. A sample gets the highest probability that any window gives it.

        Parameters
        ----------
        series
            An array (rows x channels) or a data frame. Channels are scored separately, and the
            highest probability counts. A missing reading repeats the one before it.
        stride
            The distance between windows, at most their length. A last one ends with the series.
        cutoff
            The probability from which a sample is flagged.

        Examples
        --------
        >>> import numpy as np
        >>> from streamrrcf import spectral
        >>> series = np.sin(np.arange(300) / 9) + np.random.default_rng(0).normal(0, 0.05, 300)
        >>> series[170] += 2
        >>> np.flatnonzero(spectral.Network.default().detect(series).is_anomaly).tolist()
        [170]
        """
        window = self.window
        stride = check_integer("stride", stride, 1, window)
        cutoff = check_number("cutoff", cutoff, 0, 1, exclusive=True)
        channels = read_channels(series, window, "the network's window")
        last = channels.shape[1] - window
        starts = np.append(np.arange(0, last, stride), last)
        logits = np.full(channels.shape[1], -np.inf)
        for batch in np.array_split(starts, -(-len(starts) * window // _BLOCK_VALUES)):
            saliency = SaliencyTransform(len(batch), window, SPEC_WINDOW)
            covered = (batch[:, np.newaxis] + np.arange(window)).ravel()
            for windows in sliding_window_view(channels, window, 1):
                window_logits = self._compute_logits(
                    saliency.transform(windows[batch], from_zero=True)
                )
                np.maximum.at(logits, covered, window_logits.ravel())
        score = _sigmoid(logits)
        return Detections(score, score >= cutoff)

    def probabilities(self, examples: Examples) -> FloatArray:
        """The probability of an anomaly at each position of each window.

        Examples
        --------
        >>> from streamrrcf import spectral
        >>> examples = spectral.training_windows(spectral.simulate_series(3, 48), window=48)
        >>> spectral.Network.default().probabilities(examples).shape
        (3, 48)
        """
        return _sigmoid(self._compute_logits(examples.validate("examples", self.window).saliency))

    def evaluate(self, examples: Examples, anomaly_share: float = 0.1) -> Evaluation:
        """Measure the network on held-out windows. `anomaly_share` is as in `train_srcnn`.

        Examples
        --------
        >>> from streamrrcf import spectral
        >>> series = spectral.simulate_series(50, 200, seed=1)
        >>> examples = spectral.training_windows(series, window=48, seed=1)
        >>> spectral.Network.default().evaluate(examples).auc > 0.85
        True
        """
        saliency, labels = examples.validate("examples", self.window)
        logits = self._compute_logits(saliency)
        losses = np.logaddexp(0, np.where(labels, -logits, logits))
        return Evaluation(
            loss=float(np.mean(compute_loss_weights(labels, anomaly_share) * losses)),
            accuracy=float(np.mean((logits > 0) == labels)),
            auc=compute_roc_curve(labels.ravel(), logits.ravel()).area,
        )

    def _compute_logits(self, saliency: FloatArray) -> FloatArray:
        logits = np.empty(saliency.shape)
        scratch = np.empty((2, 4 * self.window), np.float32)
        kernels.compute_logits(self.parameters, saliency, scratch, logits)
        return logits


def compute_loss_weights(is_anomaly: BoolArray, anomaly_share: float) -> FloatArray:
    fraction = check_number("anomaly_share", anomaly_share, 0, 1, exclusive=True)
    return np.where(is_anomaly, 1 / fraction, 1 / (1 - fraction))


def _sigmoid(logits: FloatArray) -> FloatArray:
    probabilities: FloatArray = np.exp(-np.logaddexp(0, -logits))
    return probabilities
