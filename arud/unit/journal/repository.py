"""Queries on a journal database's spans, peaks and settings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arud.detection.spans import get_period_start_s, split_at_boundaries
from arud.domain.effort import Span
from arud.domain.sensitivity import LevelMeasurement
from arud.domain.time import HOUR_S, floor_to_hour
from arud.protocol.messages import Provenance
from arud.unit.journal.database import CALL_COUNT_KEY, JournalDatabase
from arud.unit.journal.rows import (
    ClockTrust,
    Journal,
    NewPeak,
    RecordStamp,
    StoredPeak,
    StoredSpan,
    get_journal_number,
)
from arud.unit.journal.serializer import (
    ColumnValues,
    deserialize_peak,
    deserialize_provenance,
    deserialize_span,
    serialize_measurement,
    serialize_peak,
    serialize_provenance,
    serialize_span_sums,
    serialize_stamp,
    serialize_tags,
)

_LISTENING_ROW_S = 60  # rows of `spans` end at multiples of these durations
_GAP_ROW_S = HOUR_S
_ADJACENCY_TOLERANCE_S = 1e-3
_MAX_MEASUREMENT_AGE_ROWS = 4  # the gaps that can follow a stream before its last commit


class CallCounts(NamedTuple):
    """The result of `count_calls`."""

    total: int
    first_stage_only: int


class RecordLookup:
    """Cached call ids and settings, for reading many rows of a database that is not changing."""

    def __init__(self, database: JournalDatabase) -> None:
        self._database = database
        self._journals: dict[int, Journal] = {}
        self._provenances: dict[str, Provenance] = {}

    def get_call_id(self, key: int) -> str:
        """Return the public id of the call in the `peaks` row `key`."""
        number = get_journal_number(key)
        if number not in self._journals:
            self._journals[number] = self._database.get_journal(number)
        return self._journals[number].format_call_id(key)

    def get_provenance(self, settings_id: str) -> Provenance:
        """Return the settings with `settings_id`."""
        if settings_id not in self._provenances:
            self._provenances[settings_id] = load_provenance(self._database, settings_id)
        return self._provenances[settings_id]


def append_records(
    database: JournalDatabase, stamp: RecordStamp, spans: Sequence[Span], peaks: Sequence[NewPeak]
) -> None:
    """Append spans and peaks, timed on the monotonic clock, to the current journal."""
    save_provenance(database, stamp.provenance)
    journal = database.get_current_journal()
    for span in spans:
        _append_span(database, journal, stamp, span)
    for new_peak in peaks:
        _append_peak(database, journal, stamp, new_peak)
    call_count = sum(new_peak.peak.status == "counted" for new_peak in peaks)
    adjust_call_count(database, call_count)


def append_measurements(
    database: JournalDatabase, measurements: Sequence[LevelMeasurement]
) -> None:
    """Add `measurements` to the last row of listening time, unless its digest is already built."""
    if not measurements:
        return
    row = database.fetch_row(
        "SELECT id, utc_s, trust FROM spans WHERE gap IS NULL"
        " AND id > max(?, (SELECT max(id) FROM spans) - ?) ORDER BY id DESC LIMIT 1",
        database.get_current_journal().base_key,
        _MAX_MEASUREMENT_AGE_ROWS,
    )
    if row is None:
        return
    hour_s = floor_to_hour(row["utc_s"] + _ADJACENCY_TOLERANCE_S)
    sql = "SELECT 1 FROM undigested WHERE (hour_s, trust) = (?, ?)"
    if row["trust"] == ClockTrust.PENDING or database.fetch_value(sql, hour_s, row["trust"]):
        text = "".join(map(serialize_measurement, measurements))
        sql = "UPDATE spans SET measurements = measurements || ? WHERE id = ?"
        database.execute(sql, text, row["id"])


def adjust_call_count(database: JournalDatabase, change: int) -> None:
    """Add `change` to the stored number of calls, from which recovery counts the lost ones."""
    if change:
        call_count = database.get_metadata(CALL_COUNT_KEY, int) or 0
        database.set_metadata(CALL_COUNT_KEY, call_count + change)


def finalize_timestamps(
    database: JournalDatabase,
    boot_id: str = "",
    offset_s: float | None = None,
    other_boots_only: bool = False,
) -> None:
    """Make the records that are waiting for a clock synchronization trusted or untrusted.

    Args:
        boot_id: The current boot. Pending records of other boots become untrusted.
        offset_s: Trusted UTC minus monotonic time, with which the current boot's records are
            timed again. If it is None, they become untrusted too.
        other_boots_only: Leave the current boot's records pending.
    """
    for table, duration_sql in (("spans", "duration_s"), ("peaks", "0")):
        rows = database.fetch_rows(
            f"SELECT id, boot, mono_s, utc_s, {duration_sql} AS duration_s"
            f" FROM {table} WHERE trust = 0"
        )
        for row in rows:
            is_current_boot = row["boot"] == boot_id
            if is_current_boot and other_boots_only:
                continue
            if is_current_boot and offset_s is not None:
                trust = ClockTrust.TRUSTED
                utc_s = row["mono_s"] + offset_s
            else:
                trust = ClockTrust.UNTRUSTED
                utc_s = row["utc_s"]
            sql = f"UPDATE {table} SET utc_s = ?, trust = ? WHERE id = ?"
            database.execute(sql, utc_s, trust, row["id"])
            # After the correction, a span may cross into a second hour.
            end_s = utc_s + max(0, row["duration_s"] - _ADJACENCY_TOLERANCE_S)
            _invalidate_digest(database, utc_s, trust)
            _invalidate_digest(database, end_s, trust)


def save_provenance(database: JournalDatabase, provenance: Provenance) -> None:
    """Store the settings under their id. Unchanged settings cause no write."""
    database.execute(
        "INSERT INTO settings VALUES (?, ?) ON CONFLICT (id) DO UPDATE"
        " SET provenance = excluded.provenance WHERE provenance != excluded.provenance",
        provenance.settings,
        serialize_provenance(provenance),
    )


def load_provenance(database: JournalDatabase, settings_id: str) -> Provenance:
    """Return the settings with `settings_id`, with placeholders for what is missing or invalid."""
    text = database.fetch_value("SELECT provenance FROM settings WHERE id = ?", settings_id)
    return deserialize_provenance(text, settings_id, database.unit)


def load_latest_provenance(database: JournalDatabase) -> Provenance | None:
    """Return the settings of the newest span, or None if there are no spans."""
    row = database.fetch_row("SELECT * FROM spans ORDER BY id DESC LIMIT 1")
    if row is None:
        return None
    return load_provenance(database, deserialize_span(row).stamp.settings_id)


def iter_spans(database: JournalDatabase) -> Iterator[StoredSpan]:
    """Yield all spans, in the order of insertion."""
    return map(deserialize_span, database.execute("SELECT * FROM spans ORDER BY id"))


def iter_calls(database: JournalDatabase, threshold: float | None = None) -> Iterator[StoredPeak]:
    """Yield the peaks that counted as calls, or those that would count at `threshold`."""
    if threshold is None:
        rows = database.execute("SELECT * FROM peaks WHERE is_call ORDER BY id")
    else:
        sql = "SELECT * FROM peaks WHERE confidence >= ? AND NOT is_ignored ORDER BY id"
        rows = database.execute(sql, threshold)
    return map(deserialize_peak, rows)


def find_peak(database: JournalDatabase, journal: Journal, number: int) -> StoredPeak | None:
    """Return the peak whose call id consists of `journal.id` and `number`, if it exists."""
    key = min(journal.base_key + number, journal.last_key)
    row = database.fetch_row("SELECT * FROM peaks WHERE id = ?", key)
    if row is None:
        return None
    return deserialize_peak(row)


def count_calls(
    database: JournalDatabase, start_s: float, end_s: float, settings_id: str
) -> CallCounts:
    """Count the calls from `start_s` to `end_s` (UTC, inclusive), excluding tests.

    `first_stage_only` counts those made under `settings_id` that no second stage classified.
    """
    [(total, first_stage_only)] = database.fetch_rows(
        "SELECT count(*), sum(stages = 1 AND settings = ?) FROM peaks"
        " WHERE is_call AND NOT is_test AND utc_s BETWEEN ? AND ?",
        settings_id,
        start_s,
        end_s,
    )
    return CallCounts(total=total, first_stage_only=first_stage_only or 0)


def count_calls_by_label(database: JournalDatabase, site: str, start_s: float) -> dict[str, int]:
    """Count the calls at `site` since `start_s` by taxon or band, excluding tests."""
    rows = database.fetch_rows(
        "SELECT settings, coalesce(taxon, band), count(*) FROM peaks"
        " WHERE is_call AND NOT is_test AND +utc_s >= ? GROUP BY 1, 2",
        start_s,
    )
    counts: dict[str, int] = {}
    for settings_id, label, call_count in rows:
        if load_provenance(database, settings_id).site == site:
            counts[str(label)] = counts.get(str(label), 0) + call_count
    return counts


def get_last_call_time_s(database: JournalDatabase) -> float | None:
    """Return the UTC time of the newest call that is not a test, if there is one."""
    sql = "SELECT * FROM peaks WHERE is_call AND NOT is_test ORDER BY id DESC LIMIT 1"
    row = database.fetch_row(sql)
    if row is None:
        return None
    return deserialize_peak(row).peak.call.time_s


def _append_peak(
    database: JournalDatabase, journal: Journal, stamp: RecordStamp, new_peak: NewPeak
) -> None:
    monotonic_s = new_peak.peak.call.time_s
    values = serialize_stamp(stamp, monotonic_s) | serialize_peak(new_peak)
    values["id"] = database.get_next_key("peaks", journal)
    database.insert_row("peaks", values)
    _invalidate_digest(database, monotonic_s + stamp.offset_s, stamp.trust)


def _append_span(
    database: JournalDatabase, journal: Journal, stamp: RecordStamp, span: Span
) -> None:
    """Split a span at row boundaries, and extend the last row where possible to save space."""
    row_duration_s = _GAP_ROW_S if span.gap else _LISTENING_ROW_S
    tags = serialize_tags(span)
    parts = split_at_boundaries(span.start_s, span.duration_s, row_duration_s, stamp.offset_s)
    for monotonic_s, duration_s in parts:
        row_start_s = get_period_start_s(monotonic_s + stamp.offset_s, row_duration_s)
        values = serialize_stamp(stamp, monotonic_s) | serialize_span_sums(span, duration_s)
        values |= {"gap": span.gap, "faults": " ".join(span.faults), "tags": tags}
        if not _extend_last_span(database, journal, values, row_start_s):
            values["id"] = database.get_next_key("spans", journal)
            database.insert_row("spans", values)
        _invalidate_digest(database, row_start_s, stamp.trust)
        tags = ""  # they belong to the first row only


def _extend_last_span(
    database: JournalDatabase, journal: Journal, values: ColumnValues, row_start_s: float
) -> bool:
    """Add `values` to the last row if it is adjacent and alike. Return whether it was."""
    parameters = values | {
        "row_start_s": row_start_s,
        "base_key": journal.base_key,
        "tolerance_s": _ADJACENCY_TOLERANCE_S,
    }
    cursor = database.connection.execute(
        """
        UPDATE spans SET
            duration_s = duration_s + :duration_s,
            energy = energy + :energy,
            dropout_s = dropout_s + :dropout_s,
            floor_s = floor_s + :floor_s,
            low_floor_db_s = low_floor_db_s + :low_floor_db_s,
            high_floor_db_s = high_floor_db_s + :high_floor_db_s,
            tags = tags || :tags
        WHERE id = (SELECT max(id) FROM spans) AND id > :base_key
            AND (boot, trust, settings, gap, faults) IS (:boot, :trust, :settings, :gap, :faults)
            AND abs(utc_s + duration_s - :utc_s) < :tolerance_s
            AND utc_s > :row_start_s - :tolerance_s
        """,
        parameters,
    )
    return cursor.rowcount > 0


def _invalidate_digest(database: JournalDatabase, utc_s: float, trust: ClockTrust) -> None:
    """Mark the hour that contains `utc_s` as needing a new digest."""
    if trust != ClockTrust.PENDING:
        database.execute(
            "INSERT OR IGNORE INTO undigested VALUES (?, ?)", floor_to_hour(utc_s), trust
        )
