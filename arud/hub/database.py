"""Opens the hub's database, migrated and ready for use."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, select

from arud.hub.db.engine import create_database_engine, migrate_database
from arud.hub.db.labels import register_stored_names
from arud.hub.db.tables import counters


def open_database(address: str, must_exist: bool = False) -> Engine:
    """Connect to `address`, migrate the schema, and rebuild derived rows if a migration needs it.

    Args:
        address: A database URL, or the path of an SQLite file.
        must_exist: Whether a missing SQLite file is an error. By default it is created.
    """
    engine = create_database_engine(address, must_exist)
    migrate_database(engine)
    with engine.connect() as connection:
        rebuild_request = connection.execute(select(counters).filter_by(name="rebuild")).first()
        register_stored_names(connection)
    if rebuild_request:
        # At module level, this import would slow the start of every command.
        from arud.hub.ingest.rebuild import rebuild_derived_rows

        rebuild_derived_rows(engine)
    return engine


@contextmanager
def open_transaction(address: str, must_exist: bool = True) -> Iterator[Connection]:
    """Open the database for one transaction, and close it afterwards."""
    engine = open_database(address, must_exist)
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()
