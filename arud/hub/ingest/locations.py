"""Assigns each reported location to a site within 200 m, of the same name, or newly created."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

from sqlalchemy import Connection, select

from arud.domain.locations import Coordinates
from arud.hub.counts.invalidation import rebuild_site_nights
from arud.hub.db.keys import compute_location_key
from arud.hub.db.marks import delete_marks, read_marks, store_marks
from arud.hub.db.sites import Site, read_all_sites, read_sites_by_location
from arud.hub.db.statements import SITES_LOCK, acquire_advisory_lock, upsert_rows
from arud.hub.db.tables import locations, marks, nights, sites
from arud.protocol.messages import DigestMessage, Provenance, SequencedMessage, StatusMessage


@dataclass(frozen=True)
class ReportedLocation:
    """What a record states about where it was made.

    Attributes:
        label: The site label, which identifies a row of `locations`.
        coordinates: The position, if stated. A detections message has none.
        name: The name that a user gave the site, if any.
    """

    label: str
    coordinates: Coordinates | None = None
    name: str | None = None

    @classmethod
    def from_message(cls, message: StatusMessage | Provenance) -> Self:
        """Read the location from a status, or from an entry of a digest's `settings_used`."""
        coordinates = None
        if message.latitude is not None and message.longitude is not None:
            coordinates = Coordinates(message.latitude, message.longitude)
        return cls(label=message.site, coordinates=coordinates, name=message.site_name)

    @classmethod
    def from_sequenced_message(cls, message: SequencedMessage) -> Self:
        """Read the location from a detections or digest message."""
        coordinates = None
        if isinstance(message, DigestMessage):
            for provenance in message.settings_used:
                if provenance.site == message.site:
                    coordinates = cls.from_message(provenance).coordinates
        return cls(label=message.site, coordinates=coordinates, name=message.site_name)

    @property
    def key(self) -> int:
        """The key in `locations`."""
        return compute_location_key(self.label)


def resolve_sites(connection: Connection, reported_locations: Iterable[ReportedLocation]) -> None:
    """Store each location that is new, or that adds coordinates or a name, and assign its site."""
    # The most complete reports go first, so that the others can match their sites.
    candidates = sorted(
        set(reported_locations),
        key=lambda location: (not location.coordinates, not location.name, location.label),
    )
    if not _find_informative_locations(connection, candidates):
        return
    acquire_advisory_lock(connection, SITES_LOCK)
    known_sites = read_all_sites(connection)
    # Check again, since another collector or an earlier iteration may have stored the same facts.
    for location in _find_informative_locations(connection, candidates):
        if _find_informative_locations(connection, [location]):
            known_sites = _assign_site(connection, location, known_sites)


def _find_informative_locations(
    connection: Connection, candidates: Sequence[ReportedLocation]
) -> list[ReportedLocation]:
    """Return the `candidates` that are unknown, or that supply missing coordinates or a name."""
    keys = [location.key for location in candidates]
    query = select(locations.c.key, locations.c.is_located, sites.c.is_named).join(sites)
    rows = connection.execute(query.where(locations.c.key.in_(keys)))
    stored_by_key = {row.key: row for row in rows}
    informative_locations = []
    for location, key in zip(candidates, keys, strict=True):
        stored = stored_by_key.get(key)
        if (
            stored is None
            or (location.coordinates and not stored.is_located)
            or (location.name and not stored.is_named)
        ):
            informative_locations.append(location)
    return informative_locations


def _assign_site(
    connection: Connection, location: ReportedLocation, known_sites: list[Site]
) -> list[Site]:
    """Store `location` and its site, and return `known_sites` with that change applied."""
    stored = connection.execute(select(locations).filter_by(key=location.key)).first()
    current_site = None
    if stored:
        current_site = next((site for site in known_sites if site.key == stored.site), None)
    target_site = current_site
    if current_site is None or _is_placeholder(current_site):
        target_site = _find_matching_site(location, known_sites) or current_site
    other_sites = [
        site for site in known_sites if site is not target_site and site is not current_site
    ]

    updated_site = _complete_site(target_site, location, other_sites)
    if target_site:
        connection.execute(sites.update().filter_by(key=target_site.key), updated_site.to_values())
    else:
        connection.execute(sites.insert(), updated_site.to_values())
    was_located = stored is not None and stored.is_located
    store_location(connection, location, updated_site, was_located)

    if target_site:
        needs_new_nights = updated_site.coordinates != target_site.coordinates
        if current_site and current_site is not target_site:
            _replace_site(connection, current_site, target_site)
            needs_new_nights = True
        if needs_new_nights:
            effective_site = read_sites_by_location(connection, [location.key])[location.key]
            rebuild_site_nights(connection, effective_site.key)
    return [*other_sites, updated_site]


