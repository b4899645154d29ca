"""The state, outages and alerts that the hub derives from a unit's messages."""

from dataclasses import replace

import pytest

from arud.domain.time import DAY_S, HOUR_S, format_utc
from arud.hub.config import AlertSettings, CountSettings
from arud.hub.fleet.alerts import list_active_alerts, list_alert_history, update_alerts
from arud.hub.fleet.overview import list_unit_overviews
from arud.hub.ingest.intake import Intake
from arud.protocol.messages import MAX_DETECTIONS
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call, build_minute_spans

DEAF = {"health": "no microphone", "deaf": "no microphone"}
RESTING = {"health": "off schedule"}
OFFLINE = {"online": False, "health": "offline"}


def format_minute(minute):
    return format_utc(DARK_S + 60 * minute)


class Timeline:
    """One unit and a hub, with times in minutes from 23:00 EDT on 20 September."""

    def __init__(self, harness):
        self.engine = harness.engine
        self.unit = SimulatedUnit()
        self.now_s = DARK_S
        self._intake = Intake(harness.engine, lambda: self.now_s)

    def advance_to(self, minute, *messages):
        """Ingest `messages` at `minute`, and return (kind, is_active) for each changed alert."""
        self.now_s = DARK_S + 60 * minute
        self._intake.store_batch(list(messages))
        with self.engine.begin() as db:
            alerts = update_alerts(db, AlertSettings(), self.now_s)
            return [(alert.kind, alert.active) for alert in alerts]

    def build_status(self, minute, **fields):
        return self.unit.build_status(utc=format_minute(minute), **fields)

    def send_status(self, minute, **fields):
        return self.advance_to(minute, self.build_status(minute, **fields))

    def get_overview(self):
        with self.engine.connect() as db:
            [overview] = list_unit_overviews(db, CountSettings(), self.now_s)
        return overview

    def get_state_and_reasons(self):
        overview = self.get_overview()
        return [overview.state, *overview.reasons]


@pytest.fixture
def timeline(harness):
    return Timeline(harness)


def test_deaf_alert_outlasts_disconnection_and_keeps_its_start(timeline):
    last_will = timeline.build_status(0, **OFFLINE)
    deaf_reason = "no microphone since Sun 20 Sep, 23:10 EDT"
    assert timeline.send_status(0) == []
    assert timeline.send_status(10, **DEAF) == []
    assert timeline.advance_to(13) == [("deaf", True)]

    assert timeline.advance_to(20, last_will) == []
    assert timeline.advance_to(23) == [("silent", True)]
    assert timeline.get_state_and_reasons() == [
        "silent",
        "offline since Sun 20 Sep, 23:20 EDT",
        f"before that: {deaf_reason}",
    ]

    assert timeline.send_status(90, **DEAF) == [("silent", False)]
    assert timeline.get_state_and_reasons() == ["deaf", deaf_reason]
    with timeline.engine.connect() as db:
        assert [alert.description for alert in list_active_alerts(db)] == [deaf_reason]

    assert timeline.send_status(100) == [("deaf", False)]
    with timeline.engine.connect() as db:
        history = list_alert_history(db, DARK_S, DARK_S + DAY_S, "marsh-01")
    assert [alert.description for alert in history] == [
        "offline from Sun 20 Sep, 23:20 EDT to Mon 21 Sep, 00:30 EDT",
        "no microphone from Sun 20 Sep, 23:10 EDT to Mon 21 Sep, 00:40 EDT",
    ]


@pytest.mark.parametrize(
    ("was_seen_online", "earlier_reasons"), [(True, ["before that: under-voltage"]), (False, [])]
)
def test_last_will_restores_no_obsolete_reasons(timeline, was_seen_online, earlier_reasons):
    problems = {"broker": "check mqtt://"}
    last_will = timeline.build_status(0, backlog=102, problems=problems, **OFFLINE)
    if was_seen_online:
        timeline.send_status(0, backlog=102)
        timeline.send_status(10, under_voltage=True)

    timeline.advance_to(15, last_will)

    expected = ["silent", "offline since Sun 20 Sep, 23:15 EDT", *earlier_reasons]
    assert timeline.get_state_and_reasons() == expected


def test_last_will_does_not_restore_resolved_microphone_fault(timeline):
    timeline.send_status(0, **DEAF)
    timeline.send_status(1)

    timeline.advance_to(5, timeline.build_status(0, **DEAF | OFFLINE))

    assert timeline.advance_to(10) == [("silent", True)]


@pytest.mark.parametrize("clock", ["trusted", "untrusted"])
def test_retained_status_does_not_end_silence(timeline, clock):
    status = timeline.build_status(0, clock=clock)
    timeline.advance_to(0, status)
    assert timeline.advance_to(30) == [("silent", True)]

    assert timeline.advance_to(60, replace(status, is_retained=True)) == []
    assert timeline.get_overview().reasons[0] == "nothing heard since Sun 20 Sep, 23:00 EDT"

    timeline.advance_to(70, timeline.build_status(0, **OFFLINE))
    assert timeline.get_overview().reasons[0] == "offline since Sun 20 Sep, 23:00 EDT"


