"""After any corruption the unit starts, and each call is either published or counted as lost."""

import shutil
import sqlite3

import numpy as np
import pytest

from arud.config import validate_config
from arud.errors import ArudError
from arud.unit.config.settings import Config
from arud.unit.diagnostics.runner import run_checks
from arud.unit.journal import writer
from tests.support.fake_unit import (
    extract_released_state,
    read_journal_calls,
    read_journal_messages,
)
from tests.support.journals import DATABASE_NAME, count_digest_calls, execute_sql, run_next_boot

SECTOR_BYTES = 512
RELEASED_CALL_COUNT = 79
CORRUPT_THREE_PENDING_CALLS = "UPDATE peaks SET band = 'nonsense' WHERE trust = 0 AND id % 2"


def overwrite_sector(path, offset, sector=bytes(SECTOR_BYTES)):
    content = path.read_bytes()
    path.write_bytes(content[:offset] + sector + content[offset + SECTOR_BYTES :])


def run_journal_check(state_dir):
    config = validate_config(Config, {"state_dir": state_dir}, "test")
    [finding] = run_checks(config, ["journal"])
    return finding


@pytest.mark.slow
def test_accounts_for_every_call_with_any_sector_corrupt(two_boot_state, tmp_path):
    intact_copy = shutil.copytree(two_boot_state, tmp_path / "intact")
    expected_ids = set(run_next_boot(intact_copy).call_ids)
    ids_in_messages = {call["id"] for call in read_journal_calls(two_boot_state)}
    assert len(expected_ids) == 18
    assert len(ids_in_messages) == 12

    rng = np.random.default_rng(0)
    total_lost_count = 0
    for offset in range(0, (two_boot_state / DATABASE_NAME).stat().st_size, SECTOR_BYTES):
        sectors = [bytes(SECTOR_BYTES)]
        if rng.random() < 0.25:
            sectors.append(rng.bytes(SECTOR_BYTES))
        for index, sector in enumerate(sectors):
            state_dir = shutil.copytree(two_boot_state, tmp_path / f"{offset}-{index}")
            overwrite_sector(state_dir / DATABASE_NAME, offset, sector)

            boot = run_next_boot(state_dir)

            call_ids = boot.call_ids
            lost_count = boot.status.lost.calls if boot.status.lost else 0
            message_ids = {(message["journal"], message["seq"]) for message in boot.messages}
            assert len(call_ids) == len(set(call_ids)) == len(expected_ids) - lost_count, offset
            assert ids_in_messages <= set(call_ids) <= expected_ids, offset
            assert len(message_ids) == len(boot.messages), offset
            assert count_digest_calls(boot.messages) <= len(call_ids), offset
            total_lost_count += lost_count
    assert total_lost_count > 0


@pytest.mark.slow
def test_recovers_commits_after_corrupt_wal_sector(tmp_path):
    original = extract_released_state(tmp_path)
    (original / "reserve").write_bytes(b"")
    wal_name = f"{DATABASE_NAME}-wal"
    # Corruption in the last frames cannot be told from a write that a power cut interrupted.
    end_offset = (original / wal_name).stat().st_size - 20 * SECTOR_BYTES
    for offset in range(0, end_offset, 7 * SECTOR_BYTES):
        state_dir = shutil.copytree(original, tmp_path / str(offset))
        overwrite_sector(state_dir / wal_name, offset)
        assert len(set(run_next_boot(state_dir).call_ids)) == RELEASED_CALL_COUNT, offset


def test_export_prints_surviving_calls_and_reports_loss(two_boot_state, run_export):
    execute_sql(two_boot_state, CORRUPT_THREE_PENDING_CALLS)

    result = run_export(two_boot_state)

    assert result.exit_status == 1
    assert "3 calls were lost" in result.stderr
    assert len(result.rows) == 15


def test_loss_stays_reported_after_quarantined_file_is_deleted(two_boot_state):
    execute_sql(two_boot_state, CORRUPT_THREE_PENDING_CALLS)
    assert run_next_boot(two_boot_state).status.lost.calls == 3
    assert "3 calls were lost" in run_next_boot(two_boot_state).status.problems["journal"]

    (two_boot_state / f"{DATABASE_NAME}.corrupt").unlink()

    status = run_next_boot(two_boot_state).status
    assert status.lost.calls == 3
    assert status.problems == {}


