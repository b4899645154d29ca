"""The column values and JSON keys that format 2 stores."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.fake_unit import run_scripted_unit
from tests.support.journals import DATABASE_NAME

CLIP_PATH = "clips/2026-09-21/marsh-01_2026-09-21_03.10.00.500_Z_SWTH.flac"


@pytest.fixture(scope="module")
def state_dir(tmp_path_factory):
    """A state directory with one call."""
    directory = tmp_path_factory.mktemp("state")
    run_scripted_unit(directory, [("SWTH", 0.654321)])
    return directory


def fetch_row(state_dir, sql):
    with closing(sqlite3.connect(state_dir / DATABASE_NAME)) as connection:
        connection.row_factory = sqlite3.Row
        return dict(connection.execute(sql).fetchone())


def test_stores_rounded_peak_columns(state_dir):
    row = fetch_row(state_dir, "SELECT * FROM peaks")

    assert row.pop("settings") == fetch_row(state_dir, "SELECT id FROM settings")["id"]
    assert row == {
        "id": 1,
        "boot": "boot at 1789960200.0",
        "mono_s": 0.5,
        "utc_s": 1789960200.5,
        "trust": 1,
        "confidence": 0.6543,
        "logit": 2.2,
        "band": "low",
        "freq_hz": 3000,
        "taxon": "SWTH",
        "taxon_confidence": 0.9,
        "is_call": 1,
        "is_ignored": 0,
        "is_test": 0,
        "clip": CLIP_PATH,
        "first_confidence": None,
        "stages": 1,
        "guesses": "VEER Turdidae",
        "no_clip": None,
        "clip_weight": 1,
        "level_dbfs": None,
        "rarity": None,
    }


def test_stores_settings_with_id_as_first_key(state_dir):
    text = fetch_row(state_dir, "SELECT provenance FROM settings")["provenance"]

    assert text.startswith('{"settings":')  # recovery identifies the table by this prefix
    assert list(json.loads(text)) == [
        "settings",
        "site",
        "latitude",
        "longitude",
        "model",
        "threshold",
        "thresholds",
        "ignore_hz",
        "schedule",
        "gain_percent",
        "taxa",
        "tagger",
        "site_name",
    ]


def test_stores_clip_selection_state(state_dir):
    database_id = json.loads(fetch_row(state_dir, "SELECT * FROM meta WHERE key = 'id'")["value"])
    journal_id = fetch_row(state_dir, "SELECT id FROM journals")["id"]

    row = fetch_row(state_dir, "SELECT value FROM meta WHERE key = 'clip_choice'")

    best_clip = [pytest.approx(0.59107), f"{journal_id}-1", CLIP_PATH, True]
    taxon = {"calls_before": 0, "calls": 1, "picked_as_rare": 1, "leaders": [best_clip]}
    assert json.loads(row["value"]) == {
        "source": "live",
        "followed": [database_id, 1],
        "drawn": [database_id, 1],
        "season": {
            "site": "marsh-01",
            "start_s": 1782864000,
            "night": 20716,
            "taxa": {"SWTH": taxon},
            "calls": 1,
        },
    }


def test_stores_clip_index(state_dir):
    index_dir = state_dir / "clip-index"
    clip_file = state_dir / CLIP_PATH

    assert (index_dir / "2026-09-21.txt").read_text() == f"\n2 {CLIP_PATH}"
    assert json.loads((index_dir / "sizes.json").read_text()) == {
        "2026-09-21": {
            "bytes": clip_file.stat().st_size,
            "changed_ns": clip_file.parent.stat().st_mtime_ns,
        }
    }
