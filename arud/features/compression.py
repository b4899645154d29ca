"""Dynamic-range compression of mel energy: PCEN, or the logarithm that it replaces.

Both map silence to 0, and never exceed their `max_value` on audio within full scale.
"""

import math
from functools import cache

import numpy as np

from arud.arrays import Array, Frames
from arud.features.settings import MelSettings, PcenSettings

_CHUNK_FRAMES = 16  # the cost of the matrix product grows with the square of this
_MAX_LEVEL_DBFS = 20  # white noise at this level exceeds a full-scale tone in every band
_LOG_FLOOR_DBFS = -110
_MIN_DECAY = 1e-12  # smaller factors become 0, because denormal numbers are slow
_MAX_RELATIVE_EPS = 0.02  # of the mean level of all bands
_MIN_EPS = 1e-20


def _build_decay_matrix(rate: float, size: int) -> Array:
    """Return the lower-triangular matrix whose element (i, j) is `rate ** (i - j)`."""
    lag = np.arange(size)[:, None] - np.arange(size)
    decay = np.where(lag >= 0, rate ** np.abs(lag), 0)
    return np.where(decay > _MIN_DECAY, decay, 0).astype(np.float32)


@cache
def _build_smoothing_matrices(weight: float, chunk_count: int) -> tuple[Array, Array]:
    """Unroll a first-order low-pass filter over `chunk_count` chunks of `_CHUNK_FRAMES`.

    Returns:
        Two matrices. The first filters one chunk from a zero state. The second gives the state
        before each chunk, from the initial state and each chunk's last zero-state output.
    """
    within_chunk = weight * _build_decay_matrix(1 - weight, _CHUNK_FRAMES)
    across_chunks = _build_decay_matrix((1 - weight) ** _CHUNK_FRAMES, chunk_count)
    return within_chunk, across_chunks


class Pcen:
    """Streaming per-channel energy normalisation.

    Attributes:
        state: The smoother's last output for each band, or None before the first frame.
        max_value: An upper bound on the output.
    """

    def __init__(self, settings: PcenSettings, mel: MelSettings) -> None:
        self._settings = settings
        time_constant = settings.time_constant_s * mel.frames_per_s  # in frames
        self._weight = (math.sqrt(1 + 4 * time_constant**2) - 1) / (2 * time_constant**2)
        self.state: Array | None = None

        max_input = mel.compute_noise_energy(_MAX_LEVEL_DBFS)
        if settings.on_magnitude:
            max_input **= 0.5
        max_ratio = max_input / (self._weight * max_input) ** settings.gain
        self.max_value: float = (max_ratio + settings.bias) ** 0.25 - settings.bias**0.25

    def push(self, energy: Frames) -> Frames:
        """Return the features for the next frames of mel `energy` (frames, bands)."""
        settings = self._settings
        # Either way a new array, because the smoother writes to its input.
        energy = np.sqrt(energy) if settings.on_magnitude else energy.copy()
        level = self._smooth_energy(energy)
        level += self._get_eps()
        if settings.gain != 1:
            level **= settings.gain
        ratio = np.divide(energy, level, out=level)
        ratio += settings.bias
        np.sqrt(np.sqrt(ratio, out=ratio), out=ratio)
        ratio -= settings.bias**0.25
        return ratio

    def _get_eps(self) -> float:
        """Return the card's `eps`, or less if that would attenuate audio of a very low gain."""
        if self.state is None:
            return self._settings.eps
        mean_level = float(self.state.sum()) / len(self.state)
        return min(self._settings.eps, max(_MAX_RELATIVE_EPS * mean_level, _MIN_EPS))

    def _smooth_energy(self, energy: Frames) -> Frames:
        frame_count, band_count = energy.shape
        if not frame_count:
            return energy
        if self.state is None:
            # Starting from the median avoids a transient at the start of the stream.
            self.state = np.sort(energy.T)[:, frame_count // 2]
        padding_frames = -frame_count % _CHUNK_FRAMES
        if padding_frames:
            energy = np.concatenate([energy, np.zeros((padding_frames, band_count), np.float32)])
        chunks = energy.reshape(-1, _CHUNK_FRAMES, band_count)
        within_chunk, across_chunks = _build_smoothing_matrices(self._weight, len(chunks))
        states = across_chunks @ np.concatenate([self.state[None], within_chunk[-1] @ chunks[:-1]])

        # A chunk's initial state is equivalent to this much more energy in its first frame.
        first_frames = chunks[:, 0].copy()
        chunks[:, 0] += states * ((1 - self._weight) / self._weight)
        smoothed = (within_chunk @ chunks).reshape(-1, band_count)[:frame_count]
        chunks[:, 0] = first_frames
        self.state = smoothed[-1].copy()
        return smoothed


class LogMel:
    """The level above a fixed floor in units of 50 dB, which gives about the range of PCEN."""

    max_value = (_MAX_LEVEL_DBFS - _LOG_FLOOR_DBFS) / 50
    state: Array | None = None  # it has none

    def __init__(self, mel: MelSettings) -> None:
        self._floor = np.float32(mel.compute_noise_energy(_LOG_FLOOR_DBFS))

    def push(self, energy: Frames) -> Frames:
        """Return the features for mel `energy` (frames, bands)."""
        return np.asarray(np.log10(1 + energy / self._floor) / 5, np.float32)
