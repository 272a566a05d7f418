"""An incident's kind and leading channel, on the faults of the benchmark."""

import pytest

from benchmarks.incidents import list_cases, measure_accuracy


@pytest.mark.parametrize(("kind", "channel_count"), list_cases())
def test_kind_and_leading_channel_are_right_nine_times_in_ten(kind, channel_count):
    kinds, channel_hits = measure_accuracy(kind, channel_count, range(1000, 1020))
    assert min(kinds[kind], channel_hits) >= 18  # of 20, so a missed fault counts as wrong
