"""The checklist on a unit's page."""

import html
import itertools
import re
import time

import pytest

from arud.domain.time import DAY_S, format_utc
from tests.support.hub_harness import DARK_S, SimulatedUnit
from tests.support.sqlite_hub import create_sqlite_harness

HEALTHY_STATUS = {
    "health": "off schedule",
    "may_tune": True,
    "clips_mb_per_day": 3,
    "tagger": "yamnet-1",
    "model": "default-1+nighthawk-2+taxa-3",
    "microphone": "USB Audio",
    "heard": format_utc(DARK_S),
    "heard_level_dbfs": -52.2,
    "listens_from": "2100-09-20T23:35Z",
    "listens_until": "2100-09-21T10:25Z",
}
POLAR_SCHEDULE = {"listens_from": None, "listens_until": None}


@pytest.fixture(scope="module")
def get_unit_page_text(tmp_path_factory):
    """A function that stores a status for a new unit, and returns the text of its page."""
    harness = create_sqlite_harness(tmp_path_factory)
    unit_numbers = itertools.count()

    def get_unit_page_text(status_fields):
        name = f"unit-{next(unit_numbers)}"
        harness.ingest(SimulatedUnit(name).build_status(**status_fields))
        page = harness.web.get(f"/fleet/{name}").text
        return " ".join(html.unescape(re.sub("<.*?>", " ", page)).split())

    yield get_unit_page_text
    harness.engine.dispose()


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({}, "Microphone fine USB Audio is working. Sound level fine -52 dBFS"),
        ({}, "Tonight's hours fine Mon 20 Sep, 19:35 EDT to Tue 21 Sep, 06:25 EDT"),
        ({}, "Models fine It counts calls and names them."),
        ({"deaf": "no microphone", "heard": None}, "Microphone not working None was found. Check"),
        ({"deaf": "dead signal"}, "Microphone not working It is plugged in, but gives no sound"),
        ({"deaf": "dead signal"}, "Sound level not known"),
        ({"heard_level_dbfs": -86}, "Sound level needs a look -86 dBFS is very quiet"),
        ({"heard_faults": ["hum"]}, "Sound level needs a look -52 dBFS. It hears mains hum"),
        ({"clock": "untrusted"}, "Clock not working It is not set"),
        ({"utc": format_utc(time.time() + DAY_S)}, "hours ahead of the hub's"),
        ({"model": "default-1+taxa-3"}, "Models needs a look It has no second stage"),
        ({"model": "default-1", "longitude": 16.4}, "cannot hear waders"),
        ({"model": "default-1+birdnet-2", "longitude": 16.4}, "Models fine It counts calls and"),
        ({"tagger": None}, "Models needs a look It has no tagger"),
        ({"may_tune": None, "heard": None}, "Microphone not known This unit's release does not"),
        (POLAR_SCHEDULE, "Tonight's hours needs a look It gets too little darkness"),
        (
            POLAR_SCHEDULE | {"health": "listening"},
            "Tonight's hours fine It is dark here for days on end",
        ),
        ({"online": False}, "Microphone was fine"),
    ],
)
def test_reports_result_for_status(get_unit_page_text, overrides, expected_text):
    assert expected_text in get_unit_page_text(HEALTHY_STATUS | overrides)
