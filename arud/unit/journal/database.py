"""One journal database: its connection, transactions, metadata and journals.

Functions that take a `JournalDatabase` raise `sqlite3.Error`; `store.py` handles those errors.
"""

import secrets
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from arud.errors import ArudError
from arud.fileio import replace_atomically
from arud.protocol.messages import Id, Source, UnitName
from arud.unit.journal import schema
from arud.unit.journal.errors import CorruptJournalError
from arud.unit.journal.rows import Journal
from arud.unit.journal.schema import FORMAT_VERSION, PAGE_SIZE_BYTES
from arud.unit.journal.serializer import (
    MESSAGE_KINDS,
    SqlValue,
    deserialize_journal,
    deserialize_metadata,
    serialize_metadata,
)
from arud.unit.journal.sqlite_pages import is_wal_corrupt

# Keys of the `meta` table that several modules use.
ACKED_KEY = "acked"  # see `JournalDatabase.acked_keys`
CALL_COUNT_KEY = "calls_held"  # kept apart from the rows, so that recovery can count lost calls
MESSAGE_CURSOR_KEY = "sealed_peak"  # the key of the last call that has been put in a message
MARKER_KEY = "marker"  # the state directory's fingerprint at the last durable commit
HAS_PREDECESSOR_KEY = "has_predecessor"  # whether an earlier database existed

_MAX_MEMORY_BYTES = 24_000_000
_MAX_CHECKED_BYTES = 64_000_000  # checking a larger file at start-up would delay listening
_MAX_IDLE_WAL_BYTES = 2_000_000
_MIN_FREE_PAGES = 200
_MAX_JOURNAL_NUMBER = 2**32
_ID_BYTES = 6
_NO_LOCKING_VFS = "win32-none" if sys.platform == "win32" else "unix-none"


def generate_id() -> str:
    """Return a random id of 12 hexadecimal digits."""
    return secrets.token_hex(_ID_BYTES)


