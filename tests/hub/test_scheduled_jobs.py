"""The jobs that the scheduler runs to raise alerts and to deliver commands."""

import time

from arud.domain.time import DAY_S
from arud.hub.config import AlertSettings
from arud.hub.fleet import commands
from arud.hub.fleet.alerts import update_alerts
from arud.hub.fleet.commands import read_commands
from arud.hub.fleet.tuning import build_tune_request
from arud.hub.ingest.validation import InboundMessage
from arud.protocol.messages import Reply
from tests.support.hub_harness import SimulatedUnit


def get_alert_changes(harness, after_s=0):
    alerts = harness.run_job(update_alerts, AlertSettings(), after_s=after_s)
    return [(alert.unit, alert.kind, alert.active) for alert in alerts]


def enqueue_tune_commands(harness, settings):
    """Enqueue a command for each of `settings`, half a second apart, and return their ids."""
    command_ids = []
    with harness.engine.begin() as connection:
        for index, (key, value) in enumerate(settings.items()):
            request = build_tune_request({key: value})
            command_ids += commands.enqueue_command(
                connection, "*", request, harness.now_s + index / 2
            )
    return command_ids


def get_due_command_ids(harness, after_s=0):
    return [
        command.id for _, command in harness.run_job(commands.claim_due_commands, after_s=after_s)
    ]


def test_alerts_start_and_end_once_for_live_units_only(harness):
    live_unit = SimulatedUnit("live")
    for unit in (live_unit, SimulatedUnit("replay", source="replay")):
        detections = unit.build_detections(time.time(), [0.9] * 60)
        harness.ingest(detections, unit.build_status(deaf="no microphone"))
    assert get_alert_changes(harness) == [("live", "heavy migration", True)]
    assert get_alert_changes(harness, after_s=130) == [("live", "deaf", True)]
    assert get_alert_changes(harness, after_s=140) == []

    harness.ingest(live_unit.build_status())
    assert get_alert_changes(harness, after_s=150) == [("live", "deaf", False)]
    harness.now_s += 700
    harness.ingest(live_unit.build_status())
    assert get_alert_changes(harness) == [("live", "heavy migration", False)]
    assert get_alert_changes(harness, after_s=2000) == [("live", "silent", True)]


def test_commands_wait_for_unit_and_are_sent_in_order_until_expiry(harness):
    unit = SimulatedUnit()
    harness.ingest(unit.build_status(online=False))
    settings = {"detector.threshold": 0.6, "mqtt.batch_s": 0.7}
    first_id, second_id = enqueue_tune_commands(harness, settings)
    assert get_due_command_ids(harness) == []

    harness.ingest(unit.build_status())
    assert get_due_command_ids(harness) == [first_id]
    assert get_due_command_ids(harness) == []

    reply = Reply(unit="marsh-01", id=first_id, ok=True)
    harness.ingest(InboundMessage("arud/v1/marsh-01/reply", reply.encode()))
    assert get_due_command_ids(harness, after_s=commands.DEFAULT_LIFETIME_S + 1) == []
    assert get_due_command_ids(harness) == [second_id]


def test_unanswered_command_does_not_block_the_next(harness):
    unit = SimulatedUnit()
    harness.ingest(unit.build_status())
    first_id, second_id = enqueue_tune_commands(harness, {"schedule": "night", "clips.keep": "yes"})
    sent_ids = []
    for _ in range(8):
        harness.now_s += 601
        harness.ingest(unit.build_status())
        sent_ids += get_due_command_ids(harness)
    assert sent_ids == [first_id] * 6 + [second_id]

    with harness.engine.connect() as connection:
        [first_command] = read_commands(connection, [first_id], harness.now_s)
        [second_command] = read_commands(connection, [second_id], harness.now_s + 7 * DAY_S)
    assert "never answered" in first_command.outcome
    assert second_command.outcome == "expired"
