"""From a fitted detector to a streaming one."""

from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.column_roles import is_time_name

# With its default decay, a streaming forest holds little that is older than this.
_RETAINED_SAMPLE_COUNT = 8192

_SCORE_PARAMETERS = ("window", "features", "normalization", "tree_size", "scoring")


def get_recent_samples(tables: list[FloatArray], window: int) -> FloatArray:
    count = _RETAINED_SAMPLE_COUNT + window
    return np.concatenate([rows[-count:] for rows in tables])[-count:].copy()


def create_stream(
    channels: Channels, samples: FloatArray, inherited: dict[str, Any], overrides: dict[str, Any]
) -> StreamRRCF:
    """Create a stream from `inherited` parameters and `overrides`, and train it on `samples`."""
    params = inherited | overrides
    changes_scores = any(params[name] != inherited[name] for name in _SCORE_PARAMETERS)
    implies_rule = overrides.get("k") is not None or overrides.get("q") is not None
    if (changes_scores or implies_rule) and "threshold" not in overrides:
        del params["threshold"]
    # A rolling threshold needs scores from after the warm-up. A fixed one needs none, and anomalies
    # among the training samples could only suppress the first real alarm.
    is_rolling = isinstance(params.get("threshold", ""), str)
    params.setdefault("warm_up", len(samples) // 4 if is_rolling else len(samples))
    stream = StreamRRCF(**params)
    by_name = dict(zip(channels.names, samples.T, strict=True))
    columns = {name: by_name[name] for name in channels.get_positional_names(len(by_name))}
    if isinstance(channels.time_name, str) and is_time_name(channels.time_name):
        # With no times in it, this column only tells the stream which key is the time.
        columns[channels.time_name] = np.full(len(samples), np.nan)
    stream.process_many(columns)
    return stream
