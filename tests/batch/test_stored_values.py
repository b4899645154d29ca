"""The ids and settings in records must stay as released, or old results are analysed again."""

import json

import numpy as np
import pytest

from tests.support.recordings import RATE_HZ, run_detect, write_wav


def detect_record(directory, file_name, *options):
    """Analyse a sawtooth, and return the first line of its record."""
    samples = (np.arange(3 * RATE_HZ) % 1001).astype("<i2")
    path = write_wav(directory / file_name, samples)
    assert run_detect(path, "-o", directory / "out", "--taxa", "none", *options) == 0
    [record_path] = directory.glob("out/.arud/*.json")
    return json.loads(record_path.read_text().splitlines()[0])


def test_fingerprint_and_id_are_stable(tmp_path):
    site = ("--site", "Marsh", "--location", "42.48,-76.45")
    record = detect_record(tmp_path, "20260921_030000.wav", *site)
    assert record["outputs"]["marks"] == [1376720384, 2416700274, 2710629082]
    assert record["outputs"]["stated_start"] == "2026-09-21T03:00:00"
    assert record["analysed"]["sound"] == "ed677a6c2f0d086b2715102f"
    assert record["analysed"]["id"] == "b68a96b0ff2c21be6f2b5937"


@pytest.mark.parametrize(
    ("file_name", "options", "expected_tail"),
    [
        ("undated.wav", "", "'elapsed', 0, {'table': '_calls.csv'}, None"),
        (
            "20260921_030000.wav",
            "--zone UTC -c -C -f --low-threshold 0.7 --ignore-hz 2600-3200",
            "'utc', 1789959600.0, {'table': '_calls.csv', 'clips': '_clips', "
            "'confidence': '_confidence.csv', 'faults': '_faults.csv'}, 2, "
            "(0.7, None), ((2600.0, 3200.0),)",
        ),
    ],
)
def test_serialized_settings_are_stable(tmp_path, model, file_name, options, expected_tail):
    record = detect_record(tmp_path, file_name, "--threshold", "0.5", *options.split())
    assert record["outputs"]["settings"] == f"('{model.id}', None, 0.5, 1, {expected_tail})"
