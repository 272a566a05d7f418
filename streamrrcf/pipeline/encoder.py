"""An encoder turns readings into a point for the forest: features, then a normalizer.

The kernels here select an implementation by the encoder's type at compile time, so a program
compiles only the features that it uses.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numba.extending import overload

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.core.results import Contribution, Explanation
from streamrrcf.features.deviation_filter import compute_bounds
from streamrrcf.features.normalizers import NORMALIZATIONS
from streamrrcf.features.surprise.state import INIT_SAMPLE_COUNT
from streamrrcf.persistence.state_reader import State, StateReader, get_record_state
from streamrrcf.pipeline import surprise_encoder, window_encoder
from streamrrcf.pipeline.calibration import NORMALIZER_WARM_UP
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.encoder_header import ENCODER_HEADER, ENCODER_STATE
from streamrrcf.pipeline.surprise_encoder import SurpriseEncoder, create_surprise_encoder
from streamrrcf.pipeline.window_encoder import WindowEncoder, create_window_encoder
from streamrrcf.samples.channels import MAX_CHANNELS

type Encoder = SurpriseEncoder | WindowEncoder

MAX_WINDOW_VALUES = 2**22  # window * channels


def create_encoder(config: DetectorConfig) -> Encoder:
    """Create an encoder with no channels."""
    warm_up_count = 1 if config.normalization == "off" else NORMALIZER_WARM_UP
    fields = (0, 0, 0.0), config.stride, NORMALIZATIONS[config.normalization], warm_up_count, 0
    header = np.array([fields], ENCODER_HEADER)
    if config.features == "surprise":
        return create_surprise_encoder(header)
    return create_window_encoder(header, config.window, config.features == "stats")


def configure_encoder(
    encoder: Encoder, config: DetectorConfig, channel_names: Sequence[Hashable]
) -> Encoder:
    """Apply the configuration in place, to an encoder that is not in use yet."""
    encoder.bounds[:] = compute_bounds(
        channel_names, config.direction, config.min_deviation, config.context
    )
    return encoder.with_config(config)


def resize_encoder(
    encoder: Encoder,
    config: DetectorConfig,
    channel_names: Sequence[Hashable],
    values: FloatArray | None = None,
    retained: IntArray | None = None,
) -> Encoder:
    """Return a configured encoder with the `retained` channels, or all, and any new in `values`."""
    retained = np.arange(len(encoder.bounds)) if retained is None else retained
    new_values = np.zeros(0) if values is None else values[len(retained) :]
    return configure_encoder(encoder.with_channels(retained, new_values), config, channel_names)


def get_encoder_state(encoder: Encoder) -> State:
    return {"counters": get_record_state(encoder.header["state"]), **encoder.get_state()}


def load_encoder(
    encoder: Encoder, config: DetectorConfig, channel_names: Sequence[Hashable], reader: StateReader
) -> Encoder:
    """Load `get_encoder_state` into a new encoder."""
    encoder.header["state"] = reader.read_record("counters", ENCODER_STATE)
    return configure_encoder(encoder.load_state(reader, len(channel_names)), config, channel_names)


def get_init_sample_count(encoder: Encoder) -> int:
    """About how many samples pass before the first informative point is learned."""
    count = INIT_SAMPLE_COUNT
    if isinstance(encoder, WindowEncoder):
        count = len(encoder.ring) - 1 + encoder.header["warm_up_count"][0]
    return int(count * encoder.header["stride"][0])


def get_max_channels(encoder: Encoder, max_dimensions: int) -> int:
    if isinstance(encoder, SurpriseEncoder):
        return MAX_CHANNELS
    by_dimensions = max_dimensions // encoder.features.shape[1]
    return min(MAX_CHANNELS, MAX_WINDOW_VALUES // len(encoder.ring), int(by_dimensions))


def build_explanation(
    encoder: Encoder, channel_names: Sequence[Hashable], attribution: FloatArray
) -> Explanation:
    """Explain the sample whose observations and point were computed last."""
    if not channel_names:
        return {}
    shares, observations = encoder.sum_by_channel(attribution), encoder.observations
    if not shares.sum() > 0:
        shares = np.ones(len(shares))
    shares = shares / shares.sum()
    is_above, expected = observations["is_above"].tolist(), observations["expected"].tolist()
    return {
        channel_names[index]: Contribution(
            float(shares[index]), "up" if is_above[index] else "down", expected[index]
        )
        for index in np.argsort(-shares, kind="stable").tolist()
    }


def _dispatch(select: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call the function that `select` returns for the arguments' numba types."""
    options: Any = {"_nrt": False, "error_model": "numpy", "forceinline": True}
    overload(select, jit_options=options, strict=False)(select)
    return select


# Each function names both modules, so that the kernel cache follows their changes.


@_dispatch
def compute_features(*types: Any) -> Any:
    """(encoder, values, time): compute the next sample's features, and apply the bounds."""
    is_surprise = types[0].instance_class is SurpriseEncoder
    return (surprise_encoder if is_surprise else window_encoder).compute_features


@_dispatch
def compute_observations(*types: Any) -> Any:
    """(encoder, values): summarize the features by channel, in `encoder.observations`."""
    is_surprise = types[0].instance_class is SurpriseEncoder
    return (surprise_encoder if is_surprise else window_encoder).compute_observations


@_dispatch
def compute_point(*types: Any) -> Any:
    """(encoder) -> score cap: fill `encoder.point`, without the dismissed channels."""
    is_surprise = types[0].instance_class is SurpriseEncoder
    return (surprise_encoder if is_surprise else window_encoder).compute_point


@_dispatch
def update_encoder(*types: Any) -> Any:
    """(encoder, values, now, action): advance by the computed sample; points may become due."""
    is_surprise = types[0].instance_class is SurpriseEncoder
    return (surprise_encoder if is_surprise else window_encoder).update_encoder
