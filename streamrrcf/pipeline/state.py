"""Everything that a detector holds, as one value. Each change returns a new `Snapshot`.

Unchanged arrays are shared with the previous snapshot. Only the step kernel changes arrays in
use, so replacing the snapshot is atomic.
"""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray, IntArray, StructArray
from streamrrcf.core.point_buffer import load_buffer
from streamrrcf.features.deviation_filter import compute_bounds
from streamrrcf.features.encoder import ENCODERS, Encoder
from streamrrcf.features.encoder_header import ENCODER_HEADER, ENCODER_STATE
from streamrrcf.features.window.normalizers import NORMALIZATIONS
from streamrrcf.forest import model
from streamrrcf.forest.coordinates import ORIGIN
from streamrrcf.forest.serialization import get_forest_state, load_forest_state
from streamrrcf.incidents.log import IncidentLog, create_log, load_log
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline import step
from streamrrcf.pipeline.clock import create_clock, get_clock_state, load_clock
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.samples.channels import Channels
from streamrrcf.thresholds.learning_policy import POLICY_STATE, create_policy
from streamrrcf.thresholds.rolling import (
    RollingThreshold,
    ThresholdRule,
    create_threshold,
    load_threshold,
)


class Frontend(NamedTuple):
    """The stages before the forest, which are also all that `WindowedDetector` holds."""

    config: DetectorConfig
    channels: Channels
    clock: StructArray
    encoder: Encoder

    def with_channels(
        self, channels: Channels, values: FloatArray | None = None, retained: IntArray | None = None
    ) -> Frontend:
        """Keep the `retained` channels, or all. `values` is the first sample with the new ones."""
        retained = np.arange(len(self.channels.names)) if retained is None else retained
        new_values = np.zeros(0) if values is None else values[len(retained) :]
        self.encoder.header["has_memo"] = False  # the copy shares the clock's scratch record
        encoder = self.encoder.with_channels(retained, new_values)
        return Frontend(self.config, channels, self.clock, encoder)._apply_config()

    def with_config(self, config: DetectorConfig) -> Frontend:
        return self._replace(config=config).with_channels(self.channels)

    def with_capacity(self) -> Frontend:
        buffer = self.encoder.buffer.with_capacity()
        return self._replace(encoder=self.encoder._replace(buffer=buffer))

    def with_state(self, reader: StateReader) -> Frontend:
        """Load `get_state` into a new frontend."""
        channels = self.channels.with_state(reader.read_group("channels"))
        group = reader.read_group("encoder")
        self.encoder.header["state"] = ENCODER_STATE.load(group, "counters")
        encoder = self.encoder.load_state(group, len(channels.names))
        buffer = load_buffer(group.read_group("buffer"), len(encoder.point))
        encoder = encoder._replace(buffer=buffer)
        return Frontend(self.config, channels, load_clock(reader), encoder)._apply_config()

    def get_state(self) -> State:
        return {
            "channels": self.channels.get_state(),
            "clock": get_clock_state(self.clock),
            "encoder": {
                "counters": ENCODER_STATE.get_state(self.encoder.header["state"]),
                "buffer": self.encoder.buffer.get_state(),
                **self.encoder.get_state(),
            },
        }

    def create_threshold_rule(self) -> ThresholdRule:
        init_sample_count = self.encoder.get_init_sample_count() * self.config.stride
        return self.config.create_threshold_rule(init_sample_count)

    def _apply_config(self) -> Frontend:
        """Apply the mutable parameters in place, to an encoder that is not in use yet."""
        config, encoder = self.config, self.encoder
        encoder.header["can_accept"] = config.accept_after is not None
        encoder.bounds[:] = compute_bounds(
            self.channels.names, config.direction, config.min_deviation, config.context
        )
        encoder.apply_parameters()
        return self


def create_frontend(config: DetectorConfig, max_dimensions: int) -> Frontend:
    header = ENCODER_HEADER.create(
        window=config.window,
        stride=config.stride,
        normalization=NORMALIZATIONS[config.normalization],
        is_capped=config.is_calibrated,
    )
    encoder = ENCODERS[config.features].create(header, config.features)
    channels = Channels(limit=encoder.get_max_channels(max_dimensions))
    return Frontend(config, channels, create_clock(), encoder)._apply_config()


