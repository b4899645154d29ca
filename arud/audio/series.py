"""Groups files by recorder using only their paths: a series differs only in date and time."""

import re
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from arud.audio.timestamps import FILENAME_TIMESTAMP, HEX_FILENAME
from arud.audio.vendor_metadata import FILENAME_COORDINATES

_YEAR = r"(?:19|20)\d\d"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec|january|february|march|april"
    r"|june|july|august|september|october|november|december)(?![a-z])"
)
_SEP = r"[-_. /]"
_DATE_PATTERNS = (
    rf"{_YEAR}{_SEP}?[01]\d{_SEP}?[0-3 ]\d(?:[T_ -]?\d\d(?:[-_.:]?\d\d){{1,2}}|/[0-2]\d$)?",
    rf"{_YEAR}{_SEP}{_MONTH}{_SEP}{_DAY}",
    rf"{_DAY}{_SEP}{_DAY}{_SEP}(?:{_YEAR}|\d\d)|[0-3]\d[0-3]\d{_YEAR}",
    rf"(?:{_YEAR}{_SEP}?)?(?:{_DAY}{_SEP}?{_MONTH_NAME}|{_MONTH_NAME}{_SEP}?{_DAY})"
    rf"(?:,?{_SEP}?{_YEAR})?",
    r"(?<![a-z])(?:day|night)[-_ ]?\d{1,3}",
)
# A directory for one day, optionally within directories for its year and month.
_DAY_DIRECTORY = re.compile(
    rf"(?:/{_YEAR}(?:[-_/]?[01]\d)?(?=/))*(?P<prefix>/[^/]*?)"
    rf"(?<!\d)(?:{'|'.join(_DATE_PATTERNS)})(?!\d)(?P<suffix>[^/]*)$",
    re.IGNORECASE,
)
# These could also be a recorder's number, so they match only the file's own day or night.
_AMBIGUOUS_DATE_FORMATS = (
    *("%y%m%d", "%d%m%y", "%m%d%y"),
    *("%m%d", "%d%m", "%m-%d", "%d-%m", "%m_%d", "%d.%m"),
)
# Flags beside a timestamp, which \0 replaces: triggered; synchronised; start and end.
_TIMESTAMP_FLAGS = re.compile(r"\0T\b|\0_SYNC|^S\0_E\0")
_SEPARATOR_CHARACTERS = "_-. "


class Series(NamedTuple):
    """The files of one recorder."""

    root_directory: Path  # above any directories for single days, so usually the SD card's root
    name: str  # a path without dates and times, which is equal for every file in the series


def identify_series(path: Path, day: date | None) -> Series:
    """Return the series of the file at `path`, which was recorded on `day`."""
    stem = _strip_timestamp(path.stem)
    root_directory, label = _strip_day_directory(path.absolute().parent, day)
    if label not in stem:
        stem = f"{label}_{stem}".strip("_")
    return Series(root_directory, str(root_directory / stem))


def _strip_timestamp(stem: str) -> str:
    """Remove the parts of a file's stem that change from one recording to the next."""
    if HEX_FILENAME.fullmatch(stem):
        return ""
    stem = FILENAME_TIMESTAMP.sub("\0", stem)
    stem = _TIMESTAMP_FLAGS.sub("", stem).replace("\0", "")
    return FILENAME_COORDINATES.sub("", stem).strip(_SEPARATOR_CHARACTERS)


@lru_cache(maxsize=256)
def _strip_day_directory(directory: Path, day: date | None) -> tuple[Path, str]:
    """Return the directory above any dated ones, and the rest of the dated directory's name.

    The rest matters because marsh_0914 and ridge_0914 belong to different recorders.
    """
    name = FILENAME_COORDINATES.sub("", directory.name)
    text = f"{directory.parent.as_posix()}/{name}"
    if match := _DAY_DIRECTORY.search(text):
        label = match["prefix"][1:] + match["suffix"]
        return Path(text[: match.start()] + "/"), label.strip(_SEPARATOR_CHARACTERS)
    if day is None:
        return directory, ""

    for candidate in (day, day - timedelta(days=1)):
        for date_format in _AMBIGUOUS_DATE_FORMATS:
            pattern = rf"(?<!\d){re.escape(candidate.strftime(date_format))}(?!\d)"
            label, match_count = re.subn(pattern, "", name)
            if match_count:
                return directory.parent, label.strip(_SEPARATOR_CHARACTERS)
    return directory, ""
