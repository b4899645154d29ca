"""A unit's open journal databases, and how writing continues when the disk fails.

A corrupt database is quarantined and recovered. When the disk is full, audio files are deleted
first, then a reserve file, then delivered records; undelivered records on disk are never deleted.
If writes still fail, records go to a new database in memory, which is published as usual and is
moved to disk as soon as possible.
"""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from arud.errors import ArudError
from arud.unit.journal.database import (
    ACKED_KEY,
    HAS_PREDECESSOR_KEY,
    JournalDatabase,
    generate_id,
)
from arud.unit.journal.errors import is_corruption_error, is_disk_full_error, is_programming_error
from arud.unit.journal.message_builder import build_all_messages, finalize_journal
from arud.unit.journal.messages import evict_oldest_messages
from arud.unit.journal.recovery import BackgroundRecovery
from arud.unit.journal.state_directory import (
    get_free_bytes,
    get_next_database_path,
    list_database_paths,
    list_unrecovered_paths,
    quarantine_database,
)

logger = logging.getLogger(__name__)

RESERVE_BYTES = 2_000_000
MAX_DATABASE_BYTES = 500_000_000  # about 200 heavy nights; beyond it, delivered records are evicted


class DatabaseSet:
    """The open databases of a state directory. It is not thread-safe; `JournalStore` locks it.

    Args:
        delete_audio_file: Deletes one audio file to free disk space, and returns whether it could.

    Attributes:
        databases: Oldest first. The last is the one that is written.
        disk_error: Why the current database is in memory, if it is.
    """

    def __init__(
        self, directory: Path, unit: str, source: str, delete_audio_file: Callable[[], bool]
    ) -> None:
        self._directory = directory
        self._unit = unit
        self._source = source
        self._delete_audio_file = delete_audio_file
        self._reserve_path = directory / "reserve"
        self.databases: list[JournalDatabase] = []
        self.recovery = BackgroundRecovery(directory, unit, source)
        self.disk_error = "the state folder cannot be made"

    @property
    def current(self) -> JournalDatabase:
        """The database to which records are written."""
        return self.databases[-1]

    def open_databases(self) -> None:
        """Open or recover every database, and start a new one if the last cannot be continued.

        Raises:
            ArudError: A database has a newer format, or a replay would mix with live records.
        """
        paths = list_database_paths(self._directory)
        for corrupt_path in list_unrecovered_paths(self._directory):
            self.recovery.start(corrupt_path)
        for path in paths:
            self._open_database(path)
        if not self._can_continue_last_database(paths):
            self._start_database()
        self._add_recovered_databases()

        has_live_records = any(database.source == "live" for database in self.databases)
        if self._source == "replay" and has_live_records:
            raise ArudError(
                f"{self._directory} holds a live unit's records; replay into another state_dir"
            )
        for database in self.databases[:-1]:
            self._finalize_database(database)
        self.run_maintenance()

    def run_maintenance(self) -> None:
        """Return to a disk that has recovered, restore the reserve, and limit the file's size."""
        with suppress(OSError, sqlite3.DatabaseError):
            self._add_recovered_databases()
            for database in self.databases[:-1]:
                if database.is_writable and _has_unsaved_acks(database):
                    self._finalize_database(database)

            has_space_for_reserve = self._get_free_bytes() > 2 * RESERVE_BYTES
            if self.current.path is None:
                self._move_current_to_disk()
            if has_space_for_reserve and not self._reserve_path.exists():
                self._reserve_path.write_bytes(bytes(RESERVE_BYTES))

            is_too_large = self.current.get_size_bytes() > MAX_DATABASE_BYTES
            is_disk_nearly_full = self._get_free_bytes() < RESERVE_BYTES / 2
            if (is_too_large or is_disk_nearly_full) and not self.current.has_free_pages():
                _try_eviction(self.current)

    def handle_read_error(self, database: JournalDatabase, error: sqlite3.DatabaseError) -> None:
        """Replace `database` if `error` shows that it is corrupt. Re-raise a programming error."""
        if is_programming_error(error):
            raise error
        if is_corruption_error(error) and database.path:
            self._replace_corrupt_database(database, database.path)

    def handle_write_error(self, database: JournalDatabase, error: sqlite3.DatabaseError) -> None:
        """Free space or replace `database`, so that the write can be retried on `current`.

        Raises:
            sqlite3.DatabaseError: `error`, if a retry cannot succeed.
        """
        if is_programming_error(error):
            raise error
        if database.path is None:
            if not (is_disk_full_error(error) and _try_eviction(database, include_unsent=True)):
                raise error
        elif is_corruption_error(error):
            self._replace_corrupt_database(database, database.path)
        elif not (is_disk_full_error(error) and self._make_space_for(database)):
            self._fall_back_to_memory(database, error)

    def _can_continue_last_database(self, paths: list[Path]) -> bool:
        if not self.databases:
            return False
        last = self.databases[-1]
        has_same_identity = last.unit == self._unit and last.source == self._source
        return last.path == paths[-1] and last.is_writable and has_same_identity

    def _open_database(self, path: Path) -> None:
        # The second attempt follows any freeing of disk space.
        openers = (JournalDatabase.open, JournalDatabase.open, JournalDatabase.open_read_only)
        last_error = None
        for open_database in openers:
            try:
                self.databases.append(open_database(path))
                return
            except sqlite3.DatabaseError as error:
                if is_corruption_error(error):
                    self.recovery.start(quarantine_database(path))
                    return
                if is_programming_error(error):
                    raise
                if is_disk_full_error(error):
                    self._free_disk_space()
                last_error = error
        logger.warning("%s cannot be opened: %s", path, last_error)

    def _start_database(self) -> None:
        """Start a database in memory; the next `run_maintenance` moves it to disk if possible."""
        database = JournalDatabase.create_empty()
        database.set_identity(generate_id(), self._unit, self._source)
        has_predecessor = bool(self.databases or self.recovery.quarantined_names)
        database.set_metadata(HAS_PREDECESSOR_KEY, has_predecessor)
        # A new list, because other threads read the attribute without the lock.
        self.databases = [*self.databases, database]

    def _add_recovered_databases(self) -> None:
        recovered = self.recovery.pop_recovered_databases()
        if recovered:
            earlier = [*self.databases[:-1], *recovered]
            earlier.sort(key=lambda database: str(database.path))
            self.databases = [*earlier, self.current]

    def _replace_corrupt_database(self, database: JournalDatabase, path: Path) -> None:
        if database is self.current:
            self._start_database()
        self.databases = [other for other in self.databases if other is not database]
        database.close()
        self.recovery.start(quarantine_database(path))
        self._add_recovered_databases()

    def _fall_back_to_memory(self, database: JournalDatabase, error: sqlite3.DatabaseError) -> None:
        self.disk_error = str(error)
        with suppress(sqlite3.DatabaseError):
            database.make_read_only()
        self._finalize_database(database)
        self._start_database()

    def _move_current_to_disk(self) -> None:
        path = get_next_database_path(self._directory)
        try:
            if self._get_free_bytes() < self.current.get_size_bytes() + RESERVE_BYTES / 2:
                raise OSError("the disk is full")
            self.current.save_as(path)
            saved_database = JournalDatabase.open(path)
        except (OSError, sqlite3.DatabaseError) as error:
            self.disk_error = str(error)
            path.unlink(missing_ok=True)
            raise
        self.current.close()
        self.databases[-1] = saved_database
        for database in list(self.databases):
            if database.path and not database.is_writable:
                self._reopen_database(database, database.path)

    def _reopen_database(self, database: JournalDatabase, path: Path) -> None:
        database.close()
        try:
            reopened = JournalDatabase.open(path)
        except sqlite3.DatabaseError:
            reopened = JournalDatabase.open_read_only(path)
        reopened.acked_keys = database.acked_keys
        self.databases[self.databases.index(database)] = reopened
        self._finalize_database(reopened)

    def _finalize_database(self, database: JournalDatabase) -> None:
        """Build the remaining messages of a database that gets no more records."""
        try:
            if database.is_writable:
                with database.transaction(durable=True):
                    finalize_journal(database)
            else:
                build_all_messages(database)  # in memory, identical to those later built on disk
        except sqlite3.DatabaseError as error:
            self.handle_read_error(database, error)

    def _make_space_for(self, database: JournalDatabase) -> bool:
        return self._free_disk_space() or _try_eviction(database)

    def _free_disk_space(self) -> bool:
        """Delete an audio file, or else the reserve. Return whether either was possible."""
        if self._delete_audio_file():
            return True
        try:
            self._reserve_path.unlink()
        except OSError:
            return False
        return True

    def _get_free_bytes(self) -> int:
        return get_free_bytes(self._directory) or 0


def _has_unsaved_acks(database: JournalDatabase) -> bool:
    return database.acked_keys != database.get_metadata(ACKED_KEY, dict[str, int])


def _try_eviction(database: JournalDatabase, include_unsent: bool = False) -> bool:
    try:
        with database.transaction():
            return evict_oldest_messages(database, include_unsent)
    except sqlite3.DatabaseError:
        return False
