"""Two classical detectors, as baselines for the models.

Each takes blocks of samples and their rate, and returns the times of its peaks in seconds and
their scores in dB.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.ndimage

from arud.arrays import Array, Frames, Samples
from arud.audio.resample import Resampler
from arud.detection.candidates import PEAK_RADIUS_S
from arud.detection.peaks import PeakPicker
from arud.features.mel import MelSpectrogram, compute_band_edges_hz
from arud.features.settings import MelSettings

_MEL = MelSettings(
    rate_hz=24_000,
    window_samples=600,
    hop_samples=300,
    fft_samples=600,
    bands=64,
    low_hz=2000,
    high_hz=10_000,
)
_FLOOR_DBFS = -110
_FLUX_SMOOTHING_FRAMES = 4
_OLD_BIRD_BANDS_HZ = ((2800, 5000), (6000, 10_000))  # of its Thrush and Tseep detectors
_INTEGRATION_FRAMES = 7  # 90 ms
_REFERENCE_OFFSET_FRAMES = 16  # a call ends within 200 ms of its centre


def detect_spectral_flux(blocks: Iterable[Samples], rate_hz: int) -> tuple[Array, Array]:
    """Detect peaks in the mean increase in level over all bands from one frame to the next."""
    flux_blocks: list[Array] = [np.zeros(0)]
    previous_frame = None
    for energy in _compute_mel_blocks(blocks, rate_hz):
        levels_db = 10 * np.log10(energy)
        if previous_frame is None:
            previous_frame = levels_db[:1]
        changes_db = np.diff(levels_db, axis=0, prepend=previous_frame)
        flux_blocks.append(np.maximum(changes_db, 0).mean(axis=1))
        previous_frame = levels_db[-1:]
    flux = scipy.ndimage.uniform_filter1d(np.concatenate(flux_blocks), _FLUX_SMOOTHING_FRAMES)
    return _pick_peaks(flux[:, None])


def detect_band_energy(blocks: Iterable[Samples], rate_hz: int) -> tuple[Array, Array]:
    """Detect brief increases in the power of a fixed band, as Old Bird's detectors do."""
    centres_hz = compute_band_edges_hz(_MEL)[1:-1]
    masks = np.array([(centres_hz > low) & (centres_hz < high) for low, high in _OLD_BIRD_BANDS_HZ])
    power_blocks = [energy @ masks.T for energy in _compute_mel_blocks(blocks, rate_hz)]
    power = np.concatenate([np.zeros((0, len(masks))), *power_blocks])
    if not len(power):
        return _pick_peaks(power)

    integrated = scipy.ndimage.convolve1d(power, np.ones(_INTEGRATION_FRAMES), axis=0)
    levels_db = 10 * np.log10(integrated)
    offset = _REFERENCE_OFFSET_FRAMES
    padded = np.pad(levels_db, [(offset, offset), (0, 0)], "edge")
    before_db, after_db = padded[: len(levels_db)], padded[2 * offset :]
    return _pick_peaks(levels_db - np.maximum(before_db, after_db))


def _compute_mel_blocks(blocks: Iterable[Samples], rate_hz: int) -> Iterator[Frames]:
    resampler = Resampler(rate_hz, _MEL.rate_hz)
    mel = MelSpectrogram(_MEL)
    floor = np.float32(_MEL.compute_noise_energy(_FLOOR_DBFS))
    for block in blocks:
        energy = mel.push(resampler.push(np.nan_to_num(block)))
        if len(energy):
            yield energy + floor


def _pick_peaks(scores: Array) -> tuple[Array, Array]:
    radius = round(PEAK_RADIUS_S * _MEL.frames_per_s)
    picker = PeakPicker(scores.shape[1], radius, min_score=0)
    peaks = picker.push(np.pad(scores, [(0, radius), (0, 0)], constant_values=-np.inf))
    times_s = np.array([peak.position for peak in peaks]) / _MEL.frames_per_s
    return times_s, np.array([peak.score for peak in peaks])
