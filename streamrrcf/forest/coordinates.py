"""From a sample's float64 values to the float32 point that trees work with.

A *frame* has a column per dimension. Its rows are the origin that is subtracted, the last finite
values, which replace missing ones, and in a dynamic forest the first points, which set the origin.
"""

import math

from streamrrcf._typing import Float32Array, FloatArray
from streamrrcf.jit.decorators import inlined, kernel

ORIGIN, LAST_VALUES, INIT_BUFFER = 0, 1, 2
INIT_SAMPLE_COUNT = 5

# Small enough that the sides of a box with the most dimensions sum to a finite float32.
MAX_COORDINATE = 1e33


@inlined
def write_coordinates(values: FloatArray, frame: FloatArray, point: Float32Array) -> None:
    for dimension in range(frame.shape[1]):
        value = (
            values[dimension] if math.isfinite(values[dimension]) else frame[LAST_VALUES, dimension]
        )
        shifted = value - frame[ORIGIN, dimension]
        point[dimension] = min(max(shifted, -MAX_COORDINATE), MAX_COORDINATE)


@kernel
def write_points(table: FloatArray, frame: FloatArray, points: Float32Array) -> None:
    for row in range(len(table)):
        write_coordinates(table[row], frame, points[row])


@inlined
def update_last_values(values: FloatArray, frame: FloatArray) -> None:
    for dimension in range(frame.shape[1]):
        if math.isfinite(values[dimension]):
            frame[LAST_VALUES, dimension] = values[dimension]


@kernel
def choose_origin(frame: FloatArray) -> bool:
    """Set the origin of each dimension whose range in the init buffer is too small for float32.

    An outlier or a repeated no-data value never becomes the origin, which would cost every later
    point its precision. Return whether any origin is nonzero.
    """
    is_shifted = False
    for dimension in range(frame.shape[1]):
        low = high = frame[INIT_BUFFER, dimension]
        for row in range(INIT_BUFFER, len(frame)):
            low, high = min(low, frame[row, dimension]), max(high, frame[row, dimension])
        if low < high and high / 2 - low / 2 < abs(low) / 2048:
            frame[ORIGIN, dimension] = low
            is_shifted = True
    return is_shifted
