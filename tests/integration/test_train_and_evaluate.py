"""`arud train` and `arud evaluate` on a user's annotated data."""

import json

import pytest

from arud.models.storage import load_detector_model
from tests.support.services import run_arud
from tests.support.training_data import MINIMAL_RECIPE_OVERRIDES, write_annotated_data


@pytest.fixture(scope="module")
def annotated_directory(tmp_path_factory):
    return write_annotated_data(tmp_path_factory.mktemp("annotated"))


def test_fine_tunes_and_resumes(annotated_directory, tmp_path, night_file, model):
    output_path = tmp_path / "site.tflite"
    command = ["train", "--false-alarms", annotated_directory / "north/noise", "-o", output_path]
    command += ["--work", tmp_path, *(f"--set={value}" for value in MINIMAL_RECIPE_OVERRIDES)]
    environment = {"PATH": "/usr/bin"}  # without ARUD_DATA

    assert "CC BY-NC-SA" in run_arud(*command, env=environment).stdout
    tuned_model = load_detector_model(output_path)
    assert tuned_model.card.recipe["start_from"] == model.id
    assert tuned_model.card.calibration == model.card.calibration
    assert len(run_arud("detect", night_file, "--model", output_path).stdout.split()) > 8

    assert "training:   0%" not in run_arud(*command, env=environment).stderr
    assert load_detector_model(output_path).id == tuned_model.id


def test_evaluate_reads_every_table_format_and_writes_curve(annotated_directory, tmp_path):
    process = run_arud("evaluate", annotated_directory, "--json", "--folds", "-o", tmp_path)
    metrics = json.loads(process.stdout)
    assert metrics["recordings"]["calls"] == 30
    assert metrics["recordings"]["auprc"] > 0.9
    assert metrics["clips"]["auc"] == 1
    assert list(metrics["folds"]) == ["north", "south", "unit01"]
    assert set(metrics["recall_by_band"]) == {"low", "high", "unknown"}
    assert list(metrics["recall_by_hour"])[:3] == ["23:00", "00:00", "hour 1 of the recording"]
    assert metrics["suggestion"]["recall"] > 0.9
    assert (tmp_path / "precision-recall.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "precision-recall.csv").read_text().startswith("threshold,precision,recall")


@pytest.mark.parametrize("baseline", ["flux", "oldbird"])
def test_baseline_finds_clear_calls(annotated_directory, baseline):
    process = run_arud("evaluate", annotated_directory, "--json", "--model", baseline)
    assert json.loads(process.stdout)["recordings"]["auprc"] > 0.4
