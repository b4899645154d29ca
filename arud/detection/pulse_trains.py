"""Recognises the echolocation of bats, which a recorder can alias into the high band.

One such pulse resembles a warbler's call, but is shorter than nearly any. A candidate is rejected
only if it is that short and has two others like it nearby, at the same pitch.
"""

from collections import deque

import numpy as np

from arud.arrays import Array, Frames
from arud.domain.bands import BAND_EDGE_HZ
from arud.features.mel import compute_band_edges_hz
from arud.features.settings import MelSettings

_HISTORY_S = 5  # includes the detector's latency
_BACKGROUND_STRIDE = 16  # in frames
_SMOOTHING_S = 0.009
_SEARCH_RADIUS_S = 0.1  # from a candidate to its peak
_CALL_RADIUS_S = 0.075  # from that peak
_CALL_RADIUS_HZ = 1500  # a call may sweep through one pitch as fast as a pulse does
_PULSE_RADIUS_HZ = 400

_PULSE_S = 0.025
# The share of a sound's amplitude that falls within `_PULSE_S`. A typical call has 0.5.
_MIN_CONCENTRATION = 0.8
_MIN_TRAIN_CONCENTRATION = 0.85  # of the pulses that show a train, which the shortest calls miss
# These amplitudes are multiples of the background's median.
_NOISE_AMPLITUDE = 2
_MIN_PULSE_AMPLITUDE = 3
_MAX_AMPLITUDE_RATIO = 10  # of the candidate to another pulse of its train
_MIN_PULSE_COUNT = 3  # including the candidate


class PulseTrainDetector:
    """Keeps the recent mel energy of one stream, whose first frame has index `first_frame`."""

    def __init__(self, mel: MelSettings, first_frame: int) -> None:
        centres_hz = compute_band_edges_hz(mel)[1:-1]
        self._first_band = int(centres_hz.searchsorted(BAND_EDGE_HZ - _PULSE_RADIUS_HZ))
        self._centres_hz = centres_hz[self._first_band :]
        self._frames_per_s = mel.frames_per_s
        self._call_radius = self._count_frames(_CALL_RADIUS_S)
        self._blocks: deque[Frames] = deque()
        self._start_frame = first_frame
        self._frame_count = 0

    def push(self, energy: Frames) -> None:
        """Append mel `energy` (frames, bands) to the history."""
        self._blocks.append(energy[:, self._first_band :])
        self._frame_count += len(energy)
        while self._frame_count - len(self._blocks[0]) >= _HISTORY_S * self._frames_per_s:
            dropped_count = len(self._blocks.popleft())
            self._frame_count -= dropped_count
            self._start_frame += dropped_count

    def is_in_train(self, time_s: float, freq_hz: float) -> bool:
        """Return whether the sound at `time_s` and `freq_hz` is one pulse of a train."""
        if freq_hz < BAND_EDGE_HZ:  # a thrush's call is too long to be confused with a pulse
            return False
        energy = np.concatenate(self._blocks)
        background = _estimate_background(energy)
        centre = round(time_s * self._frames_per_s) - self._start_frame
        if background is None or not 0 <= centre < len(energy):
            return False

        # Most candidates are not short, which the frames around them are enough to show.
        search_radius = self._count_frames(_SEARCH_RADIUS_S)
        radius = search_radius + self._call_radius
        start = max(0, centre - radius)
        amplitudes = self._compute_amplitudes(energy[start : centre + radius], background)
        search_start = max(0, centre - search_radius) - start
        searched = amplitudes[search_start : centre + search_radius - start]
        peak_band = self._find_peak_band(searched.max(axis=0), freq_hz)
        peak_index = search_start + int(searched[:, peak_band].argmax())
        peak_amplitude = amplitudes[peak_index, peak_band]
        distances_hz = np.abs(self._centres_hz - self._centres_hz[peak_band])
        is_near = distances_hz < _CALL_RADIUS_HZ
        if peak_amplitude < _MIN_PULSE_AMPLITUDE:
            return False
        if self._measure_concentration(amplitudes[:, is_near], peak_index) < _MIN_CONCENTRATION:
            return False

        return self._has_train(
            self._compute_amplitudes(energy[:, is_near], background[is_near]),
            is_at_pitch=distances_hz[is_near] < _PULSE_RADIUS_HZ,
            min_amplitude=max(_MIN_PULSE_AMPLITUDE, peak_amplitude / _MAX_AMPLITUDE_RATIO),
        )

    def _find_peak_band(self, peaks: Array, freq_hz: float) -> int:
        """Search near `freq_hz` first. The estimated pitch of a faint pulse can be far out."""
        nearby_peaks = peaks * (np.abs(self._centres_hz - freq_hz) < _PULSE_RADIUS_HZ)
        if nearby_peaks.max() >= _MIN_PULSE_AMPLITUDE:
            return int(nearby_peaks.argmax())
        return int(peaks.argmax())

    def _has_train(self, amplitudes: Array, is_at_pitch: Array, min_amplitude: float) -> bool:
        peaks = amplitudes[:, is_at_pitch].max(axis=1)
        pulse_count = 0
        while pulse_count < _MIN_PULSE_COUNT and peaks.max() >= min_amplitude:
            index = int(peaks.argmax())
            pulse_count += (
                self._measure_concentration(amplitudes, index) >= _MIN_TRAIN_CONCENTRATION
            )
            peaks[max(0, index - self._call_radius) : index + self._call_radius] = 0
        return pulse_count == _MIN_PULSE_COUNT

    def _measure_concentration(self, amplitudes: Array, index: int) -> float:
        """Return the share of the sound with a peak at frame `index` that fits in one pulse."""
        start = max(0, index - self._call_radius)
        envelope = amplitudes[start : index + self._call_radius].max(axis=1)
        excess = np.maximum(envelope - _NOISE_AMPLITUDE, 0)
        size = self._count_frames(_PULSE_S)
        sums_with_peak = np.convolve(excess, np.ones(size))[index - start :][:size]
        return float(sums_with_peak.max() / excess.sum())

    def _compute_amplitudes(self, energy: Frames, background: Array) -> Array:
        """Return the amplitude (frames, bands) relative to `background`, smoothed over time."""
        size = self._count_frames(_SMOOTHING_S)
        sums = energy.copy()
        for lag in range(1, size):
            sums[lag:] += energy[:-lag]
        return np.sqrt(sums / (size * background))

    def _count_frames(self, duration_s: float) -> int:
        return max(1, round(duration_s * self._frames_per_s))


def _estimate_background(energy: Frames) -> Array | None:
    """Return the median of each band, or None if the signal is dead."""
    frames = energy[::_BACKGROUND_STRIDE]
    frames = frames[frames.all(axis=1)]
    if not len(frames):
        return None
    return np.sort(frames.T)[:, len(frames) // 2]
