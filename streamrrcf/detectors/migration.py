"""Conversion of a detector's saved state from format 1 to format 2."""

import math
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import NO_TIME
from streamrrcf.detectors.forest import RobustRandomCutForest
from streamrrcf.features.normalizers import SUMMARY_SIZE
from streamrrcf.features.surprise.migration import migrate_feature_state
from streamrrcf.features.window_features import STATS_NAMES
from streamrrcf.forest.coordinates import MAX_COORDINATE
from streamrrcf.forest.serialization import get_forest_state
from streamrrcf.incidents.log import create_log
from streamrrcf.incidents.records import ANOMALY_SLOT, OPEN, SHIFT
from streamrrcf.incidents.tracker import MIN_ALARMED_SIZE
from streamrrcf.persistence.state_reader import State, StateReader, get_record_state
from streamrrcf.pipeline.calibration import LEARNING_DELAY, NORMALIZER_WARM_UP
from streamrrcf.pipeline.clock import create_clock
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.point_buffer import DEFERRED, DELAYED, create_buffer
from streamrrcf.pipeline.state import build_forest
from streamrrcf.pipeline.surprise_encoder import DIMENSION_NAMES, POINT_SIZE, create_neutral_points


def migrate_from_version_1(class_name: str, state: Any) -> State:
    """Nested detectors have been loaded already. The result is validated when it is loaded."""
    reader = StateReader(state)
    parameters = dict(reader.read_value("parameters", dict))
    learned = _migrate_channels(reader.read_value("learned", dict))
    reader = StateReader(learned, "state.learned")
    if class_name == "StreamRRCF":
        learned = _migrate_stream(parameters, reader)
    elif class_name == "WindowedDetector":
        learned = _migrate_window(parameters, reader) | {"is_accept_requested": False}
        if parameters.get("features") == "surprise":
            parameters["detector"] = _retrain_detector(parameters["detector"])
    elif class_name in ("QuantileFilter", "KSigmaFilter"):
        deferred = reader.read_group("protection").read_value("held", list)
        learned = _migrate_filter(reader) | {"deferred": deferred}
    elif class_name == "IsolationForest" and learned.get("trees") is not None:
        # Format 1 has no training ranges, so no value counts as outside them until a refit.
        count = len(reader.read_group("trees").read_array("medians", np.float64, (None,)))
        extremes = np.full((2, count), [[-MAX_COORDINATE], [MAX_COORDINATE]], np.float32)
        learned["trees"]["extremes"] = extremes
    return {"parameters": parameters, "learned": learned}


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
    log = create_log(len(state["channels"]["names"]))
    log.tracker.channels["last_index"] = max(sample_count - 1, 0)
    log.tracker.channels["last_zone"] = NO_TIME

    # Format 1 has only the end of the open incident, which must not raise a second alarm.
    end = reader.read_int("quiet_until") - 1 - settings.read_int("quiet_period")
    if end >= 0 and reader.read_int("quiet_until") > sample_count:
        episodes = log.tracker.episodes[:, ANOMALY_SLOT]
        episodes["status"], episodes["kind"] = OPEN, SHIFT
        episodes["start"] = episodes["end"] = episodes["end_elapsed"] = end
        episodes["start_zone"] = episodes["end_zone"] = NO_TIME
        log.tracker.channels["join_index"] = sample_count
        log.tracker.channels["alarmed_size"] = MIN_ALARMED_SIZE
        log.tracker.header["next_id"] = 1
    forest_state = reader.read_value("forest", dict)
    if parameters.get("features") == "surprise":  # its points have the dimensions of other features
        config = DetectorConfig(**parameters)
        forest_state = get_forest_state(
            build_forest(config, create_neutral_points(config.tree_size))
        )
    return {
        **state,
        **_migrate_filter(reader.read_group("filter")),
        "clock": get_record_state(create_clock(sample_count)[:1]),
        "forest": forest_state,
        "incidents": log.get_state(),
    }


def _retrain_detector(detector: Any) -> Any:
    """Replace a wrapped detector that has learned the default features of format 1."""
    detector = detector.clone()
    for point in create_neutral_points(getattr(detector, "tree_size", DetectorConfig.tree_size)):
        if isinstance(detector, RobustRandomCutForest):
            detector.learn_values(point)
        else:
            detector.learn_one(dict(zip(DIMENSION_NAMES, point.tolist(), strict=True)))
    return detector


def _migrate_window(parameters: State, reader: StateReader) -> State:
    channels, encoder = reader.read_group("channels"), reader.read_group("encoder")
    channel_count = len(channels.read_value("names", list))
    window = StateReader(parameters, "state.parameters").read_int("window", 1)
    sample_count = reader.read_int("n_seen")
    if parameters.get("features") == "surprise":
        learned_count = encoder.read_int("n_learned") + LEARNING_DELAY
        state: State = {
            "features": migrate_feature_state(encoder, channel_count, window, sample_count - 1),
            "buffer": create_buffer(POINT_SIZE).get_state(),
        }
    else:
        warm_up_count = 1 if parameters.get("normalization") == "off" else NORMALIZER_WARM_UP
        learned_count = warm_up_count - encoder.read_int("n_unsettled", high=warm_up_count)
        feature_count = len(STATS_NAMES) if parameters.get("features") == "stats" else window
        shape = channel_count, feature_count
        delayed = _read_rows(encoder.read_group("waiting"), shape)
        deferred = _read_rows(reader.read_group("held"), shape)
        tags = np.repeat([DELAYED, DEFERRED], [len(delayed), len(deferred)])
        learned = encoder.read_group("normalizer").read_array(
            "summaries", np.float64, (None, SUMMARY_SIZE)
        )
        summaries = np.zeros((math.prod(shape), SUMMARY_SIZE))
        summaries[: len(learned)] = learned
        state = {
            "ring": encoder.read_group("features").read_value("rows", np.ndarray),
            "summaries": summaries.reshape(*shape, SUMMARY_SIZE),
            "buffer": create_buffer(
                len(summaries), tags, np.vstack((delayed, deferred))
            ).get_state(),
        }
    state["counters"] = {
        "sample_count": sample_count,
        "learned_count": learned_count,
        "last_score": reader.read_float("last_score"),
    }
    clock = get_record_state(create_clock(sample_count)[:1])
    return {"channels": dict(channels.fields), "clock": clock, "encoder": state}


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
