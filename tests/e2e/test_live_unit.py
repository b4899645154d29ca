"""A real unit process that captures from PulseAudio, and publishes to Mosquitto."""

import json
import signal
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil
import pytest
import soundfile

from arud.domain.taxonomy import load_taxa
from arud.evaluation.metrics import match_detections
from arud.formats.annotations import read_annotations
from arud.formats.parsing import parse_utc
from tests.support.services import kill_process, run_arud, wait_until


@pytest.fixture
def configure_live(unit, mosquitto, subscriber):
    """A function that writes settings for the fake microphone and the test's broker."""

    def configure_unit(**settings):
        return unit.configure(audio={"device": "fakemic"}, mqtt={"url": mosquitto.url}, **settings)

    return configure_unit


@pytest.fixture
def play_night(pulse, night, tmp_path):
    """A function that starts playing two minutes of synthetic calls into the microphone."""
    soundfile.write(tmp_path / "long.wav", np.tile(night, 4), 24_000)
    players = []
    yield lambda: players.append(pulse.play(tmp_path / "long.wav"))
    for player in players:
        kill_process(player)


def build_future_schedule():
    """Return a schedule under which the unit does not listen during the test."""
    start = datetime.now(UTC) + timedelta(hours=3)
    end = start + timedelta(hours=1)
    return {"start": f"{start:%H:%M}", "end": f"{end:%H:%M}", "zone": "UTC"}


def get_latest_digests(subscriber):
    return list({digest["hour"]: digest for digest in subscriber.get_messages("digest")}.values())


def list_gap_reasons(digests):
    return [gap["reason"] for digest in digests for gap in digest["gaps"]]


def test_real_calls_are_named_and_published_within_seconds(
    data, nighthawk, birdnet, pulse, configure_live, subscriber
):
    location = {"latitude": 42.48, "longitude": -76.45}
    unit = configure_live(archive={"keep": True}, location=location, schedule="always")
    unit.start(env=pulse.start().env)
    unit.wait_for_health("dead signal")
    play_requested_s = time.time()
    pulse.play(data / "birdvox/unit03-30s.wav").wait()
    time.sleep(4)
    unit.stop()

    # Playback starts slightly after it is requested. The archive gives the true time.
    [archive_path] = unit.state_dir.glob("archive/*/*.flac")
    samples, rate_hz = soundfile.read(archive_path)
    first_span = run_arud("export", unit.state_dir, "--effort").stdout.splitlines()[2]
    play_start_s = parse_utc(first_span.split(",")[0]) + np.flatnonzero(samples)[0] / rate_hz
    assert abs(play_start_s - play_requested_s) < 0.5

    calls = subscriber.get_calls()
    times_s = [parse_utc(call["utc"]) - play_start_s for call in calls]
    confidences = [call["confidence"] for call in calls]
    labels = read_annotations(data / "birdvox/unit03-30s.csv")[""]
    assert match_detections(times_s, confidences, labels, 0.25).compute_f1(0) >= 0.9
    lineages = [load_taxa()[call["taxon"]].lineage for call in calls if call["taxon_confidence"]]
    assert sum("SWTH" in lineage for lineage in lineages) >= 15
    assert any("Parulidae" in lineage for lineage in lineages)

    latencies_s = []
    for _, body, received_s, _ in subscriber.received:
        latencies_s += [received_s - parse_utc(call["utc"]) for call in body.get("detections", [])]
    # Buffering and look-ahead take up to about 3 s. Processing adds more on a slow, busy machine.
    assert np.median(latencies_s) < 3
    assert max(latencies_s) < 4

    digests = get_latest_digests(subscriber)
    assert sum(digest["calls"] for digest in digests) == len(calls)
    assert 30 <= sum(digest["listened_s"] for digest in digests) <= 32.1


def test_recovers_from_missing_unplugged_and_hung_microphone(
    pulse, configure_live, subscriber, play_night
):
    unit = configure_live().start(env=pulse.env)
    unit.wait_for_problem("microphone", 'no input called "fakemic"')
    pulse.start()
    play_night()
    unit.wait_for_health("listening", timeout_s=10)

    pulse.stop()
    pulse.set_input_names("fakemic2")  # the configured name is a substring of this one
    unit.wait_for_health("no microphone")
    pulse.start()
    unit.wait_for_problem("microphone", '"fakemic2"')
    pulse.set_input_names("fakemic2", "fakemic")  # the device now has another index
    play_night()
    unit.wait_for_health("listening", timeout_s=10)

    pulse.process.send_signal(signal.SIGSTOP)
    unit.wait_for_health("no microphone")
    pulse.process.send_signal(signal.SIGCONT)
    unit.wait_for_health("listening", timeout_s=10)
    unit.stop()

    subscriber.wait_until_offline()
    assert "no microphone" in [status["health"] for status in subscriber.get_messages("status")]
    digests = get_latest_digests(subscriber)
    assert list_gap_reasons(digests).count("no microphone") >= 3
    for digest in digests:
        covered_s = parse_utc(digest["through"]) - parse_utc(digest["hour"])
        recorded_s = digest["listened_s"] + sum(digest["gap_s"].values())
        assert recorded_s == pytest.approx(covered_s, abs=0.1)


