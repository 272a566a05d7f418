"""Compare the alarms on a file with its known faults, which a label column or a fault log gives.
Prints the faults found, their delays and the false alarms, also for other thresholds."""

import argparse
import dataclasses
import logging
from pathlib import Path

import numpy as np

from streamrrcf._typing import BoolArray
from streamrrcf.cli.console import write_results
from streamrrcf.cli.detector_options import add_detector_options, get_detector_params
from streamrrcf.cli.input_file import (
    TimeOrderCheck,
    add_file_argument,
    get_file_title,
    open_sensor_file,
    read_file_intervals,
    read_maintenance,
)
from streamrrcf.cli.input_options import add_input_options, get_input_options
from streamrrcf.cli.plot_options import add_plot_option, prepare_figure
from streamrrcf.core.intervals import Intervals
from streamrrcf.evaluation import Evaluation, evaluate
from streamrrcf.evaluation.labels import interpolate_missing
from streamrrcf.io.arrays import parse_numbers
from streamrrcf.io.batches import Batch, concatenate_batches
from streamrrcf.io.file_reader import SensorFile
from streamrrcf.io.options import match_name
from streamrrcf.metrics import DEFAULT_ROWS_AFTER, DEFAULT_ROWS_BEFORE
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.samples.column_roles import LABEL_NAME
lazy from streamrrcf.cli.run_recorder import RunRecorder

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_argument(parser)
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument(
        "--label-column",
        metavar="NAME",
        help="positive or true in the rows of a fault (default: a column named like a label)",
    )
    labels.add_argument(
        "--faults",
        type=Path,
        metavar="FILE",
        help="a fault log: CSV of start, end and an optional key (row indices without times)",
    )
    parser.add_argument(
        "--thresholds",
        type=_parse_thresholds,
        metavar="A,B",
        help="the thresholds of the table (default: chosen from the scores)",
    )
    for side, default in (("before", DEFAULT_ROWS_BEFORE), ("after", DEFAULT_ROWS_AFTER)):
        parser.add_argument(
            f"--rows-{side}",
            type=int,
            default=default,
            metavar="N",
            help=f"an alarm this many rows {side} a fault still detects it (default: {default})",
        )
    add_plot_option(parser)
    add_input_options(parser)
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    params, options = get_detector_params(args), get_input_options(args)
    DetectorConfig(**params)  # fails before a long file is read
    if args.plot:
        prepare_figure(args.plot)
    if args.label_column:
        options = dataclasses.replace(options, keep=[*options.keep, args.label_column])
    with open_sensor_file(args.file, options) as file:
        maintenance = read_maintenance(args.maintenance, file)
        faults = read_file_intervals(args.faults, file)
        label_column = None if args.faults else _find_label_column(file, args.label_column)
        file.copied_columns = [label_column] if label_column else []
        table = concatenate_batches(list(file.read_batches()))
    order_check = TimeOrderCheck(file)
    order_check.add_batch(table)
    order_check.log_warnings()
    rows_by_key = np.split(
        table.key_codes.argsort(kind="stable"), np.bincount(table.key_codes).cumsum()
    )
    for key, rows in zip(file.keys, rows_by_key, strict=False):
        batch = table.take_rows(rows)
        labels: BoolArray | Intervals = faults.select_key(key)
        if label_column:
            labels = parse_numbers(batch.copied[label_column], file.columns[label_column]) > 0
        report = evaluate(
            batch.values,
            labels,
            t=batch.get_times(),
            skip=maintenance.select_key(key).compute_mask(batch.get_times()),
            thresholds=args.thresholds,
            rows_before=args.rows_before,
            rows_after=args.rows_after,
            **params,
        )
        heading = "\n" * bool(file.keys[key]) + f"key {key!r}\n" * bool(file.key_columns)
        write_results(f"{heading}{report}\n\n{report.format_thresholds()}\n".encode())
        if args.plot and file.keys[key] == 0:
            _save_plot(batch, report, args.plot, get_file_title(args.file) + f": {key}" * bool(key))
    return 0


def _save_plot(batch: Batch, report: Evaluation, path: Path, title: str) -> None:
    recorder, rows = RunRecorder(list(batch.values)), np.arange(len(batch.lines))
    for incident in report.results.incidents:
        recorder.record_incident(incident)
    recorder.add_rows(batch.values, batch.get_times(), report.results, rows)
    times = rows if np.isnan(batch.times).all() else interpolate_missing(batch.times)
    faults = [sorted(times[[event.start, event.end]]) for event in report.events]
    recorder.save(path, title, Intervals(faults))


def _find_label_column(file: SensorFile, requested_name: str | None) -> str:
    names = [name for name in file.columns if LABEL_NAME.fullmatch(name)]
    names.sort(key=lambda name: "change" in name.lower())  # change points only mark the edges
    name = match_name(requested_name, file.columns) if requested_name else next(iter(names), None)
    if not name:
        raise ValueError(
            "no column is named like a label: pass --label-column NAME or --faults FILE"
        )
    column = file.columns[name]
    for kind in {"text", "malformed", "date", "clock"} & column.examples.keys():
        raise ValueError(
            f"{column.format_example(kind)} is not a label: expected a number, true or false"
        )
    logger.info("labels: %r", name)
    return name


def _parse_thresholds(text: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected numbers such as 0.6,0.7, got {text!r}"
        ) from None
