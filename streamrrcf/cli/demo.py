"""Run the detector on two months of a real pipeline's water flow. Needs no network."""

import argparse
import logging
from datetime import datetime
from typing import NamedTuple

lazy from river.datasets import WaterFlow

from streamrrcf.cli.detector_options import add_detector_options, get_detector_params
from streamrrcf.cli.plot_options import add_plot_option, prepare_figure, save_figure
from streamrrcf.evaluation import Evaluation, evaluate
lazy from streamrrcf import plot

logger = logging.getLogger(__name__)


class Fault(NamedTuple):
    start: datetime
    end: datetime
    cause: str


# river describes three drops and one peak without dating them, so these hours are model-labelled:
# the runs of values below 96 l/s, and the highest value. The detector never sees them.
FAULTS = [
    Fault(datetime.fromisoformat(start), datetime.fromisoformat(end), cause)
    for start, end, cause in (
        ("2022-03-24 09:00", "2022-03-25 01:00", "water loss or maintenance"),
        ("2022-03-29 08:00", "2022-03-29 20:00", "water loss or maintenance"),
        ("2022-04-03 06:00", "2022-04-03 06:00", "pumping peak"),
        ("2022-04-27 15:00", "2022-04-28 06:00", "water loss or maintenance"),
    )
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_plot_option(parser)
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.plot:
        prepare_figure(args.plot)
    rows = list(WaterFlow())
    times = [x["Time"].replace(tzinfo=None) for x, _ in rows]
    series = {"time": times, "flow": [flow for _, flow in rows]}
    fault_log = [(fault.start, fault.end) for fault in FAULTS]
    report = evaluate(series, fault_log, **get_detector_params(args))

    print(
        f"Water flow in a pipeline: {len(rows):,} hourly samples in l/s, "
        f"{times[0]:%Y-%m-%d} to {times[-1]:%Y-%m-%d}\n"
        "(river's WaterFlow data set, donated by Tecnojest s.r.l.)\n\n"
        f"Incidents found: {len(report.results.incidents)}"
    )
    for incident in report.results.incidents:
        print(f"  {incident}")
    print(f"\nKnown faults, which the detector never sees: {len(FAULTS)}")
    for fault in FAULTS:
        print(
            f"  {fault.start:%Y-%m-%d %H:%M} to {fault.end:%m-%d %H:%M}  {fault.cause:<27}"
            + _describe_outcome(fault, times, report)
        )
    print(f"\nAlarms outside the known faults: {report.false_alarm_count}")
    if args.plot:
        title = "Water flow in a pipeline (l/s)"
        figure = plot.draw_results(series, report.results, faults=fault_log, title=title)
        save_figure(figure, args.plot)
        logger.info("wrote %s", args.plot)
    return 0


def _describe_outcome(fault: Fault, times: list[datetime], report: Evaluation) -> str:
    for event in report.events:
        if times[event.start] <= fault.end and fault.start <= times[event.end]:
            if event.alarm is None:
                is_anomalous = report.results.is_anomaly[event.start : event.end + 1].any()
                return "in an incident that was already open" if is_anomalous else "missed"
            hours = (times[event.alarm] - fault.start).total_seconds() / 3600
            if not hours:
                return "alarm at its start"
            return f"alarm {abs(hours):g} h {'after' if hours > 0 else 'before'} its start"
    return "during warm-up"
