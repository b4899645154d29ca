"""Builds numbered, immutable messages from a journal's records.

Call these functions within a durable transaction: a `seq` that has been published must never be
lost and then reused. Messages depend only on the records, so every copy of a database builds the
same ones. A digest is always recomputed from all the rows of its hour, so it covers restarts.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from arud.domain.detections import Peak
from arud.domain.digests import SPAN_TOLERANCE_S, build_digest
from arud.domain.effort import CLOCK_UNKNOWN, OTHER_JOURNAL, POWERED_OFF, Span
from arud.domain.gaps import fill_gaps
from arud.domain.locations import compute_sun_elevation_deg
from arud.domain.species_names import collect_names
from arud.domain.time import HOUR_S, to_datetime
from arud.protocol.messages import MAX_DETECTIONS, DetectionsMessage, DigestMessage, Provenance
from arud.unit.journal.database import HAS_PREDECESSOR_KEY, MESSAGE_CURSOR_KEY, JournalDatabase
from arud.unit.journal.messages import insert_message
from arud.unit.journal.repository import finalize_timestamps, load_provenance
from arud.unit.journal.rows import (
    ClockTrust,
    Journal,
    StoredPeak,
    StoredSpan,
    StoredStamp,
    get_journal_number,
)
from arud.unit.journal.serializer import deserialize_peak, deserialize_span, to_sent_call

_OFFSET_TOLERANCE_S = 0.01
_OPEN_HOUR_MARGIN_S = 60  # an hour that starts this soon after `now_s` also counts as open
# The unary + stops SQLite from using the primary key in preference to the index on `utc_s`.
_TIME_RANGE_CONDITION = "+id BETWEEN ? AND ? AND trust = ? AND utc_s >= ? AND utc_s < ?"


def build_all_messages(database: JournalDatabase) -> None:
    """Build messages for all records with final timestamps, including the open hour's digest."""
    build_detection_messages(database)
    build_digest_messages(database)


def finalize_journal(
    database: JournalDatabase, boot_id: str = "", offset_s: float | None = None
) -> None:
    """Build the last messages of a journal that will get no more records.

    Pending records are included; see `finalize_timestamps` for `boot_id` and `offset_s`.
    """
    build_all_messages(database)  # first, so that the numbering matches a read-only copy's
    finalize_timestamps(database, boot_id, offset_s)
    build_all_messages(database)


def build_detection_messages(database: JournalDatabase) -> None:
    """Build messages for the calls with final timestamps that are not yet in one."""
    # Pending records are always the newest, so one cursor is enough.
    sql = "SELECT * FROM peaks WHERE id > ? AND is_call AND trust != ? ORDER BY id LIMIT ?"
    while True:
        cursor_key = database.get_metadata_strict(MESSAGE_CURSOR_KEY, int, default=0)
        rows = database.fetch_rows(sql, cursor_key, ClockTrust.PENDING, MAX_DETECTIONS)
        if not rows:
            return
        calls = [deserialize_peak(row) for row in rows]
        build_messages_for_calls(database, calls)
        database.set_metadata(MESSAGE_CURSOR_KEY, calls[-1].key)


def build_messages_for_calls(database: JournalDatabase, calls: Sequence[StoredPeak]) -> None:
    """Build a message for each run of `calls` with one header. Pass at most `MAX_DETECTIONS`."""
    groups = groupby(calls, key=lambda row: (get_journal_number(row.key), row.stamp, row.is_test))
    for (journal_number, stamp, is_test), group in groups:
        rows = list(group)
        journal = database.get_journal(journal_number)
        sent_calls = [
            to_sent_call(journal.format_call_id(row.key), row.peak.call, row.clip.no_clip_reason)
            for row in rows
        ]
        header = _build_header(database, journal, [stamp], is_test)
        if any(row.peak.call.level_dbfs is not None for row in rows):
            header["levels_dbfs"] = [row.peak.call.level_dbfs for row in rows]
        names = collect_names(code for call in sent_calls for code in (call.taxon, call.rarity))
        message = DetectionsMessage(**header, detections=sent_calls, names=names)
        insert_message(database, journal, "detections", sent_calls[-1].utc.timestamp(), message)


def build_digest_messages(
    database: JournalDatabase, now_s: float = math.inf, current_trust: ClockTrust | None = None
) -> None:
    """Build a digest for each hour whose records have changed.

    The hour that is still open at `now_s` (UTC), on a clock of `current_trust`, is skipped.
    """
    rows = database.fetch_rows("SELECT * FROM undigested ORDER BY trust DESC, hour_s")
    for hour_s, trust in rows:
        is_open = hour_s <= now_s + _OPEN_HOUR_MARGIN_S and now_s < hour_s + HOUR_S
        if is_open and trust == current_trust:
            continue
        build_digest_message(database, database.get_current_journal(), hour_s, trust)
        database.execute("DELETE FROM undigested WHERE (hour_s, trust) = (?, ?)", hour_s, trust)


def build_digest_message(
    database: JournalDatabase, journal: Journal, hour_s: int, trust: int
) -> None:
    """Build the digest of the hour from `hour_s`, if `journal` has spans of `trust` in it."""
    span_rows = _load_hour_spans(database, journal, hour_s, trust)
    if not span_rows:
        return
    spans = _build_hour_spans(database, journal, span_rows, hour_s)
    peaks = _load_hour_peaks(database, journal, hour_s, trust)
    stamps = [row.stamp for row in span_rows]
    settings_ids = dict.fromkeys(stamp.settings_id for stamp in stamps)
    latest_provenance = load_provenance(database, stamps[-1].settings_id)
    message = DigestMessage(
        **_build_header(database, journal, stamps),
        **dict(build_digest(hour_s, spans, peaks)),
        sun_elevation_deg=_compute_sun_elevations(latest_provenance, hour_s),
        settings_used=[load_provenance(database, settings_id) for settings_id in settings_ids],
    )
    insert_message(database, journal, "digest", hour_s, message)