def _is_placeholder(site: Site) -> bool:
    """Return whether `site` was created from a label alone, and no user has changed it since."""
    return not (site.coordinates or site.is_named or site.merged_into or site.is_removed)


def _find_matching_site(location: ReportedLocation, known_sites: list[Site]) -> Site | None:
    """Return the nearest site within 200 m, else a site of the same name that may be there."""
    coordinates = location.coordinates
    nearby_sites = []
    for site in known_sites:
        if coordinates and site.coordinates and coordinates.is_same_site(site.coordinates):
            nearby_sites.append((coordinates.compute_distance_m(site.coordinates), site.key, site))
    if nearby_sites:
        _, _, nearest_site = min(nearby_sites)
        return nearest_site

    if not location.name:
        return None
    for site in known_sites:
        is_elsewhere = coordinates is not None and site.coordinates is not None
        if not is_elsewhere and site.name.casefold() == location.name.casefold():
            return site
    return None


def _complete_site(site: Site | None, location: ReportedLocation, other_sites: list[Site]) -> Site:
    """Return `site`, or a new site, with missing coordinates and name taken from `location`."""
    if site is None:
        name = _choose_unique_name(location, other_sites)
        site = Site(key=location.key, name=name, is_named=bool(location.name))
    elif location.name and not site.is_named:
        site = replace(site, name=_choose_unique_name(location, other_sites), is_named=True)
    if location.coordinates and site.coordinates is None:
        latitude, longitude = location.coordinates
        site = replace(site, latitude=latitude, longitude=longitude)
    return site


def _choose_unique_name(location: ReportedLocation, other_sites: list[Site]) -> str:
    """Return the location's name or label, with its coordinates or a number if that is in use."""
    used_names = {site.name.casefold() for site in other_sites}
    base_name = location.name or location.label
    candidates = [base_name or "unnamed"]
    if location.coordinates:
        candidates.append(f"{base_name} ({location.coordinates.name})")
    for name in candidates:
        if name.casefold() not in used_names:
            return name
    numbered_names = (f"{base_name} ({number})" for number in count(2))
    return next(name for name in numbered_names if name.casefold() not in used_names)


def store_location(
    connection: Connection, location: ReportedLocation, site: Site, was_located: bool = False
) -> None:
    """Assign `location` to `site`. `was_located` is whether an earlier report had coordinates."""
    values = {
        "key": location.key,
        "label": location.label,
        "site": site.key,
        "is_located": was_located or location.coordinates is not None,
    }
    upsert_rows(
        connection,
        locations,
        [values],
        site=lambda new: new.site,
        is_located=lambda new: new.is_located,
    )


def _replace_site(connection: Connection, old_site: Site, new_site: Site) -> None:
    """Move the locations, merged sites and marks of `old_site`, and delete it."""
    effective_key = new_site.merged_into or new_site.key
    connection.execute(locations.update().filter_by(site=old_site.key).values(site=new_site.key))
    connection.execute(
        sites.update().filter_by(merged_into=old_site.key).values(merged_into=effective_key)
    )
    connection.execute(
        sites.update().filter_by(merge_parent=old_site.key).values(merge_parent=new_site.key)
    )
    old_marks = read_marks(connection, marks.c.site == old_site.key)
    delete_marks(connection, old_marks)
    store_marks(connection, [mark._replace(site_key=new_site.key) for mark in old_marks])
    connection.execute(nights.delete().filter_by(site=old_site.key))
    connection.execute(sites.delete().filter_by(key=old_site.key))
