"""Classification of SQLite errors: corruption, a full disk, or a programming error."""

import sqlite3

_PRIMARY_CODE_MASK = 0xFF


class CorruptJournalError(sqlite3.DatabaseError):
    """The database opens, but its content is invalid."""


def is_corruption_error(error: sqlite3.Error) -> bool:
    """Return whether `error` justifies quarantining the database. A faulty query never does."""
    if isinstance(error, CorruptJournalError):
        return True
    if _get_primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return True
    return "unsupported file format" in str(error)


def is_programming_error(error: sqlite3.DatabaseError) -> bool:
    """Return whether `error` is a bug, such as invalid SQL, that any database would raise."""
    is_generic = _get_primary_code(error) in (sqlite3.SQLITE_OK, sqlite3.SQLITE_ERROR)
    return is_generic and not is_corruption_error(error)


def is_disk_full_error(error: sqlite3.DatabaseError) -> bool:
    """Return whether a lack of disk space may have caused `error`."""
    return getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def _get_primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_OK) & _PRIMARY_CODE_MASK
