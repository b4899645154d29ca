"""Read-only access to a state directory, of a running unit or on an SD card from one."""

import os
import shlex
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from arud.errors import ArudError
from arud.protocol.messages import LossCounts, build_topic
from arud.unit.clips.offline_selection import iter_clips_for_import
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.errors import is_corruption_error
from arud.unit.journal.message_builder import finalize_journal
from arud.unit.journal.messages import (
    count_unsent_messages,
    describe_loss,
    get_loss,
    iter_messages,
)
from arud.unit.journal.recovery import recover_database, validate_database
from arud.unit.journal.rows import Journal
from arud.unit.journal.state_directory import list_database_paths, list_unrecovered_paths

type TopicAndPayload = tuple[str, bytes]

_DEFAULT_STATE_SUBDIRECTORY = "var/lib/arud"  # relative to the root of an SD card


class StateDirectoryPermissionError(ArudError):
    """The files of an SD card keep their owner's uid, which means nothing on another machine."""

    def __init__(self, directory: Path) -> None:
        user = "YOU" if sys.platform == "win32" else os.geteuid()
        copy_path = f"/tmp/card-{os.getpid()}"
        super().__init__(
            f"only the unit's own user may read {directory}. Make a copy that this user can read, "
            f"and give that instead: sudo cp -r {shlex.quote(str(directory))} {copy_path} "
            f"&& sudo chown -R {user} {copy_path}"
        )


@dataclass(frozen=True)
class JournalMessages:
    """The messages of one journal, as the unit would publish them.

    Attributes:
        stored_messages: The messages that the unit has built, followed by the journal's clips.
        provisional_messages: Those that it has yet to build, as it would after a reboot.
    """

    journal_id: str
    stored_messages: Iterator[TopicAndPayload]
    provisional_messages: list[TopicAndPayload]


@dataclass(frozen=True)
class JournalReader:
    """A database file that is open read-only, or a temporary recovered copy of a corrupt one."""

    path: Path
    database: JournalDatabase

    @property
    def unit(self) -> str:
        """The name of the unit that wrote the file."""
        return self.database.unit

    @property
    def loss(self) -> LossCounts | None:
        """The calls and messages that the file has permanently lost, if any."""
        return get_loss(self.database)

    @property
    def is_corrupt(self) -> bool:
        """Whether `database` is a recovered copy of the file."""
        return self.database.path != self.path

    def simulate_upgrade(self) -> int:
        """Upgrade and finalize a copy, as a start would. Return the number of unsent messages."""
        try:
            with closing(self.database.create_temporary_copy()) as copy, copy.transaction():
                finalize_journal(copy)
                return count_unsent_messages(copy)
        except sqlite3.DatabaseError as error:
            raise ArudError(f"{self.path} cannot be brought up to date: {error}") from None

    def iter_journal_messages(self) -> Iterator[JournalMessages]:
        """Yield the messages of each journal, oldest first. Consume them while iterating."""
        with closing(self.database.create_temporary_copy()) as copy:
            journals = copy.list_journals()
            with copy.transaction():
                finalize_journal(copy)
            for journal in journals:
                first_new_key = journal.base_key + journal.newest_seq + 1
                provisional_messages = [
                    (build_topic(self.unit, message.kind), message.payload)
                    for message in iter_messages(copy, (first_new_key, journal.last_key))
                ]
                yield JournalMessages(
                    journal_id=journal.id,
                    stored_messages=self._iter_stored_messages(copy, journal),
                    provisional_messages=provisional_messages,
                )

    def _iter_stored_messages(
        self, database: JournalDatabase, journal: Journal
    ) -> Iterator[TopicAndPayload]:
        key_range = (journal.base_key, journal.base_key + journal.newest_seq)
        for message in iter_messages(database, key_range):
            yield build_topic(self.unit, message.kind), message.payload
        for clip in iter_clips_for_import(database, journal, self.path.parent):
            yield build_topic(self.unit, "clip"), clip.encode()


def find_database_paths(state_directory: Path) -> list[Path]:
    """Return the databases to read, oldest first. `state_directory` may be an SD card's root.

    Raises:
        ArudError: There are none, or this user may not list the directory.
    """
    for directory in (state_directory, state_directory / _DEFAULT_STATE_SUBDIRECTORY):
        try:
            os.scandir(directory).close()  # `glob` would hide a permission error
        except PermissionError:
            raise StateDirectoryPermissionError(directory) from None
        except OSError:
            continue
        paths = list_database_paths(directory) + list_unrecovered_paths(directory)
        if paths:
            return sorted(paths)
    raise ArudError(f"{state_directory} holds no journal (journal-0001.db)")


def iter_journal_readers(
    state_directory: Path, on_problem: Callable[[str], None], exit_stack: ExitStack | None = None
) -> Iterator[JournalReader]:
    """Yield a reader for each database of a state directory, oldest first.

    Args:
        on_problem: Called with a message for each file that has lost calls or cannot be read.
            Such a file does not stop the iteration.
        exit_stack: Keeps the readers open until it is closed. Without it, each is closed when the
            next is requested.
    """
    for path in find_database_paths(state_directory):
        try:
            with ExitStack() as local_stack:
                stack = exit_stack or local_stack
                database = stack.enter_context(_open_or_recover(path, on_problem))
                yield JournalReader(path=path, database=database)
        except ArudError as error:
            on_problem(str(error))
        except PermissionError:
            on_problem(str(StateDirectoryPermissionError(path.parent)))
        except (OSError, sqlite3.DatabaseError) as error:
            on_problem(f"{path} cannot be read: {error}")


@contextmanager
def _open_or_recover(path: Path, on_problem: Callable[[str], None]) -> Iterator[JournalDatabase]:
    path.open("rb").close()  # raises a specific `OSError`, where SQLite's error gives no reason
    database = _open_if_valid(path)
    if database is not None:
        with closing(database):
            yield database
        return

    with (
        tempfile.TemporaryDirectory() as directory,
        closing(JournalDatabase.create_empty(Path(directory, path.name))) as database,
    ):
        recover_database(path, database, default_unit="unknown", default_source="live")
        loss = get_loss(database)
        if loss and (loss.calls or not loss.is_exact):
            on_problem(f"{path} is damaged. The rest of it was read, but {describe_loss(loss)}")
        yield database


def _open_if_valid(path: Path) -> JournalDatabase | None:
    """Open a database read-only and validate every row. Return None if it is corrupt."""
    database = None
    try:
        database = JournalDatabase.open_read_only(path)
        validate_database(database)
    except sqlite3.DatabaseError as error:
        if database is not None:
            database.close()
        if is_corruption_error(error):
            return None
        raise
    return database
