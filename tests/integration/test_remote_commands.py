"""A real unit handles the tune and clip commands that reach it through a broker."""

import json
import signal
import time

from tests.support.fake_unit import read_journal_messages
from tests.support.services import run_arud, wait_until

COMMAND_TOPIC = "arud/v1/marsh-01/command"


def publish_command(subscriber, command_id, request, expires="2100-01-01T00:00:00Z", retain=False):
    payload = json.dumps({"id": command_id, "expires": expires, "request": request})
    subscriber.client.publish(COMMAND_TOPIC, payload, 1, retain).wait_for_publish()


def build_tune_request(key, value):
    return {"action": "tune", "settings": {key: value}}


def test_tuning_needs_permission_and_survives_restart(create_hub, unit, mosquitto, tmp_path):
    def run_tune(*arguments):
        return run_arud("hub", "tune", *arguments, cwd=tmp_path).stdout

    def reload_unit(**settings):
        unit.configure(mqtt={"url": mosquitto.url}, **settings).process.send_signal(signal.SIGHUP)
        time.sleep(2)

    hub = create_hub("--broker", mosquitto.start().url).start()
    hub.read_printed_settings()
    unit.configure(mqtt={"url": mosquitto.url}).start()
    wait_until(hub.get_units)
    assert "refused: this unit's file does not allow it" in run_tune("marsh-01", "schedule=always")
    reload_unit(remote={"tune": True})
    assert "refused: tuning: schedule" in run_tune("marsh-01", "schedule={start: 20:00}")
    output = run_tune("*", "detector.threshold=0.8", "detector.ignore_hz=[[2600, 3200]]")
    assert "marsh-01: done" in output

    unit.stop()
    assert "waiting" in run_tune("marsh-01", "detector.ignore_hz=", "mqtt.batch_s=9", "--wait", 0)
    unit.start()
    expected_tuning = {"detector.threshold": "0.8", "mqtt.batch_s": "9"}
    wait_until(lambda: hub.get_units()["marsh-01"]["tuned"] == expected_tuning)
    assert "Threshold: <b>0.8</b> (tuned)<br>Pitches to ignore: none" in hub.get("/tune")

    # Editing a key in the unit's own file overrides the tuned value.
    reload_unit(remote={"tune": True}, detector={"threshold": 0.6})
    assert unit.get_status()["tuned"] == {"mqtt.batch_s": "9"}
    unit.stop()
    assert read_journal_messages(unit.state_dir, "digest")[-1]["threshold"] == 0.6


def test_rejects_forbidden_expired_and_retained_commands(unit, mosquitto, subscriber):
    valid_request = build_tune_request("schedule", "always")
    publish_command(subscriber, "retained", valid_request, retain=True)
    unit.configure(mqtt={"url": mosquitto.url}, remote={"tune": True}).start()
    wait_until(lambda: subscriber.get_messages("status"))
    for key in ("mqtt.url", "state_dir", "detector.model", "remote.clips_mb_per_day", "mqtt"):
        publish_command(subscriber, "forbidden", build_tune_request(key, "x"))
    publish_command(subscriber, "expired", valid_request, expires="2020-01-01T00:00:00Z")

    wait_until(lambda: len(subscriber.get_messages("reply")) == 6)
    outcomes = sorted((reply["id"], reply["ok"]) for reply in subscriber.get_messages("reply"))
    assert outcomes == [("expired", False)] + [("forbidden", False)] * 5
    assert unit.get_status()["tuned"] == {}


def test_uploads_clips_only_within_daily_quota(unit, mosquitto, subscriber, night_file):
    def has_digest(date):
        return any(digest["hour"].startswith(date) for digest in subscriber.get_messages("digest"))

    def replay_night(date, quota_mb):
        unit.configure(
            mqtt={"url": mosquitto.url},
            clips={"keep": True, "screen_speech": False},
            remote={"clips_mb_per_day": quota_mb},
        )
        unit.start("--replay", *[night_file] * 90, "--speed", 20, "--start", f"{date}T02:59:30Z")
        wait_until(lambda: has_digest(date))
        time.sleep(1.5)

    def is_quota_exhausted():
        return any("tomorrow" in reply["detail"] for reply in subscriber.get_messages("reply"))

    def count_uploaded_bytes():
        return sum(len(clip["flac"]) for clip in subscriber.get_messages("clip"))

    replay_night("2026-09-21", quota_mb=0)
    unit.stop()
    assert subscriber.get_messages("clip") == []

    replay_night("2026-09-22", quota_mb=1)
    wait_until(lambda: len(subscriber.get_calls()) > 40)
    for index, call in enumerate(subscriber.get_calls()[:40]):
        publish_command(subscriber, f"c{index}", {"action": "clip", "call": call["id"]})
    wait_until(is_quota_exhausted)
    wait_until(lambda: count_uploaded_bytes() > 0.93e6)
    time.sleep(1)
    assert count_uploaded_bytes() < 1e6
