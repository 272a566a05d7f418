"""The gateway with many mature devices and default settings (Linux, with mosquitto).

    python -m benchmarks.gateway_scale [cycle] [budget] [pause] [writes] [throughput]
        [--devices N] [--seconds N] [--messages N] [--baseline DIRECTORY]

`--baseline` is a checkout of another release, whose MQTT throughput is measured alternately.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.gateway_harness import Mosquitto, WatchProcess, publish_all
from benchmarks.timing import STREAMRRCF
from streamrrcf import Fleet, StreamRRCF
from streamrrcf.core.times import NUMERIC_TIME
from streamrrcf.fleet.checkpoint_store import CheckpointStore, DeviceRecord, generate_file_name
from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.fleet.journaled import JournaledFleet
from streamrrcf.fleet.memory import WORKING_COPY_COUNT
from streamrrcf.gateway.checkpointer import CHECKPOINT_INTERVAL_SECONDS
from streamrrcf.gateway.state import GatewayState

PERIOD_SECONDS = 10
MATURE_SAMPLE_COUNT = 40_000
START_TIME = 1_750_000_000  # of the first sample after training
RNG = np.random.default_rng(0)


@contextlib.contextmanager
def create_mature_directory(device_count):
    """A state directory whose devices are copies of one trained detector, and its keys."""
    detector = StreamRRCF(seed=0)
    times = START_TIME + PERIOD_SECONDS * np.arange(-MATURE_SAMPLE_COUNT, 0)
    detector.process_many({"value": RNG.normal(20, 1, len(times))}, t=times)
    data, status = detector.to_bytes(), DeviceStatus.from_detector(detector)
    keys = [f"plant/sensor-{index:04}/state" for index in range(device_count)]
    with tempfile.TemporaryDirectory() as name:
        Fleet(name, seed=0).close()
        with contextlib.closing(CheckpointStore(Path(name))) as store:
            records = {key: DeviceRecord(generate_file_name(), status) for key in keys}
            for record in records.values():
                (store.device_directory / record.file_name).write_bytes(data)
            store.commit(store.header, records)
        yield Path(name), keys


def run_cycle(fleet, keys):
    """Give each device its next sample. Returns the CPU microseconds per sample."""
    t = fleet.get_status(keys[-1]).last_time + PERIOD_SECONDS
    samples = [{"value": value} for value in RNG.normal(20, 1, len(keys)).tolist()]
    start = time.process_time()
    for key, sample in zip(keys, samples, strict=True):
        fleet.process_one(key, sample, t=t)
    return (time.process_time() - start) / len(keys) * 1e6


def compare_fleets(configurations, cycle_count):
    """The median cost per sample of each (device count, options), measured alternately."""
    with contextlib.ExitStack() as stack:
        fleets = []
        for device_count, options in configurations:
            directory, keys = stack.enter_context(create_mature_directory(device_count))
            fleets.append((Fleet(directory, **options), keys))
            stack.callback(fleets[-1][0].close, checkpoint=False)
        costs = [[run_cycle(*item) for item in fleets] for _ in range(3 + cycle_count)]
    return np.median(costs[3:], axis=0)


def measure_cycle(args):
    few, many = compare_fleets([(args.devices // 10, {}), (args.devices, {})], 20)
    print(
        f"in turn: {args.devices // 10} devices {few:.1f} µs a sample, "
        f"{args.devices:,} devices {many:.1f} µs = {many / few:.2f} x"
    )


def measure_budget(args):
    capacity = args.devices // 5
    with create_mature_directory(1) as (directory, keys), Fleet(directory) as fleet:
        run_cycle(fleet, keys)
        options = {"memory_budget": int(fleet.nbytes * (capacity + WORKING_COPY_COUNT + 0.5))}
    percentages = 0, 5, 10, 25, 50
    costs = compare_fleets([(capacity * (100 + p) // 100, options) for p in percentages], 12)
    for percentage, cost in zip(percentages, costs, strict=True):
        print(
            f"{percentage:2}% over a budget of {capacity} devices: {cost:.0f} µs a sample "
            f"= {cost / costs[0]:.1f} x"
        )


def measure_pause(args):
    for device_count in args.devices // 10, args.devices:
        with (
            create_mature_directory(device_count) as (directory, keys),
            JournaledFleet(directory) as fleet,
        ):
            state, pauses = GatewayState(fleet), []
            last_times = dict.fromkeys(keys, (START_TIME, NUMERIC_TIME))
            state.arrivals.add_arrivals(last_times, time.time(), learn=True)
            # The same number of steps for both sizes, since a maximum grows with their number.
            for _ in range(args.devices // device_count):
                run_cycle(fleet, keys)
                state.append_record()
                step, is_complete = state.begin_checkpoint, False
                while not is_complete:
                    start = time.perf_counter(), time.process_time()
                    is_complete, step = step(), fleet.advance_checkpoint
                    pauses.append((time.perf_counter() - start[0], time.process_time() - start[1]))
        wall, cpu = np.max(pauses, axis=0) * 1e3
        print(
            f"checkpoint of {device_count:,} devices: the longest pause is {wall:.0f} ms "
            f"({cpu:.0f} ms of CPU), the median {np.median(pauses, axis=0)[0] * 1e3:.0f} ms"
        )


def measure_writes(args):
    def get_journal_bytes():
        return sum(path.stat().st_size for path in directory.glob("journal/*"))

    with (
        create_mature_directory(args.devices) as (directory, keys),
        tempfile.TemporaryDirectory() as broker_directory,
        Mosquitto(Path(broker_directory)) as broker,
    ):
        broker.start()
        options = "--broker", broker.url, "--topic=plant/#", "--state", directory
        with WatchProcess(*options) as watch, broker.connect_client() as client:
            watch.wait_for_log("subscribed")
            process, rate = psutil.Process(watch.pid), len(keys) / PERIOD_SECONDS
            first_bytes, start = process.io_counters().write_bytes, time.monotonic()
            for index in range(message_count := int(args.seconds * rate)):
                time.sleep(max(start + index / rate - time.monotonic(), 0))
                t = START_TIME + index // len(keys) * PERIOD_SECONDS
                payload = json.dumps({"time": t, "value": round(RNG.normal(20, 1), 3)})
                client.publish(keys[index % len(keys)], payload, qos=1)
            watch.wait_for_records(message_count)
            scale = 86_400 / args.seconds
            steady_bytes = (process.io_counters().write_bytes - first_bytes) * scale
            journal_bytes = get_journal_bytes() * scale
        with JournaledFleet(directory) as fleet:
            run_cycle(fleet, keys)
            first_bytes = psutil.Process().io_counters().write_bytes
            GatewayState(fleet).begin_checkpoint()
            while not fleet.advance_checkpoint():
                pass
            checkpoint_bytes = psutil.Process().io_counters().write_bytes - first_bytes
            checkpoint_count = max(
                86_400 / CHECKPOINT_INTERVAL_SECONDS, journal_bytes / fleet.nbytes
            )
    print(
        f"{len(keys):,} devices at one sample per {PERIOD_SECONDS} s, extrapolated from "
        f"{args.seconds} s: journal {steady_bytes / 1e9:.2f} GB a day + {checkpoint_count:.1f} "
        f"checkpoints of {checkpoint_bytes / 1e6:.0f} MB "
        f"= {(steady_bytes + checkpoint_count * checkpoint_bytes) / 1e9:.2f} GB a day"
    )


def measure_backlog(checkout, version, message_count):
    """Messages per second, and CPU microseconds per message, on a backlog of 100 devices."""
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name)) as broker:
        broker.start("max_queued_messages 0")
        command = [*STREAMRRCF, "watch", "--broker", broker.url, "--mqtt-version", version]
        command += ["--topic=plant/+", f"--state={name}/state", "--seed=0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        with (
            psutil.Popen(command, cwd=checkout, env=environment, **pipes) as process,
            broker.connect_client() as client,
        ):
            try:
                next(line for line in process.stderr if b"subscribed" in line)
                for count in 10_000, message_count:  # the first backlog completes the warm-up
                    process.suspend()
                    values = RNG.normal(20, 1, count).round(3).tolist()
                    publish_all(client, [(f"plant/{i % 100}", x) for i, x in enumerate(values)])
                    start, first_cpu = time.perf_counter(), sum(process.cpu_times()[:2])
                    process.resume()
                    for _ in range(count):
                        next(process.stdout)
                seconds, cpu = time.perf_counter() - start, sum(process.cpu_times()[:2]) - first_cpu
            finally:
                process.kill()
    return message_count / seconds, cpu / message_count * 1e6


def measure_throughput(args):
    checkouts = {"this release": Path(__file__).parent.parent}
    if args.baseline:
        checkouts["baseline"] = args.baseline.absolute()
    for version in "5", "3.1.1":
        for label, checkout in checkouts.items():
            rate, cpu = measure_backlog(checkout, version, args.messages)
            print(
                f"MQTT {version}, {label}: {rate:,.0f} messages a second, {cpu:.0f} µs of CPU each"
            )


def main():
    functions = measure_cycle, measure_budget, measure_pause, measure_writes, measure_throughput
    parts = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--baseline", type=Path)
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args)


if __name__ == "__main__":
    main()
