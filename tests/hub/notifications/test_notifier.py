"""Which notifications reach a real SMTP server and a webhook, and when."""

import io
import logging
import re
import time
from datetime import UTC, datetime

import pytest

from arud.domain.time import DAY_S, format_utc
from arud.hub.config import load_hub_config
from arud.hub.fleet.alerts import update_alerts
from arud.hub.fleet.commands import claim_due_commands
from arud.hub.ingest.intake import Intake
from arud.hub.notifications.channels import Channel
from arud.hub.notifications.notifier import Notifier
from arud.hub.web.app import create_app
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call, create_owner_client
from tests.support.receivers import SECRET
from tests.support.recordings import run_detect, synthesize_samples, write_audiomoth_wav

DEAF = {"health": "no microphone", "deaf": "no microphone"}
DAY_MINUTES = 24 * 60


class NotifierHarness:
    """Runs the hub's jobs in simulated time. Minute 0 is 23:00 on 20 September, in Ithaca."""

    def __init__(self, harness, *recipients, **settings):
        section = {"to": list(recipients), "hub_url": "https://hub.example.org/"} | settings
        self.config = load_hub_config(None, {"notifications": section})
        self.engine = harness.engine
        self.now_s = DARK_S
        self.intake = Intake(self.engine, lambda: self.now_s)
        self.channels = [Channel(recipient) for recipient in self.config.notifications.to]
        self.restart_notifier()

    def restart_notifier(self):
        self.notifier = Notifier(self.engine, self.config, self.channels, "")

    def run_minute(self, minute, *messages):
        """Set the clock to `minute`, ingest `messages`, and run each job once."""
        self.now_s = DARK_S + 60 * minute
        self.intake.store_batch(list(messages))
        with self.engine.begin() as db:
            list(update_alerts(db, self.config.alerts, self.now_s))
        self.notifier.check_outages(self.now_s)
        self.notifier.check_counts(self.now_s)
        for channel in self.channels:
            self.notifier.send_messages(channel, self.now_s)

    def run_minutes(self, minutes, build_messages=lambda minute: ()):
        for minute in minutes:
            self.run_minute(minute, *build_messages(minute))

    def create_web_client(self):
        return create_owner_client(create_app(self.engine, channels=self.channels))


def build_recipient(topic, receiver):
    return {"url": receiver.url, "send": topic}


def list_titles(receiver):
    return [message.title for message in receiver.messages]


@pytest.mark.slow
def test_simultaneous_outages_make_one_message(harness, webhook):
    hub = NotifierHarness(harness, build_recipient("trouble", webhook))
    units = [SimulatedUnit(f"u{index:02}", site="Marsh", site_name="Marsh") for index in range(50)]
    hub.run_minute(0, *(unit.build_status() for unit in units))
    for group in range(5):  # the broker publishes their wills over several minutes
        wills = [unit.build_status(online=False) for unit in units[group::5]]
        hub.run_minute(1 + group / 2, *wills)
    hub.run_minutes([3.5, 4, 4.5, 5, 6, 7, 30, 60])
    [message] = webhook.messages
    assert message.title == "Silent (50)"
    line_pattern = r"- u\d\d, at Marsh: offline since Sun 20 Sep, 23:0\d EDT"
    assert len(re.findall(line_pattern, message.body)) == 50

    hub.run_minute(61, *(unit.build_status() for unit in units))
    hub.run_minute(63)
    assert list_titles(webhook)[1:] == ["Back in touch (50)"]


