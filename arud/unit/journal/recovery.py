"""Builds a valid journal database from whatever can be read in a corrupt one.

A call is stored twice, as a row of `peaks` and within a message, so either can be restored from
the other. A call that survives in neither is counted as lost.
"""

import logging
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from arud.domain.digests import SPAN_TOLERANCE_S
from arud.domain.time import HOUR_S, floor_to_hour
from arud.fileio import replace_atomically
from arud.protocol.messages import (
    MAX_DETECTIONS,
    DetectionsMessage,
    DigestMessage,
    Id,
    LossCounts,
    Source,
    UnitName,
)
from arud.unit.journal import serializer
from arud.unit.journal.database import (
    ACKED_KEY,
    CALL_COUNT_KEY,
    MARKER_KEY,
    MESSAGE_CURSOR_KEY,
    JournalDatabase,
    generate_id,
)
from arud.unit.journal.errors import CorruptJournalError
from arud.unit.journal.message_builder import (
    build_digest_message,
    build_messages_for_calls,
    finalize_journal,
)
from arud.unit.journal.messages import iter_messages, record_loss
from arud.unit.journal.repository import iter_calls, iter_spans, save_provenance
from arud.unit.journal.rows import ClockTrust, Journal, get_journal_number
from arud.unit.journal.schema import KEYS_PER_JOURNAL, get_table_columns
from arud.unit.journal.serializer import SqlValue
from arud.unit.journal.sqlite_pages import iter_raw_rows
from arud.unit.journal.state_directory import get_recovered_path, list_quarantined_paths

logger = logging.getLogger(__name__)

# Enough for a small database, whose tuned settings and site are then known from the start.
_STARTUP_TIMEOUT_S = 5
_ROWID_TABLES = ("peaks", "spans", "messages", "journals", "clips")
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "TEXT": (str,),
    "REAL": (int, float),
    "INTEGER": (int,),
    "BLOB": (bytes,),
}
_ROW_VALIDATORS: dict[str, Callable[[sqlite3.Row], object]] = {
    "spans": serializer.deserialize_span,
    "peaks": serializer.validate_peak_row,
    "messages": serializer.deserialize_message,
    "journals": serializer.validate_journal_row,
}


class BackgroundRecovery:
    """Recovers databases in threads, because a season's database would delay listening.

    Attributes:
        quarantined_names: The file names of all corrupt databases, oldest first.
        has_failed: Whether any recovery raised an exception.
    """

    def __init__(self, directory: Path, unit: str, source: str) -> None:
        self._unit = unit
        self._source = source
        self._threads: list[threading.Thread] = []
        self._recovered: queue.SimpleQueue[JournalDatabase] = queue.SimpleQueue()
        self.quarantined_names = [path.name for path in list_quarantined_paths(directory)]
        self.has_failed = False

    @property
    def is_busy(self) -> bool:
        """Whether a recovery is running, or its result has not been collected."""
        return any(thread.is_alive() for thread in self._threads) or not self._recovered.empty()

    def start(self, corrupt_path: Path) -> None:
        """Start recovering a database, and wait a few seconds for it to finish."""
        self.quarantined_names = sorted({*self.quarantined_names, corrupt_path.name})
        thread = threading.Thread(
            target=self._run_recovery, args=[corrupt_path], name="recovery", daemon=True
        )
        self._threads.append(thread)
        thread.start()
        thread.join(_STARTUP_TIMEOUT_S)

    def pop_recovered_databases(self) -> list[JournalDatabase]:
        """Remove and return the open databases that have been recovered."""
        return [self._recovered.get() for _ in range(self._recovered.qsize())]

    def _run_recovery(self, corrupt_path: Path) -> None:
        try:
            try:
                database = self._recover_to_disk(corrupt_path)
            except OSError, sqlite3.OperationalError:  # the disk is full or read-only
                database = JournalDatabase.create_empty()
                recover_database(corrupt_path, database, self._unit, self._source)
            self._recovered.put(database)
        except Exception:  # the unit continues, and the next start tries again
            logger.exception("recovery of %s failed", corrupt_path)
            self.has_failed = True

    def _recover_to_disk(self, corrupt_path: Path) -> JournalDatabase:
        path = get_recovered_path(corrupt_path)
        if path == corrupt_path:
            raise OSError(f"{corrupt_path} could not be quarantined")
        with (
            replace_atomically(path, durable=True) as temporary_path,
            closing(JournalDatabase.create_empty(temporary_path)) as database,
        ):
            recover_database(corrupt_path, database, self._unit, self._source)
        return JournalDatabase.open(path)


def validate_database(database: JournalDatabase) -> None:
    """Raise `CorruptJournalError` unless the structure and every row are valid."""
    database.check_integrity()
    for table, key in _iter_invalid_rows(database):
        raise CorruptJournalError(f"{table} row {key} is invalid")