def test_deaf_unit_stays_deaf_after_daytime_restart(timeline):
    timeline.send_status(0, **DEAF)
    assert timeline.send_status(10, **DEAF) == [("deaf", True)]

    assert timeline.send_status(720, health="starting") == []
    assert timeline.send_status(721, **RESTING) == []

    assert timeline.get_state_and_reasons() == ["deaf", "no microphone since Sun 20 Sep, 23:00 EDT"]
    assert timeline.send_status(1260) == [("deaf", False)]


def test_daytime_microphone_check_ends_deaf_alert(timeline):
    timeline.send_status(0, **DEAF)
    assert timeline.send_status(10, **DEAF) == [("deaf", True)]

    assert timeline.send_status(721, heard=format_minute(720), **RESTING) == [("deaf", False)]


def test_digests_date_microphone_fault_during_disconnection(timeline):
    def build_digest(hour_index, first_gap, second_gap):
        hour_s = DARK_S + hour_index * HOUR_S
        spans = build_minute_spans(hour_s, range(20), gap=first_gap)
        spans += build_minute_spans(hour_s, range(20, 60), gap=second_gap)
        return timeline.unit.build_digest_from_spans(hour_s, spans)

    timeline.send_status(0)
    timeline.advance_to(
        700, build_digest(1, None, "dead signal"), build_digest(2, "dead signal", "dead signal")
    )
    timeline.send_status(701, deaf="dead signal", **RESTING)
    assert timeline.get_state_and_reasons() == ["deaf", "dead signal since Mon 21 Sep, 00:20 EDT"]

    timeline.advance_to(2100, build_digest(24, "dead signal", None))
    timeline.send_status(2101, heard=format_minute(2101), **RESTING)
    assert timeline.get_state_and_reasons() == ["resting"]


def test_uses_start_of_microphone_fault_from_status(timeline):
    assert timeline.send_status(60, deaf_since=format_minute(5), **DEAF) == [("deaf", True)]
    assert timeline.get_state_and_reasons() == ["deaf", "no microphone since Sun 20 Sep, 23:05 EDT"]


def test_lists_reasons_worst_first(timeline):
    problems = {"config": "invalid", "broker": "slow", "disk": "read-only"}

    timeline.send_status(0, problems=problems, disk_free_mb=150, backlog=1200, faults=["clipping"])

    assert timeline.get_state_and_reasons() == [
        "short of disk",
        "read-only",
        "150 MB free",
        "1,200 messages unsent",
        "slow",
        "signal: clipping",
        "config: invalid",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("batch_minutes", [1, 15, 60])
def test_heavy_migration_alert_does_not_flap_with_batching(timeline, batch_minutes):
    last_flight_minute = 130
    unsent_calls = []
    last_call = None
    changes = []
    for minute in range(1, 200):
        if minute <= last_flight_minute:
            end_s = DARK_S + 60 * minute
            unsent_calls += [build_call(end_s - age_s) for age_s in range(51, 0, -10)]
            last_call = format_utc(unsent_calls[-1].time_s)
        messages = []
        if minute % 10 == 1:
            messages.append(timeline.build_status(minute, last_call=last_call))
        if minute % batch_minutes == 0:
            for start in range(0, len(unsent_calls), MAX_DETECTIONS):
                calls = unsent_calls[start : start + MAX_DETECTIONS]
                messages.append(timeline.unit.build_detections_from_calls(calls))
            unsent_calls = []
        changes += [(minute, change) for change in timeline.advance_to(minute, *messages)]

    [(_, start_change), (end_minute, end_change)] = changes
    assert start_change == ("heavy migration", True)
    assert end_change == ("heavy migration", False)
    assert last_flight_minute < end_minute <= last_flight_minute + 11 + batch_minutes


def test_rate_is_of_last_night_until_sunset(timeline):
    calls = [build_call(DARK_S + second) for second in range(1, 13)]
    timeline.advance_to(60, *timeline.unit.build_hour_from_calls(DARK_S, calls))
    timeline.send_status(900, **RESTING)
    assert timeline.get_overview().night_summary == "12 calls an hour"

    timeline.send_status(1260, **RESTING)
    assert timeline.get_overview().night_summary == "not listened"
    assert timeline.get_overview().listened_tonight_s == 0

    timeline.send_status(1280, calls_tonight=3)
    assert timeline.get_overview().night_summary == "3 calls so far"


def test_nine_usable_minutes_give_no_rate(timeline):
    calls = [build_call(DARK_S + 1)]
    spans = build_minute_spans(DARK_S, range(9))
    timeline.advance_to(60, *timeline.unit.build_hour_from_calls(DARK_S, calls, spans))

    timeline.send_status(900, **RESTING)

    assert timeline.get_overview().night_summary == "too little usable time"
