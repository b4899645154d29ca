"""Reads the annotation tables of Raven, Audacity, Nighthawk, BirdNET and BirdVox-full-night."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from arud.domain.detections import Annotation
from arud.errors import ArudError
from arud.formats.labels import (
    is_doubtful_label,
    is_noise_label,
    normalize_label,
    parse_taxon_label,
)
from arud.formats.tables import (
    TableRow,
    UnrecognizedTableError,
    is_blank_row,
    parse_table,
    read_table_lines,
    split_lines,
)

# The first of these columns that names a taxon is used. Any of them can mark a row as noise.
_LABEL_COLUMNS = (
    *("species", "taxon", "annotation", "label", "class", "species code", "scientific name"),
    *("common name", "predicted category", "tags"),
)
_QUALITY_COLUMNS = ("clarity", "valid", "validation")
_COLUMN_ALIASES = {
    "start": ("begin time s", "time s", "start s", "start sec"),
    "end": ("end time s", "end s", "end sec"),
    "length": ("delta time s",),
    "low": ("low freq hz", "freq hz"),
    "high": ("high freq hz",),
    "selection": ("selection",),
    "channel": ("channel",),
    "path": ("begin path", "path"),
    "file": ("begin file", "file", "filename"),
    "offset": ("file offset s",),
    "review": ("category update",),  # a reviewer's correction of a Nighthawk detection
} | {name: (name,) for name in _LABEL_COLUMNS + _QUALITY_COLUMNS}
_CONFIRMING_REVIEWS = ("c", "y")
_MISSING_VALUES = ("", "na", "nan", "n/a", "-")
# No call has a pitch of a few hertz, so 2,900 and 2.900 both have a thousands separator.
_GROUPED_FREQUENCY = re.compile(r"[1-9]\d?[.,]\d{3}")
_MAX_BOX_HEIGHT_HZ = 6000  # a box over the whole spectrum does not indicate the band


@dataclass(frozen=True)
class Selection:
    """One row of an annotation table."""

    file: str  # as listed, with forward slashes; empty if the table names no file
    channel: int
    call: Annotation | None  # None if the row is labelled as noise
    duration_s: float


def read_selections(path: Path) -> list[Selection]:
    """Read a table in any supported format. Raise ArudError, naming the line, if it is invalid."""
    lines = read_table_lines(path)
    rows = parse_table(path, lines, _COLUMN_ALIASES, {"start"})
    if rows is None:
        rows = _parse_audacity_rows(path, lines)
    has_review_column = any("review" in row.cells for row in rows)
    selections: dict[tuple[str, str, str], Selection] = {}
    for row in rows:
        selection = _parse_selection(row, has_review_column)
        # Raven lists a selection once for each view, and may list it for each channel.
        key = (selection.file, row.get_text("selection") or row.location, row.get_text("start"))
        if key not in selections or selection.channel < selections[key].channel:
            selections[key] = selection
    return list(selections.values())


def read_annotations(path: Path) -> dict[str, list[Annotation]]:
    """Return the calls in a table by their listed audio file, or under "" if it lists none."""
    calls_by_file: dict[str, list[Annotation]] = {}
    for selection in read_selections(path):
        calls = calls_by_file.setdefault(selection.file, [])
        if selection.call:
            calls.append(selection.call)
    return calls_by_file or {"": []}


def _parse_selection(row: TableRow, has_review_column: bool) -> Selection:
    start_s, duration_s = _parse_interval(row)
    freq_hz = _parse_centre_frequency(row)
    channel = _parse_channel(row)
    file = (row.get_text("path") or row.get_text("file")).replace("\\", "/")

    review = row.get_text("review")
    labels = _get_filled_cells(row, _LABEL_COLUMNS)
    if review and normalize_label(review) not in _CONFIRMING_REVIEWS:
        labels = [review]
    descriptions = labels + _get_filled_cells(row, _QUALITY_COLUMNS)
    if any(map(is_noise_label, descriptions)) or row.get_text("valid") == "0":
        return Selection(file=file, channel=channel, call=None, duration_s=duration_s)

    is_unreviewed = has_review_column and not review
    call = Annotation(
        time_s=start_s + duration_s / 2,
        freq_hz=freq_hz,
        is_doubtful=is_unreviewed or any(map(is_doubtful_label, descriptions)),
        taxon=next(filter(None, map(parse_taxon_label, labels)), ""),
    )
    return Selection(file=file, channel=channel, call=call, duration_s=duration_s)


def _get_filled_cells(row: TableRow, columns: tuple[str, ...]) -> list[str]:
    return list(filter(None, map(row.get_text, columns)))


def _parse_interval(row: TableRow) -> tuple[float, float]:
    """Return the start within the row's audio file, and the duration."""
    start_s = _parse_seconds(row, "start")
    end_s = _parse_seconds(row, "end")
    duration_s = _parse_seconds(row, "length") or 0
    file_offset_s = _parse_seconds(row, "offset")
    if start_s is None or (end_s is None and "end" in row.cells):
        raise ArudError(f"{row.location}: a time is missing")
    if end_s is not None:
        duration_s = end_s - start_s
    if duration_s < 0:
        raise ArudError(f"{row.location}: the end is before the start")
    if file_offset_s is not None:
        start_s = file_offset_s
    return start_s, duration_s


