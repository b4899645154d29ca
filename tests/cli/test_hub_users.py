"""`arud hub user`."""

import io

import pytest
from sqlalchemy import select

from arud.hub.db import tables
from tests.support.hub_harness import HubHarness
from tests.support.users import ACCOUNT_PASSWORD, is_authenticated, log_in

NEW_PASSWORD = "sparrows at daybreak"
WINDOWS_PASSWORD_LINE = f"\ufeff{ACCOUNT_PASSWORD}\r\n"


@pytest.mark.slow
def test_manages_accounts_and_backup_preserves_them(harness, monkeypatch, tmp_path, capsys):
    def run_user_command(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        harness.run_command("user", *arguments)
        return "".join(capsys.readouterr())

    output = run_user_command("add", "Bea", "--role", "Reviewer", stdin=WINDOWS_PASSWORD_LINE)
    assert "without an owner" in output
    assert "12 to 200" in run_user_command("add", "Ann")
    assert "Added Ann as owner" in run_user_command("add", "Ann", stdin=WINDOWS_PASSWORD_LINE)
    assert "Added Bea as reader" in run_user_command("add", "Bea", stdin=WINDOWS_PASSWORD_LINE)
    assert "now a reviewer" in run_user_command("role", "bea", "reviewer")
    assert "did you mean Bea" in run_user_command("password", "Beat")
    assert "signed out" in run_user_command("password", "Bea", stdin=NEW_PASSWORD)
    assert log_in(harness.web, "Bea", NEW_PASSWORD).status_code == 303
    assert run_user_command("list").splitlines()[1].split() == ["Ann", "owner", "never"]

    harness.run_command("backup", tmp_path / "copy.db")
    restored_harness = HubHarness(str(tmp_path / "restored.db"))
    assert not restored_harness.run_command("restore", tmp_path / "copy.db")
    assert not is_authenticated(restored_harness.web)
    assert log_in(restored_harness.web, "Ann").status_code == 303
    with restored_harness.engine.connect() as db:
        assert list(db.scalars(select(tables.login_sessions.c.person))) == ["ann"]
    restored_harness.engine.dispose()

    run_user_command("remove", "Bea")
    assert "--open-hub" in run_user_command("remove", "Ann")
    assert not is_authenticated(harness.web)
    assert "removed" in run_user_command("remove", "Ann", "--open-hub")
    assert is_authenticated(harness.web)
