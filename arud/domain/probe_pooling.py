"""Pools the outcomes of an hour's probes into a detection level for each pitch and minute."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arud.domain.bands import BANDS, get_band
from arud.domain.sensitivity import (
    CURVE_WIDTH_DB,
    INAUDIBLE_DBFS,
    LEVEL_RANGE_DBFS,
    LEVEL_SCALE_DB,
    PITCHES_HZ,
    LevelMeasurement,
    Sensitivity,
)

type _Array = NDArray[np.float64]

_PROBE_SPREAD_DB = 1.8  # the standard deviation from probe to probe, in one background
# That of the prediction's error, which is small in steady noise and large in a chorus.
_MIN_PREDICTION_SPREAD_DB = 0.35
_TYPICAL_PREDICTION_SPREAD_DB = 1.5
# A minute shares the probes of those that are this near in time, and this similar in background.
_POOLING_MINUTES = 5
_POOLING_DB = 3


def average_levels_dbfs(levels_dbfs: ArrayLike, weights: ArrayLike) -> _Array:
    """Return the constant level at which as many calls are found as at `levels_dbfs`.

    Args:
        levels_dbfs: Detection levels, whose first axis is averaged.
        weights: Their weights, with shape (level,) or (result, level).
    """
    weights = np.asarray(weights)
    shares = weights @ np.exp(np.asarray(levels_dbfs, float) / -LEVEL_SCALE_DB)
    return np.asarray(-LEVEL_SCALE_DB * np.log(shares / weights.sum(axis=-1, keepdims=True)))


def merge_measurements(measurements: Sequence[LevelMeasurement]) -> LevelMeasurement:
    """Return one measurement that covers all of `measurements`, of which there must be some."""
    if len(measurements) == 1:
        return measurements[0]
    durations_s = [measurement.duration_s for measurement in measurements]
    levels_dbfs = [measurement.expected_dbfs for measurement in measurements]
    return LevelMeasurement(
        duration_s=round(sum(durations_s), 2),
        expected_dbfs=tuple(average_levels_dbfs(levels_dbfs, durations_s).round(1).tolist()),
        outcomes=sum((measurement.outcomes for measurement in measurements), ()),
    )


def pool_probes(
    measurements_by_minute: Sequence[Sequence[LevelMeasurement]], listened_s: Sequence[float]
) -> Sensitivity | None:
    """Return the detection levels of one hour, or None if it has no measurement.

    A minute that was listened to but has no measurement takes that of a minute next to it.
    """
    minutes = [minute for minute, values in enumerate(measurements_by_minute) if values]
    if not minutes:
        return None
    measurements = [merge_measurements(measurements_by_minute[minute]) for minute in minutes]
    expected_dbfs = np.array([measurement.expected_dbfs for measurement in measurements], float)
    counts = np.zeros_like(expected_dbfs)
    sums_db = np.zeros_like(expected_dbfs)
    for row, measurement in enumerate(measurements):
        for outcome in measurement.outcomes:
            counts[row, outcome.pitch_index] += 1
            sums_db[row, outcome.pitch_index] += outcome.excess_db

    levels_dbfs = expected_dbfs.copy()
    probe_counts, errors_db = {}, {}
    for band in BANDS:
        columns = [get_band(pitch_hz) == band for pitch_hz in PITCHES_HZ]
        weights = _compute_pooling_weights(np.array(minutes), expected_dbfs[:, columns])
        levels_dbfs[:, columns] += _estimate_excess_db(
            weights @ sums_db[:, columns], weights @ counts[:, columns]
        )
        probe_counts[band] = int(counts[:, columns].sum())
        precision = probe_counts[band] / _PROBE_SPREAD_DB**2 + _TYPICAL_PREDICTION_SPREAD_DB**-2
        errors_db[band] = round(precision**-0.5, 2)
    levels_dbfs[expected_dbfs >= INAUDIBLE_DBFS] = INAUDIBLE_DBFS

    rows = dict(
        zip(
            minutes,
            levels_dbfs.clip(LEVEL_RANGE_DBFS[0], INAUDIBLE_DBFS).round(1).tolist(),
            strict=True,
        )
    )
    levels_by_minute = [
        (rows.get(minute) or rows.get(minute + 1) or rows.get(minute - 1)) if seconds else None
        for minute, seconds in enumerate(listened_s)
    ]
    return Sensitivity(
        levels_dbfs={
            pitch_hz: [levels[index] if levels else None for levels in levels_by_minute]
            for index, pitch_hz in enumerate(PITCHES_HZ)
        },
        probes=probe_counts,
        error_db=errors_db,
        width_db=CURVE_WIDTH_DB,
    )


def _compute_pooling_weights(minutes: NDArray[np.int64], expected_dbfs: _Array) -> _Array:
    """Return the weight (minute, other minute) that each minute gives to another's probes."""
    distances = ((minutes[:, None] - minutes) / _POOLING_MINUTES) ** 2
    distances += (((expected_dbfs[:, None] - expected_dbfs) / _POOLING_DB) ** 2).mean(axis=2)
    return np.exp(-distances / 2)


def _estimate_excess_db(sums_db: _Array, counts: _Array) -> _Array:
    """Return the posterior mean (minute, pitch) of a band's common excess plus each pitch's own.

    The prior variance of both is estimated from how far the probes exceed their own scatter.
    """
    squares = (sums_db**2 - counts * _PROBE_SPREAD_DB**2).sum(axis=1, keepdims=True)
    total_variance = squares / np.maximum((counts**2).sum(axis=1, keepdims=True), 1)
    variance = np.maximum(total_variance / 2, _MIN_PREDICTION_SPREAD_DB**2)

    precisions = 1 / (counts * variance + _PROBE_SPREAD_DB**2)
    band_precision = (counts * precisions).sum(axis=1, keepdims=True) + 1 / variance
    band_db = (sums_db * precisions).sum(axis=1, keepdims=True) / band_precision
    return np.asarray(band_db + variance * precisions * (sums_db - counts * band_db))
