"""A fading or failed microphone raises an alert, shows on Fleet, and is notified once."""

from dataclasses import replace
from itertools import batched

import pytest

from arud.domain.time import DAY_S, HOUR_S, format_utc
from arud.hub.config import AlertSettings
from arud.hub.fleet.alerts import find_microphone_faults, update_alerts, update_microphone_alerts
from arud.hub.notifications.outbox import enqueue_notification
from arud.hub.notifications.unit_outages import build_outage_notifications
from arud.hub.report.microphone_warnings import describe_microphone_faults
from tests.support.count_data import get_page_text, store_summaries
from tests.support.hub_harness import DARK_S, SimulatedUnit
from tests.support.simulated_nights import Conditions, build_messages

pytestmark = pytest.mark.slow

QUIET = Conditions(3, call_rate=12, level_range_db=(2, 30))


class Season:
    """One live unit, whose nights are stored and checked in turn."""

    def __init__(self, harness, monkeypatch):
        self.harness = harness
        self.unit = SimulatedUnit(site_name="Marsh")
        self.night = 0
        self.alerts = []
        self.notifications = []
        monkeypatch.setattr("time.time", lambda: self.now_s)
        harness.now_s = self.now_s

    @property
    def now_s(self):
        """16:00 after the latest night, when reminders are due."""
        return DARK_S + (self.night - 1) * DAY_S + 17 * HOUR_S

    def run_nights(self, *conditions, batch_size=1):
        """Store a night for each of `conditions`, and run the hub's jobs after each batch."""
        for batch in batched(conditions, batch_size, strict=False):
            messages = []
            for item in batch:
                messages += build_messages(self.unit, self.night, item)
                self.night += 1
            self.harness.ingest(*messages, self.unit.build_status(utc=format_utc(self.now_s)))
            store_summaries(self.harness)
            with self.harness.engine.begin() as db:
                faults = find_microphone_faults(db, self.now_s)
                alerts = [*update_microphone_alerts(db, faults, self.now_s)]
                alerts += update_alerts(db, AlertSettings(), self.now_s)
                self.alerts += [(alert.kind, alert.active) for alert in alerts]
                for notification in build_outage_notifications(db, "https://hub", self.now_s):
                    enqueue_notification(db, notification, [], self.now_s)
                    self.notifications.append(notification)

    def describe_import(self):
        with self.harness.engine.connect() as db:
            return list(describe_microphone_faults(db, 0))


@pytest.fixture
def season(sqlite_harness, monkeypatch):
    return Season(sqlite_harness, monkeypatch)


def test_fading_microphone_is_notified_once_until_it_is_replaced(season):
    fading_nights = [replace(QUIET, gain_db=-min(0.7 * night, 10)) for night in range(28)]
    season.run_nights(*fading_nights, batch_size=4)
    assert season.alerts == [("losing sensitivity", True)]
    [notification] = season.notifications
    assert notification.title == "marsh-01 is losing sensitivity, at Marsh"
    assert "Dry and clean the microphone" in notification.heading
    assert notification.text.endswith("since the night of 20 Sep. https://hub/fleet/marsh-01")
    assert "losing sensitivity its microphone has faded by" in get_page_text(
        season.harness, "/fleet"
    )
    unit_text = get_page_text(season.harness, "/fleet/marsh-01")
    assert "Microphone needs a look It is losing sensitivity. Dry and clean" in unit_text
    assert "Its microphone, week by week" in unit_text
    assert "marsh-01: its microphone has faded by about" in season.describe_import()[0]

    season.run_nights(*[QUIET] * 5, batch_size=5)
    assert season.alerts[1:] == [("losing sensitivity", False)]
    assert season.notifications[1].title == "marsh-01 hears again"


@pytest.mark.parametrize("loss_db", [20, 45])
def test_failed_microphone_raises_alert_until_it_hears(season, loss_db):
    failed = replace(QUIET, gain_db=-loss_db, call_rate=0)
    season.run_nights(QUIET, QUIET, failed, failed)
    assert season.alerts == [("nearly deaf", True)]
    assert season.harness.get_units()["marsh-01"]["state"] == "nearly deaf"
    assert "marsh-01 at Marsh is nearly deaf" in get_page_text(season.harness, "/")
    assert season.notifications[0].title == "marsh-01 is nearly deaf, at Marsh"
    assert "failed for 6 minutes, on 2 nights from 22 September 2026" in season.describe_import()[0]

    season.run_nights(QUIET)
    assert season.alerts[1:] == [("nearly deaf", False)]


def test_gain_step_raises_no_alert(season):
    season.run_nights(*[QUIET] * 7, *[replace(QUIET, gain_db=-12)] * 8, batch_size=3)
    assert season.alerts == []
    assert season.describe_import() == []
