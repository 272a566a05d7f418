import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from streamrrcf import spectral
from streamrrcf.spectral import Examples, Network


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="training needs the 'torch' extra")


@pytest.fixture(scope="module")
def subsets():
    return spectral.training_windows(spectral.simulate_series(8, seed=0), seed=0).split(seed=0)


def make_random_network(window):
    return Network(np.random.default_rng(0).normal(0, 0.3, 15 * window**2 + 8 * window))


def compute_reference_probabilities(network, values):
    rest, window = network.parameters.astype(float), network.window
    for inputs, outputs in pairwise([window, window, 2 * window, 4 * window, window]):
        weights, biases, rest = np.split(rest, [inputs * outputs, (inputs + 1) * outputs])
        logits = values @ weights.reshape(inputs, outputs) + biases
        values = np.maximum(logits, 0)
    return 1 / (1 + np.exp(-logits))


def test_default_training_reaches_auc_of_r_vignette(torch):
    examples = spectral.training_windows(spectral.simulate_series(seed=0), seed=0)
    training, validation, test = examples.split(seed=0)
    assert [subset.saliency.shape for subset in (training, test)] == [(129_000, 12), (43_000, 12)]
    network, history = spectral.train_srcnn(training, validation, seed=0)
    loss, accuracy, auc = network.evaluate(test)
    assert network.parameters.size == 2256 and len(history) == 3
    assert auc >= 0.916 and accuracy >= 0.884 and loss <= 0.641


def test_training_is_seeded_and_preserves_torch_state(torch, subsets):
    before, threads = torch.random.get_rng_state(), torch.get_num_threads()
    first, again, other = (spectral.train_srcnn(*subsets[:2], seed=s).network for s in (1, 1, 2))
    assert_array_equal(first.parameters, again.parameters)
    assert (first.parameters != other.parameters).any()
    assert torch.equal(before, torch.random.get_rng_state())
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("patience", [0, 2])
def test_training_stops_early_and_keeps_the_best_epoch(torch, subsets, patience):
    inverted = Examples(subsets[1].saliency, ~subsets[1].is_anomaly)
    network, history = spectral.train_srcnn(
        subsets[0], inverted, epochs=30, patience=patience, seed=0
    )
    best = np.argmin([epoch.loss for epoch in history])
    assert len(history) == best + patience + 2 < 30
    assert network.evaluate(inverted) == history[best]


def test_divergence_is_reported(torch, subsets):
    with pytest.raises(ValueError, match="diverged"):
        spectral.train_srcnn(*subsets[:2], peak_rate=1e30, seed=0)


