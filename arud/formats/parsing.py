"""Parses the dates, times and positions that people type in options and spreadsheets."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from arud.audio.timestamps import parse_zone
from arud.domain.locations import Coordinates
from arud.domain.time import DAY_S
from arud.errors import ArudError

_EXAMPLE_DATE = "2026-09-21"
_YEAR_FIRST_DATE = re.compile(r"(\d{4})(?:(\d\d)(\d\d)|[-/.](\d\d?)[-/.](\d\d?))")
_YEAR_LAST_DATE = re.compile(
    r"(?P<first>\d\d?)(?P<separator>[-/.]) ?(?P<second>\d\d?)(?P=separator) ?(?P<year>\d{4}|\d\d)\b"
)
_TIME_OF_DAY = re.compile(
    r",?(?:T| +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"\s?(?:(?P<meridiem>[ap])\.?m\.?)? ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_ORDINAL_OR_WEEKDAY = re.compile(r"(?<=\d)(st|nd|rd|th)\b|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_DATE_TOKEN = re.compile(r"\d+|[a-z]+")
_MONTH_NAME_FORMATS = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_SPREADSHEET_SERIAL = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")  # a date in an unformatted cell
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_MONTH_COUNT = 12

_NUMBER = r"\d+(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"(?P<prefix>[NSEW+-]?) ?(?P<degrees>{_NUMBER})"
    rf"(?:(?:° ?| )(?:(?P<minutes>{_NUMBER})'? ?(?:(?P<seconds>{_NUMBER})(?:\"|'')?)?)?)?"
    r" ?(?P<suffix>[NSEW]?)"
)
# The separators between a latitude and a longitude, with the least ambiguous first.
_COORDINATE_SEPARATORS = (
    r"(?<=[\d°'\" ][NS])[ ,;/]*",
    r"[ ,;/]+(?=[EW] ?\d)",
    r" ?[;/] ?",
    ", ",
    " ?,",
    " ",
)
_TYPOGRAPHIC_CHARACTERS = str.maketrans("\u2212\u2013\u2032\u2019\u2033\u201d\u00ba", "--''\"\"°")


@dataclass(frozen=True)
class ParsedDate:
    """A date, with or without a time of day."""

    value: datetime  # naive unless a zone was given
    has_time: bool


class _AmbiguousDateError(ValueError):
    """The order of the day, the month and the year cannot be determined."""


def normalize_typography(text: str) -> str:
    """Replace typographic dashes and quotes, and drop the apostrophe that marks a cell as text."""
    return " ".join(text.translate(_TYPOGRAPHIC_CHARACTERS).lstrip("'").split())


def parse_utc(text: str) -> float:
    """Parse an ISO 8601 time as seconds since the epoch. A time without an offset is in UTC."""
    with suppress(ValueError):
        value = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").strip())
        if 1901 < value.year < 2999:
            return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    raise ArudError(f"{text}: expected a time such as 2026-09-21T03:00:00Z")


def parse_dates(cells: Mapping[str, str]) -> dict[str, ParsedDate]:
    """Parse all the dates of one table together.

    An unambiguous date such as 25/09/2026 determines the order of day and month for the rest.

    Args:
        cells: The text of each date, by a description of its location for error messages.

    Raises:
        ArudError: If a date is invalid or ambiguous, or if two dates have different orders.
    """
    is_day_first = _infer_day_first(cells)
    dates = {}
    for location, text in cells.items():
        try:
            dates[location] = _parse_date_and_time(text, is_day_first)
        except ValueError as error:
            cause = error if isinstance(error, _AmbiguousDateError) else "is not a date"
            message = f"{location}: {text} {cause}; write it as in {_EXAMPLE_DATE}"
            raise ArudError(message) from None
    return dates


def _infer_day_first(cells: Mapping[str, str]) -> bool | None:
    """Return whether the day precedes the month, or None if no date shows it."""
    day_first_example = month_first_example = None
    for location, text in cells.items():
        match = _YEAR_LAST_DATE.match(text)
        if match and int(match["first"]) > _MONTH_COUNT:
            day_first_example = f"{location}: {text}"
        elif match and int(match["second"]) > _MONTH_COUNT:
            month_first_example = f"{location}: {text}"
    if day_first_example and month_first_example:
        raise ArudError(
            f"{day_first_example} has the day first, but {month_first_example} has the month "
            f"first; write dates as in {_EXAMPLE_DATE}"
        )
    if day_first_example or month_first_example:
        return bool(day_first_example)
    return None


def _parse_date_and_time(text: str, is_day_first: bool | None) -> ParsedDate:
    if _SPREADSHEET_SERIAL.fullmatch(text):
        days = float(text.replace(",", "."))
        value = _SPREADSHEET_EPOCH + timedelta(seconds=round(days * DAY_S))
        return ParsedDate(value, has_time=days % 1 > 0)

    time_match = _TIME_OF_DAY.search(text)
    value = _parse_date(text[: time_match.start()] if time_match else text, is_day_first)
    if not 1970 <= value.year < 2999:
        raise ValueError(f"year={value.year} is out of range")
    if time_match is None:
        return ParsedDate(value, has_time=False)

    hour = int(time_match["hour"])
    if time_match["meridiem"]:
        hour %= 12
        if time_match["meridiem"].lower() == "p":
            hour += 12
    zone = parse_zone(time_match["zone"]) if time_match["zone"] else None
    minute, second = int(time_match["minute"]), int(time_match["second"] or 0)
    value = value.replace(hour=hour, minute=minute, second=second, tzinfo=zone)
    # Spreadsheets display a date without a time as midnight.
    return ParsedDate(value, has_time=value.time() != time.min)


def _parse_date(text: str, is_day_first: bool | None) -> datetime:
    if match := _YEAR_FIRST_DATE.fullmatch(text):
        year, month, day = map(int, filter(None, match.groups()))
        return datetime(year, month, day)
    if match := _YEAR_LAST_DATE.fullmatch(text):
        return _parse_year_last_date(match, is_day_first)
    return _parse_month_name_date(text)


def _parse_year_last_date(match: re.Match[str], is_day_first: bool | None) -> datetime:
    first, second, year = int(match["first"]), int(match["second"]), int(match["year"])
    if len(match["year"]) == 2:
        if match["separator"] == "-":
            raise _AmbiguousDateError("could have its year first or last")
        year += 2000
    # A date with dots has the day first by convention.
    if is_day_first is None and match["separator"] != "." and first != second:
        raise _AmbiguousDateError("could have its day or its month first")
    if is_day_first is False:
        return datetime(year, month=first, day=second)
    return datetime(year, month=second, day=first)


def _parse_month_name_date(text: str) -> datetime:
    tokens = _DATE_TOKEN.findall(_ORDINAL_OR_WEEKDAY.sub("", text.lower()))
    abbreviated = " ".join(token if token.isdigit() else token[:3] for token in tokens)
    for date_format in _MONTH_NAME_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(abbreviated, date_format)
    raise ValueError(f"text={text!r} matches no date format")


def parse_position(text: str) -> Coordinates:
    """Parse a position such as `42.48, -76.45`, `42,48 N 76,45 W` or `42°28'48"N 76°27'W`."""
    normalized = normalize_typography(text).upper().strip("()")
    for separator in _COORDINATE_SEPARATORS:
        parts = re.split(separator, normalized)
        if len(parts) == 2 and all(map(_ANGLE.fullmatch, parts)):
            return parse_coordinates(latitude=parts[0], longitude=parts[1])
    raise ArudError(f"{text}: expected a latitude and a longitude, such as 42.48,-76.45")


def parse_coordinates(latitude: str, longitude: str) -> Coordinates:
    """Parse a position that is given in two cells. Raise ArudError if it is invalid or 0, 0."""
    coordinates = Coordinates(
        latitude=_parse_degrees(latitude, "latitude", hemispheres="NS", max_degrees=90),
        longitude=_parse_degrees(longitude, "longitude", hemispheres="EW", max_degrees=180),
    )
    if coordinates == (0, 0):
        raise ArudError("0, 0 is in the sea; it is what a receiver gives when it has no fix")
    return coordinates


def _parse_degrees(text: str, axis: str, hemispheres: str, max_degrees: int) -> float:
    """Parse one angle. `hemispheres` has the positive letter and then the negative letter."""
    error = ArudError(
        f"{text or 'an empty cell'} is not a {axis}: "
        f"expected degrees from -{max_degrees} to {max_degrees}"
    )
    match = _ANGLE.fullmatch(normalize_typography(text).upper())
    if match is None:
        raise error
    positive_letter, negative_letter = hemispheres[0], hemispheres[1]
    signs = set(match["prefix"] + match["suffix"])
    is_negative = "-" in signs or negative_letter in signs
    if not signs <= {*hemispheres, "+", "-"} or (is_negative and positive_letter in signs):
        raise error

    whole_degrees, minutes, seconds = (
        float((match[group] or "0").replace(",", "."))
        for group in ("degrees", "minutes", "seconds")
    )
    degrees = whole_degrees + minutes / 60 + seconds / 3600
    if degrees > max_degrees or max(minutes, seconds) >= 60:
        raise error
    return -degrees if is_negative else degrees
