"""CSV and workbook output."""

import io
from datetime import date

import openpyxl

from arud.hub.exports.writers import CellGroup, Export, generate_csv
from tests.support.count_data import ingest_hour
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call


def test_csv_quotes_text_and_escapes_formulas():
    export = Export("row", {"a": "", "b": ""}, lambda *_: iter([]), needs_stored_calls=False)
    safe_rows = [("x,y", -1.5), ("line\rbreak", None), (date(2026, 9, 20), 0)]
    expected_text = 'a,b\n"x,y",-1.5\n"line\rbreak",\n2026-09-20,0\n'
    assert "".join(generate_csv(export, safe_rows)) == expected_text
    assert "".join(generate_csv(export, [*safe_rows, (1, "=2")])) == expected_text + "1,'=2\n"


def test_csv_of_grouped_cells_equals_that_of_plain_cells():
    export = Export(
        "row", dict.fromkeys("abcde", ""), lambda *_: iter([]), needs_stored_calls=False
    )
    plain_row = ("=x,y", date(2026, 9, 20), None, 0.5, 3)
    grouped_row = (CellGroup(*plain_row[:2]), *plain_row[2:])
    assert list(generate_csv(export, [grouped_row])) == list(generate_csv(export, [plain_row]))


def test_workbook_keeps_names_as_text(harness):
    ingest_hour(harness, SimulatedUnit("007", site_name="=MAR-01"), DARK_S, [build_call(DARK_S)])
    for name in ("counts", "detections", "digests"):
        workbook = openpyxl.load_workbook(io.BytesIO(harness.web.get(f"/api/{name}.xlsx").data))
        header, first_row = list(workbook[name].rows)[:2]
        cells = {heading.value: cell for heading, cell in zip(header, first_row, strict=True)}
        assert list(cells) == list(harness.get_rows(name)[0])
        assert (cells["site"].value, cells["site"].data_type) == ("=MAR-01", "s")
        assert str(cells["night"].value) == "2026-09-20 00:00:00"
        if name != "counts":
            assert cells["unit"].value == "007"
