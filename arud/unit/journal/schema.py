"""The tables of a journal database, as ordered migrations.

`PRAGMA user_version` is the number of migrations that have been applied. To store a new field,
append a migration here and convert the field in `serializer.py`. Add a column only at the end of
its table, with a default: read-only access to older formats and recovery both depend on that.

A database holds one journal for each boot. The rows of journal number n have keys from
n * 2**32 + 1, so keys are ordered across the database, and the low 32 bits of a key are a
message's `seq` or a call's number.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from typing import NamedTuple

MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    CREATE TABLE settings (id TEXT PRIMARY KEY, provenance TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE spans (
        id INTEGER PRIMARY KEY, boot TEXT, mono_s REAL, utc_s REAL, trust INTEGER, settings TEXT,
        duration_s REAL, gap TEXT, faults TEXT, energy REAL, tags TEXT);
    CREATE TABLE peaks (
        id INTEGER PRIMARY KEY, boot TEXT, mono_s REAL, utc_s REAL, trust INTEGER, settings TEXT,
        confidence REAL, logit REAL, band TEXT, freq_hz INTEGER, taxon TEXT, taxon_confidence REAL,
        is_call INTEGER, is_ignored INTEGER, is_test INTEGER, clip TEXT);
    CREATE TABLE undigested (
        hour_s INTEGER, trust INTEGER, PRIMARY KEY (hour_s, trust)) WITHOUT ROWID;
    CREATE TABLE messages (seq INTEGER PRIMARY KEY, kind TEXT, utc_s REAL, payload BLOB);
    CREATE INDEX spans_by_time ON spans (utc_s);
    CREATE INDEX peaks_by_time ON peaks (utc_s);
    CREATE INDEX pending_spans ON spans (id) WHERE trust = 0;
    CREATE INDEX pending_peaks ON peaks (id) WHERE trust = 0;
    CREATE INDEX digests ON messages (seq) WHERE kind = 'digest'
    """,
    """
    CREATE TABLE journals (
        number INTEGER PRIMARY KEY, id TEXT, newest_seq INTEGER, clips_sent INTEGER);
    CREATE TABLE clips (id INTEGER PRIMARY KEY, call TEXT, weight REAL, reason TEXT);
    ALTER TABLE peaks ADD first_confidence REAL;
    ALTER TABLE peaks ADD stages INTEGER DEFAULT 1;
    ALTER TABLE peaks ADD guesses TEXT;
    ALTER TABLE peaks ADD no_clip TEXT DEFAULT 'unknown';
    ALTER TABLE peaks ADD clip_weight REAL DEFAULT 1;
    ALTER TABLE spans ADD floor_s REAL DEFAULT 0;
    ALTER TABLE spans ADD low_floor_db_s REAL DEFAULT 0;
    ALTER TABLE spans ADD high_floor_db_s REAL DEFAULT 0;
    ALTER TABLE messages ADD crc INTEGER
    """,
    """
    ALTER TABLE peaks ADD level_dbfs INTEGER;
    ALTER TABLE peaks ADD rarity TEXT;
    ALTER TABLE spans ADD measurements TEXT DEFAULT '';
    ALTER TABLE spans ADD dropout_s REAL DEFAULT 0
    """,
)
FORMAT_VERSION = len(MIGRATIONS)
PAGE_SIZE_BYTES = 1024  # commits are tiny, and each rewrites every page that it touches
KEYS_PER_JOURNAL = 2**32
MAX_KEY = 2**62

# Building messages updates these tables, so an overlay copies them into memory.
_COPIED_TABLES = ("meta", "undigested", "journals")


class Column(NamedTuple):
    """A column of a table."""

    name: str
    sql_type: str
    default_sql: str


