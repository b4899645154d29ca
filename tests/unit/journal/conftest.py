"""Fixtures for the journal's tests."""

import shutil
from typing import NamedTuple

import pytest

from arud.cli.main import main
from arud.unit.journal import database_set
from tests.support.journals import create_two_boot_state, parse_csv


class ExportResult(NamedTuple):
    exit_status: int
    rows: list[dict[str, str]]
    stderr: str


@pytest.fixture(autouse=True)
def small_reserve(monkeypatch):
    """Shrinks the reserve file, so that copying a state directory is fast."""
    monkeypatch.setattr(database_set, "RESERVE_BYTES", 10)


@pytest.fixture(scope="session")
def two_boot_template(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database_set, "RESERVE_BYTES", 10)
        return create_two_boot_state(tmp_path_factory.mktemp("two-boots"))


@pytest.fixture
def two_boot_state(two_boot_template, tmp_path):
    """A private copy of the state directory that `create_two_boot_state` writes."""
    return shutil.copytree(two_boot_template, tmp_path / "two-boots")


@pytest.fixture
def run_export(capsys):
    """A function that runs `arud export` in this process."""

    def run_export(state_dir, *options):
        capsys.readouterr()
        exit_status = main(["export", str(state_dir), *options])
        output = capsys.readouterr()
        return ExportResult(exit_status, parse_csv(output.out), output.err)

    return run_export
