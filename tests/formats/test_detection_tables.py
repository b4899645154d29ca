"""English and scientific names in every table format and in clips' metadata."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from arud.domain.detections import Call
from arud.formats.detection_tables import TABLE_FORMATS, TableEntry
from arud.formats.guano import build_clip_metadata

ENGLISH, SCIENTIFIC = "Swainson's Thrush", "Catharus ustulatus"
IDENTIFIED, UNIDENTIFIED = "80.00%", "0.00%"
NO_SPECIES = ("other", "", "OTHE", UNIDENTIFIED)
THRUSH_LEVELS = ("Passeriformes", IDENTIFIED, "Turdidae", IDENTIFIED)


def build_call(taxon):
    return Call(
        time_s=1.5,
        confidence=0.9,
        logit=2.2,
        band="low",
        freq_hz=3000,
        taxon=taxon,
        taxon_confidence=0.8 if taxon else None,
        first_confidence=0.7,
        stages=2,
    )


def build_first_row(format_name, taxon):
    audio = SimpleNamespace(path=Path("a.wav"), channel=1, duration_s=3)
    entry = TableEntry(number=1, call=build_call(taxon), audio=audio, utc_s=None)
    return next(TABLE_FORMATS[format_name].build_rows(entry))


def test_csv_has_names_and_stages():
    columns, row = TABLE_FORMATS["csv"].columns, build_first_row("csv", "SWTH")
    assert dict(zip(columns[9:], row[9:], strict=True)) == {
        "english": ENGLISH,
        "scientific": SCIENTIFIC,
        "first_confidence": 0.7,
        "stages": 2,
        "rarity": None,
        "level_dbfs": None,
    }


def test_raven_table_has_names():
    assert build_first_row("raven", "SWTH")[-2:] == (ENGLISH, SCIENTIFIC)


def test_audacity_label_has_names():
    assert build_first_row("audacity", "SWTH")[2] == f"SWTH (0.90) {ENGLISH}, {SCIENTIFIC}"


def test_clip_metadata_has_names():
    fields = build_clip_metadata(build_call("SWTH"), 1, None, "model", None)
    assert fields["ARUD|English Name"] == ENGLISH
    assert fields["ARUD|Scientific Name"] == SCIENTIFIC


@pytest.mark.parametrize(
    ("taxon", "expected_cells"),
    [
        (None, ("", UNIDENTIFIED, "", UNIDENTIFIED, *NO_SPECIES)),
        ("Charadriiformes", ("Charadriiformes", IDENTIFIED, "", UNIDENTIFIED, *NO_SPECIES)),
        ("Turdidae", (*THRUSH_LEVELS, *NO_SPECIES)),
        ("GCBI", (*THRUSH_LEVELS, "Gray-cheeked or Bicknell's Thrush", "", "GCBI", IDENTIFIED)),
        ("SWTH", (*THRUSH_LEVELS, ENGLISH, SCIENTIFIC, "SWTH", IDENTIFIED)),
        ("mystery", ("", UNIDENTIFIED, "", UNIDENTIFIED, "mystery", "", "mystery", IDENTIFIED)),
    ],
)
def test_birdvox_checklist_fills_levels_down_to_taxon(taxon, expected_cells):
    assert build_first_row("birdvox", taxon)[2:] == expected_cells
