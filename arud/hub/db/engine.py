"""Connections to the hub's SQLite or PostgreSQL database, and schema migration."""

import re
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from arud.errors import ArudError
from arud.hub.db.statements import MIGRATION_LOCK, acquire_advisory_lock

LATEST_REVISION = "3"  # the head of `migrations/versions`
PRIVATE_MODE = 0o600  # a database holds password hashes, session keys and clips
SQLITE_BUSY_TIMEOUT_S = 30
_BUSY_RETRY_INTERVAL_S = 0.01
_PUBLIC_QUERY_KEYS = ("host", "port", "dbname", "user")
_EXPECTED_URL_ERROR = "database: expected sqlite:///FILE or postgresql://USER@HOST/NAME"


def create_database_engine(address: str, must_exist: bool = False) -> Engine:
    """Create an engine without connecting to the database.

    Args:
        address: A database URL, or the path of an SQLite file.
        must_exist: Whether a missing SQLite file is an error.

    Raises:
        ArudError: If `address` is malformed or unsupported, or a required file is missing.
    """
    url = _parse_address(address)
    backend = url.get_backend_name()
    if backend in ("postgresql", "postgres"):
        return create_engine(url.set(drivername="postgresql+psycopg"), pool_pre_ping=True)
    if backend != "sqlite" or not url.database or url.database == ":memory:":
        raise ArudError(_EXPECTED_URL_ERROR)
    if must_exist and not Path(url.database).exists():
        raise ArudError(f"there is no database {url.database}; give --database or -c")
    engine = create_engine(url, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_S})
    path = Path(url.database).resolve()
    event.listen(engine, "do_connect", lambda *_: _restrict_permissions(path), once=True)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def format_database_url(engine: Engine) -> str:
    """Return the engine's URL for a message, without any part that can hold a secret."""
    query = {key: value for key, value in engine.url.query.items() if key in _PUBLIC_QUERY_KEYS}
    return engine.url.set(query=query).render_as_string(hide_password=True)


def _parse_address(address: str) -> URL:
    if "://" not in address:
        address = f"sqlite:///{address}"
    try:
        url = make_url(address)
    except ArgumentError, ValueError:
        raise ArudError(_EXPECTED_URL_ERROR) from None
    _check_password_syntax(url)
    return url


def _check_password_syntax(url: URL) -> None:
    """Reject a URL whose password would be parsed as a host or database, which errors print."""
    location = f"{url.host or ''}/{url.database or ''}"
    if url.password and ("@" in location or "password=" in url.password):
        raise ArudError("database: write each @ in the password as %40")
    if re.search(r"password\s*=|postgres(ql)?:", location):
        raise ArudError("database: expected postgresql://USER:PASSWORD@HOST/NAME")


def _restrict_permissions(path: Path) -> None:
    """Create `path` with `PRIVATE_MODE`, or set that mode if every user has access to it.

    Access that was granted to a group alone stays. SQLite gives new WAL files the mode of `path`.
    """
    with suppress(OSError):  # it exists, or SQLite will report why it cannot be created
        path.touch(PRIVATE_MODE, exist_ok=False)
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        with suppress(OSError):  # it is absent, or belongs to another user
            if file.is_file() and file.stat().st_mode & stat.S_IRWXO:
                file.chmod(PRIVATE_MODE)


def _configure_sqlite(connection: sqlite3.Connection, pool_entry: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # If two processes convert a new file to WAL at once, SQLite fails one without waiting.
    deadline_s = time.monotonic() + SQLITE_BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")  # readers never wait for the collector
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline_s:
                raise
            time.sleep(_BUSY_RETRY_INTERVAL_S)


@contextmanager
def open_snapshot(engine: Engine) -> Iterator[Connection]:
    """Yield a connection for reading, on which every statement sees the same committed data.

    By default, each statement on either database sees what was committed since the previous one,
    so a row could refer to another row that an earlier statement did not return.
    """
    with engine.connect() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        else:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection


def read_revision(engine: Engine) -> str | None:
    """Return the Alembic revision of the database, or None if it has no hub schema."""
    with engine.connect() as connection:
        if not inspect(connection).has_table("alembic_version"):
            return None
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def migrate_database(engine: Engine, revision: str = LATEST_REVISION) -> None:
    """Upgrade the schema to `revision` in one transaction, so that a failure changes nothing.

    Raises:
        ArudError: If the database cannot be opened, or has an unknown revision.
    """
    try:
        if read_revision(engine) != revision:
            _run_migrations(engine, revision)
    except DBAPIError as error:
        url = format_database_url(engine)
        raise ArudError(f"cannot open the database {url}: {error.orig}") from None


def _run_migrations(engine: Engine, revision: str) -> None:
    # Importing Alembic takes longer than most commands take to run.
    import alembic.command
    import alembic.config
    import alembic.util

    try:
        with engine.begin() as connection:
            acquire_advisory_lock(connection, MIGRATION_LOCK)  # collectors may start together
            config = alembic.config.Config(attributes={"connection": connection})
            config.set_main_option("script_location", "arud.hub.db:migrations")
            alembic.command.upgrade(config, revision)
    except alembic.util.CommandError:
        url = format_database_url(engine)
        raise ArudError(f"the database {url} is from a newer arud: upgrade arud") from None
