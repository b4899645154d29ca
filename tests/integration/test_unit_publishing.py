"""Replays published to a real Mosquitto, over working and failing links."""

import json
import signal
import time

import numpy as np
import pytest
import soundfile

from arud.audio.reader import open_audio
from arud.audio.replay import ReplaySource
from arud.errors import ArudError
from arud.formats.parsing import parse_utc
from arud.unit import daemon
from arud.unit.config.settings import load_config
from arud.unit.system.clock import ReplayClock
from arud.unit.uplink import publisher
from tests.support.fake_unit import TRUE_START_S, FakeAudioSource, read_journal_calls
from tests.support.services import TcpProxy, create_certificate, run_arud, wait_until


@pytest.fixture
def start_replay(unit, night_file):
    """A function that starts a 1.5 s replay in the background, with these `mqtt` settings."""

    def start_unit(**mqtt):
        options = ("--replay", night_file, "--speed", 20, "--start", "2026-09-21T03:10Z")
        return unit.configure(mqtt=mqtt).start(*options)

    return start_unit


@pytest.fixture
def assert_all_delivered(unit, night_calls):
    """A function that waits for the replay to end, and checks that every call arrived."""

    def check_delivery(subscriber):
        assert unit.process.wait(60) == 0
        subscriber.wait_until_offline()
        wait_until(lambda: len({call["id"] for call in subscriber.get_calls()}) == len(night_calls))
        digests = subscriber.get_messages("digest")
        assert sum(digest["calls"] for digest in digests) == len(night_calls)

    return check_delivery


def get_last_status(subscriber):
    return subscriber.get_messages("status")[-1]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_replay_across_hour_boundary_gives_two_digests(
    unit, mosquitto, subscriber, subscribe, night_file, night_calls, protocol
):
    start = "2026-09-21T02:59:47.5Z"
    location = {"latitude": 42.48, "longitude": -76.45}
    unit.configure(location=location, mqtt={"url": mosquitto.url, "protocol": protocol})
    assert unit.replay(night_file, start=start).returncode == 0
    subscriber.wait_until_offline()

    first, second = subscriber.get_messages("digest")
    assert (first["hour"], second["hour"]) == ("2026-09-21T02:00:00Z", "2026-09-21T03:00:00Z")
    assert (first["listened_s"], second["listened_s"]) == (12.5, 17.5)
    assert first["calls"] == sum(call.time_s < 12.5 for call in night_calls)
    assert first["calls"] + second["calls"] == len(night_calls)
    assert first["minutes"]["low"][59] + first["minutes"]["high"][59] == first["calls"]
    assert first["gap_s"] == {"powered off": 3587.5}
    assert (first["source"], first["site"]) == ("replay", "42.480N-76.450W")
    assert first["sun_elevation_deg"][1] < -30
    times_s = [parse_utc(call["utc"]) - parse_utc(start) for call in subscriber.get_calls()]
    assert times_s == pytest.approx([call.time_s for call in night_calls], abs=0.02)
    messages = [*subscriber.get_messages("detections"), first, second]
    last_seq = get_last_status(subscriber)["sent_through"]
    assert sorted(message["seq"] for message in messages) == list(range(1, last_seq + 1))

    late_subscriber = subscribe()
    late_subscriber.wait_until_offline()
    assert wait_until(lambda: late_subscriber.get_messages("digest")) == [second]


def test_digests_distinguish_quiet_from_dead_signal(unit, mosquitto, subscriber, tmp_path):
    quiet_noise = np.random.default_rng(0).normal(0, 0.0003, 24_000 * 20)
    soundfile.write(tmp_path / "a.wav", np.concatenate([quiet_noise, quiet_noise * 0]), 24_000)
    unit.configure(mqtt={"url": mosquitto.url})
    unit.replay(tmp_path / "a.wav", start="2026-09-21T02:59:40Z")
    subscriber.wait_until_offline()
    quiet, dead = subscriber.get_messages("digest")
    assert (quiet["calls"], quiet["listened_s"], quiet["faults"]) == (0, 20, [])
    assert quiet["noise_dbfs"] == pytest.approx(-70.4, abs=0.3)
    assert (dead["listened_s"], dead["gap_s"]) == (0, {"dead signal": 20})
    assert dead["faults"] == [{"fault": "dead", "duration_s": 20, "minutes": [0]}]


