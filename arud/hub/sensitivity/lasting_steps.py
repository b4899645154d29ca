"""Finds steps that last, by comparing the quiet spectra of the nights before and after them.

The weather can hide such a step from any one pair of nights, and so can a chorus.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arud.arrays import Array
from arud.hub.sensitivity.levels import FLOORS
from arud.hub.sensitivity.segments import (
    FALL_WEATHER_FACTOR,
    MIN_STEP_DB,
    MIN_WEATHER_CHANGES,
    Segment,
)
from arud.hub.sensitivity.steps import Step

_WINDOW_NIGHTS = 7
_MIN_STEP_DB = 4
_STEADY_WEATHER_DB = 0.5
_MIN_NIGHTS = 5  # in each window
_MIN_STEADY_NIGHTS = 3
# A step is abrupt if the nearest few nights on each side already show this much of it.
_ABRUPT_NIGHTS = 3
_ABRUPT_FRACTION = 0.7
_WEATHER_RADIUS_SEGMENTS = 10


class LastingStep(NamedTuple):
    """A uniform step between two windows of segments."""

    step: Step
    earlier: Sequence[Segment]
    later: Sequence[Segment]
    later_dbfs: Array  # the quiet spectrum of `later`
    night_count: int  # of the shorter window


class LastingStepFinder:
    """Searches `segments`, whose spectra (segment, spectrum) have NaN for what is inaudible."""

    def __init__(self, segments: Sequence[Segment], spectra_dbfs: Array) -> None:
        self._segments = segments
        self._spectra_dbfs = spectra_dbfs
        nights = [segment.night for segment in segments]
        self._night_numbers = np.unique(nights, return_inverse=True)[1].tolist()  # without gaps
        # Only the lower floor, which a chorus seldom raises, and which is never missing.
        self._floors_dbfs = np.fmin.reduce(spectra_dbfs[:, FLOORS], axis=1).tolist()
        self._changes_db = np.abs(np.diff(self._floors_dbfs)).tolist()

    def get_change_db(self, index: int) -> float:
        """Return the change of the floor from the segment before `index`."""
        return float(self._floors_dbfs[index] - self._floors_dbfs[index - 1])

    def compute_weather_db(self, index: int) -> float:
        """Return the usual change of the floor between segments near `index`; 0 if they are few."""
        start = max(index - _WEATHER_RADIUS_SEGMENTS, 0)
        changes_db = sorted(self._changes_db[start : index + _WEATHER_RADIUS_SEGMENTS])
        if len(changes_db) < MIN_WEATHER_CHANGES:
            return 0
        return float(changes_db[(len(changes_db) - 1) // 2])

    def find_abrupt_step(self, index: int, first_index: int) -> LastingStep | None:
        """Return the step at `index`, if there is one. No window starts before `first_index`."""
        nearest = self._get_windows(index, first_index, _ABRUPT_NIGHTS)
        nearest_change_db = self._compare_floors_db(*nearest)
        if abs(nearest_change_db) < _ABRUPT_FRACTION * _MIN_STEP_DB:
            return None
        windows = self._get_windows(index, first_index, _WINDOW_NIGHTS)
        change_db = self._compare_floors_db(*windows)
        own_change_db = self._compare_floors_db(nearest[0], slice(index, index + 1))
        if abs(change_db) < _MIN_STEP_DB or own_change_db / change_db < 0.5:
            return None
        if nearest_change_db / change_db < _ABRUPT_FRACTION:
            return None
        # The longer windows can differ in shape because a chorus began or ended within them.
        steps = [self._compare_windows(*pair, _MIN_STEP_DB) for pair in (windows, nearest)]
        return min(filter(None, steps), key=lambda found: found.step.tilt, default=None)

    def find_decline(self, index: int, first_index: int) -> LastingStep | None:
        """Return the fall since the first segments, at any speed, as when a microphone ages."""
        first = slice(first_index, min(self._skip_nights(first_index, _WINDOW_NIGHTS), index))
        later = slice(index, self._skip_nights(index, _WINDOW_NIGHTS))
        for window in (slice(index, index + 1), later):
            if self._compare_floors_db(first, window) > -MIN_STEP_DB:
                return None
        return self._compare_windows(first, later, MIN_STEP_DB)

    def trace_decline_db(self, indices: Array) -> Array:
        """Return how far the floor has fallen for good at each of the ascending `indices`."""
        radius = _WINDOW_NIGHTS // 2
        floors_dbfs = np.pad(np.take(self._floors_dbfs, indices), radius, mode="edge")
        medians_dbfs = np.median(sliding_window_view(floors_dbfs, 2 * radius + 1), axis=1)
        return np.minimum.accumulate(medians_dbfs) - medians_dbfs[0]

    def _skip_nights(self, index: int, night_count: int) -> int:
        """Return the first index of the recorded night that is `night_count` after this one's."""
        return bisect_left(self._night_numbers, self._night_numbers[index] + night_count)

    def _get_windows(self, index: int, first_index: int, night_count: int) -> tuple[slice, slice]:
        start = max(first_index, self._skip_nights(index, -night_count))
        return slice(start, index), slice(index, self._skip_nights(index, night_count))

    def _get_quiet_floor_dbfs(self, window: slice) -> float:
        floors_dbfs = sorted(self._floors_dbfs[window])
        return float(floors_dbfs[len(floors_dbfs) // 4])

    def _get_quiet_dbfs(self, window: slice) -> Array:
        spectra_dbfs = np.sort(self._spectra_dbfs[window], axis=0)
        return spectra_dbfs[len(spectra_dbfs) // 4]

    def _compare_floors_db(self, earlier: slice, later: slice) -> float:
        return self._get_quiet_floor_dbfs(later) - self._get_quiet_floor_dbfs(earlier)

    def _compare_windows(self, earlier: slice, later: slice, min_db: float) -> LastingStep | None:
        """Return the step, if it is uniform, and if it and the windows outweigh the weather."""
        weather_db = self.compute_weather_db(later.start)
        earlier_dbfs, later_dbfs = self._get_quiet_dbfs(earlier), self._get_quiet_dbfs(later)
        error_db = max(self._segments[later.start].errors_db)
        step = Step.from_spectra(earlier_dbfs, later_dbfs, error_db, weather_db / 2)
        if not step.could_be_gain or abs(step.common_db) < max(min_db, MIN_STEP_DB + weather_db):
            return None

        min_nights = _MIN_STEADY_NIGHTS if weather_db < _STEADY_WEATHER_DB else _MIN_NIGHTS
        # Until it is accepted, a fall would be the reference, so a clear one need not last.
        is_clear_fall = step.common_db <= -_MIN_STEP_DB - FALL_WEATHER_FACTOR * weather_db
        night_counts = [len(set(self._night_numbers[window])) for window in (earlier, later)]
        if night_counts[0] < min_nights or (night_counts[1] < min_nights and not is_clear_fall):
            return None
        return LastingStep(
            step=step,
            earlier=self._segments[earlier],
            later=self._segments[later],
            later_dbfs=later_dbfs,
            night_count=min(night_counts),
        )
