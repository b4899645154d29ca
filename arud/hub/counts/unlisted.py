"""Finds the calls that digests count but that are not stored individually.

Their messages may be in transit, lost, or withheld by a byte quota. Peaks below the recorder's own
threshold are unlisted too, since only their number is sent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arud.domain.bands import BANDS, Band
from arud.domain.taxonomy import resolve_label
from arud.hub.counts.daylight import MINUTES_PER_HOUR
from arud.hub.counts.minutes import ClassifiedMinutes
from arud.hub.counts.records import StoredCall, StoredHour
from arud.hub.counts.rules import ExclusionReason
from arud.hub.counts.verdicts import REJECTED
from arud.hub.db.origins import Origin


class ClassifiedCall(NamedTuple):
    """A stored call, or a group of unlisted calls, with the exclusion reasons of its minute."""

    utc_s: float
    origin: Origin
    band: Band
    label: str
    call_count: int  # 1 for a stored call
    low_reason: ExclusionReason
    high_reason: ExclusionReason
    minute_index: tuple[int, int] | None  # (hour, minute) in `ClassifiedMinutes`, if one covers it
    stored: StoredCall | None = None  # None for unlisted calls

    @property
    def reason(self) -> ExclusionReason:
        """The exclusion reason in the call's own band."""
        return self.low_reason if self.band == "low" else self.high_reason

    @property
    def is_rejected(self) -> bool:
        """Whether reviewers rejected the call."""
        return self.stored is not None and self.stored.verdict == REJECTED


class UnknownCount(NamedTuple):
    """An hour and band whose usable calls cannot be recounted at the requested threshold."""

    utc_s: float
    source: str
    band: Band
    is_total_known: bool  # whether its calls, usable or not, can be recounted


class _CallGroup(NamedTuple):
    minute: int | None  # within the hour; None if it is not known
    label: str
    call_count: int


@dataclass(frozen=True)
class _TimelineHour:
    """One hour of one timeline. It has several digests if the unit's journal was forked."""

    minutes: ClassifiedMinutes
    hour_indices: list[int]

    @cached_property
    def parts(self) -> list[StoredHour]:
        return [self.minutes.hours[index] for index in self.hour_indices]

    @cached_property
    def recorded_minutes(self) -> list[tuple[int, int]]:
        """The hour index and the minute of each minute that has listening time."""
        return [
            (index, minute)
            for index in self.hour_indices
            for minute in np.flatnonzero(self.minutes.listened_s[index]).tolist()
        ]

    def get_reasons(self, band: Band) -> set[int]:
        """Return the distinct exclusion reasons of the recorded minutes."""
        band_reasons = self.minutes.reasons[BANDS.index(band)]
        return {int(band_reasons[index, minute]) for index, minute in self.recorded_minutes}

    def classify_group(self, group: _CallGroup, band: Band) -> ClassifiedCall:
        """Put `group` in its minute if that was recorded, or else in the first recorded one."""
        matches = (pair for pair in self.recorded_minutes if pair[1] == group.minute)
        index, minute = next(matches, self.recorded_minutes[0])
        low_reason, high_reason = self.minutes.reasons[:, index, minute].tolist()
        return ClassifiedCall(
            utc_s=self.parts[0].start_s + 60 * minute + 30,
            origin=self.parts[0].origin,
            band=band,
            label=group.label,
            call_count=group.call_count,
            low_reason=ExclusionReason(low_reason),
            high_reason=ExclusionReason(high_reason),
            minute_index=(index, minute),
        )


def find_unlisted_calls(
    minutes: ClassifiedMinutes, stored_calls: list[StoredCall], threshold: float | None
) -> tuple[list[ClassifiedCall], list[UnknownCount]]:
    """Return the calls that the digests count beyond `stored_calls`, and the unknown counts.

    Args:
        threshold: The minimum confidence, or None for each recorder's own threshold.
    """
    listed_calls = defaultdict(list)
    for call in stored_calls:
        hour_number = call.minute_number // MINUTES_PER_HOUR
        listed_calls[call.origin.timeline_id, hour_number, call.band].append(call)
    hour_indices = defaultdict(list)
    for index, hour in enumerate(minutes.hours):
        # Calls from an unset clock may have been dated since, which moves them to another timeline.
        if hour.digest.listened_s and hour.origin.clock == "trusted":
            hour_indices[hour.origin.timeline_id, hour.hour_number].append(index)

    unlisted_calls, unknown_counts = [], []
    for (timeline_id, hour_number), indices in hour_indices.items():
        timeline_hour = _TimelineHour(minutes, indices)
        for band in BANDS:
            band_calls = listed_calls.get((timeline_id, hour_number, band), [])
            groups, unknown_count = _recount_band(timeline_hour, band, band_calls, threshold)
            unlisted_calls += [timeline_hour.classify_group(group, band) for group in groups]
            if unknown_count:
                unknown_counts.append(unknown_count)
    return unlisted_calls, unknown_counts


