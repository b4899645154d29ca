"""Parses the deployments sheet, which has a row for each time that a recorder was deployed."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, pairwise
from pathlib import Path

from arud.audio.timestamps import parse_zone
from arud.batch.recordings import Deployment, normalize_site_name
from arud.domain.locations import Coordinates
from arud.domain.time import DAY_S, HOUR_S
from arud.errors import ArudError
from arud.formats.parsing import (
    ParsedDate,
    normalize_typography,
    parse_coordinates,
    parse_dates,
    parse_position,
)
from arud.formats.tables import MAX_FILE_BYTES, TableRow, parse_table, read_table_lines

_MAX_ROW_COUNT = 100_000
_LIMITS = f"at most {_MAX_ROW_COUNT:,} rows and {MAX_FILE_BYTES // 10**6} MB"
_EMPTY_ROW_CHARACTERS = " \t\n,;|"
_MAX_CLOCK_ERROR_YEARS = 70
_LOST_SIGN_DISTANCE_KM = 500
_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_EMPTY_CELLS = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": HOUR_S, "d": DAY_S}

_QUOTED_CELL_PATTERN = re.compile(r'(?<![^,;\t\n])"(?:[^"]|""){0,5000}"(?![^,;\t\n])')
_DATE_RANGE_SEPARATOR_PATTERN = re.compile(r" to | - | ?\.\. ?|(?<=-\d\d)[-/](?=\d{4}-)")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_GROUPED_NUMBER_PATTERN = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_ZONE_HOURS_PATTERN = re.compile(r"(?P<sign>[+-]?)(?P<hours>\d\d?)(?:[.,](?P<decimals>\d+))?")
_CLOCK_ERROR_PATTERN = re.compile(
    r"(?P<sign>[+-]?) ?(?:(?P<hms>\d+:[0-5]\d:[0-5]\d)|(?P<number>\d+(?:\.\d+|,\d\d?)?) ?"
    r"(?:(?P<unit>s|min|h|d)(?:ec|econd|ute|r|our|ay)?s?)?) ?(?P<direction>fast|ahead|slow|behind)?"
)


def _expand_headers(words: tuple[str, ...], templates: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(template.format(word) for word in words for template in templates)


_DEGREE_TEMPLATES = ("{}", "{} dd", "{} deg", "{} degrees", "{} decimal", "{} wgs")
_DATE_TEMPLATES = ("{}", "{} date", "date {}", "{} time", "{} datetime", "deployment {}", "{}date")
_CLOCK_ERROR_WORDS = ("clock error", "clockerror", "clock offset", "clock ahead")

# The accepted headers of each column, in order of preference.
_COLUMN_HEADERS = {
    "directory": ("folder", "folder name", "directory", "dir", "path", "card", "sd card"),
    "serial": (
        "serial",
        "serial number",
        "serial no",
        "recorder",
        "recorder id",
        "device id",
        "device",
    ),
    "directory_or_serial": ("folder or serial", "folder serial"),
    "site": ("site", "site name", "sitename", "site id", "station", "station name"),
    "position": ("position", "coordinates", "lat lon", "lat long", "gps", "location"),
    "latitude": (*_expand_headers(("latitude", "lat"), _DEGREE_TEMPLATES), "decimallatitude"),
    "longitude": (
        *_expand_headers(("longitude", "lon", "long", "lng"), _DEGREE_TEMPLATES),
        "decimallongitude",
    ),
    "zone": ("zone", "time zone", "timezone", "tz", "utc offset", "clock zone"),
    "first": (
        *_expand_headers(("start", "from", "deployed", "begin"), _DATE_TEMPLATES),
        "first night",
        "first",
    ),
    "last": (
        *_expand_headers(("end", "to", "until", "retrieved", "collected"), _DATE_TEMPLATES),
        "last night",
        "last",
        "stop",
    ),
    "date_range": ("dates", "period"),
    "ambiguous_error": _expand_headers(  # these do not say which sign means ahead
        ("clock", "drift", "clock drift", "clock correction", "time error", "time offset"),
        ("{}", "{} s", "{} seconds", "{} min"),
    ),
    "error_s": _expand_headers(
        _CLOCK_ERROR_WORDS, ("{}", "{} s", "{} sec", "{} secs", "{} seconds")
    ),
    "error_min": _expand_headers(_CLOCK_ERROR_WORDS, ("{} min", "{} mins", "{} minutes")),
    "error_h": _expand_headers(_CLOCK_ERROR_WORDS, ("{} h", "{} hours")),
}


@dataclass(frozen=True, kw_only=True)
class DeploymentRow:
    """A deployment, with the criteria that select its recordings."""

    source: str  # "FILE, line N", for messages
    directory_parts: tuple[str, ...]  # from `split_directory`
    serial: str  # from `normalize_serial`
    matches_either: bool  # one cell held both criteria, so the directory or the serial suffices
    first_date: ParsedDate | None
    last_date: ParsedDate | None
    deployment: Deployment

    @property
    def line_label(self) -> str:
        """`source` without the file name."""
        return self.source.rpartition(", ")[2]


def read_deployments(path: Path) -> list[DeploymentRow]:
    """Read and validate a deployments sheet.

    Raises:
        ArudError: If a cell is invalid or ambiguous, or two rows contradict each other.
    """
    table_rows = _read_table(path)

    # All dates are parsed together, so that one can resolve the day and month order of another.
    date_cells = {}
    for table_row in table_rows:
        for column in ("first", "last"):
            if text := _get_date_text(table_row, column):
                date_cells[_describe_date_cell(table_row, column)] = text
    dates = parse_dates(date_cells)

    rows = []
    for table_row in table_rows:
        first_date = dates.get(_describe_date_cell(table_row, "first"))
        last_date = dates.get(_describe_date_cell(table_row, "last"))
        try:
            rows.append(_parse_row(table_row, path.parent, first_date, last_date))
        except ArudError as error:
            raise ArudError(f"{table_row.location}: {error}") from None
    _check_overlaps(rows)
    _check_site_coordinates(rows)
    return rows


def normalize_serial(serial: str) -> str:
    """Return a serial without case, punctuation or leading zeros, which spreadsheets drop."""
    return re.sub(r"[\W_]", "", serial).casefold().lstrip("0")


def _read_table(path: Path) -> list[TableRow]:
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        raise ArudError(f"{path}: save the sheet as CSV UTF-8, with {_LIMITS}, and give that")
    if path.stat().st_size > MAX_FILE_BYTES or _has_too_many_rows(path):
        raise ArudError(f"{path}: is too large, since a sheet can have {_LIMITS}; split it")
    # A spreadsheet can save a million empty rows after the last.
    text = "\n".join(read_table_lines(path)).rstrip(_EMPTY_ROW_CHARACTERS)
    # A quoted cell of notes may span several lines.
    text = _QUOTED_CELL_PATTERN.sub(lambda match: match[0].replace("\n", " "), text)
    rows = parse_table(path, text.split("\n"), _COLUMN_HEADERS, {"site"})
    if not rows:
        raise ArudError(
            f"{path}: expected a row for each deployment, under a header such as: "
            "folder, serial, site, latitude, longitude, zone, start, end, clock error"
        )
    return rows


def _has_too_many_rows(path: Path) -> bool:
    """Count the lines that are not empty, and stop reading at the limit."""
    with path.open(encoding="utf-8", errors="replace") as file:
        filled_lines = (line for line in file if line.strip(_EMPTY_ROW_CHARACTERS))
        return any(islice(filled_lines, 1 + _MAX_ROW_COUNT, None))  # the header is not a row


def _parse_row(
    row: TableRow,
    sheet_directory: Path,
    first_date: ParsedDate | None,
    last_date: ParsedDate | None,
) -> DeploymentRow:
    directory_or_serial = _get_verbatim_cell(row, "directory_or_serial")
    directory = _get_verbatim_cell(row, "directory") or directory_or_serial
    serial = _get_verbatim_cell(row, "serial") or directory_or_serial
    if not directory and not serial:
        raise ArudError("has no folder and no serial, so no file can be matched to it")
    if "\ufffd" in directory:
        raise ArudError(f"{directory} has letters that cannot be read; save the sheet as CSV UTF-8")
    if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(serial):
        raise ArudError(f"the spreadsheet turned a serial into {serial}; type it as text")
    if first_date and last_date and _get_earliest_time(first_date) > _get_latest_time(last_date):
        raise ArudError("ends before it starts")

    directory = directory.replace("\\", "/")
    if {".", ".."} & set(directory.split("/")):
        directory = (sheet_directory / directory).resolve().as_posix()
    return DeploymentRow(
        source=row.location,
        directory_parts=split_directory(directory),
        serial=normalize_serial(serial),
        matches_either=bool(directory_or_serial),
        first_date=first_date,
        last_date=last_date,
        deployment=Deployment(
            site=normalize_site_name(row.get_text("site")),
            coordinates=_parse_coordinates(row),
            zone=_parse_zone_cell(row),
            clock_error_s=_parse_clock_error_s(row),
        ),
    )


def split_directory(posix_path: str) -> tuple[str, ...]:
    """Return the components of a directory's path, in one case, Unicode form and spacing."""
    parts = unicodedata.normalize("NFKC", posix_path).casefold().split("/")
    return tuple(" ".join(part.split()) for part in parts if part.strip())


