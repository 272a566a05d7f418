"""An encoder turns readings into a point for the forest. This module is their common interface.

An encoder is a named tuple of arrays. The step uses these of them:

- `header`, one `ENCODER_HEADER`;
- `bounds`, from `compute_bounds`;
- `observations`, one `OBSERVATION` per channel;
- `point`, of the next sample;
- `buffer`, the points that the forest has not learned yet.

Python calls its methods:

- `create(header, features)` returns one with no channels;
- `with_channels(retained, new_values)` returns a copy, which may share only `buffer`, with the
  `retained` channels and a new one for each of `new_values`;
- `apply_parameters()` follows a change of `header` or `bounds` in such a copy;
- `get_state()` and `load_state(reader, channel_count)` cover all but the arrays above;
- `get_init_sample_count()` is about how many samples pass before a point is informative;
- `get_max_channels`, `select_dimensions`, `get_dimension_names` and `sum_by_channel` relate the
  channels to the point's dimensions.

The four kernels below select its module's function of the same name at compile time, so a program
compiles only the features that it uses.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numba.extending import overload

from streamrrcf._typing import FloatArray
from streamrrcf.core.results import Contribution, Explanation
from streamrrcf.features.surprise import encoder as surprise_encoder
from streamrrcf.features.surprise.encoder import SurpriseEncoder
from streamrrcf.features.window import encoder as window_encoder
from streamrrcf.features.window.encoder import WindowEncoder

type Encoder = SurpriseEncoder | WindowEncoder

ENCODERS: dict[str, type[Encoder]] = {
    "surprise": SurpriseEncoder,
    "stats": WindowEncoder,
    "raw": WindowEncoder,
}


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
    """(encoder, values, time): compute the next sample's features. No state changes."""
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
