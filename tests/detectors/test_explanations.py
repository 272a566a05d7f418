"""`explain_one` and `on_alarm`."""

import numpy as np
import pytest

from streamrrcf import StreamRRCF
from tests.detector_helpers import compute_anomaly_mask, make_noise

FEATURES = pytest.mark.parametrize("features", ["surprise", "stats", "raw"])


@pytest.mark.parametrize("faulty_channel", range(4))
def test_fault_is_not_attributed_to_correlated_channels(faulty_channel):
    readings = make_noise(1001, 1) + make_noise(1001, 4, seed=1) / 10
    readings[-1, faulty_channel] -= 8
    detector = StreamRRCF(seed=0)
    detector.process_many(readings[:-1])
    assert detector.explain_one(readings[-1])[faulty_channel].share > 0.9
    assert not compute_anomaly_mask(readings, direction="up")[-1]


def test_explanation_leads_with_the_faulty_one_of_eight_channels():
    scales, random = 10.0 ** np.arange(-3, 5), np.random.default_rng(0)
    detector = StreamRRCF(seed=0)
    detector.process_many(scales * (50 + make_noise(1000, 8)))
    correct_count = 0
    for _ in range(200):
        detector.process_many(scales * (50 + random.normal(size=(5, 8))))
        x, channel, sign = random.normal(size=8), random.integers(8), random.choice([-1, 1])
        x[channel] += 7 * sign
        explanation = detector.explain_one(scales * (50 + x))
        shares = [contribution.share for contribution in explanation.values()]
        assert sum(shares) == pytest.approx(1) and shares == sorted(shares, reverse=True)
        leading_channel, contribution = next(iter(explanation.items()))
        correct_count += leading_channel == channel and contribution.direction == (
            "up" if sign > 0 else "down"
        )
        assert contribution.expected / scales[leading_channel] == pytest.approx(50, abs=3)
    assert correct_count >= 190


@FEATURES
def test_on_alarm_matches_explain_one(features):
    table = {"flow": 20 + make_noise(1001), "level": 3 + make_noise(1001, seed=1) / 50}
    table["level"][-1] = 1
    alarms, detector = {}, StreamRRCF(features=features, seed=0)
    detector.clone().process_many(table, on_alarm=alarms.__setitem__)
    detector.process_many({name: column[:-1] for name, column in table.items()})
    assert alarms[1000] == detector.explain_one({name: c[-1] for name, c in table.items()})
    name, contribution = next(iter(alarms[1000].items()))
    assert (name, contribution.direction, round(contribution.expected, 1)) == ("level", "down", 3)


def test_expected_value_follows_a_cycle():
    readings = 50 * np.sin(2 * np.pi * np.arange(2026) / 100) + make_noise(2026)
    detector = StreamRRCF(seed=0)
    detector.process_many(readings[:-1])
    contribution = detector.explain_one(20.0)[0]
    assert contribution.direction == "down" and contribution.expected == pytest.approx(50, abs=5)
