"""Tests nightly levels for a gradual loss of a microphone's sensitivity.

Such a loss lowers the calls in both bands, and the noise floor too until it reaches the recorder's
own hiss. Other changes differ: a gain step is sudden, and calm weather or the end of a chorus
lowers the floor but not the calls.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_LOSS_DB = 6
MIN_MEASURED_NIGHTS = 10
WINDOW_NIGHTS = (120, 90, 60, 45, 30, 21, 14)  # the longest first, to date a loss from its start

_MIN_FLOOR_ONLY_LOSS_DB = 8  # without calls, weather is harder to rule out
_END_NIGHTS = 5  # the level at each end of a window is the median of this many nights
_MIN_STANDARD_ERRORS = 3.5
_MIN_GRADUAL_SHARE = 0.5
_MAX_FLOOR_EXCESS_DB = 3  # a floor that fell by this much more than the loss has another cause


class BandLevels(NamedTuple):
    """One band's levels in dBFS, with shape (night,) and NaN where there is none."""

    floors_dbfs: NDArray[np.float64]  # the quietest of the night
    calls_dbfs: NDArray[np.float64]  # of the loud calls

    def select_nights(self, indices: slice) -> BandLevels:
        """Return the levels of the nights at `indices`."""
        return BandLevels(self.floors_dbfs[indices], self.calls_dbfs[indices])


class SensitivityLoss(NamedTuple):
    """A loss of `loss_db`, which began on or after `first_night`."""

    first_night: int
    loss_db: float


def find_gradual_loss(
    nights: NDArray[np.int64], bands: Sequence[BandLevels]
) -> SensitivityLoss | None:
    """Return the gradual loss that lasts to the last of `nights`, which are sorted, or None."""
    for night_count in WINDOW_NIGHTS:
        start = int(np.searchsorted(nights, nights[-1] - night_count, side="right"))
        window = [band.select_nights(slice(start, None)) for band in bands]
        loss_db = measure_loss_db(window)
        if loss_db is not None and _is_gradual_loss(nights[start:], window, loss_db):
            return SensitivityLoss(first_night=int(nights[start]), loss_db=loss_db)
    return None


def measure_loss_db(bands: Sequence[BandLevels]) -> float | None:
    """Return the smallest fall of any band: of its calls if it has enough, or else of its floor.

    The result is None if a band has too few nights.
    """
    falls_db = []
    for band in bands:
        fall_db = _measure_fall_db(band.calls_dbfs)
        if fall_db is None:
            fall_db = _measure_fall_db(band.floors_dbfs)
        if fall_db is None:
            return None
        falls_db.append(fall_db)
    return min(falls_db, default=None)


def _measure_fall_db(levels_dbfs: NDArray[np.float64]) -> float | None:
    """Return the fall from the first to the last nights, or None if too few have a level."""
    is_measured = ~np.isnan(levels_dbfs)
    if is_measured.sum() < MIN_MEASURED_NIGHTS:
        return None
    if not all(half.any() for half in np.array_split(is_measured, 2)):
        return None
    measured_dbfs = levels_dbfs[is_measured].tolist()
    return median(measured_dbfs[:_END_NIGHTS]) - median(measured_dbfs[-_END_NIGHTS:])


def _is_gradual_loss(
    nights: NDArray[np.int64], bands: Sequence[BandLevels], loss_db: float
) -> bool:
    if loss_db < MIN_LOSS_DB:
        return False
    # When a chorus ends, fainter calls are found, so the level of the loud ones falls a little too.
    max_floor_fall_db = max(_measure_fall_db(band.floors_dbfs) or 0 for band in bands)
    if max_floor_fall_db > loss_db + _MAX_FLOOR_EXCESS_DB:
        return False
    min_fall_db = MIN_LOSS_DB
    if all(_measure_fall_db(band.calls_dbfs) is None for band in bands):
        min_fall_db = _MIN_FLOOR_ONLY_LOSS_DB
    return all(
        _is_gradual_fall(nights, band.calls_dbfs, min_fall_db)
        or _is_gradual_fall(nights, band.floors_dbfs, min_fall_db)
        for band in bands
    )


def _is_gradual_fall(
    nights: NDArray[np.int64], levels_dbfs: NDArray[np.float64], min_fall_db: float
) -> bool:
    """Return whether most of the fall is linear, on whichever night a step is fitted too."""
    is_measured = ~np.isnan(levels_dbfs)
    night_count = int(is_measured.sum())
    if night_count < MIN_MEASURED_NIGHTS:
        return False
    times = _center_around_each_step(nights[is_measured].astype(float))
    levels_db = _center_around_each_step(levels_dbfs[is_measured])

    time_squares = (times**2).sum(axis=1)
    slopes = (times * levels_db).sum(axis=1) / time_squares
    residuals_db = levels_db - slopes[:, np.newaxis] * times
    slope_errors = np.sqrt((residuals_db**2).sum(axis=1) / (night_count - 3) / time_squares)
    falls_db = -slopes * np.ptp(nights[is_measured])
    is_significant = -slopes >= _MIN_STANDARD_ERRORS * slope_errors
    min_fall_db = max(min_fall_db, _MIN_GRADUAL_SHARE * falls_db.max())
    return bool(np.all(is_significant & (falls_db >= min_fall_db)))


def _center_around_each_step(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Subtract the means before and after a step, for each possible step: shape (n - 1, n)."""
    counts_before = np.arange(1, len(values))[:, np.newaxis]
    sums_before = values.cumsum()[:-1, np.newaxis]
    means_before = sums_before / counts_before
    means_after = (values.sum() - sums_before) / (len(values) - counts_before)
    is_before = np.arange(len(values)) < counts_before
    return values - np.where(is_before, means_before, means_after)
