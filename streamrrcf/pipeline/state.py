"""Everything that a detector holds, as one value. Each change returns a new `Snapshot`.

Unchanged arrays are shared with the previous snapshot. Only the step kernel changes arrays in
use, so replacing the snapshot is atomic.
"""

import math
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.forest import model
from streamrrcf.forest.coordinates import ORIGIN
from streamrrcf.forest.serialization import get_forest_state, load_forest_state
from streamrrcf.incidents.log import IncidentLog, create_log, load_log
from streamrrcf.persistence.state_reader import State, StateReader, get_record_state
from streamrrcf.pipeline.clock import create_clock, load_clock
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.encoder import (
    create_encoder,
    get_encoder_state,
    get_init_sample_count,
    get_max_channels,
    load_encoder,
    resize_encoder,
)
from streamrrcf.pipeline.steps import (
    HEADER,
    NEEDS_BUFFER_CAPACITY,
    NEEDS_FOREST_CAPACITY,
    NEEDS_SCORE_CAPACITY,
    PipelineState,
)
from streamrrcf.samples.channels import Channels
from streamrrcf.thresholds.learning_policy import POLICY_STATE, create_policy
from streamrrcf.thresholds.rolling import create_threshold, load_threshold


class Snapshot(NamedTuple):
    config: DetectorConfig
    channels: Channels
    log: IncidentLog
    arrays: PipelineState

    def replace(self, **changes: Any) -> Snapshot:
        """Replace fields of the snapshot or of its arrays. The memo is dropped."""
        config = changes.pop("config", self.config)
        channels, log = changes.pop("channels", self.channels), changes.pop("log", self.log)
        arrays = self.arrays._replace(tracker=log.tracker, **changes)
        return _assemble(
            config, channels, log, *arrays[2:-1], self.arrays.header["has_warmed_up"][0]
        )

    def with_config(self, config: DetectorConfig) -> Snapshot:
        encoder, policy_state = self.arrays.encoder, self.arrays.policy["state"]
        rule = config.create_threshold_rule(get_init_sample_count(encoder))
        return self.replace(
            config=config,
            log=self.log.with_quiet_period(config.quiet_period),
            encoder=resize_encoder(encoder, config, self.channels.names),
            threshold=self.arrays.threshold.with_rule(rule),
            policy=create_policy(config.protect_detector, config.accept_after, policy_state),
        )

    def with_channels(self, channels: Channels, values: FloatArray) -> Snapshot:
        """`channels` extends the present ones, and `values` is the first sample that has them."""
        return self.replace(
            channels=channels,
            log=self.log.with_channels(np.arange(len(self.channels.names)), len(channels.names)),
            encoder=resize_encoder(self.arrays.encoder, self.config, channels.names, values),
        )

    def without_channels(self, names: Collection[Hashable]) -> Snapshot:
        """An open incident closes if all of its channels are removed."""
        channels, encoder, forest = self.channels, self.arrays.encoder, self.arrays.forest
        retained = np.flatnonzero([name not in names for name in channels.names])
        incidents = self.log.list_open(channels.names)
        orphans = [each.id for each in incidents if all(name in names for name in each.channels)]
        log = self.log.collect_closed(channels.names, orphans)[0]
        dimensions = encoder.select_dimensions(retained)
        dimensions = dimensions[dimensions < model.get_dimension_count(forest)]
        if len(dimensions) < model.get_dimension_count(forest):
            forest = _rebuild_forest(self.config, forest, dimensions)
        channels = channels.without_channels(names)
        return self.replace(
            channels=channels,
            log=log.with_channels(retained, len(retained)),
            encoder=resize_encoder(encoder, self.config, channels.names, retained=retained),
            forest=forest,
        )

    def with_capacity(self, status: int) -> Snapshot:
        """Allocate what the step kernel requested."""
        _, _, _, encoder, forest, threshold, _, _ = self.arrays
        if status & NEEDS_FOREST_CAPACITY:
            new_count = len(encoder.point) - model.get_dimension_count(forest)
            if new_count:
                forest = model.add_dimensions(forest, np.zeros(new_count))
            else:
                forest = model.grow_capacity(forest)
        if status & NEEDS_BUFFER_CAPACITY:
            encoder = encoder._replace(buffer=encoder.buffer.with_capacity())
        if status & NEEDS_SCORE_CAPACITY:
            threshold = threshold.with_capacity()
        return self.replace(encoder=encoder, forest=forest, threshold=threshold)

    @property
    def nbytes(self) -> int:
        return count_bytes(self.arrays) + int(self.log.history.nbytes)

    def get_state(self) -> State:
        arrays = self.arrays
        return {
            "channels": self.channels.get_state(),
            "clock": get_record_state(arrays.clock[:1]),
            "encoder": get_encoder_state(arrays.encoder),
            "forest": get_forest_state(arrays.forest),
            "threshold": arrays.threshold.get_state(),
            "policy": get_record_state(arrays.policy["state"]),
            "incidents": self.log.get_state(),
        }


