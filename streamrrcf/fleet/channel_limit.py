"""The limit on a device's channels, and the expiry of absent ones."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from streamrrcf.core.times import is_datetime
from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.persistence.codec import encode
from streamrrcf.samples.channels import MAX_NAME_LENGTH

# Whenever a device gets a new channel, those missing from this many consecutive samples expire.
EXPIRY_SAMPLE_COUNT = 10_000
# At `max_channels`, a channel can expire if it has fewer readings, or was missing this many times.
MIN_SAMPLE_COUNT = 4


def find_new_channels(x: Any, channels: Collection[Hashable]) -> Collection[Hashable]:
    """The channels that sample `x` would add."""
    if hasattr(x, "keys"):
        return [
            name
            for name, value in dict(x).items()
            if name not in channels and not is_datetime(value)
        ]
    is_sequence = isinstance(x, list | tuple) or np.ndim(x) == 1
    return range(len(x) if is_sequence and not channels else 0)


def find_expired_channels(
    detector: StreamRRCF, new_channels: Collection[Hashable], sample: Any, max_channels: int
) -> list[Hashable]:
    """The channels to remove before `sample` adds `new_channels`. Raises if they cannot be added.

    A channel that `sample` names never expires.
    """
    missing_counts, reading_counts = detector.get_missing_counts(), detector.get_reading_counts()
    absent = [name for name in missing_counts if name not in sample]
    absent.sort(key=lambda name: -missing_counts[name])
    expired = [name for name in absent if missing_counts[name] >= EXPIRY_SAMPLE_COUNT]
    # A rejected sample does not advance the missing counts, so transient channels cannot wait.
    transient = [name for name in absent if reading_counts[name] < MIN_SAMPLE_COUNT]
    inactive = [name for name in absent if missing_counts[name] >= MIN_SAMPLE_COUNT]
    candidates = list(dict.fromkeys(expired + transient + inactive))
    channel_count = len(missing_counts) + len(new_channels)
    excess_count = channel_count - max_channels
    if excess_count > len(candidates):
        raise ValueError(
            f"{channel_count:,} channels exceed the limit of {max_channels:,} (max_channels)"
        )
    for name in new_channels:
        _validate_channel_name(name)
    if excess_count <= len(expired):
        return expired
    # Removing channels rebuilds the forest, so more are removed than this sample needs.
    return candidates[: max(excess_count, len(transient) // 2)]


def _validate_channel_name(name: Hashable) -> None:
    if len(str(name)) > MAX_NAME_LENGTH:
        raise ValueError(
            f"the channel name {name!r:.40}... is longer than {MAX_NAME_LENGTH:,} characters"
        )
    try:
        encode(name, [], "a channel name")
    except TypeError:
        raise ValueError(f"a channel name must be text or a number, got {name!r:.60}") from None
