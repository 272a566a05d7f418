import numpy as np

from streamrrcf import StreamRRCF
from tests.gateway_helpers import SMALL_PARAMS

MIN_BUDGET = 1  # only the device in use stays in memory


def generate_rows(device_count=4, row_count=1600, seed=0):
    rng = np.random.default_rng(seed)
    keys = [f"pump/{n}" for n in np.repeat(rng.integers(device_count, size=row_count // 8), 8)]
    table = rng.normal(20, 1, (row_count, 2))
    table[-40::16, 0] += 60
    table[rng.random(table.shape) < 0.01] = np.nan
    return keys, table


def score_independently(keys, samples, times=None):
    """The results, the (row, explanation) of each alarm, and the detectors."""
    detectors = {key: StreamRRCF(**SMALL_PARAMS) for key in set(keys)}
    results, alarms = [], []
    for row, (key, x) in enumerate(zip(keys, samples, strict=True)):
        explanations = []
        t = None if times is None else times[row]
        results.append(detectors[key].process_one(x, explanations.append, t=t))
        alarms += [(row, explanation) for explanation in explanations]
    assert alarms
    return results, alarms, detectors


def to_rows(results):
    return list(zip(*(column.tolist() for column in results), strict=True))


def score_probe_samples(detector):
    """A fingerprint of the state of a detector, which this advances."""
    probe = np.sin(np.arange(200)).repeat(len(detector.channels)).reshape(200, -1)
    probe[100::10] += 100
    return detector.n_seen, detector.channels, *detector.process_many(probe).score


def list_device_files(directory):
    return sorted((directory / "devices").iterdir())


def get_sample_counts(fleet):
    return {key: fleet.detector(key).n_seen for key in fleet}
