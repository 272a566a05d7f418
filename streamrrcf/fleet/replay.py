"""Recovery: applying the journal's records to the devices of the last checkpoint."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

from streamrrcf.fleet.checkpoint_store import DeviceRecord
from streamrrcf.fleet.journal import Journal
from streamrrcf.fleet.routing import Router

logger = logging.getLogger(__name__)

# Samples are grouped by device within this many, which bounds the memory of a replay.
_MAX_BUFFERED_SAMPLES = 100_000
_MAX_BUFFERED_VALUES = 1_000_000


def replay_journal(
    journal: Journal, applied_sequence: int, records: Mapping[str, DeviceRecord], router: Router
) -> None:
    """Apply each record after `applied_sequence` to the devices whose file does not include it."""
    device_sequences = {key: record.sequence for key, record in records.items()}
    buffered: dict[str, list[Any]] = {}
    buffered_count = value_count = replayed_count = missing_count = 0
    sequence = applied_sequence
    for record in journal.read_records(after=applied_sequence, log_damage=True):
        missing_count += record.sequence - sequence - 1
        sequence = record.sequence
        for sample in record.samples:
            if sequence > device_sequences.get(sample[0], 0):
                buffered.setdefault(sample[0], []).append(sample)
                buffered_count += 1
                value_count += len(sample[1])
        for name, key, arguments in record.commands:
            if sequence > device_sequences.get(key, 0):
                _apply_samples(router, {key: buffered.pop(key)} if key in buffered else {})
                # A later record may have removed this device, and with it the incident.
                with contextlib.suppress(KeyError, ValueError):
                    router.execute_command(name, key, *arguments)
        if buffered_count >= _MAX_BUFFERED_SAMPLES or value_count >= _MAX_BUFFERED_VALUES:
            _apply_samples(router, buffered)
            replayed_count += buffered_count
            buffered, buffered_count, value_count = {}, 0, 0
    _apply_samples(router, buffered)
    journal.sequence = max([sequence, *device_sequences.values()])
    if replayed_count := replayed_count + buffered_count:
        logger.info("replayed %s samples from the journal", f"{replayed_count:,}")
    if missing_count := missing_count + journal.sequence - sequence:
        logger.error("%d journal records are missing or damaged; skipped them", missing_count)


def _apply_samples(router: Router, samples: Mapping[str, list[Any]]) -> None:
    for outcomes, _ in router.dispatch("process_samples", samples, False).values():
        if isinstance(outcomes[0], OSError):
            raise outcomes[0]
