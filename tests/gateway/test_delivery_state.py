import itertools
import random

import msgspec
import pytest

from streamrrcf.fleet.device_params import compile_topic_filter
from streamrrcf.gateway.group_commit import MAX_DELAY_SECONDS, GroupCommitPolicy
from streamrrcf.gateway.mqtt.session import SessionState
from streamrrcf.gateway.mqtt.topic_filters import merge_overlapping_filters


def restore_session(changes):
    session = SessionState()
    for change in msgspec.msgpack.decode(msgspec.msgpack.encode(changes)):
        session.apply_change(*change)
    return session


def test_redelivery_is_recognized_after_a_restart():
    session = SessionState()
    assert session.register_delivery(1, 111, False, 0)
    for changes in session.unsaved_changes, session.get_snapshot():
        restored = restore_session(changes)
        assert not restored.register_delivery(1, 111, True, 0)
        assert restored.register_delivery(2, 111, True, 0)


def test_equal_reading_is_new_with_a_broker_that_reuses_packet_ids():
    session = SessionState()
    assert all(session.register_delivery(1, 111, is_dup, 0) for is_dup in (False, False, True))


def test_copies_for_other_subscriptions_are_dropped_but_equal_readings_are_not():
    session = SessionState()
    actual = [session.register_delivery(n + 1, 111, False, 7 + n % 2) for n in range(4)]
    assert actual == [True, False, True, False]


def test_merged_filters_match_every_requested_topic_exactly_once():
    def count_matches(filters, topic):
        return sum(bool(compile_topic_filter(text).fullmatch(topic)) for text in filters)

    rng = random.Random(0)
    topics = ["/".join(t) for n in (1, 2, 3) for t in itertools.product("abc", repeat=n)]
    for _ in range(200):
        filters = [
            "/".join([*rng.choices("ab+", k=rng.randrange(3)), rng.choice("ab+#")]) for _ in "123"
        ]
        merged = merge_overlapping_filters(filters)
        for topic in topics:
            assert bool(count_matches(filters, topic)) <= count_matches(merged, topic) <= 1


def simulate_broker(rate, window, duration=30):
    """The messages acknowledged and the syncs per second, with a round trip of 10 ms."""
    policy, in_flight, acknowledged_count, sync_count = GroupCommitPolicy(), 0, 0, 0
    for tick in range(duration * 100):
        now = tick / 100
        if count := min(int(now * rate) - acknowledged_count, window) - in_flight:
            policy.add_messages(count, now)
            in_flight += count
        if policy.is_due(now):
            policy.record_commit(now)
            acknowledged_count, in_flight = acknowledged_count + in_flight, 0
            sync_count += 1
    return acknowledged_count / duration, sync_count / duration


@pytest.mark.parametrize("rate", [1, 19, 100])
def test_steady_traffic_is_synced_rarely(rate):
    assert simulate_broker(rate, window=1000)[1] <= 1 / MAX_DELAY_SECONDS


@pytest.mark.parametrize("window", [1, 5, 20, 1000])
def test_backlog_is_limited_by_the_round_trip_not_by_the_sync_timer(window):
    assert simulate_broker(10**6, window)[0] > 0.9 * 100 * window
