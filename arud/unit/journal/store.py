"""Thread-safe access to a unit's journals, whatever the state of the disk."""

import os
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path

from arud.protocol.messages import LossCounts
from arud.unit.journal.database import MARKER_KEY, JournalDatabase
from arud.unit.journal.database_set import DatabaseSet
from arud.unit.journal.messages import describe_loss, get_loss, sum_losses
from arud.unit.journal.rows import Journal
from arud.unit.journal.state_directory import get_fingerprint, lock_directory


class JournalStore:
    """Locks a state directory, and runs queries and transactions on its databases.

    Args:
        delete_audio_file: Deletes one audio file to free disk space, and returns whether it could.

    Attributes:
        rejected_database_ids: Databases, written under a former unit name, whose messages the
            broker rejects.
    """

    def __init__(
        self,
        state_directory: Path,
        unit: str,
        source: str,
        boot_id: str,
        delete_audio_file: Callable[[], bool],
    ) -> None:
        self.state_directory = state_directory
        self.rejected_database_ids: set[str] = set()
        self._boot_id = boot_id
        self._lock = threading.RLock()
        self._is_journal_claimed = False
        self._lock_descriptor = lock_directory(state_directory)
        self._database_set = DatabaseSet(state_directory, unit, source, delete_audio_file)
        try:
            self._database_set.open_databases()
        except BaseException:
            self.release_resources()
            raise

    @property
    def current_database(self) -> JournalDatabase:
        """The database to which records are written."""
        return self._database_set.current

    @property
    def publishable_databases(self) -> list[JournalDatabase]:
        """The databases whose messages the broker has not rejected, oldest first."""
        databases = self._database_set.databases
        return [database for database in databases if database.id not in self.rejected_database_ids]

    @property
    def is_recovering(self) -> bool:
        """Whether a corrupt database is being recovered."""
        return self._database_set.recovery.is_busy

    @property
    def disk_problem(self) -> str | None:
        """The text for the unit's status while records cannot be written to disk."""
        if self.current_database.path:
            return None
        return f"records are in memory only: {self._database_set.disk_error}"

    @property
    def corruption_problem(self) -> str | None:
        """The text for the unit's status for as long as a quarantined database exists."""
        names = self._database_set.recovery.quarantined_names
        if not names:
            return None
        outcome = "it is being read"
        if not self.is_recovering:
            outcome = describe_loss(self.get_total_loss())
        return f"the card has damaged a journal, which is set aside as {names[-1]}; {outcome}"

    def get_total_loss(self) -> LossCounts | None:
        """Return the calls and messages that all databases have permanently lost, if any."""
        losses = self.read_all(get_loss)
        if self._database_set.recovery.has_failed:
            losses.append(LossCounts(is_exact=False))
        return sum_losses(losses)

    def is_original_database(self, database: JournalDatabase) -> bool:
        """Return whether `database` is provably no copy, and was last written in this boot."""
        fingerprint = get_fingerprint(self.state_directory, self._boot_id)
        return fingerprint is not None and database.get_metadata(MARKER_KEY, str) == fingerprint

    def claim_journal(self) -> None:
        """Start fingerprinting durable commits. Call it once no copy shares the journal's id."""
        self._is_journal_claimed = True
        self.write(lambda database: None, durable=True)

    def write[Result](
        self, operation: Callable[[JournalDatabase], Result], durable: bool = False
    ) -> Result:
        """Run `operation` in a transaction on the current database, and return its result.

        After a disk error or corruption, `operation` is run again, possibly on a new database.
        """
        with self._lock:
            while True:
                database = self.current_database
                try:
                    with database.transaction(durable):
                        if durable and self._is_journal_claimed:
                            self._renew_marker(database)
                        return operation(database)
                except sqlite3.DatabaseError as error:
                    self._database_set.handle_write_error(database, error)

    def read[Result](
        self, query: Callable[[JournalDatabase], Result], database_id: str = ""
    ) -> Result | None:
        """Run `query` on the database with `database_id`, by default the current one.

        Returns None if there is no such database or it cannot be read.
        """
        with self._lock:
            database = self._find_database(database_id)
            if database is None:
                return None
            try:
                return query(database)
            except sqlite3.DatabaseError as error:
                self._database_set.handle_read_error(database, error)
                return None

    def read_all[Result](self, query: Callable[[JournalDatabase], Result | None]) -> list[Result]:
        """Run `query` on every database, oldest first, and return the results that are not None."""
        with self._lock:  # held throughout, or a database recovered meanwhile would be missed
            databases = list(self._database_set.databases)
            results = [self.read(query, database.id) for database in databases]
        return [result for result in results if result is not None]

    def read_journal[Result](
        self, journal_id: str, query: Callable[[JournalDatabase, Journal], Result | None]
    ) -> Result | None:
        """Run `query` on the journal with `journal_id`. Return None if no database has it."""

        def query_journal(database: JournalDatabase) -> Result | None:
            journal = database.find_journal(journal_id)
            if journal is None:
                return None
            return query(database, journal)

        return next(iter(self.read_all(query_journal)), None)

    def get_metadata[Value](self, key: str, value_type: type[Value]) -> Value | None:
        """Return the value from the newest database that has a valid one for `key`."""
        values = self.read_all(lambda database: database.get_metadata(key, value_type))
        return next(reversed(values), None)

    def set_metadata(self, key: str, value: object, durable: bool = False) -> None:
        """Store `value` as JSON in the current database; see `serializer.serialize_metadata`."""
        self.write(lambda database: database.set_metadata(key, value), durable)

    def acknowledge_message(self, database_id: str, kind: str, key: int) -> None:
        """Record that the broker has all messages of `kind` up to `key`. A commit saves it."""
        with self._lock:
            database = self._find_database(database_id)
            if database is not None:
                database.acked_keys[kind] = key

    def run_maintenance(self) -> None:
        """Run `DatabaseSet.run_maintenance`. Call it every few seconds."""
        with self._lock:
            self._database_set.run_maintenance()

    def close(self) -> None:
        """Save the last acknowledgements, and release all resources."""
        self.write(lambda database: None)
        self.run_maintenance()
        self.release_resources()

    def release_resources(self) -> None:
        """Close the databases and unlock the state directory, without writing."""
        with self._lock:
            for database in self._database_set.databases:
                database.close()
        descriptor, self._lock_descriptor = self._lock_descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _find_database(self, database_id: str) -> JournalDatabase | None:
        for database in reversed(self._database_set.databases):
            if not database_id or database.id == database_id:
                return database
        return None

    def _renew_marker(self, database: JournalDatabase) -> None:
        """Make every copy of the state directory that has been taken so far detectable."""
        fingerprint = get_fingerprint(self.state_directory, self._boot_id, renew=True)
        database.set_metadata(MARKER_KEY, fingerprint)
