"""What a real broker receives from a journal after corruption, reboots, eviction or an upgrade."""

from arud.domain.time import DAY_S
from arud.unit.journal import database_set, writer
from tests.support.fake_unit import (
    TRUE_START_S,
    FakeAudioSource,
    extract_released_state,
    read_journal_calls,
    read_journal_messages,
    run_stub_unit,
    select_latest_digests,
)
from tests.support.journals import (
    count_digest_calls,
    create_two_boot_state,
    execute_sql,
    parse_csv,
    read_all_messages,
)
from tests.support.paths import RELEASED_DIRECTORY
from tests.support.services import run_arud, wait_until


def test_rebuilds_corrupt_messages_from_records(tmp_path, mosquitto, subscriber):
    state_dir = create_two_boot_state(tmp_path / "state")
    execute_sql(state_dir, "UPDATE messages SET payload = zeroblob(99) WHERE seq IN (2, 9)")

    run_stub_unit(state_dir, 1, start_s=TRUE_START_S + 2 * DAY_S, mqtt={"url": mosquitto.url})

    wait_until(lambda: len({call["id"] for call in subscriber.get_calls()}) == 19)
    wait_until(lambda: count_digest_calls(subscriber.get_messages("digest")) == 19)
    subscriber.wait_until_offline()
    status = subscriber.get_messages("status")[-1]
    assert status["lost"] == {"calls": 0, "messages": 2, "is_exact": True}


def test_statuses_report_every_journal_after_offline_reboots(tmp_path, mosquitto, subscriber):
    def get_delivered_journal_ids():
        states = []
        for status in subscriber.get_messages("status"):
            states += [status, *status["earlier_journals"]]
        return {state["journal"] for state in states if state["sent_through"] == 2}

    for day in range(25):
        run_stub_unit(tmp_path, 1, start_s=TRUE_START_S + day * DAY_S)
    run_stub_unit(tmp_path, 1, start_s=TRUE_START_S + 25 * DAY_S, mqtt={"url": mosquitto.url})

    wait_until(lambda: len(get_delivered_journal_ids()) == 26)
    assert len(subscriber.get_calls()) == len(read_journal_calls(tmp_path)) == 26


def test_oversized_database_evicts_only_delivered_messages(
    tmp_path, night, mosquitto, subscriber, monkeypatch
):
    monkeypatch.setattr(database_set, "MAX_DATABASE_BYTES", 1)
    FakeAudioSource(night, 30, boot="one").run_daemon(tmp_path, mqtt={"url": mosquitto.url})
    last_sent_seq = max(message["seq"] for message in read_journal_messages(tmp_path, "digest"))

    FakeAudioSource(night, 30, start_s=TRUE_START_S + DAY_S, boot="one").run_daemon(tmp_path)

    stored_seqs = sorted(message["seq"] for message in read_all_messages(tmp_path))
    assert stored_seqs == list(range(last_sent_seq + 1, stored_seqs[-1] + 1))
    exported_rows = parse_csv(run_arud("export", tmp_path).stdout)
    assert len(exported_rows) == len(read_journal_calls(tmp_path))


def test_publishes_untrusted_records_after_clock_sync_timeout(
    tmp_path, night, night_calls, mosquitto, subscriber, monkeypatch
):
    def expire_sync_timeout(source):
        wait_until(lambda: subscriber.get_messages("status"))
        assert subscriber.get_calls() == []
        monkeypatch.setattr(writer, "CLOCK_SYNC_TIMEOUT_S", 1e-6)

    events = {
        10: expire_sync_timeout,
        20: lambda source: source.set_clock(TRUE_START_S, is_trusted=True),
    }
    source = FakeAudioSource(night, 30, events, start_s=1000, is_trusted=False)
    source.run_daemon(tmp_path, mqtt={"url": mosquitto.url})
    subscriber.wait_until_offline()

    digests = select_latest_digests(subscriber.get_messages("digest"))
    assert [(digest["clock"], digest["hour"][:4], digest["listened_s"]) for digest in digests] == [
        ("untrusted", "1970", 21),
        ("trusted", "2026", 9),
    ]
    assert count_digest_calls(digests) == len(night_calls)


def test_upgraded_unit_delivers_backlog_and_keeps_tuning(tmp_path, mosquitto, subscriber):
    released_calls = parse_csv((RELEASED_DIRECTORY / "state-calls.csv").read_text())
    state_dir = extract_released_state(tmp_path)
    backlog = read_all_messages(state_dir)

    run_stub_unit(
        state_dir,
        2,
        start_s=TRUE_START_S + DAY_S,
        mqtt={"url": mosquitto.url},
        location={"latitude": 42.48, "longitude": -76.45},
        remote={"tune": True},
    )
    subscriber.wait_until_offline()

    received = subscriber.get_messages("detections") + subscriber.get_messages("digest")
    assert all(message in received for message in backlog)
    received_ids = [call["id"] for call in subscriber.get_calls()]
    assert received_ids[:-2] == [row["id"] for row in released_calls]
    assert count_digest_calls(received) == len(released_calls) + 2
    status = subscriber.get_messages("status")[-1]
    assert status["tuned"] == {"detector.threshold": 0.6}
    assert status["backlog"] == 0
    assert status["problems"] == {}
    assert status.get("lost") is None
