"""Selects the minutes that count for a bundle of models or for a taxon, and the calls in them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from arud.domain.bands import BANDS
from arud.hub.counts.classification import ClassifiedPeriod
from arud.hub.counts.effort import BAND_SCOPES, BandScope, Effort, ModelEffort, compute_effort
from arud.hub.counts.rules import ExclusionReason
from arud.hub.counts.unlisted import ClassifiedCall
from arud.hub.sensitivity.probabilities import MIN_USABLE_PROBABILITY

# For each scope, its part of an array's band axis.
_BAND_SLICES: dict[BandScope, slice] = {
    "low": slice(0, 1),
    "high": slice(1, 2),
    "both": slice(0, 2),
}
# For each scope, the share of its calls that each band has, unless its calls show otherwise.
_BAND_SHARES: dict[BandScope, NDArray[np.float64]] = {
    "low": np.array([1.0, 0.0]),
    "high": np.array([0.0, 1.0]),
    "both": np.array([0.5, 0.5]),
}


class UsableMinutes:
    """The minutes of one night or hour. Private arrays cover only the hours that overlap it.

    A minute counts for a taxon if it is usable in the taxon's scope, its models can name the taxon,
    and the probability at the taxon's own pitch is at least `MIN_USABLE_PROBABILITY`.

    Attributes:
        model_ids: The models of each of those hours.
        own_pitch_labels: The taxa whose probability differs from their band's in those hours.
    """

    def __init__(self, period: ClassifiedPeriod, is_selected: NDArray[np.bool_]) -> None:
        """Select the minutes of `period` for which `is_selected` (hour, minute) is true."""
        minutes = period.minutes
        indices = np.flatnonzero(is_selected.any(axis=1))
        self._period = period
        self._listened_s = minutes.listened_s[indices] * is_selected[indices]
        self._is_usable = minutes.reasons[:, indices] == ExclusionReason.NONE
        self._probabilities = minutes.probabilities[:, indices]
        self._errors = minutes.probability_errors[:, indices]
        self._reference_errors = minutes.reference_errors[:, indices]
        self._taxon_probabilities = {}
        for label, probabilities in minutes.taxon_probabilities.items():
            if not np.array_equal(probabilities[:, indices], self._probabilities):
                self._taxon_probabilities[label] = probabilities[:, indices]
        self.model_ids = [minutes.hours[index].origin.model for index in indices.tolist()]
        self.own_pitch_labels = set(self._taxon_probabilities)

    def compute_model_effort(self, model_id: str) -> ModelEffort:
        """Return the effort of the hours that `model_id` analysed, at the bands' probabilities."""
        is_counted = [hour_model_id == model_id for hour_model_id in self.model_ids]
        by_scope = {
            scope: self._compute_effort(is_counted, self._is_usable, self._probabilities, scope)
            for scope in BAND_SCOPES
        }
        return ModelEffort(labels=self._period.labels_by_model[model_id], by_scope=by_scope)

    def compute_taxon_effort(
        self, label: str, scope: BandScope, usable_calls: Sequence[ClassifiedCall]
    ) -> Effort:
        """Return the effort for `label`, given its calls that pass `is_usable_call`."""
        is_counted = [self._can_name(model_id, label) for model_id in self.model_ids]
        probabilities = self._taxon_probabilities.get(label, self._probabilities)
        is_usable = self._is_usable & (probabilities >= MIN_USABLE_PROBABILITY)
        if scope != "both" or not usable_calls:
            return self._compute_effort(is_counted, is_usable, probabilities, scope)

        # Each band's share of the taxon's calls, including those that were missed.
        shares = np.zeros(len(BANDS))
        for call in usable_calls:
            shares[BANDS.index(call.band)] += call.call_count
        effective_s = (self._listened_s * is_usable.all(axis=0) * probabilities).sum(axis=(1, 2))
        if effective_s.all():
            shares /= effective_s
        shares /= shares.sum()
        return self._compute_effort(is_counted, is_usable, probabilities, scope, shares)

    def is_usable_call(self, call: ClassifiedCall, scope: BandScope) -> bool:
        """Return whether `call` is not rejected, and in a minute that counts for its label."""
        if call.minute_index is None or call.reason != ExclusionReason.NONE or call.is_rejected:
            return False
        if scope == "both" and call.low_reason != call.high_reason:
            return False
        minutes = self._period.minutes
        hour_index, minute = call.minute_index
        if not self._can_name(minutes.hours[hour_index].origin.model, call.label):
            return False
        if call.label not in self.own_pitch_labels:
            return True
        probabilities = minutes.get_probabilities(call.label)[:, hour_index, minute].tolist()
        return bool(min(probabilities[_BAND_SLICES[scope]]) >= MIN_USABLE_PROBABILITY)

    def _can_name(self, model_id: str, label: str) -> bool:
        return label in self._period.labels_by_model[model_id]

    def _compute_effort(
        self,
        is_hour_counted: list[bool],
        is_usable: NDArray[np.bool_],
        probabilities: NDArray[np.float64],
        scope: BandScope,
        band_shares: NDArray[np.float64] | None = None,
    ) -> Effort:
        """Weight the bands by `band_shares`. Other arrays have the shape (band, hour, minute)."""
        if band_shares is None:
            band_shares = _BAND_SHARES[scope]
        is_counted = is_usable[_BAND_SLICES[scope]].all(axis=0)
        is_counted &= np.array(is_hour_counted, bool).reshape(-1, 1)
        return compute_effort(
            usable_s=self._listened_s * is_counted,
            probabilities=np.einsum("b,bhm->hm", band_shares, probabilities),
            errors=band_shares @ self._errors,
            reference_errors=band_shares @ self._reference_errors,
        )
