"""Open Acoustic Devices' AudioMoth: its WAV comment, its CONFIG.TXT and its triggered files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from arud.arrays import Samples
from arud.audio.timestamps import parse_header_timestamp, parse_utc_offset
from arud.audio.vendor_metadata import PartialMetadata
from arud.domain.time import HOUR_S
from arud.errors import ArudError

_FILENAME = re.compile(r"(?:(?P<serial>[0-9A-F]{16})_)?\d{8}_\d{6}T?(?:_\d{3}|_SYNC)?|[0-9A-F]{8}")
_TRIGGERED_FILENAME = re.compile(r"_\d{6}T\b")
_COMMENT_START = re.compile(
    rb"Recorded at (\d\d:\d\d:\d\d(?:\.\d+)?) (\d\d)/(\d\d)/(\d{4}) (?:\((UTC[^)]*)\))?"
)
_COMMENT_SERIAL = re.compile(rb"AudioMoth ([0-9A-F]{16})")
_COMMENT_TRIGGER = re.compile(rb"(Amplitude|\)) threshold was")
_CONFIG_SERIAL = re.compile(r"Device ID\s*: ([0-9A-F]{16})")
_CONFIG_ZONE = re.compile(r"(?:Time zone|Device time)\s*:.*(UTC[-+:\d]*)")
_MAX_CONFIG_CHARACTERS = 4096

# The trigger replaces each omitted interval with a marker of 256 samples. The first 32 are +1 or
# -1, and encode the interval's length in markers, least significant bit first. The rest are zero.
_MARKER_SAMPLES = 256
_MARKER_BITS = 32
_SAMPLE_BYTES = 2
# The most significant bit, which is always -1, and the zeros.
_MARKER_END = b"\xff\xff" + bytes(_SAMPLE_BYTES * (_MARKER_SAMPLES - _MARKER_BITS))


class TriggerGap(NamedTuple):
    """An interval that a triggered recorder omitted from its file."""

    offset_s: float  # in the file
    duration_s: float


def parse_comment(tags: bytes, filename_start: datetime | None) -> PartialMetadata:
    """Parse the comment in `tags`. `filename_start` is the timestamp in the file's name."""
    start = None
    if match := _COMMENT_START.search(tags):
        clock, day, month, year, zone = (part.decode("latin-1") for part in match.groups(b"UTC"))
        start = parse_header_timestamp(f"{year}-{month}-{day} {clock}{zone}")
    if start and filename_start and (start.utcoffset() or timedelta()).seconds % HOUR_S:
        # In a zone with a fractional offset, firmware 1.2.2 writes a wrong time in the comment,
        # but the right one in the name.
        filename_start = filename_start.replace(tzinfo=filename_start.tzinfo or start.tzinfo)
        if abs(filename_start - start) <= timedelta(hours=1):
            start = filename_start
    serial_match = _COMMENT_SERIAL.search(tags)
    return PartialMetadata(start=start, serial=serial_match[1].decode() if serial_match else None)


def read_config_metadata(
    path: Path, root_directory: Path, filename_start: datetime | None
) -> PartialMetadata:
    """Read CONFIG.TXT, for a file that lost its comment by being split, converted or not closed.

    Args:
        path: The audio file.
        root_directory: The directory that corresponds to the root of the SD card.
        filename_start: The timestamp in the file's name.
    """
    name_match = _FILENAME.fullmatch(path.stem)
    if name_match is None:
        return PartialMetadata()
    config = ""
    with suppress(OSError), (root_directory / "CONFIG.TXT").open(errors="replace") as file:
        config = file.read(_MAX_CONFIG_CHARACTERS)
    if name_match["serial"] and name_match["serial"] not in config:  # another recorder's settings
        return PartialMetadata(serial=name_match["serial"])

    start = filename_start
    zone_match = _CONFIG_ZONE.search(config)
    if start and zone_match and not start.tzinfo:
        start = start.replace(tzinfo=parse_utc_offset(zone_match[1]))
    serial_match = _CONFIG_SERIAL.search(config)
    return PartialMetadata(start=start, serial=serial_match[1] if serial_match else None)


def is_triggered_recording(path: Path, chunks: dict[bytes, bytes]) -> bool:
    """Return whether the file's name or comment shows that a trigger was enabled."""
    comment = chunks.get(b"LIST", b"")
    return bool(_TRIGGERED_FILENAME.search(path.name) or _COMMENT_TRIGGER.search(comment))


def find_trigger_gaps(blocks: Iterator[Samples], rate_hz: int) -> tuple[TriggerGap, ...]:
    """Return the gaps that the markers in `blocks` encode.

    Markers are searched for at every offset, so that they are found in a lossless copy too.
    """
    gaps = []
    data = b""
    data_start = 0  # the index in the file of the first sample of `data`
    with suppress(ArudError):  # a truncated file is reported when it is analysed
        for block in blocks:
            overlap = data[-_SAMPLE_BYTES * (_MARKER_SAMPLES - 1) :]
            data_start += (len(data) - len(overlap)) // _SAMPLE_BYTES
            data = overlap + (np.nan_to_num(block).clip(-0.5, 0.5) * 2**15).astype("<i2").tobytes()
            for end_index, omitted_samples in _find_markers(data):
                offset_s = (data_start + end_index) / rate_hz
                gaps.append(TriggerGap(offset_s, omitted_samples / rate_hz))
    return tuple(gaps)


def _find_markers(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the index of the sample after each marker, and the number of omitted samples."""
    leading_bytes = _SAMPLE_BYTES * (_MARKER_BITS - 1)
    offset = data.find(_MARKER_END, leading_bytes)
    while offset >= 0:
        bits = np.frombuffer(data, "<i2", _MARKER_BITS, offset - leading_bytes)
        length_in_markers = sum(1 << int(index) for index in np.flatnonzero(bits == 1))
        is_aligned = offset % _SAMPLE_BYTES == 0
        if is_aligned and length_in_markers > 1 and np.all(np.abs(bits) == 1):
            end_index = (offset + len(_MARKER_END)) // _SAMPLE_BYTES
            yield end_index, (length_in_markers - 1) * _MARKER_SAMPLES
        offset = data.find(_MARKER_END, offset + 1)
