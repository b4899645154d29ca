"""A recording: an audio file with its start time, its deployment and its fingerprint."""

import hashlib
import re
import unicodedata
import zlib
from dataclasses import dataclass, field, replace
from datetime import UTC, timedelta
from functools import cached_property

from arud.audio.metadata import RecordingMetadata
from arud.audio.reader import AudioFile
from arud.audio.timestamps import parse_filename_timestamp, parse_zone
from arud.domain.locations import Coordinates
from arud.domain.time import get_night, to_datetime
from arud.errors import ArudError
from arud.formats.results.identity import SILENT_CHECKSUM, is_name_conflict
from arud.formats.results.records import Timebase

_MAX_SITE_NAME_LENGTH = 100  # the hub's limit, in characters
_SECONDS_PER_DEGREE = 240  # of longitude

# Fingerprints are stored in results directories, so these values must not change.
_FIRST_CHECKSUM_S = 1
_MP3_CHECKSUM_S = 8
_LATER_CHECKSUM_S = 0.05
_CHECKSUMS_PER_CONTENT_ID = 5  # so a file that grows after its first 8 s keeps its `content_id`


@dataclass(frozen=True)
class Deployment:
    """What the user says about recordings: where they were made, and how the clock was set."""

    site: str | None = None
    coordinates: Coordinates | None = None
    zone: str | None = None  # of the recorder's clock
    clock_error_s: float | None = None  # how far that clock was ahead

    def apply_defaults(self, defaults: Deployment) -> Deployment:
        """Return a copy with unset fields from `defaults`, except another site's coordinates."""
        coordinates = self.coordinates
        if coordinates is None and not is_name_conflict(self.site, defaults.site):
            coordinates = defaults.coordinates
        clock_error_s = self.clock_error_s
        if clock_error_s is None:
            clock_error_s = defaults.clock_error_s
        return Deployment(
            site=self.site or defaults.site,
            coordinates=coordinates,
            zone=self.zone or defaults.zone,
            clock_error_s=clock_error_s,
        )


def normalize_site_name(text: str) -> str:
    """Return a site name in Unicode NFC with single spaces, or raise ArudError if it is invalid."""
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not 0 < len(name) <= _MAX_SITE_NAME_LENGTH or re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise ArudError(
            f"a site needs a name of 1 to {_MAX_SITE_NAME_LENGTH} letters, not {text[:120]!r}"
        )
    if "\ufffd" in name:
        raise ArudError(f"{name} has letters that cannot be read; save the sheet as CSV UTF-8")
    return name


class Fingerprint:
    """Identifies audio that has grown, moved, gained metadata or been converted to FLAC.

    The audio is read only when `checksums` is first needed.
    """

    def __init__(self, audio: AudioFile) -> None:
        self._audio = audio

    @cached_property
    def stated_start(self) -> str:
        """The start time on the recorder's clock, in ISO 8601; empty if the file is undated."""
        start = self._audio.metadata.start
        if start is None:
            return ""
        # Prefer the file name, which a copy keeps even if it loses the header.
        start = parse_filename_timestamp(self._audio.path) or start
        return f"{start:%Y-%m-%dT%H:%M:%S}"

    @property
    def start_or_stem(self) -> str:
        """`stated_start`, or the file's stem if it is undated."""
        return self.stated_start or self._audio.path.stem

    @cached_property
    def checksums(self) -> tuple[int, ...]:
        """CRC-32 of the first second, and of a short window at 1, 2, 4, 8... seconds."""
        if self._audio.path.suffix.lower() == ".mp3":  # seeking in an MP3 is slow and inexact
            return (self._compute_checksum(0, _MP3_CHECKSUM_S),)
        checksums = [self._compute_checksum(0, _FIRST_CHECKSUM_S)]
        start_s = _FIRST_CHECKSUM_S
        while start_s + _LATER_CHECKSUM_S <= self._audio.duration_s:
            checksums.append(self._compute_checksum(start_s, _LATER_CHECKSUM_S))
            start_s *= 2
        return tuple(checksums)

    @property
    def is_silent(self) -> bool:
        """Whether every window is constant. All such recordings have matching checksums."""
        return set(self.checksums) == {SILENT_CHECKSUM}

    @property
    def content_id(self) -> str:
        """A stored hash of the opening audio, the stated start and the channel."""
        opening = self.checksums[:_CHECKSUMS_PER_CONTENT_ID]
        return compute_stored_hash(opening, self.start_or_stem, self._audio.channel)

    def _compute_checksum(self, start_s: float, duration_s: float) -> int:
        try:
            samples = next(self._audio.read_blocks(duration_s, start_s), None)
        except ArudError:  # the analysis reports a damaged file
            return SILENT_CHECKSUM
        if samples is not None and samples.min() < samples.max():
            return zlib.crc32(samples.data)
        return SILENT_CHECKSUM