def test_week_of_backlog_is_sent_digests_first(
    unit, mosquitto, subscriber, night_file, night_calls
):
    unit.configure()
    for day in range(14, 21):
        assert unit.replay(night_file, start=f"2026-09-{day}T03:00Z").returncode == 0
    unit.configure(mqtt={"url": mosquitto.url}).replay(night_file, start="2026-09-21T03:00Z")
    subscriber.wait_until_offline()

    kinds = [topic.split("/")[-1] for topic, *_ in subscriber.received if "status" not in topic]
    assert kinds[:7] == ["digest"] * 7
    calls, digests = subscriber.get_calls(), subscriber.get_messages("digest")
    assert len({call["id"] for call in calls}) == 8 * len(night_calls)
    assert len(calls) == sum(digest["calls"] for digest in digests)
    assert digests[1]["gaps"] == [
        {"start": "2026-09-14T03:00:30.000Z", "duration_s": 86_370, "reason": "powered off"}
    ]


def test_delivers_after_broker_starts_late(
    start_replay, mosquitto, subscribe, assert_all_delivered
):
    unit = start_replay(url=mosquitto.url)
    unit.wait_for_problem("broker", "Connection refused")
    wait_until(lambda: unit.get_status()["calls_tonight"] > 3)
    unit.process.send_signal(signal.SIGSTOP)  # so that the subscriber connects first
    mosquitto.start()
    subscriber = subscribe()
    unit.process.send_signal(signal.SIGCONT)
    assert_all_delivered(subscriber)
    assert "Connection refused" in get_last_status(subscriber)["last_outage"]


def test_replay_fails_but_keeps_records_without_broker(unit, mosquitto, night_file, monkeypatch):
    monkeypatch.setattr(daemon, "REPLAY_IDLE_TIMEOUT_S", 0.5)
    config = load_config(unit.configure(mqtt={"url": mosquitto.url}).config)
    replay = ReplaySource([open_audio(night_file)], 0)
    with pytest.raises(ArudError, match=r"did not get everything .*Connection refused"):
        daemon.Daemon(config, replay, ReplayClock(TRUE_START_S), "replay").run()
    assert read_journal_calls(unit.state_dir)


def test_shutdown_interrupts_long_backoff(tmp_path, night, mosquitto, monkeypatch):
    def compute_long_backoff_s(outage_s, jitter):
        return 300 if outage_s else 0.1

    def start_broker_after_failure(source):
        wait_until(lambda: source.daemon.publisher.link_status.problem)
        mosquitto.start()

    monkeypatch.setattr(publisher, "compute_backoff_s", compute_long_backoff_s)
    monkeypatch.setattr(daemon, "REPLAY_IDLE_TIMEOUT_S", 10)
    source = FakeAudioSource(night, 30, {29: start_broker_after_failure})
    source.run_daemon(tmp_path, mqtt={"url": mosquitto.url})
    assert source.daemon.publisher.link_status.problem is None


def test_reconnects_when_link_drops_packets(
    start_replay, mosquitto, subscriber, assert_all_delivered
):
    proxy = TcpProxy(mosquitto.port)
    unit = start_replay(url=f"mqtt://127.0.0.1:{proxy.port}", keepalive_s=5)
    wait_until(subscriber.get_calls)
    proxy.is_silent = True
    unit.wait_for_problem("broker", "lost")
    proxy.is_silent = False
    assert_all_delivered(subscriber)


def test_rereads_password_file_after_refusal(
    start_replay, mosquitto, subscribe, assert_all_delivered, tmp_path
):
    mosquitto.start(f"password_file {mosquitto.write_password_file('marsh', 'right-s3cret')}")
    subscriber = subscribe()
    (tmp_path / "secret").write_text("wrong-s3cret\n")
    unit = start_replay(url=mosquitto.url, username="marsh", password_file="secret")
    unit.wait_for_problem("broker", "Not authorized")
    (tmp_path / "secret").write_text("right-s3cret\r\n")
    assert_all_delivered(subscriber)
    assert "s3cret" not in unit.log_path.read_text() + json.dumps(subscriber.received)