def create_snapshot(config: DetectorConfig) -> Snapshot:
    encoder, channels, forest = _create_stages(config)
    return _assemble(
        config,
        channels,
        create_log().with_quiet_period(config.quiet_period),
        create_clock(),
        resize_encoder(encoder, config, ()),
        forest,
        create_threshold(config.create_threshold_rule(get_init_sample_count(encoder))),
        create_policy(config.protect_detector, config.accept_after),
        False,
    )


def load_snapshot(config: DetectorConfig, reader: StateReader) -> Snapshot:
    encoder, channels, forest = _create_stages(config)
    channels = channels.with_state(reader.read_group("channels"))
    encoder = load_encoder(encoder, config, channels.names, reader.read_group("encoder"))
    forest = load_forest_state(forest, reader.read_group("forest"))
    is_narrow = model.get_dimension_count(forest) <= len(encoder.point)
    reader.require(is_narrow, "forest", "has more dimensions than the features")
    log = load_log(reader.read_group("incidents"), len(channels.names))
    rule = config.create_threshold_rule(get_init_sample_count(encoder))
    threshold = load_threshold(rule, reader.read_group("threshold"))
    policy_state = reader.read_record("policy", POLICY_STATE)
    return _assemble(
        config,
        channels,
        log.with_quiet_period(config.quiet_period),
        load_clock(reader, "clock"),
        encoder,
        forest,
        threshold,
        create_policy(config.protect_detector, config.accept_after, policy_state),
        threshold.get_level_view()[0] != math.inf and bool(channels.names),
    )


def _create_stages(config: DetectorConfig) -> tuple[Any, Channels, model.Forest]:
    encoder = create_encoder(config)
    max_dimensions = model.get_max_dimensions(config.n_trees * config.tree_size)
    channels = Channels(limit=get_max_channels(encoder, max_dimensions))
    return encoder, channels, _create_forest(config)


def _create_forest(config: DetectorConfig) -> model.Forest:
    return model.create_forest(
        config.n_trees,
        config.tree_size,
        config.scoring,
        config.forest_decay,
        config.seed,
        is_compact=config.features == "surprise",
    )


def _rebuild_forest(
    config: DetectorConfig, previous: model.Forest, dimensions: IntArray
) -> model.Forest:
    """Return a new forest that has learned the stored points, reduced to `dimensions`."""
    state = get_forest_state(previous)
    points = (state["trees"]["points"] + state["frame"][ORIGIN]).take(dimensions, axis=1)
    return build_forest(config, points)


def build_forest(config: DetectorConfig, points: FloatArray) -> model.Forest:
    """Return a new forest that has learned the rows of `points`."""
    forest = model.add_dimensions(_create_forest(config), np.zeros(points.shape[1]))
    for point in points if points.size else ():
        while not model.insert_point(forest, point):
            forest = model.grow_capacity(forest)
    return forest


def _assemble(
    config: DetectorConfig,
    channels: Channels,
    log: IncidentLog,
    clock: Any,
    encoder: Any,
    forest: model.Forest,
    threshold: Any,
    policy: Any,
    has_warmed_up: bool,
) -> Snapshot:
    uses_time, dimension_count = config.features == "surprise", model.get_dimension_count(forest)
    fields = 0, config.is_calibrated, uses_time, dimension_count, has_warmed_up, 0, 0.0
    header, memo_values = np.array([fields], HEADER), np.zeros(len(channels.names))
    arrays = PipelineState(
        header, memo_values, clock, encoder, forest, threshold, policy, log.tracker
    )
    return Snapshot(config, channels, log, arrays)


def count_bytes(arrays: Any) -> int:
    return sum(map(count_bytes, arrays)) if isinstance(arrays, tuple) else int(arrays.nbytes)
