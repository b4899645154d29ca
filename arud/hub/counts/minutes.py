"""Classifies each recorded minute as usable, or as excluded for one reason."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arud.domain.bands import BANDS
from arud.hub.counts.daylight import MINUTES_PER_HOUR, compute_sunlit_minutes
from arud.hub.counts.marks import MarkIndex
from arud.hub.counts.periods import compute_nights
from arud.hub.counts.records import StoredHour
from arud.hub.counts.rules import CountRules, ExclusionReason
from arud.hub.db.sites import Site
from arud.hub.sensitivity.levels import build_minute_levels, has_levels
from arud.hub.sensitivity.probabilities import (
    MIN_USABLE_PROBABILITY,
    DetectionProbabilities,
    compute_probabilities,
)
from arud.hub.sensitivity.reference import Reference

_MIDPOINT_OFFSETS_S = 60 * np.arange(MINUTES_PER_HOUR) + 30


@dataclass(frozen=True)
class ClassifiedMinutes:
    """Every minute of `hours`. Arrays have the shape (hour, minute) unless noted.

    Attributes:
        probabilities: The detection probability, from 0 to 1, with shape (band, hour, minute).
        taxon_probabilities: The same at a taxon's own pitches, by label, for only those taxa whose
            probability differs from their band's in some hour.
        probability_errors: The relative standard error of each hour's probability, with shape
            (band, hour), that is independent between hours.
        reference_errors: The same for the error that all hours of a recorder share.
        is_probed: False for an hour from before probes, with shape (hour,).
    """

    hours: list[StoredHour]
    midpoints_s: NDArray[np.float64]  # UTC
    nights: NDArray[np.int64]
    listened_s: NDArray[np.float64]
    reasons: NDArray[np.uint8]  # `ExclusionReason` values, with shape (band, hour, minute)
    probabilities: NDArray[np.float64]
    taxon_probabilities: Mapping[str, NDArray[np.float64]]
    probability_errors: NDArray[np.float64]
    reference_errors: NDArray[np.float64]
    is_probed: NDArray[np.bool_]

    def get_probabilities(self, label: str) -> NDArray[np.float64]:
        """Return the detection probability of a taxon or band, with shape (band, hour, minute)."""
        return self.taxon_probabilities.get(label, self.probabilities)


def classify_minutes(
    site: Site,
    hours: list[StoredHour],
    marks: MarkIndex,
    references: Mapping[str, Reference],
    rules: CountRules,
) -> ClassifiedMinutes:
    """Assign a detection probability and an exclusion reason to each band of each minute."""
    midpoints_s = compute_midpoints_s(hours)
    listened_s = np.array([_compute_listened_s(hour) for hour in hours])
    probabilities = _compute_probabilities(hours, references)

    is_masked = probabilities.by_band < MIN_USABLE_PROBABILITY
    reasons = np.where(is_masked, ExclusionReason.MASKED, ExclusionReason.NONE).astype(np.uint8)
    reasons[probabilities.is_faulty] = ExclusionReason.FAULTY
    exclusions = find_exclusions(site, hours, marks, rules)
    return ClassifiedMinutes(
        hours=hours,
        midpoints_s=midpoints_s,
        nights=compute_nights(site, midpoints_s),
        listened_s=listened_s.reshape(-1, MINUTES_PER_HOUR),
        reasons=np.where(exclusions == ExclusionReason.NONE, reasons, exclusions),
        probabilities=probabilities.by_band,
        taxon_probabilities=probabilities.by_taxon,
        probability_errors=probabilities.errors,
        reference_errors=probabilities.reference_errors,
        is_probed=np.array([hour.digest.sensitivity is not None for hour in hours], bool),
    )


def compute_midpoints_s(hours: list[StoredHour]) -> NDArray[np.float64]:
    """Return the UTC of the middle of each minute, with shape (hour, minute)."""
    return np.array([hour.start_s for hour in hours]).reshape(-1, 1) + _MIDPOINT_OFFSETS_S


def get_reference_key(hour: StoredHour) -> str:
    """Return the key of the reference for `hour`. Floors are never compared with probes."""
    return f"{'probes' if hour.digest.sensitivity else 'floors'}:{hour.origin.recorder}"


def get_recorder_name(reference_key: str) -> str:
    """Return the recorder of a result of `get_reference_key`."""
    return reference_key.partition(":")[2]


def group_by_reference(hours: list[StoredHour]) -> dict[str, list[int]]:
    """Return the indices of the `hours` that have floors or levels, by `get_reference_key`."""
    indices_by_key = defaultdict(list)
    for index, hour in enumerate(hours):
        if has_levels(hour.digest):
            indices_by_key[get_reference_key(hour)].append(index)
    return dict(sorted(indices_by_key.items()))


def _compute_probabilities(
    hours: list[StoredHour], references: Mapping[str, Reference]
) -> DetectionProbabilities:
    """Combine the probabilities of all recorders. An hour without floors or levels has 1."""
    by_band = np.ones((len(BANDS), len(hours), MINUTES_PER_HOUR))
    errors = np.zeros(by_band.shape[:2])
    reference_errors = np.zeros(by_band.shape[:2])
    is_faulty = np.zeros(by_band.shape, bool)
    taxon_parts = []
    for key, indices in group_by_reference(hours).items():
        digests = [hours[index].digest for index in indices]
        levels = build_minute_levels(digests, [hours[index].start_s for index in indices])
        part = compute_probabilities(levels, references.get(key))
        by_band[:, indices] = part.by_band
        errors[:, indices] = part.errors
        reference_errors[:, indices] = part.reference_errors
        is_faulty[:, indices] = part.is_faulty
        taxon_parts += [(taxon, indices, values) for taxon, values in part.by_taxon.items()]

    by_taxon = {taxon: by_band.copy() for taxon, _, _ in taxon_parts}
    for taxon, indices, values in taxon_parts:
        by_taxon[taxon][:, indices] = values
    return DetectionProbabilities(
        by_band=by_band,
        by_taxon=by_taxon,
        errors=errors,
        reference_errors=reference_errors,
        is_faulty=is_faulty,
    )


def find_exclusions(
    site: Site, hours: list[StoredHour], marks: MarkIndex, rules: CountRules
) -> NDArray[np.uint8]:
    """Return the `ExclusionReason` (hour, minute) that needs no reference, for both bands."""
    is_marked = marks.find_marked_minutes(hours, compute_midpoints_s(hours))
    reasons = np.full(is_marked.shape, ExclusionReason.NONE, np.uint8)
    for index, hour in enumerate(hours):
        _apply_exclusions(reasons[index], hour, site, is_marked[index], rules)
    return reasons


def _compute_listened_s(hour: StoredHour) -> NDArray[np.float64]:
    """Return each minute's seconds, scaled to the hour's total, which was rounded only once."""
    minutes_s = np.array(hour.digest.minutes.listened_s, dtype=float)
    minutes_total_s = minutes_s.sum()
    if not minutes_total_s:
        return minutes_s + hour.digest.listened_s / MINUTES_PER_HOUR
    return minutes_s * (hour.digest.listened_s / minutes_total_s)


def _apply_exclusions(
    reasons: NDArray[np.uint8],
    hour: StoredHour,
    site: Site,
    is_marked: NDArray[np.bool_],
    rules: CountRules,
) -> None:
    """Update `reasons` (minute,) in place. Each reason overrides the ones before it."""
    for fault in hour.digest.faults:
        reasons[fault.minutes] = ExclusionReason.FAULTY
    sunlit_flags = compute_sunlit_minutes(
        site.coordinates, hour.start_s, rules.settings.sun_below_deg
    )
    if any(sunlit_flags):
        reasons[np.frombuffer(sunlit_flags, bool)] = ExclusionReason.SUNLIT
    if is_marked.any():
        reasons[is_marked] = ExclusionReason.BAD_NIGHT
    if hour.origin.clock != "trusted":
        reasons[:] = ExclusionReason.UNTRUSTED
    if rules.excluded_tags:
        is_tagged = [
            not rules.excluded_tags.isdisjoint(tags or ()) for tags in hour.digest.minutes.tags
        ]
        reasons[is_tagged] = ExclusionReason.TAGGED
