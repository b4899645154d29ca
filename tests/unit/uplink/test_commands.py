"""Every command gets a reply, and none can stop a unit."""

import json
import random

import pytest

from arud.protocol.messages import TUNABLE_KEYS, Reply, StatusMessage
from arud.unit.uplink.commands import CommandHandler
from arud.unit.uplink.outbox import Outbox
from tests.support.edge_settings import EDGE_VALUES, draw_edge_value
from tests.support.fake_unit import read_journal_messages, run_stub_unit


def encode_command(request, command_id="c1"):
    return json.dumps({"id": command_id, "expires": "2999-01-01T00:00Z", "request": request})


def encode_tune_command(settings):
    return encode_command({"action": "tune", "settings": settings})


def collect_replies(state_dir, payloads, **settings):
    """Run a unit that handles one payload each second, and return its decoded replies."""
    replies = []

    def handle_next_payload(source):
        daemon = source.daemon
        StatusMessage.model_validate_json(daemon.reporter.build_status().encode())
        handler = CommandHandler("marsh-01", daemon.clip_uploader, daemon.request_tune)
        payload = payloads[source.now_s].encode()
        handler.handle_command(payload, Outbox(daemon.store), None, replies.append)

    events = dict.fromkeys(range(len(payloads)), handle_next_payload)
    remote = {"tune": True, "clips_mb_per_day": 1}
    run_stub_unit(state_dir, len(payloads) + 1, events, remote=remote, **settings)
    return [Reply.model_validate_json(reply.encode()) for reply in replies]


def draw_request(rng):
    key = rng.choice(TUNABLE_KEYS + ("schedule",) * 5)
    other_request = {
        "action": rng.choice(["resend", "resend_clips", "clip", "reboot"]),
        "journal": "j",
        "ranges": [[9, 1], [1, 2**31 - 1]],
        "call": rng.choice(EDGE_VALUES),
    }
    if rng.random() < 0.85:
        return {"action": "tune", "settings": {key: draw_edge_value(rng, key)}}
    return other_request


@pytest.mark.slow
def test_replies_to_every_fuzzed_command(tmp_path):
    rng = random.Random(0)
    location = {"latitude": 42.48, "longitude": -76.45}
    for boot_number in range(8):  # each boot starts with the overrides that the last accepted
        command_ids = [f"{boot_number}-{index}" for index in range(150)]
        payloads = [encode_command(draw_request(rng), command_id) for command_id in command_ids]
        replies = collect_replies(tmp_path, payloads, location=location)
        assert [reply.id for reply in replies] == command_ids
        assert 10 < sum(reply.ok for reply in replies) < 140
        assert [reply.detail for reply in replies if "failed on the unit" in reply.detail] == []


@pytest.mark.parametrize(
    ("payload", "expected_detail"),
    [
        (encode_command({"action": "reboot"}), "does not understand it"),
        (encode_tune_command({"schedule": "x" * 20_000}), "over 10,000 bytes"),
        (encode_tune_command({"schedule": "night"})[:-9], "does not understand it"),
        (
            encode_tune_command({"schedule": {"start": "20:00", "end": "6:00", "zone": ""}}),
            "a zone",
        ),
        (encode_tune_command({"schedule": {"start": "20000000000:00"}}), "a 24-hour time"),
    ],
    ids=["unknown", "oversized", "truncated", "no zone", "huge hour"],
)
def test_rejects_invalid_command_with_reason(tmp_path, payload, expected_detail):
    [reply] = collect_replies(tmp_path, [payload])
    assert reply.id == "c1"
    assert not reply.ok
    assert expected_detail in reply.detail


def test_rejects_threshold_that_both_bands_override(tmp_path):
    payload = encode_tune_command({"detector.threshold": 0.3})
    detector = {"low_threshold": 0.8, "high_threshold": 0.6}
    [reply] = collect_replies(tmp_path, [payload], detector=detector)
    assert not reply.ok
    assert "would change nothing" in reply.detail
    messages = read_journal_messages(tmp_path, "detections")
    assert 0.3 not in {message["threshold"] for message in messages}


def test_warns_of_threshold_that_one_band_overrides(tmp_path):
    payload = encode_tune_command({"detector.threshold": 0.3})
    [reply] = collect_replies(tmp_path, [payload], detector={"low_threshold": 0.8})
    assert reply.ok
    assert "detector.low_threshold is 0.8" in reply.detail
