"""Backup and restore, within and between SQLite and PostgreSQL."""

import pytest
from sqlalchemy import select

from arud.cli.main import main
from arud.errors import ArudError
from arud.hub.database import open_database
from arud.hub.db import tables
from arud.hub.db.backup import create_backup, restore_backup
from arud.hub.ingest.validation import InboundMessage
from tests.support.hub_harness import NIGHT_S, SimulatedUnit


def test_restores_every_row_into_empty_database_only(harness, tmp_path, postgres):
    unit = SimulatedUnit()
    harness.ingest(
        *unit.build_hour(NIGHT_S, [0.9] * 5),
        unit.build_clip(0),
        unit.build_status(),
        InboundMessage("arud/v9/a/b", b"?"),
    )
    backup_path = tmp_path / "backup.db"
    create_backup(harness.database, backup_path)
    address = postgres.create_database()
    restore_backup(backup_path, address)

    restored_engine = open_database(address)
    with harness.engine.connect() as original, restored_engine.connect() as restored:
        for table in tables.metadata.sorted_tables:
            expected_rows = set(original.execute(select(table)))
            if table is tables.signing_keys:
                expected_rows = set()
            assert set(restored.execute(select(table))) == expected_rows
    restored_engine.dispose()
    with pytest.raises(ArudError, match="not empty"):
        restore_backup(backup_path, address)


def test_refuses_to_overwrite_existing_file(first_release_directory, tmp_path):
    backup_path = tmp_path / "backup.db"
    backup_path.write_text("earlier backup")
    with pytest.raises(ArudError, match="exists already"):
        create_backup(str(first_release_directory / "hub.db"), backup_path)
    assert backup_path.read_text() == "earlier backup"


@pytest.mark.parametrize("size_bytes", [0, 50, 40_000])
def test_rejects_truncated_backup(first_release_directory, tmp_path, size_bytes, capsys):
    content = (first_release_directory / "hub.db").read_bytes()[:size_bytes]
    backup_path = tmp_path / "truncated.db"
    backup_path.write_bytes(content)
    assert main(["hub", "restore", str(backup_path), "--database", f"{tmp_path}/new.db"]) == 1
    assert "truncated.db" in capsys.readouterr().err
    assert backup_path.read_bytes() == content
    assert not (tmp_path / "new.db").exists()
