"""Stores the results of `arud detect` for a recording, replacing any earlier results for it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.domain.clips import NoClipReason
from arud.domain.detections import Call
from arud.domain.digests import build_digest
from arud.domain.gaps import fill_gaps
from arud.domain.time import HOUR_S
from arud.formats.results.identity import RecordingIdentity
from arud.formats.results.records import AnalyzedRecording, RecordingResults, group_by_hour
from arud.hub.counts.invalidation import (
    RecordChange,
    delete_nights,
    read_hour_changes,
    record_changes,
)
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.records import StoredCall
from arud.hub.counts.rules import SOURCES_BY_GROUP
from arud.hub.counts.verdicts import CALL_MATCH_TOLERANCE_MS
from arud.hub.db.marks import Mark, move_marks, read_marks, store_marks
from arud.hub.db.origins import Origin, is_counted
from arud.hub.db.sites import Site, read_location_keys, read_sites_by_location
from arud.hub.db.tables import calls, clips, hours, locations, marks, nights, origins, recordings
from arud.hub.ingest.calls import convert_file_call, store_calls
from arud.hub.ingest.clips import ClipRow, store_clip
from arud.hub.ingest.hours import HourRow, insert_hours
from arud.hub.ingest.origins import build_recording_origin
from arud.hub.ingest.reviews import replace_calls
from arud.hub.ingest.stored_recordings import (
    EXCLUDED_REVISION,
    StoredRecording,
    serialize_recording,
)
from arud.hub.ingest.validation import InvalidMessageError, validate_flac

NOT_RECORDED = "not recorded"  # the gap reason for the part of an hour before a span

_INSERT_RECORDING = recordings.insert()  # it runs for every recording, so it is built once


class PlannedImport(NamedTuple):
    """A recording, and the stored one that holds the same audio, if any."""

    recording: AnalyzedRecording
    identity: RecordingIdentity
    previous: StoredRecording | None

    @property
    def shift_ms(self) -> int:
        """The correction of the start, if both recordings begin with the same sample."""
        if self.previous is None:
            return 0
        old, new = self.previous.identity, self.identity
        if old.id != new.id and not old.has_same_audio(new) and old.stem != new.stem:
            return 0
        return round(1000 * (self.recording.start_s - self.previous.start_s))


class CarriedOver(NamedTuple):
    """What users had added to a recording, or to its night, and now applies to its new results."""

    is_marked: bool
    verdict_count: int = 0
    retained_call_count: int = 0


@dataclass
class _PendingRows:
    origins: list[Origin] = field(default_factory=list)
    hour_rows: list[HourRow] = field(default_factory=list)
    call_rows: list[StoredCall] = field(default_factory=list)
    retained_changes: list[RecordChange] = field(default_factory=list)
    deleted_changes: list[RecordChange] = field(default_factory=list)


class RecordingWriter:
    """Buffers recordings' rows until `flush`, since a statement costs more than many rows."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pending = _PendingRows()
        self._marks_by_location: dict[int, dict[int, list[Mark]]] = {}  # and then by night

    def add_recording(
        self,
        planned: PlannedImport,
        results: RecordingResults,
        location_key: int,
        site: Site,
        now_s: float,
    ) -> CarriedOver:
        """Replace `planned.previous` by the recording, with its hours, calls and clips.

        Args:
            site: The site that `location_key` counts for.
        """
        recording = planned.recording
        origin = build_recording_origin(recording, location_key)
        if planned.previous:
            origin = self._keep_removed_recorder(origin, planned.previous)
        call_rows = list(_build_call_rows(recording, results, origin, now_s))
        values = serialize_recording(recording, planned.identity, location_key)
        if planned.previous:
            carried_over, last_call_s = self._replace_previous(planned, origin, call_rows, now_s)
            # The row's times must cover the retained calls, even if the file was shortened.
            values = {**values, "end_s": max(recording.end_s, last_call_s)}
        else:
            carried_over = CarriedOver(is_marked=self._inherit_marks(recording, origin, site))

        self._connection.execute(_INSERT_RECORDING, values)
        self._pending.origins.append(origin)
        self._pending.hour_rows += _build_hour_rows(recording, results, origin, now_s)
        self._pending.call_rows += call_rows
        _store_clips(self._connection, recording, results, origin)
        return carried_over

    def exclude_recording(self, recording: StoredRecording, now_s: float) -> None:
        """Take a recording out of every count. Its rows stay, for when it is included again."""
        connection = self._connection
        self._pending.deleted_changes += _read_recording_changes(connection, recording)
        origin_update = origins.update().filter_by(key=recording.timeline_id)
        connection.execute(origin_update.values(excluded_s=now_s))
        recording_update = recordings.update().filter_by(id=recording.identity.id)
        connection.execute(recording_update.values(revision=EXCLUDED_REVISION))

    def flush(self) -> None:
        """Insert the buffered rows, and invalidate the nights that they affect."""
        connection = self._connection
        pending = self._pending
        self._pending = _PendingRows()
        added_changes = pending.retained_changes
        if pending.origins:
            connection.execute(origins.insert(), [origin.to_values() for origin in pending.origins])
            insert_hours(connection, pending.hour_rows)
            store_calls(connection, pending.call_rows)
            is_new_hour = hours.c.line.in_([origin.timeline_id for origin in pending.origins])
            added_changes += read_hour_changes(connection, is_new_hour)
        record_changes(connection, pending.deleted_changes + added_changes)
        _delete_empty_nights(connection, set(pending.deleted_changes) - set(added_changes))

    def _keep_removed_recorder(self, origin: Origin, previous: StoredRecording) -> Origin:
        """Keep the old name of a removed recorder, since renaming a directory would restore it."""
        query = select(origins.c.recorder).filter_by(key=previous.timeline_id)
        removed_name = self._connection.scalar(query.where(~is_counted(origins.c.recorder)))
        return origin._replace(recorder=removed_name or origin.recorder)

    def _replace_previous(
        self, planned: PlannedImport, origin: Origin, call_rows: list[StoredCall], now_s: float
    ) -> tuple[CarriedOver, float]:
        """Delete `planned.previous`. Also return the time of the last retained call, or 0."""
        connection = self._connection
        previous = planned.previous
        assert previous
        self._pending.deleted_changes += _read_recording_changes(connection, previous)
        sorted_calls = sorted(call_rows, key=lambda call: call.utc_ms)
        verdict_count, retained_times_s = replace_calls(
            connection,
            previous,
            planned.recording.id,
            origin,
            sorted_calls,
            planned.shift_ms,
            now_s,
        )
        for utc_s in retained_times_s:
            self._pending.retained_changes.append(RecordChange(origin.location_key, "file", utc_s))
        moved_marks = move_marks(
            connection,
            previous.timeline_id,
            planned.shift_ms / 1000,
            new_timeline_id=origin.timeline_id,
            new_site_key=self._read_own_site_key(origin.location_key),
        )
        connection.execute(hours.delete().filter_by(line=previous.timeline_id))
        connection.execute(origins.delete().filter_by(key=previous.timeline_id))
        connection.execute(recordings.delete().filter_by(id=previous.identity.id))
        carried_over = CarriedOver(
            is_marked=bool(moved_marks),
            verdict_count=verdict_count,
            retained_call_count=len(retained_times_s),
        )
        return carried_over, max(retained_times_s, default=0)

    def _inherit_marks(self, recording: AnalyzedRecording, origin: Origin, site: Site) -> bool:
        """Give a new recording the marks of its own site's nights, and return whether any exist."""
        location_key = origin.location_key
        if location_key not in self._marks_by_location:
            marks_by_night = defaultdict(list)
            is_at_site = marks.c.site == self._read_own_site_key(location_key)
            for mark in read_marks(self._connection, is_at_site, marks.c.pool == "field"):
                marks_by_night[site.get_night(mark.anchor_s)].append(mark)
            self._marks_by_location[location_key] = marks_by_night
        if not self._marks_by_location[location_key]:
            return False

        new_marks = {}
        for night in range(site.get_night(recording.start_s), site.get_night(recording.end_s) + 1):
            start_s, end_s = get_night_period(site, night, night)
            for mark in self._marks_by_location[location_key].get(night, ()):
                new_marks[night, mark.kind] = mark._replace(
                    timeline_id=origin.timeline_id,
                    start_s=start_s,
                    end_s=end_s,
                    anchor_s=max(start_s, recording.start_s),
                )
        store_marks(self._connection, new_marks.values())
        return bool(new_marks)

    def _read_own_site_key(self, location_key: int) -> int:
        query = select(locations.c.site).filter_by(key=location_key)
        site_key: int = self._connection.execute(query).scalar_one()
        return site_key


