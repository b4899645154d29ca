"""BirdNET 2.4's front end, which converts three seconds of audio to two mel spectrograms.

The original takes 48 kHz. This takes half that rate, so the bands above 12 kHz are empty. BirdNET
keeps only the real part of each Fourier transform, so all steps up to the mel bands are linear,
and are one matrix product here.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arud.arrays import Array, Samples
from arud.features.mel import MEL_BREAK_HZ

RATE_HZ = 24_000
WINDOW_S = 3

_ORIGINAL_RATE_HZ = 48_000
_BAND_COUNT = 96
_FRAME_COUNT = 511


class _Channel(NamedTuple):
    frame_samples: int
    hop_samples: int
    low_hz: float
    high_hz: float
    exponent: float  # compresses the power


_CHANNELS = (
    _Channel(frame_samples=1024, hop_samples=139, low_hz=0, high_hz=3000, exponent=0.229524),
    _Channel(frame_samples=512, hop_samples=140, low_hz=500, high_hz=15_000, exponent=0.190527),
)
IMAGE_SHAPE = (_BAND_COUNT, _FRAME_COUNT, len(_CHANNELS))


def build_image(window: Samples) -> Array:
    """Return `IMAGE_SHAPE` values, with the highest band in row 0, for `WINDOW_S` of samples."""
    shifted = window - window.min()
    normalized = shifted * (2 / (shifted.max() + np.float32(1e-6))) - 1
    image = np.empty(IMAGE_SHAPE, np.float32)
    for index, channel in enumerate(_CHANNELS):
        frames = sliding_window_view(normalized, channel.frame_samples)[:: channel.hop_samples]
        # The kernel is symmetric, so adding mirrored samples first halves the product.
        middle = channel.frame_samples // 2
        folded = frames[:, 1 : middle + 1] + frames[:, : middle - 1 : -1]
        power = np.square(_build_kernel(channel) @ folded.T)
        image[:, :, index] = power ** np.float32(channel.exponent)
    return image


@cache
def _build_kernel(channel: _Channel) -> Array:
    """Return the weights (bands, samples) of the folded samples of one frame."""
    size = channel.frame_samples
    bin_mels = np.log(np.fft.rfftfreq(size, 1 / RATE_HZ) + MEL_BREAK_HZ)
    high_mel = math.log(channel.high_hz + MEL_BREAK_HZ)
    low_mel = math.log(channel.low_hz + MEL_BREAK_HZ)
    edge_mels, spacing = np.linspace(high_mel, low_mel, _BAND_COUNT + 2, retstep=True)
    filters = np.maximum(0, 1 - np.abs((bin_mels - edge_mels[1:-1, None]) / spacing))
    kernel = np.fft.rfft(filters, size).real * np.hanning(size + 1)[: size // 2 + 1]
    kernel[:, -1] /= 2  # folding doubles the middle sample
    return np.asarray(kernel[:, 1:] * (_ORIGINAL_RATE_HZ / RATE_HZ), np.float32)
