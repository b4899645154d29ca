"""Everything that a unit of arud 0.1.0 stored and published can still be read."""

import json

import pytest

from arud.domain.time import DAY_S
from arud.protocol.messages import MESSAGE_TYPES
from arud.unit.config.settings import load_config
from arud.unit.journal.reader import iter_journal_readers
from tests.support.fake_unit import TRUE_START_S, extract_released_state, run_stub_unit
from tests.support.journals import DATABASE_NAME, parse_csv, read_all_messages
from tests.support.paths import RELEASED_DIRECTORY


@pytest.mark.parametrize("kind", MESSAGE_TYPES)
def test_message_round_trips_with_every_value(kind):
    payload = (RELEASED_DIRECTORY / f"messages/{kind}.json").read_bytes()

    message = MESSAGE_TYPES[kind].model_validate_json(payload)

    assert json.loads(message.model_dump_json(exclude_unset=True)) == json.loads(payload)


def test_loads_config_files():
    assert load_config(RELEASED_DIRECTORY / "arud.yaml").schedule.listen == "always"
    config = load_config(RELEASED_DIRECTORY / "every-key.yaml")
    assert config.detector.low_threshold == 0.8
    assert config.mqtt.monthly_cap_mb == 100


def test_export_matches_release_and_changes_no_file(tmp_path, run_export):
    expected_rows = parse_csv((RELEASED_DIRECTORY / "state-calls.csv").read_text())
    state_dir = extract_released_state(tmp_path)
    paths = [state_dir / DATABASE_NAME, state_dir / f"{DATABASE_NAME}-wal"]
    contents = [path.read_bytes() for path in paths]

    rows = run_export(state_dir).rows

    assert [{column: row[column] for column in expected_rows[0]} for row in rows] == expected_rows
    assert [path.read_bytes() for path in paths] == contents


def test_reader_predicts_messages_of_next_boot(tmp_path):
    state_dir = extract_released_state(tmp_path)
    predicted_messages = []
    journal_ids = []
    for reader in iter_journal_readers(state_dir, pytest.fail):
        for journal in reader.iter_journal_messages():
            journal_ids.append(journal.journal_id)
            for topic, payload in (*journal.stored_messages, *journal.provisional_messages):
                if not topic.endswith("/clip"):
                    predicted_messages.append(json.loads(payload))

    run_stub_unit(state_dir, 0, start_s=TRUE_START_S + DAY_S)

    stored_messages = sorted(read_all_messages(state_dir), key=lambda message: message["seq"])
    assert len(journal_ids) == 1
    assert predicted_messages == stored_messages
    assert predicted_messages[-1]["clock"] == "untrusted"
    assert predicted_messages[-1]["booted"].startswith("1970-01-01T00:16:40")
