"""Predicts the detection level at each pitch from a few seconds of background sound.

The prediction tells the probes where to start, and fills in the time between them. It is the
background's median level, raised by a share of how far its loudest tenth exceeds that.
"""

from collections.abc import Sequence

import numpy as np

from arud.arrays import Array
from arud.domain.bands import BAND_EDGE_HZ
from arud.domain.probe_pooling import average_levels_dbfs
from arud.domain.sensitivity import INAUDIBLE_DBFS, PITCHES_HZ
from arud.features.mel import compute_band_edges_hz
from arud.features.settings import MelSettings

_LOUD_QUANTILE = 0.9
_LOUD_SHARE = {"low": 0.85, "high": 0.4}
# Standard deviations of the smoothing across pitch, in columns of cells.
_MEDIAN_SMOOTHING = 1.5
_LOUD_SMOOTHING = 3.0
_CALL_RANGE_HZ = (2250, 9500)
_MIN_POWER = 1e-20

# A filter or a low sample rate has removed a pitch if everything above it is this far under
# everything that is some way below it. No natural sound ends so steeply.
_CUTOFF_DROP_DB = 18
_CUTOFF_WIDTH_COLUMNS = 8
# It has also been removed if it holds only 16-bit rounding noise while others are far louder.
_ROUNDING_NOISE_DBFS = -112
_ROUNDING_DROP_DB = 25


class BackgroundModel:
    """Predicts detection levels from a `LevelMeter`'s cells, which have a column for each band."""

    def __init__(self, mel: MelSettings) -> None:
        centres_hz = compute_band_edges_hz(mel)[1:-1]
        self._centres_hz = centres_hz
        is_low = centres_hz < BAND_EDGE_HZ
        loud_shares = np.where(is_low, _LOUD_SHARE["low"], _LOUD_SHARE["high"])
        loud_weights = _build_smoothing(len(centres_hz), _LOUD_SMOOTHING) * loud_shares
        median_weights = _build_smoothing(len(centres_hz), _MEDIAN_SMOOTHING) - loud_weights
        self._weights = np.concatenate([median_weights, loud_weights])

        distances_hz = np.abs(np.array(PITCHES_HZ)[:, None] - centres_hz)
        self._pitch_columns = distances_hz.argmin(axis=1)
        is_in_range = (centres_hz >= _CALL_RANGE_HZ[0]) & (centres_hz <= _CALL_RANGE_HZ[1])
        self._membership = ((distances_hz == distances_hz.min(axis=0)) & is_in_range).astype(float)

    def measure_spectra_dbfs(self, cells: Array) -> Array:
        """Return the median and the loud level (2, columns) of `cells` (times, columns)."""
        last = len(cells) - 1
        quantiles = np.sort(cells.T)[:, [last // 2, int(_LOUD_QUANTILE * last)]].T
        return np.asarray(10 * np.log10(quantiles + _MIN_POWER))

    def predict_probe_levels_dbfs(self, spectra_dbfs: Array) -> Array:
        """Return the detection level at exactly each of `PITCHES_HZ`, for one pair of spectra."""
        return np.asarray(spectra_dbfs.ravel() @ self._weights[:, self._pitch_columns])

    def predict_levels_dbfs(
        self,
        spectra_dbfs: Array,
        durations_s: Sequence[float],
        ignore_hz: Sequence[tuple[float, float]],
    ) -> Array:
        """Return the mean detection level around each of `PITCHES_HZ`, or `INAUDIBLE_DBFS`.

        Args:
            spectra_dbfs: Results of `measure_spectra_dbfs`, with shape (window, 2, columns).
            durations_s: The length of each window.
            ignore_hz: Ranges of pitch in which no call is counted.
        """
        window_levels_dbfs = spectra_dbfs.reshape(len(spectra_dbfs), -1) @ self._weights
        levels_dbfs = average_levels_dbfs(window_levels_dbfs, durations_s)
        is_missing = _find_missing_columns(spectra_dbfs[:, 0].mean(axis=0))
        for low_hz, high_hz in ignore_hz:
            is_missing |= (self._centres_hz >= low_hz) & (self._centres_hz <= high_hz)
        levels_dbfs[is_missing] = INAUDIBLE_DBFS
        pitch_levels_dbfs = average_levels_dbfs(levels_dbfs[:, None], self._membership)[:, 0]
        pitch_levels_dbfs[is_missing[self._pitch_columns]] = INAUDIBLE_DBFS
        return pitch_levels_dbfs


def _build_smoothing(column_count: int, deviation: float) -> Array:
    """Return a Gaussian smoothing matrix whose columns sum to 1."""
    columns = np.arange(column_count)
    weights = np.exp(-(((columns[:, None] - columns) / deviation) ** 2) / 2)
    return np.asarray(weights / weights.sum(axis=0))


def _find_missing_columns(median_dbfs: Array) -> Array:
    """Return whether each pitch has been filtered out, so that it is quiet but hears no call."""
    upper_quartile_dbfs = np.sort(median_dbfs)[3 * len(median_dbfs) // 4]
    is_missing = median_dbfs < min(_ROUNDING_NOISE_DBFS, upper_quartile_dbfs - _ROUNDING_DROP_DB)

    quietest_below_dbfs = np.minimum.accumulate(median_dbfs)[:-_CUTOFF_WIDTH_COLUMNS]
    loudest_above_dbfs = np.maximum.accumulate(median_dbfs[::-1])[::-1][_CUTOFF_WIDTH_COLUMNS:]
    is_cutoff = loudest_above_dbfs < quietest_below_dbfs - _CUTOFF_DROP_DB
    if is_cutoff.any():
        is_missing[is_cutoff.argmax() + _CUTOFF_WIDTH_COLUMNS - 2 :] = True
    return np.asarray(is_missing)
