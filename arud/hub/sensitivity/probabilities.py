"""Compares minutes with their recorder's reference, to give their detection probabilities."""

from dataclasses import dataclass

import numpy as np

from arud.arrays import Array
from arud.domain.bands import BANDS
from arud.domain.sensitivity import INAUDIBLE_DBFS, PITCHES_HZ
from arud.hub.sensitivity.levels import FLOORS, LEVELS, PITCH_BANDS, MinuteLevels, mask_inaudible
from arud.hub.sensitivity.margins import DEFAULT_WEIGHT_CALLS, MarginDistribution
from arud.hub.sensitivity.reference import Reference
from arud.hub.sensitivity.steps import MAX_GAIN_STEP_DB

MIN_USABLE_PROBABILITY = 0.3

# A pitch may be a little better than the reference, so that the probes' noise cancels in a band.
_RISES_DB = np.arange(-1.5, 60, 0.5)
_MIN_TAXON_DIFFERENCE = 0.05  # of a taxon's probability in an hour from its band's, relatively
_DECIMALS = 3
_IS_IN_BAND = np.equal.outer(np.arange(len(BANDS)), PITCH_BANDS)  # (band, pitch)


@dataclass(frozen=True)
class DetectionProbabilities:
    """The fraction of the reference's calls that would be found in each minute.

    Attributes:
        by_band: With shape (band, hour, minute).
        by_taxon: The same at the pitches of each taxon for which they differ in some hour.
        errors: The relative standard error over each hour's usable minutes, with shape
            (band, hour), that is due to the hour's probes.
        reference_errors: The same for the error of the reference's calls, which all hours share.
        is_faulty: Whether the microphone has failed, with shape (band, hour, minute).
    """

    by_band: Array
    by_taxon: dict[str, Array]
    errors: Array
    reference_errors: Array
    is_faulty: Array


def compute_probabilities(
    levels: MinuteLevels, reference: Reference | None
) -> DetectionProbabilities:
    """Return the probabilities of one recorder's minutes.

    Without a `reference`, only the pitches that the audio lacks reduce them.
    """
    is_audible = ~(levels.spectra_dbfs[:, :, LEVELS] >= INAUDIBLE_DBFS)  # (hour, minute, pitch)
    if reference is None:
        by_band = _average_pitches(is_audible, _IS_IN_BAND)
        return DetectionProbabilities(
            by_band=by_band,
            by_taxon={},
            errors=np.zeros(by_band.shape[:2]),
            reference_errors=np.zeros(by_band.shape[:2]),
            is_faulty=np.zeros(by_band.shape, bool),
        )

    gains_db, is_faulty = reference.get_states(levels.times_s)
    reference_dbfs = mask_inaudible(np.array(reference.spectrum_dbfs))
    rises_db = np.nan_to_num(levels.spectra_dbfs - gains_db[:, :, None] - reference_dbfs)
    is_band_faulty = is_faulty | (np.moveaxis(rises_db[:, :, FLOORS], 2, 0) < -MAX_GAIN_STEP_DB)

    curves = _build_curves(reference)
    weights = _build_pitch_weights(reference)
    pitch_rises_db = rises_db[:, :, LEVELS]
    found_shares = _predict_found_shares(pitch_rises_db, curves) * is_audible
    by_band = _average_pitches(found_shares, weights)

    pitch_errors_db = levels.errors_db[:, None, PITCH_BANDS]
    lower_shares = _predict_found_shares(pitch_rises_db + pitch_errors_db, curves) * is_audible
    usable_s = levels.listened_s * (by_band >= MIN_USABLE_PROBABILITY)
    errors, reference_errors = _compute_errors(
        by_band, _average_pitches(lower_shares, weights), usable_s, reference
    )
    return DetectionProbabilities(
        by_band=by_band * ~is_band_faulty,
        by_taxon={
            taxon: probabilities * ~is_band_faulty
            for taxon, probabilities in _find_distinct_taxa(
                found_shares, by_band, levels.listened_s, reference
            ).items()
        },
        errors=errors,
        reference_errors=reference_errors,
        is_faulty=is_band_faulty,
    )


