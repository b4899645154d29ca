"""Timestamps, nights and seasons.

Internally, a timestamp is seconds since the Unix epoch, and a night is the number of days from the
epoch to the date of its evening. Datetimes and text are used only for input and output.
"""

from datetime import UTC, date, datetime, timedelta

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 24 * HOUR_S
_NOON_S = 12 * HOUR_S
_DEGREES_PER_HOUR = 15
_EPOCH = date(1970, 1, 1)


def to_datetime(utc_s: float) -> datetime:
    """Convert a timestamp to a UTC datetime, rounded to the millisecond."""
    return datetime.fromtimestamp(round(utc_s, 3), UTC)


def format_utc(utc_s: float) -> str:
    """Format a timestamp in ISO 8601, such as 2026-09-20T03:15:00.250Z."""
    return to_datetime(utc_s).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def floor_to_hour(utc_s: float) -> int:
    """Return the start of the hour that contains `utc_s`."""
    return int(utc_s // HOUR_S) * HOUR_S


def get_night(utc_s: float, longitude: float | None) -> int:
    """Return the night that contains `utc_s`.

    Nights change at mean solar noon, or at noon UTC if `longitude` is None.
    """
    return int((utc_s + _get_solar_offset_s(longitude) - _NOON_S) // DAY_S)


def get_night_start_s(night: int, longitude: float | None) -> float:
    """Return the timestamp of the noon at which `night` starts."""
    return night * DAY_S + _NOON_S - _get_solar_offset_s(longitude)


def night_to_date(night: int) -> date:
    """Return the date of the evening of `night`."""
    return _EPOCH + timedelta(night)


def date_to_night(evening: date) -> int:
    """Return the night that starts on the date `evening`."""
    return (evening - _EPOCH).days


def get_season_start(night: int) -> int:
    """Return the first night of the season: the half year that contains one migration."""
    evening = night_to_date(night)
    first_month = 1 if evening.month < 7 else 7
    return date_to_night(date(evening.year, first_month, 1))


def _get_solar_offset_s(longitude: float | None) -> float:
    return (longitude or 0) / _DEGREES_PER_HOUR * HOUR_S
