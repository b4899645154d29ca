"""Noise floors and detection levels as arrays, and the selection of the quietest of them.

A *spectrum* has the noise floor of each band, followed by the detection level of each pitch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arud.arrays import Array
from arud.domain.bands import BANDS, get_band
from arud.domain.digests import Digest
from arud.domain.sensitivity import CURVE_WIDTH_DB, INAUDIBLE_DBFS, PITCHES_HZ, Sensitivity
from arud.domain.time import HOUR_S, MINUTE_S

MISSING_BAND_DBFS = 0  # the floor of a band that the sample rate is too low to contain

FLOORS = slice(0, len(BANDS))  # of a spectrum
LEVELS = slice(len(BANDS), None)
PITCH_BANDS = np.array([BANDS.index(get_band(pitch_hz)) for pitch_hz in PITCHES_HZ])
SPECTRUM_BANDS = np.concatenate([np.arange(len(BANDS)), PITCH_BANDS])

_MINUTE_ENDS_S = np.arange(MINUTE_S, HOUR_S + 1, MINUTE_S)
_FLOOR_ERROR_DB = 2.0  # the standard error of a floor's rise, as an estimate of the level's rise
# The quiet level is the one below which this fraction of the time lies, or at most this much time.
_QUIET_FRACTION = 0.02
_MAX_QUIET_S = HOUR_S
_QUIET_RANGE_DB = 1.5  # so wide that the probes' noise does not bias the mean


@dataclass(frozen=True)
class MinuteLevels:
    """The minutes of some digests. In a digest from before probes, floors stand in for levels.

    Attributes:
        times_s: The UTC at which each minute's audio ends, with shape (hour, minute).
        listened_s: With shape (hour, minute).
        spectra_dbfs: With shape (hour, minute, spectrum). NaN where nothing was measured, and
            `INAUDIBLE_DBFS` for a band or pitch that the audio lacks.
        errors_db: The standard error of the detection levels, with shape (hour, band).
        widths_db: The scale of the detection curve, with shape (hour, band).
    """

    times_s: Array
    listened_s: Array
    spectra_dbfs: Array
    errors_db: Array
    widths_db: Array

    @property
    def is_measured(self) -> Array:
        """Whether each minute has audio and a whole spectrum, with shape (hour, minute)."""
        return (self.listened_s > 0) & ~np.isnan(self.spectra_dbfs).any(axis=2)


def build_minute_levels(digests: Sequence[Digest], starts_s: Sequence[float]) -> MinuteLevels:
    """Convert `digests`, whose hours begin at the UTC times `starts_s`. There must be some."""
    times_s, errors_db, widths_db = [], [], []
    for digest, start_s in zip(digests, starts_s, strict=True):
        covered_s = (digest.through - digest.hour).total_seconds()
        times_s.append(start_s + np.minimum(_MINUTE_ENDS_S, covered_s))
        if digest.sensitivity:
            errors_db.append([digest.sensitivity.error_db[band] for band in BANDS])
            widths_db.append([digest.sensitivity.width_db[band] for band in BANDS])
        else:
            errors_db.append([_FLOOR_ERROR_DB] * len(BANDS))
            widths_db.append([CURVE_WIDTH_DB[band] for band in BANDS])
    return MinuteLevels(
        times_s=np.array(times_s),
        listened_s=np.array([digest.minutes.listened_s for digest in digests], float),
        spectra_dbfs=np.array([_build_spectra_dbfs(digest) for digest in digests]),
        errors_db=np.array(errors_db),
        widths_db=np.array(widths_db),
    )


def has_levels(digest: Digest) -> bool:
    """Return whether `digest` has detection levels or floors. Release 0.1.0 measured neither."""
    return bool(digest.sensitivity or digest.minutes.low_floor_dbfs)


def _build_spectra_dbfs(digest: Digest) -> Array:
    """Return the spectrum of each minute, with shape (minute, spectrum)."""
    unmeasured = [None] * len(_MINUTE_ENDS_S)
    floor_lists = [digest.minutes.low_floor_dbfs, digest.minutes.high_floor_dbfs]
    floors_dbfs = np.array([floors or unmeasured for floors in floor_lists], float).T
    if digest.sensitivity is None:
        return np.minimum(floors_dbfs[:, SPECTRUM_BANDS], INAUDIBLE_DBFS)

    levels_dbfs = _get_levels_dbfs(digest.sensitivity)
    for band_index in range(len(BANDS)):
        band_floors_dbfs = floors_dbfs[:, band_index]
        lowest_dbfs = levels_dbfs[:, band_index == PITCH_BANDS].min(axis=1)
        # What a filter leaves of a band's floor says nothing about the gain.
        is_replaced = np.isnan(band_floors_dbfs) | (lowest_dbfs >= INAUDIBLE_DBFS)
        band_floors_dbfs[is_replaced] = lowest_dbfs[is_replaced]

    # A minute without levels takes the hour's usual ones, moved by as much as its floor differs.
    is_unprobed = np.isnan(levels_dbfs).any(axis=1)
    pitch_floors_dbfs = floors_dbfs[:, PITCH_BANDS]
    if not is_unprobed.all() and not np.isnan(pitch_floors_dbfs[is_unprobed]).all():
        offsets_db = np.median((levels_dbfs - pitch_floors_dbfs)[~is_unprobed], axis=0)
        levels_dbfs[is_unprobed] = pitch_floors_dbfs[is_unprobed] + offsets_db
    return np.minimum(np.hstack([floors_dbfs, levels_dbfs]), INAUDIBLE_DBFS)


def _get_levels_dbfs(sensitivity: Sensitivity) -> Array:
    """Return the levels (minute, pitch) at the digest's pitches that are nearest to our own."""
    probed_hz = np.array(list(sensitivity.levels_dbfs))
    nearest_indices = np.abs(np.subtract.outer(PITCHES_HZ, probed_hz)).argmin(axis=1)
    return np.array(list(sensitivity.levels_dbfs.values()), float)[nearest_indices].T


