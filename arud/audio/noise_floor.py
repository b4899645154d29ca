"""Estimates the background noise in each band, from a few short frames of each second."""

import math
from functools import cache

import numpy as np

from arud.arrays import Array, Samples
from arud.domain.bands import BAND_EDGE_HZ

_BAND_EDGES_HZ = (2000, BAND_EDGE_HZ, 10_000)
_FRAME_COUNT = 15
_FRAME_S = 0.004
_BIN_SPACING_HZ = 250
_USABLE_FRACTION = 0.45  # of the sample rate; a recorder's anti-aliasing filter removes the rest
_MEDIAN_TO_MEAN_DB = -10 * math.log10(math.log(2))  # for the power of Gaussian noise
_MIN_AMPLITUDE = 1e-7  # -140 dBFS


def estimate_floor_dbfs(samples: Samples, rate_hz: int) -> tuple[float, float] | None:
    """Return the noise floor of the low and the high band, or None for too few samples.

    Each frequency bin is reduced to its median over time, which calls hardly affect. The bins are
    then averaged as amplitudes: a mean of powers would let one cricket mask a band, and a mean of
    decibels would miss a chorus. A band above the Nyquist frequency is fully masked, at 0 dBFS.
    """
    basis, band_weights = _build_analysis_matrices(rate_hz)
    frame_size = len(basis)
    hop_size = len(samples) // _FRAME_COUNT
    if hop_size < frame_size:
        return None
    frames = samples[: hop_size * _FRAME_COUNT].reshape(_FRAME_COUNT, hop_size)[:, :frame_size]
    amplitudes = np.abs((frames @ basis).view(np.complex64))
    amplitudes.sort(axis=0)
    low_amplitude, high_amplitude = (amplitudes[_FRAME_COUNT // 2] @ band_weights).tolist()
    has_high_band = band_weights[-1, 1] > 0
    high_dbfs = _amplitude_to_dbfs(high_amplitude) if has_high_band else 0.0
    return _amplitude_to_dbfs(low_amplitude), high_dbfs


def compute_white_noise_power(low_floor_dbfs: float, rate_hz: int) -> float:
    """Return the total power of white noise that has this floor in the low band."""
    low_band_width_hz = _BAND_EDGES_HZ[1] - _BAND_EDGES_HZ[0]
    return math.pow(10, low_floor_dbfs / 10) * rate_hz / 2 / low_band_width_hz


def _amplitude_to_dbfs(amplitude: float) -> float:
    return round(20 * math.log10(max(amplitude, _MIN_AMPLITUDE)), 1)


@cache
def _build_analysis_matrices(rate_hz: int) -> tuple[Array, Array]:
    """Return a windowed Fourier basis, and the weights that average its bins by band.

    The basis has shape (frame_size, 2 * bin_count), with a cosine and a sine for each bin, and
    gives the same levels at any sample rate. The weights have shape (bin_count, 2).
    """
    first_bin_hz = _BAND_EDGES_HZ[0] + _BIN_SPACING_HZ / 2
    bins_hz = np.arange(first_bin_hz, _BAND_EDGES_HZ[-1], _BIN_SPACING_HZ)
    bins_hz = bins_hz[bins_hz < _USABLE_FRACTION * rate_hz]
    band_indices = (bins_hz >= BAND_EDGE_HZ).astype(int)

    window = np.hanning(round(_FRAME_S * rate_hz) + 2)[1:-1, None]
    basis = window * np.exp(2j * np.pi * np.outer(np.arange(len(window)), bins_hz) / rate_hz)
    basis -= window * basis.sum(axis=0) / window.sum()  # removes the response to a DC offset
    gain = 2 * 10 ** (_MEDIAN_TO_MEAN_DB / 10) / (rate_hz * np.sum(window**2))
    basis *= np.sqrt(gain * np.diff(_BAND_EDGES_HZ)[band_indices])

    band_weights = np.eye(2)[band_indices]
    band_weights /= band_weights.sum(axis=0).clip(1)
    return basis.astype(np.complex64).view(np.float32), band_weights.astype(np.float32)
