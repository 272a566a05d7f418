"""Inject faults into `streamrrcf watch` on a real mosquitto, and compare with an unbroken run.

    python -m benchmarks.crash_recovery [FAULT_COUNT] [--seed N]

Each fault occurs while messages are being scored. Every message must yield exactly the result and
alarm id of a reference detector, at least once, and the final states must equal the references.
Damage to a device file or a journal record destroys data, so there the reference loses the same
samples, and the loss must be logged.
"""

import argparse
import contextlib
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.gateway_harness import Mosquitto, WatchProcess, publish_all, wait_until
from streamrrcf import Fleet, StreamRRCF
from streamrrcf.fleet.checkpoint_store import INDEX_FILE_NAMES, CheckpointStore
from streamrrcf.fleet.journal import Journal

KEYS = [f"plant/{index}" for index in range(10)]  # more than one checkpoint step saves
PARAMS = {"n_trees": 8, "tree_size": 32, "seed": 0}
BROKER_SETTINGS = ("max_queued_messages 0",)


class Reference:
    """Generates the messages, and the results that separate detectors give for them."""

    def __init__(self, rng):
        self.expected = {}  # by message time: the key, sample count, score and alarm id
        self.histories = {key: [] for key in KEYS}
        self.detectors = {key: StreamRRCF(**PARAMS) for key in KEYS}
        self._rng = rng

    def generate_messages(self, count):
        for _ in range(count):
            t = len(self.expected)
            key = KEYS[t % len(KEYS)]
            value = round(self._rng.gauss(20, 1) + 50 * (self._rng.random() < 0.006), 3)
            detector = self.detectors[key]
            results = detector.process_many({"flow": [value]}, t=[t])
            alarm_id = int(results.incident_id[0]) if results.alarm[0] else None
            self.expected[t] = key, detector.n_seen, float(results.score[0]), alarm_id
            self.histories[key].append((t, value))
            yield key, json.dumps({"time": t, "flow": value})

    def drop_samples(self, key, is_lost):
        self.histories[key] = [(t, value) for t, value in self.histories[key] if not is_lost(t)]
        self.detectors[key] = StreamRRCF(**PARAMS)
        if self.histories[key]:
            times, values = zip(*self.histories[key], strict=True)
            self.detectors[key].process_many({"flow": list(values)}, t=list(times))