class Snapshot(NamedTuple):
    frontend: Frontend
    forest: model.Forest
    threshold: RollingThreshold
    policy: StructArray
    log: IncidentLog

    def get_arrays(self) -> step.PipelineState:
        clock, encoder, tracker = self.frontend.clock, self.frontend.encoder, self.log.tracker
        return step.PipelineState(clock, encoder, self.forest, self.threshold, self.policy, tracker)

    def with_config(self, config: DetectorConfig) -> Snapshot:
        frontend = self.frontend.with_config(config)
        return self._replace(
            frontend=frontend,
            threshold=self.threshold.with_rule(frontend.create_threshold_rule()),
            policy=create_policy(
                config.protect_detector, config.accept_after, self.policy["state"]
            ),
            log=self.log.with_quiet_period(config.quiet_period),
        )

    def with_channels(self, channels: Channels, values: FloatArray) -> Snapshot:
        """`channels` extends the present ones, and `values` is the first sample that has them."""
        retained = np.arange(len(self.frontend.channels.names))
        log = self.log.with_channels(retained, len(channels.names))
        return self._replace(frontend=self.frontend.with_channels(channels, values), log=log)

    def without_channels(self, names: Collection[Hashable]) -> Snapshot:
        """An open incident closes if all of its channels are removed."""
        frontend, forest, channels = self.frontend, self.forest, self.frontend.channels
        retained = np.flatnonzero([name not in names for name in channels.names])
        incidents = self.log.list_open(channels.names)
        orphans = [each.id for each in incidents if all(name in names for name in each.channels)]
        log = self.log.collect_closed(channels.names, orphans)[0]
        dimensions = frontend.encoder.select_dimensions(retained)
        dimensions = dimensions[dimensions < model.get_dimension_count(forest)]
        if len(dimensions) < model.get_dimension_count(forest):
            state = get_forest_state(forest)
            points = state["trees"]["points"] + state["frame"][ORIGIN]
            forest = build_forest(frontend.config, points.take(dimensions, axis=1))
        return self._replace(
            frontend=frontend.with_channels(channels.without_channels(names), retained=retained),
            forest=forest,
            log=log.with_channels(retained, len(retained)),
        )

    def with_capacity(self, status: int) -> Snapshot:
        """Allocate what the step kernel requested."""
        frontend, forest, threshold = self.frontend, self.forest, self.threshold
        if status & step.NEEDS_FOREST_CAPACITY:
            if new_count := len(frontend.encoder.point) - model.get_dimension_count(forest):
                forest = model.add_dimensions(forest, np.zeros(new_count))
            else:
                forest = model.grow_capacity(forest)
        if status & step.NEEDS_BUFFER_CAPACITY:
            frontend = frontend.with_capacity()
        if status & step.NEEDS_SCORE_CAPACITY:
            threshold = threshold.with_capacity()
        return self._replace(frontend=frontend, forest=forest, threshold=threshold)

    def with_acceptance_request(self) -> Snapshot:
        """Make the next sample accept the deferred ones."""
        policy = self.policy.copy()
        policy["state"]["is_accept_requested"] = True
        return self._replace(policy=policy)

    def get_state(self) -> State:
        return self.frontend.get_state() | {
            "forest": get_forest_state(self.forest),
            "threshold": self.threshold.get_state(),
            "policy": POLICY_STATE.get_state(self.policy["state"]),
            "incidents": self.log.get_state(),
        }


def create_snapshot(config: DetectorConfig, reader: StateReader | None = None) -> Snapshot:
    """Return a new snapshot, or the one that `reader` has."""
    frontend = create_frontend(config, model.get_max_dimensions(config.n_trees * config.tree_size))
    forest, rule = _create_forest(config), frontend.create_threshold_rule()
    if reader is None:
        threshold, policy_state, log = create_threshold(rule), None, create_log()
    else:
        frontend = frontend.with_state(reader)
        forest = load_forest_state(forest, reader.read_group("forest"))
        is_narrow = model.get_dimension_count(forest) <= len(frontend.encoder.point)
        reader.require(is_narrow, "forest", "has more dimensions than the features")
        threshold = load_threshold(rule, reader.read_group("threshold"))
        policy_state = POLICY_STATE.load(reader, "policy")
        log = load_log(reader.read_group("incidents"), len(frontend.channels.names))
    policy = create_policy(config.protect_detector, config.accept_after, policy_state)
    return Snapshot(frontend, forest, threshold, policy, log.with_quiet_period(config.quiet_period))


def _create_forest(config: DetectorConfig) -> model.Forest:
    return model.create_forest(
        config.n_trees,
        config.tree_size,
        config.scoring,
        model.compute_decay(config.sampling, config.time_decay, config.tree_size),
        config.seed,
        is_compact=config.features == "surprise",
    )


def build_forest(config: DetectorConfig, points: FloatArray) -> model.Forest:
    """Return a new forest that has learned the rows of `points`."""
    forest = model.add_dimensions(_create_forest(config), np.zeros(points.shape[1]))
    if not points.size:
        return forest
    for point in points:
        while not model.insert_point(forest, point):
            forest = model.grow_capacity(forest)
    return forest


def count_bytes(arrays: Any) -> int:
    return sum(map(count_bytes, arrays)) if isinstance(arrays, tuple) else int(arrays.nbytes)
