"""Computes the time windows in which a unit listens."""

import math
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import batched, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from arud.domain.locations import compute_sun_elevation_deg
from arud.domain.time import DAY_S, night_to_date
from arud.unit.config.settings import Location, ScheduleSettings

_DAY_OFFSETS = range(-2, 4)  # enough to cover the next two days in every time zone
_SEARCH_STEP_S = 300


class ListeningWindow(NamedTuple):
    """UTC times. Near the poles a limit can be days away, and is then None."""

    start_s: float | None
    end_s: float | None


class _Interval(NamedTuple):
    """UTC times. A limit outside the searched days is infinite."""

    start_s: float
    end_s: float


def is_scheduled(schedule: ScheduleSettings, location: Location | None, utc_s: float) -> bool:
    """Return whether the unit should be listening at `utc_s`."""
    if schedule.listen == "always":
        return True
    intervals = _list_intervals(schedule, location, int(utc_s // DAY_S))
    return any(start_s <= utc_s < end_s for start_s, end_s in intervals)


def find_listening_window(
    schedule: ScheduleSettings, location: Location | None, utc_s: float
) -> ListeningWindow | None:
    """Return the current or next window.

    The result is None if the unit always listens, or if no window starts within two days.
    """
    if schedule.listen == "always":
        return None
    for start_s, end_s in _list_intervals(schedule, location, int(utc_s // DAY_S)):
        if end_s > max(utc_s, start_s):
            return ListeningWindow(_round_if_finite(start_s), _round_if_finite(end_s))
    return None


def describe_schedule(schedule: ScheduleSettings) -> str:
    """Return the schedule as text. The text is part of the settings id, so it must not change."""
    if schedule.listen == "hours":
        return f"{schedule.start:%H:%M} to {schedule.end:%H:%M} {schedule.zone}"
    if schedule.listen == "always":
        return "always"
    offsets = f"{schedule.start_offset_min:+g} min to {schedule.end_offset_min:+g} min"
    return f"sun below {schedule.sun_angle_deg:g} degrees, {offsets}"


def _round_if_finite(time_s: float) -> float | None:
    return round(time_s) if math.isfinite(time_s) else None


@lru_cache(maxsize=2)
def _list_intervals(
    schedule: ScheduleSettings, location: Location | None, day: int
) -> list[_Interval]:
    """Return the listening intervals around `day`, which counts UTC days from the epoch."""
    if schedule.listen == "hours":
        return [
            _get_fixed_interval(schedule, night_to_date(day + offset)) for offset in _DAY_OFFSETS
        ]
    assert location
    return [
        _Interval(dusk_s + 60 * schedule.start_offset_min, dawn_s + 60 * schedule.end_offset_min)
        for dusk_s, dawn_s in _find_dark_intervals(location, schedule.sun_angle_deg, day)
    ]


def _get_fixed_interval(schedule: ScheduleSettings, start_date: date) -> _Interval:
    assert schedule.start and schedule.end and schedule.zone
    zone = ZoneInfo(schedule.zone)
    end_date = start_date
    if schedule.end < schedule.start:
        end_date += timedelta(days=1)
    # Where daylight saving makes a local time ambiguous or nonexistent, use the longer interval.
    return _Interval(
        min(_list_timestamps(start_date, schedule.start, zone)),
        max(_list_timestamps(end_date, schedule.end, zone)),
    )


def _list_timestamps(local_date: date, local_time: time, zone: ZoneInfo) -> list[float]:
    """Return both interpretations of a local time, which differ only at a change of offset."""
    local = datetime.combine(local_date, local_time, zone)
    return [local.replace(fold=fold).timestamp() for fold in (0, 1)]


def _find_dark_intervals(location: Location, angle_deg: float, day: int) -> list[_Interval]:
    """Return the intervals around `day` in which the sun is below `angle_deg`.

    Only the sun's elevation is used, so the date line and the poles need no special cases.
    """
    times_s = range((day - 1) * DAY_S, (day + 3) * DAY_S + 1, _SEARCH_STEP_S)
    margins_deg = [
        compute_sun_elevation_deg(location.latitude, location.longitude, time_s) - angle_deg
        for time_s in times_s
    ]
    crossings_s = []
    if margins_deg[0] < 0:
        crossings_s.append(-math.inf)
    for time_s, (before, after) in zip(times_s, pairwise(margins_deg), strict=False):
        if (before < 0) != (after < 0):
            crossings_s.append(time_s + _SEARCH_STEP_S * before / (before - after))
    if margins_deg[-1] < 0:
        crossings_s.append(math.inf)
    return [_Interval(dusk_s, dawn_s) for dusk_s, dawn_s in batched(crossings_s, 2, strict=True)]
