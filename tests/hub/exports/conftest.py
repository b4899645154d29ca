"""Fixtures for the tests of the hub's exports."""

import pytest

from tests.support.sqlite_hub import create_sqlite_harness


@pytest.fixture
def sqlite_harness(tmp_path_factory):
    """Like `harness`, but on SQLite only."""
    harness = create_sqlite_harness(tmp_path_factory)
    yield harness
    harness.engine.dispose()
