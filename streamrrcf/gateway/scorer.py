"""From a batch of parsed samples to the fleet, and from its outcomes to output records."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from streamrrcf.core.intervals import Intervals
from streamrrcf.core.times import NUMERIC_TIME
from streamrrcf.fleet.fleet import Fleet
from streamrrcf.fleet.journal import JournalSample
from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.interfaces import Batch
from streamrrcf.gateway.records import OutputRecord, create_alarm_record, create_incident_record
from streamrrcf.gateway.silence import KeyedIncident

logger = logging.getLogger(__name__)


class OutputSelection(NamedTuple):
    """Which kinds of record are written. `results` includes the alarms."""

    results: bool = True
    alarms: bool = True
    incidents: bool = False


@dataclass
class ScoredBatch:
    """The accepted samples, their result records, and the incidents that opened or closed."""

    samples: list[JournalSample]
    records: list[OutputRecord]
    events: list[KeyedIncident]
    has_alarm: bool


class Scorer:
    def __init__(
        self, fleet: Fleet, counters: Counters, selection: OutputSelection, maintenance: Intervals
    ) -> None:
        self.selection = selection
        self._fleet = fleet
        self._counters = counters
        self._maintenance = maintenance

    def score_batch(
        self, batch: Batch, now: float, wait_for_disk: Callable[[OSError], None]
    ) -> ScoredBatch:
        """Score the samples. For as long as a device cannot be loaded, call `wait_for_disk`."""
        maintenance = self._maintenance
        has_intervals = bool(maintenance.pairs or maintenance.by_key)
        samples: list[JournalSample] = [
            (
                key,
                values,
                # A datetime has microseconds, and every route to the detector must agree on it.
                None if t is None else (t if zone == NUMERIC_TIME else round(t * 1e6) / 1e6, zone),
                has_intervals
                and maintenance.select_key(key).contains(now if t is None else t, zone),
            )
            for key, t, _, values, zone in batch.samples
        ]
        events: list[KeyedIncident] = []

        def process(subset: Sequence[JournalSample]) -> list[Any]:
            return self._fleet.process_samples(
                subset, self.selection.alarms, on_incident=lambda *event: events.append(event)
            )

        outcomes = process(samples)
        parsed_samples = batch.samples
        if set(map(type, outcomes)) != {tuple}:
            while failed := [i for i, item in enumerate(outcomes) if isinstance(item, OSError)]:
                wait_for_disk(outcomes[failed[0]])
                for index, item in zip(failed, process([samples[i] for i in failed]), strict=True):
                    outcomes[index] = item
            is_accepted = [isinstance(outcome, tuple) for outcome in outcomes]
            for origin, outcome, sample in zip(batch.origins, outcomes, samples, strict=True):
                if not isinstance(outcome, tuple):
                    self._counters.record_rejection(origin, outcome, sample[0])
            samples = list(compress(samples, is_accepted))
            parsed_samples = list(compress(parsed_samples, is_accepted))
            outcomes = list(compress(outcomes, is_accepted))
        return self._create_records(samples, parsed_samples, outcomes, events)

    def report_incidents(self, events: Sequence[KeyedIncident]) -> list[OutputRecord]:
        """Count these events, and return their records if incidents are selected."""
        for key, incident in events:
            if incident.is_open:
                self._counters.incident_counts[incident.kind] += 1
                if incident.kind == "silence" and not self.selection.incidents:
                    logger.warning("device %.200r: %s", key, incident)
        if not self.selection.incidents:
            return []
        return [create_incident_record(key, incident) for key, incident in events]

    def _create_records(
        self,
        samples: list[JournalSample],
        parsed_samples: Sequence[Any],
        outcomes: Sequence[Any],
        events: list[KeyedIncident],
    ) -> ScoredBatch:
        incident_ids = {
            (key, incident.start + 1): incident.id
            for key, incident in events
            if incident.is_open and incident.kind != "silence"
        }
        records: list[OutputRecord] = []
        writes_results, writes_alarms, _ = self.selection
        alarm_count = 0
        for (key, _, time_text, _, _), (result, count, explanation) in zip(
            parsed_samples, outcomes, strict=True
        ):
            if type(time_text) is int and time_text.bit_length() > 63:
                time_text = str(time_text)  # the journal's integers have 64 bits
            if result.alarm:
                alarm_count += 1
                if writes_alarms:
                    values = key or None, time_text, count, *result
                    incident_id = incident_ids.get((key, count))
                    records.append(create_alarm_record(values, incident_id, explanation or {}))
            elif writes_results:
                records.append((key or None, time_text, count, *result))
        self._counters.scored_count += len(outcomes)
        self._counters.alarm_count += alarm_count
        return ScoredBatch(samples, records, events, alarm_count > 0)
