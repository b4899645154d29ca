"""Commands and clips, between an in-process unit and a real Mosquitto."""

import base64
import io
import json

import soundfile

from arud.domain.time import DAY_S
from arud.protocol.messages import build_topic
from tests.support.fake_unit import (
    TRUE_START_S,
    read_exported_calls,
    run_scripted_unit,
    run_stub_unit,
)
from tests.support.services import wait_until


def publish_command(subscriber, command_id, request, expires="2999-01-01T00:00Z"):
    command = {"id": command_id, "expires": expires, "request": request}
    subscriber.client.publish(build_topic("marsh-01", "command"), json.dumps(command))


def test_unknown_command_does_not_block_others(tmp_path, mosquitto, subscriber):
    def send_commands(source):
        wait_until(lambda: subscriber.get_messages("status"))
        publish_command(subscriber, "c0", {"action": "x"})
        tune_request = {"action": "tune", "settings": {"detector.threshold": 0.95}}
        publish_command(subscriber, "c1", tune_request)
        wait_until(source.daemon._requests.qsize)

    remote = {"tune": True, "clips_mb_per_day": 1}
    run_stub_unit(tmp_path, 9, {3: send_commands}, mqtt={"url": mosquitto.url}, remote=remote)
    subscriber.wait_until_offline()
    outcomes = [(reply["id"], reply["ok"]) for reply in subscriber.get_messages("reply")]
    assert outcomes == [("c0", False), ("c1", True)]
    assert len(subscriber.get_calls()) == 4


def test_clips_are_numbered_and_can_be_resent_after_reboot(tmp_path, mosquitto, subscriber):
    settings = {
        "mqtt": {"url": mosquitto.url},
        "clips": {"keep": True, "screen_speech": False},
        "remote": {"clips_mb_per_day": 100},
    }

    def wait_for_connection(source):
        wait_until(lambda: source.daemon.publisher.connected_s)

    run_stub_unit(tmp_path, 5, {0: wait_for_connection}, **settings)
    subscriber.wait_until_offline()
    clips = subscriber.get_messages("clip")
    status = subscriber.get_messages("status")[-1]
    assert [clip["number"] for clip in clips] == [1, 2, 3, 4, 5]
    assert status["journal"] == clips[0]["journal"]
    assert status["clips_sent"] == 5
    third_clip_seconds = clips[2]["call"]["utc"][17:23]
    next(tmp_path.glob(f"clips/*/*{third_clip_seconds}*")).unlink()

    def request_resend(source):
        wait_until(lambda: subscriber.get_messages("status")[-1]["online"])
        request = {"action": "resend_clips", "journal": status["journal"], "ranges": [[2, 3]]}
        publish_command(subscriber, "c1", request, expires=status["utc"])
        wait_until(lambda: len(subscriber.get_messages("clip")) > 5)

    run_stub_unit(tmp_path, 1, {0: request_resend}, TRUE_START_S + 600, **settings)
    assert subscriber.get_messages("clip")[5] == clips[1]
    assert subscriber.get_messages("reply")[0]["gone_clips"] == [[3, 3]]


def test_rare_and_requested_clips_are_sent_immediately(tmp_path, mosquitto, subscriber):
    location = {"latitude": 42.48, "longitude": -76.45}
    run_scripted_unit(tmp_path, [("SWTH", 0.6)] * 20 + [("GCTH", 0.7)], location=location)
    assert subscriber.get_messages("clip") == []

    def request_clips(source):
        wait_until(lambda: len(subscriber.get_messages("clip")) == 2)
        rows = read_exported_calls(tmp_path)
        (tmp_path / rows[5]["clip"]).unlink()
        for index, call_id in enumerate([rows[4]["id"], rows[5]["id"], "nobody-1"]):
            publish_command(subscriber, str(index), {"action": "clip", "call": call_id})
        wait_until(lambda: len(subscriber.get_messages("clip")) == 3)
        wait_until(lambda: len(subscriber.get_messages("reply")) == 3)

    script = [("SWTH", 0.6), ("GCTH", 0.5), ("BITH", 0.5), *[None] * 25]
    run_scripted_unit(
        tmp_path,
        script,
        {len(script) - 1: request_clips},
        TRUE_START_S + DAY_S,
        location=location,
        remote={"clips_mb_per_day": 5},
        mqtt={"url": mosquitto.url},
    )

    clips = subscriber.get_messages("clip")[:3]
    labels = [(clip["reason"], clip["call"]["taxon"]) for clip in clips]
    assert labels == [("new", "BITH"), ("rare", "GCTH"), ("asked", "SWTH")]
    new_clip, rare_clip, requested_clip = clips
    assert new_clip["guesses"] == ["VEER", "Turdidae"]
    assert rare_clip["weight"] == requested_clip["weight"] == 0
    audio = soundfile.info(io.BytesIO(base64.b64decode(new_clip["flac"])))
    assert (audio.format, audio.samplerate, audio.duration) == ("FLAC", 24_000, 2)

    sent_reply, deleted_reply, unknown_reply = subscriber.get_messages("reply")
    assert sent_reply["ok"]
    assert sent_reply["call"] == requested_clip["call"]["id"]
    assert deleted_reply["no_clip"] == "gone"
    assert "quota" in deleted_reply["detail"]
    assert "no such call" in unknown_reply["detail"]
    assert subscriber.get_messages("status")[-1]["clips_mb_per_day"] == 5
