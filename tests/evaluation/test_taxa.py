"""Tests of evaluating taxa."""

from arud.evaluation.taxa import NOT_FOUND, build_taxon_report


def test_prediction_for_another_taxon_lowers_precision():
    results = [("AMRE", "AMRE"), ("AMRE", "high"), ("AMRE", NOT_FOUND), ("other", "AMRE")]
    assert build_taxon_report(results, {"row": ("AMRE",)})["row"] == {
        "calls": 3,
        "found": 2,
        "names_given": 2,
        "right": 1,
        "recall": 1 / 3,
        "precision": 0.5,
    }


def test_species_within_true_group_counts_as_group():
    row = build_taxon_report([("ZEEP", "BLPW")], {"row": ("ZEEP",)})["row"]
    assert (row["recall"], row["precision"]) == (1, 1)