class JournalDatabase:
    """An open SQLite database of journals. It is not thread-safe.

    Attributes:
        path: The file, or None for a database in memory.
        id: The id of the database, which is also that of its first journal.
        acked_keys: For each kind of message, the key up to which the broker has acknowledged
            every message. It is saved with the next commit.
    """

    id: str
    unit: str
    source: Source

    def __init__(self, path: Path | None, uri: str, is_writable: bool = True) -> None:
        self.path = path
        self.is_writable = is_writable
        self.acked_keys: dict[str, int] = {}
        self.connection = sqlite3.connect(
            uri, uri=True, isolation_level=None, check_same_thread=False
        )
        self.connection.row_factory = sqlite3.Row
        self.connection.text_factory = lambda data: data.decode(errors="replace")

    @classmethod
    def create_empty(cls, path: Path | None = None) -> JournalDatabase:
        """Create the tables, in memory if `path` is None. Call `set_identity` before use."""
        database = cls(path, _to_uri(path) if path else ":memory:")
        database.execute(f"PRAGMA page_size = {PAGE_SIZE_BYTES}")
        if path is None:
            database.execute(f"PRAGMA max_page_count = {_MAX_MEMORY_BYTES // PAGE_SIZE_BYTES}")
        schema.apply_migrations(database.connection)
        return database

    @classmethod
    def open(cls, path: Path) -> JournalDatabase:
        """Open an existing database for writing, and upgrade it to the current format."""
        _check_wal(path)
        database = cls(path, f"{_to_uri(path)}?mode=rw")
        with database._close_on_error():
            database._check_format()
            database.execute("PRAGMA journal_mode = WAL")
            database.execute(f"PRAGMA journal_size_limit = {_MAX_IDLE_WAL_BYTES}")
            database.execute("PRAGMA secure_delete = ON")  # or recovery would find deleted rows
            # This always writes, which reveals a read-only file: SQLite opens one without error.
            database._upgrade_format()
        return database

    @classmethod
    def open_read_only(cls, path: Path) -> JournalDatabase:
        """Open a database of any supported format. Messages can still be built, in memory."""
        _check_wal(path)
        uri = f"{_to_uri(path)}?mode=ro"
        database = cls(path, uri, is_writable=False)
        try:
            database.fetch_value("PRAGMA user_version")
        except sqlite3.DatabaseError:
            # Readers share a WAL index file, which cannot be created on a full or read-only disk.
            database.close()
            if Path(f"{path}-wal").exists():
                uri += f"&vfs={_NO_LOCKING_VFS}"
            else:
                uri += "&immutable=1"
            database = cls(path, uri, is_writable=False)
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
        with database._close_on_error():
            database._check_format()
            schema.create_overlay(database.connection)
            database._load_identity()
        return database

    def create_temporary_copy(self) -> JournalDatabase:
        """Return a writable copy in the current format, whose file is deleted when it is closed."""
        copy = JournalDatabase(path=None, uri="")
        self.connection.backup(copy.connection)
        copy._upgrade_format()
        return copy

    def set_identity(self, database_id: str, unit: str, source: str) -> None:
        """Store the database's id, unit and source, and create its first journal if it has none."""
        self.set_metadata("id", database_id)
        self.set_metadata("unit", unit)
        self.set_metadata("source", source)
        self._load_identity()

    def make_read_only(self) -> None:
        """Stop writing to a disk that has failed. Messages can still be built, in memory."""
        self.is_writable = False
        schema.create_overlay(self.connection)

    def save_as(self, path: Path) -> None:
        """Copy the database to `path` atomically."""
        self.set_metadata(ACKED_KEY, self.acked_keys)
        with (
            replace_atomically(path) as temporary_path,
            closing(sqlite3.connect(temporary_path)) as copy,
        ):
            self.connection.backup(copy)

    def close(self) -> None:
        """Close the connection."""
        self.connection.close()

    def get_size_bytes(self) -> int:
        """Return the size of the database, including its free pages."""
        return int(self.fetch_value("PRAGMA page_count")) * PAGE_SIZE_BYTES

    def has_free_pages(self) -> bool:
        """Return whether new rows can be written for a while without the file growing."""
        return bool(self.fetch_value("PRAGMA freelist_count") >= _MIN_FREE_PAGES)

    def check_integrity(self) -> None:
        """Raise `CorruptJournalError` if the b-trees are invalid. Values are not checked."""
        result = self.fetch_value("PRAGMA main.quick_check(1)")
        if result != "ok":
            raise CorruptJournalError(f"SQLite's quick_check failed: {result}")

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[None]:
        """Run a transaction. Any commit survives a crash; a `durable` one also a power cut."""
        synchronous = "FULL" if durable else "NORMAL"
        self.execute(f"PRAGMA synchronous = {synchronous}")
        self.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield
            self.set_metadata(ACKED_KEY, self.acked_keys)

    def execute(self, sql: str, *parameters: SqlValue) -> sqlite3.Cursor:
        """Execute a statement, and return a cursor that fetches its rows lazily."""
        return self.connection.execute(sql, parameters)

    def fetch_value(self, sql: str, *parameters: SqlValue) -> Any:
        """Return the first column of a query's first row, or None if there is no row."""
        row = self.fetch_row(sql, *parameters)
        if row is None:
            return None
        return row[0]

    def fetch_row(self, sql: str, *parameters: SqlValue) -> sqlite3.Row | None:
        """Return the first row of a query, or None if there is none."""
        return self.connection.execute(sql, parameters).fetchone()

    def fetch_rows(self, sql: str, *parameters: SqlValue) -> list[sqlite3.Row]:
        """Return all rows of a query."""
        return self.connection.execute(sql, parameters).fetchall()

    def insert_row(self, table: str, values: Mapping[str, SqlValue]) -> None:
        """Insert a row, given by column name, unless its key exists."""
        columns = ", ".join(values)
        placeholders = ", ".join("?" * len(values))
        sql = f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({placeholders})"
        self.execute(sql, *values.values())

    def get_max_key(self, table: str) -> int:
        """Return the greatest `id` in `table`, or 0 if it is empty."""
        return self.fetch_value(f"SELECT max(id) FROM {table}") or 0

    def get_next_key(self, table: str, journal: Journal) -> int:
        """Return the `id` for the next row of `journal` in `table`."""
        return max(self.get_max_key(table), journal.base_key) + 1

    def get_metadata_strict(self, key: str, value_type: Any, default: object = None) -> Any:
        """Return a metadata value, or `default` if it is missing.

        Raises:
            CorruptJournalError: The stored value is not of `value_type`.
        """
        text = self.fetch_value("SELECT value FROM meta WHERE key = ?", key)
        if text is None:
            return default
        try:
            return deserialize_metadata(text, value_type)
        except ValidationError:
            raise CorruptJournalError(f"metadata {key!r} is invalid") from None

    def get_metadata(self, key: str, value_type: Any) -> Any:
        """Return a non-essential metadata value, or None if it is missing or invalid."""
        try:
            return self.get_metadata_strict(key, value_type)
        except CorruptJournalError:
            return None

    def set_metadata(self, key: str, value: object) -> None:
        """Store a value as JSON. An unchanged value causes no write."""
        self.execute(
            "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE"
            " SET value = excluded.value WHERE value != excluded.value",
            key,
            serialize_metadata(value),
        )

    def list_journals(self) -> list[Journal]:
        """Return all journals, oldest first."""
        rows = self.fetch_rows("SELECT * FROM journals ORDER BY number")
        return [deserialize_journal(row) for row in rows]

    def get_journal(self, number: int) -> Journal:
        """Return journal `number`, or the latest before it if its row is missing."""
        sql = "SELECT * FROM journals WHERE number <= ? ORDER BY number DESC LIMIT 1"
        row = self.fetch_row(sql, number)
        if row is None:
            raise CorruptJournalError(f"there is no journal with a number up to {number}")
        return deserialize_journal(row)

    def get_current_journal(self) -> Journal:
        """Return the journal to which records are appended."""
        return self.get_journal(_MAX_JOURNAL_NUMBER)

    def find_journal(self, journal_id: str) -> Journal | None:
        """Return the journal with `journal_id`, if this database has it."""
        row = self.fetch_row("SELECT * FROM journals WHERE id = ?", journal_id)
        if row is None:
            return None
        return deserialize_journal(row)

    def start_journal(self) -> None:
        """Start a journal with a new id, replacing the current one if that is empty.

        Finalize the current journal first.
        """
        current = self.get_current_journal()
        number = current.number
        if current.newest_seq or self.get_max_key("spans") > current.base_key:
            number += 1
        self.save_journal(Journal(number=number, id=generate_id()))

    def save_journal(self, journal: Journal) -> None:
        """Insert or replace the row of `journal`."""
        # Not REPLACE: the table of an overlay has no primary key.
        self.execute("DELETE FROM journals WHERE number = ?", journal.number)
        self.execute(
            "INSERT INTO journals VALUES (?, ?, ?, ?)",
            journal.number,
            journal.id,
            journal.newest_seq,
            journal.clips_sent,
        )

    @contextmanager
    def _close_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _check_format(self) -> None:
        """Reject a newer or corrupt database, before anything is written to it."""
        try:
            version = self.fetch_value("PRAGMA user_version")
            tables = schema.list_tables(self.connection)
        except UnicodeDecodeError:  # SQLite's error message quotes the corrupt bytes
            raise CorruptJournalError("the schema is not valid UTF-8") from None
        if version > FORMAT_VERSION:
            raise ArudError(f"{self.path} is of format {version}, from a newer arud: upgrade")
        if version < 1:
            raise CorruptJournalError(f"user_version is {version}; expected at least 1")
        missing_tables = set(schema.get_table_columns(version)) - set(tables)
        if missing_tables:
            raise CorruptJournalError(f"tables are missing: {', '.join(sorted(missing_tables))}")
        if self.get_size_bytes() < _MAX_CHECKED_BYTES:
            self.check_integrity()

    def _upgrade_format(self) -> None:
        with self.transaction(durable=True):
            schema.apply_migrations(self.connection)
            self._load_identity()

    def _load_identity(self) -> None:
        self.id = self.get_metadata_strict("id", Id)
        self.unit = self.get_metadata_strict("unit", UnitName)
        self.source = self.get_metadata_strict("source", Source)
        if not (self.id and self.unit and self.source):
            raise CorruptJournalError("metadata 'id', 'unit' or 'source' is missing")
        stored_acked_keys = self.get_metadata_strict(ACKED_KEY, dict[str, int], default={})
        self.acked_keys = dict.fromkeys(MESSAGE_KINDS, 0) | stored_acked_keys

        if not self.fetch_value("SELECT count(*) FROM journals"):  # new, or of format 1
            newest_seq = self.fetch_value("SELECT max(seq) FROM main.messages") or 0
            self.save_journal(Journal(number=0, id=self.id, newest_seq=newest_seq))
            call_count = self.fetch_value("SELECT count(*) FROM peaks WHERE is_call")
            self.set_metadata(CALL_COUNT_KEY, call_count)


def _check_wal(path: Path) -> None:
    if is_wal_corrupt(path):
        raise CorruptJournalError(f"the write-ahead log of {path.name} has a corrupt frame")


def _to_uri(path: Path) -> str:
    return path.absolute().as_uri()
