import pytest

from streamrrcf import Fleet, StreamRRCF
from tests.fleet.helpers import MIN_BUDGET, to_rows
from tests.gateway_helpers import FLOW, SMALL_PARAMS


def get_thresholds(fleet):
    return {key: fleet.detector(key).threshold for key in fleet}


@pytest.mark.parametrize("budget", [MIN_BUDGET, 2**30])
def test_changed_mutable_parameters_are_applied_logged_and_saved(tmp_path, caplog, budget):
    expected = StreamRRCF(**SMALL_PARAMS)
    expected.process_many(FLOW[:300])
    expected.mutate({"threshold": 0.95, "direction": "down"})
    with Fleet(tmp_path, **SMALL_PARAMS) as fleet:
        fleet.process_many(["a", "b"] * 300, [x for x in FLOW[:300] for _ in "ab"])
    with Fleet(tmp_path, memory_budget=budget, threshold=0.95) as fleet:
        fleet.detector("a")
        fleet.mutate({"direction": "down"})
    assert "changed threshold from 'auto' to 0.95" in caplog.text
    expected_rows = to_rows(expected.process_many(FLOW[300:]))
    with Fleet(tmp_path) as fleet:
        for key in "ab":
            assert to_rows(fleet.process_many([key] * 600, FLOW[300:])) == expected_rows


def test_changed_immutable_parameter_raises_and_unlocks_the_directory(tmp_path):
    Fleet(tmp_path, **SMALL_PARAMS).close()
    with pytest.raises(ValueError, match="seed=0, not 1"):
        Fleet(tmp_path, seed=1)
    with Fleet(tmp_path, seed=0) as fleet:
        fleet.process_one("new", 1.0)
        assert fleet.detector("new").n_trees == SMALL_PARAMS["n_trees"]


def test_overrides_apply_by_pattern_order_then_exact_key(tmp_path):
    overrides = {
        "plant/a/pump": {"threshold": 0.6},
        "plant/#": {"threshold": 0.7},
        "plant/+/pump": {"threshold": 0.8},
    }
    keys = ["plant/a/pump", "plant/a/fan", "plant/b/pump", "office"]
    with Fleet(tmp_path, device_params=overrides, threshold=0.9, **SMALL_PARAMS) as fleet:
        fleet.process_many(keys, [1, 2, 3, 4])
    with Fleet(tmp_path) as fleet:
        assert get_thresholds(fleet) == dict(zip(keys, [0.6, 0.7, 0.8, 0.9], strict=True))
    with Fleet(tmp_path, device_params={"office": {"threshold": 0.5}}) as fleet:
        assert get_thresholds(fleet) == dict(zip(keys, [0.9, 0.9, 0.9, 0.5], strict=True))


def test_immutable_override_applies_only_to_new_devices(tmp_path):
    with Fleet(tmp_path, **SMALL_PARAMS) as fleet:
        fleet.process_one("old/1", 1.0)
    with pytest.raises(ValueError, match=r"'old/1'.*window"):
        Fleet(tmp_path, device_params={"old/+": {"window": 8}})
    with Fleet(tmp_path, device_params={"new/+": {"window": 8}}) as fleet:
        fleet.process_one("new/1", 1.0)
        assert fleet.detector("new/1").window == 8


@pytest.mark.parametrize("params", [{"treshold": 0.5}, {"direction": "left"}, 0.5])
def test_invalid_override_names_its_pattern(tmp_path, params):
    with pytest.raises(ValueError, match="'pump'"):
        Fleet(tmp_path / "state", device_params={"pump": params})
    assert not list(tmp_path.iterdir())
