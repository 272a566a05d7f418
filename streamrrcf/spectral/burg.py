"""The residual of a window after linear prediction, by Burg's method.

A Fourier transform joins a window's ends. With a trend or a cycle the jump between them falls on
the newest sample, where it looks like a spike and hides real ones. Prediction errors have no jump.
"""

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.jit.decorators import batch_kernel
from streamrrcf.spectral import kernels

# A network learns to score its window's last position low, so the oldest error is put there.
NEWEST = -2

_ORDER = 4
# Errors up to this fraction of the window's range come from the fit, as on a cycle without noise.
_MIN_ERROR_FRACTION = 0.02


def compute_prediction_errors(windows: FloatArray) -> FloatArray:
    """The errors of windows shaped (count, length), rotated so that the newest is at `NEWEST`."""
    errors = np.empty(windows.shape)
    kernels.rescale_rows(windows, errors, np.empty(len(windows)))
    _apply_burg_filter(errors, min(_ORDER, windows.shape[1] // 4), np.empty(windows.shape[1]))
    return errors


@batch_kernel
def _apply_burg_filter(windows: FloatArray, order: int, backward: FloatArray) -> None:
    """Predict in place from the `order` samples before or, at the start, from those after."""
    length = windows.shape[1]
    for row in range(len(windows)):
        forward = windows[row]
        mean = forward.mean()
        for i in range(length):
            forward[i] = backward[i] = forward[i] - mean
        for lag in range(1, order + 1):
            product = power = 0.0
            for i in range(lag, length):
                product += forward[i] * backward[i - lag]
                power += forward[i] ** 2 + backward[i - lag] ** 2
            reflection = 2 * product / power if power else 0.0
            for i in range(lag, length):
                forward_error, backward_error = forward[i], backward[i - lag]
                forward[i] = forward_error - reflection * backward_error
                backward[i - lag] = backward_error - reflection * forward_error
        largest = 0.0
        for i in range(length):
            source = (i + 1) % length
            forward[i] = backward[source] if source < order else forward[source]
            largest = max(largest, abs(forward[i]))
        if largest <= _MIN_ERROR_FRACTION:
            forward[:] = 0.0
