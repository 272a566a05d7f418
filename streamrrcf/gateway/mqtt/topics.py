"""The topics that the gateway publishes to."""

import re
from urllib.parse import quote

_KEY_LEVEL = "/{key}"
_MAX_KEY_LEVELS = 32
_STATUS_PREFIX = "streamrrcf/status/"
_INVALID_IN_TOPIC = re.compile(r"[+#\0]|\{key\}")


class OutputTopics:
    """The result topic, or one per key if it ends in `/{key}`, and the status topic.

    Examples
    --------
    >>> topics = OutputTopics("alarms/{key}", None)
    >>> topics.get_result_topic("pump/#1"), topics.status
    ('alarms/pump/%231', 'streamrrcf/status/alarms')
    """

    def __init__(self, template: str, status_topic: str | None) -> None:
        self.base = template.removesuffix(_KEY_LEVEL)
        self.is_per_key = self.base != template
        if not self.base or _INVALID_IN_TOPIC.search(self.base):
            raise ValueError(
                f"--publish needs a topic without + or #, optionally ending in {_KEY_LEVEL}; "
                f"got {template!r}"
            )
        # Outside the result topics, whose subscribers expect JSON.
        self.status = _STATUS_PREFIX + self.base if status_topic is None else status_topic
        if _INVALID_IN_TOPIC.search(self.status):
            raise ValueError(f"--status-topic needs a topic without + or #; got {status_topic!r}")

    def get_result_topic(self, key: str | None) -> str:
        if not self.is_per_key:
            return self.base
        # Escaped, a key has no wildcard, and no character or depth that brokers reject.
        levels = (key or "").split("/", _MAX_KEY_LEVELS - 1)
        return "/".join([self.base, *(quote(level, safe=":@= ") for level in levels)])

    def contains(self, topic: str) -> bool:
        if topic == self.status or is_status_topic(topic):
            return True
        return topic.startswith(f"{self.base}/") if self.is_per_key else topic == self.base


def is_status_topic(topic: str) -> bool:
    """Whether this is the default status topic of some gateway."""
    return topic.startswith(_STATUS_PREFIX)
