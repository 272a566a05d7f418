"""A fleet that is made durable by a journal, and checkpoints a few devices at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from streamrrcf.fleet.device_params import Params
from streamrrcf.fleet.fleet import Fleet
from streamrrcf.fleet.journal import Journal, JournalCommand, JournalSample

# This bounds the pause of one checkpoint step, whatever the number of devices.
_DEVICES_PER_STEP = 8
# A checkpoint is due when the journal exceeds both this and the resident detectors, so checkpoints
# write about as many bytes as the journal does, and a replay takes time in proportion to a load.
_MIN_CHECKPOINT_JOURNAL_BYTES = 2**23


class JournaledFleet(Fleet):
    """The fleet of `watch`. Without a directory, nothing is journaled.

    The caller passes every change to `append_record` before it makes the next one or advances a
    checkpoint. Each device's file records the journal position that it includes, so the devices of
    one checkpoint need not be saved at the same moment.

    Attributes
    ----------
    directory
        The state directory.
    """

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        self.directory: Path = self._store.path
        self._commands: list[JournalCommand] = []
        self._checkpoint_keys: list[str] = []
        self._checkpoint_start: tuple[int, bytes] | None = None
        self._obsolete_sequence = 0  # no recovery needs the records up to this one
        if self.is_persistent and self._journal is None:
            self._journal = Journal(self.directory / "journal", self._header.applied_sequence)
        try:
            self._commit_changed_header()
        except BaseException:
            self.close(checkpoint=False)
            raise

    def read_gateway_state(self) -> tuple[bytes | None, Iterator[tuple[list[Any], msgspec.Raw]]]:
        """The state of the last checkpoint, and the samples and annotations of later records."""
        sequence, state = 0, None
        if self._store.gateway_state:
            sequence, state = msgspec.msgpack.decode(self._store.gateway_state)
        records = self._journal.read_records(after=sequence) if self._journal else ()
        return state, ((list(record.samples), record.annotation) for record in records)

    def execute_command(self, name: str, key: str, *arguments: Any) -> Any:
        """`Router.execute_command`. The next `append_record` journals it."""
        return self._execute_command(name, key, *arguments)

    def mutate(self, detector_params: Params) -> None:
        """As `Fleet.mutate`, followed by a full checkpoint, since parameters are not journaled."""
        super().mutate(detector_params)
        self._commit_changed_header()

    def append_record(self, samples: Sequence[JournalSample], annotation: Any) -> None:
        """Journal these accepted samples and the commands since the last call, atomically."""
        if self._journal:
            self._journal.append(samples, self._commands, annotation)
        self._commands = []

    def sync_journal(self) -> None:
        if self._journal:
            self._journal.sync()

    def get_journal_bytes(self) -> int:
        return self._journal.nbytes if self._journal else 0

    def get_eviction_count(self) -> int:
        return sum(count for _, count in self._router.broadcast("get_usage"))

    def is_journal_full(self) -> bool:
        nbytes = self.get_journal_bytes()
        return nbytes > _MIN_CHECKPOINT_JOURNAL_BYTES and nbytes > self.nbytes

    def begin_checkpoint(self, gateway_state: bytes) -> None:
        """Start a checkpoint that replaces the journal so far. It supersedes one in progress."""
        assert self._journal
        self._journal.rotate()
        self._checkpoint_keys = self._get_uncommitted_keys()
        sequence = self._journal.sequence
        self._checkpoint_start = sequence, msgspec.msgpack.encode((sequence, gateway_state))

    def advance_checkpoint(self, device_count: int = _DEVICES_PER_STEP) -> bool:
        """Do one step, and return whether the checkpoint is complete. It can be retried."""
        assert self._journal
        if self._checkpoint_start is None:
            return not self._journal.delete_oldest_segment(self._obsolete_sequence)
        # A file must never include a record that a power failure could remove from the journal.
        self._journal.sync()
        keys = self._checkpoint_keys[-device_count:]
        if len(keys) < len(self._checkpoint_keys):
            self._commit(keys, self._header.applied_sequence)
            del self._checkpoint_keys[-device_count:]
        else:
            self._commit(keys, *self._checkpoint_start)
            self._obsolete_sequence = self._checkpoint_start[0]
            self._checkpoint_keys, self._checkpoint_start = [], None
        return False

    def close(self, checkpoint: bool = False) -> None:
        """Close the journal and the fleet. The journal makes a checkpoint unnecessary."""
        if self._journal:
            self._journal.close()
        super().close(checkpoint)

    def __exit__(self, *details: object) -> None:
        self.close()

    def _execute_command(self, name: str, key: str, *arguments: Any) -> Any:
        result = super()._execute_command(name, key, *arguments)
        self._commands.append((name, key, arguments))
        return result

    def _commit_changed_header(self) -> None:
        if self._header.get_state() != self._store.header:
            self.sync_journal()
            self.checkpoint()
