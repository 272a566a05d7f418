"""Synthetic plant streams, each with the alarms that the default detector must and must not raise.

A run passes if every fault has an alarm by its deadline, and the rows from `quiet_from` on, outside
the faults and their recovery, have at most `max_false_alarms` alarms and at most 1% anomalous
samples. Each scenario draws its periods and positions from the seed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from streamrrcf import StreamRRCF

RECOVERY_ROWS = 300
DAY_SECONDS = 86_400
START_TIME = np.datetime64("2026-01-05T00:00:00", "ms")  # a Monday


class Fault(NamedTuple):
    start: int
    max_delay: int = 0
    duration: int = 1


@dataclass
class Scenario:
    values: np.ndarray
    faults: list[Fault]
    quiet_from: int = 3000
    max_false_alarms: int = 1
    seconds: np.ndarray | None = None  # since START_TIME
    params: dict[str, object] = field(default_factory=dict)


SCENARIOS: dict[str, Callable[[Generator], Scenario]] = {}


def register_scenario(function: Callable[[Generator], Scenario]) -> Callable[[Generator], Scenario]:
    SCENARIOS[function.__name__.removeprefix("make_")] = function
    return function


def generate_ar1(rng: Generator, row_count: int, coefficient: float) -> np.ndarray:
    """Return an AR(1) series with unit variance."""
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=row_count))


def add_final_spike(values: np.ndarray, size: float, **fields: object) -> Scenario:
    """Add `size` to the last channel, 50 rows before the end."""
    values = values.astype(float).reshape(len(values), -1)
    values[-50, -1] += size
    return Scenario(values, [Fault(len(values) - 50)], **fields)


# Healthy streams that are not Gaussian white noise.


@register_scenario
def make_heavy_tails(rng: Generator) -> Scenario:
    return add_final_spike(rng.standard_t(4, 30_000), 70, max_false_alarms=6)


@register_scenario
def make_skewed_noise(rng: Generator) -> Scenario:
    return add_final_spike(rng.lognormal(0, 0.7, 30_000), 80, max_false_alarms=6)


@register_scenario
def make_sparse_counts(rng: Generator) -> Scenario:
    return add_final_spike(rng.poisson(rng.uniform(0.03, 0.08), 30_000), 12, max_false_alarms=5)


@register_scenario
def make_random_walk(rng: Generator) -> Scenario:
    return add_final_spike(rng.normal(size=30_000).cumsum(), 12, max_false_alarms=4)


@register_scenario
def make_quantized_temperature(rng: Generator) -> Scenario:
    values = 20 + 1.5 * generate_ar1(rng, 30_000, 0.9995) + rng.normal(0, 0.02, 30_000)
    return add_final_spike(values.round(1), 1.5, max_false_alarms=4)


@register_scenario
def make_many_random_walks(rng: Generator) -> Scenario:
    return add_final_spike(rng.normal(size=(12_000, 30)).cumsum(axis=0), 20, max_false_alarms=3)


@register_scenario
def make_first_cycle(rng: Generator) -> Scenario:
    """A smooth cycle raises no alarm while it is seen for the first time."""
    phase = 2 * np.pi * np.arange(4000) / rng.uniform(80, 1500)
    return add_final_spike(
        np.sin(phase) + rng.normal(0, 0.01, 4000), 0.3, quiet_from=0, max_false_alarms=0
    )


@register_scenario
def make_invalid_startup_values(rng: Generator) -> Scenario:
    """A sensor reports zeros after power-on. They must not reduce its sensitivity later."""
    values = rng.normal(1013, 0.2, 1550)
    values[: rng.choice([8, 12, 24, 60, 200])] = 0
    return add_final_spike(values, 2, quiet_from=900)


# Schedules and operating states.


@register_scenario
def make_daily_counter_reset(rng: Generator) -> Scenario:
    """An energy meter's total, and its total since midnight."""
    period = rng.choice([288, 1440, 2880])
    increments = rng.poisson(5, (10, period))
    values = np.c_[increments.cumsum(), increments.cumsum(axis=1).ravel()]
    seconds = np.arange(10 * period) * DAY_SECONDS / period
    return add_final_spike(
        values, 100, quiet_from=4 * period + 100, max_false_alarms=2, seconds=seconds
    )