def test_missing_torch_error_names_extra(subsets, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install.*\[torch\]"):
        spectral.train_srcnn(*subsets[:2])


def test_detection_imports_no_extra():
    program = (
        "import sys, streamrrcf; streamrrcf.SRCNN().network.detect(list(range(99)));"
        "sys.exit(' '.join({'torch', 'matplotlib', 'pandas'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_evaluation_agrees_with_scikit_learn(subsets):
    network, test = make_random_network(12), subsets[2]
    probabilities = compute_reference_probabilities(network, test.saliency)
    assert_allclose(network.probabilities(test), probabilities, atol=1e-5)
    labels, predicted = test.is_anomaly.ravel(), probabilities.ravel()
    weights = np.where(labels, 10, 1 / 0.9)
    expected = (
        metrics.log_loss(labels, predicted, sample_weight=weights) * weights.mean(),
        metrics.accuracy_score(labels, predicted > 0.5),
        metrics.roc_auc_score(labels, predicted),
    )
    assert_allclose(network.evaluate(test), expected, rtol=1e-4)


@pytest.mark.parametrize(("length", "stride"), [(9, 4), (50, 4), (50, 9), (8000, 1)])
def test_sample_score_is_maximum_over_windows(length, stride):
    network, X = make_random_network(9), np.random.default_rng(0).normal(size=(length, 2))
    expected = np.zeros(length)
    for start in {*range(0, length - 9, stride), length - 9}:
        for window in X[start : start + 9].T:
            saliency = spectral.saliency_map(3 * (window - window.min()) / np.ptp(window))
            covered = expected[start : start + 9]
            np.maximum(covered, compute_reference_probabilities(network, saliency), out=covered)
    score, is_anomaly = network.detect(X, stride, cutoff=0.6)
    assert_allclose(score, expected, atol=1e-5)
    assert_array_equal(is_anomaly, score >= 0.6)


@pytest.mark.parametrize("level", [0.0, 0.1, -1e300, np.nan])
def test_constant_series_scores_zero_with_any_network(level):
    saturated = Network(np.ones(2256))
    assert saturated.detect(np.arange(30)).is_anomaly.all()
    assert_array_equal(saturated.detect(np.full(30, level)).score, 0)


@pytest.mark.parametrize("shape", [np.zeros_like, lambda t: 5 * np.sin(t / 9), lambda t: t / 2])
def test_default_network_detects_spikes_with_few_false_positives(shape):
    time = np.arange(10_000.0)
    series = shape(time) + np.random.default_rng(0).normal(size=len(time))
    assert Network.default().detect(series).is_anomaly.mean() < 0.01
    series[100::200] += 8
    assert Network.default().detect(series).is_anomaly[100::200].mean() > 0.9


def test_simulated_noise_has_documented_means_and_deviations():
    series = spectral.simulate_series(300, 5000, seed=0)
    assert set(series.mean(axis=0).round()) == set(range(-10, 11))
    assert set((series.std(axis=0) - 0.1).round()) == set(range(5))


def test_windows_are_rescaled_and_never_cross_series():
    X = np.random.default_rng(0).normal(size=(25, 2))
    saliency, is_anomaly = spectral.training_windows(X, 12, 7, anomalies=0)
    windows = [X[start : start + 12, channel] for channel in (0, 1) for start in (0, 7)]
    assert_allclose(saliency, [spectral.saliency_map(w - w.min()) for w in windows])
    assert not is_anomaly.any()


def test_labels_mark_the_injected_samples():
    X = np.zeros((7000, 1))
    saliency, is_anomaly = spectral.training_windows(X, clean_share=0.3, seed=0)
    disturbed = is_anomaly.any(axis=1)
    assert disturbed.mean() == pytest.approx(0.7, abs=0.05)
    assert_allclose(saliency[~disturbed], 1 / 12)
    assert (saliency.argmax(axis=1) == is_anomaly.argmax(axis=1))[disturbed].mean() > 0.95


def test_split_subsets_are_disjoint(subsets):
    rows = np.concatenate([subset.saliency for subset in subsets])
    assert len(np.unique(rows, axis=0)) == len(rows) == 8 * 215


def test_corrupt_file_is_rejected(tmp_path):
    path = tmp_path / "network.npz"
    make_random_network(5).save(path)
    assert_array_equal(Network.load(path).parameters, make_random_network(5).parameters)
    original = path.read_bytes()
    np.savez(path, other=np.zeros(3))
    for content in (
        b"",
        b"text",
        original[:-40],
        original[:500] + b"?" + original[501:],
        path.read_bytes(),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved SR-CNN network"):
            Network.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Network(np.zeros(2255)), "15W² "),
        (lambda _: Network(np.full(2256, np.nan)), "finite"),
        (lambda _: Network.default().detect([1, 2, 3]), "3 samples, but the network's window"),
        (lambda _: Network.default().detect(np.ones(99), stride=49), "stride"),
        (lambda _: Network.default().detect(np.ones(99), cutoff=0), "cutoff"),
        (lambda subset: Network.default().evaluate(subset), "windows of 12, but 48"),
        (lambda _: spectral.simulate_series(1000, 10**9), "length"),
        (lambda _: spectral.simulate_series(kind="walk"), "kind must be one of"),
        (lambda _: spectral.training_windows(np.ones(11)), "11 samples, but the window needs 12"),
        (lambda _: spectral.training_windows(np.ones(10**5), 2000, 1), "raise stride"),
        (lambda _: spectral.training_windows(np.ones(99), anomalies=12), "anomalies"),
        (lambda _: spectral.training_windows(np.ones(12)).split(), "too few"),
        (lambda subset: subset.split(0.7, 0.4), "validation"),
        (lambda subset: spectral.train_srcnn(subset, subset, epochs=0), "epochs"),
        (lambda subset: spectral.train_srcnn(subset, subset, anomaly_share=1), "anomaly_share"),
        (
            lambda subset: spectral.train_srcnn(subset._replace(saliency=[]), subset),
            "training needs",
        ),
    ],
)
def test_invalid_input_names_cause(call, message, subsets):
    with pytest.raises(ValueError, match=message):
        call(subsets[0])