def test_export_continues_after_unreadable_first_database(two_boot_state, run_export):
    execute_sql(two_boot_state, CORRUPT_THREE_PENDING_CALLS)
    for _ in range(3):  # each boot records one call, in a second database
        run_next_boot(two_boot_state)
    (two_boot_state / DATABASE_NAME).write_bytes(b"")

    result = run_export(two_boot_state)

    assert "calls may have been lost" in result.stderr
    assert len(result.rows) == 3


def test_recovers_database_quarantined_by_first_release(tmp_path, run_export):
    state_dir = extract_released_state(tmp_path)
    path = state_dir / DATABASE_NAME
    overwrite_sector(path, offset=0)
    path.rename(f"{path}.corrupt")
    (state_dir / f"{DATABASE_NAME}-wal").rename(f"{path}.corrupt-wal")

    exported_ids = [row["id"] for row in run_export(state_dir).rows]

    assert len(exported_ids) == RELEASED_CALL_COUNT
    assert sorted(run_next_boot(state_dir).call_ids) == sorted(exported_ids)


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE peaks DROP COLUMN taxon_confidence",
        "ALTER TABLE spans DROP COLUMN tags",
        "UPDATE settings SET provenance = json_remove(provenance, '$.tagger', '$.thresholds')",
        "UPDATE settings SET provenance = 'x'",
        *(
            f"REPLACE INTO meta VALUES ('{key}', '{value}')"
            for key in ("context", "tuning", "site", "sent_bytes", "clip_upload", "clip_choice")
            for value in ("{oops", '{"values": 3, "waiting": [[]]}')
        ),
    ],
)
def test_tolerates_missing_column_or_invalid_metadata(two_boot_state, statement):
    execute_sql(two_boot_state, statement)

    boot = run_next_boot(two_boot_state)

    assert len(boot.call_ids) == 18
    assert boot.status.problems == {}
    assert boot.status.lost is None


def test_invalid_sql_raises_without_quarantine(two_boot_state, monkeypatch):
    monkeypatch.setattr(writer, "append_records", lambda database, *_: database.execute("SELEKT 1"))

    with pytest.raises(sqlite3.OperationalError):
        run_next_boot(two_boot_state)

    assert len(read_journal_messages(two_boot_state, "detections")) >= 12
    assert [path.name for path in two_boot_state.glob("*.db")] == [DATABASE_NAME]
    assert not list(two_boot_state.glob("*.corrupt"))


def test_rejects_newer_format_without_changing_it(two_boot_state):
    execute_sql(two_boot_state, "PRAGMA user_version = 99")
    content = (two_boot_state / DATABASE_NAME).read_bytes()

    with pytest.raises(ArudError, match="from a newer arud"):
        run_next_boot(two_boot_state)

    assert (two_boot_state / DATABASE_NAME).read_bytes() == content


def test_check_reads_database_without_changing_it(tmp_path):
    state_dir = extract_released_state(tmp_path)
    content = (state_dir / DATABASE_NAME).read_bytes()

    finding = run_journal_check(state_dir)

    assert finding.outcome == "ok"
    assert finding.detail == "every record can be read; 85 messages wait to be sent"
    assert (state_dir / DATABASE_NAME).read_bytes() == content


@pytest.mark.parametrize(
    ("statement", "expected_outcome", "expected_text"),
    [
        ("UPDATE messages SET payload = x'00' WHERE seq = 1", "warn", "has been damaged"),
        ("PRAGMA user_version = 99", "FAIL", "from a newer arud"),
    ],
)
def test_check_reports_unusable_database(tmp_path, statement, expected_outcome, expected_text):
    state_dir = extract_released_state(tmp_path)
    execute_sql(state_dir, statement)

    finding = run_journal_check(state_dir)

    assert finding.outcome == expected_outcome
    assert expected_text in finding.detail
