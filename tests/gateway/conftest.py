import pytest

from benchmarks.gateway_harness import Mosquitto, find_program
from tests.gateway_helpers import SMALL_OPTIONS, run_watch_on_file


@pytest.fixture
def run_watch(tmp_path, monkeypatch, capsys):
    """Run `watch` in this process on the given input. Returns its records and its log."""

    def run(text, *options, status=0):
        path = tmp_path / "input"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return run_watch_on_file(path, [*SMALL_OPTIONS, *options], monkeypatch, capsys, status)

    return run


@pytest.fixture
def broker(tmp_path):
    pytest.importorskip("paho.mqtt.client", reason="needs the 'mqtt' extra")
    if not find_program("mosquitto"):
        pytest.skip("needs mosquitto")
    with Mosquitto(tmp_path) as server:
        yield server
