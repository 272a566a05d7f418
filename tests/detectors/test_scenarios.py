"""The default detector on synthetic plant streams."""

import pytest

from tests.detectors.scenarios import SCENARIOS, find_failure


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_has_expected_alarms(name, seed):
    assert find_failure(name, seed) is None
