"""Geographic coordinates, and the time zone and solar elevation at a location.

`tzfpy` and `astral` are imported on first use, since most users of `Coordinates` need neither.
"""

import math
import re
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

SAME_SITE_M = 200  # a smaller change is a more accurate fix of the same site, not a relocation
_METRES_PER_DEGREE = 111_200

# A row of zone.tab: country code, ISO 6709 latitude and longitude (seconds are optional), name.
_ZONE_ROW = re.compile(r"(?m)^(\w\w)\t([+-])(\d\d)(\d\d)\d*([+-])(\d{3})(\d\d)\d*\t(\S+)")


class Coordinates(NamedTuple):
    """A position in degrees. South and west are negative."""

    latitude: float
    longitude: float

    @property
    def is_valid(self) -> bool:
        """Whether the latitude and the longitude are both in range."""
        return abs(self.latitude) <= 90 and abs(self.longitude) <= 180

    @property
    def name(self) -> str:
        """The default name of a site at this position, such as 42.480N-76.450W."""
        north_or_south = "S" if self.latitude < 0 else "N"
        east_or_west = "W" if self.longitude < 0 else "E"
        return f"{abs(self.latitude):.3f}{north_or_south}-{abs(self.longitude):.3f}{east_or_west}"

    def compute_distance_m(self, other: Coordinates) -> float:
        """Return the distance to `other`, by the equirectangular approximation."""
        east_deg = (other.longitude - self.longitude + 180) % 360 - 180
        north_deg = other.latitude - self.latitude
        scaled_east_deg = east_deg * math.cos(math.radians(self.latitude))
        return _METRES_PER_DEGREE * math.hypot(north_deg, scaled_east_deg)

    def is_same_site(self, other: Coordinates) -> bool:
        """Return whether `other` is within `SAME_SITE_M` of this position."""
        return self.compute_distance_m(other) <= SAME_SITE_M


class ZoneLocation(NamedTuple):
    """The country and the principal city of a time zone."""

    country_code: str  # ISO 3166-1 alpha-2
    city: Coordinates


def compute_sun_elevation_deg(latitude: float, longitude: float, utc_s: float) -> float:
    """Return the sun's geometric angle above the horizon, without atmospheric refraction."""
    import astral.sun

    observer = astral.Observer(latitude, longitude)
    timestamp = datetime.fromtimestamp(utc_s, UTC)
    return astral.sun.elevation(observer, timestamp, with_refraction=False)


def find_zone_name(coordinates: Coordinates) -> str:
    """Return the IANA name of the zone at `coordinates`; at sea, a name such as Etc/GMT+5."""
    import tzfpy

    return tzfpy.get_tz(coordinates.longitude, coordinates.latitude)


@cache
def load_zone_locations() -> dict[str, ZoneLocation]:
    """Return the location of each zone that has one, by IANA name."""
    from importlib.resources import files

    table = files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8")
    locations = {}
    for country_code, *position, name in _ZONE_ROW.findall(table):
        city = Coordinates(_parse_degrees(*position[:3]), _parse_degrees(*position[3:]))
        locations[name] = ZoneLocation(country_code, city)
    return locations


def _parse_degrees(sign: str, degrees: str, minutes: str) -> float:
    return float(sign + degrees) + float(sign + minutes) / 60
