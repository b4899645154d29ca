"""Fixtures for the tests of the hub."""

import pytest
from flask import Flask
from jinja2 import StrictUndefined

from tests.support.sqlite_hub import create_sqlite_harness


@pytest.fixture
def sqlite_harness(tmp_path_factory):
    """Like `harness`, but on SQLite only."""
    harness = create_sqlite_harness(tmp_path_factory)
    yield harness
    harness.engine.dispose()


@pytest.fixture(autouse=True)
def strict_templates(monkeypatch):
    """An undefined template variable raises an error, instead of rendering as empty."""
    monkeypatch.setattr(Flask, "jinja_options", {"undefined": StrictUndefined})