def _read_recording_changes(
    connection: Connection, recording: StoredRecording
) -> list[RecordChange]:
    return read_hour_changes(connection, hours.c.line == recording.timeline_id)


def _delete_empty_nights(connection: Connection, changes: set[RecordChange]) -> None:
    """Delete the rows of `nights` at `changes` that have no records left."""
    if not changes:
        return
    sites_by_location = read_sites_by_location(connection, {item.location_key for item in changes})
    site_nights = set()
    for change in changes:
        site = sites_by_location[change.location_key]
        site_nights.add((site, site.get_night(change.utc_s)))
    is_field_record = origins.c.source.in_(SOURCES_BY_GROUP["field"]) & origins.c.excluded_s.is_(
        None
    )
    for site, night in site_nights:
        location_keys = read_location_keys(connection, [site.key])
        start_s, end_s = get_night_period(site, night, night)
        night_hours = select(hours.c.line).where(
            hours.c.place.in_(location_keys),
            hours.c.start_s > start_s - HOUR_S,
            hours.c.start_s < end_s,
            origins.c.key == hours.c.origin,
            is_field_record,
        )
        night_calls = select(calls.c.id).where(
            calls.c.place.in_(location_keys),
            calls.c.utc_ms.between(round(1000 * start_s), round(1000 * end_s)),
            origins.c.key == calls.c.origin,
            is_field_record,
        )
        is_night = (nights.c.pool == "field") & (nights.c.night == night)
        delete_nights(connection, site.key, is_night, ~night_hours.exists(), ~night_calls.exists())


