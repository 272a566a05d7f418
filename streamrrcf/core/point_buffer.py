"""The one buffer of rows that the forest has not learned yet: delayed, deferred or due."""

from typing import NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.jit.decorators import inlined, kernel
from streamrrcf.persistence.state_reader import State, StateReader

FREE, DELAYED, DEFERRED, DUE = range(4)  # tags, and the indices of their counts in `counts`
START, LENGTH = 4, 5  # the other indices of `counts`


class PointBuffer(NamedTuple):
    """A ring in arrival order. Rows are freed in any order, and trimmed from both ends."""

    counts: IntArray
    tags: IntArray
    rows: FloatArray

    def list_slots(self) -> IntArray:
        """Return the occupied slots, oldest first."""
        slots = (self.counts[START] + np.arange(self.counts[LENGTH])) % max(len(self.tags), 1)
        return np.asarray(slots[self.tags[slots] != FREE])

    def with_columns(self, columns: IntArray | slice, width: int) -> PointBuffer:
        """Return a compacted copy with these columns, padded with NaN, and with free rows."""
        slots = self.list_slots()
        return create_buffer(width, self.tags[slots], self.rows[slots][:, columns])

    def with_capacity(self) -> PointBuffer:
        return self.with_columns(slice(None), self.rows.shape[1])

    def get_state(self) -> State:
        slots = self.list_slots()
        return {"tags": self.tags[slots].tobytes().hex(), "rows": self.rows[slots]}


def create_buffer(
    width: int, tags: IntArray | None = None, rows: FloatArray | None = None
) -> PointBuffer:
    length = 0 if tags is None else len(tags)
    capacity = length + length // 4 + 4
    buffer = PointBuffer(
        np.zeros(LENGTH + 1, np.int64),
        np.zeros(capacity, np.uint8),
        np.full((capacity, width), np.nan),
    )
    if tags is not None and rows is not None:
        buffer.tags[:length], buffer.rows[:length, : rows.shape[1]] = tags, rows
        buffer.counts[:START], buffer.counts[LENGTH] = np.bincount(tags, minlength=START), length
    return buffer


def load_buffer(reader: StateReader, width: int) -> PointBuffer:
    tags = np.frombuffer(bytes.fromhex(reader.read_value("tags", str)), np.uint8)
    reader.require(set(tags.tolist()) <= {DELAYED, DEFERRED, DUE}, "tags", "are not valid")
    rows = reader.read_array("rows", np.float64, (len(tags), width), finite=False)
    return create_buffer(width, tags, rows)


@inlined
def get_slot(buffer: PointBuffer, position: int) -> int:
    slot: int = buffer.counts[START] + position
    return slot - len(buffer.tags) if slot >= len(buffer.tags) else slot


@inlined
def set_tag(buffer: PointBuffer, slot: int, tag: int) -> None:
    buffer.counts[buffer.tags[slot]] -= 1
    buffer.counts[tag] += 1
    buffer.tags[slot] = tag


@inlined
def append_row(buffer: PointBuffer, tag: int) -> int:
    """Return the new row's slot, for the caller to fill. The buffer must not be full."""
    slot = get_slot(buffer, buffer.counts[LENGTH])
    buffer.counts[LENGTH] += 1
    set_tag(buffer, slot, tag)
    return slot


@kernel
def find_oldest(buffer: PointBuffer, tag: int) -> int:
    """Return the slot of the oldest row with this tag, of which there must be one."""
    position = 0
    while buffer.tags[get_slot(buffer, position)] != tag:
        position += 1
    return get_slot(buffer, position)


@inlined
def free_row(buffer: PointBuffer, slot: int) -> None:
    counts = buffer.counts
    set_tag(buffer, slot, FREE)
    while counts[LENGTH] and buffer.tags[counts[START]] == FREE:
        counts[START] = get_slot(buffer, 1)
        counts[LENGTH] -= 1
    while counts[LENGTH] and buffer.tags[get_slot(buffer, counts[LENGTH] - 1)] == FREE:
        counts[LENGTH] -= 1


@kernel
def discard_deferred(buffer: PointBuffer) -> None:
    while buffer.counts[DEFERRED]:
        free_row(buffer, find_oldest(buffer, DEFERRED))


@kernel
def pop_due_row(buffer: PointBuffer) -> int:
    """Free the oldest due row and return its slot, which is valid until the next append."""
    slot = find_oldest(buffer, DUE)
    free_row(buffer, slot)
    return slot