def apply_migrations(connection: sqlite3.Connection) -> None:
    """Upgrade a database to `FORMAT_VERSION`, within the caller's transaction.

    A column that has been dropped by hand is added again; it does not count as corruption.
    """
    [version] = connection.execute("PRAGMA user_version").fetchone()
    _execute_migrations(connection, MIGRATIONS[version:])
    for table, columns in get_table_columns().items():
        existing_names = {column.name for column in _read_columns(connection, table)}
        for column in columns:
            if column.name not in existing_names:
                connection.execute(
                    f"ALTER TABLE {table} ADD {column.name} {column.sql_type}"
                    f" DEFAULT {column.default_sql}"
                )
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def create_overlay(connection: sqlite3.Connection) -> None:
    """Present a read-only database in the current format, and let messages be built in memory.

    Temporary tables and views shadow the database's own tables of the same name.
    """
    connection.execute("PRAGMA temp_store = MEMORY")
    for table, columns in get_table_columns().items():
        names = [column.name for column in columns]
        existing_names = {column.name for column in _read_columns(connection, table)}
        select_sql = _build_select_with_defaults(table, columns, existing_names)
        if not existing_names:
            _create_temporary_table(connection, table, names)
        elif table in _COPIED_TABLES:
            _create_temporary_table(connection, table, names)
            connection.execute(f"INSERT INTO temp.{table} {select_sql}")
        elif table == "messages":
            _create_messages_overlay(connection, names, select_sql)
        elif existing_names != set(names):
            connection.execute(f"CREATE TEMP VIEW {table} AS {select_sql}")


@cache
def get_table_columns(version: int = FORMAT_VERSION) -> dict[str, list[Column]]:
    """Return the columns of each table in format `version`, by table name."""
    with closing(sqlite3.connect(":memory:")) as connection:
        _execute_migrations(connection, MIGRATIONS[:version])
        return {table: _read_columns(connection, table) for table in list_tables(connection)}


def list_tables(connection: sqlite3.Connection) -> list[str]:
    """Return the names of a database's tables."""
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return [name for (name,) in rows]


def _execute_migrations(connection: sqlite3.Connection, migrations: Sequence[str]) -> None:
    for migration in migrations:
        for statement in migration.split(";"):  # `executescript` would commit
            connection.execute(statement)


def _read_columns(connection: sqlite3.Connection, table: str) -> list[Column]:
    rows = connection.execute(f"PRAGMA main.table_info({table})")
    return [
        Column(name=name, sql_type=sql_type, default_sql=default_sql or "NULL")
        for _, name, sql_type, _, default_sql, _ in rows
    ]


def _build_select_with_defaults(table: str, columns: list[Column], existing_names: set[str]) -> str:
    expressions = []
    for column in columns:
        if column.name in existing_names:
            expressions.append(column.name)
        else:
            expressions.append(f"{column.default_sql} AS {column.name}")
    return f"SELECT {', '.join(expressions)} FROM main.{table}"


def _create_temporary_table(connection: sqlite3.Connection, table: str, names: list[str]) -> None:
    definitions = list(names)
    if table == "meta":
        definitions[0] += " PRIMARY KEY"  # for the upsert in `set_metadata`
    connection.execute(f"CREATE TEMP TABLE {table} ({', '.join(definitions)})")


def _create_messages_overlay(
    connection: sqlite3.Connection, names: list[str], select_sql: str
) -> None:
    """Redirect inserts into `messages` to a temporary table, without copying the stored rows."""
    other_columns = ", ".join(names[1:])
    new_values = ", ".join(f"new.{name}" for name in names)
    connection.execute(f"CREATE TEMP TABLE new_messages (seq INTEGER PRIMARY KEY, {other_columns})")
    connection.execute(
        f"CREATE TEMP VIEW messages AS {select_sql} UNION ALL SELECT * FROM new_messages"
    )
    connection.execute(
        "CREATE TEMP TRIGGER redirect_insert INSTEAD OF INSERT ON messages BEGIN"
        f" INSERT INTO new_messages VALUES ({new_values}); END"
    )
