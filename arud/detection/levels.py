"""Measures sound in cells of about 100 ms by 300 Hz: the level of a call, and of its background."""

from collections import deque
from functools import cache

import numpy as np

from arud.arrays import Array, Frames
from arud.domain.sensitivity import power_to_level_dbfs
from arud.features.mel import compute_band_edges_hz
from arud.features.settings import MelSettings

_CELL_WIDTH_HZ = 300
_CALL_RADIUS_S = 0.15
_CALL_RADIUS_HZ = 600
_MIN_EXCESS_FRACTION = 0.25  # of a call's cell that counts as signal, however noisy it is


@cache
def _build_cell_weights(mel: MelSettings) -> Array:
    """Return the matrix (bands, bands) from mel energy to the power around each band's centre."""
    edges_hz = compute_band_edges_hz(mel)
    boundaries_hz = (edges_hz[:-1] + edges_hz[1:]) / 2
    centres_hz = edges_hz[1:-1]
    upper_hz = np.minimum(boundaries_hz[1:, None], centres_hz + _CELL_WIDTH_HZ / 2)
    lower_hz = np.maximum(boundaries_hz[:-1, None], centres_hz - _CELL_WIDTH_HZ / 2)
    power_per_hz = 2 / mel.rate_hz / mel.compute_noise_energy(0)
    return np.asarray(np.maximum(upper_hz - lower_hz, 0) * power_per_hz, np.float32)


class LevelMeter:
    """Keeps the recent power of one stream, at the rate of the first stage's scores.

    Args:
        mel: The settings of the energy that is pushed.
        stride_frames: The frames between scores. A cell lasts two strides.
        first_frame: The index of the first frame that will be pushed.
        history_s: How much of the stream to keep.

    Attributes:
        centres_hz: The pitch of each column of cells.
    """

    def __init__(
        self, mel: MelSettings, stride_frames: int, first_frame: int, history_s: float
    ) -> None:
        self.centres_hz = compute_band_edges_hz(mel)[1:-1]
        self._cell_weights = _build_cell_weights(mel)
        self._frame_weights = np.full(stride_frames, 0.5 / stride_frames, np.float32)
        self._strides_per_s = mel.frames_per_s / stride_frames
        self._history_length = round(history_s * self._strides_per_s)
        self._blocks = deque([np.zeros((self._history_length, mel.bands), np.float32)])
        self._buffered_count = self._history_length
        self._end_s = first_frame / mel.frames_per_s

    def push(self, energy: Frames) -> None:
        """Append mel `energy` (frames, bands) of a whole number of strides."""
        strides = self._sum_strides(energy)
        self._blocks.append(strides)
        self._buffered_count += len(strides)
        while self._buffered_count - len(self._blocks[0]) >= self._history_length:
            self._buffered_count -= len(self._blocks.popleft())
        self._end_s += len(strides) / self._strides_per_s

    def compute_peak_power(self, energy: Frames) -> float:
        """Return the power of the strongest cell of `energy`, which is not part of the stream."""
        return float(self._to_cells(self._sum_strides(energy)).max())

    def read_cells(self, start_s: float, cell_count: int) -> Array:
        """Return the power (cells, pitches) of the cells that are centred from `start_s` on.

        Cells are one stride apart. Those outside the history are left out.
        """
        strides = np.concatenate(self._blocks)
        start = self._to_cell_index(start_s)
        return self._to_cells(strides[max(0, start) : max(0, start + cell_count + 1)])

    def measure_call_dbfs(self, time_s: float, freq_hz: float) -> float | None:
        """Return the level of the call at `time_s`, or None if the history does not contain it."""
        first, last = self.centres_hz.searchsorted(
            (freq_hz - _CALL_RADIUS_HZ, freq_hz + _CALL_RADIUS_HZ)
        )
        half_cells = self._cell_weights[:, first:last].T @ np.concatenate(self._blocks).T
        cells = half_cells[:, :-1] + half_cells[:, 1:]  # (pitches, times)
        start = max(0, self._to_cell_index(time_s - _CALL_RADIUS_S))
        end = max(0, self._to_cell_index(time_s + _CALL_RADIUS_S) + 1)
        peak_power = cells[:, start:end].max(axis=1, initial=0)
        if not peak_power.any():
            return None
        cells.sort()
        live_count = np.count_nonzero(cells[0])  # dead signal is zeros
        excess = (peak_power - cells[:, -1 - live_count // 2]).max()
        return power_to_level_dbfs(max(excess, _MIN_EXCESS_FRACTION * peak_power.min(), 1e-20))

    def _to_cell_index(self, time_s: float) -> int:
        return self._buffered_count - 1 + round((time_s - self._end_s) * self._strides_per_s)

    def _sum_strides(self, energy: Frames) -> Array:
        return self._frame_weights @ energy.reshape(-1, len(self._frame_weights), energy.shape[1])

    def _to_cells(self, strides: Array) -> Array:
        return (strides[:-1] + strides[1:]) @ self._cell_weights