def test_killed_unit_leaves_will_and_no_child_and_rebuilds_digest(
    pulse, configure_live, subscriber, play_night
):
    unit = configure_live().start(env=pulse.start().env)
    play_night()
    unit.wait_for_health("listening")
    start_s = time.monotonic()
    wait_until(lambda: len(subscriber.get_calls()) >= 2)
    [child] = psutil.Process(unit.process.pid).children()
    unit.kill()
    listened_s = time.monotonic() - start_s
    subscriber.wait_until_offline()
    wait_until(lambda: not child.is_running() or child.status() == "zombie", 5)

    unit.start(env=pulse.env)
    digests = wait_until(lambda: get_latest_digests(subscriber))
    assert sum(digest["listened_s"] for digest in digests) == pytest.approx(listened_s, abs=4)
    assert sum(digest["calls"] for digest in digests) >= 2


def test_reload_leaves_no_gap_and_ignores_invalid_file(
    pulse, configure_live, subscriber, play_night
):
    pulse.start()
    play_night()
    unit = configure_live().start(env=pulse.env)
    unit.wait_for_health("listening")
    first_id = unit.get_status()["settings"]
    configure_live(detector={"threshold": 0.8})
    unit.process.send_signal(signal.SIGHUP)
    wait_until(lambda: unit.get_status()["settings"] != first_id)
    second_id = unit.get_status()["settings"]

    configure_live(detector={"threshold": "high"})
    unit.process.send_signal(signal.SIGHUP)
    unit.wait_for_problem("config", "detector.threshold: expected a valid number")
    assert "detector.threshold" in run_arud("status", "-c", unit.config).stdout
    assert unit.get_status()["settings"] == second_id
    unit.stop()

    subscriber.wait_until_offline()
    digests = get_latest_digests(subscriber)
    provenances = [provenance for digest in digests for provenance in digest["settings_used"]]
    assert {provenance["settings"] for provenance in provenances} == {first_id, second_id}
    assert digests[-1]["threshold"] == 0.8
    assert set(list_gap_reasons(digests)) <= {"powered off", "dead signal"}


def test_off_schedule_microphone_is_closed_until_test(
    pulse, configure_live, subscriber, play_night
):
    unit = configure_live(schedule=build_future_schedule()).start(env=pulse.start().env)
    play_night()
    unit.wait_for_health("off schedule")
    wait_until(lambda: unit.get_status()["heard"])
    wait_until(lambda: not psutil.Process(unit.process.pid).children())
    assert run_arud("check", "-c", unit.config, env=pulse.env).returncode == 0

    output = run_arud("test", "-c", unit.config, "--minutes", 0.2).stdout
    assert "dBFS #" in output
    assert "(test)" in output
    unit.wait_for_health("off schedule")
    status = json.loads(run_arud("status", "-c", unit.config, "--json").stdout)
    assert status["calls_tonight"] == 0
    assert status["last_detections"][0]["test"] is True
    unit.stop()

    subscriber.wait_until_offline()
    assert {message["source"] for message in subscriber.get_messages("detections")} == {"test"}
    digests = get_latest_digests(subscriber)
    assert {(digest["calls"], digest["listened_s"]) for digest in digests} == {(0, 0)}
    assert sum(digest["gap_s"].get("test", 0) for digest in digests) > 8


def test_check_gives_cause_and_remedy_for_each_failure(pulse, unit, mosquitto):
    unit.configure(
        audio={"device": "fakemic"}, detector={"model": "lost"}, mqtt={"url": mosquitto.url}
    )
    result = run_arud("check", "-c", unit.config, env=pulse.start().env)
    assert result.returncode == 1
    lines = {line.split()[1]: line for line in result.stdout.splitlines()}
    failed_checks = [name for name, line in lines.items() if line.startswith("FAIL")]
    assert failed_checks == ["microphone", "model", "broker"]
    assert "is dead: it is probably muted" in lines["microphone"]
    assert "Connection refused. Check the network" in lines["broker"]
