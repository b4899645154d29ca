"""Combines a file's header and path into its start time, position and recorder."""

from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone, tzinfo
from enum import IntEnum
from pathlib import Path

from arud.audio import audiomoth
from arud.audio.series import identify_series
from arud.audio.timestamps import parse_filename_timestamp, parse_header_timestamp
from arud.audio.vendor_metadata import (
    PartialMetadata,
    parse_coordinates,
    parse_filename_coordinates,
    parse_frontier_labs_tags,
    parse_guano,
    parse_wamd,
    split_guano_fields,
)
from arud.domain.locations import Coordinates

_BEXT_TIMESTAMP = slice(320, 338)
_VALID_YEARS = range(1971, 2999)  # a clock that was never set counts from 1970
_MAX_NEIGHBOUR_DISTANCE = timedelta(days=1)  # a more distant file may be of another deployment


@dataclass(frozen=True)
class RecordingMetadata:
    """When and where a recording started, and which recorder made it.

    Attributes:
        start: Naive if the recorder does not state its zone.
        is_zone_stated: False if the zone is absent, or is a vendor's default that may be unset.
        coordinates: The recorder's position.
        serial: The recorder's serial number.
        series: The file's path without its date and time.
    """

    start: datetime | None
    is_zone_stated: bool
    coordinates: Coordinates | None
    serial: str | None
    series: str

    @property
    def recorder(self) -> str:
        """An id that one recorder's files share. With a serial, it survives moving them."""
        return self.serial or self.series

    def apply_zone(self, zone: tzinfo) -> RecordingMetadata:
        """Return a copy whose start is in `zone`, unless the recorder states its own zone.

        A start that a daylight saving transition makes ambiguous becomes naive.
        """
        if self.is_zone_stated or not self.start:
            return self
        offset = self.start.replace(tzinfo=zone, fold=0).utcoffset()
        if offset is None or offset != self.start.replace(tzinfo=zone, fold=1).utcoffset():
            return replace(self, start=self.start.replace(tzinfo=None))
        return replace(self, start=self.start.replace(tzinfo=timezone(offset)))


class _ZoneRank(IntEnum):
    ABSENT = 0
    DEFAULT = 1
    STATED = 2


def read_metadata(path: Path, chunks: dict[bytes, bytes]) -> RecordingMetadata:
    """Return the metadata of the file at `path`, whose container has `chunks`."""
    filename_start = parse_filename_timestamp(path)
    guano_fields = split_guano_fields(chunks.get(b"guan", b""))
    sources = _parse_sources(path, chunks, guano_fields, filename_start)

    starts = [source.start for source in sources if source.start and _has_valid_start(source)]
    series = identify_series(path, starts[0].date() if starts else None)
    if not any(source.serial and source.start for source in sources):
        sources.append(audiomoth.read_config_metadata(path, series.root_directory, filename_start))

    # A unit marks the audio that it archived while its clock was not set.
    is_untrusted = guano_fields.get("arud|clock") == "untrusted" or "_untrusted-" in path.stem
    dated_sources = [] if is_untrusted else list(filter(_has_valid_start, sources))
    is_gps_time = "$" in path.stem  # an SM3's flag; its zone is then reliable
    best_source = max(
        dated_sources, key=lambda source: _rank_zone(source, is_gps_time), default=PartialMetadata()
    )
    return RecordingMetadata(
        start=best_source.start,
        is_zone_stated=_rank_zone(best_source, is_gps_time) == _ZoneRank.STATED,
        coordinates=next((source.coordinates for source in sources if source.coordinates), None),
        serial=next((source.serial for source in sources if source.serial), None),
        series=series.name,
    )


def fill_missing_metadata(recordings: list[RecordingMetadata]) -> list[RecordingMetadata]:
    """Complete the metadata of files without a header, from the nearest file of their series.

    Song Meters write their metadata last, so the file that a flat battery ends has only its name.
    """
    complete = [metadata for metadata in recordings if metadata.serial and metadata.start]
    complete_by_series: dict[str, list[RecordingMetadata]] = defaultdict(list)
    for metadata in sorted(complete, key=_get_clock_time):
        complete_by_series[metadata.series].append(metadata)
    return [
        _fill_from_nearest(metadata, complete_by_series[metadata.series]) for metadata in recordings
    ]


def _parse_sources(
    path: Path,
    chunks: dict[bytes, bytes],
    guano_fields: dict[str, str],
    filename_start: datetime | None,
) -> list[PartialMetadata]:
    """Return the metadata from each source, in order of precedence."""
    sources = []
    if guano_fields:
        sources.append(parse_guano(guano_fields))
    if b"wamd" in chunks:
        sources.append(parse_wamd(chunks[b"wamd"]))
    if tags := chunks.get(b"LIST"):
        sources.append(audiomoth.parse_comment(tags, filename_start))
        sources.append(parse_frontier_labs_tags(tags))
    coordinates = parse_filename_coordinates(path.name)
    coordinates = coordinates or parse_filename_coordinates(path.parent.name)
    sources.append(PartialMetadata(start=filename_start, coordinates=coordinates))
    if b"bext" in chunks:
        bext_timestamp = chunks[b"bext"][_BEXT_TIMESTAMP].decode("latin-1")
        sources.append(PartialMetadata(start=parse_header_timestamp(bext_timestamp)))
    if b"location" in chunks:
        sources.append(PartialMetadata(coordinates=parse_coordinates(chunks[b"location"].decode())))
    # Editing or exporting a file can reset its creation time, so a time in the name overrides it.
    if b"date" in chunks and not filename_start:
        sources.append(PartialMetadata(start=parse_header_timestamp(chunks[b"date"].decode())))
    return sources


def _has_valid_start(source: PartialMetadata) -> bool:
    return source.start is not None and source.start.year in _VALID_YEARS


def _rank_zone(source: PartialMetadata, is_gps_time: bool) -> _ZoneRank:
    offset = source.start.utcoffset() if source.start else None
    if offset is None:
        return _ZoneRank.ABSENT
    if offset or is_gps_time or not source.is_utc_default:
        return _ZoneRank.STATED
    return _ZoneRank.DEFAULT


def _fill_from_nearest(
    metadata: RecordingMetadata, candidates: list[RecordingMetadata]
) -> RecordingMetadata:
    """Copy what `metadata` lacks from the nearest of `candidates`, which are in time order."""
    if metadata.serial or not metadata.start or not candidates:
        return metadata
    clock_time = _get_clock_time(metadata)
    index = bisect(candidates, clock_time, key=_get_clock_time)
    neighbours = candidates[max(0, index - 1) : index + 1]
    nearest = min(neighbours, key=lambda neighbour: abs(_get_clock_time(neighbour) - clock_time))
    if abs(_get_clock_time(nearest) - clock_time) > _MAX_NEIGHBOUR_DISTANCE or not nearest.start:
        return metadata
    if not metadata.start.tzinfo:
        start = metadata.start.replace(tzinfo=nearest.start.tzinfo)
        metadata = replace(metadata, start=start, is_zone_stated=nearest.is_zone_stated)
    coordinates = metadata.coordinates or nearest.coordinates
    return replace(metadata, serial=nearest.serial, coordinates=coordinates)


def _get_clock_time(metadata: RecordingMetadata) -> datetime:
    """Return the start as the recorder's clock showed it, without a zone."""
    return (metadata.start or datetime.min).replace(tzinfo=None)
