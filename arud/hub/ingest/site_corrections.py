"""Corrects a site's position or name when its recordings are imported again with another.

Without this, a new position would make a second site, and a new name would be ignored.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from arud.hub.counts.invalidation import rebuild_site_nights
from arud.hub.db.sites import Site, read_all_sites
from arud.hub.db.statements import SITES_LOCK, acquire_advisory_lock
from arud.hub.db.tables import locations, origins, sites
from arud.hub.ingest.locations import ReportedLocation, store_location

# The end of a recording's location label; see `Coordinates.name`.
_LABEL_POSITION_PATTERN = re.compile(r"(^|, )\d+\.\d{3}[NS]-\d+\.\d{3}[EW]$")


class LocationChange(NamedTuple):
    """The stored location of some recordings, and the one that their results now state."""

    old_key: int
    new_location: ReportedLocation


class _LocationUsage(NamedTuple):
    """The origins of one kind at a location, without those that `LocationChange`s take away."""

    key: int
    site_key: int
    name: str | None
    is_file: bool
    remaining_count: int


def parse_site_name(label: str) -> str | None:
    """Return the site name in a location's label, or None if the label is only a position."""
    return _LABEL_POSITION_PATTERN.sub("", label) or None


def correct_sites(
    connection: Connection, recording_counts: Mapping[LocationChange, int]
) -> list[str]:
    """Update the sites that the changes correct, and return a message for each.

    Args:
        recording_counts: The number of recordings that undergo each change.
    """
    if not recording_counts:
        return []
    acquire_advisory_lock(connection, SITES_LOCK)
    usages = list(_read_usages(connection, recording_counts))
    usages_by_key = {usage.key: usage for usage in usages}
    messages = []
    new_names: dict[int, str] = {}
    for change in recording_counts:
        old = usages_by_key[change.old_key]
        new = change.new_location
        sites_by_key = {site.key: site for site in read_all_sites(connection)}
        site = sites_by_key[old.site_key]
        remaining = [item for item in usages if item.site_key == site.key and item.remaining_count]
        is_site_name = _is_same_name(new.name, site.name)
        if new.name and not is_site_name and not _is_same_name(new.name, old.name):
            if _is_near(new, site) and not remaining and _is_same_name(old.name, site.name):
                new_names[site.key] = new.name
            continue
        if not new.coordinates or (remaining and _is_near(new, site)):
            continue
        if other_site := _find_other_site(new, site, sites_by_key, usages):
            # If the name was taken when that site was made, it can have the name now.
            if is_site_name and not remaining and other_site.name.startswith(f"{new.name} ("):
                new_names[other_site.key] = site.name
                new_names[site.key] = f"{site.name} (former position)"
            continue

        others = [item for item in remaining if not _is_same_name(item.name, new.name)]
        if is_site_name:  # units and unnamed recordings there are the same site's
            others = [item for item in others if item.is_file and item.name]
        if not others:
            messages += _move_site(connection, site, new)
        elif is_site_name:  # it shared a wrong position with another site, which stays there
            new_names[site.key] = others[0].name or site.name
    return messages + _rename_sites(connection, new_names)


def _read_usages(
    connection: Connection, recording_counts: Mapping[LocationChange, int]
) -> Iterator[_LocationUsage]:
    leaving_counts: Counter[int] = Counter()
    for change, recording_count in recording_counts.items():
        leaving_counts[change.old_key] += recording_count
    columns = (locations.c.key, locations.c.site, locations.c.label, origins.c.source)
    query = select(*columns, func.count()).join(origins).group_by(*columns)
    for key, site_key, label, source, origin_count in connection.execute(query):
        is_file = source == "file"
        yield _LocationUsage(
            key=key,
            site_key=site_key,
            name=parse_site_name(label),
            is_file=is_file,
            remaining_count=origin_count - (leaving_counts[key] if is_file else 0),
        )


def _is_same_name(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and first.casefold() == second.casefold()


def _is_near(location: ReportedLocation, site: Site) -> bool:
    if location.coordinates is None or site.coordinates is None:
        return False
    return location.coordinates.is_same_site(site.coordinates)


def _find_other_site(
    location: ReportedLocation,
    site: Site,
    sites_by_key: dict[int, Site],
    usages: list[_LocationUsage],
) -> Site | None:
    """Return a site other than `site` that has records at `location`, under its name if any."""
    for usage in usages:
        other_site = sites_by_key[usage.site_key]
        has_name = not location.name or _is_same_name(location.name, usage.name)
        if other_site.key != site.key and has_name and _is_near(location, other_site):
            return other_site
    return None


def _move_site(connection: Connection, site: Site, location: ReportedLocation) -> list[str]:
    """Give `site` the position of `location`, and return a message if that differs."""
    coordinates = location.coordinates
    assert coordinates
    store_location(connection, location, site)
    if coordinates == site.coordinates:
        return []
    name = site.name if site.is_named else coordinates.name
    update = sites.update().filter_by(key=site.key)
    connection.execute(
        update.values(name=name, latitude=coordinates.latitude, longitude=coordinates.longitude)
    )
    rebuild_site_nights(connection, site.merged_into or site.key)
    distance_text = ""
    if site.coordinates:
        distance_m = coordinates.compute_distance_m(site.coordinates)
        distance_text = f", {distance_m:,.0f} m from where it was"
    return [f"The site {site.name} is now at {coordinates.name}{distance_text}."]


def _rename_sites(connection: Connection, new_names: dict[int, str]) -> list[str]:
    """Apply those of `new_names`, by site key, that leave every name unique."""
    old_names = {site.key: site.name for site in read_all_sites(connection)}
    while True:
        name_counts = Counter(name.casefold() for name in (old_names | new_names).values())
        unique = {key: name for key, name in new_names.items() if name_counts[name.casefold()] == 1}
        if unique == new_names:
            break
        new_names = unique
    for key, name in new_names.items():
        connection.execute(sites.update().filter_by(key=key).values(name=name, is_named=True))
    return [f"The site {old_names[key]} is now called {name}." for key, name in new_names.items()]
