"""Validates and registers a new unit, for `arud hub add-unit` and for the web form."""

from dataclasses import dataclass
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, select

from arud.domain.locations import SAME_SITE_M, Coordinates
from arud.errors import ArudError
from arud.formats.parsing import parse_position
from arud.hub.config import HubConfig
from arud.hub.counts.lookup import normalize_name
from arud.hub.db.sites import Site, read_active_sites
from arud.hub.db.statements import ENROLMENT_LOCK, acquire_advisory_lock
from arud.hub.db.tables import enrolments, recorder_flags
from arud.hub.fleet.overview import list_pending_units
from arud.hub.fleet.units import read_latest_status
from arud.hub.provisioning.config_file import (
    NewUnit,
    RemotePermissions,
    build_mqtt_section,
    render_config_file,
)
from arud.hub.provisioning.credentials import (
    RESERVED_USERNAMES,
    generate_credentials,
    get_unit_usernames,
)
from arud.hub.sites import validate_site_name
from arud.models.bundle import NORTH_AMERICA
from arud.protocol.messages import UnitName
from arud.protocol.mqtt_client import BrokerSettings, is_loopback


@dataclass(frozen=True)
class Registration:
    """The result of registering a unit, with sentences to show to the owner."""

    unit: NewUnit
    config_text: str  # contains the password, so the hub does not store it
    summary: list[str]
    warnings: list[str]


class SiteLocation(NamedTuple):
    """The name and the coordinates of a site."""

    name: str
    coordinates: Coordinates


def get_current_permissions(db: Connection, name: str) -> RemotePermissions:
    """Return the permissions that the unit `name` has now, or the defaults for an unknown unit.

    A replacement file keeps them, so that it does not enable clip uploads unintentionally.
    """
    latest_status = read_latest_status(db, name)
    if latest_status is not None:
        status, _ = latest_status
        return RemotePermissions(
            clips_mb_per_day=status.clips_mb_per_day or 0, accepts_tuning=bool(status.may_tune)
        )
    row = db.execute(select(enrolments).filter_by(unit=name)).first()
    if row is None:
        return RemotePermissions()
    return RemotePermissions(
        clips_mb_per_day=row.clips_mb_per_day, accepts_tuning=row.accepts_tuning
    )


def list_site_locations(db: Connection) -> list[SiteLocation]:
    """Return the sites that have coordinates, including those of units yet to report."""
    sites = [*read_active_sites(db), *(unit.site for unit in list_pending_units(db))]
    return [
        SiteLocation(name=site.name, coordinates=site.coordinates)
        for site in sites
        if site.coordinates
    ]


def parse_new_unit(
    db: Connection, name: str, site: str, location: str, permissions: RemotePermissions
) -> NewUnit:
    """Return the unit that the user's input describes. `location` can be blank for a known site."""
    name = _parse_unit_name(name)
    site = validate_site_name(site)
    if location.strip():
        site_location = SiteLocation(name=site, coordinates=parse_position(location))
    else:
        site_location = _get_site_location(db, site)
    return NewUnit(
        name=name,
        site=site_location.name,
        coordinates=site_location.coordinates,
        permissions=permissions,
    )


def register_unit(
    db: Connection, config: HubConfig, unit: NewUnit, replace: bool, now_s: float
) -> Registration:
    """Store new credentials for `unit`, and generate its configuration file.

    The caller must call `write_logins_file`, and commit only once the configuration is saved.

    Args:
        replace: Whether `unit` must exist already. Its previous credentials are revoked.
    """
    acquire_advisory_lock(db, ENROLMENT_LOCK)
    _check_name_available(db, unit.name, replace)
    credentials = generate_credentials()
    mqtt_section = build_mqtt_section(config, unit.name, credentials.password)
    db.execute(recorder_flags.delete().filter_by(recorder=unit.name, mark="retired"))
    db.execute(enrolments.delete().filter_by(unit=unit.name))

    # This precedes the insert, so that the unit's location is not compared with itself.
    location_warning = " ".join(_get_region_warnings(unit) + _get_site_warnings(db, unit))
    warnings = _get_broker_warnings(config, unit, str(mqtt_section["url"]))
    if location_warning:
        warnings.insert(0, location_warning)

    db.execute(
        enrolments.insert().values(
            unit=unit.name,
            site=unit.site,
            latitude=unit.coordinates.latitude,
            longitude=unit.coordinates.longitude,
            clips_mb_per_day=unit.permissions.clips_mb_per_day,
            accepts_tuning=unit.permissions.accepts_tuning,
            password_hash=credentials.password_hash,
            made_s=now_s,
        )
    )
    return Registration(
        unit=unit,
        config_text=render_config_file(unit, mqtt_section),
        summary=_summarize_unit(unit),
        warnings=warnings,
    )