class FaultRun:
    """A broker, a gateway and a client. Each `inject_*` method is one kind of fault."""

    def __init__(self, directory, broker, client, mqtt_version, seed):
        self.counts = Counter()
        self._state = directory / "state"
        self._broker, self._client, self._mqtt_version = broker, client, mqtt_version
        self._rng = random.Random(seed)
        self._reference = Reference(random.Random(seed))
        self._delivered_times = set()
        self._watch = None

    def run(self, fault_count):
        faults = [name for name in dir(self) if name.startswith("inject_")]
        faults += ["inject_sigkill"] * 3
        try:
            self._start_watch()
            self._watch.wait_for_log("subscribed")
            self._publish(1000)
            for index in range(fault_count):
                if index % len(faults) == 0:
                    self._rng.shuffle(faults)
                name = faults[index % len(faults)]
                getattr(self, name)()
                self.counts[name.removeprefix("inject_").replace("_", " ")] += 1
            self._publish(50)
            self._wait_for_results()
            self._terminate_watch()
        finally:
            self._watch.kill()
        self._compare_states()
        expected = self._reference.expected.values()
        self.counts["(messages)"] = len(expected)
        self.counts["(alarms)"] = sum(alarm_id is not None for *_, alarm_id in expected)
        return self.counts

    def inject_sigkill(self):
        self._publish()
        self._restart_watch()

    def inject_sigterm(self):
        self._watch.wait_for_log("connected")  # it has installed its signal handlers
        self._publish()
        self._terminate_watch()
        self._restart_watch()

    def inject_closed_output(self):
        self._restart_watch(publishes=False)
        self._publish()
        if self._rng.random() < 0.5:
            self._watch.wait_for_records(1)
        self._watch.close_output()
        self._publish()
        assert self._watch.wait_for_exit() == 141, self._watch.log
        self._restart_watch()

    def inject_stalled_output(self):
        self._restart_watch(publishes=False)
        self._watch.is_reading.clear()
        self._publish(400)
        self._resume_or_restart(self._watch.is_reading.set)

    def inject_full_disk(self):
        self._watch.wait_for_log("connected")
        pause_count = self._watch.log.count("input is paused")
        self._publish()
        self._watch.limit_file_size(self._rng.choice([0, 100, 3000]))
        while self._watch.log.count("input is paused") == pause_count:
            assert self._watch.is_running, self._watch.log
            self._publish()
        self._resume_or_restart(lambda: self._watch.limit_file_size(None))
        self._wait_for_results()

    def inject_broker_restart(self):
        self._publish()
        self._broker.stop()
        self._broker.start(*BROKER_SETTINGS)
        wait_until(self._client.is_connected)

    def inject_damaged_index(self):
        self._watch.wait_for_log("connected")
        self._publish()
        self._terminate_watch()  # a kill between the two commits would leave only one current copy
        self._damage_file(self._state / self._rng.choice(INDEX_FILE_NAMES))
        self._restart_watch()
        self._watch.wait_for_log("restoring it")

    def inject_torn_journal_write(self):
        self._publish()
        self._stop_watch()
        for path in sorted(self._state.glob("journal/*.log"))[-1:]:
            with path.open("ab") as file:
                file.write(path.read_bytes()[: self._rng.randrange(1, 16)])
        self._start_watch()

    def inject_damaged_journal_record(self):
        self._restart_watch(checkpoint_interval=3600)
        self._publish(100)
        self._wait_for_results()
        self._publish(10)
        self._wait_for_results()
        # The broker would resend an unacknowledged message of the damaged record. SIGTERM
        # acknowledges everything, and a failing checkpoint leaves the journal in place.
        moved_directory = (self._state / "devices").rename(self._state / "moved")
        assert self._watch.terminate() == 1, self._watch.log
        moved_directory.rename(self._state / "devices")
        self._stop_watch()
        before = self._read_journaled_times()
        path = max(self._state.glob("journal/*.log"))
        data = bytearray(path.read_bytes())
        data[self._rng.choice([i for i in range(len(data)) if data.startswith(b"flow", i)])] ^= 1
        path.write_bytes(data)
        lost_times = before - self._read_journaled_times()
        for key in KEYS:
            self._reference.drop_samples(key, lost_times.__contains__)
        self._start_watch()
        self._watch.wait_for_log("damaged")

    def inject_damaged_device_file(self):
        self._publish()
        self._wait_for_results()
        self._watch.wait_for_log("connected")
        self._terminate_watch()
        key = self._rng.choice(KEYS)
        with contextlib.closing(CheckpointStore(self._state)) as store:
            self._damage_file(store.device_directory / store.records[key].file_name)
        self._reference.drop_samples(key, lambda t: True)
        self._restart_watch()
        self._publish(len(KEYS))
        self._watch.wait_for_log(f"device {key!r} restarts with a new detector")

    def _publish(self, count=None):
        """Publish messages, and return at a random moment of their processing."""
        messages = self._reference.generate_messages(count or self._rng.randrange(20, 200))
        publish_all(self._client, list(messages))
        time.sleep(self._rng.choice([0, 0.01, 0.1]) * self._rng.random())

    def _start_watch(self, publishes=None, checkpoint_interval=None):
        choose = self._rng.choice
        publishes = choose([False, True]) if publishes is None else publishes
        self._watch = WatchProcess(
            *(f"--{name.replace('_', '-')}={value}" for name, value in PARAMS.items()),
            *("--broker", self._broker.url, "--mqtt-version", self._mqtt_version),
            *("--topic=plant/+", "--state", self._state),
            *("--checkpoint-interval", checkpoint_interval or choose([0.01, 0.1, 3600])),
            *("--memory-budget", choose(["1G", "1G", "1K"])),
            *(["--publish=results"] if publishes else []),
        )

    def _terminate_watch(self):
        assert self._watch.terminate() == 0, self._watch.log

    def _stop_watch(self):
        self._watch.kill()
        assert "Traceback" not in self._watch.log, self._watch.log
        self._check_results()

    def _restart_watch(self, **options):
        self._stop_watch()
        self._start_watch(**options)

    def _resume_or_restart(self, resume):
        time.sleep(self._rng.random() * 0.2)
        self._rng.choice([resume, self._restart_watch])()

    def _damage_file(self, path):
        data = path.read_bytes()
        path.unlink()
        if damaged := self._rng.choice([None, data[: len(data) // 2], self._rng.randbytes(9000)]):
            path.write_bytes(damaged)

    def _read_journaled_times(self):
        records = Journal(self._state / "journal", 0).read_records(after=0)
        return {sample[2][0] for record in records for sample in record.samples}

    def _check_results(self):
        while self._watch.records or self._client.messages:
            if self._watch.records:
                record = self._watch.records.pop(0)
            else:
                record = json.loads(self._client.messages.pop(0).payload)
            actual = record["key"], record["sample"], record["score"], record.get("id")
            expected = self._reference.expected[record["time"]]
            assert actual == expected, (actual, expected, self.counts, self._watch.log)
            self.counts["(results delivered again)"] += record["time"] in self._delivered_times
            self._delivered_times.add(record["time"])

    def _wait_for_results(self):
        def is_complete():
            self._check_results()
            return len(self._delivered_times) == len(self._reference.expected)

        self._watch.wait_until(is_complete)

    def _compare_states(self):
        probe = {"flow": np.random.default_rng(0).normal(20, 1, 200)}
        with Fleet(self._state) as fleet:
            for key, expected in self._reference.detectors.items():
                actual = fleet.detector(key)
                assert actual.n_seen == expected.n_seen, key
                assert actual.get_incidents() == expected.get_incidents(), key
                scores = [detector.process_many(probe).score for detector in (actual, expected)]
                assert np.array_equal(*scores), key


def run_faults(directory, fault_count, mqtt_version, seed):
    """Raises AssertionError at the first difference. Returns the number of each kind of fault."""
    with Mosquitto(directory) as broker:
        broker.start(*BROKER_SETTINGS)
        with broker.connect_client(subscribe_to="results") as client:
            return FaultRun(directory, broker, client, mqtt_version, seed).run(fault_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault_count", nargs="?", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    totals, start = Counter(), time.monotonic()
    for version, count in ("5", (args.fault_count + 1) // 2), ("3.1.1", args.fault_count // 2):
        with tempfile.TemporaryDirectory() as directory:
            totals += run_faults(Path(directory), count, version, args.seed)
    print(f"{args.fault_count} faults in {time.monotonic() - start:.0f} s, with no difference")
    for name, total in sorted(totals.items()):
        print(f"{name}: {total:,}")


if __name__ == "__main__":
    main()