@pytest.mark.slow
def test_messages_survive_mail_outage_and_restart(harness, webhook, mailbox, caplog, monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(log)])
    caplog.set_level(logging.DEBUG)
    recipients = [build_recipient("trouble", mailbox), build_recipient("trouble", webhook)]
    hub = NotifierHarness(harness, *recipients)
    first, second = SimulatedUnit("one"), SimulatedUnit("other")
    hub.run_minute(0, first.build_status(**DEAF), second.build_status())
    hub.run_minutes([3, 5, 6])
    hub.run_minute(7, second.build_status(**DEAF))
    hub.run_minutes([10, 12, 21])
    assert len(webhook.messages) == 2
    page = hub.create_web_client().get("/notifications").text
    assert "2 notices waiting: the server could not be reached" in page
    assert "a notification to address 1 failed and will be retried" in log.getvalue()
    assert SECRET not in page + log.getvalue()

    hub.restart_notifier()
    mailbox.start()
    hub.run_minutes([24, 45], lambda _: [first.build_status(**DEAF), second.build_status(**DEAF)])
    [message] = mailbox.messages
    assert message.title == "Deaf (2)"
    assert "Check the microphone's plug" in message.body
    assert len(webhook.messages) == 2


@pytest.mark.slow
def test_flapping_link_is_reported_once_until_it_stays_down(harness, webhook):
    hub = NotifierHarness(harness, build_recipient("trouble", webhook))
    unit = SimulatedUnit(site_name="Marsh")
    hub.run_minutes(range(0, 185, 5), lambda minute: [unit.build_status(online=minute % 20 == 0)])
    assert list_titles(webhook) == ["marsh-01 is silent, at Marsh", "marsh-01 is back"]
    hub.run_minutes([190, 220, 225], lambda _: [unit.build_status(online=False)])
    assert list_titles(webhook)[2:] == ["marsh-01 is silent, at Marsh"]


@pytest.mark.slow
def test_ongoing_outage_is_repeated_each_afternoon(harness, webhook):
    hub = NotifierHarness(harness, build_recipient("trouble", webhook), gather_s=0)
    unit = SimulatedUnit()
    local_hours = []
    for hour in range(48):
        hub.run_minute(60 * hour, unit.build_status(**DEAF))
        new_message_count = len(webhook.messages) - len(local_hours)
        local_hours += [(23 + hour) % 24] * new_message_count
    assert local_hours == [0, 16, 15]  # sunset is just after 19:00, and the next day just before
    assert list_titles(webhook)[1] == "marsh-01 is still deaf, and dusk is near"


@pytest.mark.slow
def test_watched_taxon_is_reported_once_with_clip_link(harness, webhook):
    recipient = build_recipient("watch", webhook)
    hub = NotifierHarness(harness, recipient, watch="american redstart, thrush sp.")
    unit = SimulatedUnit(site_name="Marsh")
    clip = unit.build_clip(1, utc_s=DARK_S + 0.01)

    def build_one_call(offset_s, *labels):
        return unit.build_detections_from_calls([build_call(DARK_S + offset_s, *labels)])

    hub.run_minute(0, unit.build_status())
    hub.run_minute(1, unit.build_detections(DARK_S, [0.9, 0.9]), build_one_call(5, "OVEN"))
    hub.run_minute(3)
    with harness.engine.begin() as db:
        [(_, command)] = claim_due_commands(db, hub.now_s)
    assert command.request.call == "j1-1-1"
    assert webhook.messages == []

    hub.run_minute(4, clip)
    hub.run_minute(6, build_one_call(300, "AMRE"))
    hub.run_minute(60)
    [(title, body)] = webhook.messages
    assert title == "American Redstart at Marsh"
    assert "Sun 20 Sep, 23:00 EDT: 1 call so far (unchecked). Listen: https://hub.exa" in body
    _, review_path = body.split("example.org")
    assert "/review/sound?clip=" in harness.web.get(review_path).text

    hub.run_minute(61, build_one_call(3600, "SWTH", "low"))
    hub.run_minutes([72, 74])
    assert "Swainson's Thrush at Marsh" in webhook.messages[1].body
    assert "No clip has come yet" in webhook.messages[1].body


