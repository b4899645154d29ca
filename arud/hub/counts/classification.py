"""Classifies all minutes and calls of one site over a period, and applies the filters."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from arud.hub.counts.daylight import MINUTES_PER_HOUR
from arud.hub.counts.marks import MarkIndex
from arud.hub.counts.minutes import ClassifiedMinutes, classify_minutes
from arud.hub.counts.model_taxa import read_model_labels
from arud.hub.counts.records import StoredCall, read_records
from arud.hub.counts.references import load_references
from arud.hub.counts.rules import CountRules, ExclusionReason
from arud.hub.counts.unlisted import ClassifiedCall, UnknownCount, find_unlisted_calls
from arud.hub.db.sites import Site, read_location_keys

_REASONS = list(ExclusionReason)  # indexing is much faster than calling the enum


@dataclass(frozen=True)
class ClassifiedPeriod:
    """The minutes and calls of one site and period."""

    minutes: ClassifiedMinutes  # of whole hours, which can extend beyond the period
    is_included: NDArray[np.bool_]  # (hour, minute): in the period, and not removed
    calls: list[ClassifiedCall]  # the stored calls by time, then the unlisted ones
    unknown_counts: list[UnknownCount]
    labels_by_model: dict[str, frozenset[str]]  # what each `Origin.model` can give to a call

    @property
    def listened_s(self) -> NDArray[np.float64]:
        """The seconds of each minute, or 0 if it is not included, with shape (hour, minute)."""
        return self.minutes.listened_s * self.is_included


def classify_period(
    db: Connection, site: Site, start_s: float, end_s: float, rules: CountRules
) -> ClassifiedPeriod:
    """Read and classify the records of `site` from `start_s` up to `end_s`."""
    marks = MarkIndex(db, site, rules.source_group, start_s, end_s)
    hours, stored_calls = read_records(
        db, read_location_keys(db, [site.key]), start_s, end_s, rules
    )
    minutes = classify_minutes(site, hours, marks, load_references(db, site, rules), rules)

    def is_selected(call: ClassifiedCall) -> bool:
        return (
            start_s <= call.utc_s < end_s
            and call.low_reason != ExclusionReason.TAGGED
            and rules.band in (None, call.band)
            and (not rules.taxa or call.label in rules.taxa)
            and not marks.is_removed(call.origin, call.utc_s)
        )

    min_confidence = rules.threshold or 0
    confident_calls = [call for call in stored_calls if call.confidence >= min_confidence]
    unlisted_calls, unknown_counts = find_unlisted_calls(minutes, stored_calls, rules.threshold)
    calls = [*_classify_calls(confident_calls, minutes), *unlisted_calls]

    is_in_period = (start_s <= minutes.midpoints_s) & (minutes.midpoints_s < end_s)
    is_removed = marks.find_marked_minutes(hours, minutes.midpoints_s, "removed")
    model_ids = {hour.origin.model for hour in hours} | {call.origin.model for call in stored_calls}
    return ClassifiedPeriod(
        minutes=minutes,
        is_included=is_in_period & ~is_removed,
        calls=[call for call in calls if is_selected(call)],
        unknown_counts=[count for count in unknown_counts if start_s <= count.utc_s < end_s],
        labels_by_model=read_model_labels(db, model_ids),
    )


def _classify_calls(
    stored_calls: list[StoredCall], minutes: ClassifiedMinutes
) -> Iterator[ClassifiedCall]:
    """Give each call the reasons of its minute, among the hours of its own timeline."""
    hour_indices = defaultdict(list)
    for index, hour in enumerate(minutes.hours):
        hour_indices[hour.origin.timeline_id, hour.hour_number].append(index)
    is_recorded = (minutes.listened_s > 0).tolist()
    low_reasons, high_reasons = minutes.reasons.tolist()

    def find_minute_index(call: StoredCall) -> tuple[int, int] | None:
        hour_number, minute = divmod(call.minute_number, MINUTES_PER_HOUR)
        for index in hour_indices.get((call.origin.timeline_id, hour_number), ()):
            if is_recorded[index][minute]:
                return index, minute
        return None

    for call in stored_calls:
        minute_index = find_minute_index(call)
        if minute_index:
            index, minute = minute_index
            low_reason = _REASONS[low_reasons[index][minute]]
            high_reason = _REASONS[high_reasons[index][minute]]
        elif call.origin.clock == "trusted":
            low_reason = high_reason = ExclusionReason.NO_DIGEST
        else:
            low_reason = high_reason = ExclusionReason.UNTRUSTED
        yield ClassifiedCall(
            utc_s=call.utc_ms / 1000,
            origin=call.origin,
            band=call.band,
            label=call.label,
            call_count=1,
            low_reason=low_reason,
            high_reason=high_reason,
            minute_index=minute_index,
            stored=call,
        )
