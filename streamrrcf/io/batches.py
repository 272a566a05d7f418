"""Blocks and batches of a file's rows; their reversal, and the join of tags into channels."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.core.times import Times
from streamrrcf.io.schema import Schema

BLOCK_BYTES = 2**19


class Block(NamedTuple):
    """Rows as a reader yields them: trimmed text, unless the format has types."""

    columns: dict[str, pa.Array]
    lines: Sequence[int]  # the line or row number of each row
    fraction_read: float


class Batch(NamedTuple):
    """Converted rows. `times` are seconds, and NaN where a row has no time."""

    values: dict[str, FloatArray]
    copied: dict[str, pa.Array]
    times: FloatArray
    zones: FloatArray  # as in `Times`
    key_codes: IntArray  # indices into `SensorFile.keys`
    tag_codes: IntArray  # indices into the joined tags
    lines: IntArray

    def get_times(self) -> Times:
        return Times(self.times, self.zones)

    def take_rows(self, rows: IntArray) -> Batch:
        columns = ({name: array.take(rows) for name, array in f.items()} for f in self[:2])
        return Batch._make([*columns, *(array[rows] for array in self[2:])])

    def compute_time_steps(self, last_times: FloatArray) -> FloatArray:
        """Return each row's time since its key's previous row. Updates `last_times`, by key."""
        rows = np.flatnonzero(~np.isnan(self.times))
        rows = rows[self.key_codes[rows].argsort(kind="stable")]
        codes, times = self.key_codes[rows], self.times[rows]
        steps = np.full(len(self.lines), np.nan)
        is_first = np.diff(codes, prepend=-1) != 0
        steps[rows] = times - np.where(is_first, last_times[codes], np.roll(times, 1))
        last_times[codes] = times
        return steps


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    values, copied, *others = zip(*batches, strict=True)
    return Batch(
        {name: np.concatenate([chunk[name] for chunk in values]) for name in values[0]},
        {n: pa.concat_arrays([chunk[n].cast(pa.string()) for chunk in copied]) for n in copied[0]},
        *map(np.concatenate, others),
    )


def reverse_on_disk[T](items: Iterable[T]) -> Iterator[T]:
    """Yield the items in reverse order, with one in memory at a time."""
    with tempfile.TemporaryFile() as file:
        offsets = []
        for item in items:
            offsets.append(file.tell())
            pickle.dump(item, file)
        for offset in reversed(offsets):
            file.seek(offset)
            yield pickle.load(file)


def join_tags(batches: Iterable[Batch], tags: Sequence[str], schema: Schema) -> Iterator[Batch]:
    """Pivot time-ordered rows to one row for each time and key, with a channel for each tag."""
    pending: list[Batch] = []  # the rows of the latest time, which the next batch may continue
    for batch in batches:
        batch = concatenate_batches([*pending, batch])
        starts = np.flatnonzero(np.diff(batch.times, prepend=np.nan) != 0)
        step = max(2**20 // (len(tags) * len(batch.values)), 1)
        for start, end in pairwise([*starts[:-1:step], starts[-1]]):
            yield _pivot_batch(batch.take_rows(np.arange(start, end)), tags, schema)
        pending = [batch.take_rows(np.arange(starts[-1], len(batch.lines)))]
    yield from (_pivot_batch(batch, tags, schema) for batch in pending)


def _pivot_batch(batch: Batch, tags: Sequence[str], schema: Schema) -> Batch:
    time_codes = np.cumsum(np.diff(batch.times, prepend=np.nan) != 0)
    groups = time_codes * (batch.key_codes.max() + 1) + batch.key_codes
    _, first_rows, output_rows = np.unique(groups, return_index=True, return_inverse=True)
    values: dict[str, FloatArray] = {}
    for name, column in batch.values.items():
        table = np.full((len(tags), len(first_rows)), np.nan)
        table[batch.tag_codes, output_rows] = column
        values |= {schema.make_channel_name(tag, name): table[n] for n, tag in enumerate(tags)}
    return batch.take_rows(first_rows)._replace(values=values)
