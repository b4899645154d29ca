"""File permissions, redaction of passwords, and snapshot isolation."""

import os
import stat

import pytest
from sqlalchemy import event

from arud.cli.main import main
from arud.hub.database import open_database
from arud.hub.db.backup import create_backup, restore_backup
from tests.support.hub_harness import NIGHT_S, SimulatedUnit


@pytest.fixture(autouse=True)
def default_umask():
    original_umask = os.umask(0o022)
    yield
    os.umask(original_umask)


def get_file_modes(directory):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in directory.glob("*.db*")}


def test_creates_private_database_and_wal_files(tmp_path):
    engine = open_database(str(tmp_path / "hub.db"))
    assert get_file_modes(tmp_path) == {"hub.db": 0o600, "hub.db-wal": 0o600, "hub.db-shm": 0o600}
    engine.dispose()


@pytest.mark.parametrize(("mode", "expected_mode"), [(0o644, 0o600), (0o660, 0o660)], ids=oct)
def test_restricts_only_world_readable_database(tmp_path, mode, expected_mode):
    path = tmp_path / "hub.db"
    open_database(str(path)).dispose()
    path.chmod(mode)
    engine = open_database(str(path))
    assert set(get_file_modes(tmp_path).values()) == {expected_mode}
    engine.dispose()


@pytest.mark.slow
def test_creates_private_backup_and_restored_database(database, tmp_path):
    open_database(database).dispose()
    create_backup(database, tmp_path / "backup.db")
    restore_backup(tmp_path / "backup.db", str(tmp_path / "restored.db"))
    modes = get_file_modes(tmp_path)
    assert (modes["backup.db"], modes["restored.db"]) == (0o600, 0o600)


@pytest.mark.parametrize("action", [["user", "list"], ["backup", "backup.db"]])
@pytest.mark.parametrize(
    ("address", "expected_text"),
    [
        ("postgresql://ann:s3cret@127.0.0.1:1/arud", "ann:***@127.0.0.1:1/arud"),
        ("postgresql://ann@127.0.0.1:1/arud?password=s3cret", "ann@127.0.0.1:1/arud"),
        ("postgresql://127.0.0.1:1/arud?sslpassword=s3cret", "127.0.0.1:1/arud"),
        ("postgresql://ann:a@s3cret@127.0.0.1:1/arud", "%40"),
        ("postgresql://ann:a@b/s3cret@127.0.0.1:1/arud", "%40"),
        ("postgresql://127.0.0.1:1/arud?password=a@s3cret", "%40"),
        ("postgresql:/ann:s3cret@127.0.0.1:1/arud", "expected postgresql://"),
        ("host=127.0.0.1 port=1 password=s3cret", "expected postgresql://"),
    ],
)
def test_reports_invalid_address_without_password(
    address, expected_text, action, capsys, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    assert main(["hub", "--database", address, *action]) == 1
    output = "".join(capsys.readouterr())
    assert expected_text in output
    assert "s3cret" not in output


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/api/detections.csv", "/api/counts.csv", "/season", "/review"])
def test_request_succeeds_while_new_sites_are_committed(harness, path):
    commit_count = 0
    is_committing = False

    def commit_new_site(connection, cursor, statement, *_):
        nonlocal commit_count, is_committing
        if is_committing or "FROM sites" not in statement:  # the commit reads `sites` too
            return
        is_committing = True
        unit = SimulatedUnit(f"unit-{commit_count}", latitude=10 + commit_count)
        harness.ingest(unit.build_detections(NIGHT_S))
        commit_count += 1
        is_committing = False

    event.listen(harness.engine, "after_cursor_execute", commit_new_site)
    response = harness.web.get(path, buffered=True)
    event.remove(harness.engine, "after_cursor_execute", commit_new_site)

    assert commit_count > 0
    assert response.status_code == 200
