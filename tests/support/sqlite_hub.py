"""A harness for tests of the hub whose result does not depend on the database backend."""

import shutil

from arud.hub.database import open_database
from tests.support.hub_harness import HubHarness


def create_sqlite_harness(tmp_path_factory):
    """Return a harness on a new, empty SQLite database. The caller disposes of its engine."""
    # The migrations take longer than most tests, so they run once, on a template.
    template_path = tmp_path_factory.getbasetemp() / "hub-template.db"
    if not template_path.exists():
        open_database(str(template_path)).dispose()
    path = tmp_path_factory.mktemp("hub") / "hub.db"
    shutil.copy(template_path, path)
    return HubHarness(str(path))
