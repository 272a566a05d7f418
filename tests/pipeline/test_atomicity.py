"""A detector is always in the state after a whole number of samples."""

import functools
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamrrcf import KSigmaFilter, QuantileFilter, RobustRandomCutForest, WindowedDetector
from streamrrcf.loading import from_bytes
from tests.detector_helpers import make_detector, make_noise

PARAMS = {"n_trees": 4, "tree_size": 16, "quiet_period": 3, "accept_after": 10, "warm_up": 20}


def make_samples():
    readings = make_noise(150, 2)
    readings[[70, 90], 0] = 50
    readings[120:, 0] += 50
    readings[95:115, 1] = np.nan
    return [{"a": a, "b": b} if index > 5 else {"a": a} for index, (a, b) in enumerate(readings)]


def interrupt_at_line(line_count, function):
    """Raise KeyboardInterrupt before the nth line of the package; return whether it was reached."""
    counter = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(counter) == line_count:
            raise KeyboardInterrupt
        return trace if frame.f_globals["__name__"].startswith("streamrrcf") else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("params", [{}, {"features": "stats", "window": 4, "q": 0.95}])
def test_interrupt_at_any_line_leaves_a_whole_number_of_samples(params):
    samples, reference = make_samples(), make_detector(**PARAMS, **params)
    states = [reference.to_bytes()]
    for sample in samples:
        reference.learn_one(sample)
        states.append(reference.to_bytes())
    assert len(reference.get_incidents()) >= 3

    interrupted_at = set()
    for line_count in itertools.count(0, 37):
        detector = make_detector(**PARAMS, **params)
        if not interrupt_at_line(line_count, lambda d=detector: d.process_many(samples)):
            break
        interrupted_at.add(detector.n_seen)
        assert detector.to_bytes() == states[detector.n_seen]
        detector.process_many(samples[detector.n_seen :])
        assert detector.to_bytes() == states[-1]
    assert len(interrupted_at) > 10


def create_forest():
    return RobustRandomCutForest(4, 16, seed=0)


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: WindowedDetector(create_forest(), 4, stride=2),
        lambda: WindowedDetector(create_forest(), features="surprise"),
        lambda: KSigmaFilter(create_forest(), 2, warm_up=5, accept_after=5),
        lambda: QuantileFilter(WindowedDetector(create_forest(), 2), 0.9, 50, accept_after=5),
        lambda: KSigmaFilter(make_detector(**PARAMS), 2, warm_up=20, accept_after=5),
    ],
)
def test_interrupted_adapter_has_learned_the_whole_sample_or_none_of_it(create_model):
    reference, outcomes = create_model(), set()
    for index, sample in enumerate(make_samples()):
        before = reference.to_bytes()
        reference.learn_one(sample)
        after, model = reference.to_bytes(), None
        for line_count in itertools.count(index % 11, 11):
            model = model or from_bytes(before)
            if not interrupt_at_line(line_count, functools.partial(model.learn_one, sample)):
                break
            state = model.to_bytes()
            assert state in (before, after)
            outcomes.add(state == after)
            model = None if state == after else model
        assert model.to_bytes() == after
    assert outcomes == {False, True}


@pytest.mark.parametrize("route", ["one", "many"])
def test_failed_alarm_callback_leaves_the_sample_unlearned(route):
    def fail(*_):
        raise OSError("broken pipe")

    detector = make_detector()
    detector.process_many(make_noise(500))
    before = detector.to_bytes()
    with pytest.raises(OSError, match="broken pipe"):
        detector.process_one(30.0, fail) if route == "one" else detector.process_many([30.0], fail)
    assert detector.to_bytes() == before
    assert detector.process_one(30.0).alarm


def test_callback_may_score_other_samples():
    detector, reference = make_detector(), make_detector()
    for reading in [*make_noise(300), 30.0, 0.0]:
        result = detector.process_one(reading, lambda _: detector.explain_one(-5.0))
        assert result == reference.process_one(reading)
    assert detector.to_bytes() == reference.to_bytes()


def test_scoring_and_saving_in_other_threads_change_no_score():
    samples = [{"a": a, "b": b} for a, b in make_noise(3000, 2)]
    expected, detector = make_detector().process_many(samples), make_detector()

    def read_until_done():
        while not learning.done():
            detector.classify(detector.score_one({"a": 9.0, "b": -9.0}))
            detector.explain_one({"a": 9.0, "c": 1.0})
            from_bytes(detector.to_bytes())

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            learning = pool.submit(lambda: [detector.process_one(x).score for x in samples])
            pool.submit(read_until_done).result()
    finally:
        sys.setswitchinterval(interval)
    assert learning.result() == expected.score.tolist()
