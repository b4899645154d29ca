"""Parses the timestamps and time zones in recorders' file names and headers.

A timestamp without a stated zone is returned as a naive datetime. No zone is ever guessed.
"""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path

from arud.errors import ArudError

_HHMM = r"\d\d:?[0134][05](?!\d)"
FILENAME_TIMESTAMP = re.compile(
    # Some Frontier Labs firmware writes a space for the leading zero of the day.
    r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_.]?(?P<month>\d\d)[-_.]?(?P<day>[\d ]\d)"
    r"(?:(?P<iso>T)|_T|[_$ -]|-birdnet-|)"
    r"(?P<hour>\d\d)[.:_-]?(?P<minute>\d\d)[.:_-]?(?P<second>\d\d)"
    r"(?:\.(?P<fraction>\d{1,6})|_(?P<milliseconds>\d{3})$)?(?!\d)"
    r"(?P<zone>_?(?:Z|UTC)(?![A-Za-z+-])"
    rf"|_?UTC[+-](?:{_HHMM}|\d\d?(?!\d))|(?:_-|_?\+){_HHMM}| ?\([+-]{_HHMM}\)"
    # Directly after a time that is not in ISO 8601, a minus sign may start a counter.
    rf"|(?(iso)[+-](?:{_HHMM}|\d\d(?![\d.]))|\+\d\d(?![\d.])))?"
)
HEX_FILENAME = re.compile(r"[5-9][0-9A-F]{7}")  # Unix time, from early AudioMoth firmware
_FIRST_AUDIOMOTH_S = 1_480_000_000
_HEADER_TIMESTAMP = re.compile(
    r"(?P<year>\d{4})\D?(?P<month>\d\d)\D?(?P<day>[\d ]\d)[T ]?"
    r"(?P<hour>\d\d)\D?(?P<minute>\d\d)\D?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))? ?(?P<zone>.*)",
    re.ASCII,
)
_DATETIME_GROUPS = ("year", "month", "day", "hour", "minute", "second")
_UTC_OFFSET = re.compile(
    r"(?:UTC|GMT|Z)? ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?)?", re.IGNORECASE
)
_MAX_OFFSET_HOURS = 14


def parse_filename_timestamp(path: Path) -> datetime | None:
    """Return the timestamp in the name of `path`, if there is one."""
    if HEX_FILENAME.fullmatch(path.stem) and (path.suffix == ".WAV" or not path.stem.isdigit()):
        utc_s = int(path.stem, 16)
        is_plausible = _FIRST_AUDIOMOTH_S < utc_s < time.time()
        return datetime.fromtimestamp(utc_s, UTC) if is_plausible else None
    match = FILENAME_TIMESTAMP.search(path.stem)
    if match is None:
        return None
    fraction = match["fraction"] or match["milliseconds"]
    zone = (match["zone"] or "").strip("_ ()")
    return _build_datetime(match.group(*_DATETIME_GROUPS), fraction, zone)


def parse_header_timestamp(text: str) -> datetime | None:
    """Parse ISO 8601, and vendors' variants of it such as an offset of -4:00."""
    match = _HEADER_TIMESTAMP.fullmatch(text.strip("\0 "))
    if match is None:
        return None
    return _build_datetime(match.group(*_DATETIME_GROUPS), match["fraction"], match["zone"])


def parse_utc_offset(text: str) -> timezone | None:
    """Parse an offset such as Z, UTC-4 or +05:30. Return None for any other text."""
    match = _UTC_OFFSET.fullmatch(text)
    if not text or match is None:
        return None
    hours = int(match["hours"] or 0)
    if hours > _MAX_OFFSET_HOURS:
        return None
    offset = timedelta(hours=hours, minutes=int(match["minutes"] or 0))
    return timezone(-offset if match["sign"] == "-" else offset)


def parse_zone(text: str) -> tzinfo:
    """Parse a UTC offset or an IANA zone name. Raise ArudError if `text` is neither."""
    from zoneinfo import ZoneInfo

    with suppress(KeyError, ValueError, OSError):
        return parse_utc_offset(text.strip()) or ZoneInfo(text.strip())
    raise ArudError(f"{text}: expected a zone such as UTC, UTC-4 or America/New_York")


def _build_datetime(fields: Sequence[str], fraction: str | None, zone: str) -> datetime | None:
    year, month, day, hour, minute, second = map(int, fields)
    microsecond = int((fraction or "").ljust(6, "0")[:6])
    try:
        return datetime(year, month, day, hour, minute, second, microsecond, parse_utc_offset(zone))
    except ValueError:
        return None
