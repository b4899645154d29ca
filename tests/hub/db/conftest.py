"""The files that the hub of release 0.1.0 stored and exported."""

import tarfile

import pytest

from tests.support.paths import RELEASED_DIRECTORY


@pytest.fixture
def first_release_directory(tmp_path):
    with tarfile.open(RELEASED_DIRECTORY / "hub.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"