def _parse_centre_frequency(row: TableRow) -> float | None:
    low_hz = _parse_frequency(row, "low")
    high_hz = _parse_frequency(row, "high") or low_hz
    if not low_hz or not high_hz or high_hz - low_hz >= _MAX_BOX_HEIGHT_HZ:
        return None
    return (low_hz + high_hz) / 2


def _parse_channel(row: TableRow) -> int:
    text = row.get_text("channel")
    channel = _parse_number(text or "1")
    if channel is None or channel % 1 or channel < 0:
        raise ArudError(f"{row.location}: expected a channel's number, not {text!r}")
    return max(1, int(channel))


def _parse_seconds(row: TableRow, column: str) -> float | None:
    text = row.get_text(column)
    if text.lower() in _MISSING_VALUES:
        return None
    seconds = _parse_number(text)
    if seconds is None or seconds < 0:
        raise ArudError(f"{row.location}: expected seconds, not {text[:30]!r}")
    return seconds


def _parse_frequency(row: TableRow, column: str) -> float | None:
    text = row.get_text(column)
    if text.lower() in _MISSING_VALUES:
        return None
    if _GROUPED_FREQUENCY.fullmatch(text):
        return float(re.sub(r"\D", "", text))
    freq_hz = _parse_number(text)
    if freq_hz is None:
        raise ArudError(f"{row.location}: expected Hz, not {text[:30]!r}")
    return freq_hz if freq_hz >= 0 else None  # Audacity writes -1 for no frequency


def _parse_number(text: str) -> float | None:
    """Parse a finite number with a decimal point or comma, and any thousands separators."""
    text = re.sub(r"[\s']", "", text)
    if "." in text and "," in text:
        thousands_separator = min(".", ",", key=text.rfind)
        text = text.replace(thousands_separator, "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _parse_audacity_rows(path: Path, lines: list[str]) -> list[TableRow]:
    """Parse lines of start, end and label, each optionally followed by a line of frequencies."""
    text = "".join(lines)
    separator = next((character for character in "\t;" if character in text), ",")
    rows: list[TableRow] = []
    has_text = False
    for line_number, cells in enumerate(split_lines(path, lines, separator), 1):
        if is_blank_row(cells):
            continue
        has_text = True
        has_time = len(cells) > 1 and any(_parse_number(cell) is not None for cell in cells[:2])
        if rows and cells[0].strip() == "\\":
            rows[-1].cells.update(zip(("low", "high"), cells[1:], strict=False))
        elif rows or has_time:  # a title may precede the first row
            named_cells = dict(zip(("start", "end", "label"), cells, strict=False))
            rows.append(TableRow(f"{path}, line {line_number}", named_cells))
    if has_text and not rows:
        raise UnrecognizedTableError(
            f'{path}: expected a header with "Begin Time (s)" (Raven) or "Time (s)" (BirdVox), '
            "or lines of start, end and label (Audacity)"
        )
    return rows
