"""The streaming task on pandas frames, with a stub of Spark's GroupState."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from streamrrcf import load
from streamrrcf.loading import from_bytes
from streamrrcf.spark.executor import ScoringTask
from tests.markdown_blocks import ROOT

pd = pytest.importorskip("pandas")


class GroupStateStub:
    hasTimedOut = False

    def __init__(self, value=None):
        self.get, self.exists = value, value is not None

    def update(self, value):
        self.get, self.exists = value, True


def score_micro_batch(state, times, columns, time_type="long", time_zone="UTC", **detector_params):
    aliases = {name: f"channel_{index}" for index, name in enumerate(columns)}
    task = ScoringTask(aliases, 1, time_type, time_zone, detector_params, None)
    frame = pd.DataFrame({"_0": range(len(times)), "key": "pump", "time": times})
    frame = frame.assign(**{aliases[name]: values for name, values in columns.items()})
    return pd.concat(task.score_micro_batch(("pump",), iter([frame]), state)).sort_values("_0")


def test_mutable_parameter_is_applied_to_checkpoint():
    state, flow = GroupStateStub(), np.random.default_rng(0).normal(size=400)
    score_micro_batch(state, range(300), {"flow": flow[:300]}, threshold=0.7)
    output = score_micro_batch(state, range(300, 350), {"flow": flow[300:350]}, threshold=0.9)
    assert (output["threshold"] == 0.9).all()
    output = score_micro_batch(state, range(350, 400), {"flow": flow[350:]})
    assert (output["threshold"] == 0.9).all()


def test_format_1_state_is_resumed():
    path = ROOT / "tests" / "fixtures" / "state" / "v1" / "StreamRRCF.npz"
    state, columns = GroupStateStub((path.read_bytes(), "400")), {0: [20, 21, 19], 1: [5, 5, 5]}
    output = score_micro_batch(state, [399, 401, 402], columns, seed=0, n_trees=4)
    expected = load(path).process_many([[21, 5], [19, 5]], t=[401, 402])
    assert output["late"].tolist() == [True, False, False]
    assert output["score"].tolist()[1:] == expected.score.tolist()
    assert output["ready"].tolist()[1:] == [True, True]


@pytest.mark.parametrize("step", [Decimal(1), Decimal("1e-9")])
def test_late_decimal_times_are_compared_exactly(step):
    state, time = GroupStateStub(), 1_700_000_000_000_000_001 * step
    score_micro_batch(state, [time], {"flow": [1.0]}, "decimal")
    times = [time - step, time, time + step]
    output = score_micro_batch(state, times, {"flow": [1.0] * 3}, "decimal")
    assert output["late"].tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("time_type", "unit", "expected_time"),
    [
        ("timestamp", "us", "2024-07-19 02:00:00+02:00"),
        ("timestamp_ntz", "us", "2024-07-19 00:00:00"),
        ("date", "D", "2024-07-19 00:00:00"),
        ("long", "ms", "1721347200.0"),
    ],
)
def test_time_column_reaches_detector(time_type, unit, expected_time):
    dates = np.datetime64("2024-01-01") + np.arange(201).astype("m8[D]")
    state, times = GroupStateStub(), dates.astype(f"M8[{unit}]").astype(np.int64)
    score_micro_batch(state, times, {"valve": [0.0] * 200 + [1.0]}, time_type, "Europe/Berlin")
    (incident,) = from_bytes(state.get[0]).get_incidents()
    assert str(incident.start_time) == expected_time


def test_sorted_arrow_batches_give_unchunked_columns():
    task = ScoringTask({"flow": "channel_0"}, 1, "long", "UTC", {}, None)
    frames = [pd.DataFrame({"_0": ["a"], "key": "a", "time": t, "channel_0": 1.0}) for t in (0, 1)]
    (output,) = task.score_micro_batch(("a",), iter(frames), GroupStateStub())
    assert isinstance(pa.array(output["_0"]), pa.Array)