def compute_stored_hash(*values: str | int | tuple[int, ...]) -> str:
    """Return a 24-digit hash of the values' Python literals.

    The hash is stored, so only built-in types are allowed: no class or field name may reach it.
    """
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Recording:
    """One channel of an audio file, with all that is known of its time and location."""

    audio: AudioFile
    stated_metadata: RecordingMetadata  # from the file's name and header
    fingerprint: Fingerprint
    deployment: Deployment = field(default_factory=Deployment)

    @cached_property
    def metadata(self) -> RecordingMetadata:
        """`stated_metadata`, corrected by the deployment's clock error and zone."""
        metadata = self.stated_metadata
        error_s = self.deployment.clock_error_s
        if metadata.start and error_s:
            metadata = replace(metadata, start=metadata.start - timedelta(seconds=error_s))
        if self.deployment.zone:
            metadata = metadata.apply_zone(parse_zone(self.deployment.zone))
        return metadata

    @property
    def absolute_path(self) -> str:
        """The file's path, as it is stored in a record."""
        return str(self.audio.path.absolute())

    @property
    def coordinates(self) -> Coordinates | None:
        """The deployment's coordinates, or else the file's own."""
        return self.deployment.coordinates or self.stated_metadata.coordinates

    @property
    def timebase(self) -> Timebase:
        """The clock that `start_s` refers to."""
        if self.metadata.start is None:
            return "elapsed"
        if self.metadata.start.tzinfo:
            return "utc"
        return "recorder"

    @cached_property
    def start_s(self) -> float:
        """The time of the first sample, in `timebase`."""
        start = self.metadata.start
        if start is None:
            return 0  # not 0.0: `serialize_settings` stores the literal
        return start.replace(tzinfo=start.tzinfo or UTC).timestamp()

    @property
    def utc_offset_s(self) -> float:
        """The UTC offset of the recorder's clock; 0 if it is unknown."""
        start = self.metadata.start
        if start and (offset := start.utcoffset()):
            return offset.total_seconds()
        return 0

    @property
    def local_offset_s(self) -> float:
        """The UTC offset of local time; see `compute_local_offset_s`."""
        return compute_local_offset_s(
            self.deployment.zone, self.timebase, self.start_s, self.utc_offset_s
        )

    def to_clock_s(self, offset_s: float) -> float:
        """Convert an offset in the file to a time in `timebase`."""
        return self.start_s + self.audio.get_elapsed_s(offset_s)

    def to_utc_s(self, offset_s: float) -> float | None:
        """Convert an offset in the file to UTC; None if the date or the zone is unknown."""
        if self.timebase != "utc":
            return None
        return self.to_clock_s(offset_s)

    def compute_gap_s(self, previous: Recording) -> float:
        """Return the time from the end of `previous` to this recording's start."""
        return self.start_s - previous.to_clock_s(previous.audio.duration_s)

    def override_start(self, utc_s: float) -> Recording:
        """Return a copy that starts at `utc_s`, whatever the file states."""
        metadata = replace(self.stated_metadata, start=to_datetime(utc_s), is_zone_stated=True)
        return replace(self, stated_metadata=metadata)


def compute_local_offset_s(
    zone: str | None, timebase: Timebase, start_s: float, recorder_offset_s: float
) -> float:
    """Return the recorder's own UTC offset, or that of `zone` if the recorder keeps UTC."""
    if recorder_offset_s or not zone or timebase != "utc":
        return recorder_offset_s
    offset = to_datetime(start_s).astimezone(parse_zone(zone)).utcoffset()
    return (offset or timedelta()).total_seconds()


def get_local_night(
    clock_s: float, timebase: Timebase, coordinates: Coordinates | None, local_offset_s: float
) -> int:
    """Return the night of `clock_s`, by solar time if possible, and otherwise by local time."""
    if coordinates and timebase == "utc":
        return get_night(clock_s, coordinates.longitude)
    return get_night(clock_s, local_offset_s / _SECONDS_PER_DEGREE)
