"""Tests of the taxa that Nighthawk may name."""

import csv
import json
import math
from zipfile import ZipFile

from arud.domain.taxonomy import find_taxon, load_taxa
from arud.models.bundle import BundleOptions, load_bundle
from arud.models.nighthawk.calibration import load_min_logits
from tests.support.scenes import ITHACA


def test_follows_calibration_in_wheel(nighthawk_wheel):
    text = ZipFile(nighthawk_wheel).read("nighthawk/test_config/probability_calibrations.csv")
    calibrations = {
        find_taxon(row["Taxon"]).code: (float(row["A"]), float(row["B"]))
        for row in csv.DictReader(text.decode().splitlines())
    }
    assert set(load_min_logits()) == {code for code, (slope, _) in calibrations.items() if slope}
    for code in ("DICK", "GCTH", "UPSA", "YBCU", "Ardeidae"):
        slope, offset = calibrations[code]
        score = 1 / (1 + math.exp(-load_min_logits()[code]))
        assert round(1 / (1 + math.exp(slope * score + offset)), 2) == 0.8


def test_names_65_species_whatever_installed_card_says(nighthawk, tmp_path, monkeypatch):
    card = json.loads(nighthawk.with_suffix(".json").read_text())
    for output in card["outputs"]:
        output["is_reliable"] = True
    (tmp_path / "earlier.json").write_text(json.dumps(card))
    (tmp_path / "earlier.tflite").symlink_to(nighthawk)
    monkeypatch.setenv("ARUD_NIGHTHAWK", str(tmp_path / "earlier.tflite"))

    codes = load_bundle(BundleOptions(), ITHACA).second_stage.card.reliable_taxa
    assert sum(load_taxa()[code].level == "species" for code in codes) == 65
    assert "SWTH" in codes
    assert codes.isdisjoint({"BITH", "KIWA", "BLPW"})
