"""The accuracy of an incident's kind and leading channel, and the cost of tracking incidents.

python -m benchmarks.incidents [--trials 20] [--seed 0]
"""

import argparse
import time
from collections import Counter

import numpy as np

from benchmarks.timing import print_table
from streamrrcf import StreamRRCF
from streamrrcf.core.results import INCIDENT_KINDS
from streamrrcf.incidents.log import create_log
from streamrrcf.incidents.silence import update_silence
from streamrrcf.incidents.tracker import update_runs
from streamrrcf.jit.decorators import kernel
from streamrrcf.pipeline.clock import create_clock

TRAINING_LENGTH = 3000


def generate_fault(kind, channel_count, random):
    """Return readings with one fault after TRAINING_LENGTH rows, and the channels that may lead.

    Its size, length and sign are random, as are the channels' units and the normal signal.
    """
    length = int(random.integers(400, 1000) if kind == "drift" else random.integers(60, 240))
    row_count, sign = TRAINING_LENGTH + length + 100, random.choice([-1, 1])
    steps, rows = np.arange(row_count), slice(TRAINING_LENGTH, TRAINING_LENGTH + length)
    readings, channel = (
        random.normal(size=(row_count, channel_count)),
        random.integers(channel_count),
    )
    values, leading_channels = readings[:, channel], {channel}
    phase = 2 * np.pi * (steps / random.uniform(30, 120) + random.random())
    cycle = random.uniform(5, 20) * np.sin(phase)
    has_cycle = random.random() < 1 / 3
    match kind:
        case "spike":
            values[TRAINING_LENGTH : TRAINING_LENGTH + random.choice([1, 1, 2, 3])] += (
                sign * random.uniform(8, 40)
            )
        case "shift":
            values[rows if random.random() < 0.5 else slice(TRAINING_LENGTH, None)] += (
                sign * random.uniform(8 if has_cycle else 5, 20)
            )
        case "drift":
            slope = sign * random.uniform(6, 20) / length
            values += slope * np.maximum(steps - TRAINING_LENGTH, 0)
        case "variance":
            values[rows] *= random.uniform(3, 8)
        case "flatline":
            values += cycle * has_cycle
            values[rows] = values[TRAINING_LENGTH - 1]
        case "pattern":  # from a zero crossing: another frequency, or the opposite phase
            start = TRAINING_LENGTH + np.argmax(np.diff(np.sign(cycle[TRAINING_LENGTH:])) != 0)
            factor = random.choice([-1, 0.5, 2, 3])
            new_phase = phase[start] + factor * (phase[start:] - phase[start])
            cycle[start:] = np.abs(cycle).max() * np.sin(new_phase)
            values += cycle
        case "correlation":  # the channel stops following a common load, within its range
            load, other_load = random.normal(0, 10, (2, row_count))
            readings += load[:, np.newaxis]
            values[rows] += (other_load - load)[rows]
            leading_channels = {0, 1} if channel_count == 2 else leading_channels
        case "silence":
            values[rows] = np.nan
    if has_cycle and kind in ("spike", "shift", "drift", "variance"):
        values += cycle
    scales = 10 ** random.uniform(-2, 2, channel_count)
    return scales * (readings + random.uniform(-100, 100, channel_count)), leading_channels


def find_incident(readings, seed):
    """Return the first incident that reaches into the fault, or None."""
    incidents = StreamRRCF(seed=seed).process_many(readings).incidents
    return next((each for each in incidents if each.end >= TRAINING_LENGTH), None)


def measure_accuracy(kind, channel_count, seeds):
    """Return how often each kind was reported, and how often the leading channel was right."""
    kinds, channel_hits = Counter(), 0
    for seed in seeds:
        readings, leading_channels = generate_fault(
            kind, channel_count, np.random.default_rng(seed)
        )
        incident = find_incident(readings, seed)
        kinds[incident.kind if incident else "missed"] += 1
        channel_hits += bool(incident) and incident.channel in leading_channels
    return kinds, channel_hits


def list_cases():
    """A correlation needs two channels."""
    return [
        (kind, max(count, 1 + (kind == "correlation")))
        for count in (1, 8)
        for kind in INCIDENT_KINDS
    ]


@kernel
def track_normal_rows(tracker, clock, rows):
    """What the step kernel does for incidents on a normal sample."""
    now = clock[0]
    for values in rows:
        now.sample_count += 1
        now.elapsed += 1
        update_silence(tracker, values, now, False)
        update_runs(tracker, values)


def measure_overhead(channel_count, row_count=5000, repeats=5):
    """Return the seconds per normal sample of tracking alone and of `process_many`."""
    rows = np.random.default_rng(0).normal(size=(repeats + 1, row_count, channel_count))
    detector, tracker, clock = StreamRRCF(seed=0), create_log(channel_count).tracker, create_clock()
    durations = []
    for chunk in rows:
        start = time.process_time()
        track_normal_rows(tracker, clock, chunk)
        middle = time.process_time()
        detector.process_many(chunk)
        durations.append((middle - start, time.process_time() - middle))
    return np.median(durations[1:], axis=0) / row_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=20, help="per kind and channel count")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    args = parser.parse_args()

    def format_accuracy(kind, channel_count):
        kinds, hits = measure_accuracy(
            kind, channel_count, range(args.seed, args.seed + args.trials)
        )
        detected_count = args.trials - kinds.pop("missed", 0)
        correct = kinds.pop(kind, 0)
        errors = ", ".join(f"{name} {count}" for name, count in kinds.most_common())
        fractions = (f"{count} of {detected_count}" for count in (correct, hits))
        return kind, str(channel_count), f"{detected_count} of {args.trials}", *fractions, errors

    def format_overhead(channel_count):
        tracking, total = measure_overhead(channel_count)
        times = (f"{1e6 * seconds:.3f}" for seconds in (tracking, total))
        return str(channel_count), *times, f"{tracking / (total - tracking):.1%}"

    print_table(
        ("Fault", "Channels", "Detected", "Kind right", "Channel right", "Other kinds"),
        (format_accuracy(*case) for case in list_cases()),
    )
    print_table(
        ("Channels", "Tracking, µs", "Sample, µs", "Overhead"), map(format_overhead, (1, 8))
    )


if __name__ == "__main__":
    main()