def test_denied_topic_is_reported_and_blocks_no_other(
    start_replay, mosquitto, subscribe, assert_all_delivered, tmp_path
):
    acl = tmp_path / "acl"
    acl.write_text("topic write arud/v1/marsh-01/status\ntopic write arud/v1/marsh-01/digest\n")
    mosquitto.start(f"allow_anonymous true\nacl_file {acl}")
    subscriber = subscribe()
    unit = start_replay(url=mosquitto.url)
    wait_until(lambda: subscriber.get_messages("digest"))
    problem = get_last_status(subscriber)["problems"]["broker"]
    assert "refused arud/v1/marsh-01/detections" in problem
    assert unit.get_status()["sent_through"] == 0
    acl.write_text("topic write arud/v1/marsh-01/#\n")
    mosquitto.reload()
    assert_all_delivered(subscriber)


def test_renamed_unit_skips_refused_records_of_former_name(
    start_replay, unit, mosquitto, subscribe, assert_all_delivered, night_file, tmp_path
):
    unit.configure(unit="factory-name").replay(night_file)
    (tmp_path / "acl").write_text("topic write arud/v1/marsh-01/#\n")
    mosquitto.start(f"allow_anonymous true\nacl_file {tmp_path / 'acl'}")
    subscriber = subscribe()
    start_replay(url=mosquitto.url)
    assert_all_delivered(subscriber)
    status = get_last_status(subscriber)
    assert status["problems"] == {}
    assert status["backlog"] == 0
    assert "factory-name" in run_arud("export", unit.state_dir).stdout


def test_oversized_message_blocks_no_other_kind(start_replay, mosquitto, subscribe, night_calls):
    mosquitto.start("allow_anonymous true\nmax_packet_size 1000")
    subscriber = subscribe()
    start_replay(url=mosquitto.url).wait_for_problem("broker", "largest packet size")
    wait_until(lambda: len(subscriber.get_calls()) == len(night_calls))


def test_tls_verifies_broker_and_presents_client_certificate(
    start_replay, unit, mosquitto, subscribe, assert_all_delivered, tmp_path
):
    server_certificate, server_key = create_certificate(tmp_path, "hub")
    client_certificate, client_key = create_certificate(tmp_path, "unit")
    mosquitto.start(
        f"certfile {server_certificate}\nkeyfile {server_key}\ncafile {client_certificate}\n"
        "require_certificate true\nuse_identity_as_username true"
    )
    subscriber = subscribe()
    url = {"url": f"mqtts://127.0.0.1:{mosquitto.port}"}
    wrong_host = {"url": f"mqtts://localhost:{mosquitto.port}"}
    authority = {"ca_file": str(server_certificate)}
    identity = {"cert_file": str(client_certificate), "key_file": str(client_key)}
    for mqtt, expected_message in [
        (url | identity, "certificate of 127.0.0.1 is refused"),
        (wrong_host | authority | identity, "Hostname mismatch"),
        (url | authority, "certificate"),
    ]:
        result = run_arud("check", "-c", unit.configure(mqtt=mqtt).config, "--only", "broker")
        last_line = result.stdout.splitlines()[-1]
        assert last_line.startswith("FAIL")
        assert expected_message in last_line
    start_replay(**url, **authority, **identity)
    assert_all_delivered(subscriber)


def test_batching_reduces_message_count(start_replay, mosquitto, subscriber, assert_all_delivered):
    start_replay(url=mosquitto.url, batch_s=20)
    assert_all_delivered(subscriber)
    assert len(subscriber.get_messages("detections")) <= 3


def test_sends_only_digests_near_monthly_cap(start_replay, mosquitto, subscriber):
    unit = start_replay(url=mosquitto.url, monthly_cap_mb=0.012)
    wait_until(lambda: subscriber.get_messages("digest"))
    time.sleep(1)
    assert subscriber.get_calls() == []
    assert "monthly cap" in unit.get_status()["problems"]["broker"]
    assert unit.get_status()["backlog"] > 0


def test_announces_home_assistant_entities(
    start_replay, mosquitto, subscriber, assert_all_delivered
):
    start_replay(url=mosquitto.url, home_assistant=True)
    assert_all_delivered(subscriber)
    entities = subscriber.get_messages("config")
    assert [entity["name"] for entity in entities] == ["Calls tonight", "Last call", "Listening"]
    assert {entity["state_topic"] for entity in entities} == {"arud/v1/marsh-01/status"}
    assert get_last_status(subscriber)["last_call"] == subscriber.get_calls()[-1]["utc"]