def recover_database(
    corrupt_path: Path, database: JournalDatabase, default_unit: str, default_source: str
) -> None:
    """Fill the empty `database` from the file at `corrupt_path`, and record what was lost.

    `default_unit` and `default_source` are used only if no readable row or message gives them.
    """
    with database.transaction():
        _copy_rows(corrupt_path, database)
        for table, key in list(_iter_invalid_rows(database)):
            database.execute(f"DELETE FROM {table} WHERE rowid = ?", key)

        expected_call_count = database.get_metadata(CALL_COUNT_KEY, int)
        acked_keys = database.get_metadata(ACKED_KEY, dict[str, int]) or {}
        # Without the marker, no journal is continued: its last sequence numbers may be lost.
        sql = "DELETE FROM meta WHERE key IN (?, ?, ?)"
        database.execute(sql, MARKER_KEY, ACKED_KEY, MESSAGE_CURSOR_KEY)
        database.set_metadata(ACKED_KEY, acked_keys)

        max_acked_key = max(acked_keys.values(), default=0)
        _restore_journals(database, default_unit, default_source, max_acked_key)
        min_acked_key = min(acked_keys.values(), default=None)
        lost_message_count = _count_lost_messages(database, min_acked_key)

        coverage = _restore_records_from_messages(database)
        _rebuild_detection_messages(database, coverage)
        _rebuild_digest_messages(database, coverage)
        finalize_journal(database)

        call_count = database.fetch_value("SELECT count(*) FROM peaks WHERE is_call")
        database.set_metadata(CALL_COUNT_KEY, call_count)
        loss = LossCounts(
            calls=max(0, (expected_call_count or 0) - call_count),
            messages=lost_message_count,
            is_exact=expected_call_count is not None,
        )
        record_loss(database, loss)


class _DigestKey(NamedTuple):
    """The identity of a digest. Instances sort by journal, then trust, then time."""

    journal_number: int
    trust: int
    hour_s: int


@dataclass
class _MessageCoverage:
    """Which records the surviving messages cover, and how far the broker has acknowledged them."""

    call_keys: set[int] = field(default_factory=set)
    digest_ends_s: dict[_DigestKey, float] = field(default_factory=dict)
    last_acked_call_key: int = 0
    last_acked_digest: _DigestKey = field(default=_DigestKey(journal_number=0, trust=0, hour_s=0))

    def is_digest_delivered(self, key: _DigestKey) -> bool:
        """Return whether a digest must have been delivered before the last acknowledged one."""
        last = self.last_acked_digest
        if key.journal_number != last.journal_number:
            return key.journal_number < last.journal_number
        return key.trust == last.trust and key.hour_s < last.hour_s


def _copy_rows(corrupt_path: Path, database: JournalDatabase) -> None:
    """Copy the readable rows. A page does not name its table, so the value types identify it."""
    for rowid, values in iter_raw_rows(corrupt_path):
        if rowid is None:
            _copy_key_value_row(database, values)
            continue
        for table in _ROWID_TABLES:
            if _is_row_of_table(values, table):
                names = [column.name for column in get_table_columns()[table]]
                # SQLite stores null in place of the column that is an alias for the rowid.
                database.insert_row(table, dict(zip(names, [rowid, *values[1:]], strict=False)))
                break


def _copy_key_value_row(database: JournalDatabase, values: list[SqlValue]) -> None:
    match values:
        case [str(key), str(value)]:
            table = "settings" if value.startswith(serializer.PROVENANCE_PREFIX) else "meta"
            database.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", key, value)


def _is_row_of_table(values: list[SqlValue], table: str) -> bool:
    columns = get_table_columns()[table]
    oldest_columns = get_table_columns(version=1).get(table, columns)
    if not len(oldest_columns) <= len(values) <= len(columns):
        return False
    return all(
        value is None or isinstance(value, _PYTHON_TYPES[column.sql_type])
        for value, column in zip(values, columns, strict=False)
    )


def _iter_invalid_rows(database: JournalDatabase) -> Iterator[tuple[str, int]]:
    """Yield the table and key of each invalid row."""
    for table, validate_row in _ROW_VALIDATORS.items():
        for row in database.execute(f"SELECT * FROM {table}"):
            try:
                validate_row(row)
            except CorruptJournalError:
                yield table, row[0]


def _restore_journals(
    database: JournalDatabase, unit: str, source: str, max_acked_key: int
) -> None:
    """Restore the `journals` table and the database's identity, which every message repeats."""
    journals = {journal.number: journal for journal in database.list_journals()}
    is_format_1 = not journals
    database_id = database.get_metadata("id", Id)

    for stored_message in iter_messages(database):
        message = serializer.parse_payload(stored_message)
        number = get_journal_number(stored_message.key)
        journal = journals.get(number) or Journal(number=number, id=message.journal)
        journals[number] = journal._replace(newest_seq=max(journal.newest_seq, message.seq))
        unit = message.unit
        if message.source != "test":
            source = message.source

    if is_format_1 and database_id:  # its only journal has the database's id
        journals.setdefault(0, Journal(number=0, id=database_id))
    sql = "SELECT id / ?1 FROM spans UNION SELECT id / ?1 FROM peaks UNION SELECT 0"
    for (number,) in database.fetch_rows(sql, KEYS_PER_JOURNAL):
        if number not in journals:
            journals[number] = Journal(number=number, id=generate_id())

    for journal in journals.values():
        newest_seq = journal.newest_seq
        if journal.number == get_journal_number(max_acked_key):
            newest_seq = max(newest_seq, max_acked_key - journal.base_key)
        database.save_journal(journal._replace(newest_seq=newest_seq))

    database.set_identity(
        database_id=database_id or journals[0].id,
        unit=database.get_metadata("unit", UnitName) or unit,
        source=database.get_metadata("source", Source) or source,
    )


