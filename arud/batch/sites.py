"""Gives each site one spelling and one position, and detects a lost minus sign in a position."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from arud.batch.recordings import Deployment, Recording
from arud.batch.warnings import WarningLog
from arud.domain.locations import Coordinates, compute_sun_elevation_deg
from arud.domain.time import HOUR_S
from arud.errors import ArudError

_DEGREES_PER_HOUR = 15
_MAX_ZONE_ERROR_H = 4  # between a time zone and solar time; western China's is 3
_MIRROR_TOLERANCE_M = 50_000
_HEADER_TOLERANCE_M = 1000
_DAYLIGHT_SAMPLE_SIZE = 50  # recordings for each position, evenly spaced
_MOSTLY_DAY_FRACTION = 0.3  # of recordings that are made in the dark
_MOSTLY_NIGHT_FRACTION = 0.7


def resolve_sites(
    recordings: list[Recording], known_deployments: Iterable[Deployment]
) -> list[Recording]:
    """Return the recordings, each with its site's canonical name and coordinates.

    A site's coordinates are those that the user gave, or else those in `known_deployments`, or
    else the most common in its files' headers.

    Raises:
        ArudError: If a site has no coordinates from any of these.
    """
    names: dict[str, str] = {}  # both by the case-folded name
    coordinates: dict[str, Coordinates] = {}
    for deployment in (*(recording.deployment for recording in recordings), *known_deployments):
        if deployment.site:
            names.setdefault(deployment.site.casefold(), deployment.site)
            if deployment.coordinates:
                coordinates.setdefault(deployment.site.casefold(), deployment.coordinates)
    header_counts = Counter(
        (recording.deployment.site, recording.stated_metadata.coordinates)
        for recording in recordings
    )
    for (site, header_coordinates), _ in header_counts.most_common():
        if site and header_coordinates:
            coordinates.setdefault(site.casefold(), header_coordinates)

    resolved = []
    for recording in recordings:
        deployment = recording.deployment
        if deployment.site:
            key = deployment.site.casefold()
            if key not in coordinates:
                raise ArudError(
                    f"the site {deployment.site} needs a position, and its files state none; "
                    "give --location LAT,LON, or its latitude and longitude in the sheet"
                )
            deployment = replace(
                deployment, site=names[key], coordinates=deployment.coordinates or coordinates[key]
            )
            recording = replace(recording, deployment=deployment)
        resolved.append(recording)
    return resolved


def check_coordinates(recordings: list[Recording], warnings: WarningLog) -> None:
    """Compare each deployment's coordinates with its files' headers, zone and hours of darkness.

    Raises:
        ArudError: If the coordinates are clearly mirrored. Doubtful ones only get a warning.
    """
    by_coordinates: dict[Coordinates, list[Recording]] = defaultdict(list)
    for recording in recordings:
        if recording.deployment.coordinates:
            by_coordinates[recording.deployment.coordinates].append(recording)
    for coordinates, site_recordings in by_coordinates.items():
        site = site_recordings[0].deployment.site or "the position"
        label = f"{site} at {_format_coordinates(coordinates)}"
        for recording in site_recordings:
            if recording.stated_metadata.coordinates:
                _check_against_header(coordinates, label, recording, warnings)
            else:
                _check_against_zone(coordinates, label, recording)
        _check_against_daylight(coordinates, label, site_recordings, warnings)


def _check_against_header(
    coordinates: Coordinates, label: str, recording: Recording, warnings: WarningLog
) -> None:
    """Prefer `coordinates`, since a header may hold the previous site or a typing error."""
    stated = recording.stated_metadata.coordinates
    assert stated
    distance_m = stated.compute_distance_m(coordinates)
    if distance_m <= _HEADER_TOLERANCE_M:
        return

    latitude, longitude = coordinates
    mirrors = (
        Coordinates(latitude, -abs(longitude)),
        Coordinates(-abs(latitude), longitude),
        Coordinates(-abs(latitude), -abs(longitude)),
        Coordinates(longitude, latitude),
    )
    mirror_distance_m = min(map(stated.compute_distance_m, mirrors))
    is_mirrored = mirror_distance_m < _MIRROR_TOLERANCE_M < distance_m / 2
    if is_mirrored and not _is_favoured_by_zone(coordinates, stated, recording):
        raise ArudError(
            f"{label} mirrors the position in {recording.audio.path}, "
            f"{_format_coordinates(stated)}; "
            "is a minus sign lost? Give the latitude first; south and west are negative"
        )
    warnings.add_file_warning(
        recording.audio.path,
        f"the position in the header is {distance_m / 1000:,.0f} km from {label}, which is used",
    )


def _is_favoured_by_zone(
    coordinates: Coordinates, alternative: Coordinates, recording: Recording
) -> bool:
    """Return whether the recording's zone fits `coordinates` better by over an hour."""
    zone_h = recording.local_offset_s / HOUR_S
    if not zone_h:  # recorders anywhere keep UTC
        return False
    error_h = _compute_zone_error_h(coordinates, zone_h)
    return error_h < _compute_zone_error_h(alternative, zone_h) - 1


def _check_against_zone(coordinates: Coordinates, label: str, recording: Recording) -> None:
    zone_h = recording.local_offset_s / HOUR_S
    if not zone_h:  # recorders anywhere keep UTC
        return
    mirror = _negate_longitude(coordinates)
    error_h = _compute_zone_error_h(coordinates, zone_h)
    if _compute_zone_error_h(mirror, zone_h) < _MAX_ZONE_ERROR_H < error_h:
        raise ArudError(
            f"{label} is far from the zone UTC{zone_h:+g} of {recording.audio.path}; "
            f"is a minus sign lost? West is negative, as in {_format_coordinates(mirror)}"
        )


def _check_against_daylight(
    coordinates: Coordinates, label: str, recordings: list[Recording], warnings: WarningLog
) -> None:
    dated = [recording for recording in recordings if recording.timebase == "utc"]
    if not dated:
        return
    sample = dated[:: 1 + len(dated) // _DAYLIGHT_SAMPLE_SIZE]
    mirror = _negate_longitude(coordinates)
    if (
        _compute_dark_fraction(coordinates, sample) < _MOSTLY_DAY_FRACTION
        and _compute_dark_fraction(mirror, sample) > _MOSTLY_NIGHT_FRACTION
    ):
        warnings.add_warning(
            f"{label} puts these recordings in daylight; is a minus sign lost? "
            f"They would be at night at {_format_coordinates(mirror)}"
        )


def _compute_zone_error_h(coordinates: Coordinates, zone_h: float) -> float:
    """Return the difference between a zone and solar time, from 0 to 12 hours."""
    return abs((coordinates.longitude / _DEGREES_PER_HOUR - zone_h + 12) % 24 - 12)


def _compute_dark_fraction(coordinates: Coordinates, recordings: list[Recording]) -> float:
    dark_count = 0
    for recording in recordings:
        middle_s = recording.start_s + recording.audio.duration_s / 2
        if compute_sun_elevation_deg(coordinates.latitude, coordinates.longitude, middle_s) < 0:
            dark_count += 1
    return dark_count / len(recordings)


def _negate_longitude(coordinates: Coordinates) -> Coordinates:
    return Coordinates(coordinates.latitude, -coordinates.longitude)


def _format_coordinates(coordinates: Coordinates) -> str:
    return f"{coordinates.latitude:g},{coordinates.longitude:g}"