@pytest.mark.slow
def test_heavy_migration_is_relative_to_each_site(harness, webhook):
    def build_hour(unit, nights_ago, call_count):
        hour_s = DARK_S - nights_ago * DAY_S
        calls = [build_call(hour_s + 20 * index + 1) for index in range(call_count)]
        return unit.build_hour_from_calls(hour_s, calls)

    hub = NotifierHarness(harness, build_recipient("heavy", webhook))
    quiet = SimulatedUnit("a", site_name="Quiet")
    busy = SimulatedUnit("b", "k", 43, site_name="Busy")
    history = []
    for nights_ago in range(1, 9):
        history += build_hour(quiet, nights_ago, nights_ago)
        history += build_hour(busy, nights_ago, 90 + nights_ago)
    hub.run_minute(-60, *history)
    hub.run_minute(61, *build_hour(quiet, 0, 60), *build_hour(busy, 0, 60))
    hub.run_minutes([63, 90, 120])
    [message] = webhook.messages
    assert message.title == "Heavy migration over Quiet"
    assert "60 calls an hour so far tonight; 90 % of its nights have 8 or fewer" in message.body

    burst = busy.build_detections_from_calls([build_call(DARK_S + 7200 + s) for s in range(55)])
    hub.run_minute(121, burst, busy.build_status(utc=format_utc(DARK_S + 7260)))
    hub.run_minute(123)
    assert "330 calls an hour over the last 10 minutes" in webhook.messages[1].body


@pytest.mark.slow
def test_report_is_sent_once_after_dawn_even_without_records(harness, mailbox):
    hub = NotifierHarness(harness, build_recipient("report", mailbox.start()))
    unit = SimulatedUnit(site_name="<b>Marsh")
    status = unit.build_status()
    hour = unit.build_hour_from_calls(DARK_S, [build_call(DARK_S + 9, "OVEN")])
    hub.run_minute(61, status, *hour)
    hub.run_minutes([300, 470, 472], lambda _: [unit.build_status()])
    assert mailbox.messages == []

    hub.run_minutes([510, 512, 600, 900], lambda _: [unit.build_status()])
    [(title, body)] = mailbox.messages
    assert title == "Night flight calls: the night of Sunday 20 September 2026"
    assert "Ovenbird: 1 call (unchecked)" in body
    assert "/report?night=2026-09-20" in body
    assert "<b>Marsh: 1 call" in body
    assert mailbox.last_email.get_body(["html"]) is None

    hub.run_minutes([DAY_MINUTES + 510, DAY_MINUTES + 512])
    assert "Nothing is known to have listened" in mailbox.messages[1].body
    assert "nothing heard since Mon 21 Sep, 14:00 EDT" in mailbox.messages[1].body


@pytest.mark.slow
def test_hub_without_live_units_reports_latest_imported_night(harness, webhook, tmp_path):
    for day in (19, 20):
        write_audiomoth_wav(
            tmp_path / "card", datetime(2025, 9, day, 4, tzinfo=UTC), synthesize_samples(day)
        )
    site_options = ("--site", "Marsh", "--location", "42.48,-76.45")
    assert run_detect(tmp_path / "card", "-o", tmp_path / "results", *site_options) == 0
    assert harness.run_command("import", tmp_path / "results") == 0
    hub = NotifierHarness(harness, build_recipient("report", webhook))
    import_minute = (time.time() - DARK_S) / 60
    hub.run_minutes([import_minute, import_minute + 2])
    assert webhook.messages == []

    after_retention = 15 * DAY_MINUTES
    delays = (6, 8, 60, after_retention, after_retention + 2, after_retention + 4)
    hub.run_minutes(import_minute + delay for delay in delays)
    assert list_titles(webhook) == ["Night flight calls: the night of Friday 19 September 2025"]


@pytest.mark.slow
def test_page_sends_test_message(harness, webhook):
    web = NotifierHarness(harness, webhook.url).create_web_client()
    response = web.post("/notifications/test", data={"name": "address 1"}, follow_redirects=True)
    assert "A test went to address 1" in response.text
    assert list_titles(webhook) == ["A test from arud"]