def _build_hour_rows(
    recording: AnalyzedRecording, results: RecordingResults, origin: Origin, now_s: float
) -> Iterator[HourRow]:
    for hour_s, (spans, peaks) in group_by_hour([results]).items():
        filled_spans = fill_gaps(spans, hour_s, hour_s, get_reason=lambda _: NOT_RECORDED)
        digest = build_digest(hour_s, filled_spans, peaks)
        yield HourRow(
            digest=digest, origin=origin, thresholds=recording.rule.thresholds, updated_s=now_s
        )


def _format_call_id(call: Call, recording: AnalyzedRecording, origin: Origin) -> str:
    offset_ms = max(0, round(1000 * (call.time_s - recording.start_s)))
    return f"{origin.timeline_id:016x}-{offset_ms}{call.band[0]}"


def _build_call_rows(
    recording: AnalyzedRecording, results: RecordingResults, origin: Origin, now_s: float
) -> Iterator[StoredCall]:
    speech_call_ids = {_format_call_id(call, recording, origin) for call in results.speech_calls}
    max_utc_ms = round(1000 * recording.end_s) - 1
    for peak in results.peaks:
        if peak.status != "counted":
            continue
        call_id = _format_call_id(peak.call, recording, origin)
        no_clip: NoClipReason | None = None
        if call_id in speech_call_ids:
            no_clip = "speech"
        elif not recording.tagger:
            no_clip = "no tagger"
        utc_ms = min(round(1000 * peak.call.time_s), max_utc_ms)
        yield convert_file_call(
            peak.call, origin, call_id=call_id, utc_ms=utc_ms, no_clip=no_clip, now_s=now_s
        )


def _store_clips(
    connection: Connection, recording: AnalyzedRecording, results: RecordingResults, origin: Origin
) -> None:
    """Store the recording's clips, except for calls whose reviewed clip has been kept."""
    if not results.clips:
        return
    query = select(clips.c.utc_ms, clips.c.band).filter_by(recording=recording.id)
    reviewed_clips = connection.execute(query).all()
    for clip in results.clips:
        call = clip.call
        if any(
            reviewed.band == call.band
            and abs(reviewed.utc_ms - 1000 * call.time_s) < CALL_MATCH_TOLERANCE_MS
            for reviewed in reviewed_clips
        ):
            continue
        try:
            flac = clip.path.read_bytes()
            validate_flac(flac)
        except OSError, InvalidMessageError:  # users delete clips, and counts do not need them
            continue
        row = ClipRow(
            id=_format_call_id(call, recording, origin),
            recorder=origin.recorder,
            recording_id=recording.id,
            source=origin.source,
            utc_ms=round(1000 * call.time_s),
            band=call.band,
            freq_hz=round(call.freq_hz),
            confidence=call.confidence,
            taxon=call.taxon,
            taxon_confidence=call.taxon_confidence,
            weight=clip.weight,
            reason=clip.reason,
            alternative_taxa=call.guesses,
        )
        store_clip(connection, row, flac)
