"""The assignment of keys to shards, and the dispatch of per-key work."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from streamrrcf.core.results import Incident
from streamrrcf.fleet.checkpoint_store import CheckpointStore
from streamrrcf.fleet.header import FleetHeader
from streamrrcf.fleet.shard import Outcome
from streamrrcf.fleet.worker_pool import WorkerPool
from streamrrcf.samples.channels import MAX_NAME_LENGTH

_DEFAULTS = (None, None, None, False)  # of (key, x, t, skip)
# The only detector methods that a journal record can call.
_DETECTOR_COMMANDS = frozenset({"check_silence", "dismiss_incident", "open_silence"})


def validate_key(key: object) -> str:
    if not isinstance(key, str):
        raise ValueError(f"a key must be text, got {key!r:.60}")
    if len(key) > MAX_NAME_LENGTH:
        raise ValueError(f"the key {key[:40]!r}... is longer than {MAX_NAME_LENGTH:,} characters")
    try:
        return key.encode().decode()  # converts a subclass to a plain str
    except UnicodeEncodeError:
        raise ValueError(f"the key {key!r:.60} is not valid Unicode") from None


class Router(WorkerPool):
    """Assigns keys to shards round-robin. A new key is retained once a sample of it is accepted."""

    def __init__(
        self, store: CheckpointStore, header: FleetHeader, shard_count: int, memory_budget: int
    ) -> None:
        self._shard_count = shard_count
        self.shard_indices = {key: index % shard_count for index, key in enumerate(store.records)}
        records, budget = self._split_by_shard(store.records), memory_budget // shard_count
        arguments = store.device_directory, header.params, header.default_seed, budget
        super().__init__(
            [(header.max_channels, records[i], *arguments) for i in range(shard_count)]
        )

    def check_capacity(self, key: str, new_key_count: int, max_keys: int) -> None:
        """Raise ValueError if `new_key_count` further keys, `key` among them, exceed `max_keys`."""
        if len(self.shard_indices) + new_key_count > max_keys:
            raise ValueError(
                f"cannot add key {key!r:.60}: the fleet has reached max_keys={max_keys}"
            )

    def call_device(self, method: str, key: str, *arguments: Any) -> Any:
        """Call a shard method for one existing key. Raises KeyError for an unknown key."""
        index = self.shard_indices[key]
        return self.call_shards(method, {index: (key, *arguments)})[index]

    def execute_command(self, name: str, key: str, *arguments: Any) -> Any:
        """Remove a device if `name` is "remove"; otherwise call that method of its detector."""
        if name == "remove":
            self.call_device("remove", key)
            del self.shard_indices[key]
            return None
        if name not in _DETECTOR_COMMANDS:
            raise ValueError(f"unknown command {name!r:.60}")
        return self.call_device("update_detector", key, name, *arguments)

    def process_samples(
        self, samples: Sequence[tuple[Any, ...]], explain: bool, max_keys: int
    ) -> tuple[list[Outcome], list[tuple[str, Incident]]]:
        """The outcome of each sample, and the incident events with their keys."""
        # Grouping loads each device once, and keeps it in the CPU's cache.
        groups: dict[str, list[Any]] = {}
        rejections: dict[int, ValueError] = {}
        new_key_count = 0
        for index, sample in enumerate(samples):
            key = sample[0]
            if type(key) is not str or key not in groups:
                try:
                    if type(key) is not str or key not in self.shard_indices:
                        key = validate_key(key)
                        if key not in groups and key not in self.shard_indices:
                            self.check_capacity(key, new_key_count + 1, max_keys)
                            new_key_count += 1
                except ValueError as error:
                    rejections[index] = error
                    continue
                groups.setdefault(key, [])
            groups[key].append(sample if len(sample) == 4 else (*sample, *_DEFAULTS[len(sample) :]))
        replies = self.dispatch("process_samples", groups, explain)
        events = [(key, incident) for key in groups for incident in replies[key][1]]
        if len(groups) == 1 and not rejections:
            return replies.popitem()[1][0], events
        iterators = {key: iter(reply[0]) for key, reply in replies.items()}
        outcomes = [
            rejections.get(index) or next(iterators[sample[0]])
            for index, sample in enumerate(samples)
        ]
        return outcomes, events

    def dispatch(self, method: str, work: Mapping[str, Any], *arguments: Any) -> dict[str, Any]:
        """Give each shard the samples of its keys, registering the new keys."""
        new_keys = [key for key in work if key not in self.shard_indices]
        try:
            for key in new_keys:
                self.shard_indices[key] = len(self.shard_indices) % self._shard_count
            return self._call_by_key(method, work, *arguments)
        finally:
            registered = {key: None for key in new_keys if key in self.shard_indices}
            if registered and not self.is_broken:
                for key in self._call_by_key("remove_empty_devices", registered):
                    del self.shard_indices[key]

    def _call_by_key(self, method: str, work: Mapping[str, Any], *arguments: Any) -> dict[str, Any]:
        requests = {index: (part, *arguments) for index, part in self._split_by_shard(work).items()}
        merged_replies: dict[str, Any] = {}
        for reply in self.call_shards(method, requests).values():
            merged_replies |= reply
        return merged_replies

    def _split_by_shard(self, items: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
        partitions: dict[int, dict[str, Any]] = defaultdict(dict)
        for key, item in items.items():
            partitions[self.shard_indices[key]][key] = item
        return partitions
