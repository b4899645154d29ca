"""The in-memory fallback for a disk that cannot be written."""

import errno
import os

import pytest

from arud.unit.journal import database
from tests.support.fake_unit import TRUE_START_S, FakeAudioSource

MAX_MEMORY_BYTES = 140_000


@pytest.mark.slow
def test_memory_database_is_bounded_and_keeps_digests(night, monkeypatch, tmp_path):
    observed = {}

    def raise_read_only_error(self, path):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def inspect_daemon(source):
        current = source.daemon.store.current_database
        observed["loss"] = source.daemon.reporter.build_status().lost
        observed["size_bytes"] = current.get_size_bytes()
        sql = "SELECT count(*) FROM messages WHERE kind = 'digest'"
        observed["digest_count"] = current.fetch_value(sql)

    monkeypatch.setattr(database, "_MAX_MEMORY_BYTES", MAX_MEMORY_BYTES)
    monkeypatch.setattr(database.JournalDatabase, "save_as", raise_read_only_error)

    source = FakeAudioSource(night, 1200, {1199: inspect_daemon}, start_s=TRUE_START_S + 2900)
    source.run_daemon(tmp_path)

    assert observed["size_bytes"] <= MAX_MEMORY_BYTES
    assert observed["digest_count"] == 1
    assert observed["loss"].calls > 0
