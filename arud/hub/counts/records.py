"""Reads the hours and calls of a site from the database."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from arud.domain.bands import Band
from arud.domain.clips import NoClipReason
from arud.domain.digests import Digest
from arud.domain.intervals import Interval, find_gaps
from arud.domain.taxonomy import resolve_label
from arud.domain.time import HOUR_S, floor_to_hour
from arud.hub.counts.coverage import get_recorded_intervals, restrict_digest
from arud.hub.counts.retention import find_retained_indices
from arud.hub.counts.rules import CountRules
from arud.hub.counts.verdicts import (
    VERDICTS_WITHOUT_LABEL,
    CallKey,
    ReviewStatus,
    Verdict,
    get_effective_verdict,
    get_review_status,
    match_verdicts,
    read_verdicts,
)
from arud.hub.db.origins import Origin, is_counted
from arud.hub.db.statements import decompress_json
from arud.hub.db.tables import calls, hours, origins

# The condition on `origins` that excludes removed recorders and excluded recordings.
IS_COUNTED_ORIGIN = is_counted(origins.c.recorder) & origins.c.excluded_s.is_(None)


@dataclass(frozen=True)
class StoredHour:
    """A row of the `hours` table, with its digest decoded."""

    origin: Origin
    start_s: float  # on the hour, unless its boot was dated afterwards
    digest: Digest
    thresholds: dict[Band, float]
    updated_s: float
    gain_percent: int | None = None

    @property
    def hour_number(self) -> int:
        """Hours since 1970, by the recorder's own clock."""
        return round((self.start_s - self.origin.shift_ms / 1000) / HOUR_S)

    @property
    def recorded_intervals(self) -> list[Interval]:
        """The intervals that were recorded, in UTC."""
        shift_s = self.origin.shift_ms / 1000
        intervals = get_recorded_intervals(self.digest)
        return [(start_s + shift_s, end_s + shift_s) for start_s, end_s in intervals]


class StoredCall(NamedTuple):
    """A row of the `calls` table, with its verdicts."""

    origin: Origin
    utc_ms: int
    id: str
    seq: int | None
    band: Band
    freq_hz: int
    confidence: float
    first_confidence: float | None
    stages: int
    taxon: str | None
    taxon_confidence: float | None
    updated_s: float
    no_clip: NoClipReason | None
    level_dbfs: float | None
    rarity: str | None = None  # a confident species that is out of range; `taxon` is broader
    verdict: str | None = None  # the effective one
    verdicts: Sequence[Verdict] = ()  # all of them, oldest first

    @property
    def detected_as(self) -> str:
        """The detector's taxon, or the band if it gave none."""
        return self.taxon or self.band

    @property
    def label(self) -> str:
        """The taxon or band that the call is counted under."""
        if self.verdict in VERDICTS_WITHOUT_LABEL:
            return self.detected_as
        return self.verdict or self.band

    @property
    def review_status(self) -> ReviewStatus:
        """The outcome of the review of the detector's taxon."""
        return get_review_status(self.verdict, self.taxon)

    @property
    def minute_number(self) -> int:
        """Minutes since 1970, by the recorder's own clock."""
        return (self.utc_ms - self.origin.shift_ms) // 60_000

    @property
    def call_key(self) -> CallKey:
        """The key by which verdicts and clips are matched to the call."""
        origin = self.origin
        timeline_id = origin.timeline_id if origin.source == "file" else None
        return CallKey(self.utc_ms, self.band, origin.recorder, timeline_id)


def build_origin_condition(rules: CountRules) -> ColumnElement[bool]:
    """Return the condition on `origins` for the sources and recorders of `rules`."""
    condition = origins.c.source.in_(rules.sources) & IS_COUNTED_ORIGIN
    if rules.recorders:
        condition &= origins.c.recorder.in_(rules.recorders)
    return condition


def read_records(
    db: Connection, location_keys: list[int], start_s: float, end_s: float, rules: CountRules
) -> tuple[list[StoredHour], list[StoredCall]]:
    """Return the hours that overlap a period, and the calls in the period or in those hours.

    Both lists are sorted by time. Where a unit's own audio has been imported, the import replaces
    what the unit detected live, except for confirmed calls that it lacks.
    """
    stored_hours = _read_hours(db, location_keys, start_s, end_s, rules)
    if stored_hours:
        start_s = min(start_s, stored_hours[0].start_s)
        end_s = max(end_s, stored_hours[-1].start_s + HOUR_S)
    stored_calls = _read_calls(db, location_keys, round(1000 * start_s), round(1000 * end_s), rules)

    has_live_hours = any(hour.origin.source == "live" for hour in stored_hours)
    if has_live_hours or any(call.origin.source == "live" for call in stored_calls):
        imported = _ImportedCoverage(stored_hours)
        if not imported.is_empty:
            stored_hours = [imported.trim_hour(hour) for hour in stored_hours]
            stored_calls = _drop_replaced_calls(db, stored_calls, imported)
    return stored_hours, _attach_verdicts(db, stored_calls)


def _read_origins(db: Connection, keys: set[int], rules: CountRules) -> dict[int, Origin]:
    """Return those of the origins with `keys` that `rules` select, by key."""
    if not keys:
        return {}
    query = select(origins).where(origins.c.key.in_(keys), build_origin_condition(rules))
    return {row.key: Origin.from_row(row) for row in db.execute(query)}


