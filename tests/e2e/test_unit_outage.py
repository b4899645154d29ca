"""A live unit loses its microphone, then its link, and recovers: the pages and notifications."""

import html
import re
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import soundfile
import yaml

from tests.support.services import TcpProxy, kill_process, wait_until

TIMEOUT_S = 90
LOCAL_TIME_PATTERN = r"\w{3} \d+ \w{3}, \d\d:\d\d E[DS]T"


def get_fleet_entry(hub):
    return hub.get_units().get("marsh-01", {})


def wait_for_fleet_page(hub, state):
    """Wait until the hub reports `state` for the unit, and return the text of the fleet page."""
    wait_until(lambda: get_fleet_entry(hub).get("state") == state, TIMEOUT_S)
    text = html.unescape(re.sub("<[^>]*>", " ", hub.get("/fleet")))
    return " ".join(text.split())


def count_unacknowledged_alerts(database_path):
    with closing(sqlite3.connect(database_path)) as db:
        query = "SELECT count(*) FROM outbox WHERE topic = 'arud/v1/alerts'"
        return db.execute(query).fetchone()[0]


def test_microphone_and_link_outages_are_reported_until_repair(
    tmp_path, pulse, unit, mosquitto, subscriber, create_hub, webhook, mailbox, request
):
    def connect_microphone():
        player = pulse.start().play(tmp_path / "noise.wav")
        request.addfinalizer(lambda: kill_process(player))

    def wait_for_notification(index):
        """Return a notification once both receivers have it, and check that they agree."""
        wait_until(lambda: min(len(webhook.messages), len(mailbox.messages)) > index, TIMEOUT_S)
        message, email = webhook.messages[index], mailbox.messages[index]
        assert message.title == email.title
        assert message.body.split() == email.body.split()
        return message

    def start_unit(schedule):
        unit.configure(
            site="Marsh",
            location={"latitude": 42.48, "longitude": -76.45},
            schedule=schedule,
            audio={"device": "fakemic"},
            mqtt={"url": f"mqtt://127.0.0.1:{proxy.port}", "keepalive_s": 5},
        )
        unit.start(env=pulse.env)

    noise = np.random.default_rng(1).normal(0, 0.01, 2**22)
    soundfile.write(tmp_path / "noise.wav", noise, 24_000)
    mailbox.start()
    recipients = [{"url": receiver.url, "send": "trouble"} for receiver in (webhook, mailbox)]
    hub_settings = {
        "alerts": {"after_s": 1},
        "notifications": {"to": recipients, "gather_s": 0, "apart_s": 0},
    }
    (tmp_path / "hub.yaml").write_text(yaml.safe_dump(hub_settings))
    proxy = TcpProxy(mosquitto.port)
    connect_microphone()
    start_unit({"listen": "always"})
    unit.wait_for_health("listening", TIMEOUT_S)
    hub = create_hub("-c", tmp_path / "hub.yaml", "--broker", mosquitto.url).start()
    hub.read_printed_settings()
    assert "not listened" not in wait_for_fleet_page(hub, "listening")

    # The microphone is unplugged.
    pulse.stop()
    page = wait_for_fleet_page(hub, "deaf")
    deaf_text = re.search(f"no microphone since {LOCAL_TIME_PATTERN}", page)[0]
    deaf_since = get_fleet_entry(hub)["since"]
    message = wait_for_notification(0)
    assert message.title == "marsh-01 is deaf, at Marsh"
    assert deaf_text in message.body
    assert "Check the microphone's plug" in message.body

    # The link fails.
    proxy.is_silent = True
    page = wait_for_fleet_page(hub, "silent")
    assert re.search(f"offline since {LOCAL_TIME_PATTERN}", page)
    assert f"before that: {deaf_text}" in page
    assert wait_for_notification(1).title == "marsh-01 is silent, at Marsh"

    # The link recovers.
    proxy.is_silent = False
    page = wait_for_fleet_page(hub, "deaf")
    assert deaf_text in page
    assert "offline since" not in page
    assert "mqtt://" not in page
    message = wait_for_notification(2)
    assert message.title == "marsh-01 is back, but still deaf"
    assert deaf_text in message.body

    # The unit restarts off schedule. The hub is stopped meanwhile, so that it sees no link outage,
    # but only once nothing is in flight that it would send again.
    wait_until(lambda: " waiting" not in hub.get("/notifications"), TIMEOUT_S)
    wait_until(lambda: count_unacknowledged_alerts(tmp_path / "arud-hub.db") == 0, TIMEOUT_S)
    hub.kill()
    unit.stop()
    start = datetime.now(UTC) + timedelta(hours=3)
    end = start + timedelta(hours=1)
    start_unit({"start": f"{start:%H:%M}", "end": f"{end:%H:%M}", "zone": "UTC"})
    wait_until(lambda: subscriber.get_messages("status")[-1]["health"] == "off schedule", TIMEOUT_S)
    assert unit.get_status()["deaf"] == "no microphone"
    hub.start().read_printed_settings()
    wait_until(lambda: get_fleet_entry(hub)["health"] == "off schedule", TIMEOUT_S)
    assert deaf_text in wait_for_fleet_page(hub, "deaf")
    assert get_fleet_entry(hub)["since"] == deaf_since

    # The microphone is repaired.
    connect_microphone()
    settings = yaml.safe_load(unit.config.read_text()) | {"schedule": {"listen": "always"}}
    unit.configure(**settings).process.send_signal(signal.SIGHUP)
    assert deaf_text not in wait_for_fleet_page(hub, "listening")
    assert wait_for_notification(3).title == "marsh-01 hears again"
    assert len(webhook.messages) == 4
    wait_until(lambda: len(subscriber.get_messages("alerts")) >= 4)
    alerts = [(alert["kind"], alert["active"]) for alert in subscriber.get_messages("alerts")]
    assert alerts == [("deaf", True), ("silent", True), ("silent", False), ("deaf", False)]
