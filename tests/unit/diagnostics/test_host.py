"""`arud check --only hours`, which reveals a mistyped location."""

import time

import pytest

from arud.config import validate_config
from arud.domain.locations import Coordinates
from arud.hub.db.sites import Site
from arud.unit.config.settings import Config
from arud.unit.diagnostics import CheckWarningError
from arud.unit.diagnostics.host import check_hours
from tests.support.fake_unit import TRUE_START_S


@pytest.fixture
def run_check(monkeypatch):
    def check_hours_at(system_zone, latitude, longitude):
        monkeypatch.setenv("TZ", system_zone)
        monkeypatch.setattr(time, "time", lambda: TRUE_START_S - 10 * 3600)
        settings = {"unit": "a", "location": {"latitude": latitude, "longitude": longitude}}
        return check_hours(validate_config(Config, settings, "test"))

    return check_hours_at


def test_shows_tonights_hours(run_check):
    assert run_check("America/New_York", 42.48, -76.45) == (
        "it listens from Sun 19:34 until Mon 06:24, America/New_York time"
    )


@pytest.mark.parametrize("system_zone", ["UTC", "America/Vancouver", "America/Denver"])
def test_uses_same_time_zone_as_hub(run_check, system_zone):
    hub_zone = Site.from_coordinates(Coordinates(45.5, -122.7)).timezone
    assert str(hub_zone) == "America/Los_Angeles"
    assert run_check(system_zone, 45.5, -122.7) == (
        f"it listens from Sun 19:41 until Mon 06:27, {hub_zone} time"
    )


@pytest.mark.parametrize(
    ("system_zone", "latitude", "longitude", "pattern"),
    [
        ("America/New_York", 42.48, 76.45, "from Sun 09:2.*Asia/Bishkek.*minus sign"),
        ("Australia/Sydney", 33.9, 151.2, "minus sign"),
    ],
)
def test_warns_of_missing_minus_sign(run_check, system_zone, latitude, longitude, pattern):
    with pytest.raises(CheckWarningError, match=pattern):
        run_check(system_zone, latitude, longitude)
