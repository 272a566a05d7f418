"""Overlap between MQTT topic filters."""

import itertools
import re
from collections.abc import Iterable

_SHARE_PREFIX = re.compile(r"^\$share/[^/]+/")


def strip_share_prefix(topic_filter: str) -> str:
    return _SHARE_PREFIX.sub("", topic_filter)


def merge_overlapping_filters(filters: Iterable[str]) -> list[str]:
    """Replace overlapping filters with one that covers them, so no topic matches two.

    Examples
    --------
    >>> merge_overlapping_filters(["a/+/x", "a/b/+", "c/#", "c/d", "e"])
    ['e', 'a/+/+', 'c/#']
    """
    merged_filters = list(dict.fromkeys(filters))
    for first, second in itertools.combinations(merged_filters, 2):
        if cover := _find_cover(first.split("/"), second.split("/")):
            others = [text for text in merged_filters if text not in (first, second)]
            return merge_overlapping_filters([*others, "/".join(cover)])
    return merged_filters


def _find_cover(first: list[str], second: list[str]) -> list[str] | None:
    """The levels of the narrowest filter that covers both, or None if no topic matches both."""
    if first[0].startswith("$") != second[0].startswith("$"):
        return None  # a leading wildcard does not match a topic that starts with $
    cover: list[str] = []
    for levels in itertools.zip_longest(first, second):
        if "#" in levels:
            return [*cover, "#"]
        if None in levels or (levels[0] != levels[1] and "+" not in levels):
            return None
        cover.append("+" if "+" in levels else levels[0])
    return cover
