"""Nighthawk's front end, which converts one second of audio to a spectrogram image."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arud.arrays import Array, Frames, Samples
from arud.features.mel import MEL_BREAK_HZ, FilterBank

RATE_HZ = 22_050
WINDOW_S = 1

_FFT_SAMPLES = 512
_HOP_SAMPLES = 128
_BAND_COUNT = 128
_COLUMN_COUNT = 171
_FRAME_COUNT = (WINDOW_S * RATE_HZ - _FFT_SAMPLES) // _HOP_SAMPLES + 1
_MIN_MAGNITUDE = 1e-4  # 80 dB below the maximum
_LOW_HZ = 100
_BAND_EDGES_HZ = (
    np.geomspace(_LOW_HZ + MEL_BREAK_HZ, RATE_HZ / 2 + MEL_BREAK_HZ, _BAND_COUNT + 2) - MEL_BREAK_HZ
)
_HANN_WINDOW = (np.hanning(_FFT_SAMPLES + 1)[:-1] * _FFT_SAMPLES).astype(np.float32)

BAND_CENTRES_HZ = _BAND_EDGES_HZ[1:-1]
FRAME_TIMES_S = (np.arange(_FRAME_COUNT) * _HOP_SAMPLES + _FFT_SAMPLES / 2) / RATE_HZ
IMAGE_SHAPE = (_BAND_COUNT, _COLUMN_COUNT, 3)
# Each colour channel is the same image, standardised with ImageNet's statistics.
CHANNEL_MEANS = np.array([0.485, 0.456, 0.406], np.float32)
CHANNEL_DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)


def compute_mel_magnitudes(window: Samples) -> Frames:
    """Return the magnitudes (frames, bands) of `WINDOW_S` of samples at `RATE_HZ`."""
    frames = sliding_window_view(window, _FFT_SAMPLES)[::_HOP_SAMPLES]
    spectrum = np.abs(np.fft.rfft(frames * _HANN_WINDOW, norm="forward"))
    magnitudes = np.empty((_FRAME_COUNT, _BAND_COUNT), np.float32)
    return _build_filter_bank().filter_spectrum(spectrum, magnitudes)


def build_image(magnitudes: Frames) -> Array:
    """Return one channel (bands, columns) of values from 0 to 1, with the highest band in row 0."""
    left_frames, right_weights = _compute_interpolation_weights()
    left = magnitudes[left_frames]
    resized = left + (magnitudes[left_frames + 1] - left) * right_weights
    resized -= resized.min()
    resized *= 1 / max(resized.max(), np.float32(1e-30))
    levels = np.log10(np.maximum(resized, _MIN_MAGNITUDE, out=resized), out=resized)
    return np.ascontiguousarray((1 - levels / np.float32(np.log10(_MIN_MAGNITUDE))).T[::-1])


@cache
def _build_filter_bank() -> FilterBank:
    bin_mels = np.log(np.fft.rfftfreq(_FFT_SAMPLES, 1 / RATE_HZ) + MEL_BREAK_HZ)
    edge_mels = np.log(_BAND_EDGES_HZ + MEL_BREAK_HZ)
    distances = np.abs(bin_mels[:, None] - edge_mels[1:-1]) / (edge_mels[1] - edge_mels[0])
    return FilterBank(np.maximum(0, 1 - distances))


@cache
def _compute_interpolation_weights() -> tuple[Array, Array]:
    """Return, for each column, the frame before its centre and the weight of the next frame."""
    centres = (np.arange(_COLUMN_COUNT) + 0.5) * _FRAME_COUNT / _COLUMN_COUNT - 0.5
    centres = centres.clip(0, _FRAME_COUNT - 1)
    left_frames = np.minimum(centres.astype(int), _FRAME_COUNT - 2)
    return left_frames, (centres - left_frames).astype(np.float32)[:, None]