def _count_lost_messages(database: JournalDatabase, acked_key: int | None) -> int:
    """Count the messages after `acked_key` that were built, but have not survived."""
    if acked_key is None:  # earlier messages may have been delivered and then evicted
        acked_key = (database.fetch_value("SELECT min(seq) FROM messages") or 1) - 1
    built_count = 0
    for journal in database.list_journals():
        newest_key = journal.base_key + journal.newest_seq
        built_count += max(0, newest_key - max(journal.base_key, acked_key))
    surviving_count = database.fetch_value("SELECT count(*) FROM messages WHERE seq > ?", acked_key)
    return built_count - surviving_count


def _restore_records_from_messages(database: JournalDatabase) -> _MessageCoverage:
    """Insert the missing peaks and settings that messages contain. Return what they cover."""
    coverage = _MessageCoverage()
    for stored_message in iter_messages(database):
        message = serializer.parse_payload(stored_message)
        journal_number = get_journal_number(stored_message.key)
        is_acked = stored_message.key <= database.acked_keys[stored_message.kind]
        if isinstance(message, DetectionsMessage):
            call_keys = _restore_peaks(database, message, journal_number)
            coverage.call_keys.update(call_keys)
            if is_acked:
                coverage.last_acked_call_key = max([coverage.last_acked_call_key, *call_keys])
        elif isinstance(message, DigestMessage):
            digest_key = _DigestKey(
                journal_number=journal_number,
                trust=serializer.get_message_trust(message),
                hour_s=int(message.hour.timestamp()),
            )
            coverage.digest_ends_s[digest_key] = message.through.timestamp()
            if is_acked:
                coverage.last_acked_digest = digest_key
            for provenance in message.settings_used:
                save_provenance(database, provenance)
    return coverage


def _restore_peaks(
    database: JournalDatabase, message: DetectionsMessage, journal_number: int
) -> list[int]:
    """Insert the calls of `message` whose rows are missing, and return the keys of all."""
    keys = []
    for index, call in enumerate(message.detections):
        with suppress(ValueError):
            call_number = int(call.id.rpartition("-")[2])
            key = journal_number * KEYS_PER_JOURNAL + call_number
            keys.append(key)
            values = serializer.serialize_sent_call(message, index)
            database.insert_row("peaks", values | {"id": key})
    return keys


def _rebuild_detection_messages(database: JournalDatabase, coverage: _MessageCoverage) -> None:
    """Build messages for the calls that are in none, unless they are known to be delivered."""
    calls = [
        row
        for row in iter_calls(database)
        if row.stamp.trust != ClockTrust.PENDING
        and row.key > coverage.last_acked_call_key
        and row.key not in coverage.call_keys
    ]
    for batch in batched(calls, MAX_DETECTIONS, strict=False):
        build_messages_for_calls(database, batch)
    cursor_key = database.fetch_value("SELECT max(id) FROM peaks WHERE trust != 0") or 0
    database.set_metadata(MESSAGE_CURSOR_KEY, cursor_key)


def _rebuild_digest_messages(database: JournalDatabase, coverage: _MessageCoverage) -> None:
    """Build digests for the hours that none covers fully, unless they are known to be delivered."""
    for key, end_s in sorted(_find_recorded_hour_ends(database).items()):
        digest_end_s = coverage.digest_ends_s.get(key, key.hour_s)
        if end_s > digest_end_s + SPAN_TOLERANCE_S and not coverage.is_digest_delivered(key):
            journal = database.get_journal(key.journal_number)
            build_digest_message(database, journal, key.hour_s, key.trust)


def _find_recorded_hour_ends(database: JournalDatabase) -> dict[_DigestKey, float]:
    """Return the UTC time up to which each hour has spans with final timestamps."""
    ends_s: dict[_DigestKey, float] = {}
    for row in iter_spans(database):
        if row.stamp.trust == ClockTrust.PENDING:
            continue
        for hour_s in {floor_to_hour(row.span.start_s), floor_to_hour(row.span.end_s)}:
            key = _DigestKey(
                journal_number=get_journal_number(row.key), trust=row.stamp.trust, hour_s=hour_s
            )
            end_s = min(row.span.end_s, hour_s + HOUR_S)
            ends_s[key] = max(ends_s.get(key, 0), end_s)
    return ends_s