def _parse_unit_name(text: str) -> str:
    try:
        name: str = TypeAdapter(UnitName).validate_python(text.strip())
    except ValidationError:
        raise ArudError(
            "a unit's name has up to 64 letters, digits, dots and dashes, and no spaces, "
            "such as marsh-01"
        ) from None
    if name.lower() in RESERVED_USERNAMES:
        raise ArudError(f"the broker keeps the name {name} for itself; choose another")
    return name


def _get_site_location(db: Connection, name: str) -> SiteLocation:
    for site in list_site_locations(db):
        if normalize_name(site.name) == normalize_name(name):
            return site
    raise ArudError(f"{name} is a new site, so give its location, such as 42.48,-76.45")


def _check_name_available(db: Connection, name: str, replace: bool) -> None:
    usernames = get_unit_usernames(db)
    if name not in usernames:
        for username in usernames:
            if normalize_name(username) == normalize_name(name):
                raise ArudError(
                    f"there is a unit called {username}; spell it so, or choose another name"
                )
        if replace:
            raise ArudError(f"there is no unit called {name}, so there is no file to replace")
    elif not replace:
        raise ArudError(
            f"there is a unit called {name} already. Choose another name, or replace its file "
            "(--replace), which stops the old one working"
        )
    if db.scalar(select(recorder_flags.c.mark).filter_by(recorder=name)) == "removed":
        raise ArudError(f"{name} was removed, so nothing it hears would count; choose another name")


def _summarize_unit(unit: NewUnit) -> list[str]:
    clips = "no clips"
    if unit.permissions.clips_mb_per_day:
        clips = (
            f"up to {unit.permissions.clips_mb_per_day:g} MB of clips a day, screened for speech"
        )
    tuning = "accept" if unit.permissions.accepts_tuning else "refuse"
    return [
        f"{unit.name} will listen from dusk to dawn at {unit.site} ({unit.coordinates.name}), "
        f"in the time zone {Site.from_coordinates(unit.coordinates).timezone}.",
        f"It will send {clips}, and {tuning} tuning from the hub.",
    ]


def _get_region_warnings(unit: NewUnit) -> list[str]:
    """Return warnings for a location outside the region of the taxon classifiers."""
    latitude, longitude = unit.coordinates
    if NORTH_AMERICA.contains_point(latitude, longitude):
        return []
    warnings = ["That is outside North America, so its calls will be counted but not named."]
    if NORTH_AMERICA.contains_point(latitude, -longitude):
        warnings.append("If you meant America, its longitude needs a minus sign.")
    return warnings


def _get_site_warnings(db: Connection, unit: NewUnit) -> list[str]:
    """Return a warning if the unit's site name and its coordinates identify different sites."""
    sites_by_distance = sorted(
        (unit.coordinates.compute_distance_m(site.coordinates), site.name)
        for site in list_site_locations(db)
    )
    if not sites_by_distance:
        return []
    nearest_distance_m, nearest_name = sites_by_distance[0]
    if nearest_distance_m <= SAME_SITE_M:
        if normalize_name(nearest_name) == normalize_name(unit.site):
            return []
        return [f"{nearest_name} is within {SAME_SITE_M} m, so it will count as that site."]
    for distance_m, name in sites_by_distance:
        if normalize_name(name) == normalize_name(unit.site):
            distance_km = distance_m / 1000
            return [f"{name} is {distance_km:,.1f} km from there, so this will be a new site."]
    return []


def _get_broker_warnings(config: HubConfig, unit: NewUnit, broker_url: str) -> list[str]:
    warnings = []
    if is_loopback(BrokerSettings(url=broker_url).address[0]):
        warnings.append(
            f"Its broker is {broker_url}, so the file works only on this machine. For units in the "
            "field, set the hub up with deploy/install-hub.sh, or set units.broker_url."
        )
    requires_login = config.units.broker_url or (config.mqtt and config.mqtt.username)
    if requires_login and not config.units.logins_file:
        warnings.append(
            f"The hub does not manage this broker's logins. Add the user {unit.name} there, "
            "with the password that is in the file."
        )
    return warnings
