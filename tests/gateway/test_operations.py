"""Journal, backpressure, settings, control commands and metrics, on standard input."""

import json
import subprocess
import sys
import urllib.request

import psutil
import pytest

from benchmarks.gateway_harness import find_free_port, wait_until
from streamrrcf import Fleet, StreamRRCF
from streamrrcf.cli import main
from tests.gateway_helpers import (
    FLOW,
    SMALL_OPTIONS,
    SMALL_PARAMS,
    SPIKE_INDEX,
    compute_scores,
    get_field,
    requires_linux,
    start_watch,
)
from tests.markdown_blocks import ROOT


def create_lines(keys, values):
    return [json.dumps({"id": key, "flow": x}) for x in values for key in keys]


def get_statuses(directory, capsys):
    capsys.readouterr()
    assert main(["status", str(directory), "--json"]) == 0
    return {item["key"]: item for item in map(json.loads, capsys.readouterr().out.splitlines())}


@pytest.fixture
def options(tmp_path):
    return "--state", tmp_path / "state", "--key-column=id"


@requires_linux
def test_sigkill_loses_no_scored_sample(options, run_watch):
    with start_watch(*options) as first:
        first.send_lines(create_lines("ab", FLOW[:300]))
        first.wait_for_records(600)
    records, log = run_watch("\n".join(create_lines("ab", FLOW[300:])), *options)
    assert "replayed 600 samples" in log
    scores = {(r["key"], r["sample"]): r["score"] for r in first.records + records}
    assert list(scores.values())[0::2] == list(scores.values())[1::2] == compute_scores(FLOW)


@requires_linux
def test_alarm_is_delivered_after_its_write_failed(options, run_watch):
    with start_watch(*options, "--alarms-only") as watch:
        watch.close_output()
        watch.send_lines(create_lines("a", FLOW[: SPIKE_INDEX + 1]))
        assert watch.wait_for_exit() == 141
    Fleet(options[1]).close()  # another user of the directory must not drop the alarm
    (alarm,), _ = run_watch("", *options, "--alarms-only")
    assert (alarm["sample"], alarm["id"]) == (SPIKE_INDEX + 1, 0)
    assert run_watch("", *options)[0] == []


@requires_linux
def test_sigterm_checkpoints_all_workers(options, run_watch):
    with start_watch(*options, "--jobs=2") as watch:
        watch.send_lines(create_lines("ab", FLOW[:300]))
        watch.wait_for_records(600)
        assert "in use by another process" in run_watch("", *options, status=1)[1]
        (worker,) = psutil.Process(watch.pid).children()
        worker.terminate()  # as systemd does
        assert watch.terminate() == 0
        assert not worker.is_running()
    assert not list(options[1].glob("journal/*"))
    records, log = run_watch("\n".join(create_lines("ab", FLOW[300:])), *options)
    assert "resuming 2" in log
    assert get_field(watch.records + records, "score")[1::2] == compute_scores(FLOW)


@requires_linux
@pytest.mark.parametrize("budget", ["1K", "1G"])
def test_full_disk_pauses_the_input_and_rejects_nothing(options, budget):
    with start_watch(*options, "--memory-budget", budget) as watch:
        watch.send_lines(create_lines("abc", FLOW[:100]))
        watch.wait_for_records(300)
        watch.limit_file_size(100)
        watch.send_lines(create_lines("abc", FLOW[100:200]))
        watch.wait_for_log("input is paused")
        assert len(watch.records) == 300
        watch.limit_file_size(None)
        watch.wait_for_records(600)
        watch.limit_file_size(100)
        watch.send_lines(create_lines("a", [1.0]))
        watch.wait_for_log("input is paused", count=2)
        assert watch.terminate() == 1
    assert get_field(watch.records, "score")[2::3] == compute_scores(FLOW[:200])
    assert ", 0 rejected" in watch.log
    with Fleet(options[1]) as fleet:
        assert [fleet.detector(key).n_seen for key in "abc"] == [200] * 3


@requires_linux
def test_failed_checkpoint_is_retried_while_scoring_continues(options):
    with start_watch(*options, "--checkpoint-interval=0.05") as watch:
        watch.wait_for_log("reading standard input")
        watch.limit_file_size(2000)  # enough for the journal, but not for the index
        watch.send_lines(create_lines("a", [1.0]))
        watch.wait_for_log("checkpoint failed")
        watch.send_lines(create_lines("a", [2.0]))
        watch.wait_for_records(2)
        watch.limit_file_size(None)
        watch.wait_for_log("checkpoint written")


@requires_linux
def test_sigterm_ends_a_real_process_whose_reader_has_stalled(tmp_path):
    (tmp_path / "input").write_text("1\n" * 3000)
    code = (
        "import sys, streamrrcf.cli, streamrrcf.gateway.service as service;"
        "service.SHUTDOWN_TIMEOUT_SECONDS = 0.1; sys.exit(streamrrcf.cli.main())"
    )
    command = [sys.executable, "-c", code, "watch", *SMALL_OPTIONS, "--state", tmp_path / "state"]
    with (
        (tmp_path / "input").open() as file,
        subprocess.Popen(command, cwd=ROOT, stdin=file, stdout=subprocess.PIPE) as process,
    ):
        first_line = process.stdout.readline()
        process.terminate()
        assert process.wait(120) == 0
        records = [json.loads(line) for line in [first_line, *process.stdout]]
    assert len(records) < 3000
    with start_watch("--state", tmp_path / "state") as watch:
        watch.close_input()
        assert watch.wait_for_exit() == 0
    assert set(get_field(records + watch.records, "sample")) == set(range(1, 3001))