@register_scenario
def make_daily_shift(rng: Generator) -> Scenario:
    """A motor runs from 06:00 to 18:00. The fault is a 25% overcurrent."""
    period = rng.choice([2880, 4320, 8640])
    seconds = np.arange(9 * period) * DAY_SECONDS / period
    values = 50.0 * (np.abs(seconds % DAY_SECONDS - 43_200) < 21_600) + rng.normal(
        size=len(seconds)
    )
    start = int(8.5 * period)
    values[start : start + 20] += 12.5
    return Scenario(values, [Fault(start, 2, 20)], quiet_from=4 * period, seconds=seconds)


@register_scenario
def make_irregular_duty_cycle(rng: Generator) -> Scenario:
    """A compressor switches at irregular times. The fault is a start to a 30% higher level."""
    durations = rng.integers(1500, 3500, 20)
    levels = np.r_[np.arange(19) % 2 * 40.0, 52]
    values = np.repeat(levels, durations) + rng.normal(size=durations.sum())
    return Scenario(
        values,
        [Fault(durations[:-1].sum(), 5, durations[-1])],
        quiet_from=durations[:8].sum() + 500,
    )


def generate_daily_job(rng: Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """Return 16 days of 5-minute values with a daily job, the seconds, and its last start."""
    rows, offset = np.arange(16 * 288), rng.integers(20, 120)
    values = 10 + 60.0 * ((rows - offset) % 288 < 6) + rng.normal(size=len(rows))
    return values, 300.0 * rows, 15 * 288 + offset


@register_scenario
def make_job_off_schedule(rng: Generator) -> Scenario:
    values, seconds, start = generate_daily_job(rng)
    values[start + 130 : start + 136] += 60
    return Scenario(values, [Fault(start + 130, 1, 6)], quiet_from=5 * 288, seconds=seconds)


@register_scenario
def make_job_omitted(rng: Generator) -> Scenario:
    values, seconds, start = generate_daily_job(rng)
    values[start : start + 6] -= 60
    return Scenario(values, [Fault(start, 8, 6)], quiet_from=5 * 288, seconds=seconds)


@register_scenario
def make_idle_weekday(rng: Generator) -> Scenario:
    """Weekends are idle and raise no alarm. An idle weekday in the seventh week does."""
    period = rng.choice([96, 288, 720])
    day, row_of_day = np.divmod(np.arange(49 * period), period)
    idle_day = 42 + rng.integers(1, 5)
    is_working = (
        (row_of_day >= period // 3)
        & (row_of_day < 3 * period // 4)
        & (day % 7 < 5)
        & (day != idle_day)
    )
    values = 10 + 20.0 * is_working + rng.normal(size=len(day))
    fault = Fault(idle_day * period + period // 3, period // 24, period)
    return Scenario(
        values, [fault], quiet_from=28 * period, seconds=np.arange(len(day)) * DAY_SECONDS / period
    )


@register_scenario
def make_fault_while_idle(rng: Generator) -> Scenario:
    """Noise is 5% of the load. The fault is 12 standard deviations of the idle noise."""
    period = rng.integers(400, 900)
    load = 1 + 30.0 * (np.arange(20 * period) % period < period // 2)
    values = load * rng.normal(1, 0.05, len(load))
    start = int(19.7 * period)
    values[start : start + 30] += 0.6
    return Scenario(values, [Fault(start, 10, 30)], quiet_from=8 * period, max_false_alarms=2)


# Faults that recur at irregular times stay faults.


@register_scenario
def make_irregular_spikes(rng: Generator) -> Scenario:
    starts = 2000 + rng.integers(150, 900, 10).cumsum()
    values = rng.normal(size=starts[-1] + 100)
    values[starts] = 9
    return Scenario(values, [Fault(start) for start in starts], max_false_alarms=2)


@register_scenario
def make_irregular_outages(rng: Generator) -> Scenario:
    """Flow drops to zero for 300 rows, six times, in less than a tenth of the rows."""
    starts = (
        6000
        + rng.permutation(
            rng.integers([1200, 1500, 3000, 4000, 5000, 6000], [1500, 1900, 4000, 5000, 6000, 7000])
        ).cumsum()
    )
    values = rng.normal(20, 0.5, starts[-1] + 600)
    for start in starts:
        values[start : start + 300] = 0
    return Scenario(values, [Fault(start, 1, 300) for start in starts], max_false_alarms=3)


@register_scenario
def make_second_channel_fault(rng: Generator) -> Scenario:
    """A fault on one channel raises its own alarm while another channel's incident is open."""
    values, start = rng.normal(size=(4000, 3)), rng.integers(3050, 3150)
    values[3000:3200, 0] += 10
    values[start : start + 20, 2] += 30
    return Scenario(values, [Fault(3000, 0, 200), Fault(start, 0, 20)], quiet_from=1000)


# Time.


@register_scenario
def make_time_gap(rng: Generator) -> Scenario:
    """Six hours are absent from a daily cycle. The first value after the gap is no anomaly."""
    gap_start = 5 * 1440 + rng.integers(1440)
    seconds = 60.0 * np.r_[:gap_start, gap_start + 360 : gap_start + 560]
    values = 30 * np.sin(2 * np.pi * seconds / DAY_SECONDS) + rng.normal(size=len(seconds))
    return add_final_spike(
        values, 12, quiet_from=gap_start - 500, max_false_alarms=0, seconds=seconds
    )


@register_scenario
def make_irregular_sampling(rng: Generator) -> Scenario:
    seconds = (1 + rng.exponential(60, 15_000)).cumsum()
    values = 500 * np.sin(2 * np.pi * seconds / DAY_SECONDS) + rng.normal(size=len(seconds))
    return add_final_spike(values, 15, max_false_alarms=3, seconds=seconds)


@register_scenario
def make_slow_channel(rng: Generator) -> Scenario:
    """The second channel has a value in one row of 60. Its spike stays within its range."""
    rows, start = np.arange(36_100), 36_000
    slow = 30 * np.sin(2 * np.pi * (rows - start) / rng.uniform(6000, 9000)) + rng.normal(
        size=len(rows)
    )
    slow[start] += 15
    values = np.c_[rng.normal(size=len(rows)), np.where(rows % 60, np.nan, slow)]
    return Scenario(values, [Fault(start)], quiet_from=18_000, max_false_alarms=3)


# Faults that stay within the usual range.


@register_scenario
def make_spike_on_vibration(rng: Generator) -> Scenario:
    phases = 2 * np.pi * np.arange(8000)[:, None] / rng.uniform([14, 5], [50, 10])
    return add_final_spike(np.sin(phases) @ [100, 60] + rng.normal(size=8000), 15)


@register_scenario
def make_mass_balance_leak(rng: Generator) -> Scenario:
    """Outflow is the sum of three inflows. A leak grows to 20 times the meter's noise."""
    inflows = np.column_stack([10 + generate_ar1(rng, 10_000, 0.99) for _ in range(3)])
    leak = 0.4 * np.clip((np.arange(10_000) - 9000) / 200, 0, 1)
    values = np.c_[inflows, inflows.sum(axis=1) - leak + rng.normal(0, 0.02, 10_000)]
    return Scenario(values, [Fault(9000, 120, 1000)], max_false_alarms=2)


@register_scenario
def make_bearing_wear(rng: Generator) -> Scenario:
    """Vibration rises from 2 to 7. With min_deviation=1, an alarm comes between 2.75 and 4."""
    values = 2 + np.clip(np.arange(28_000) - 8000, 0, None) / 4000 + rng.normal(0, 0.15, 28_000)
    return Scenario(values, [Fault(11_000, 5000, 17_000)], params={"min_deviation": 1.0})


# Other equipment.


def apply_lag(values, time_constant):
    """Return the response of a first-order system that starts at rest."""
    rate = 1 / time_constant
    return values[0] + lfilter([rate], [1, rate - 1], values - values[0])


@register_scenario
def make_soft_starter(rng):
    """A conveyor ramps up and down at irregular times. The fault is an overload while it runs."""
    durations = rng.integers(400, 1200, 24)
    command = np.repeat(np.arange(24) % 2 * 30.0, durations)
    ramp_length = rng.integers(3, 12)
    values = lfilter(np.ones(ramp_length) / ramp_length, 1, command) + rng.normal(
        0, 0.4, len(command)
    )
    return add_final_spike(values, 6, quiet_from=durations[:10].sum(), max_false_alarms=2)


@register_scenario
def make_inrush_current(rng):
    """Each start of a pump overshoots threefold, and decays within a few samples."""
    durations = rng.integers(300, 900, 24)
    command = np.repeat(np.arange(24) % 2 * 10.0, durations)
    inrush = lfilter([2], [1, -0.5], np.diff(command, prepend=0).clip(0))
    values = command + inrush + rng.normal(0, 0.2, len(command))
    return add_final_spike(values, 3, quiet_from=durations[:10].sum(), max_false_alarms=2)


@register_scenario
def make_thermostat_cycle(rng):
    """A freezer cools and warms between two limits. The fault is a door left open."""
    lengths = np.c_[rng.integers(25, 35, 150), rng.integers(50, 70, 150)].ravel()
    knots = np.r_[0, lengths.cumsum()]
    values = np.interp(np.arange(knots[-1]), knots, -18.0 - 4 * (np.arange(len(knots)) % 2))
    start = knots[-3]
    values[start:] = -18 + 0.15 * np.arange(len(values) - start)
    values += rng.normal(0, 0.05, len(values))
    return Scenario(values.round(1), [Fault(start, 40, 200)], quiet_from=1500, max_false_alarms=2)


@register_scenario
def make_set_point_tracking(rng):
    """Pressure follows a set point that changes rarely. In the fault it does not follow."""
    durations = rng.integers(500, 1500, 14)
    set_point = np.repeat(rng.permutation(np.arange(14.0)) + 20, durations)
    start = durations[:-1].sum()
    followed = np.where(np.arange(len(set_point)) < start, set_point, set_point[start - 1])
    values = np.c_[set_point, apply_lag(followed, 2) + rng.normal(0, 0.05, len(set_point))]
    return Scenario(
        values, [Fault(start, 30, durations[-1])], durations[:3].sum(), params={"context": [0]}
    )


@register_scenario
def make_heating_by_weather(rng):
    """Heat demand follows the outdoor temperature into a cold spell. The fault is a 10% excess."""
    outdoor = (
        8 + 4 * generate_ar1(rng, 9000, 0.995) - 25 * np.clip((np.arange(9000) - 7000) / 200, 0, 1)
    )
    demand = 60 - 2 * outdoor + rng.normal(0, 0.5, 9000)
    demand[8500:] *= 1.1
    return Scenario(np.c_[outdoor, demand], [Fault(8500, 5, 500)], params={"context": [0]})


@register_scenario
def make_solar_inverter(rng):
    """Output is exactly zero at night. The fault is a day without output."""
    period = rng.choice([288, 1440])
    seconds = np.arange(12 * period) * DAY_SECONDS / period
    sun = np.clip(-np.cos(2 * np.pi * seconds / DAY_SECONDS), 0, None)
    values = 100 * sun * rng.normal(1, 0.02, len(sun))
    values[11 * period :] = 0
    fault = Fault(int(11.25 * period), period // 6, period)
    return Scenario(values, [fault], quiet_from=4 * period, max_false_alarms=2, seconds=seconds)


@register_scenario
def make_filter_backwash(rng):
    """Pressure rises and resets at a fixed period, with no times. One reset is omitted."""
    period = rng.integers(300, 3000)
    rows = np.arange(10 * period)
    values = 1 + np.where(rows < 8 * period, rows % period, rows - 8 * period) / period
    fault = Fault(9 * period, period // 50 + 5, period)
    return Scenario(values + rng.normal(0, 0.01, len(rows)), [fault], quiet_from=4 * period + 300)


@register_scenario
def make_press_cycle(rng):
    """A press repeats one force profile. The fault is a cycle with a lower, wider peak."""
    period = rng.integers(60, 200)
    phase = np.arange(60 * period) % period / period
    start = 58 * period
    is_faulty = np.arange(len(phase)) // period == 58
    values = np.where(is_faulty, 70, 100) * np.exp(
        -(((phase - 0.5) / np.where(is_faulty, 0.16, 0.1)) ** 2)
    )
    return Scenario(
        values + rng.normal(size=len(values)), [Fault(start, period, period)], 8 * period
    )


@register_scenario
def make_dropped_packets(rng):
    """A radio loses 2% of the samples of a vibration, and sometimes a run of them."""
    values = 50 * np.sin(2 * np.pi * np.arange(12_000) / rng.uniform(20, 90)) + rng.normal(
        size=12_000
    )
    is_lost = rng.random(12_000) < 0.02
    for start in rng.integers(3000, 11_000, 5):
        is_lost[start : start + rng.integers(3, 60)] = True
    is_lost[-100:] = False
    return add_final_spike(np.where(is_lost, np.nan, values), 25, max_false_alarms=2)


@register_scenario
def make_frozen_among_many(rng):
    """One of 24 wandering channels repeats its last value."""
    values = np.column_stack([generate_ar1(rng, 5000, 0.99) for _ in range(24)])
    values[4500:, 7] = values[4499, 7]
    return Scenario(values, [Fault(4500, 40, 500)], quiet_from=1500, max_false_alarms=2)


@register_scenario
def make_hundred_spikes(rng):
    starts = 2000 + rng.integers(110, 400, 100).cumsum()
    values = rng.normal(size=starts[-1] + 100)
    values[starts] += 12
    return Scenario(values, [Fault(start) for start in starts], quiet_from=1000)


@register_scenario
def make_interpolated_history(rng):
    """A historian stores a wandering value every few minutes, and interpolates between."""
    knots = rng.integers(10, 60, 400).cumsum()
    values = np.interp(np.arange(knots[-1]), knots, generate_ar1(rng, 400, 0.95))
    return add_final_spike(values, 3, quiet_from=1000, max_false_alarms=4)


def find_failure(name, seed):
    """Return the reason for failure, or None if the run passes."""
    scenario = SCENARIOS[name](np.random.default_rng(seed))
    times = None
    if scenario.seconds is not None:
        times = START_TIME + (1000 * scenario.seconds).astype("timedelta64[ms]")
    results = StreamRRCF(seed=seed, **scenario.params).process_many(scenario.values, t=times)
    is_normal = np.arange(len(scenario.values)) >= scenario.quiet_from
    for start, max_delay, duration in scenario.faults:
        if not results.alarm[start : start + max_delay + 1].any():
            return f"no alarm in rows {start} to {start + max_delay}"
        is_normal[start : start + duration + RECOVERY_ROWS] = False
    if (false_count := results.alarm[is_normal].sum()) > scenario.max_false_alarms:
        return f"{false_count} false alarms, limit {scenario.max_false_alarms}"
    if (anomalous_fraction := results.is_anomaly[is_normal].mean()) > 0.01:
        return f"{anomalous_fraction:.1%} of normal rows are anomalous"
    return None