def _recount_band(
    hour: _TimelineHour, band: Band, listed_calls: list[StoredCall], threshold: float | None
) -> tuple[list[_CallGroup], UnknownCount | None]:
    """Compare the digests of one hour and band with `listed_calls`."""
    digest_count = sum(part.digest.calls_by_band.get(band, 0) for part in hour.parts)
    missing_count = digest_count - len(listed_calls)
    recorder_thresholds = [part.thresholds[band] for part in hour.parts]

    groups = []
    if missing_count > 0 and (threshold is None or threshold <= min(recorder_thresholds)):
        groups = list(_allocate_missing_calls(hour.parts, listed_calls, band, missing_count))
    if threshold is None:
        return groups, None
    has_unallocated_calls = missing_count > 0 and not groups
    if threshold >= max(recorder_thresholds) and not has_unallocated_calls:
        return groups, None

    # Only the digests' peak counts show how many more calls reach the threshold.
    first_part = hour.parts[0]
    unknown_count = UnknownCount(
        utc_s=first_part.start_s + 30,
        source=first_part.origin.source,
        band=band,
        is_total_known=False,
    )
    peak_count = _count_peaks(hour.parts, band, threshold)
    if peak_count is None:
        return groups, unknown_count
    listed_count = sum(call.confidence >= threshold for call in listed_calls)
    extra_count = peak_count - listed_count - sum(group.call_count for group in groups)
    if extra_count <= 0:
        return groups, None

    # Peak counts have no minute, so they can be classified only if all minutes are alike.
    groups.append(_CallGroup(minute=None, label=band, call_count=extra_count))
    reasons = hour.get_reasons(band)
    if len(reasons) <= 1:
        return groups, None
    return groups, unknown_count._replace(is_total_known=ExclusionReason.TAGGED not in reasons)


def _count_peaks(parts: list[StoredHour], band: Band, threshold: float) -> int | None:
    """Return the number of peaks at or above `threshold`, or None if a digest lacks that step."""
    peak_count = 0
    for part in parts:
        peaks = part.digest.peaks
        counts_by_confidence = dict(zip(peaks.confidence, getattr(peaks, band), strict=True))
        if threshold not in counts_by_confidence:
            return None
        peak_count += counts_by_confidence[threshold]
    return peak_count


def _allocate_missing_calls(
    parts: list[StoredHour], listed_calls: list[StoredCall], band: Band, missing_count: int
) -> Iterator[_CallGroup]:
    """Distribute `missing_count` calls over the minutes and taxa that lack listed calls.

    A digest does not record which taxon called in which minute, so they are paired in order.
    """
    minute_counts: Counter[int | None] = Counter()
    taxon_counts: Counter[str] = Counter()
    for part in parts:
        minute_counts.update(dict(enumerate(getattr(part.digest.minutes, band))))
        for label, call_count in part.digest.calls_by_taxon.get(band, {}).items():
            taxon_counts[resolve_label(label)] += call_count
    minute_counts -= Counter[int | None](
        call.minute_number % MINUTES_PER_HOUR for call in listed_calls
    )
    taxon_counts -= Counter(call.detected_as for call in listed_calls)
    # A restricted digest has no peak counts, and still lists the taxa of the whole hour.
    if not all(part.digest.peaks.confidence for part in parts):
        taxon_counts.clear()

    label_queue = [*taxon_counts.items(), (band, missing_count)]
    for minute, capacity in [*minute_counts.items(), (None, missing_count)]:
        while capacity and missing_count:
            label, label_count = label_queue.pop(0)
            call_count = min(capacity, label_count, missing_count)
            capacity -= call_count
            missing_count -= call_count
            if label_count > call_count:
                label_queue.insert(0, (label, label_count - call_count))
            yield _CallGroup(minute=minute, label=label, call_count=call_count)
