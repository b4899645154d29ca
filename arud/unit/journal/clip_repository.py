"""Queries on the clips of calls: their paths, and the numbers under which they are uploaded."""

import base64
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from arud.audio.clip_encoding import encode_clip_file
from arud.domain.clips import ClipReason, NoClipReason
from arud.domain.detections import Call
from arud.errors import ArudError
from arud.protocol.messages import ClipMessage, Source
from arud.protocol.ranges import SeqRange
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.repository import RecordLookup
from arud.unit.journal.rows import (
    ClockTrust,
    Journal,
    NumberedClip,
    StoredPeak,
    get_journal_number,
)
from arud.unit.journal.serializer import deserialize_peak, to_sent_call

_MAX_CANDIDATES = 10_000  # for one query: four of the busiest hours
_RECENT_ROW_COUNT = 2000


class ClipCandidate(NamedTuple):
    """A stored call with its id and site, as clip selection needs it."""

    row: StoredPeak
    call_id: str
    site: str

    @property
    def call(self) -> Call:
        """The call, timed in UTC."""
        return self.row.peak.call

    @property
    def clip_path(self) -> str:
        """The clip's path relative to the state directory; empty if none was written."""
        if self.row.clip.no_clip_reason not in (None, "unknown"):
            return ""
        return self.row.clip.path or ""


class ClipMessageLoader(NamedTuple):
    """All that a clip message needs from the journal, so that audio is read without its lock."""

    row: StoredPeak
    call_id: str
    unit: str
    source: Source

    def load_message(self, state_directory: Path) -> ClipMessage | None:
        """Read the audio and return the message, with weight 0; None if the audio is unreadable."""
        try:
            flac = encode_clip_file(state_directory / str(self.row.clip.path))
        except ArudError:
            return None
        call = self.row.peak.call
        return ClipMessage(
            unit=self.unit,
            source=self.source,
            call=to_sent_call(self.call_id, call),
            weight=0,
            flac=base64.b64encode(flac),
            guesses=list(call.guesses),
        )


def create_clip_loader(database: JournalDatabase, row: StoredPeak) -> ClipMessageLoader:
    """Return a loader for the clip message of `row`."""
    journal = database.get_journal(get_journal_number(row.key))
    return ClipMessageLoader(
        row=row,
        call_id=journal.format_call_id(row.key),
        unit=database.unit,
        source="test" if row.is_test else database.source,
    )


def list_clip_candidates(database: JournalDatabase, key_range: SeqRange) -> list[ClipCandidate]:
    """Return the calls in `key_range` (inclusive) whose timestamps are final, excluding tests."""
    lookup = RecordLookup(database)
    rows = database.fetch_rows(
        "SELECT * FROM peaks WHERE id BETWEEN ? AND ? AND is_call AND NOT is_test AND trust != ?"
        " ORDER BY id LIMIT ?",
        *key_range,
        ClockTrust.PENDING,
        _MAX_CANDIDATES,
    )
    return [
        ClipCandidate(
            row=row,
            call_id=lookup.get_call_id(row.key),
            site=lookup.get_provenance(row.stamp.settings_id).site,
        )
        for row in map(deserialize_peak, rows)
    ]


def iter_calls_with_clips(database: JournalDatabase, key_range: SeqRange) -> Iterator[StoredPeak]:
    """Yield the calls in `key_range` (inclusive) that have a clip path, existing or not."""
    sql = "SELECT * FROM peaks WHERE id BETWEEN ? AND ? AND clip != '' ORDER BY id"
    return map(deserialize_peak, database.execute(sql, *key_range))


def mark_clips_unwritten(database: JournalDatabase, reasons: Mapping[str, NoClipReason]) -> None:
    """Store why clips were not written, given by path. Only recent calls are searched."""
    database.connection.executemany(
        "UPDATE peaks SET no_clip = ? WHERE clip = ? AND id > (SELECT max(id) FROM peaks) - ?",
        [(reason, clip_path, _RECENT_ROW_COUNT) for clip_path, reason in reasons.items()],
    )


def get_no_clip_reason(row: StoredPeak, state_directory: Path) -> NoClipReason | None:
    """Return why a peak has no clip on disk, or None if it has one."""
    if row.clip.path and os.access(f"{state_directory}/{row.clip.path}", os.F_OK):
        return None
    if row.peak.status != "counted":
        return "uncounted"
    return row.clip.no_clip_reason or "gone"


def assign_clip_number(
    database: JournalDatabase, call_id: str, weight: float, reason: ClipReason
) -> NumberedClip:
    """Give a call's clip the next upload number of the current journal."""
    journal = database.get_current_journal()
    key = database.get_next_key("clips", journal)
    database.execute("INSERT INTO clips VALUES (?, ?, ?, ?)", key, call_id, weight, reason)
    return NumberedClip(
        journal_id=journal.id,
        number=key - journal.base_key,
        call_id=call_id,
        weight=weight,
        reason=reason,
    )


def mark_clip_sent(database: JournalDatabase, clip: NumberedClip) -> None:
    """Store that the broker has acknowledged `clip`."""
    sql = "UPDATE journals SET clips_sent = max(clips_sent, ?) WHERE id = ?"
    database.execute(sql, clip.number, clip.journal_id)


def get_recently_uploaded_call_ids(database: JournalDatabase) -> set[str]:
    """Return the ids of the latest calls whose clips have been given an upload number."""
    rows = database.fetch_rows("SELECT call FROM clips ORDER BY id DESC LIMIT ?", _RECENT_ROW_COUNT)
    return {row["call"] for row in rows}


def get_sampled_call_ids(database: JournalDatabase) -> set[str]:
    """Return the ids of the calls whose clips were uploaded as part of a random sample."""
    return {row["call"] for row in database.fetch_rows("SELECT call FROM clips WHERE weight > 0")}


def find_numbered_clips(
    database: JournalDatabase, journal: Journal, ranges: list[SeqRange]
) -> list[NumberedClip]:
    """Return the clips of `journal` whose numbers are in `ranges`, in order and each once."""
    sql = (
        "SELECT id - ?1 AS number, call, weight, reason FROM clips"
        " WHERE id BETWEEN ?1 + ?2 AND ?1 + ?3"
    )
    clips_by_number = {}
    for first, last in ranges:
        for row in database.fetch_rows(sql, journal.base_key, first, last):
            clips_by_number[row["number"]] = NumberedClip(
                journal_id=journal.id,
                number=row["number"],
                call_id=row["call"],
                weight=row["weight"],
                reason=row["reason"],
            )
    return [clips_by_number[number] for number in sorted(clips_by_number)]