def _build_curves(reference: Reference) -> list[Array]:
    """Return, for each band, the fraction of its calls that are found after each of `_RISES_DB`."""
    return [
        MarginDistribution.from_counts(counts, width_db).predict_found_share(_RISES_DB)
        for counts, width_db in zip(reference.margin_counts, reference.widths_db, strict=True)
    ]


def _build_pitch_weights(reference: Reference) -> Array:
    """Return the weight (band, pitch) of each pitch among its band's calls.

    A pitch that was never audible cannot show its calls, so it gets the mean of the others.
    """
    is_known = _IS_IN_BAND & (np.array(reference.spectrum_dbfs[LEVELS]) < INAUDIBLE_DBFS)
    default_counts = DEFAULT_WEIGHT_CALLS / _IS_IN_BAND.sum(axis=1, keepdims=True)
    counts = np.add(reference.pitch_counts, default_counts) * is_known
    mean_counts = counts.sum(axis=1, keepdims=True) / is_known.sum(axis=1, keepdims=True).clip(1)
    return np.where(is_known, counts, np.maximum(mean_counts, default_counts) * _IS_IN_BAND)


def _predict_found_shares(rises_db: Array, curves: list[Array]) -> Array:
    found_shares = np.empty_like(rises_db)
    for is_in_band, curve in zip(_IS_IN_BAND, curves, strict=True):
        found_shares[:, :, is_in_band] = np.interp(rises_db[:, :, is_in_band], _RISES_DB, curve)
    return found_shares


def _average_pitches(found_shares: Array, weights: Array) -> Array:
    """Average (hour, minute, pitch) with each row of `weights`, to give (row, hour, minute)."""
    means = found_shares @ (weights / weights.sum(axis=1, keepdims=True)).T
    return np.moveaxis(means, 2, 0).clip(max=1).round(_DECIMALS)


def _find_distinct_taxa(
    found_shares: Array, by_band: Array, listened_s: Array, reference: Reference
) -> dict[str, Array]:
    """Return the probabilities of the taxa that differ from `by_band` in at least one hour."""
    taxa = list(reference.taxon_pitch_counts)
    counts = np.array(list(reference.taxon_pitch_counts.values())).reshape(-1, len(PITCHES_HZ))
    by_taxon: dict[str, Array] = {}
    for band_index, band_probabilities in enumerate(by_band):
        weights = counts * _IS_IN_BAND[band_index]
        # A taxon's few calls in the other band say little about its pitches there.
        taxon_indices = np.flatnonzero(2 * weights.sum(axis=1) >= counts.sum(axis=1))
        probabilities = _average_pitches(found_shares, weights[taxon_indices])
        band_s = (band_probabilities * listened_s).sum(axis=1)
        differences_s = np.abs((probabilities * listened_s).sum(axis=2) - band_s)
        is_distinct = differences_s > _MIN_TAXON_DIFFERENCE * band_s  # (taxon, hour)
        for row in np.flatnonzero(is_distinct.any(axis=1)):
            result = by_taxon.setdefault(taxa[taxon_indices[row]], by_band.copy())
            result[band_index, is_distinct[row]] = probabilities[row, is_distinct[row]]
    return by_taxon


def _compute_errors(
    by_band: Array, lower: Array, usable_s: Array, reference: Reference
) -> tuple[Array, Array]:
    """Return the relative standard errors (band, hour) due to the probes and to the reference.

    Args:
        lower: The probabilities at detection levels that are one standard error higher.
        usable_s: The weight of each minute, with shape (band, hour, minute).
    """
    effective_s = (by_band * usable_s).sum(axis=2)
    divisors_s = np.where(effective_s > 0, effective_s, np.inf)
    corrections = (usable_s.sum(axis=2) - effective_s).clip(0) / divisors_s
    # The reference's own time needs no correction, whatever the probes' error.
    probe_errors = np.minimum(((by_band - lower) * usable_s).sum(axis=2) / divisors_s, corrections)
    call_counts = np.array([[sum(counts.values())] for counts in reference.margin_counts])
    return probe_errors, np.sqrt(corrections / (call_counts + DEFAULT_WEIGHT_CALLS))