def _get_cell(row: TableRow, column: str) -> str:
    """Return a cell with ASCII punctuation; empty if it holds a placeholder such as "N/A"."""
    text = normalize_typography(row.get_text(column))
    if text.casefold() in _EMPTY_CELLS:
        return ""
    return text


def _get_verbatim_cell(row: TableRow, column: str) -> str:
    """Return a cell as it was typed; empty if it holds a placeholder."""
    if not _get_cell(row, column):
        return ""
    return row.get_text(column)


def _describe_date_cell(row: TableRow, column: str) -> str:
    return f"{row.location}, {column} date"


def _get_date_text(row: TableRow, column: str) -> str:
    """Return the "first" or "last" date, from its own column or else from the date range."""
    text = _get_cell(row, column)
    date_range = _get_cell(row, "date_range")
    if text or not date_range:
        return text
    dates = _DATE_RANGE_SEPARATOR_PATTERN.split(date_range)
    if len(dates) != 2:
        raise ArudError(
            f"{row.location}: {date_range}: expected dates as in 2026-09-14 to 2026-10-02"
        )
    return dates[0] if column == "first" else dates[1]


def _parse_coordinates(row: TableRow) -> Coordinates | None:
    latitude = _get_cell(row, "latitude")
    longitude = _get_cell(row, "longitude")
    if latitude or longitude:
        return parse_coordinates(latitude, longitude)
    if position := _get_cell(row, "position"):
        return parse_position(position)
    return None