def mask_inaudible(spectra_dbfs: Array) -> Array:
    """Return `spectra_dbfs` with NaN in place of `INAUDIBLE_DBFS`."""
    return np.where(spectra_dbfs < INAUDIBLE_DBFS, spectra_dbfs, np.nan)


def select_quiet(spectra_dbfs: Array, durations_s: Array, band_index: int) -> Array:
    """Return whether each spectrum is among the quietest at every pitch of one band.

    Args:
        spectra_dbfs: With shape (count, spectrum), and NaN for what is inaudible.
        durations_s: The positive weight of each spectrum.
    """
    levels_dbfs = spectra_dbfs[:, LEVELS][:, band_index == PITCH_BANDS]
    levels_dbfs = np.where(np.isnan(levels_dbfs), INAUDIBLE_DBFS, levels_dbfs)
    rises_db = (levels_dbfs - _compute_quiet_level(levels_dbfs, durations_s)).max(axis=1)
    return rises_db <= _compute_quiet_level(rises_db[:, None], durations_s) + _QUIET_RANGE_DB


def _compute_quiet_level(levels_db: Array, durations_s: Array) -> Array:
    """Return a low weighted quantile of each column of `levels_db` (count, column)."""
    quiet_s = min(_QUIET_FRACTION * durations_s.sum(), _MAX_QUIET_S)
    order = levels_db.argsort(axis=0)
    positions = (durations_s[order].cumsum(axis=0) >= quiet_s).argmax(axis=0)
    columns = np.arange(levels_db.shape[1])
    return levels_db[order[positions, columns], columns]


def average_spectra_dbfs(spectra_dbfs: Array, weights: Array) -> Array:
    """Return the weighted mean of the audible values in each column, or NaN if there are none.

    Args:
        spectra_dbfs: With shape (count, spectrum), and NaN for what is inaudible.
        weights: With shape (count, band).
    """
    is_audible = ~np.isnan(spectra_dbfs)
    weights = weights[:, SPECTRUM_BANDS] * is_audible
    sums = np.sum(spectra_dbfs * weights, axis=0, where=is_audible)
    totals = weights.sum(axis=0)
    return sums / np.where(totals > 0, totals, np.nan)


def encode_spectrum(spectrum_dbfs: Array) -> list[float]:
    """Return a spectrum for storage, with `INAUDIBLE_DBFS` in place of NaN."""
    return list(np.nan_to_num(spectrum_dbfs, nan=INAUDIBLE_DBFS).round(2).tolist())
