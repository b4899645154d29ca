"""Which tuning commands are sent or withdrawn, and how their outcomes are shown."""

import time

from arud.hub.db import outbox
from arud.hub.fleet.commands import claim_due_commands
from arud.hub.fleet.tuning import list_unit_tunings
from arud.hub.ingest.validation import InboundMessage
from arud.protocol.messages import Reply, build_topic
from tests.support.hub_harness import SimulatedUnit

THRESHOLD = "detector.threshold"


def run_tune(harness, *settings, unit="marsh-01"):
    return harness.run_command("tune", unit, *settings, "--wait", 0)


def send_reply(harness, unit, command, detail=""):
    reply = Reply(unit=unit, id=command.id, ok=True, detail=detail)
    harness.ingest(InboundMessage(build_topic(unit, "reply"), reply.encode()))


def deliver_commands(harness, detail=""):
    """Reply to each command as it becomes due, and return the settings of all, in order."""
    delivered_settings = []
    while due_commands := harness.run_job(claim_due_commands, after_s=60):
        for unit, command in due_commands:
            delivered_settings.append(command.request.settings)
            send_reply(harness, unit, command, detail)
    return delivered_settings


def get_latest_outcome(harness):
    with harness.engine.connect() as db:
        [tuning] = list_unit_tunings(db, time.time())
    return tuning.latest_command.outcome


def test_offline_unit_gets_no_undone_replaced_or_cancelled_change(harness, capsys):
    unit = SimulatedUnit()
    harness.ingest(unit.build_status(online=False, tuned={THRESHOLD: "0.6"}))
    run_tune(harness, f"{THRESHOLD}=0.9", "schedule=always", "clips.keep=yes", "mqtt.batch_s=5")

    run_tune(harness, f"{THRESHOLD}=")
    run_tune(harness, "mqtt.batch_s=60", unit="Marsh-01")
    assert run_tune(harness, "mqtt.batch_s=6o") == 1  # an invalid value replaces nothing
    assert not harness.run_command("cancel", "marsh-01", "clips.keep")
    assert harness.run_command("cancel", "*", "clips.keep") == 1
    assert "No change to “Keep clips” is waiting" in capsys.readouterr().err

    run_tune(harness)
    first_row = capsys.readouterr().out.splitlines()[1]
    assert " ".join(first_row.split()) == f"marsh-01 {THRESHOLD} 0.6 (tuned) as in its file"

    harness.ingest(unit.build_status())
    expected_settings = [{"schedule": "always"}, {THRESHOLD: None}, {"mqtt.batch_s": "60"}]
    assert deliver_commands(harness) == expected_settings


def test_cancelling_sent_command_stops_retries_and_warns(harness, capsys):
    harness.ingest(SimulatedUnit().build_status())
    run_tune(harness, f"{THRESHOLD}=0.9")
    [(unit, command)] = harness.run_job(claim_due_commands)
    with harness.engine.begin() as db:
        outbox.enqueue_message(db, build_topic(unit, "command"), command.encode())

    harness.run_command("cancel", unit)

    assert "may have arrived" in capsys.readouterr().out
    assert harness.run_job(outbox.claim_messages, 10) == []
    assert deliver_commands(harness) == []
    assert get_latest_outcome(harness).startswith("cancelled: it had already gone out")
    send_reply(harness, unit, command)
    assert get_latest_outcome(harness) == "done"


def test_page_shows_escaped_reply_of_each_of_60_units(harness):
    statuses = [SimulatedUnit(f"u{index}").build_status(online=index > 0) for index in range(60)]
    harness.ingest(*statuses)
    harness.web.post("/tune", data={"unit": "*", "key": THRESHOLD, "value": "0,7"})
    assert len(deliver_commands(harness, detail="that holds for <b>one</b> band only")) == 59

    html = harness.web.get("/tune/units").text

    assert html.count("<b>Done</b>: that holds for &lt;b&gt;one&lt;/b&gt; band only") == 59
    assert html.count("Threshold: <b>0.7</b>") == 1
    assert " EST" in html or " EDT" in html


def test_polled_fragment_is_sent_only_when_changed(harness):
    harness.ingest(SimulatedUnit().build_status())
    headers = {"If-None-Match": harness.web.get("/tune/units").headers["ETag"]}
    assert harness.web.get("/tune/units", headers=headers).status_code == 304

    run_tune(harness, f"{THRESHOLD}=0.9")

    assert harness.web.get("/tune/units", headers=headers).status_code == 200
