"""Typed rows of `sites`, and queries that resolve merged sites and their locations."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from typing import Any, Self
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Row, Select, func, select

from arud.domain.locations import Coordinates, find_zone_name
from arud.domain.time import get_night, get_night_start_s
from arud.hub.db.statements import RowValues
from arud.hub.db.tables import locations, sites

_SOLAR_MINUTES_PER_DEGREE = 4


@dataclass(frozen=True)
class Site:
    """A row of `sites`.

    Attributes:
        is_named: False while `name` is only derived from coordinates or from a recorder's name.
        zone: An IANA time zone that overrides the one at the coordinates.
        merged_into: The key of the site that this site's records count for.
        merge_parent: The key of the site that it was merged into, which may be merged itself.
    """

    key: int
    name: str
    is_named: bool = False
    latitude: float | None = None
    longitude: float | None = None
    zone: str | None = None
    merged_into: int | None = None
    merge_parent: int | None = None
    is_removed: bool = False

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        """Build a site from a result row that includes the columns of `sites`."""
        return cls(
            key=row.key,
            name=row.name,
            is_named=row.is_named,
            latitude=row.latitude,
            longitude=row.longitude,
            zone=row.zone,
            merged_into=row.merged_into,
            merge_parent=row.merge_parent,
            is_removed=row.is_removed,
        )

    @classmethod
    def from_coordinates(cls, coordinates: Coordinates, name: str = "") -> Self:
        """Build a site that is not in the database. Its key is 0."""
        return cls(
            key=0,
            name=name,
            is_named=bool(name),
            latitude=coordinates.latitude,
            longitude=coordinates.longitude,
        )

    def to_values(self) -> RowValues:
        """Return the values to store in `sites`."""
        return {
            "key": self.key,
            "name": self.name,
            "is_named": self.is_named,
            "latitude": self.latitude,
            "longitude": self.longitude,
            "zone": self.zone,
            "merged_into": self.merged_into,
            "merge_parent": self.merge_parent,
            "is_removed": self.is_removed,
        }

    @property
    def coordinates(self) -> Coordinates | None:
        """The site's position, if known."""
        if self.latitude is None or self.longitude is None:
            return None
        return Coordinates(self.latitude, self.longitude)

    @cached_property
    def timezone(self) -> tzinfo:
        """The configured time zone, else the one at the coordinates, else UTC."""
        zone_name = self.zone
        if not zone_name and self.coordinates:
            zone_name = find_zone_name(self.coordinates)
        if not zone_name:
            return UTC
        return ZoneInfo(zone_name)

    def to_local_time(self, utc_s: float) -> datetime:
        """Convert a Unix timestamp to the site's time zone."""
        return datetime.fromtimestamp(utc_s, self.timezone)

    def get_night(self, utc_s: float) -> int:
        """Return the night that contains `utc_s`, as the day number of its evening."""
        return get_night(utc_s, self._meridian_deg)

    def get_night_start_s(self, night: int) -> int:
        """Return the Unix timestamp of the solar noon at which `night` begins."""
        return round(get_night_start_s(night, self._meridian_deg))

    @property
    def _meridian_deg(self) -> float:
        """The longitude, rounded so that a night's boundary never splits a digest's minute."""
        offset_minutes = round(_SOLAR_MINUTES_PER_DEGREE * (self.longitude or 0))
        return offset_minutes / _SOLAR_MINUTES_PER_DEGREE


def read_all_sites(connection: Connection) -> list[Site]:
    """Return every site, including merged and removed ones, sorted by name."""
    all_sites = [Site.from_row(row) for row in connection.execute(select(sites))]
    return sorted(all_sites, key=lambda site: site.name.casefold())


def read_active_sites(connection: Connection) -> list[Site]:
    """Return the sites that are neither merged nor removed, sorted by name."""
    all_sites = read_all_sites(connection)
    return [site for site in all_sites if site.merged_into is None and not site.is_removed]


def read_sites_by_location(
    connection: Connection, location_keys: Collection[int] | Select[Any]
) -> dict[int, Site]:
    """Map each known key in `location_keys` to the site that it counts for, after merges."""
    effective_sites = sites.alias()
    effective_key = func.coalesce(sites.c.merged_into, sites.c.key)
    query = (
        select(locations.c.key.label("location_key"), effective_sites)
        .join_from(locations, sites)
        .join(effective_sites, effective_sites.c.key == effective_key)
        .where(locations.c.key.in_(location_keys))
    )
    return {row.location_key: Site.from_row(row) for row in connection.execute(query).all()}


def read_location_keys(connection: Connection, site_keys: Collection[int]) -> list[int]:
    """Return the keys of the locations that count for any of `site_keys`, after merges."""
    is_target = sites.c.key.in_(site_keys) & sites.c.merged_into.is_(None)
    is_merged_into_target = sites.c.merged_into.in_(site_keys)
    query = select(locations.c.key).join(sites).where(is_target | is_merged_into_target)
    return list(connection.scalars(query))


def select_merged_site_keys(site: Site) -> Select[Any]:
    """Return a subquery for the key of `site` and the keys of the sites merged into it."""
    return select(sites.c.key).where((sites.c.key == site.key) | (sites.c.merged_into == site.key))


def read_own_site_keys(connection: Connection, site: Site) -> dict[int, int]:
    """Map each location that counts for `site` to the key of its own site, before any merge."""
    query = select(locations).where(locations.c.site.in_(select_merged_site_keys(site)))
    return {row.key: row.site for row in connection.execute(query)}


def find_merged_sites(site: Site, all_sites: Collection[Site]) -> list[Site]:
    """Return those of `all_sites` that were merged into `site`, directly or through another."""
    merged_sites = []
    for other in all_sites:
        if other.merge_parent == site.key:
            merged_sites += [other, *find_merged_sites(other, all_sites)]
    return merged_sites
