"""Mixes sounds into a background at a chosen prominence."""

import numpy as np
import scipy.fft
import scipy.ndimage

from arud.arrays import Array, Samples
from arud.features.mel import MelSpectrogram, compute_band_edges_hz
from arud.features.settings import MelSettings
from arud.synthesis.calls import Sound
from arud.synthesis.signals import RATE_HZ, crossfade_into, db_to_amplitude, mix_into

_MEL = MelSettings(
    rate_hz=RATE_HZ,
    window_samples=384,
    hop_samples=150,
    fft_samples=384,
    bands=64,
    low_hz=1500,
    high_hz=10_800,
)
_COARSE_MEL = _MEL.model_copy(update={"hop_samples": 300})
_SLICE_FRAMES = 6
_SLICES_PER_S = _COARSE_MEL.frames_per_s / _SLICE_FRAMES
_WHITE_FLOOR = _MEL.compute_noise_energy(0)
_CENTRES_HZ = compute_band_edges_hz(_MEL)[1:-1]
_CLUTTER_BANDS = 17
_MASKING_RATIO = 10


def compute_prominence_db(sound: Samples, floor: Array | float = _WHITE_FLOOR) -> float:
    """Return the norm, over time and band, of the ratio of a sound's mel energy to `floor`.

    A thrush becomes visible on a spectrogram at about 13 dB.
    """
    return float(10 * np.log10(np.linalg.norm(MelSpectrogram(_MEL).push(sound) / floor) + 1e-9))


class Mixer:
    """A scene under construction: unit white noise, which clips can replace, and other layers."""

    def __init__(self, base_noise: Samples, layers: Samples) -> None:
        self._base_noise, self._layers = base_noise, layers
        self.duration_s = len(base_noise) / RATE_HZ
        self.has_base_noise = bool(base_noise.any())
        energy = MelSpectrogram(_COARSE_MEL).push(
            np.pad(base_noise + layers, (0, RATE_HZ // 10), "reflect")
        )
        frame_count = len(energy) // _SLICE_FRAMES * _SLICE_FRAMES
        self._slice_energy = (
            energy[:frame_count].reshape(-1, _SLICE_FRAMES, _MEL.bands).mean(axis=1)
        )

    def estimate_floor(self, time_s: float) -> Array:
        """Return the mel energy that a sound must exceed: the noise at `time_s`, or nearby clutter.

        A call that is no louder than the clutter would teach a model to guess.
        """
        current, typical, loud = self._measure_levels(time_s)
        return np.maximum(current, typical * _spread_across_bands(0.35 * loud / typical))

    def is_masked(self, call: Sound, time_s: float) -> bool:
        """Return whether a loud sound occurs at `time_s`, near the pitch of `call`."""
        current, typical, _ = self._measure_levels(time_s)
        band = min(int(np.searchsorted(_CENTRES_HZ, call.freq_hz)), _MEL.bands - 1)
        return bool(_spread_across_bands(current / typical)[band] > _MASKING_RATIO)

    def _measure_levels(self, time_s: float) -> tuple[Array, Array, Array]:
        """Return the mel energy at `time_s`, and its 40th and 92nd percentiles nearby."""
        index = min(int(time_s * _SLICES_PER_S), len(self._slice_energy) - 1)
        current = self._slice_energy[max(0, index - 2) : index + 3].mean(axis=0)
        surrounding = np.sort(self._slice_energy[max(0, index - 18) : index + 14], axis=0) + 1e-9
        return (
            current,
            surrounding[len(surrounding) * 2 // 5],
            surrounding[int(0.92 * (len(surrounding) - 1))],
        )

    def add_sound(self, call: Sound, time_s: float, level_db: float) -> None:
        """Add `call`, centred on `time_s`, with a prominence of `level_db`."""
        boost_db = level_db - compute_prominence_db(call.samples, self.estimate_floor(time_s))
        mix_into(
            self._layers, call.samples * db_to_amplitude(boost_db), _get_start_index(call, time_s)
        )

    def splice_clip(self, whitened: Sound, time_s: float, weight: float) -> None:
        """Crossfade from the white noise to a clip whose background has been whitened."""
        crossfade_into(
            self._base_noise, whitened.samples, _get_start_index(whitened, time_s), weight
        )

    def get_mixture(self) -> Samples:
        """Return the sum of the noise and the layers."""
        return self._base_noise + self._layers


def _spread_across_bands(ratio: Array) -> Array:
    return np.asarray(scipy.ndimage.maximum_filter1d(np.maximum(ratio, 1), _CLUTTER_BANDS))


def _get_start_index(call: Sound, time_s: float) -> int:
    return round((time_s - call.centre_s) * RATE_HZ)


def transpose_sound(call: Sound, speed: float, shift_hz: float = 0) -> Sound:
    """Return `call` played `speed` times as fast, and then shifted in frequency by `shift_hz`."""
    size = scipy.fft.next_fast_len(len(call.samples), real=True)
    new_size = scipy.fft.next_fast_len(round(size / speed), real=True)
    spectrum = np.zeros(new_size // 2 + 1, np.complex64)
    mix_into(spectrum, scipy.fft.rfft(call.samples, size), round(shift_hz / RATE_HZ * new_size))
    speed = size / new_size
    samples = scipy.fft.irfft(spectrum, new_size) / np.float32(speed)
    return Sound(samples, call.centre_s / speed, call.freq_hz * speed + shift_hz)
