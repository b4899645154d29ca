"""Missing messages and clips are requested again, until they arrive or are recorded as lost."""

from dataclasses import replace

import pytest

from arud.hub.ingest.missing_ranges import build_resend_commands, retry_abandoned_ranges
from arud.hub.ingest.validation import InboundMessage
from arud.protocol.messages import Reply
from tests.support.hub_harness import DARK_S, SimulatedUnit

LONGER_THAN_MAX_BACKOFF_S = 601


def build_reply(command_id, **fields):
    reply = Reply(unit="marsh-01", id=command_id, ok=True, journal="j1", **fields)
    return InboundMessage("arud/v1/marsh-01/reply", reply.encode())


def build_messages_by_seq(unit, count):
    return {seq: unit.build_detections(DARK_S + seq) for seq in range(1, count + 1)}


def test_requests_missing_ranges_until_received_or_lost(harness):
    unit = SimulatedUnit()
    messages = build_messages_by_seq(unit, 12)
    harness.ingest(*(messages[seq] for seq in (4, 5, 8, 9)), unit.build_status(oldest_seq=3))
    assert harness.run_job(build_resend_commands) == []
    [(unit_name, command)] = harness.run_job(build_resend_commands, after_s=4)
    assert (unit_name, command.request.ranges) == ("marsh-01", [(3, 3), (6, 7), (10, 12)])
    assert harness.run_job(build_resend_commands, after_s=5) == []
    assert harness.get_units()["marsh-01"]["state"] == "behind"

    harness.ingest(messages[3], messages[7], build_reply(command.id, gone=[(6, 6)]))
    assert harness.get_units()["marsh-01"]["missing"] == 3
    [(_, command)] = harness.run_job(build_resend_commands, after_s=60)
    assert command.request.ranges == [(10, 12)]
    harness.ingest(messages[10], messages[11], messages[12])
    assert harness.get_units()["marsh-01"]["state"] == "listening"
    assert harness.run_job(build_resend_commands, after_s=999) == []
    assert harness.get_units()["marsh-01"]["reasons"] == ["3 messages can no longer be had"]


@pytest.mark.parametrize(("is_corrupted", "expected_request_count"), [(True, 3), (False, 12)])
def test_abandons_message_until_restart(harness, is_corrupted, expected_request_count):
    unit = SimulatedUnit()
    messages = build_messages_by_seq(unit, 3)
    harness.ingest(messages[1], messages[3], unit.build_status())
    request_count = 0
    for _ in range(16):
        harness.now_s += LONGER_THAN_MAX_BACKOFF_S
        harness.ingest(unit.build_status())
        for _ in harness.run_job(build_resend_commands, after_s=4):
            request_count += 1
            harness.now_s += 5
            if is_corrupted:
                harness.ingest(replace(messages[2], payload=b"\0"))
    assert request_count == expected_request_count
    assert harness.get_units()["marsh-01"]["lost"] == 1

    with harness.engine.begin() as connection:
        retry_abandoned_ranges(connection)
    assert len(harness.run_job(build_resend_commands)) == 1


def test_keeps_requesting_from_unit_with_backlog(harness):
    unit = SimulatedUnit()
    for _ in range(16):
        harness.now_s += LONGER_THAN_MAX_BACKOFF_S
        harness.ingest(unit.build_status(sent_through=3, backlog=500))
        assert len(harness.run_job(build_resend_commands, after_s=4)) == 1


def test_lost_count_excludes_messages_that_arrive_later(harness):
    unit = SimulatedUnit()
    messages = build_messages_by_seq(unit, 6)
    harness.ingest(unit.build_status(), build_reply("a", gone=[(1, 6)]))
    assert harness.get_units()["marsh-01"]["lost"] == 6
    harness.ingest(*(messages[seq] for seq in range(1, 6)))
    assert harness.get_units()["marsh-01"]["lost"] == 1


def test_requests_missing_clips_by_number(harness):
    unit = SimulatedUnit()
    harness.ingest(unit.build_clip(0, fields={"number": 2}), unit.build_status(clips_sent=3))
    [(_, command)] = harness.run_job(build_resend_commands, after_s=4)
    assert (command.request.action, command.request.ranges) == ("resend_clips", [(1, 1), (3, 3)])

    reply = build_reply(command.id, gone_clips=[(3, 3)])
    harness.ingest(unit.build_clip(1, fields={"number": 1}), reply)
    assert harness.run_job(build_resend_commands, after_s=60) == []
    assert harness.get_units()["marsh-01"]["reasons"] == ["1 clip can no longer be had"]
