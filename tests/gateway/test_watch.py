"""The input and output of `watch` on standard input."""

import argparse
import json
import logging
import math
import re
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from streamrrcf import Fleet, StreamRRCF
from streamrrcf.cli import main
from streamrrcf.cli.broker_options import PASSWORD_VARIABLE, read_login
from streamrrcf.cli.config_file import read_config_file
from streamrrcf.cli.watch import add_arguments
from streamrrcf.gateway.counters import Counters
from streamrrcf.io.options import MAX_MESSAGE_BYTES
from tests.gateway_helpers import (
    FLOW,
    SMALL_OPTIONS,
    SMALL_PARAMS,
    SPIKE_INDEX,
    compute_scores,
    get_field,
)
from tests.markdown_blocks import ROOT, read_blocks

LEVEL = np.random.default_rng(1).normal(5, 1, len(FLOW)).round(3).tolist()
START_TIME = datetime(2025, 3, 1, tzinfo=timezone(timedelta(hours=1)))
TIMES = [START_TIME + timedelta(minutes=index) for index in range(len(FLOW))]


def format_lines(template, rows=slice(None)):
    """Substitute the time, flow and level of each row for %(t)s, %(f)s and %(l)s."""
    values = list(zip(TIMES, FLOW, LEVEL, strict=True))[rows]
    return "".join(template % {"t": t.isoformat(), "f": f, "l": v} + "\n" for t, f, v in values)


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    add_arguments(parser)
    return parser.parse_args(arguments)


def test_results_match_the_detector_with_message_times(run_watch):
    records, log = run_watch(format_lines('{"time": "%(t)s", "flow": %(f)s, "level": %(l)s}'))
    detector = StreamRRCF(**SMALL_PARAMS)
    for t, flow, level, actual in zip(TIMES, FLOW, LEVEL, records, strict=True):
        explanations = []
        result = detector.process_one({"flow": flow, "level": level}, explanations.append, t=t)
        expected = {"key": None, "time": t.isoformat(), "sample": detector.n_seen}
        expected |= result._asdict()
        if math.isinf(result.threshold):
            expected["threshold"] = None
        for explanation in explanations:
            expected["id"] = detector.get_incidents()[-1].id
            expected["explanation"] = {name: item._asdict() for name, item in explanation.items()}
        assert actual == expected
    alarms = [record for record in records if record["alarm"]]
    assert alarms
    assert f"900 scored, {len(alarms)} alarms, 0 rejected" in log
    text = "time,flow,level\n" + format_lines("%(t)s,%(f)s,%(l)s")
    assert run_watch(text, "--alarms-only")[0] == alarms


def test_incidents_are_written_on_opening_and_closing_across_a_restart(run_watch, tmp_path):
    options, records = ("--incidents", "--state", tmp_path / "state"), []
    for rows in slice(SPIKE_INDEX + 5), slice(SPIKE_INDEX + 5, None):
        records += run_watch("time,flow\n" + format_lines("%(t)s,%(f)s", rows), *options)[0]
    (incident,) = StreamRRCF(**SMALL_PARAMS).process_many({"flow": FLOW}, t=TIMES).incidents
    time_text = TIMES[SPIKE_INDEX].isoformat()
    assert get_field(records, "event") == ["open", "close"]
    assert records[1] == {
        "event": "close",
        "key": None,
        **incident._asdict(),
        "channels": ["flow"],
        "start_time": time_text,
        "end_time": incident.end_time.isoformat(),
    }


def test_maintenance_samples_of_the_listed_device_are_skipped(run_watch, tmp_path):
    path = tmp_path / "maintenance.csv"
    path.write_text(f"start,end,key\n{TIMES[400].isoformat()},{TIMES[499].isoformat()},a\n")
    text = "time,unit,flow\n" + format_lines("%(t)s,a,%(f)s\n%(t)s,b,%(f)s")
    records, _ = run_watch(text, "--key-column=unit", "--maintenance", path)
    skip = np.arange(len(FLOW)) // 100 == 4
    expected = StreamRRCF(**SMALL_PARAMS).process_many(FLOW, t=TIMES, skip=skip)
    assert get_field(records[0::2], "score") == expected.score.tolist()
    assert [record["key"] for record in records if record["alarm"]] == ["b"]


@pytest.mark.parametrize("key_options", [[], ["--key-column=unit"]])
def test_state_is_interchangeable_with_detect(run_watch, tmp_path, key_options):
    def format_csv(rows):
        return "time,unit,flow\n" + format_lines("%(t)s,pump,%(f)s", rows)

    def run_detect(rows):
        (tmp_path / "history.csv").write_text(format_csv(rows))
        assert main(["detect", str(tmp_path / "history.csv"), *SMALL_OPTIONS, *options]) == 0

    options = [f"--state={tmp_path / 'state'}", *key_options]
    run_detect(slice(300))
    records, _ = run_watch(format_csv(slice(300, 600)), *options)
    run_detect(slice(600, 800))
    records += run_watch(format_csv(slice(800, None)), *options)[0]
    expected = compute_scores(FLOW, t=TIMES)
    assert get_field(records, "score") == expected[300:600] + expected[800:]


