"""SQL statements that behave alike on SQLite and PostgreSQL, and the encoding of stored JSON."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Row, Table, case, column, text

# Identifiers of PostgreSQL advisory locks. Hubs that share a database must agree on them.
MIGRATION_LOCK = 0x61727564
SITES_LOCK = 0x61727565
USERS_LOCK = 0x61727570
COMMANDS_LOCK = 0x61727571
ENROLMENT_LOCK = 0x61727572
IMPORT_LOCK = 0x61727573

_COMPRESSION_LEVEL = 1

type RowValues = Mapping[str, object]  # by column name


def acquire_advisory_lock(connection: Connection, lock_id: int) -> None:
    """Hold `lock_id` until the transaction ends. On SQLite, that is the only write lock."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({lock_id})")
        return
    sqlite_connection: Any = connection.connection.driver_connection
    if not sqlite_connection.in_transaction:  # the driver would begin one at the first write
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def build_insert(connection: Connection, table: Table) -> Any:
    """Return an INSERT of the connection's dialect, which supports ON CONFLICT."""
    dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    return dialect.insert(table)


def insert_new_rows(
    connection: Connection, table: Table, rows: Sequence[RowValues], *returning: Column[Any]
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Insert `rows` in order, skipping those that violate a unique constraint.

    This is the fast path for large batches. Every value must be serializable as JSON.

    Returns:
        The `returning` columns of the inserted rows, or nothing if no column is given.
    """
    if not rows:
        return []
    statement = build_insert(connection, table)
    parameters = rows
    if connection.dialect.name == "postgresql":
        # psycopg takes longer to bind thousands of parameters than PostgreSQL takes to insert the
        # rows, so pass them as one JSON parameter.
        # The columns are named, since migrations may have added them in another order.
        names = ", ".join(f'"{table_column.name}"' for table_column in table.columns)
        source = text(f"SELECT {names} FROM json_populate_recordset(NULL::{table.name}, :rows)")
        source_rows = source.columns(*map(column, table.columns.keys()))
        statement = statement.from_select(table.columns, source_rows)
        parameters = [{"rows": json.dumps(rows)}]
    statement = statement.on_conflict_do_nothing()
    if not returning:
        connection.execute(statement, parameters)
        return []
    return connection.execute(statement.returning(*returning), parameters).all()


def upsert_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[RowValues],
    **updates: Callable[[Any], object],
) -> None:
    """Insert `rows`, and update the stored rows that have the same primary key.

    Args:
        updates: For each column to update, a function from the rejected row (SQL's `excluded`)
            to the new value. With no updates, the stored rows are left unchanged.
    """
    if not rows:
        return
    statement = build_insert(connection, table)
    key_columns = list(table.primary_key)
    if updates:
        values = {name: get_value(statement.excluded) for name, get_value in updates.items()}
        statement = statement.on_conflict_do_update(index_elements=key_columns, set_=values)
    else:
        statement = statement.on_conflict_do_nothing()
    # Locking rows in key order makes deadlocks between collectors rare.
    sorted_rows = sorted(rows, key=lambda row: [row[key.name] for key in key_columns])
    connection.execute(statement, sorted_rows)


def build_greatest(first: ColumnElement[int], second: ColumnElement[int]) -> ColumnElement[int]:
    """Return a portable equivalent of SQL's `GREATEST(first, second)`."""
    return case((first > second, first), else_=second)


def compress_json(document: bytes) -> bytes:
    """Compress a JSON document for storage. A digest shrinks to about a fifth."""
    return zlib.compress(document, _COMPRESSION_LEVEL)


def decompress_json(stored: bytes) -> bytes:
    """Return the JSON document that was passed to `compress_json`."""
    return zlib.decompress(stored)