def test_restart_applies_changed_mutable_settings(options, run_watch):
    run_watch("\n".join(create_lines("a", FLOW[:300])), *options)
    records, log = run_watch("\n".join(create_lines("a", FLOW[300:])), *options, "--threshold=0.9")
    assert "changed threshold from 'auto' to 0.9" in log
    assert (records[0]["sample"], records[0]["threshold"]) == (301, 0.9)
    assert "seed=0, not 5" in run_watch("", *options, "--seed=5", status=1)[1]


def test_config_file_sets_parameters_by_key_and_pattern(options, run_watch, tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(
        '\ufeffthreshold = 0.9\nquiet-period = "10min"\n'
        '[devices."fan/+"]\nthreshold = 0.8\naccept_after = "none"\n'
        '[devices."fan/2"]\nmin_deviation = { flow = 100 }\n',
        "utf-8",
    )
    lines = create_lines(["pump", "fan/1", "fan/2"], FLOW[:460])
    records, _ = run_watch("\n".join(lines), *options, "--config", path)
    assert get_field(records[-3:], "threshold") == [0.9, 0.8, 0.8]
    assert "fan/1" in (alarm_keys := [record["key"] for record in records if record["alarm"]])
    assert "fan/2" not in alarm_keys
    with Fleet(options[1]) as fleet:
        detector = fleet.detector("fan/1")
        assert (detector.quiet_period.total_seconds(), detector.accept_after) == (600, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("threshold = ", "settings.toml: Invalid value"),
        ("[devices.pump]\ntreshold = 0.8", "'treshold' in [devices.'pump']"),
        ('["plant/+"]\nthreshold = 0.8', '[devices."KEY"]'),
        ("[devices]\nthreshold = 0.8", "its own table"),
        ('[devices.pump]\ndirection = "left"', "direction in [devices.'pump']"),
    ],
)
def test_invalid_config_file_names_the_cause(run_watch, tmp_path, text, cause):
    (tmp_path / "settings.toml").write_text(text)
    assert cause in run_watch("", "--config", tmp_path / "settings.toml", status=1)[1]


@requires_linux
@pytest.mark.parametrize("is_running", [True, False])
def test_status_dismiss_and_remove_work_with_and_without_watch(options, capsys, is_running):
    directory = str(options[1])
    with start_watch(*options) as watch:
        watch.send_lines(create_lines("abc", FLOW[: SPIKE_INDEX + 1]))
        watch.wait_for_records(3 * SPIKE_INDEX + 3)
        if not is_running:
            watch.kill()
        status = get_statuses(directory, capsys)["a"]
        assert (status["sample_count"], status["is_ready"]) == (SPIKE_INDEX + 1, True)
        assert get_field(status["open_incidents"], "id") == [0]
        assert main(["status", directory]) == 0
        assert capsys.readouterr().out.splitlines()[1].split()[:6] == [
            *("a", "451", "-", "yes", "0:", "flow")
        ]
        assert main(["dismiss", directory, "a", "0"]) == main(["remove", directory, "c"]) == 0
        assert main(["dismiss", directory, "a", "99"]) == main(["remove", directory, "c"]) == 1
        assert "there is no device with the key 'c'" in capsys.readouterr().err
        assert watch.is_running == is_running
    # After SIGKILL, the commands are recovered from the journal.
    with Fleet(directory) as fleet:
        assert sorted(fleet) == ["a", "b"]
        values = [x for x in [*FLOW[500:], FLOW[SPIKE_INDEX]] for _ in "ab"]
        results = fleet.process_many(["a", "b"] * 401, {"flow": values})
        assert results.alarm[-2:].tolist() == [False, True]


def test_commands_accept_a_state_file_and_create_no_directory(tmp_path, capsys):
    path, detector = tmp_path / "pump.npz", StreamRRCF(**SMALL_PARAMS)
    detector.process_many(FLOW[: SPIKE_INDEX + 1])
    detector.save(path)
    assert len(get_statuses(path, capsys)[""]["open_incidents"]) == 1
    assert main(["dismiss", str(path), "", "0"]) == 0
    assert get_statuses(path, capsys)[""]["open_incidents"] == []
    assert main(["status", str(tmp_path / "missing")]) == 1
    assert "not a state directory" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


@requires_linux
def test_metrics_are_served_on_loopback_with_bounded_series(options):
    def fetch_metrics():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
            lines = response.read().decode().splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    port = find_free_port()
    with start_watch(*options, "--metrics-port", port) as watch:
        watch.wait_for_log("serving metrics")
        connections = psutil.Process(watch.pid).net_connections()
        assert [item.laddr.ip for item in connections if item.status == "LISTEN"] == ["127.0.0.1"]
        initial_names = set(fetch_metrics())
        watch.send_lines([*create_lines("ab", FLOW[:460]), "{"])
        watch.wait_for_log("rejected line")
        wait_until(lambda: fetch_metrics()["streamrrcf_messages_scored_total"] == 920)
        watch.wait_for_records(920)
        metrics = fetch_metrics()
    assert set(metrics) == initial_names
    assert metrics["streamrrcf_messages_rejected_total"] == 1
    assert metrics["streamrrcf_devices"] == metrics["streamrrcf_alarms_total"] == 2
    assert sum(value for name, value in metrics.items() if "incidents_total" in name) == 2