def _read_hours(
    db: Connection, location_keys: list[int], start_s: float, end_s: float, rules: CountRules
) -> list[StoredHour]:
    query = (
        select(hours)
        .join(origins)
        .where(build_origin_condition(rules), hours.c.place.in_(location_keys))
        .where(hours.c.start_s > start_s - HOUR_S, hours.c.start_s < end_s)
    )
    rows = db.execute(query).all()
    origins_by_key = _read_origins(db, {row.origin for row in rows}, rules)
    stored_hours = [
        StoredHour(
            origin=origins_by_key[row.origin],
            start_s=row.start_s,
            digest=Digest.model_validate_json(decompress_json(row.digest)),
            thresholds={"low": row.low_threshold, "high": row.high_threshold},
            gain_percent=row.gain_percent,
            updated_s=row.updated_s,
        )
        for row in rows
        if row.origin in origins_by_key
    ]
    return sorted(stored_hours, key=attrgetter("start_s"))


def _read_calls(
    db: Connection, location_keys: list[int], start_ms: int, end_ms: int, rules: CountRules
) -> list[StoredCall]:
    query = select(calls).where(
        calls.c.place.in_(location_keys), calls.c.utc_ms >= start_ms, calls.c.utc_ms < end_ms
    )
    rows = db.execute(query).all()
    origins_by_key = _read_origins(db, {row.origin for row in rows}, rules)
    stored_calls = [
        StoredCall(
            origin=origins_by_key[row.origin],
            utc_ms=row.utc_ms,
            id=row.id,
            seq=row.seq,
            band=row.band,
            freq_hz=row.freq_hz,
            confidence=row.confidence,
            first_confidence=row.first_confidence,
            stages=row.stages,
            taxon=row.taxon and resolve_label(row.taxon),
            taxon_confidence=row.taxon_confidence,
            updated_s=row.updated_s,
            no_clip=row.no_clip,
            level_dbfs=row.level_dbfs,
            rarity=row.rarity and resolve_label(row.rarity),
        )
        for row in rows
        if row.origin in origins_by_key
    ]
    return sorted(stored_calls, key=attrgetter("utc_ms"))


class _ImportedCoverage:
    """The time that imported recordings cover, for each recorder."""

    def __init__(self, stored_hours: list[StoredHour]) -> None:
        # The timeline id of each recorded interval, by recorder and hour.
        self._intervals: dict[tuple[str, int], dict[Interval, int]] = defaultdict(dict)
        for hour in stored_hours:
            if hour.origin.source == "file":
                key = (hour.origin.recorder, floor_to_hour(hour.start_s))
                self._intervals[key] |= dict.fromkeys(
                    hour.recorded_intervals, hour.origin.timeline_id
                )

    @property
    def is_empty(self) -> bool:
        return not self._intervals

    def trim_hour(self, hour: StoredHour) -> StoredHour:
        """Return a live `hour` without the time that was imported, and any other unchanged."""
        overlaps = self._find_intervals(hour.origin, hour.start_s, hour.start_s + HOUR_S - 1)
        if not overlaps:
            return hour
        shift_s = hour.origin.shift_ms / 1000
        remainder = find_gaps([(start_s - shift_s, end_s - shift_s) for start_s, end_s in overlaps])
        return replace(hour, digest=restrict_digest(hour.digest, remainder))

    def find_replacing_timeline(self, call: StoredCall) -> int | None:
        """Return the timeline id of the recording that covers a live `call`, if any does."""
        utc_s = call.utc_ms / 1000
        for (start_s, end_s), timeline_id in self._find_intervals(call.origin, utc_s).items():
            if start_s <= utc_s < end_s:
                return timeline_id
        return None

    def _find_intervals(self, origin: Origin, *times_s: float) -> dict[Interval, int]:
        intervals: dict[Interval, int] = {}
        if origin.source == "live" and origin.clock == "trusted":
            for hour_s in {floor_to_hour(utc_s) for utc_s in times_s}:
                intervals |= self._intervals.get((origin.recorder, hour_s), {})
        return intervals


def _drop_replaced_calls(
    db: Connection, stored_calls: list[StoredCall], imported: _ImportedCoverage
) -> list[StoredCall]:
    """Return the calls that count. A retained live call joins the recording's timeline."""
    counted_calls, replaced_calls = [], []
    for call in stored_calls:
        timeline_id = imported.find_replacing_timeline(call)
        if timeline_id is None:
            counted_calls.append(call)
        else:
            origin = call.origin._replace(timeline_id=timeline_id, shift_ms=0)
            replaced_calls.append(call._replace(origin=origin))
    history = _read_history(db, replaced_calls)
    indices = find_retained_indices(replaced_calls, counted_calls, history)
    counted_calls += [replaced_calls[index] for index in indices]
    return sorted(counted_calls, key=attrgetter("utc_ms"))


def _read_history(db: Connection, stored_calls: list[StoredCall]) -> list[Verdict]:
    """Return the verdicts that can match the time-sorted `stored_calls`, oldest first."""
    if not stored_calls:
        return []
    recorders = {call.origin.recorder for call in stored_calls}
    return read_verdicts(db, recorders, stored_calls[0].utc_ms, stored_calls[-1].utc_ms)


def _attach_verdicts(db: Connection, stored_calls: list[StoredCall]) -> list[StoredCall]:
    history = _read_history(db, stored_calls)
    reviewed_calls = list(stored_calls)
    for index, call_verdicts in match_verdicts(stored_calls, history).items():
        call = stored_calls[index]
        reviewed_s = max(verdict.undone_s or verdict.made_s for verdict in call_verdicts)
        reviewed_calls[index] = call._replace(
            verdict=get_effective_verdict(call_verdicts),
            verdicts=call_verdicts,
            updated_s=max(call.updated_s, reviewed_s),
        )
    return reviewed_calls
