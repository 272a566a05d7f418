"""The service's loop with a simulated clock, source and sink."""

import contextlib
import random
import threading

import pytest

from streamrrcf.core.intervals import Intervals
from streamrrcf.core.times import NAIVE_TIME, NO_TIME, NUMERIC_TIME, restore_time
from streamrrcf.fleet.journaled import JournaledFleet
from streamrrcf.gateway import service as service_module
from streamrrcf.gateway.arrivals import MIN_GAP_COUNT, DeviceArrivals
from streamrrcf.gateway.checkpointer import Checkpointer
from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.interfaces import Batch
from streamrrcf.gateway.scorer import OutputSelection, Scorer
from streamrrcf.gateway.service import Service
from streamrrcf.gateway.silence import SilenceMonitor
from streamrrcf.gateway.state import GatewayState
from streamrrcf.io.records import ParsedSample
from tests.gateway_helpers import FLOW, SMALL_PARAMS, get_field

PERIOD_SECONDS = 10
CLOCK_OFFSET_SECONDS = 7200  # the devices write local time

each_time_source = pytest.mark.parametrize("has_times", [True, False])


class Simulation:
    """The clock, the source and the sink of a service. Each `receive` takes one second."""

    backlog_count = 0
    zone = NUMERIC_TIME

    def __init__(self, directory, monkeypatch):
        self.now, self.records = 1_750_000_000, []
        self.is_receiving = self.is_live = True
        self._directory = directory
        monkeypatch.setattr(service_module, "time", self)

    def run(self, phases, has_times, maintenance=(), crashes=False, **fleet_options):
        """Run one process. Each phase is a duration, the keys that send, and attributes to set."""
        self._batches = self._generate_batches(phases, has_times, crashes)
        with JournaledFleet(self._directory, **SMALL_PARAMS, **fleet_options) as fleet:
            state, counters = GatewayState(fleet), Counters()
            self._outbox, intervals = state.outbox, Intervals(maintenance)
            scorer = Scorer(fleet, counters, OutputSelection(False, False, True), intervals)
            silence = SilenceMonitor(fleet, state.arrivals, intervals, self.now)
            checkpointer = Checkpointer(fleet, state, counters, 3600)
            parts = self, self, scorer, silence, checkpointer, None, None, threading.Event()
            with contextlib.suppress(InterruptedError):
                Service(fleet, state, *parts).run()

    def get_events(self):
        return [(r["key"], r["event"]) for r in self.records if r["kind"] in ("silence", "outage")]

    def _generate_batches(self, phases, has_times, crashes):
        for duration, keys, *attributes in phases:
            vars(self).update({"is_receiving": True, "is_live": True}, **dict(attributes))
            for _ in range(duration):
                self.now += 1
                t = float(self.now + CLOCK_OFFSET_SECONDS) if has_times else None
                values = {"flow": FLOW[self.now // PERIOD_SECONDS % 400]}
                zone = self.zone if has_times else NO_TIME
                senders = "" if self.now % PERIOD_SECONDS else keys
                yield Batch([ParsedSample(k, t, t, values, zone) for k in senders], list(senders))
        if crashes:
            raise InterruptedError

    def time(self):
        return float(self.now)

    monotonic = time

    def receive(self, timeout):
        return next(self._batches, None)

    def confirm_liveness(self, since):
        return self.is_live

    def acknowledge(self):
        pass

    def send(self):
        self.records += self._outbox.get_records(0)
        self._outbox.mark_delivered(len(self._outbox))


@pytest.fixture
def simulation(tmp_path, monkeypatch):
    return Simulation(tmp_path, monkeypatch)


@each_time_source
def test_silence_opens_without_a_message_and_closes_on_return(simulation, has_times):
    simulation.run([(1000, "ab"), (900, "a")], has_times, memory_budget=1)
    assert simulation.get_events() == [("b", "open")]
    simulation.run([(300, "a"), (20, "ab")], has_times)
    assert simulation.get_events() == [("b", "open"), ("b", "close")]
    assert len(set(get_field(simulation.records, "id"))) == 1


@each_time_source
@pytest.mark.parametrize("crashes", [False, True])
def test_device_that_is_silent_since_before_a_restart_is_found(simulation, has_times, crashes):
    simulation.run([(1000, "ab")], has_times, crashes=crashes)
    simulation.run([(900, "a")], has_times)
    assert simulation.get_events() == [("b", "open")]


@each_time_source
def test_broker_outage_is_reported_once(simulation, has_times):
    # The connection has failed for a while before that is detected.
    outage = (60, "", ("is_live", False)), (1800, "", ("is_receiving", False))
    simulation.run([(1000, "abc"), *outage, (600, "abc")], has_times)
    assert simulation.get_events() == [(None, "outage")]
    assert simulation.records[0]["cause"] == "broker"


@each_time_source
@pytest.mark.parametrize("crashes", [False, True])
def test_watch_outage_is_reported_once_and_hides_no_dead_device(simulation, has_times, crashes):
    simulation.run([(1000, "abc")], has_times, crashes=crashes)
    simulation.now += 7200
    simulation.run([(900, "ab")], has_times)
    assert simulation.get_events() == [(None, "outage"), ("c", "open")]
    assert simulation.records[0]["cause"] == "watch"


@each_time_source
def test_no_silence_is_reported_during_maintenance(simulation, has_times):
    start = simulation.now + 1000 + CLOCK_OFFSET_SECONDS * has_times
    phases = (1000, "a"), (900, ""), (100, "a")
    simulation.run(phases, has_times, [(start, start + 900)])
    assert simulation.get_events() == []


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize("restart", [None, "stop", "crash"])
def test_silence_monitor_reads_naive_maintenance_on_device_clock(simulation, restart, is_local):
    simulation.zone = 7200.0
    start = simulation.now + 1000 + CLOCK_OFFSET_SECONDS + simulation.zone * is_local
    maintenance = [[restore_time(bound, NAIVE_TIME) for bound in (start, start + 900)]]
    phases = [(1000, "a"), (900, ""), (100, "a")]
    if restart:
        simulation.run([phases.pop(0)], True, maintenance, crashes=restart == "crash")
    simulation.run(phases, True, maintenance)
    assert simulation.get_events() == ([] if is_local else [("a", "open"), ("a", "close")])


def find_overdue_gaps(gaps):
    device, overdue_gaps = DeviceArrivals(0.0), []
    for gap in gaps:
        if device.gap_count >= MIN_GAP_COUNT and gap > device.timeout:
            overdue_gaps.append(gap)
        device.add_gap(gap)
        device.last_arrival += gap
    return overdue_gaps


def test_nightly_sleep_is_normal_after_one_night_but_a_daytime_gap_is_not():
    day = [60] * 600 + [14 * 3600]
    assert find_overdue_gaps([*day * 10, *[60] * 100, 3600]) == [14 * 3600, 3600]


def test_uploads_in_batches_become_normal_but_rare_failures_do_not():
    assert find_overdue_gaps(([0.01] * 60 + [3600]) * 20) == [3600] * 2
    assert find_overdue_gaps(([10] * 3000 + [3600]) * 3) == [3600] * 3


def test_device_that_reports_on_change_is_never_overdue():
    rng = random.Random(0)
    assert find_overdue_gaps(rng.expovariate(1 / 300) for _ in range(5000)) == []
