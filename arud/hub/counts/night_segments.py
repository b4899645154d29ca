"""Builds the segments of a site's nights from their stored hours and calls."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from arud.domain.detections import Call, label_to_taxon
from arud.hub.counts.daylight import MINUTES_PER_HOUR
from arud.hub.counts.marks import MarkIndex
from arud.hub.counts.minutes import compute_midpoints_s, find_exclusions, group_by_reference
from arud.hub.counts.periods import batch_nights, compute_nights, get_night_period
from arud.hub.counts.records import StoredCall, StoredHour, read_records
from arud.hub.counts.rules import RAIN_TAG, CountRules, ExclusionReason
from arud.hub.counts.verdicts import REJECTED
from arud.hub.db.sites import Site, read_location_keys
from arud.hub.sensitivity.segments import RecordedHour, Segment, build_segments


class NightSegments(NamedTuple):
    """The segments of one site and night."""

    by_key: dict[str, list[Segment]]  # by the result of `get_reference_key`
    through_s: float  # where the night's digests end, so that later calls cannot change `by_key`


def compute_night_segments(
    db: Connection, site: Site, nights: Collection[int], rules: CountRules
) -> dict[int, NightSegments]:
    """Return the segments of each of `nights`, whatever filters `rules` have."""
    segments: dict[int, NightSegments] = {}
    for batch in batch_nights(nights):
        segments |= _compute_batch(db, site, batch, CountRules(rules.settings, rules.source_group))
    return segments


def _compute_batch(
    db: Connection, site: Site, nights: range, rules: CountRules
) -> dict[int, NightSegments]:
    start_s, end_s = get_night_period(site, nights[0], nights[-1])
    hours, calls = read_records(db, read_location_keys(db, [site.key]), start_s, end_s, rules)
    marks = MarkIndex(db, site, rules.source_group, start_s, end_s)
    is_eligible = find_exclusions(site, hours, marks, rules) == ExclusionReason.NONE
    minute_nights = compute_nights(site, compute_midpoints_s(hours))
    calls_by_hour = _group_calls(calls)

    def convert_hour(index: int, night: int) -> RecordedHour:
        hour = hours[index]
        return RecordedHour(
            start_s=hour.start_s,
            digest=hour.digest,
            calls=calls_by_hour[hour.origin.timeline_id, hour.hour_number],
            is_eligible=(is_eligible[index] & (minute_nights[index] == night)).tolist(),
            has_rain=[RAIN_TAG in (tags or ()) for tags in hour.digest.minutes.tags],
            gain_percent=hour.gain_percent,
        )

    indices_by_key = group_by_reference(hours)
    result = {}
    for night in nights:
        is_in_night = minute_nights == night
        is_selected = (is_in_night & is_eligible).any(axis=1)
        segments_by_key = {}
        for key, indices in indices_by_key.items():
            night_hours = [convert_hour(index, night) for index in indices if is_selected[index]]
            if night_hours and (segments := build_segments(night, night_hours)):
                segments_by_key[key] = segments
        ends_s = [_get_end_s(hours[index]) for index in np.flatnonzero(is_in_night.any(axis=1))]
        through_s = max(ends_s, default=site.get_night_start_s(night))
        result[night] = NightSegments(by_key=segments_by_key, through_s=through_s)
    return result


def _get_end_s(hour: StoredHour) -> float:
    return hour.digest.through.timestamp() + hour.origin.shift_ms / 1000


def _group_calls(stored_calls: list[StoredCall]) -> dict[tuple[int, int], list[Call]]:
    """Return the calls that are not rejected, by timeline and by hour on its own clock."""
    calls_by_hour = defaultdict(list)
    for stored in stored_calls:
        if stored.verdict == REJECTED:
            continue
        call = Call(
            time_s=stored.utc_ms / 1000,
            confidence=stored.confidence,
            logit=0,
            band=stored.band,
            freq_hz=stored.freq_hz,
            taxon=label_to_taxon(stored.label),
            first_confidence=stored.first_confidence,
            level_dbfs=stored.level_dbfs,
        )
        hour_number = stored.minute_number // MINUTES_PER_HOUR
        calls_by_hour[stored.origin.timeline_id, hour_number].append(call)
    return calls_by_hour