def test_channel_names_in_settings_ignore_case_and_must_exist(run_watch):
    text = "flow\n" + format_lines("%(f)s")
    assert len(run_watch(text, "--alarms-only")[0]) == 1
    assert run_watch(text, "--alarms-only", "--direction", "FLOW=down")[0] == []
    assert "'flwo'" in run_watch(text, "--direction", "flwo=down", status=1)[1]


def test_invalid_messages_are_logged_and_counted_and_change_nothing(run_watch):
    causes = {
        b"{not json": "JSON",
        b'{"id": "c", "flow": 1}': "max_keys",
        b'{"id": "a", "p": 1, "q": 1, "r": 1}': "limit of 3",
        b'{"flow": 1}': "'id'",
        b"9" * 3 * MAX_MESSAGE_BYTES: "limit",
    }
    valid = (
        format_lines('{"id": "a", "flow": %(f)s}\n{"id": 7, "flow": %(l)s}').encode().split(b"\n")
    )
    text = b"\n".join([*valid[:400], *causes, *valid[400:]])
    records, log = run_watch(text, "--key-column=id", "--max-keys=2", "--max-channels=3")
    assert get_field(records, "key") == ["a", "7"] * len(FLOW)
    assert get_field(records[0::2], "score") == compute_scores(FLOW)
    assert get_field(records[1::2], "score") == compute_scores(LEVEL)
    for line_number, cause in enumerate(causes.values(), start=401):
        assert any(f"line {line_number}:" in line and cause in line for line in log.splitlines())
    assert f"{len(causes)} rejected" in log


def test_exit_status_is_1_only_if_everything_was_rejected(run_watch):
    assert "all 3 messages were rejected" in run_watch("{\n" * 3, "--format=jsonl", status=1)[1]
    assert run_watch("")[0] == []


def test_one_device_cannot_hide_the_rejections_of_others(caplog):
    counters = Counters()
    with caplog.at_level(logging.WARNING):
        for index in range(5000):
            counters.record_rejection("noisy", f"invalid value {str(index)!r}")
        counters.record_rejection("other", "invalid value 'x'")
    assert counters.rejected_count == 5001
    assert len(caplog.records) == 11
    assert "'other'" in caplog.messages[-1]


def test_unusual_times_and_values_survive_the_journal(run_watch, tmp_path):
    messages = [
        {"time": 10**30, "flow": 1},
        {"time": 5, "flow": 10**30},
        {"time": 1e999, "flow": 2},
    ]
    messages += [{"\ud800": 1, "flow": math.nan}, {"time": "\ud800", "flow": 1}, {"time": [10**30]}]
    records, _ = run_watch("\n".join(map(json.dumps, messages)), "--state", tmp_path / "state")
    with Fleet(tmp_path / "state") as fleet:
        assert fleet.detector("").n_seen == len(records) > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--topic", "a"], "needs --broker"),
        (["--broker", "127.0.0.1"], "--topic"),
        (["--broker", "mqtt://ann:hunter2@127.0.0.1", "--topic", "a"], "--password-file"),
        (["--broker", "http://127.0.0.1", "--topic", "a"], "mqtt://"),
        (["--checkpoint-interval", "nan"], "--checkpoint-interval"),
        (["--metrics-port", "70000"], "--metrics-port"),
    ],
)
def test_invalid_options_name_their_cause(run_watch, options, cause):
    log = run_watch("", *options, status=1)[1]
    assert cause in log
    assert "hunter2" not in log


def test_password_needs_tls_loopback_or_an_explicit_scheme(monkeypatch):
    def read_broker_login(address):  # this only parses options, and opens no connection
        return read_login(parse_arguments(["--topic=a", "--username=gw", "--broker", address]))

    monkeypatch.setenv(PASSWORD_VARIABLE, "s3cret")
    with pytest.raises(ValueError, match="unencrypted"):
        read_broker_login("broker.invalid")
    for address in "mqtt://broker.invalid", "localhost", "127.0.0.1:1883", "[::1]":
        assert read_broker_login(address).password == "s3cret"


def test_documented_systemd_unit_and_config_file_are_valid(tmp_path):
    (unit,) = read_blocks(ROOT / "docs" / "gateway.md", "ini")
    (command,) = re.findall(r"^ExecStart=\S+ watch (.*)", unit.text.replace("\\\n", ""), re.M)
    assert parse_arguments(command.split()).state == "${STATE_DIRECTORY}"
    (config,) = read_blocks(ROOT / "docs" / "gateway.md", "toml")
    (tmp_path / "settings.toml").write_text(config.text)
    params, device_params = read_config_file(tmp_path / "settings.toml")
    assert (list(params), len(device_params)) == (["quiet_period"], 2)
