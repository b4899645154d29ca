"""Writes CSV that is safe to open in a spreadsheet, and reads tables that people have edited.

Reading tolerates any common separator, any letter case, a title above the header, and empty rows.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from arud.errors import ArudError

MAX_FILE_BYTES = 50_000_000
_MAX_HEADER_LINE = 20
_SEPARATORS = "\t;,|"
FORMULA_PREFIXES = tuple("=+-@\t\r")


class UnrecognizedTableError(ArudError):
    """The file is not the expected kind of table."""


@dataclass(frozen=True)
class TableRow:
    """One row of a table that was read."""

    location: str  # the file and the line number, for error messages
    cells: dict[str, str]  # by canonical column name

    def get_text(self, column: str) -> str:
        """Return a cell without surrounding whitespace, or an empty string if it is absent."""
        return self.cells.get(column, "").strip()


class _LineEcho:
    """A file whose `write` returns the line, so that a csv writer's `writerow` returns it too."""

    def write(self, line: str) -> str:
        return line


def generate_csv_lines(
    columns: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ","
) -> Iterator[str]:
    """Yield the lines of a table, each ending in a newline. Empty `columns` omits the header."""
    writer = csv.writer(_LineEcho(), delimiter=separator, lineterminator="\n")
    if columns:
        yield writer.writerow(columns)
    for row in rows:
        yield writer.writerow([_escape_formula(cell) for cell in row])


def write_csv(
    output: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ","
) -> None:
    """Write the lines of `generate_csv_lines` to `output`."""
    output.writelines(generate_csv_lines(columns, rows, separator))


def format_counts_cell(counts: Mapping[str, float]) -> str:
    """Format named counts for a single cell, such as `AMRE:3 OVEN:1`."""
    return " ".join(f"{name}:{count:g}" for name, count in sorted(counts.items()))


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would execute as a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def read_table_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file. Raise ArudError if it is too large, or is not text."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ArudError(f"{path}: is over {MAX_FILE_BYTES // 10**6} MB; split it")
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    if "\0" in "".join(lines[:2]):
        raise UnrecognizedTableError(f"{path}: is not UTF-8 text; save it as UTF-8")
    return lines


def split_lines(path: Path, lines: list[str], separator: str) -> list[list[str]]:
    """Split each line into cells. `path` is used only in error messages."""
    try:
        # Lines are parsed separately, so that an unmatched quote cannot consume later rows.
        return [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        ]
    except csv.Error as error:
        raise UnrecognizedTableError(f"{path}: {error}") from None


def is_blank_row(cells: list[str]) -> bool:
    """Return whether a row is empty or a comment."""
    return not "".join(cells).strip() or cells[0].startswith("# ")


def parse_table(
    path: Path,
    lines: list[str],
    column_aliases: dict[str, tuple[str, ...]],
    required_columns: set[str],
) -> list[TableRow] | None:
    """Find the header and the separator, and return the rows below the header.

    Args:
        path: The file, for error messages.
        lines: The result of `read_table_lines`.
        column_aliases: The accepted headings of each column, as lower-case words without
            punctuation, in order of preference.
        required_columns: The keys of `column_aliases` that the header must have.

    Returns:
        None if no line near the top has the required columns.
    """
    for separator in _SEPARATORS:
        candidates = split_lines(path, lines[:_MAX_HEADER_LINE], separator)
        for header_index, header in enumerate(candidates):
            column_indices = _match_columns(header, column_aliases)
            if required_columns <= column_indices.keys():
                table = split_lines(path, lines, separator)
                return _build_rows(path, table, header_index, column_indices)
    return None


def _match_columns(header: list[str], column_aliases: dict[str, tuple[str, ...]]) -> dict[str, int]:
    headings = [" ".join(re.findall("[a-z]+", cell.lower())) for cell in header]
    column_indices = {}
    for column, aliases in column_aliases.items():
        for alias in aliases:
            if alias in headings:
                column_indices[column] = headings.index(alias)
                break
    return column_indices


def _build_rows(
    path: Path, table: list[list[str]], header_index: int, column_indices: dict[str, int]
) -> list[TableRow]:
    header = table[header_index]
    rows = []
    for line_number, cells in enumerate(table[header_index + 1 :], header_index + 2):
        if is_blank_row(cells) or cells == header:
            continue
        location = f"{path}, line {line_number}"
        if "".join(cells[len(header) :]).strip():
            raise ArudError(f"{location}: has more cells than the header; a decimal comma?")
        named_cells = {
            column: cells[index] for column, index in column_indices.items() if index < len(cells)
        }
        rows.append(TableRow(location, named_cells))
    return rows
