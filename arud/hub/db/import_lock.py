"""A lock that lets one import at a time write to a database, over any number of transactions."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Engine, func, select

from arud.errors import ArudError
from arud.hub.db.statements import IMPORT_LOCK, acquire_advisory_lock

_POLL_INTERVAL_S = 0.5  # SQLite cannot be interrupted while it waits


@contextmanager
def hold_import_lock(engine: Engine, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold the lock during the block. `on_wait` is called once if another process holds it."""
    if engine.dialect.name == "postgresql":
        with engine.begin() as connection:
            if not connection.scalar(select(func.pg_try_advisory_xact_lock(IMPORT_LOCK))):
                on_wait()
                acquire_advisory_lock(connection, IMPORT_LOCK)
            yield
        return

    # The lock is a transaction on a second, empty database, which works on every system.
    path = f"{Path(str(engine.url.database)).resolve()}-import"
    try:
        lock = sqlite3.connect(path, timeout=_POLL_INTERVAL_S)
    except sqlite3.OperationalError as error:
        raise ArudError(f"cannot open the lock file {path}: {error}") from None
    with closing(lock):
        if not _try_lock(lock):
            on_wait()
            while not _try_lock(lock):
                pass
        yield


def _try_lock(lock: sqlite3.Connection) -> bool:
    try:
        lock.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
