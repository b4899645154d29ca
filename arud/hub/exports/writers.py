"""Defines an export, and writes one as CSV or as an Excel workbook."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import IO, Any

import xlsxwriter
from sqlalchemy import Connection

from arud.errors import ArudError
from arud.formats.tables import FORMULA_PREFIXES, generate_csv_lines
from arud.hub.counts.selection import Selection

# The cells of one row: text, numbers, dates, None for an empty cell, or a `CellGroup`.
type ExportRow = Sequence[object]

_ROWS_PER_CHUNK = 2000
_MAX_WORKBOOK_ROWS = 1_048_575  # Excel's limit, less the header
_COLUMN_WIDTH = 16


class CellGroup:
    """Consecutive cells that many rows share, and that are formatted as CSV only once.

    If an export uses groups, each row begins with one, and has only numbers and None outside them.
    """

    __slots__ = ("cells", "csv_text")

    def __init__(self, *cells: object) -> None:
        self.cells = cells
        self.csv_text = next(generate_csv_lines((), [cells])).removesuffix("\n")


@dataclass(frozen=True)
class Export:
    """One downloadable table."""

    row_description: str  # completes "a row for each ..."
    columns: dict[str, str]  # the description of each column, in order
    generate_rows: Callable[[Connection, Selection], Iterator[ExportRow]]
    needs_stored_calls: bool  # if so, the threshold cannot be below a recorder's own


def generate_csv(export: Export, rows: Iterable[ExportRow]) -> Iterator[str]:
    """Yield the header and `rows` as chunks of CSV text."""
    yield "".join(generate_csv_lines(list(export.columns), []))
    for chunk in batched(rows, _ROWS_PER_CHUNK, strict=False):
        yield _format_csv_chunk(chunk)


def _format_csv_chunk(rows: Sequence[ExportRow]) -> str:
    if isinstance(rows[0][0], CellGroup):
        return "".join(map(_format_grouped_row, rows))
    # Escaping formulas cell by cell would double the time, and few chunks have anything to escape.
    distinct_cells = set(chain.from_iterable(rows))
    if any(isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) for cell in distinct_cells):
        return "".join(generate_csv_lines((), rows))
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def _format_grouped_row(row: ExportRow) -> str:
    texts = []
    for cell in row:
        if type(cell) is CellGroup:
            texts.append(cell.csv_text)
        elif cell is None:
            texts.append("")
        else:
            texts.append(str(cell))
    return ",".join(texts) + "\n"


def _expand_groups(row: ExportRow) -> Iterator[object]:
    for cell in row:
        if isinstance(cell, CellGroup):
            yield from cell.cells
        else:
            yield cell


def write_workbook(file: IO[bytes], name: str, export: Export, rows: Iterable[ExportRow]) -> None:
    """Write `rows` to a sheet called `name`, and the column descriptions to a second sheet.

    Raises:
        ArudError: If there are more rows than a sheet can hold.
    """
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(file, options) as workbook:
        _write_sheet(workbook, name, list(export.columns), rows)
        _write_sheet(workbook, "columns", ["column", "meaning"], export.columns.items())


def _write_sheet(workbook: Any, title: str, header: list[str], rows: Iterable[ExportRow]) -> None:
    sheet = workbook.add_worksheet(title)
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(header), _COLUMN_WIDTH)
    sheet.write_row(0, 0, header, workbook.add_format({"bold": True}))
    for row_index, row in enumerate(rows, 1):
        if row_index > _MAX_WORKBOOK_ROWS:
            raise ArudError(
                f"a workbook holds {_MAX_WORKBOOK_ROWS:,} rows; narrow it, or take the CSV"
            )
        for column_index, value in enumerate(_expand_groups(row)):
            if value is None or value == "":
                continue
            if isinstance(value, str):  # so that a unit called 007 or MAR-01 keeps its name
                sheet.write_string(row_index, column_index, value)
            else:
                sheet.write(row_index, column_index, value)
