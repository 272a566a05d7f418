"""Training SR-CNN: the only module that needs torch."""

import contextlib
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._optional import import_extra
from streamrrcf.core.validation import check_integer, check_number, check_seed
from streamrrcf.spectral.network import Evaluation, Network, compute_loss_weights
from streamrrcf.spectral.simulation import Examples

# A batch's windows x their squared length, up to which a step is too short to share among cores.
_SMALL_STEP = 2**20


class Training(NamedTuple):
    """The `network` of the best epoch, and the `history` of validation results, one per epoch.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> network, history = spectral.Training(spectral.Network.default(), [])
    """

    network: Network
    history: list[Evaluation]


def train_srcnn(
    training: Examples,
    validation: Examples,
    *,
    epochs: int = 3,
    batch_size: int = 32,
    peak_rate: float = 0.1,
    anomaly_share: float = 0.1,
    patience: int = 0,
    seed: int | None = None,
) -> Training:
    """Fit a network by SGD with momentum, on a one-cycle schedule. Needs the `torch` extra.

    Parameters
    ----------
    training, validation
        Windows from `training_windows`, usually two of the parts that `split` gives.
    epochs
        The most passes over `training`.
    batch_size
        The windows in each step.
    peak_rate
        The learning rate at the top of the cycle. Momentum meanwhile dips from 0.95 to 0.85.
    anomaly_share
        The cross-entropy of an anomaly is divided by this, and that of a normal point by 1 minus
        this. A lower value gives a network that flags more.
    patience
        Training stops once more than this many epochs in a row fail to lower the validation loss.
    seed
        Seeds the initial weights and the shuffling. torch's own random state is unchanged.

    Examples
    --------
    >>> from streamrrcf import spectral
    >>> examples = spectral.training_windows(spectral.simulate_series(40, seed=0), seed=0)
    >>> training, validation, test = examples.split(seed=0)
    >>> network, history = spectral.train_srcnn(training, validation, seed=0)
    >>> network.evaluate(test).auc > 0.85
    True
    """
    saliency, labels = training.validate("training")
    window = saliency.shape[1]
    validation = validation.validate("validation", window)
    if validation.is_anomaly.all() or not validation.is_anomaly.any():
        raise ValueError("validation needs both normal and anomalous points")
    epochs = check_integer("epochs", epochs, 1, 100_000)
    batch_size = check_integer("batch_size", batch_size, 1, 10**9)
    peak_rate = check_number("peak_rate", peak_rate, 0, exclusive=True)
    patience = check_integer("patience", patience, 0, 100_000)
    weights = compute_loss_weights(labels, anomaly_share)
    random = np.random.default_rng(check_seed(seed))

    torch = import_extra("torch", "torch")
    columns = [torch.from_numpy(a.astype(np.float32)) for a in (saliency, labels, weights)]
    parameters = [
        torch.tensor(a, requires_grad=True) for a in _initialize_parameters(window, random)
    ]
    optimizer = torch.optim.SGD(parameters, lr=peak_rate, momentum=0.9)
    steps = epochs * math.ceil(len(labels) / batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak_rate, total_steps=steps)
    cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits

    history: list[Evaluation] = []
    best_epoch = 0
    for epoch in range(epochs):
        order = torch.from_numpy(random.permutation(len(labels)))
        batches = (column[order].split(batch_size) for column in columns)
        with _limit_threads(torch, batch_size * window**2):
            for inputs, targets, batch_weights in zip(*batches, strict=True):
                optimizer.zero_grad()
                cross_entropy(
                    _compute_logits(parameters, inputs), targets, batch_weights
                ).backward()
                optimizer.step()
                schedule.step()
        flat = np.concatenate([subset.detach().numpy().ravel() for subset in parameters])
        if not np.isfinite(flat).all():
            raise ValueError(f"training diverged in epoch {epoch + 1}: lower peak_rate")
        network = Network(flat)
        history.append(network.evaluate(validation, anomaly_share))
        if epoch == 0 or history[epoch].loss < history[best_epoch].loss:
            best, best_epoch = network, epoch
        elif epoch - best_epoch > patience:
            break
    return Training(best, history)


@contextlib.contextmanager
def _limit_threads(torch: Any, step_size: int) -> Iterator[None]:
    """One thread for small steps. On a busy machine, several mostly wait for each other."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1 if step_size <= _SMALL_STEP else thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _initialize_parameters(window: int, random: np.random.Generator) -> list[np.ndarray]:
    """Weights and biases by turns, drawn as torch draws those of a dense layer."""
    return [
        (random.uniform(-1, 1, shape) / math.sqrt(inputs)).astype(np.float32)
        for inputs, outputs in pairwise((window, window, 2 * window, 4 * window, window))
        for shape in ((inputs, outputs), (outputs,))
    ]


def _compute_logits(parameters: list[Any], values: Any) -> Any:
    """What `kernels.compute_logits` computes, in a form that torch can differentiate."""
    for weights, biases in zip(parameters[::2], parameters[1::2], strict=True):
        values = biases.addmm(values.relu(), weights)
    return values
