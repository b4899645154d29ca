"""Streaming resampling, whose output does not depend on how the input is divided into blocks."""

from functools import cache

import numpy as np
import soxr

from arud.arrays import Array, Samples

_EMPTY = np.zeros(0, np.float32)
_PASSBAND_FRACTION = 0.45  # of the output rate, which a half-band filter leaves unchanged
_KAISER_BETA = 7.4
_MAX_CHUNK_S = 0.054  # the most audio that is filtered at once, and so the added latency
# A row of the matrix product gives this many consecutive outputs.
_OUTPUTS_PER_ROW = 16
# Neighbouring rows overlap in the input, so they are interleaved into this many matrices.
_MATRIX_COUNT = 4


class Resampler:
    """Converts a stream from `from_hz` to `to_hz`.

    Frequencies above `passband_hz` may be distorted. That allows halving the rate by a matrix
    product, which is faster than soxr from 48 kHz to 24 kHz. soxr does the remaining conversion.
    """

    def __init__(self, from_hz: int, to_hz: int, passband_hz: float = np.inf) -> None:
        min_rate_hz = max(to_hz, passband_hz / _PASSBAND_FRACTION)
        self._decimators = []
        while from_hz % 2 == 0 and from_hz // 2 >= min_rate_hz:
            from_hz //= 2
            self._decimators.append(_HalfBandDecimator(from_hz, passband_hz))
        self._soxr_stream = None
        if from_hz != to_hz:
            self._soxr_stream = soxr.ResampleStream(from_hz, to_hz, 1, dtype="float32")

    def push(self, samples: Samples, is_last: bool = False) -> Samples:
        """Return the next output. It never aliases `samples`, which the caller may reuse."""
        for decimator in self._decimators:
            samples = decimator.push(samples, is_last)
        if self._soxr_stream:
            return self._soxr_stream.resample_chunk(samples, is_last)
        return samples if self._decimators else samples.copy()

    def finish(self) -> Samples:
        """Return the samples that remain in the filters."""
        return self.push(_EMPTY, is_last=True)


class _HalfBandDecimator:
    """Halves the sample rate. Of the taps for the odd samples, only the middle one is not zero."""

    def __init__(self, to_hz: int, passband_hz: float) -> None:
        # A short filter suffices far above the passband. Its chunks are shorter too, because the
        # latencies of several stages add up.
        if passband_hz > to_hz / 4:
            self._tap_count, max_rows = 48, 20
        else:
            self._tap_count, max_rows = 16, 16
        self._weights = _build_filter_matrix(self._tap_count)
        self._row_count = min(
            max_rows, int(_MAX_CHUNK_S * to_hz / _OUTPUTS_PER_ROW / _MATRIX_COUNT)
        )
        self._pending = np.zeros(self._tap_count - 1, np.float32)

    def push(self, samples: Samples, is_last: bool) -> Samples:
        """Return the output for every complete chunk, or for all input if `is_last`."""
        # Rounding depends on the shape of a matrix product, so only whole chunks are filtered.
        chunk_size = self._row_count * _MATRIX_COUNT * _OUTPUTS_PER_ROW
        tap_count = self._tap_count
        signal = np.concatenate([self._pending, samples])
        final_output_count = (len(signal) - tap_count + 2) // 2
        if is_last:
            signal = np.concatenate([signal, np.zeros(2 * (chunk_size + tap_count), np.float32)])
        chunk_count = max(0, len(signal) // 2 - tap_count) // chunk_size
        self._pending = signal[2 * chunk_count * chunk_size :]
        if not chunk_count:
            return _EMPTY

        # Truncating each pair of samples as one integer is faster than copying signal[::2].
        even_samples = signal[: len(signal) // 2 * 2].view("<u8").astype("<u4")
        shape = (chunk_count, _MATRIX_COUNT, self._row_count, len(self._weights))
        item_strides = (chunk_size, _OUTPUTS_PER_ROW, _OUTPUTS_PER_ROW * _MATRIX_COUNT, 1)
        strides = tuple(even_samples.itemsize * stride for stride in item_strides)
        windows: Array = np.ndarray(shape, np.float32, even_samples, 0, strides)
        rows = np.empty((chunk_count, self._row_count, _MATRIX_COUNT, _OUTPUTS_PER_ROW), np.float32)
        np.matmul(windows, self._weights, out=rows.swapaxes(1, 2))

        output = rows.ravel()
        output += signal[tap_count - 1 :: 2][: len(output)]  # the middle tap
        output *= np.float32(0.5)
        return output[:final_output_count] if is_last else output


@cache
def _build_filter_matrix(tap_count: int) -> Array:
    """Return a banded matrix. Each column has the even samples' taps, one row below the last."""
    window = np.kaiser(2 * tap_count - 1, _KAISER_BETA)[::2]
    taps = np.sinc(np.arange(tap_count) - (tap_count - 1) / 2) * window
    columns = [
        np.pad(taps / taps.sum(), (shift, _OUTPUTS_PER_ROW - shift))
        for shift in range(_OUTPUTS_PER_ROW)
    ]
    return np.stack(columns, axis=1).astype(np.float32)
