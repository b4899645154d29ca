"""Finds a recorder's reference: its levels and its calls in the best conditions of its history.

A change to the reference makes every night of the recorder stale. So it is built from the earliest
segments that qualify, whose number doubles now and then, and most new nights leave it as it is.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arud.arrays import Array
from arud.domain.bands import BANDS
from arud.domain.fields import FrozenModel
from arud.domain.sensitivity import PITCHES_HZ
from arud.hub.sensitivity.levels import (
    FLOORS,
    PITCH_BANDS,
    average_spectra_dbfs,
    encode_spectrum,
    mask_inaudible,
    select_quiet,
)
from arud.hub.sensitivity.segments import Segment
from arud.hub.sensitivity.states import RecorderStates, find_states
from arud.hub.sensitivity.steps import MAX_GAIN_STEP_DB

_MAX_UNROUNDED_SEGMENTS = 8  # beyond this, their number is rounded down to a power of two
_MIN_TAXON_CALLS = 10  # a taxon with fewer has the pitches of its band
_SUPPORTING_CALLS = 3  # show that the microphone works at some floor


class Epoch(NamedTuple):
    """The state of a recorder from `start_s` until the next epoch. The first has no start."""

    start_s: float
    gain_db: float  # relative to the reference
    is_faulty: bool


class Reference(FrozenModel):
    """One recorder's good conditions at one site. Lists are as in `Segment`.

    Attributes:
        spectrum_dbfs: `INAUDIBLE_DBFS` for a band or pitch that was never audible.
        epochs: In time order. There is at least one.
    """

    spectrum_dbfs: list[float]
    widths_db: list[float]
    pitch_counts: list[int]
    margin_counts: list[dict[int, int]]
    taxon_pitch_counts: dict[str, list[int]]
    epochs: list[Epoch]

    def get_states(self, times_s: Array) -> RecorderStates:
        """Return the state of the recorder at each of `times_s`, in their shape."""
        starts_s, gains_db, is_faulty = map(np.array, zip(*self.epochs, strict=True))
        indices = np.searchsorted(starts_s[1:], times_s, side="right")
        return RecorderStates(gains_db=gains_db[indices], is_faulty=is_faulty[indices])

    def find_changed_nights(self, old: Reference | None, segments: Sequence[Segment]) -> set[int]:
        """Return the nights of `segments` whose probabilities can differ from those by `old`."""
        nights = np.array([segment.night for segment in segments])
        if old is None or old.model_copy(update={"epochs": self.epochs}) != self:
            return set(nights.tolist())
        starts_s = np.array([segment.start_s for segment in segments])
        is_changed = np.not_equal(old.get_states(starts_s), self.get_states(starts_s)).any(axis=0)
        return set(nights[is_changed].tolist())


def build_reference(segments: Sequence[Segment]) -> Reference:
    """Return the reference for all the `segments` of one recorder. There must be some."""
    segments = sorted(segments, key=lambda segment: segment.start_s)
    states = find_states(segments)
    spectra_dbfs = mask_inaudible(np.array([segment.spectrum_dbfs for segment in segments]))
    spectra_dbfs -= states.gains_db[:, None]
    is_working = ~states.is_faulty[:, None]
    call_counts = np.array([segment.call_counts for segment in segments]) * is_working
    quiet_s = np.array([segment.quiet_s for segment in segments]) * is_working
    quiet_s *= ~_find_dead_bands(spectra_dbfs[:, FLOORS], call_counts)
    spectra_dbfs += _compute_unsupported_falls_db(spectra_dbfs[:, FLOORS], call_counts)[:, None]
    good_s = _select_good_seconds(spectra_dbfs, quiet_s)
    pitch_counts = np.array([segment.pitch_counts for segment in segments])

    margin_counts = []
    for band_index in range(len(BANDS)):
        counts: Counter[int] = Counter()
        for index in np.flatnonzero(good_s[:, band_index]):
            counts.update(segments[index].margin_counts[band_index])
        margin_counts.append(dict(sorted(counts.items())))
    return Reference(
        spectrum_dbfs=encode_spectrum(average_spectra_dbfs(spectra_dbfs, good_s)),
        widths_db=segments[0].widths_db,
        pitch_counts=(pitch_counts * (good_s > 0)[:, PITCH_BANDS]).sum(axis=0).tolist(),
        margin_counts=margin_counts,
        taxon_pitch_counts=_count_taxon_pitches(segments, is_good=good_s.any(axis=1)),
        epochs=_list_epochs(segments, states),
    )


def _find_supported_floors_dbfs(floors_dbfs: Array, call_counts: Array) -> Array:
    """Return each band's lowest floor with some calls at or under it, or NaN if they are too few.

    Both arguments have the shape (segment, band).
    """
    supported_dbfs = np.full(len(BANDS), np.nan)
    for band_index in range(len(BANDS)):
        order = floors_dbfs[:, band_index].argsort()
        is_supported = call_counts[order, band_index].cumsum() >= _SUPPORTING_CALLS
        if is_supported.any():
            supported_dbfs[band_index] = floors_dbfs[order[is_supported.argmax()], band_index]
    return supported_dbfs


def _find_dead_bands(floors_dbfs: Array, call_counts: Array) -> Array:
    """Return whether each floor (segment, band) is far under both its calls and the other band."""
    supported_dbfs = _find_supported_floors_dbfs(floors_dbfs, call_counts)
    return floors_dbfs < np.minimum(supported_dbfs, floors_dbfs[:, ::-1]) - MAX_GAIN_STEP_DB


def _compute_unsupported_falls_db(floors_dbfs: Array, call_counts: Array) -> Array:
    """Return how far both floors of each segment are under any at which calls were found.

    That part of its quietness may be a failing microphone's, so the reference does not take it.
    """
    total_counts = call_counts.sum(axis=1, keepdims=True).repeat(len(BANDS), axis=1)
    falls_db = _find_supported_floors_dbfs(floors_dbfs, total_counts) - floors_dbfs
    return np.nan_to_num(np.fmin.reduce(falls_db, axis=1)).clip(0)


def _select_good_seconds(spectra_dbfs: Array, quiet_s: Array) -> Array:
    """Return `quiet_s` (segment, band), with 0 for all but the earliest of the best segments."""
    good_s = np.zeros_like(quiet_s)
    for band_index in range(len(BANDS)):
        indices = np.flatnonzero(quiet_s[:, band_index])
        if not len(indices):
            continue
        durations_s = quiet_s[indices, band_index]
        indices = indices[select_quiet(spectra_dbfs[indices], durations_s, band_index)]
        if len(indices) > _MAX_UNROUNDED_SEGMENTS:
            indices = indices[: 2 ** (len(indices).bit_length() - 1)]
        good_s[indices, band_index] = quiet_s[indices, band_index]
    return good_s


def _count_taxon_pitches(segments: Sequence[Segment], is_good: Array) -> dict[str, list[int]]:
    """Return each taxon's first calls by pitch, from the good segments if they have enough."""
    counts_by_taxon: dict[str, Array] = defaultdict(lambda: np.zeros(len(PITCHES_HZ), int))
    complete_taxa = set()
    for index in np.argsort(~is_good, kind="stable"):
        for taxon, counts in segments[index].taxon_pitch_counts.items():
            if taxon in complete_taxa:
                continue
            counts_by_taxon[taxon] += counts
            if counts_by_taxon[taxon].sum() >= _MIN_TAXON_CALLS:
                complete_taxa.add(taxon)
    return {taxon: counts_by_taxon[taxon].tolist() for taxon in sorted(complete_taxa)}


def _list_epochs(segments: Sequence[Segment], states: RecorderStates) -> list[Epoch]:
    epochs: list[Epoch] = []
    for segment, gain_db, is_faulty in zip(
        segments, states.gains_db.tolist(), states.is_faulty.tolist(), strict=True
    ):
        if not epochs or (epochs[-1].gain_db, epochs[-1].is_faulty) != (gain_db, is_faulty):
            epochs.append(Epoch(start_s=segment.start_s, gain_db=gain_db, is_faulty=is_faulty))
    return epochs
