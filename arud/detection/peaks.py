"""Streaming peak picking."""

from typing import NamedTuple

import numpy as np

from arud.arrays import Array


class LocalMaximum(NamedTuple):
    """A peak in one column of a stream of scores."""

    row: int  # counted from the start of the stream
    position: float  # `row`, interpolated to a finer resolution
    column: int
    score: float


class PeakPicker:
    """Finds scores of at least `min_score` that are the maximum within `radius` rows on each side.

    Each column is searched separately. Of equal scores, the first is the peak. A peak is reported
    when `radius` more rows have been pushed.
    """

    def __init__(self, column_count: int, radius: int, min_score: float = -np.inf) -> None:
        self.min_score = min_score
        self._radius = radius
        self._history = np.full((2 * radius, column_count), -np.inf, np.float32)
        self._offsets = np.arange(-radius, radius + 1)
        self._row_count = 0

    def push(self, new_scores: Array) -> list[LocalMaximum]:
        """Return the peaks that `new_scores` (rows, columns) confirm, in row order."""
        radius = self._radius
        new_count = len(new_scores)
        scores = np.concatenate([self._history, new_scores])
        first_row = self._row_count - radius
        self._history = scores[new_count:]
        self._row_count += new_count

        centres = scores[radius : radius + new_count]
        is_peak = centres >= self.min_score
        if not is_peak.any():
            return []
        for shift in range(radius):
            is_peak &= centres > scores[shift : shift + new_count]
            is_peak &= centres >= scores[radius + 1 + shift : radius + 1 + shift + new_count]

        peaks = []
        for index, column in np.argwhere(is_peak).tolist():
            neighbourhood = scores[index : index + 2 * radius + 1, column]
            score = neighbourhood[radius]
            # The centre of mass is finer than the row spacing, and centres a flat-topped peak.
            weights = np.exp(neighbourhood - score)
            offset = float(weights @ self._offsets / weights.sum())
            row = first_row + index
            peaks.append(
                LocalMaximum(row=row, position=row + offset, column=column, score=float(score))
            )
        return peaks
