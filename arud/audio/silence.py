"""Distinguishes a signal without any ambient sound from a quiet night."""

from functools import lru_cache

import numpy as np

from arud.arrays import Array, Samples

QUANTIZATION_STEP = 2**-15  # of a 16-bit converter
CONVERTER_NOISE_POWER = (1.05 * QUANTIZATION_STEP) ** 2  # with nothing connected to its input
_SUBSAMPLE_SIZE = 700
_TRIMMED_FRACTION = 0.04  # of the samples at each extreme, which may be clicks
_TRIMMED_VARIANCE = 0.67  # the fraction of Gaussian noise's variance that trimming leaves
_SLICE_S = 0.005
_MIN_SOUND_SLICES = 4  # a sound lasts at least this long, and a click does not
_MIN_AMBIENT_POWER = 1e-13  # -130 dBFS, which is near where the front end sees only silence
_BAND_WIDTH_HZ = 500
_LOW_HZ, _HIGH_HZ = 250, 7000  # below this range, hiss has flicker noise
_USABLE_FRACTION = 0.4  # of the sample rate
_MAX_WHITE_RATIO = 3  # between the powers of any two bands


def subsample_block(samples: Samples) -> Samples:
    """Return a view of about 700 evenly spaced samples, for cheap statistics."""
    odd_stride = len(samples) // _SUBSAMPLE_SIZE | 1
    return samples[::odd_stride]


def compute_median(values: Array) -> float:
    """Return the upper median. `np.median` would import a large module on first use."""
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle])


def has_consecutive_true(flags: Array, count: int) -> bool:
    """Return whether `flags` has `count` true values in a row."""
    return bool(np.convolve(flags, np.ones(count)).max() == count)


def compute_band_powers(frames: Array, rate_hz: int) -> Array:
    """Return the median power of each 500 Hz band, which ignores hum and other tones.

    Args:
        frames: Shape (..., frame_size).
        rate_hz: The sample rate.

    Returns:
        Shape (..., band_count), in which white noise has about its own power.
    """
    frame_size = frames.shape[-1]
    band_count = int(min(_HIGH_HZ, _USABLE_FRACTION * rate_hz) - _LOW_HZ) // _BAND_WIDTH_HZ
    first_bin = _LOW_HZ * frame_size // rate_hz
    band_size = max(1, _BAND_WIDTH_HZ * frame_size // rate_hz)
    spectrum = np.fft.rfft(frames * _build_window(frame_size))
    powers = np.abs(spectrum[..., first_bin : first_bin + band_count * band_size]) ** 2
    bands = powers.reshape(*frames.shape[:-1], band_count, band_size)
    return np.sort(bands)[..., band_size // 2]


def is_white(band_powers: Array) -> bool:
    """Return whether a spectrum is flat, as electronic noise is and ambient sound is not."""
    return bool(band_powers.max() <= _MAX_WHITE_RATIO * band_powers.min())


def is_silent(signal: Samples, rate_hz: int, floor_power: float) -> bool:
    """Return whether `signal` is zeros or noise of less than one bit, apart from any clicks.

    Args:
        signal: A block without a DC offset.
        rate_hz: Its sample rate.
        floor_power: The power of white noise with the same level at the frequencies of calls.
    """
    ordered = np.sort(subsample_block(signal))
    trim_count = round(_TRIMMED_FRACTION * len(ordered))
    trimmed = ordered[trim_count : len(ordered) - trim_count]
    power = float(trimmed.var()) / _TRIMMED_VARIANCE
    if power > CONVERTER_NOISE_POWER:
        return False
    if ordered[0] == ordered[-1]:
        return True
    # More than 16 bits can represent an even fainter night, but ambient noise is not white.
    steps = np.diff(trimmed)
    has_fine_steps = np.any((steps > 0) & (steps < 0.9 * QUANTIZATION_STEP))
    is_resolved = has_fine_steps and power > _MIN_AMBIENT_POWER
    if is_resolved and (
        power > 3 * floor_power or not is_white(compute_band_powers(signal, rate_hz))
    ):
        return False
    return not _has_sustained_sound(signal, rate_hz)


@lru_cache(maxsize=16)
def _build_window(size: int) -> Samples:
    window = np.hanning(size + 2)[1:-1]
    return np.asarray(window / np.linalg.norm(window), np.float32)


def _has_sustained_sound(signal: Samples, rate_hz: int) -> bool:
    slice_size = round(_SLICE_S * rate_hz)
    differences = np.diff(signal)
    slices = differences[: len(differences) // slice_size * slice_size].reshape(-1, slice_size)
    if len(slices) < _MIN_SOUND_SLICES:
        return False
    powers = np.einsum("ij,ij->i", slices, slices) / slice_size
    is_loud = powers > np.maximum(powers.max() / 30, 8 * CONVERTER_NOISE_POWER)
    return has_consecutive_true(is_loud, _MIN_SOUND_SLICES)