def _parse_zone_cell(row: TableRow) -> str | None:
    """Return a valid zone name. A bare number, such as -4 or 5.5, is an offset in hours."""
    zone = _get_cell(row, "zone")
    if not zone:
        return None
    if match := _ZONE_HOURS_PATTERN.fullmatch(zone):
        minutes = round(60 * float(f"0.{match['decimals'] or 0}"))
        zone = f"UTC{match['sign'] or '+'}{match['hours']}:{minutes:02}"
    parse_zone(zone)
    return zone


def _parse_clock_error_s(row: TableRow) -> float:
    """Return how far the recorder's clock was ahead; 0 if the row does not say."""
    for unit in ("min", "h", "s"):
        if text := _get_cell(row, f"error_{unit}"):
            return _parse_clock_error_text(text, default_unit=unit)
    if _get_cell(row, "ambiguous_error"):
        raise ArudError('to correct a clock, call the column "clock error": how far it was ahead')
    return 0.0


def _parse_clock_error_text(text: str, default_unit: str) -> float:
    match = _CLOCK_ERROR_PATTERN.fullmatch(text.lower())
    if not match or (match["sign"] and match["direction"]):
        raise ArudError(
            f"{text} is not a clock error; write how far the recorder's clock was ahead, "
            "as in 90 s, -2 min, 0:01:30 or 2 min slow"
        )
    if _GROUPED_NUMBER_PATTERN.fullmatch(match["number"] or ""):
        raise ArudError(
            f"the point in the clock error {text} could separate thousands; "
            "write it without one, or with at most two decimals"
        )
    if match["hms"]:
        hours, minutes, seconds = map(float, match["hms"].split(":"))
        error_s = HOUR_S * hours + 60 * minutes + seconds
    else:
        amount = float(match["number"].replace(",", "."))
        error_s = amount * _SECONDS_PER_UNIT[match["unit"] or default_unit]
    if error_s > _MAX_CLOCK_ERROR_YEARS * 365 * DAY_S:
        raise ArudError(f"a clock error of {text} is over {_MAX_CLOCK_ERROR_YEARS} years")
    if match["sign"] == "-" or match["direction"] in ("slow", "behind"):
        return -error_s
    return error_s


def _get_earliest_time(date: ParsedDate | None) -> datetime:
    """Return the date's first instant, without a zone. No date means no lower limit."""
    if date is None:
        return datetime.min
    return date.value.replace(tzinfo=None)


def _get_latest_time(date: ParsedDate) -> datetime:
    """Return the last instant before the date's time, or of its day if it has no time."""
    end = _get_earliest_time(date)
    if not date.has_time:
        return end + timedelta(days=1, microseconds=-1)
    return end - timedelta(microseconds=1)


def _check_overlaps(rows: list[DeploymentRow]) -> None:
    by_recorder = defaultdict(list)
    for row in rows:
        by_recorder[row.directory_parts, row.serial].append(row)
    for recorder_rows in by_recorder.values():
        recorder_rows.sort(key=lambda row: _get_earliest_time(row.first_date))
        for earlier, later in pairwise(recorder_rows):
            if _is_overlapping(earlier, later):
                raise ArudError(
                    f"{earlier.source} and {later.line_label} overlap: they give one "
                    "folder or recorder for the same dates; correct the dates, or remove a row"
                )


def _is_overlapping(earlier: DeploymentRow, later: DeploymentRow) -> bool:
    """Return whether two rows overlap. One may begin on the day that the other ends."""
    if not earlier.last_date or not later.first_date or earlier.first_date == later.first_date:
        return True
    return _get_earliest_time(earlier.last_date) > _get_latest_time(later.first_date)


def _check_site_coordinates(rows: list[DeploymentRow]) -> None:
    first_by_site: dict[str, tuple[DeploymentRow, Coordinates]] = {}
    for row in rows:
        site = row.deployment.site or ""
        coordinates = row.deployment.coordinates
        if coordinates is None:
            continue
        first_row, expected = first_by_site.setdefault(site.casefold(), (row, coordinates))
        if expected.is_same_site(coordinates):
            continue
        distance_km = expected.compute_distance_m(coordinates) / 1000
        hint = "a site is one place, within 200 m"
        if distance_km > _LOST_SIGN_DISTANCE_KM:
            hint = "is a minus sign lost?"
        raise ArudError(
            f"{row.source}: puts {site} {distance_km:,.1f} km "
            f"from where {first_row.line_label} does; {hint}"
        )
