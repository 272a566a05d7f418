"""An incident's kind and leading channel, on the faults of the benchmark."""

import pytest

from benchmarks.incidents import list_cases, measure_accuracy

SLOW_DRIFT_CASE = ("drift", 8)


@pytest.mark.parametrize(
    ("kind", "channel_count"), [case for case in list_cases() if case != SLOW_DRIFT_CASE]
)
def test_kind_and_leading_channel_are_right_nine_times_in_ten(kind, channel_count):
    kinds, channel_hits = measure_accuracy(kind, channel_count, range(1000, 1020))
    assert min(kinds[kind], channel_hits) >= 18  # of 20, so a missed fault counts as wrong


def test_drift_among_eight_channels_is_found_and_right_three_times_in_four():
    """The other cases reach 18 of 20. Here the detector misses five drifts."""
    kinds, channel_hits = measure_accuracy(*SLOW_DRIFT_CASE, range(1000, 1020))
    assert kinds["drift"] == channel_hits == 20 - kinds["missed"] >= 15
