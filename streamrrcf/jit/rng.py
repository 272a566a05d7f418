"""Random numbers inside kernels: SplitMix64, with one 64-bit word of state per stream."""

import numpy as np
from numpy.typing import NDArray

from streamrrcf._typing import StructScalar
from streamrrcf.jit.decorators import inlined


def create_rng_states(seed: int | None, count: int) -> NDArray[np.uint64]:
    """Return the initial states of `count` independent streams."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64).view(np.uint64)


@inlined
def draw_uniform(owner: StructScalar) -> float:
    """Advance `owner.stream` and return a uniform random number in [0, 1)."""
    owner.stream += np.uint64(0x9E3779B97F4A7C15)
    bits = owner.stream
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53
