"""Administration of sites. Each change returns a message for the user."""

from dataclasses import dataclass
from zoneinfo import available_timezones

from sqlalchemy import Connection, func, select

from arud.domain.locations import Coordinates
from arud.errors import ArudError
from arud.hub.counts.invalidation import rebuild_site_nights
from arud.hub.counts.lookup import (
    build_unknown_name_error,
    find_any_site,
    find_single_site,
    normalize_name,
)
from arud.hub.db.sites import Site, find_merged_sites, read_all_sites
from arud.hub.db.tables import locations, nights, sites

_MAX_NAME_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class SiteSummary:
    """A site, and the extent of the nights on which it was listened to.

    Attributes:
        state: "merged into NAME", "removed", or empty for an active site.
    """

    site: Site
    state: str
    night_count: int = 0
    first_night: int | None = None
    last_night: int | None = None


def read_site_summaries(connection: Connection) -> list[SiteSummary]:
    """Return a summary of every site, including merged and removed ones, sorted by name."""
    night = nights.c.night
    query = (
        select(
            nights.c.site,
            func.count(night.distinct()).label("night_count"),
            func.min(night).label("first_night"),
            func.max(night).label("last_night"),
        )
        .filter_by(is_heard=True)
        .group_by(nights.c.site)
    )
    extents_by_site = {row.site: row for row in connection.execute(query)}
    sites_by_key = {site.key: site for site in read_all_sites(connection)}
    summaries = []
    for site in sites_by_key.values():
        state = ""
        if site.merged_into:
            state = f"merged into {sites_by_key[site.merged_into].name}"
        elif site.is_removed:
            state = "removed"
        extent = extents_by_site.get(site.key)
        if extent is None:
            summary = SiteSummary(site=site, state=state)
        else:
            summary = SiteSummary(
                site=site,
                state=state,
                night_count=extent.night_count,
                first_night=extent.first_night,
                last_night=extent.last_night,
            )
        summaries.append(summary)
    return summaries


def validate_site_name(text: str) -> str:
    """Return `text` with its whitespace normalized.

    Raises:
        ArudError: If it is empty, too long or not printable.
    """
    name = " ".join(text.split())
    if not (name and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
        raise ArudError(f"expected a site's name of 1 to {_MAX_NAME_LENGTH} characters")
    return name


def rename_site(connection: Connection, site_name: str, new_name: str) -> str:
    """Rename a site, unless another has `new_name`."""
    site = find_any_site(connection, site_name)
    new_name = validate_site_name(new_name)
    for other_site in read_all_sites(connection):
        if other_site != site and normalize_name(other_site.name) == normalize_name(new_name):
            raise ArudError(
                f"there is a site called {new_name} already; `arud hub site merge` joins two"
            )
    _update_site(connection, site, name=new_name, is_named=True)
    return f"{site.name} is now called {new_name}."


def set_site_location(
    connection: Connection, site_name: str, coordinates: Coordinates | None, zone_name: str | None
) -> str:
    """Set a site's coordinates, its IANA time zone, or both."""
    site = find_single_site(connection, site_name)
    if not (coordinates or zone_name):
        raise ArudError("expected --location or --zone")
    if zone_name:
        _update_site(connection, site, zone=_resolve_zone_name(zone_name))
    if coordinates:
        _set_coordinates(connection, site, coordinates)
        rebuild_site_nights(connection, site.key)
    site = find_single_site(connection, site.name)
    position = "no known position"
    if site.coordinates:
        position = site.coordinates.name
    return f"{site.name} is at {position}, in the zone {site.timezone}."


def merge_sites(connection: Connection, site_name: str, target_name: str) -> str:
    """Count the records of `site_name` for `target_name`. `restore_site` undoes this."""
    site = find_single_site(connection, site_name)
    target = find_single_site(connection, target_name)
    if site == target:
        raise ArudError(f"{site_name} and {target_name} are one site already")
    _update_site(connection, site, merged_into=target.key, merge_parent=target.key)
    previously_merged = sites.update().filter_by(merged_into=site.key)
    connection.execute(previously_merged.values(merged_into=target.key))
    if site.coordinates and not target.coordinates:
        _set_coordinates(connection, target, site.coordinates)
    rebuild_site_nights(connection, site.key)
    rebuild_site_nights(connection, target.key)

    distance_text = ""
    if site.coordinates and target.coordinates:
        distance_text = f", {site.coordinates.compute_distance_m(target.coordinates):,.0f} m away"
    return (
        f"{site.name} now counts as {target.name}{distance_text}. "
        "`arud hub site restore` parts them again."
    )


def remove_site(connection: Connection, site_name: str) -> str:
    """Exclude a site from every count and export. No record is deleted."""
    site = find_any_site(connection, site_name)
    if site.merged_into:
        raise ArudError(
            f"{site.name} is merged into another site; restore it first, or name that one"
        )
    if site.is_removed:
        raise ArudError(f"{site.name} is removed already")
    _update_site(connection, site, is_removed=True)
    return f"{site.name} is out of every count and export. `arud hub site restore` brings it back."


def restore_site(connection: Connection, site_name: str) -> str:
    """Undo a site's removal or merge. The sites that were merged into it stay with it."""
    site = find_any_site(connection, site_name)
    if not (site.merged_into or site.is_removed):
        raise ArudError(f"{site.name} is neither removed nor merged")
    _update_site(connection, site, merged_into=None, merge_parent=None, is_removed=False)
    if not site.merged_into:
        return f"{site.name} is back."
    for merged in find_merged_sites(site, read_all_sites(connection)):
        _update_site(connection, merged, merged_into=site.key)
    remaining_sites = [
        other
        for other in read_all_sites(connection)
        if site.merged_into in (other.key, other.merged_into)
    ]
    _return_coordinates(connection, site, remaining_sites)
    rebuild_site_nights(connection, site.key)
    rebuild_site_nights(connection, site.merged_into)
    return f"{site.name} is a site of its own again."


def _return_coordinates(connection: Connection, site: Site, remaining_sites: list[Site]) -> None:
    """Undo the copying of `site`'s coordinates to the `remaining_sites` that had none."""
    located_keys = set(connection.scalars(select(locations.c.site).filter_by(is_located=True)))
    for target in remaining_sites:
        if target.key in located_keys or target.coordinates != site.coordinates:
            continue
        _update_site(connection, target, latitude=None, longitude=None)
        for merged in find_merged_sites(target, remaining_sites):
            if merged.coordinates and merged.coordinates != site.coordinates:
                _set_coordinates(connection, target, merged.coordinates)


def _update_site(connection: Connection, site: Site, **values: object) -> None:
    connection.execute(sites.update().filter_by(key=site.key).values(values))


def _set_coordinates(connection: Connection, site: Site, coordinates: Coordinates) -> None:
    _update_site(connection, site, latitude=coordinates.latitude, longitude=coordinates.longitude)


def _resolve_zone_name(text: str) -> str:
    """Return the IANA spelling of the time zone that `text` names."""
    zone_names = {normalize_name(name): name for name in available_timezones()}
    if normalize_name(text) not in zone_names:
        raise build_unknown_name_error("zone", text, list(zone_names.values()))
    return zone_names[normalize_name(text)]
