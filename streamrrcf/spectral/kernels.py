"""The loops around the Fourier transforms. Every array has one series in each row."""

import math

import numpy as np
from numpy.typing import NDArray

from streamrrcf._typing import Float32Array, FloatArray
from streamrrcf.jit.decorators import batch_kernel, inlined

# Amplitudes up to this, in a series rescaled to [0, 1], are rounding error and count as zero.
MIN_AMPLITUDE = 1e-8
# Likewise for differences in saliency, which is of the order of 1 at a spike.
MIN_SALIENCY = 1e-12
# A logit whose probability rounds to 0.
MIN_LOGIT = -1000.0


@inlined
def _compute_trailing_mean(values: FloatArray, window: int, means: FloatArray) -> None:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
        if i >= window:
            total -= values[i - window]
        means[i] = total / min(i + 1, window)


@batch_kernel
def compute_trailing_means(series: FloatArray, window: int, means: FloatArray) -> None:
    """The mean of the last `window` values at each position, or of all so far."""
    for row in range(len(series)):
        _compute_trailing_mean(series[row], window, means[row])


@batch_kernel
def extrapolate_value(values: FloatArray, points: int) -> float:
    newest = len(values) - 1
    estimate: float = values[newest - points + 1]
    for back in range(1, points + 1):
        estimate += (values[newest] - values[newest - back]) / back
    return estimate


@batch_kernel
def rescale_rows(series: FloatArray, scaled: FloatArray, offsets: FloatArray) -> None:
    """Map each series to [0, 1], and fill the rest of its row of `scaled` by extrapolation.

    `scaled + offset` is a multiple of the series. Saliency is the same for every multiple, and
    keeping the offset apart stops a large level from hiding small changes in rounding error.
    """
    length = series.shape[1]
    for row in range(len(series)):
        values, result = series[row], scaled[row]
        low = high = values[0]
        for i in range(length):
            low, high = min(low, values[i]), max(high, values[i])
        half_range = high / 2 - low / 2  # the whole range could overflow
        if half_range == 0:
            result[:] = 0.0
            offsets[row] = np.sign(low)
            continue
        for i in range(length):
            result[i] = (values[i] / 2 - low / 2) / half_range
        offsets[row] = low / 2 / half_range
        if len(result) > length:
            result[length:] = extrapolate_value(result[:length], len(result) - length)


@batch_kernel
def whiten_spectra(
    spectra: NDArray[np.complex128], offsets: FloatArray, window: int, scratch: FloatArray
) -> None:
    """Divide each bin by the trailing geometric mean of the amplitudes.

    On entry a row holds a real transform's bins 0 to n // 2; the others are their mirror image.
    `scratch` has shape (2, n).
    """
    length = spectra.shape[1]
    logs, mean_logs = scratch[0], scratch[1]
    for row in range(len(spectra)):
        spectrum = spectra[row]
        spectrum[0] += length * offsets[row]
        for i in range(length // 2 + 1):
            power = spectrum[i].real ** 2 + spectrum[i].imag ** 2
            if power > MIN_AMPLITUDE**2:
                logs[i] = math.log(power) / 2
            else:
                logs[i] = spectrum[i] = 0.0
            if 0 < i < length - i:
                logs[length - i], spectrum[length - i] = logs[i], spectrum[i].conjugate()
        _compute_trailing_mean(logs, window, mean_logs)
        for i in range(length):
            spectrum[i] *= math.exp(-mean_logs[i])


@batch_kernel
def compute_relative_saliency(saliency: FloatArray, window: int, scores: FloatArray) -> None:
    """The distance of each saliency from its trailing mean, as a multiple of that mean."""
    for row in range(len(saliency)):
        values, result = saliency[row], scores[row]
        _compute_trailing_mean(values, window, result)
        for i in range(len(values)):
            distance = abs(values[i] - result[i])
            is_negligible = distance <= MIN_SALIENCY
            result[i] = 0.0 if is_negligible else distance / max(result[i], MIN_SALIENCY)


@inlined
def _apply_dense_layer(
    parameters: Float32Array, offset: int, inputs: Float32Array, outputs: Float32Array
) -> int:
    """Apply ReLU and then the layer stored from `offset`. Return where the next layer starts."""
    width = len(outputs)
    biases = parameters[offset + len(inputs) * width :]
    for j in range(width):
        outputs[j] = biases[j]
    for i in range(len(inputs)):
        value = inputs[i]
        if value > 0:
            weights = parameters[offset + i * width :]
            for j in range(width):
                outputs[j] += value * weights[j]
    return offset + (len(inputs) + 1) * width


@batch_kernel
def compute_logits(
    parameters: Float32Array, saliency: FloatArray, scratch: Float32Array, logits: FloatArray
) -> None:
    """SR-CNN's layers, W -> W -> 2W -> 4W -> W. `scratch` has shape (2, 4W).

    Saliency is never negative, so the ReLU before the first layer changes nothing. A window
    without any saliency is constant, and gets `MIN_LOGIT` whatever the weights are.
    """
    window = saliency.shape[1]
    even, odd = scratch[0], scratch[1]
    for row in range(len(saliency)):
        is_constant = True
        for i in range(window):
            even[i] = saliency[row, i]
            is_constant &= saliency[row, i] == 0
        offset = _apply_dense_layer(parameters, 0, even[:window], odd[:window])
        offset = _apply_dense_layer(parameters, offset, odd[:window], even[: 2 * window])
        offset = _apply_dense_layer(parameters, offset, even[: 2 * window], odd)
        _apply_dense_layer(parameters, offset, odd, even[:window])
        for i in range(window):
            logits[row, i] = MIN_LOGIT if is_constant else even[i]
