"""The `status`, `dismiss` and `remove` commands, on a directory that `watch` may be using.

A client puts a request file in the directory's `requests/`, and `watch` replies with a file. This
needs no socket, and the directory's permissions decide who has access.
"""

import contextlib
import json
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from streamrrcf.fleet.checkpoint_store import INDEX_FILE_NAMES, acquire_lock, delete_file
from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.fleet.fleet import Fleet, IncidentCallback
from streamrrcf.fleet.state_file import UNKEYED, load_stream_detector
from streamrrcf.persistence.atomic_write import write_atomically
from streamrrcf.samples.channels import MAX_CHANNELS

_POLL_SECONDS = 0.02
_REPLY_TIMEOUT_SECONDS = 60.0
# A `watch` that is starting has locked the directory, but does not serve requests yet.
_STARTUP_TIMEOUT_SECONDS = 10.0


class Request(NamedTuple):
    command: str  # "status", "dismiss" or "remove"
    key: str = ""
    incident_id: int = 0


def execute_request(
    fleet: Fleet, request: Request, on_incident: IncidentCallback | None = None
) -> Any:
    """Execute a request, and pass the incidents that it closes to `on_incident`.

    The result is plain data. An unknown key or incident id raises ValueError.
    """
    if request.command == "status":
        return {key: fleet.get_status(key).to_json() for key in sorted(fleet)}
    if request.key not in fleet:
        raise ValueError(f"there is no device with the key {request.key!r:.200}")
    open_incidents = {item.id: item for item in fleet.get_incidents(request.key) if item.is_open}
    match request.command:
        case "dismiss":
            incident = fleet.dismiss_incident(request.key, request.incident_id)
            closed = [incident] if incident.id in open_incidents and not incident.is_open else []
        case "remove":
            fleet.remove(request.key)
            closed = [incident._replace(is_open=False) for incident in open_incidents.values()]
        case _:
            raise ValueError(f"unknown command {request.command!r:.60}")
    if on_incident:
        for incident in closed:
            on_incident(request.key, incident)
    return None


class ControlServer:
    """Answers requests for `watch`. Its lock tells clients that it is running."""

    def __init__(self, state_directory: Path) -> None:
        self._directory = state_directory / "requests"
        self._directory.mkdir(exist_ok=True)
        for path in self._directory.glob("*.re*"):  # of clients and runs that were killed
            delete_file(path)
        self._lock = acquire_lock(self._directory / "lock")

    def serve_requests(self, execute: Callable[[Request], Any]) -> None:
        for path in sorted(self._directory.glob("*.request")):
            try:
                text = path.read_bytes()
                path.unlink()
            except OSError:  # the client has withdrawn it, or it is unreadable
                continue
            try:
                reply = {"result": execute(Request(*json.loads(text)))}
            except (ValueError, TypeError) as error:
                reply = {"error": str(error)}
            with contextlib.suppress(OSError):  # the client then reports a timeout
                write_atomically(path.with_suffix(".reply"), json.dumps(reply).encode())

    def close(self) -> None:
        self._lock.release()


def send_request(directory: Path, request: Request) -> Any:
    """Execute a request through the running `watch`, or directly if there is none."""
    if directory.is_file():
        return _execute_on_file(directory, request)
    if not any((directory / name).is_file() for name in INDEX_FILE_NAMES):
        raise ValueError(f"{directory} is not a state directory: it has no {INDEX_FILE_NAMES[0]}")
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while True:
        if (reply := _send_to_server(directory / "requests", request)) is not None:
            if "error" in reply:
                raise ValueError(reply["error"])
            return reply["result"]
        try:
            fleet = Fleet(directory, max_channels=MAX_CHANNELS)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_POLL_SECONDS)
            continue
        try:
            result = execute_request(fleet, request)
            if request.command != "status":
                fleet.checkpoint()
            return result
        finally:
            fleet.close(checkpoint=False)


def _execute_on_file(path: Path, request: Request) -> Any:
    """`detect` saves input without keys as one detector, whose key is ""."""
    detector = load_stream_detector(path)
    if request.command == "status":
        return {UNKEYED: DeviceStatus.from_detector(detector).to_json()}
    if (request.command, request.key) != ("dismiss", UNKEYED):
        raise ValueError(f'{path} is a file with one detector, whose key is "", not a directory')
    detector.dismiss_incident(request.incident_id)
    detector.save(path)
    return None


def _send_to_server(directory: Path, request: Request) -> dict[str, Any] | None:
    """The reply, or None if no server is running."""
    if not _is_server_running(directory):
        return None
    request_path = directory / f"{time.time_ns()}-{secrets.token_hex(4)}.request"
    reply_path = request_path.with_suffix(".reply")
    write_atomically(request_path, json.dumps(request).encode())
    deadline = time.monotonic() + _REPLY_TIMEOUT_SECONDS
    try:
        while not reply_path.exists():
            if not _is_server_running(directory) and not reply_path.exists():
                return None
            if time.monotonic() > deadline:
                raise TimeoutError(f"watch did not reply within {_REPLY_TIMEOUT_SECONDS:.0f} s")
            time.sleep(_POLL_SECONDS)
        reply: dict[str, Any] = json.loads(reply_path.read_bytes())
        return reply
    finally:
        delete_file(request_path)
        delete_file(reply_path)


def _is_server_running(directory: Path) -> bool:
    try:
        if directory.is_dir():
            acquire_lock(directory / "lock", timeout=0).release()
    except BlockingIOError:
        return True
    return False
