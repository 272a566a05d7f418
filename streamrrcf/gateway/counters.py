"""Message counts, and rate-limited logging of rejections."""

import logging
import re
import time
from collections import Counter

from streamrrcf.gateway.interfaces import Origin

logger = logging.getLogger(__name__)

# Per minute: for one cause on one device or topic, and in total.
_MAX_LOG_LINES_PER_SOURCE = 10
_MAX_LOG_LINES = 1000
_VARIABLE_TEXT = re.compile(r"""["'].*|\d+""", re.DOTALL)


class Counters:
    """Totals since the process started."""

    def __init__(self) -> None:
        self.scored_count = self.alarm_count = self.rejected_count = self.denied_count = 0
        self.incident_counts: Counter[str] = Counter()  # by kind
        self._log_counts: Counter[tuple[str | None, str]] = Counter()
        self._logged_count = 0
        self._window_end = 0.0

    def record_rejection(self, origin: Origin, reason: object, key: str | None = None) -> None:
        self.rejected_count += 1
        if isinstance(origin, str):
            key, location = origin if key is None else key, f"topic {origin!r:.200}"
        else:
            location = f"line {origin:,}"
        self._log_limited(key, f"rejected {location}: ", str(reason))

    def record_denial(self, topic: str, message: str) -> None:
        self.denied_count += 1
        self._log_limited(topic, "", message)

    def _log_limited(self, source: str | None, prefix: str, reason: str) -> None:
        if (now := time.monotonic()) >= self._window_end:
            self._window_end, self._logged_count = now + 60, 0
            self._log_counts.clear()
        if self._logged_count >= _MAX_LOG_LINES:
            return
        bucket = source, _VARIABLE_TEXT.sub("", reason)
        self._log_counts[bucket] += 1
        if self._log_counts[bucket] <= _MAX_LOG_LINES_PER_SOURCE:
            self._logged_count += 1
            is_last = self._log_counts[bucket] == _MAX_LOG_LINES_PER_SOURCE
            suffix = " (repeats are only counted for the rest of this minute)" if is_last else ""
            logger.warning("%s%s%s", prefix, reason, suffix)

    def __str__(self) -> str:
        return (
            f"{self.scored_count:,} scored, {self.alarm_count:,} alarms, "
            f"{self.rejected_count:,} rejected"
        )
