"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

# numba reads a structured array's fields as attributes, which numpy's types cannot express.
type StructArray = Any
type StructScalar = Any
