"""The clips that a unit writes, and the reason that it records for a call without one."""

import shutil
from types import SimpleNamespace

import pytest
import soundfile

from tests.support.fake_unit import (
    extract_released_state,
    read_exported_calls,
    read_journal_calls,
    run_scripted_unit,
    run_stub_unit,
)

COMMON_CALL = ("SWTH", 0.6)


def read_no_clip_reasons(state_dir):
    return [row["no_clip"] for row in read_exported_calls(state_dir)]


def test_writes_two_second_flac_clips_by_default(tmp_path):
    run_scripted_unit(tmp_path, [COMMON_CALL] * 3)

    rows = read_exported_calls(tmp_path)
    assert rows[0]["clip"] == "clips/2026-09-21/marsh-01_2026-09-21_03.10.00.500_Z_SWTH.flac"
    assert {soundfile.info(tmp_path / row["clip"]).frames for row in rows} == {48_000}
    assert rows[0]["guesses"] == "VEER Turdidae"
    assert rows[0]["no_clip"] == ""
    assert not {"guesses", "no_clip"} & set(read_journal_calls(tmp_path)[0])


@pytest.mark.parametrize(
    ("settings", "expected_reason", "is_problem"),
    [
        ({}, "no tagger", False),
        ({"remote": {"clips_mb_per_day": 1}}, "no tagger", True),
        ({"clips": {"keep": "Off"}}, "off", False),
    ],
)
def test_records_reason_for_missing_clip(tmp_path, settings, expected_reason, is_problem):
    source = run_stub_unit(tmp_path, 2, **settings)

    assert [call["no_clip"] for call in read_journal_calls(tmp_path)] == [expected_reason] * 2
    assert read_no_clip_reasons(tmp_path) == [expected_reason] * 2
    assert bool(source.daemon.recorder.problem) == is_problem
    assert not list(tmp_path.glob("clips/*/*"))


def test_records_calls_without_temporary_directory(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
        run_scripted_unit(tmp_path, [COMMON_CALL] * 3)

    assert read_no_clip_reasons(tmp_path) == ["failed"] * 3


def test_nearly_full_disk_gives_no_room(tmp_path, monkeypatch):
    usage = SimpleNamespace(total=9e9, used=8.9e9, free=1e8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)

    run_scripted_unit(tmp_path, [COMMON_CALL])

    assert read_no_clip_reasons(tmp_path) == ["no room"]


def test_write_error_gives_failed(tmp_path):
    (tmp_path / "clips").touch()

    run_scripted_unit(tmp_path, [COMMON_CALL])

    assert read_no_clip_reasons(tmp_path) == ["failed"]


def test_format_1_call_gives_unknown(tmp_path):
    state_dir = extract_released_state(tmp_path)
    shutil.rmtree(state_dir / "clips", ignore_errors=True)

    run_stub_unit(state_dir, 1)

    assert read_no_clip_reasons(state_dir)[-2:] == ["unknown", "no tagger"]


@pytest.mark.slow
@pytest.mark.parametrize(("keep", "expected_reasons"), [("auto", {"", "thinned"}), (True, {""})])
def test_samples_clips_only_in_auto_mode(tmp_path, keep, expected_reasons):
    run_scripted_unit(tmp_path, [COMMON_CALL] * 105, clips={"keep": keep, "screen_speech": False})

    assert set(read_no_clip_reasons(tmp_path)) == expected_reasons
