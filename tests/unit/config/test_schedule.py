"""When a unit listens, at all latitudes and in all time zones."""

from datetime import date

import astral.sun
import pytest

from arud.formats.parsing import parse_utc
from arud.unit.config.schedule import is_scheduled
from arud.unit.config.settings import Location, ScheduleSettings

ITHACA = Location(latitude=42.48, longitude=-76.45)
SVALBARD = Location(latitude=78.2, longitude=15.6)
NIGHT = ScheduleSettings()


def count_scheduled_hours(schedule, location, start, duration_hours=24):
    start_s = parse_utc(start)
    times_s = [start_s + 60 * minute for minute in range(duration_hours * 60)]
    return sum(is_scheduled(schedule, location, time_s) for time_s in times_s) / 60


@pytest.mark.parametrize("angle_deg", [-6, -12])
@pytest.mark.parametrize("offset_min", [0, 45, -90])
def test_night_runs_from_dusk_to_dawn_with_offsets(angle_deg, offset_min):
    schedule = ScheduleSettings(
        sun_angle_deg=angle_deg, start_offset_min=offset_min, end_offset_min=-offset_min
    )
    arguments = (astral.Observer(42.48, -76.45), date(2026, 9, 21), -angle_deg, "America/New_York")
    start_s = astral.sun.dusk(*arguments).timestamp() + 60 * offset_min
    end_s = astral.sun.dawn(*arguments).timestamp() - 60 * offset_min
    assert not is_scheduled(schedule, ITHACA, start_s - 60)
    assert is_scheduled(schedule, ITHACA, start_s + 60)
    assert is_scheduled(schedule, ITHACA, end_s - 60)
    assert not is_scheduled(schedule, ITHACA, end_s + 60)


@pytest.mark.parametrize("longitude", [179.9, -179.9])
def test_night_is_same_on_both_sides_of_date_line(longitude):
    fiji = Location(latitude=-16.8, longitude=longitude)
    assert is_scheduled(NIGHT, fiji, parse_utc("2026-09-21T12:00Z"))
    assert count_scheduled_hours(NIGHT, fiji, "2026-09-21T00:00Z") == pytest.approx(11.2, abs=0.1)


@pytest.mark.parametrize(
    ("start", "expected_hours"), [("2026-06-21T00:00Z", 0), ("2026-12-21T00:00Z", 24)]
)
def test_polar_day_and_polar_night(start, expected_hours):
    schedule = ScheduleSettings(start_offset_min=120, end_offset_min=-120)
    assert count_scheduled_hours(schedule, SVALBARD, start) == expected_hours


@pytest.mark.parametrize(
    ("noon", "expected_hours"),
    [("2026-03-07T17:00Z", 9), ("2026-09-21T17:00Z", 10), ("2026-10-31T17:00Z", 11)],
)
def test_fixed_hours_follow_daylight_saving(noon, expected_hours):
    schedule = ScheduleSettings(start="20:00", end="06:00", zone="America/New_York")
    assert count_scheduled_hours(schedule, None, noon) == expected_hours


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_fixed_hours_work_at_extreme_utc_offsets(zone):
    schedule = ScheduleSettings(start="01:00", end="04:30", zone=zone)
    assert count_scheduled_hours(schedule, None, "2026-09-21T00:00Z", 48) == 7
