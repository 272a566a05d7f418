"""`streamrrcf watch` against a real mosquitto on a loopback port."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest

from benchmarks.crash_recovery import run_faults
from benchmarks.gateway_harness import find_program, publish_all, wait_until
from streamrrcf.cli import main
from streamrrcf.io.options import MAX_MESSAGE_BYTES
from tests.gateway_helpers import (
    FLOW,
    SPIKE_INDEX,
    compute_scores,
    get_field,
    requires_linux,
    start_watch,
)

pytestmark = requires_linux
each_version = pytest.mark.parametrize("version", ["5", "3.1.1"])


def publish(client, topic, payloads, **options):
    publish_all(client, [(topic, payload) for payload in payloads], **options)


def create_payloads(start, stop):
    return [json.dumps({"time": n, "flow": FLOW[n]}) for n in range(start, stop)]


def decode_messages(client):
    return [json.loads(message.payload) for message in client.messages]


@pytest.fixture
def start_gateway(broker, tmp_path):
    def start(*options, **keywords):
        state = tmp_path / "state"
        return start_watch("--broker", broker.url, "--state", state, *options, **keywords)

    return start


@each_version
def test_injected_faults_give_the_results_of_an_uninterrupted_run(broker, tmp_path, version):
    counts = run_faults(tmp_path, 13, version, seed=1)
    assert counts["sigkill"] == 4
    assert counts["(alarms)"] > 0


def test_each_topic_is_a_device_and_own_topics_are_ignored(broker):
    broker.start()
    with broker.connect_client(subscribe_to="results/#") as client:
        publish(client, "plant/old", ["1"], retain=True)
        with start_watch("--broker", broker.url, "--topic=#", "--publish=results/{key}") as watch:
            watch.wait_for_log("subscribed")
            publish(client, "plant/pump", FLOW[:200])
            publish(client, "plant/pump", ["{", "", b"\xff", b"1" * (MAX_MESSAGE_BYTES + 1)])
            publish(client, "plant/fan", FLOW[:100])
            publish(client, "plant/pump", FLOW[200:500])
            publish(client, "other", ['{"température": 1}'])
            publish(client, "/".join("d" * 200), ["1"])
            watch.wait_until(lambda: len(client.messages) >= 602)
            assert watch.terminate() == 0
    records = {}
    for message in client.messages:
        records.setdefault(message.topic, []).append(json.loads(message.payload))
    assert get_field(records["results/plant/pump"], "score") == compute_scores(FLOW[:500])
    assert get_field(records["results/plant/fan"], "score") == compute_scores(FLOW[:100])
    assert records["results/plant/pump"][SPIKE_INDEX]["explanation"]["0"]["direction"] == "up"
    assert len(records) == 4
    assert "602 scored, 1 alarms, 4 rejected" in watch.log


@each_version
def test_broker_and_gateway_restarts_deliver_each_result_once(broker, start_gateway, version):
    options = "--topic=plant/+", "--mqtt-version", version
    with start_gateway(*options) as first:
        first.wait_for_log("cannot reach")  # a gateway may boot before its broker
        broker.start()
        first.wait_for_log("subscribed")
        with broker.connect_client() as client:
            publish(client, "plant/pump", create_payloads(0, 100))
            first.wait_for_records(100)
            with first.suspend():
                publish(client, "plant/pump", create_payloads(100, 500))
                broker.stop()
        first.wait_for_log("lost the broker")
        broker.start()
        with broker.connect_client() as client:
            publish(client, "plant/pump", create_payloads(500, 700))
        first.wait_for_records(520)
        assert first.terminate() == 0
    with broker.connect_client() as client:
        publish(client, "plant/pump", create_payloads(700, 900))
    with start_gateway(*options) as second:
        second.wait_until(lambda: second.records and second.records[-1]["time"] == 899)
        assert second.terminate() == 0
    records = first.records + second.records
    assert get_field(records, "time") == list(range(900))
    assert get_field(records, "score") == compute_scores(FLOW, t=range(900))


def test_backlog_is_scored_once_despite_a_broker_restart_and_a_small_inbox(broker):
    broker.start("max_queued_messages 0")
    options = "--broker", broker.url, "--topic=plant/+", "--publish=out"
    constants = {"gateway.mqtt.subscription._MAX_INBOX_MESSAGES": 400}
    with (
        start_watch(*options, constants=constants) as watch,
        broker.connect_client(subscribe_to="out") as client,
    ):
        watch.wait_for_log("subscribed")
        with watch.suspend():
            publish(client, "plant/pump", [json.dumps({"time": n, "flow": 1}) for n in range(2000)])
        watch.wait_until(lambda: len(client.messages) > 300)
        broker.stop()
        broker.start("max_queued_messages 0")
        watch.wait_until(lambda: json.loads(client.messages[-1].payload)["time"] == 1999)
        assert watch.terminate() == 0
    actual = {(record["time"], record["sample"]) for record in decode_messages(client)}
    assert actual == {(n, n + 1) for n in range(2000)}
    assert "2,000 scored" in watch.log


def test_results_wait_for_the_broker_and_keys_are_escaped(broker):
    broker.start()
    with (
        broker.connect_client(subscribe_to="out/#") as client,
        start_watch("--broker", broker.url, "--publish=out/{key}", "--key-column=id") as watch,
    ):
        watch.wait_for_log("connected")
        broker.stop()
        watch.wait_for_log("lost the broker")
        watch.send_lines(json.dumps({"id": key, "flow": 1}) for key in ("a/b", "#", "+\0\nx"))
        broker.start()
        watch.wait_until(lambda: len(client.messages) >= 3)
        assert watch.terminate() == 0
    assert [message.topic for message in client.messages] == [
        "out/a/b",
        "out/%23",
        "out/%2B%00%0Ax",
    ]


@pytest.mark.parametrize("template", ["out/plant/pump", "out/{key}"])
def test_alarm_denied_by_an_acl_is_delivered_after_a_restart(broker, start_gateway, template):
    acl_path = broker.directory / "acl"
    acl_path.write_text("topic readwrite plant/#\ntopic read out/#\ntopic write out/plant/fan\n")
    broker.start(f"acl_file {acl_path}")
    options = "--topic=plant/+", "--publish", template, "--alarms-only"
    with broker.connect_client(subscribe_to="out/#") as client:
        with start_gateway(*options) as watch:
            watch.wait_for_log("subscribed")
            publish(client, "plant/pump", FLOW[:460])
            watch.wait_for_log("rejected a result")
            if template == "out/{key}":
                publish(client, "plant/fan", FLOW[:460])
                watch.wait_until(lambda: client.messages)
                assert client.messages.pop().topic == "out/plant/fan"
            else:
                assert watch.wait_for_exit() == 1
            watch.terminate()
        broker.stop()
        broker.start()
        with start_gateway(*options) as watch:
            watch.wait_until(lambda: client.messages)
    (alarm, *_) = decode_messages(client)
    assert (alarm["key"], alarm["sample"], alarm["id"]) == ("plant/pump", SPIKE_INDEX + 1, 0)


@each_version
def test_changed_and_overlapping_filters_score_each_message_once(broker, start_gateway, version):
    def run_gateway(filters, topics, expected_keys):
        with start_gateway("--mqtt-version", version, *(f"--topic={f}" for f in filters)) as watch:
            watch.wait_for_log(": subscribed")
            publish_all(client, [(topic, "1") for topic in topics])
            watch.wait_for_records(len(expected_keys))
            assert watch.terminate() == 0
        assert get_field(watch.records, "key") == expected_keys

    broker.start("allow_duplicate_messages true")
    with broker.connect_client() as client:
        topics = ["a/b/x", "a/b/x", "a/c/x", "a/b/y"]
        run_gateway(["a/+/x", "a/b/+"], ["a/c/y", *topics], topics)
        run_gateway(["a/#"], topics, topics)
        publish(client, "a/backlog", ["1"])
        run_gateway(["mistyped/#"], ["a/stale", "mistyped/1"], ["a/backlog", "mistyped/1"])


@each_version
def test_restart_does_not_request_retained_messages(broker, start_gateway, version):
    broker.start("log_type debug")
    options = "--topic=plant/#", "--mqtt-version", version
    with broker.connect_client() as client:
        publish_all(client, [(f"plant/retained/{n}", "1") for n in range(50)], retain=True)
        with start_gateway(*options) as watch:
            watch.wait_for_log("subscribed")
            publish(client, "plant/pump", [1])
            watch.wait_for_records(1)
            assert watch.terminate() == 0
        log_path = broker.directory / "mosquitto.log"
        log_length = len(log_path.read_text())
        with start_gateway(*options) as watch:
            watch.wait_for_log("subscribed")
            publish(client, "plant/pump", [2])
            watch.wait_for_records(1)
    assert "plant/pump" in log_path.read_text()[log_length:]
    assert "plant/retained" not in log_path.read_text()[log_length:]
    assert set(get_field(watch.records, "key")) == {"plant/pump"}


@each_version
@pytest.mark.parametrize("setting", ["max_qos 0", "max_packet_size 1024", "retain_available false"])
def test_broker_limits_are_honored(broker, start_gateway, version, setting):
    broker.start(setting)
    names = [f"c{index}" for index in range(30)]
    options = "--topic=in", "--publish=out", "--alarms-only", "--mqtt-version", version
    with broker.connect_client(subscribe_to="out") as client, start_gateway(*options) as watch:
        watch.wait_for_log("subscribed")
        for x in FLOW[300:460]:
            client.publish("in", json.dumps(dict.fromkeys(names, x)), qos=int("qos" not in setting))
        watch.wait_until(lambda: client.messages)
        assert watch.terminate() == 0
    assert decode_messages(client)[0]["sample"] == SPIKE_INDEX - 299
    assert version != "5" or "lost the broker" not in watch.log


def test_result_above_the_packet_size_does_not_block_other_devices(broker, start_gateway):
    broker.start("max_packet_size 1024")
    with (
        broker.connect_client(subscribe_to="out") as client,
        start_gateway("--topic=in/+", "--publish=out") as watch,
    ):
        watch.wait_for_log("subscribed")
        publish_all(client, [("in/" + "k" * 950, "1"), ("in/pump", "1")])
        watch.wait_until(lambda: client.messages)
        watch.wait_for_log("exceed its maximum packet size")
    assert get_field(decode_messages(client), "key") == ["in/pump"]


def test_duplicate_client_id_is_logged_with_growing_backoff(broker):
    broker.start()
    options = "--broker", broker.url, "--topic=a", "--client-id=gateway"
    with start_watch(*options) as first, start_watch(*options):
        first.wait_for_log("retrying in 1 s")
    assert "another client may be using the client id 'gateway'" in first.log


def test_status_topic_is_retained_and_follows_the_process(broker):
    def get_statuses():
        return [message.payload for message in client.messages]

    broker.start()
    options = "--broker", broker.url, "--publish=out/{key}"
    with broker.connect_client(subscribe_to="streamrrcf/status/out") as client:
        for count, stop_method in (1, "terminate"), (3, "kill"):
            with start_watch(*options) as watch:
                watch.wait_until(lambda count=count: len(client.messages) == count)
                getattr(watch, stop_method)()
            wait_until(lambda count=count: len(client.messages) > count)
        assert get_statuses() == [b"online", b"offline"] * 2
    with broker.connect_client(subscribe_to="streamrrcf/status/out") as client:
        wait_until(lambda: get_statuses() == [b"offline"])


def test_stalled_reader_blocks_neither_the_connection_nor_sigterm(broker, start_gateway):
    broker.start("max_queued_messages 0")
    constants = {
        "gateway.service.MAX_OUTBOX_RECORDS": 100,
        "gateway.service.SHUTDOWN_TIMEOUT_SECONDS": 0.1,
        "gateway.mqtt.connection._KEEPALIVE_SECONDS": 1,
    }
    with start_gateway("--topic=in", constants=constants) as first:
        first.is_reading.clear()
        first.wait_for_log("subscribed")
        with broker.connect_client() as client:
            publish(client, "in", create_payloads(0, 900))
        broker.stop()
        broker.start("max_queued_messages 0", "log_type debug")
        log_path = broker.directory / "mosquitto.log"
        first.wait_until(lambda: "Received PINGREQ from streamrrcf" in log_path.read_text())
        assert first.terminate() == 0
    assert "undelivered results are saved" in first.log
    with start_gateway("--topic=in") as second:
        second.wait_until(lambda: second.records and second.records[-1]["time"] == 899)
    scores = {record["time"]: record["score"] for record in first.records + second.records}
    assert list(scores.values()) == compute_scores(FLOW, t=range(900))


def test_oversized_arrays_are_rejected_in_bounded_memory(broker, start_gateway):
    broker.start()
    with broker.connect_client() as client, start_gateway("--topic=in/+") as watch:
        watch.wait_for_log("subscribed")
        publish(client, "in/pump", [1])
        watch.wait_for_records(1)
        process = psutil.Process(watch.pid)
        first_rss = process.memory_info().rss
        with watch.suspend():
            publish(client, "in/array", [json.dumps([1.5] * 50_000)] * 100)
            publish(client, "in/pump", [2])
        watch.wait_for_records(2)
        status = Path(f"/proc/{watch.pid}/status").read_text()
        peak_rss = 1024 * int(status.partition("VmHWM:")[2].split()[0])
        assert watch.terminate() == 0
    assert "2 scored, 0 alarms, 100 rejected" in watch.log
    assert peak_rss - first_rss < 100 * 2**20


def test_tls_and_credentials(broker, tmp_path, monkeypatch, capsys):
    certificate, key, passwords = (str(tmp_path / name) for name in ("cert", "key", "passwords"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    for program, *arguments in (
        ("openssl", *request.split(), "-keyout", key, "-out", certificate),
        ("mosquitto_passwd", "-c", "-b", passwords, "gw", "s3cret"),
    ):
        subprocess.run([find_program(program), *arguments], check=True)
    broker.start(
        *(f"cafile {certificate}", f"certfile {certificate}", f"keyfile {key}"),
        *("require_certificate true", f"password_file {passwords}"),
    )
    base = [f"--broker=mqtts://127.0.0.1:{broker.port}", "--topic=plant/#", "--username=gw"]
    options = [*base, "--ca-file", certificate, "--cert-file", certificate, "--key-file", key]
    monkeypatch.setenv("STREAMRRCF_MQTT_PASSWORD", "wrong")
    for arguments, cause in ((base, "cannot trust"), (options, "rejected the login")):
        assert main(["watch", *arguments]) == 1
        assert cause in capsys.readouterr().err

    def configure_client(client):
        client.tls_set(certificate, certificate, key)
        client.username_pw_set("gw", "s3cret")

    (tmp_path / "password").write_text("s3cret\n")
    with (
        broker.connect_client(configure=configure_client) as client,
        start_watch(*options, "--password-file", tmp_path / "password") as watch,
    ):
        watch.wait_for_log("subscribed")
        publish(client, "plant/pump", FLOW[:50])
        watch.wait_for_records(50)
    assert get_field(watch.records, "score") == compute_scores(FLOW[:50])
    assert "s3cret" not in watch.log


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--topic=a/#/b"], "whole level"),
        (["--topic=a+"], "whole level"),
        (["--topic=a", "--publish=b/#"], "without + or #"),
        (["--topic=a/+", "--publish=a/{key}"], "own results"),
        (["--topic=a", "--status-topic=b"], "needs --publish"),
        (["--topic=a", "--mqtt-version=3.1.1"], "--client-id"),
        (["--topic=a", "--ca-file=ca.pem"], "mqtts://"),
    ],
)
def test_invalid_options_name_their_cause(broker, capsys, options, cause):
    assert main(["watch", "--broker", broker.url, *options]) == 1
    assert cause in capsys.readouterr().err
