"""Parses GUANO, Wildlife Acoustics' `wamd` chunk, and Frontier Labs' tags and file names."""

import re
import struct
from dataclasses import dataclass
from datetime import datetime

from arud.audio.timestamps import parse_header_timestamp
from arud.domain.locations import Coordinates

# Frontier Labs writes [-27.3866 152.8761], _1.4647 116.9136_ or _-27.61822+152.78111.
FILENAME_COORDINATES = re.compile(
    r"(?:^|[_ ]?\[|[_ ])([+-]?\d\d?\.\d{3,} +[+-]?|[+-]\d\d?\.\d{3,}[+-])\d{1,3}\.\d{3,}\]?"
)
_FRONTIER_LABS_TAG = re.compile(
    rb"(RecordingStart|SensorLocation|SensorUid)=([ -~]*)", re.IGNORECASE
)
_SONG_METER_NAME = re.compile(r"wildlife|song ?meter|\bSM ?[\dM]", re.IGNORECASE)
_DEGREES = re.compile(r"([+-]?\d+(?:\.\d+)?)[ ,]*([NSEW]\b)?")
_SERIAL = re.compile(r"(?=.*[1-9])\w[\w .:-]{0,39}")

_WAMD_FIELD_HEADER = struct.Struct("<HI")  # the tag and the length of the value
_WAMD_SERIAL = 0x02
_WAMD_START = 0x05
_WAMD_GPS_POSITION = 0x06
_WAMD_MANUAL_POSITION = 0x14


@dataclass(frozen=True)
class PartialMetadata:
    """The metadata from one source, such as one chunk or the file's name."""

    start: datetime | None = None
    coordinates: Coordinates | None = None
    serial: str | None = None
    is_utc_default: bool = False  # the vendor writes an offset of zero when no zone was set


def split_guano_fields(chunk: bytes) -> dict[str, str]:
    """Return the `Key: value` lines of a GUANO chunk, by lower-case key."""
    fields = {}
    for line in chunk.decode(errors="replace").splitlines():
        key, _, value = line.partition(":")
        fields[key.strip().lower()] = value.strip("\0 \t")
    return fields


def parse_guano(fields: dict[str, str]) -> PartialMetadata:
    """Interpret the result of `split_guano_fields`. Most vendors now write GUANO."""
    return PartialMetadata(
        start=parse_header_timestamp(fields.get("timestamp", "")),
        coordinates=parse_coordinates(fields.get("loc position", "")),
        serial=_parse_serial(fields.get("serial", "")),
        is_utc_default=bool(_SONG_METER_NAME.search(f"{fields.get('make')} {fields.get('model')}")),
    )


def parse_wamd(chunk: bytes) -> PartialMetadata:
    """Parse the `wamd` chunk that Song Meters write, from the SM3 on."""
    fields, offset = {}, 0
    while offset + _WAMD_FIELD_HEADER.size <= len(chunk):
        tag, size = _WAMD_FIELD_HEADER.unpack_from(chunk, offset)
        offset += _WAMD_FIELD_HEADER.size
        fields[tag] = chunk[offset : offset + size].decode("latin-1")
        offset += size
    # A position starts with its datum, which may be empty: WGS84,42.48,N,76.45,W
    gps_position = fields.get(_WAMD_GPS_POSITION, "").partition(",")[2]
    manual_position = fields.get(_WAMD_MANUAL_POSITION, "").partition(",")[2]
    return PartialMetadata(
        start=parse_header_timestamp(fields.get(_WAMD_START, "")),
        coordinates=parse_coordinates(gps_position) or parse_coordinates(manual_position),
        serial=_parse_serial(fields.get(_WAMD_SERIAL, "")),
        is_utc_default=True,
    )


def parse_frontier_labs_tags(tags: bytes) -> PartialMetadata:
    """Parse the FLAC comments of a BAR or BAR-LT."""
    fields = {key.lower(): value.decode() for key, value in _FRONTIER_LABS_TAG.findall(tags)}
    return PartialMetadata(
        start=parse_header_timestamp(fields.get(b"recordingstart", "")),
        coordinates=parse_coordinates(fields.get(b"sensorlocation", "")),
        serial=_parse_serial(fields.get(b"sensoruid", "")),
    )


def parse_filename_coordinates(name: str) -> Coordinates | None:
    """Return the position that a Frontier Labs recorder wrote in a file's or directory's name."""
    match = FILENAME_COORDINATES.search(name)
    return parse_coordinates(match[0]) if match else None


def parse_coordinates(text: str) -> Coordinates | None:
    """Parse a latitude and a longitude in decimal degrees, with signs or hemispheres."""
    degrees = []
    for number, hemisphere in _DEGREES.findall(text)[:2]:
        degrees.append(-abs(float(number)) if hemisphere in ("S", "W") else float(number))
    if len(degrees) < 2 or not any(degrees):  # a receiver without a fix gives 0, 0
        return None
    coordinates = Coordinates(latitude=degrees[0], longitude=degrees[1])
    return coordinates if coordinates.is_valid else None


def _parse_serial(text: str) -> str | None:
    """Return None for the placeholder of a serial that was never set, such as 0 or -0000001."""
    serial = text.strip("\0 ")
    return serial if _SERIAL.fullmatch(serial) else None
