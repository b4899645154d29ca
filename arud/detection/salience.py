"""Finds salient sounds for the second stage.

The first stage is trained only on songbirds, hears nothing under 1.5 kHz, and rejects repetition.
So it misses most shorebirds, herons, rails, ducks and cuckoos.
"""

import math
from dataclasses import dataclass

import numpy as np

from arud.arrays import Array, Frames, Samples
from arud.detection.peaks import PeakPicker
from arud.features.mel import MelSpectrogram, compute_band_edges_hz
from arud.features.settings import MelSettings
from arud.models.cards import SecondStageInput

MAX_NON_SONGBIRD_HZ = 6000
SALIENCE_RADIUS_S = 0.3  # of sounds closer than this, only the most salient is reported

_FRAME_S = 0.025
_BAND_COUNT_STEP = 32
_MAX_OCTAVES_PER_STEP = 4.5
_SWEEP_HIGH_HZ = 10_500
_FLOOR_DBFS = -110
_MIN_SALIENCE_DB = 12  # noise alone seldom reaches this
_BACKGROUND_TIME_CONSTANT_STEPS = 4
_MAX_BACKGROUND_EXCESS = 0.3  # over the current step's median, in log10 energy (3 dB)


@dataclass(frozen=True)
class SalientSound:
    """A short sound that exceeds the background."""

    time_s: float
    freq_hz: float
    salience_db: float  # above the background level at `freq_hz`


class SalienceDetector:
    """Finds the salient sounds of one stream, within the `salient_hz` of `model_input`.

    With `is_sweep`, it covers songbirds' frequencies too, and reports every local maximum of
    salience, however low.
    """

    def __init__(self, rate_hz: int, model_input: SecondStageInput, is_sweep: bool) -> None:
        low_hz, high_hz = model_input.salient_hz
        self._uses_loudest_band = model_input.sound_pitch == "energy"
        min_salience_db = float(_MIN_SALIENCE_DB)
        if is_sweep:
            high_hz, min_salience_db = _SWEEP_HIGH_HZ, -np.inf
        octave_count = math.log2(high_hz / low_hz)
        self._band_count = _BAND_COUNT_STEP * math.ceil(octave_count / _MAX_OCTAVES_PER_STEP)
        frame_samples = round(_FRAME_S * rate_hz)
        settings = MelSettings(
            rate_hz=rate_hz,
            window_samples=frame_samples,
            hop_samples=frame_samples,
            fft_samples=frame_samples,
            bands=self._band_count,
            low_hz=low_hz,
            high_hz=min(high_hz, rate_hz / 2),
        )
        self._mel = MelSpectrogram(settings)
        self._centres_hz = compute_band_edges_hz(settings)[1:-1]
        self._frames_per_s = settings.frames_per_s
        self._floor = np.float32(settings.compute_noise_energy(_FLOOR_DBFS))
        self._radius = round(SALIENCE_RADIUS_S / _FRAME_S)
        self._peak_picker = PeakPicker(1, self._radius, min_salience_db)
        self._background: Array | None = None  # log10 energy, by band
        self._last_two_frames = np.zeros((2, self._band_count), np.float32)
        self._recent_salience_db = np.zeros((0, self._band_count), np.float32)
        self._frame_count = 0

    def push(self, samples: Samples) -> list[SalientSound]:
        """Return the sounds that one step's `samples` confirm. Empty `samples` flush the stream."""
        if len(samples):
            salience_db = self._compute_salience_db(samples)
        else:
            salience_db = np.full((self._radius, self._band_count), -np.inf, np.float32)
        history = self._recent_salience_db[-self._radius :]
        self._recent_salience_db = np.concatenate([history, salience_db])
        self._frame_count += len(salience_db)

        sounds = []
        for peak in self._peak_picker.push(salience_db.max(axis=1, keepdims=True)):
            band = self._select_band(self._recent_salience_db[peak.row - self._frame_count])
            sound = SalientSound(
                time_s=(peak.row - 1) / self._frames_per_s,  # the median filter delays by a frame
                freq_hz=float(self._centres_hz[band]),
                salience_db=peak.score,
            )
            sounds.append(sound)
        return sounds

    def _select_band(self, salience_db: Array) -> int:
        """The most salient band can be a faint harmonic, where the background is quieter."""
        if not self._uses_loudest_band or self._background is None:
            return int(salience_db.argmax())
        peak_db = salience_db.max()
        is_part_of_sound = salience_db >= min(peak_db, max(_MIN_SALIENCE_DB, peak_db / 2))
        levels_db = salience_db + 10 * self._background
        return int(np.where(is_part_of_sound, levels_db, -np.inf).argmax())

    def _compute_salience_db(self, samples: Samples) -> Frames:
        energy = self._mel.push(samples) + self._floor
        background = self._update_background(energy)
        return 10 * (np.log10(self._remove_clicks(energy) + self._floor) - background)

    def _update_background(self, energy: Frames) -> Array:
        median = np.log10(np.sort(energy.T)[:, len(energy) // 2])
        if self._background is None:
            self._background = median
        smoothed = self._background + (median - self._background) / _BACKGROUND_TIME_CONSTANT_STEPS
        self._background = np.minimum(smoothed, median + _MAX_BACKGROUND_EXCESS)
        return self._background

    def _remove_clicks(self, energy: Frames) -> Frames:
        """Apply a three-frame median filter."""
        frames = np.concatenate([self._last_two_frames, energy])
        self._last_two_frames = frames[-2:]
        first, second, third = frames[:-2], frames[1:-1], frames[2:]
        return np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