def _build_header(
    database: JournalDatabase, journal: Journal, stamps: list[StoredStamp], is_test: bool = False
) -> dict[str, Any]:
    """Return the common fields of the journal's next message, for records with `stamps`."""
    last_stamp = stamps[-1]
    provenance = load_provenance(database, last_stamp.settings_id)
    header = {
        "unit": database.unit,
        "journal": journal.id,
        "seq": journal.newest_seq + 1,
        "source": "test" if is_test else database.source,
        "clock": last_stamp.trust.clock_state,
        "site": provenance.site,
        "site_name": provenance.site_name,
        "model": provenance.model,
        "threshold": provenance.threshold,
        "settings": provenance.settings,
    }
    # An untrusted message can be dated later only if all its records share one boot time.
    has_one_boot_time = all(_has_same_boot_time(stamp, last_stamp) for stamp in stamps)
    if last_stamp.trust != ClockTrust.TRUSTED and has_one_boot_time:
        header["boot"] = last_stamp.boot_id
        header["booted"] = to_datetime(last_stamp.offset_s)
    return header


def _has_same_boot_time(first: StoredStamp, second: StoredStamp) -> bool:
    is_same_offset = abs(first.offset_s - second.offset_s) < _OFFSET_TOLERANCE_S
    return first.boot_id == second.boot_id and is_same_offset


def _compute_sun_elevations(provenance: Provenance, hour_s: int) -> tuple[float, float] | None:
    """Return the sun's elevation in degrees at the start and end of the hour."""
    latitude, longitude = provenance.latitude, provenance.longitude
    if latitude is None or longitude is None:
        return None
    start_deg = compute_sun_elevation_deg(latitude, longitude, hour_s)
    end_deg = compute_sun_elevation_deg(latitude, longitude, hour_s + HOUR_S)
    return round(start_deg, 1), round(end_deg, 1)


def _load_hour_spans(
    database: JournalDatabase, journal: Journal, hour_s: int, trust: int
) -> list[StoredSpan]:
    """Return the spans that overlap the hour, in order of time. No row is longer than an hour."""
    margin_s = SPAN_TOLERANCE_S / 2
    rows = database.fetch_rows(
        f"SELECT * FROM spans WHERE {_TIME_RANGE_CONDITION} AND utc_s + duration_s > ?"
        " ORDER BY utc_s, id",
        *journal.key_range,
        trust,
        hour_s - HOUR_S,
        hour_s + HOUR_S - margin_s,
        hour_s + margin_s,
    )
    return [deserialize_span(row) for row in rows]


def _load_hour_peaks(
    database: JournalDatabase, journal: Journal, hour_s: int, trust: int
) -> list[Peak]:
    sql = f"SELECT * FROM peaks WHERE {_TIME_RANGE_CONDITION} AND NOT is_test"
    rows = database.fetch_rows(sql, *journal.key_range, trust, hour_s, hour_s + HOUR_S)
    return [deserialize_peak(row).peak for row in rows]


def _load_previous_span(
    database: JournalDatabase, journal: Journal, stored_span: StoredSpan
) -> StoredSpan | None:
    """Return the span of the same trust that precedes `stored_span` in time.

    It may belong to an earlier journal, so that the time between two boots is reported once.
    """
    row = database.fetch_row(
        "SELECT * FROM spans WHERE +id <= ? AND trust = ? AND utc_s < ?"
        " ORDER BY utc_s DESC, id DESC LIMIT 1",
        journal.last_key,
        stored_span.stamp.trust,
        stored_span.span.start_s,
    )
    if row is None:
        return None
    return deserialize_span(row)


def _build_hour_spans(
    database: JournalDatabase, journal: Journal, rows: list[StoredSpan], hour_s: int
) -> list[Span]:
    """Return the spans of `rows`, with the gaps between them and since the previous hour's last."""
    previous = _load_previous_span(database, journal, rows[0])
    predecessors = [previous, *rows]
    return fill_gaps(
        [row.span for row in rows],
        hour_s,
        covered_until_s=previous.span.end_s if previous else hour_s,
        get_reason=lambda index: _infer_gap_reason(database, predecessors[index], rows[index]),
    )


def _infer_gap_reason(
    database: JournalDatabase, before: StoredSpan | None, after: StoredSpan
) -> str:
    """Return why no row covers the time between `before` and `after`."""
    sql = "SELECT id FROM spans WHERE id < ? ORDER BY id DESC LIMIT 1"
    preceding_key = database.fetch_value(sql, after.key)
    expected_key = before.key if before else None
    if preceding_key != expected_key:  # the unit was running, but dated those records otherwise
        return CLOCK_UNKNOWN
    if before is None:
        if database.get_metadata(HAS_PREDECESSOR_KEY, bool):
            return OTHER_JOURNAL
        return POWERED_OFF

    clock_step_s = after.stamp.offset_s - before.stamp.offset_s
    monotonic_gap_s = after.span.start_s - before.span.end_s - clock_step_s
    if before.stamp.boot_id == after.stamp.boot_id and abs(monotonic_gap_s) < SPAN_TOLERANCE_S:
        return CLOCK_UNKNOWN
    return POWERED_OFF
