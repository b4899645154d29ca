"""Darkness at a site: which minutes are too light to count, and which night is the current one."""

from functools import lru_cache

from arud.domain.locations import Coordinates, compute_sun_elevation_deg
from arud.domain.time import HOUR_S
from arud.hub.db.sites import Site

MINUTES_PER_HOUR = 60
# Within an hour, the sun's elevation deviates from a straight line by less than this.
_MAX_CURVATURE_DEG = 1.0
_MIDNIGHT_AFTER_NOON_S = 12 * HOUR_S
# Half-widths of the period around solar midnight that is treated as dark.
_MIN_DARK_HALF_WIDTH_S = 2 * HOUR_S  # even where the sun does not set
_DEFAULT_DARK_HALF_WIDTH_S = 6 * HOUR_S  # for a site without coordinates


@lru_cache(maxsize=50_000)
def compute_sunlit_minutes(
    coordinates: Coordinates | None, start_s: float, max_elevation_deg: float
) -> bytes:
    """Return 60 flags: whether the sun is above `max_elevation_deg` at each minute's midpoint.

    Without `coordinates`, no minute is flagged. The sun's position is slow to compute, so the hour
    from `start_s` is bisected only where the elevation may cross the limit.
    """
    if coordinates is None:
        return bytes(MINUTES_PER_HOUR)

    def compute_margin_deg(minute: int) -> float:
        return (
            compute_sun_elevation_deg(*coordinates, start_s + 60 * minute + 30) - max_elevation_deg
        )

    def bisect_minutes(start: int, start_margin: float, end: int, end_margin: float) -> bytes:
        minute_count = end - start
        max_deviation_deg = _MAX_CURVATURE_DEG * (minute_count / MINUTES_PER_HOUR) ** 2
        is_far_from_limit = min(abs(start_margin), abs(end_margin)) > max_deviation_deg
        if minute_count == 1 or (is_far_from_limit and start_margin * end_margin > 0):
            return bytes([start_margin > 0]) * minute_count
        middle = (start + end) // 2
        middle_margin = compute_margin_deg(middle)
        first_half = bisect_minutes(start, start_margin, middle, middle_margin)
        return first_half + bisect_minutes(middle, middle_margin, end, end_margin)

    return bisect_minutes(
        0, compute_margin_deg(0), MINUTES_PER_HOUR, compute_margin_deg(MINUTES_PER_HOUR)
    )


def is_dark(site: Site, utc_s: float) -> bool:
    """Return whether `utc_s` is between sunset and sunrise at `site`."""
    since_noon_s = utc_s - site.get_night_start_s(site.get_night(utc_s))
    from_midnight_s = abs(since_noon_s - _MIDNIGHT_AFTER_NOON_S)
    if site.coordinates is None:
        return from_midnight_s <= _DEFAULT_DARK_HALF_WIDTH_S
    return (
        from_midnight_s <= _MIN_DARK_HALF_WIDTH_S
        or compute_sun_elevation_deg(*site.coordinates, utc_s) < 0
    )


def get_current_night(site: Site, now_s: float) -> int:
    """Return tonight once the sun has set, and last night during the day."""
    night = site.get_night(now_s)
    is_before_midnight = now_s - site.get_night_start_s(night) < _MIDNIGHT_AFTER_NOON_S
    if is_before_midnight and not is_dark(site, now_s):
        return night - 1
    return night
