"""Score a file of sensor readings. Writes CSV to standard output: one row for each of its rows, or
with --incidents one for each incident."""

import argparse
import contextlib
import functools
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from streamrrcf.cli.console import show_progress, write_results
from streamrrcf.cli.detect_output import (
    ScoredBatch,
    format_incidents,
    format_result_header,
    format_result_rows,
)
from streamrrcf.cli.detector_options import add_detector_options, get_detector_params
from streamrrcf.cli.input_file import (
    TimeOrderCheck,
    add_file_argument,
    compute_interval_mask,
    get_file_title,
    open_sensor_file,
    read_file_intervals,
    read_maintenance,
)
from streamrrcf.cli.input_options import add_input_options, get_input_options
from streamrrcf.cli.memory_options import add_memory_option
from streamrrcf.cli.plot_options import add_plot_option, check_parent_directory, prepare_figure
from streamrrcf.cli.scorers import FleetScorer, Scorer
from streamrrcf.core.intervals import Intervals
from streamrrcf.io.batches import reverse_on_disk
from streamrrcf.io.file_reader import SensorFile
from streamrrcf.io.options import format_names
from streamrrcf.io.prefetch import prefetch_items
from streamrrcf.pipeline.config import DetectorConfig
lazy from streamrrcf.cli.run_recorder import RunRecorder

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_argument(parser)
    parser.add_argument("--incidents", action="store_true", help="write one row for each incident")
    parser.add_argument(
        "--state",
        type=Path,
        metavar="PATH",
        help="resume from this saved state if it exists, and save to it at the end: "
        "a file, or a directory if the input has keys",
    )
    add_memory_option(parser)
    add_plot_option(parser)
    parser.add_argument("--plot-key", metavar="KEY", help="the key to draw (default: the first)")
    parser.add_argument(
        "--plot-incident", type=int, metavar="ID", help="draw this incident instead of the run"
    )
    parser.add_argument(
        "--faults", type=Path, metavar="FILE", help="a fault log to shade, as for evaluate"
    )
    add_input_options(parser)
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    params, options = get_detector_params(args), get_input_options(args)
    if args.state:
        check_parent_directory("--state", args.state)
    if not (args.state and args.state.exists()):
        DetectorConfig(**params)  # fails before a long file is read
    if args.plot:
        prepare_figure(args.plot)
    elif args.plot_key is not None or args.plot_incident is not None or args.faults:
        raise ValueError("--plot-key, --plot-incident and --faults need --plot")
    with open_sensor_file(args.file, options) as file:
        maintenance = read_maintenance(args.maintenance, file)
        if file.key_columns or (args.state and args.state.is_dir()):
            scorer: Scorer = FleetScorer(
                file.channels, params, args.state, [*file.keys], args.memory_budget
            )
        else:
            scorer = Scorer(file.channels, params, args.state)
        with contextlib.closing(scorer):
            _write_output(file, scorer, maintenance, args)
            scorer.save()
    return 0


def _write_output(
    file: SensorFile, scorer: Scorer, maintenance: Intervals, args: argparse.Namespace
) -> None:
    scored_batches = _score_file(file, scorer, maintenance, args.plot_incident is not None)
    if args.plot:
        key = _select_plot_key(file, args.plot_key)
        faults = read_file_intervals(args.faults, file).select_key(key)
        scored_batches = _draw_batches(scored_batches, file, scorer, key, faults, args)
    if args.incidents:
        for _ in scored_batches:
            pass
        write_results(format_incidents(scorer.incidents, bool(file.key_columns)))
        return
    write_results(format_result_header(file.copied_columns))
    format_rows = functools.partial(format_result_rows, scorer, -1 if file.is_newest_first else 1)
    with ThreadPoolExecutor(1) as executor:  # formats one batch while the next is scored
        chunks = executor.map(format_rows, scored_batches, buffersize=1)
        if file.is_newest_first:
            chunks = reverse_on_disk(chunks)
        for chunk in chunks:
            write_results(chunk)
    if silence_count := sum(incident.kind == "silence" for incident in scorer.incidents.values()):
        logger.info("silence incidents: %d (see --incidents)", silence_count)


def _score_file(
    file: SensorFile, scorer: Scorer, maintenance: Intervals, record_expected: bool
) -> Iterator[ScoredBatch]:
    order_check = TimeOrderCheck(file)
    row_count = old_row_count = alarm_count = ready_count = 0
    with show_progress("scoring", file.row_count, " rows") as set_progress:
        for batch in prefetch_items(file.read_batches()):
            order_check.add_batch(batch)
            if (is_old := batch.times <= scorer.last_times[batch.key_codes]).any():
                old_row_count += int(is_old.sum())
                batch = batch.take_rows(np.flatnonzero(~is_old))
            if len(batch.lines):
                skip = compute_interval_mask(maintenance, batch, file)
                results, explanations = scorer.score_batch(batch, skip, record_expected)
                yield batch, results, explanations
                row_count += len(batch.lines)
                alarm_count += len(explanations)
                ready_count += int(results.ready.sum())
            set_progress(row_count + old_row_count)
    scorer.record_open_incidents(order_check.end_time)
    order_check.log_warnings()
    if old_row_count:
        logger.warning("skipped %d rows at or before the saved state's last time", old_row_count)
    if row_count and not ready_count:
        logger.warning("warm-up never ended, so nothing could be flagged (see --warm-up)")
    logger.info("rows: %s, alarms: %s", f"{row_count:,}", f"{alarm_count:,}")


def _select_plot_key(file: SensorFile, requested_key: str | None) -> str:
    key = next(iter(file.keys)) if requested_key is None else requested_key
    if key not in file.keys:
        raise ValueError(f"--plot-key: there is no key {key!r} among {format_names(file.keys)}")
    if len(file.keys) > 1:
        logger.info("drawing %r; --plot-key selects another key", key)
    return key


def _draw_batches(
    scored_batches: Iterator[ScoredBatch],
    file: SensorFile,
    scorer: Scorer,
    key: str,
    faults: Intervals,
    args: argparse.Namespace,
) -> Iterator[ScoredBatch]:
    """Pass the batches through, and save the figure of `key` after the last one."""
    key_code = file.keys[key]
    recorder = RunRecorder(file.channels, scorer.sample_counts[key_code], args.plot_incident)

    def record_incidents() -> None:
        for (incident_key, _), incident in scorer.incidents.items():
            if incident_key == key:
                recorder.record_incident(incident)

    for batch, results, explanations in scored_batches:
        record_incidents()
        if len(rows := np.flatnonzero(batch.key_codes == key_code)):
            recorder.add_rows(batch.values, batch.get_times(), results, rows)
        yield batch, results, explanations
    record_incidents()
    title = get_file_title(args.file) + (f": {key}" if key else "")
    recorder.save(args.plot, title, faults)
