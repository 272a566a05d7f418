"""The operations on the devices of one process."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrrcf.core.results import Explanation, Incident, Result, Results
from streamrrcf.core.times import Times, restore_time
from streamrrcf.fleet.cache import CacheEntry, DetectorCache
from streamrrcf.fleet.channel_limit import find_expired_channels, find_new_channels
from streamrrcf.fleet.device_params import DeviceParams
from streamrrcf.samples.channels import Sample

# The key, the sample, its time (which may be `read_time`'s pair), and whether it is maintenance.
type KeyedSample = tuple[str, Sample, Any, bool]
type RejectionError = ValueError | OSError
# The result, the device's sample count after it, and the explanation of an alarm.
type SampleOutcome = tuple[Result, int, Explanation | None]
type Outcome = SampleOutcome | RejectionError

# For fewer samples, the fixed cost of `process_many` exceeds what it saves.
_MIN_BATCH_SIZE = 24


class DeviceTable(NamedTuple):
    """The arguments of `process_many` for one device."""

    X: Any
    t: Any
    skip: Any


class TableOutcome(NamedTuple):
    results: Results
    explanations: list[tuple[int, Explanation]]
    events: list[Incident]  # each incident as it opened, and as it closed


class Shard(DetectorCache):
    """Applies samples and commands to the cached detectors."""

    def __init__(self, max_channels: int, *cache_arguments: Any) -> None:
        super().__init__(*cache_arguments)
        self._max_channels = max_channels

    def process_one(
        self, key: str, x: Sample, t: Any, explain: bool, events: list[Incident]
    ) -> SampleOutcome:
        return self._process_sample(self.get_dirty_entry(key), x, t, explain, events)

    def process_samples(
        self, samples: Mapping[str, list[KeyedSample]], explain: bool
    ) -> dict[str, tuple[Sequence[Outcome], list[Incident]]]:
        """The outcomes and incident events of each key. An OSError rejects all samples of a key."""
        outcomes: dict[str, tuple[Sequence[Outcome], list[Incident]]] = {}
        for key in self._sort_resident_first(samples):
            events: list[Incident] = []
            try:
                entry = self.get_dirty_entry(key)
            except OSError as error:
                outcomes[key] = [_strip_traceback(error)] * len(samples[key]), events
            else:
                outcomes[key] = self._process_sequence(entry, samples[key], explain, events), events
        return outcomes

    def process_tables(
        self, tables: Mapping[str, DeviceTable], explain: bool
    ) -> dict[str, TableOutcome | RejectionError]:
        outcomes: dict[str, TableOutcome | RejectionError] = {}
        for key in self._sort_resident_first(tables):
            try:
                entry, table = self.get_dirty_entry(key), tables[key]
                if isinstance(table.X, dict) and not entry.channels.issuperset(table.X):
                    self._admit_channels(entry, dict.fromkeys(table.X))
                outcomes[key] = self._process_table(entry, table, explain)
            except (ValueError, OSError) as error:
                outcomes[key] = _strip_traceback(error)
        return outcomes

    def query_detector(self, key: str, method: str) -> Any:
        return getattr(self.get_or_load(key).detector, method)()

    def update_detector(self, key: str, method: str, *arguments: Any) -> Any:
        return getattr(self.get_dirty_entry(key).detector, method)(*arguments)

    def remove_empty_devices(self, keys: Iterable[str]) -> dict[str, None]:
        """Remove those of `keys` that have no sample, and return them."""
        empty_keys = [k for k in keys if k not in self or not self.get_status(k).sample_count]
        for key in empty_keys:
            self.remove(key)
        return dict.fromkeys(empty_keys)

    def configure(self, params: DeviceParams, max_channels: int) -> None:
        self._max_channels = max_channels
        self.set_params(params)

    def _sort_resident_first(self, keys: Iterable[str]) -> list[str]:
        """Otherwise loading one device could evict another that the same batch needs."""
        return sorted(keys, key=lambda key: key not in self.entries)

    def _process_sequence(
        self, entry: CacheEntry, samples: list[KeyedSample], explain: bool, events: list[Incident]
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for index, (_, x, t, is_skipped) in enumerate(samples):
            # The first sample has registered the channels, so the rest usually form a table.
            is_batch = index == 1 and len(samples) > _MIN_BATCH_SIZE
            if is_batch and (remaining := self._process_batch(entry, samples[1:], explain, events)):
                return outcomes + remaining
            t = _unpack_time(t)
            try:
                if is_skipped:
                    outcomes.append(self._skip_sample(entry, x, t, events))
                else:
                    outcomes.append(self._process_sample(entry, x, t, explain, events))
            except ValueError as error:
                outcomes.append(_strip_traceback(error))
        return outcomes

    def _process_sample(
        self, entry: CacheEntry, x: Sample, t: Any, explain: bool, events: list[Incident]
    ) -> SampleOutcome:
        detector, channels = entry.detector, entry.channels
        # Only a sample with names can add channels to a device that has some.
        is_known = channels.issuperset(x) if type(x) is dict else not hasattr(x, "keys")
        if not (is_known and channels):
            self._admit_channels(entry, x, t)
        explanations: list[Explanation] = []
        on_alarm = explanations.append if explain else None
        result = detector.process_one(x, on_alarm, t=t, on_incident=events.append)
        sample_count = detector.n_seen
        if sample_count >= entry.next_size_update:
            self.update_size(entry)
        return result, sample_count, explanations[0] if explanations else None

    def _skip_sample(self, entry: CacheEntry, x: Sample, t: Any, events: list[Incident]) -> Outcome:
        self._admit_channels(entry, x, t)
        table = DeviceTable([x], None if t is None else [t], [True])
        results, _, table_events = self._process_table(entry, table, explain=False)
        events += table_events
        return Result._make(column.item() for column in results), entry.detector.n_seen, None

    def _process_batch(
        self, entry: CacheEntry, samples: list[KeyedSample], explain: bool, events: list[Incident]
    ) -> list[Outcome]:
        """Process the samples in one call. Returns [] and changes nothing if that is impossible."""
        _, rows, times, skip = zip(*samples, strict=True)
        row_types = set(map(type, rows))
        if row_types == {dict}:
            is_uniform = entry.channels.issuperset(itertools.chain.from_iterable(rows))
        else:
            is_uniform = row_types in ({list}, {float}) and bool(entry.channels)
        if not is_uniform:
            return []
        first_count = entry.detector.n_seen + 1
        table = DeviceTable(list(rows), _collect_times(times), np.array(skip, bool))
        try:
            results, explanations, table_events = self._process_table(entry, table, explain)
        except ValueError:
            return []
        events += table_events
        result_rows = map(Result._make, zip(*(column.tolist() for column in results), strict=True))
        row_explanations = map(dict(explanations).get, itertools.count())
        return list(zip(result_rows, itertools.count(first_count), row_explanations))

    def _process_table(self, entry: CacheEntry, table: DeviceTable, explain: bool) -> TableOutcome:
        explanations: list[tuple[int, Explanation]] = []
        events: list[Incident] = []
        results = entry.detector.process_many(
            table.X,
            (lambda *alarm: explanations.append(alarm)) if explain else None,
            t=table.t,
            skip=table.skip,
            on_incident=events.append,
        )
        self.update_size(entry)
        return TableOutcome(results, explanations, events)

    def _admit_channels(self, entry: CacheEntry, x: Sample, t: Any = None) -> None:
        """Reject a sample whose new channels exceed the limits, and expire absent channels."""
        detector = entry.detector
        if new_channels := find_new_channels(x, frozenset(detector.channels)):
            expired = find_expired_channels(detector, new_channels, x, self._max_channels)
            entry.next_size_update = 0
            if expired:
                detector.score_one(x, t=t)  # an invalid sample must raise before anything changes
                detector.remove_channels(expired)
                entry.channels = frozenset(detector.channels)


def _unpack_time(t: Any) -> Any:
    return restore_time(*t) if type(t) is tuple else t


def _collect_times(times: Sequence[Any]) -> Any:
    time_types = set(map(type, times))
    if time_types == {tuple}:
        return Times(*map(np.array, zip(*times, strict=True)))
    return None if time_types == {type(None)} else np.fromiter(map(_unpack_time, times), object)


def _strip_traceback(error: RejectionError) -> RejectionError:
    """Drop the frames of an error that is returned, since they would keep detectors in memory."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
