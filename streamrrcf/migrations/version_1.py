"""From format 1 (release 0.1.0) to format 2, except for the default features.

A field that format 1 lacks is left out, so it gets its initial value.
"""

import math
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.persistence.state_reader import State, StateReader

# The values of format 2.
_NO_TIME, _MAX_COORDINATE, _MIN_ALARMED_SIZE = 100_000.0, 1e33, 3.0
_OPEN, _SHIFT, _DELAYED_TAG, _DEFERRED_TAG = 1, 1, "01", "02"
_STATS_COUNT, _SUMMARY_SIZE, _NORMALIZER_WARM_UP, _LEARNING_DELAY = 8, 10, 32, 64


def upgrade_state(class_name: str, parameters: State, learned: State) -> State:
    """Convert `parameters` in place, and return the learned state."""
    learned = _migrate_channels(learned)
    reader = StateReader(learned, "state.learned")
    if class_name == "StreamRRCF":
        learned = _migrate_stream(parameters, reader)
    elif class_name == "WindowedDetector":
        learned = _migrate_window(parameters, reader) | {"is_accept_requested": False}
    elif class_name in ("QuantileFilter", "KSigmaFilter"):
        deferred = reader.read_group("protection").read_value("held", list)
        learned = _migrate_filter(reader) | {"deferred": deferred}
    elif class_name == "IsolationForest" and learned.get("trees") is not None:
        # Format 1 has no training ranges, so no value counts as outside them until a refit.
        count = len(reader.read_group("trees").read_array("medians", np.float64, (None,)))
        extremes = np.full((2, count), [[-_MAX_COORDINATE], [_MAX_COORDINATE]], np.float32)
        learned["trees"]["extremes"] = extremes
    return learned


def _migrate_channels(group: Any) -> Any:
    """Convert every `Channels` state, at any depth."""
    if not isinstance(group, dict):
        return group
    if group.keys() == {"names", "as_given"}:
        return {"names": group["names"], "input_order": group["as_given"], "time_name": None}
    return {key: _migrate_channels(value) for key, value in group.items()}


def _migrate_stream(parameters: State, reader: StateReader) -> State:
    settings = StateReader(parameters, "state.parameters")
    if not isinstance(parameters.get("threshold"), str):  # a higher one is now an error
        max_score = 1 if parameters.get("scoring") == "depth" else settings.read_int("tree_size")
        parameters["threshold"] = min(settings.read_float("threshold"), max_score)
    sample_count = reader.read_int("n_seen")
    state = _migrate_window(parameters, reader.read_group("windowed"))
    count = len(state["channels"]["names"])
    channel = {"last_index": max(sample_count - 1, 0), "last_zone": _NO_TIME}
    episodes = None

    # Format 1 has only the end of the open incident, which must not raise a second alarm.
    end = reader.read_int("quiet_until") - 1 - settings.read_int("quiet_period")
    if end >= 0 and reader.read_int("quiet_until") > sample_count:
        channel |= {"join_index": sample_count, "alarmed_size": _MIN_ALARMED_SIZE}
        episode = {"status": _OPEN, "channel": 0, "kind": _SHIFT, "start": end, "end": end}
        times = {"end_elapsed": float(end), "start_zone": _NO_TIME, "end_zone": _NO_TIME}
        episodes = _create_records(count, episode | times)
        episodes["channel"] = range(count)
    return {
        **state,
        **_migrate_filter(reader.read_group("filter")),
        "clock": _create_clock(sample_count),
        "forest": reader.read_value("forest", dict),
        "incidents": {
            "next_id": int(episodes is not None),
            "channels": _create_records(count, channel),
            "episodes": episodes,
            "history_names": [],
        },
    }


def _create_records(count: int, values: State) -> StructArray:
    dtype = [(name, type(value)) for name, value in values.items()]
    return np.array([tuple(values.values())] * count, dtype)


def _create_clock(sample_count: int) -> State:
    time = max(sample_count - 1.0, 0.0)
    return {"sample_count": sample_count, "time": time, "sample_time": time, "elapsed": time}


def _migrate_window(parameters: State, reader: StateReader) -> State:
    channels, encoder = reader.read_group("channels"), reader.read_group("encoder")
    channel_count = len(channels.read_value("names", list))
    window = StateReader(parameters, "state.parameters").read_int("window", 1)
    sample_count = reader.read_int("n_seen")
    if parameters.get("features") == "surprise":
        learned_count = encoder.read_int("n_learned") + _LEARNING_DELAY
        state: State = {"tracks": encoder.read_value("tracks", dict)}
        state["buffer"] = {"tags": "", "rows": np.zeros((0, 16))}
    else:
        warm_up_count = 1 if parameters.get("normalization") == "off" else _NORMALIZER_WARM_UP
        learned_count = warm_up_count - encoder.read_int("n_unsettled", high=warm_up_count)
        feature_count = _STATS_COUNT if parameters.get("features") == "stats" else window
        shape = channel_count, feature_count
        delayed = _read_rows(encoder.read_group("waiting"), shape)
        deferred = _read_rows(reader.read_group("held"), shape)
        tags = _DELAYED_TAG * len(delayed) + _DEFERRED_TAG * len(deferred)
        learned = encoder.read_group("normalizer").read_array(
            "summaries", np.float64, (None, _SUMMARY_SIZE)
        )
        summaries = np.zeros((math.prod(shape), _SUMMARY_SIZE))
        summaries[: len(learned)] = learned
        state = {
            "ring": encoder.read_group("features").read_value("rows", np.ndarray),
            "summaries": summaries.reshape(*shape, _SUMMARY_SIZE),
            "buffer": {"tags": tags, "rows": np.vstack((delayed, deferred))},
        }
    state["counters"] = {
        "sample_count": sample_count,
        "learned_count": learned_count,
        "last_score": reader.read_float("last_score"),
    }
    return {
        "channels": dict(channels.fields),
        "clock": _create_clock(sample_count),
        "encoder": state,
    }


def _read_rows(reader: StateReader, shape: tuple[int, int]) -> FloatArray:
    rows = reader.read_array("features", np.float64, (None, *shape), finite=False)
    return rows.reshape(len(rows), math.prod(shape))


def _migrate_filter(reader: StateReader) -> State:
    scores = reader.read_array("scores", np.float64, (None,))
    mean = float(scores[0] + (scores - scores[0]).mean()) if len(scores) else 0.0
    squares = float(((scores - mean) ** 2).sum())
    counters = {
        "sample_count": reader.read_int("n_seen"),
        "elapsed": 0.0,
        "score_count": len(scores),
        "consecutive_anomaly_count": reader.read_int("flags_in_a_row"),
        "mean": mean,
        "squares": squares,
        "peak_squares": squares,
    }
    run_count = reader.read_group("protection").read_float("pressure")
    return {
        "threshold": {"counters": counters, "scores": scores},
        "policy": {"run_count": run_count, "run_seconds": run_count, "is_accept_requested": 0},
    }
