"""Recognition of the call with which a river pipeline scores a sample that it has just learned."""

import _thread
import queue
from collections import deque

import numpy as np
import pytest
from river import compose

from streamrrcf import QuantileFilter, RobustRandomCutForest, StreamRRCF
from tests.detector_helpers import RecordingRegressor


class OverridingDetector(StreamRRCF):
    def score_one(self, x, t=None, **kwargs):
        return super().score_one(x, t)


def test_pipeline_filters_out_the_anomalous_samples_of_a_subclass():
    readings = 10 * np.sin(np.arange(1500) / 8) + np.random.default_rng(0).normal(0, 0.3, 1500)
    readings[700] += 25
    regressor = RecordingRegressor()
    pipeline = compose.Pipeline(OverridingDetector(seed=0), regressor)
    for index, reading in enumerate(readings):
        pipeline.learn_one({"v": reading}, index)
    is_anomaly = StreamRRCF(seed=0).process_many({"v": readings}).is_anomaly
    assert is_anomaly[700]
    assert regressor.targets == np.flatnonzero(~is_anomaly).tolist()


@pytest.mark.parametrize(
    "create_detector",
    [lambda: StreamRRCF(seed=0), lambda: QuantileFilter(RobustRandomCutForest(seed=0))],
)
def test_score_one_accepts_a_caller_without_a_python_frame(create_detector):
    detector, x, scores = create_detector(), {"v": 1.0}, queue.SimpleQueue()
    detector.learn_one(x)
    expected = detector.score_one(x)
    # `deque` and `map` are native, like the callers in MATLAB and R.
    _thread.start_new_thread(deque, (map(scores.put, map(detector.score_one, [x])),))
    assert scores.get(timeout=10) == expected
