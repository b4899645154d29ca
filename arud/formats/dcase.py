"""Reads the CSV files of DCASE 2018 task 2: labels of clips, and submissions."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from arud.domain.taxonomy import sanitize_label
from arud.errors import ArudError
from arud.formats.tables import TableRow, UnrecognizedTableError, parse_table, read_table_lines

SUBMISSION_COLUMNS = ("fname", "label")
_COLUMN_ALIASES = {
    "file": ("fname", "filename", "file name", "file"),
    "label": ("label", "category", "class"),
    "verified": ("manually verified", "verified"),
    "usage": ("usage",),
}
_TRUE_VALUES = ("1", "1.0", "true", "yes", "y")
_FALSE_VALUES = ("", "0", "0.0", "false", "no", "n")


@dataclass(frozen=True)
class ClipLabel:
    """The reference label of one clip."""

    label: str
    is_verified: bool = True


def get_clip_key(file_name: str) -> str:
    """Return the key that matches a row to a file, whatever the file's directory and format."""
    return unicodedata.normalize("NFC", PureWindowsPath(file_name).stem.lower())


def read_clip_labels(path: Path) -> dict[str, ClipLabel]:
    """Return the labels by `get_clip_key`, without the challenge's padding rows.

    Labels that differ only in letter case get the first spelling that occurs.
    """
    labels = {}
    spellings: dict[str, str] = {}
    for key, row in _read_rows(path).items():
        label = sanitize_label(row.get_text("label"))
        if row.get_text("usage").lower() == "ignored" or label.lower() == "none":
            continue
        if not label:
            raise ArudError(f"{row.location}: the label is missing")
        verified = row.cells.get("verified", "1").strip().lower()
        if verified not in _TRUE_VALUES + _FALSE_VALUES:
            raise ArudError(f"{row.location}: expected 1 or 0 for verified, not {verified[:30]!r}")
        label = spellings.setdefault(label.lower(), label)
        labels[key] = ClipLabel(label, is_verified=verified in _TRUE_VALUES)
    return labels


def read_submission(path: Path) -> dict[str, list[str]]:
    """Return each clip's predicted labels, most probable first, by `get_clip_key`."""
    return {key: row.get_text("label").split() for key, row in _read_rows(path).items()}


def _read_rows(path: Path) -> dict[str, TableRow]:
    rows = parse_table(path, read_table_lines(path), _COLUMN_ALIASES, {"file", "label"})
    if rows is None:
        raise UnrecognizedTableError(f"{path}: expected a header with fname and label")
    rows_by_key: dict[str, TableRow] = {}
    for row in rows:
        file_name = row.get_text("file")
        if not file_name:
            raise ArudError(f"{row.location}: the file's name is missing")
        if row.cells.keys() != rows[0].cells.keys():
            raise ArudError(f"{row.location}: has more or fewer cells than the first row")
        # `write_csv` prefixes an apostrophe to a name that starts like a formula.
        first_row = rows_by_key.setdefault(get_clip_key(file_name.removeprefix("'")), row)
        if first_row.cells != row.cells:
            raise ArudError(f"{row.location}: {file_name} is also at {first_row.location}")
    return rows_by_key
