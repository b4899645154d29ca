"""Backup and restore. A backup is always an SQLite file, so it can move a hub between backends."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, MetaData, Result, Table, select
from sqlalchemy.exc import DBAPIError

from arud.errors import ArudError
from arud.fileio import replace_atomically
from arud.hub.db.engine import (
    PRIVATE_MODE,
    SQLITE_BUSY_TIMEOUT_S,
    create_database_engine,
    format_database_url,
    migrate_database,
    open_snapshot,
    read_revision,
)

_BATCH_ROW_COUNT = 500
# The login tables are excluded, so that a restore cannot revive a session that has since ended.
_EXCLUDED_TABLES = ("alembic_version", "sign_ins", "signing_keys", "wrong_guesses")


def create_backup(address: str, path: Path) -> None:
    """Copy the database at `address` to `path` atomically, without migrating it.

    The hub may be running.

    Raises:
        ArudError: If `path` exists or cannot be written, or the database cannot be read.
    """
    if path.exists():
        raise ArudError(f"{path} exists already; give the backup a new name")
    if not path.parent.is_dir():
        raise ArudError(f"the directory {path.parent} does not exist")
    source = create_database_engine(address, must_exist=True)
    revision = _require_revision(source, f"the database {format_database_url(source)}")
    try:
        with replace_atomically(path, durable=True) as temporary_path:
            temporary_path.touch(PRIVATE_MODE)
            _write_backup(source, revision, temporary_path)
    except sqlite3.Error as error:
        raise ArudError(f"cannot back up to {path}: {error}") from None
    except DBAPIError as error:
        raise ArudError(f"cannot back up to {path}: {error.orig}") from None
    finally:
        source.dispose()


def restore_backup(path: Path, address: str) -> None:
    """Copy the backup at `path` into the empty database at `address`.

    The backup is never modified: an older schema is migrated in a temporary copy.

    Raises:
        ArudError: If the backup is missing or damaged, or the database is not empty.
    """
    if not path.is_file():
        raise ArudError(f"there is no backup {path}")
    with tempfile.TemporaryDirectory() as directory:
        copy_path = Path(directory, "backup.db")
        for suffix in ("", "-wal"):  # a file copy of a running hub's database has both
            if Path(f"{path}{suffix}").exists():
                shutil.copyfile(f"{path}{suffix}", f"{copy_path}{suffix}")
        source = create_database_engine(str(copy_path))
        target = create_database_engine(address)
        try:
            _require_revision(source, str(path), check_integrity=True)
            migrate_database(source)
            migrate_database(target)
            _copy_tables(source, target)
        finally:
            source.dispose()
            target.dispose()


def _write_backup(source: Engine, revision: str, path: Path) -> None:
    if source.dialect.name == "sqlite":
        connection = sqlite3.connect(str(source.url.database), timeout=SQLITE_BUSY_TIMEOUT_S)
        with closing(connection):
            connection.execute("VACUUM INTO ?", [str(path)])
        return
    target = create_database_engine(str(path))
    migrate_database(target, revision)
    _copy_tables(source, target)
    target.dispose()


def _require_revision(engine: Engine, description: str, check_integrity: bool = False) -> str:
    """Return the schema revision, or raise an `ArudError` that begins with `description`."""
    try:
        revision = read_revision(engine)
        if check_integrity and not _is_intact(engine):
            raise ArudError(f"{description} is damaged")
    except DBAPIError as error:
        raise ArudError(f"{description} cannot be read: {error.orig}") from None
    if revision is None:
        raise ArudError(f"{description} is empty, or is not a hub's")
    return revision


def _is_intact(sqlite_engine: Engine) -> bool:
    with sqlite_engine.connect() as connection:
        return connection.exec_driver_sql("PRAGMA quick_check").scalar() == "ok"


def _copy_tables(source: Engine, target: Engine) -> None:
    with open_snapshot(source) as reader, target.begin() as writer:
        metadata = MetaData()
        metadata.reflect(writer, only=lambda name, _: name not in _EXCLUDED_TABLES)
        for table in metadata.sorted_tables:
            if writer.execute(select(table).limit(1)).first():
                raise ArudError("the database is not empty; restore into a new one")
            rows = reader.execute(select(table).execution_options(yield_per=_BATCH_ROW_COUNT))
            # The drivers insert millions of rows several times as fast as SQLAlchemy does.
            if writer.dialect.name == "sqlite":
                _load_into_sqlite(writer, table, rows)
            else:
                _load_into_postgresql(writer, table, rows)


def _format_insert_target(connection: Connection, table: Table) -> str:
    quote = connection.dialect.identifier_preparer.quote
    column_names = ", ".join(quote(column.name) for column in table.columns)
    return f"{quote(table.name)} ({column_names})"


def _load_into_sqlite(connection: Connection, table: Table, rows: Result[Any]) -> None:
    placeholders = ", ".join("?" * len(table.columns))
    statement = f"INSERT INTO {_format_insert_target(connection, table)} VALUES ({placeholders})"
    for batch in rows.partitions():
        connection.exec_driver_sql(statement, list(map(tuple, batch)))


def _load_into_postgresql(connection: Connection, table: Table, rows: Result[Any]) -> None:
    statement = f"COPY {_format_insert_target(connection, table)} FROM STDIN"
    cursor: Any = connection.connection.cursor()  # psycopg's, which has `copy`
    try:
        with cursor, cursor.copy(statement) as copy:
            for row in chain.from_iterable(rows.partitions()):
                copy.write_row(row)
    except connection.dialect.loaded_dbapi.Error as error:
        raise ArudError(f"the database failed: {error}") from None
    # Without statistics, the planner would choose poor plans for the first queries.
    quoted_name = connection.dialect.identifier_preparer.quote(table.name)
    connection.exec_driver_sql(f"ANALYZE {quoted_name}")
