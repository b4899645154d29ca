"""The rolling context: nine quantiles of the last 30 minutes of features, in 32 bands.

Each minute is one histogram per mel band, and the window is a ring of 30 minutes, so memory use
is constant. The context is recomputed when a minute is complete and, during warm-up, after 2, 4,
8, 16 and 32 s. Until the first update it is all zeros, which models are trained to treat as
"unknown". Only pushed frames count, so dead audio and gaps make the window span more time.
"""

import math
from collections import deque

import numpy as np

from arud.arrays import Array, Frames

QUANTILES_PERCENT = (0.1, 1, 10, 25, 50, 75, 90, 99, 99.9)
CONTEXT_SHAPE = (len(QUANTILES_PERCENT), 32)
WINDOW_MINUTES = 30
WARM_UP_S = (2, 4, 8, 16, 32)
LONG_GAP_S = 600  # after a gap this long, the context no longer describes the current noise

_BIN_COUNT = 1000  # with a power of two, all bands would map to the same CPU cache lines
_FIRST_BIN = np.float32(0)
_LAST_BIN = np.float32(_BIN_COUNT - 1)
# After the first minute, frames are subsampled to this rate: adjacent ones overlap and add little.
_SAMPLED_FRAMES_PER_S = 80


class ContextTracker:
    """Maintains the context of a stream of features.

    Args:
        band_count: The number of mel bands, a multiple of 32.
        frames_per_s: The frame rate of the features.
        max_value: The upper limit of the histograms. Larger values fall in the last bin.

    Attributes:
        context: The current quantiles, of `CONTEXT_SHAPE`. Updates replace the array.
    """

    context: Array
    _warm_up_frames: list[int]

    def __init__(self, band_count: int, frames_per_s: float, max_value: float) -> None:
        self._band_count = band_count
        self._frames_per_s = frames_per_s
        self._frames_per_minute = round(60 * frames_per_s)
        max_stride = max(1, int(frames_per_s // _SAMPLED_FRAMES_PER_S))
        self._stride = math.gcd(self._frames_per_minute, max_stride)
        self._count_type = np.min_scalar_type(self._frames_per_minute).type
        self._bins_per_unit = np.float32(_BIN_COUNT / max_value)
        self._band_offsets = np.arange(band_count, dtype=np.intp) * _BIN_COUNT
        self._reset_state()

    def push(self, features: Frames) -> None:
        """Add `features` (frames, bands) to the window, and update the context if that is due."""
        while len(features):
            self._gap_s = 0.0
            update_frame = self._get_next_update_frame()
            chunk = features[: update_frame - self._frame_count]
            features = features[len(chunk) :]
            self._add_to_histograms(chunk)
            self._frame_count += len(chunk)
            if self._frame_count == update_frame:
                self.context = self._compute_quantiles()
                self._warm_up_frames = self._warm_up_frames[1:]

    def skip_gap(self, duration_s: float) -> None:
        """Record `duration_s` without audio. A total gap of `LONG_GAP_S` resets the context."""
        self._gap_s += duration_s
        if self._gap_s >= LONG_GAP_S and (self._frame_count or self.context.any()):
            self._reset_state()

    def restore_context(self, context: Array) -> None:
        """Use a `context` saved before a restart, and skip the warm-up."""
        self.context = context
        self._warm_up_frames = []

    def _reset_state(self) -> None:
        self.context = np.zeros(CONTEXT_SHAPE, np.float32)
        self._minute_histograms: deque[Array] = deque()
        # The sum of all minute histograms except the newest.
        self._previous_histogram = np.zeros(self._band_count * _BIN_COUNT, np.int32)
        self._frame_count = 0
        self._gap_s = 0.0
        self._warm_up_frames = [round(seconds * self._frames_per_s) for seconds in WARM_UP_S]

    def _get_next_update_frame(self) -> int:
        if self._warm_up_frames:
            return self._warm_up_frames[0]
        return (self._frame_count // self._frames_per_minute + 1) * self._frames_per_minute

    def _start_minute(self) -> None:
        if self._minute_histograms:
            self._previous_histogram += self._minute_histograms[-1]
        if len(self._minute_histograms) == WINDOW_MINUTES:
            self._previous_histogram -= self._minute_histograms.popleft()
        self._minute_histograms.append(np.zeros(len(self._previous_histogram), self._count_type))

    def _add_to_histograms(self, features: Frames) -> None:
        """Count `features`, which must not cross a minute boundary."""
        if self._frame_count % self._frames_per_minute == 0:
            self._start_minute()
        stride = self._stride
        if self._frame_count < self._frames_per_minute:
            stride = 1
        positions = features[-self._frame_count % stride :: stride] * self._bins_per_unit
        bins = positions.clip(_FIRST_BIN, _LAST_BIN, out=positions).astype(np.intp)
        bins += self._band_offsets
        np.add.at(self._minute_histograms[-1], bins.ravel(), self._count_type(stride))

    def _compute_quantiles(self) -> Array:
        # Every band has the same number of frames, so one cumulative sum serves all bands.
        frame_count = min(self._frame_count, WINDOW_MINUTES * self._frames_per_minute)
        histogram = self._previous_histogram + self._minute_histograms[-1]
        cumulative = np.cumsum(histogram, dtype=np.int64)
        ranks = np.array(QUANTILES_PERCENT)[:, None] / 100 * (frame_count - 1)

        def interpolate_values(band_ranks: Array) -> Array:
            global_ranks = band_ranks + np.arange(self._band_count) * frame_count
            bins = np.searchsorted(cumulative, global_ranks.astype(np.int64), side="right")
            bin_fraction = 1 - (cumulative[bins] - global_ranks - 0.5) / histogram[bins]
            return (bins - self._band_offsets + bin_fraction) / self._bins_per_unit

        lower = interpolate_values(np.floor(ranks))
        upper = interpolate_values(np.ceil(ranks))
        quantiles = lower + (upper - lower) * (ranks % 1)
        return quantiles.reshape(*CONTEXT_SHAPE, -1).mean(axis=2).astype(np.float32)
