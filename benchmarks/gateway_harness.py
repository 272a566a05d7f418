"""A mosquitto broker on a loopback port, and `streamrrcf watch` as a child process (POSIX only).

The children are forked from a server that has imported the package and loaded its kernels, so a
restart takes milliseconds.
"""

import contextlib
import getpass
import json
import multiprocessing
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
lazy import resource

lazy import paho.mqtt.client as paho

from streamrrcf.cli import main

TIMEOUT_SECONDS = 180  # the first run compiles the kernels


def wait_until(condition, describe=str):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"timeout: {describe()}")
        time.sleep(0.005)


def find_program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def publish_all(client, messages, **options):
    """Publish (topic, payload) pairs with QoS 1, and block until the broker has accepted them."""
    receipts = [client.publish(topic, payload, qos=1, **options) for topic, payload in messages]
    wait_until(lambda: all(receipt.is_published() for receipt in receipts))


class Mosquitto:
    """A persistent broker whose files are in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._process = None

    def start(self, *settings):
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} 127.0.0.1",
            "persistence true",
            f"persistence_location {self.directory}/",
            "set_tcp_nodelay true",
            "allow_anonymous true",
            *settings,
        ]
        config_path = self.directory / "mosquitto.conf"
        config_path.write_text("\n".join(lines) + "\n")
        with (self.directory / "mosquitto.log").open("a") as log:
            command = [find_program("mosquitto"), "-c", config_path]
            self._process = subprocess.Popen(command, stderr=log)
        wait_until(self._is_listening)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    @contextlib.contextmanager
    def connect_client(self, subscribe_to=None, configure=lambda client: None):
        """A client with a persistent session. Messages are appended to its `messages`."""
        client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, secrets.token_hex(8), clean_session=False
        )
        client.messages, subacks = [], []
        client.on_message = lambda _client, _data, message: client.messages.append(message)
        client.on_subscribe = lambda *suback: subacks.append(suback)
        client.on_socket_open = lambda _client, _data, opened: opened.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        client.reconnect_delay_set(0.05, 0.05)
        configure(client)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            wait_until(client.is_connected)
            if subscribe_to:
                client.subscribe(subscribe_to, qos=1)
                wait_until(lambda: subacks)
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def _is_listening(self):
        if self._process.poll() is not None:
            raise RuntimeError((self.directory / "mosquitto.log").read_text())
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


def _run_watch(arguments, streams, constants):
    for descriptor, stream in enumerate(streams):
        os.dup2(stream.fileno(), descriptor)
    sys.stdin = os.fdopen(0)
    for path, value in constants.items():
        module, _, name = f"streamrrcf.{path}".rpartition(".")
        getattr(sys.modules[module], name)  # raises for a misspelled name
        setattr(sys.modules[module], name, value)
    sys.exit(main(["watch", *arguments]))


class WatchProcess:
    """A running `watch`. Its output is appended to `records`, and its log to `log_lines`.

    `constants` overrides module constants in the child, such as a timeout.
    """

    def __init__(self, *arguments, constants=frozendict()):
        self.records, self.log_lines = [], []
        self.is_reading = threading.Event()
        self.is_reading.set()
        # Sockets, because a reader can shut one down and still read what it has buffered.
        self._streams, child_streams = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        child_streams[1].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**14)
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "benchmarks.gateway_preload"])
        self._process = context.Process(
            target=_run_watch, args=(list(map(str, arguments)), child_streams, dict(constants))
        )
        self._process.start()
        self.pid = self._process.pid
        for stream in child_streams:
            stream.close()
        self._readers = [threading.Thread(target=f) for f in (self._read_output, self._read_log)]
        for reader in self._readers:
            reader.start()

    @property
    def log(self):
        return "".join(self.log_lines)

    @property
    def is_running(self):
        return self._process.is_alive()

    def send_lines(self, lines):
        self._streams[0].sendall("".join(f"{line}\n" for line in lines).encode())

    def close_input(self):
        self._streams[0].shutdown(socket.SHUT_WR)

    def close_output(self):
        """Make further writes fail with EPIPE."""
        self._streams[1].shutdown(socket.SHUT_RD)

    def limit_file_size(self, nbytes):
        """Simulate a full disk, or free it with None (Linux only)."""
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        limits = soft_limit if nbytes is None else nbytes, hard_limit
        resource.prlimit(self.pid, resource.RLIMIT_FSIZE, limits)

    @contextlib.contextmanager
    def suspend(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def wait_until(self, condition):
        wait_until(lambda: condition() or not self.is_running, lambda: self.log)
        if not condition():
            self.wait_for_exit()
            if not condition():
                raise AssertionError(f"watch has exited: {self.log}")

    def wait_for_log(self, text, count=1):
        self.wait_until(lambda: self.log.count(text) >= count)

    def wait_for_records(self, count):
        self.wait_until(lambda: len(self.records) >= count)

    def wait_for_exit(self):
        wait_until(lambda: not self.is_running, lambda: self.log)
        self.is_reading.set()
        for reader in self._readers:
            reader.join()
        return self._process.exitcode

    def terminate(self):
        self._process.terminate()
        return self.wait_for_exit()

    def kill(self):
        self._process.kill()
        self.wait_for_exit()
        for stream in self._streams:
            stream.close()

    def _read_output(self):
        with self._streams[1].makefile("rb") as lines:
            for line in lines:
                self.records.append(json.loads(line))
                self.is_reading.wait()

    def _read_log(self):
        with self._streams[2].makefile() as lines:
            for line in lines:
                self.log_lines.append(line)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
