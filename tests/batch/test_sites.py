"""Sites, coordinates and zones given as options, and the warnings about them."""

import struct
from datetime import datetime

import pytest

from arud.formats.results.reader import read_analyzed_recordings
from tests.support.recordings import (
    build_guano_chunk,
    build_riff_chunk,
    read_csv_rows,
    run_detect,
    synthesize_samples,
    write_audiomoth_wav,
    write_wav,
)


def test_site_takes_coordinates_from_its_files_or_an_earlier_run(tmp_path, capsys):
    def detect_at_marsh(directory_name):
        options = ("-o", tmp_path / "out", "--site", "Marsh", "--zone", "UTC")
        return run_detect(tmp_path / directory_name, *options)

    position = build_guano_chunk(Loc_Position="42.5 -76.5")
    write_wav(
        tmp_path / "a/20260921_030000.wav", synthesize_samples(1, 3), trailing_chunks=position
    )
    write_wav(tmp_path / "b/20260922_030000.wav", synthesize_samples(2, 3))

    assert detect_at_marsh("b") == 1
    assert "Marsh needs a position" in capsys.readouterr().err
    assert detect_at_marsh("a") == 0
    assert detect_at_marsh("b") == 0
    results = read_analyzed_recordings(tmp_path / "out", pytest.fail)
    assert [result.coordinates for result in results] == [(42.5, -76.5)] * 2


@pytest.mark.parametrize(
    ("guano_fields", "zone", "expected_status"),
    [({}, "UTC-4", 1), ({"Loc_Position": "42.48 -76.45"}, "UTC", 1), ({}, "UTC", 0)],
)
def test_detects_lost_minus_sign(tmp_path, capsys, guano_fields, zone, expected_status):
    header = build_guano_chunk(**guano_fields)
    write_wav(tmp_path / "20260921_040000.wav", synthesize_samples(1, 3), trailing_chunks=header)
    assert run_detect(tmp_path, "--zone", zone, "--location", "42.48,76.45") == expected_status
    assert "minus sign" in capsys.readouterr().err
    assert run_detect(tmp_path, "--zone", zone, "--location", "42.48,-76.45") == 0
    assert "minus sign" not in capsys.readouterr().err


def test_warns_of_daylight_saving_change_during_deployment(tmp_path, capsys):
    for seed, start in enumerate(("20261031_230000", "20261101_030000")):
        write_wav(tmp_path / f"SM_{start}.wav", synthesize_samples(seed, 3))
    run_detect(tmp_path, "--zone", "America/New_York")
    assert "give the zone as UTC-04:00" in capsys.readouterr().err
    assert run_detect(tmp_path, "--zone", "UTC-04:00") == 0
    assert "changed its clock" not in capsys.readouterr().err


def test_zone_option_overrides_only_a_default_zone(tmp_path, capsys):
    def detect_utc_hours(*options):
        assert run_detect(tmp_path / "audio", "-o", tmp_path / "out", "--hours", *options) == 0
        return [row["hour"][11:13] for row in read_csv_rows(tmp_path / "out/hours.csv")]

    default_zone = struct.pack("<HI", 5, 25) + b"2026-09-21 03:00:00-00:00"
    write_wav(
        tmp_path / "audio/SM3_20260921_030000.wav",
        synthesize_samples(1),
        trailing_chunks=build_riff_chunk(b"wamd", default_zone),
    )
    write_audiomoth_wav(tmp_path / "audio", datetime(2026, 9, 21, 3), synthesize_samples(2))

    assert detect_utc_hours() == ["03", "03"]
    assert "SM3_20260921_030000.wav: the zone may never have been set" in capsys.readouterr().err
    assert detect_utc_hours("--zone", "UTC-4") == ["07", "03"]
    assert "030000.WAV: the recorder states its zone, UTC," in capsys.readouterr().err


def test_suggests_hub_import_only_once_a_file_has_a_start(tmp_path, capsys):
    path = write_wav(tmp_path / "first.wav", synthesize_samples(1))
    deployment = ("--site", "Marsh", "--location", "42.48,-76.45", "--zone", "UTC-4")
    arguments = (path, "-o", tmp_path / "results", *deployment)
    assert run_detect(*arguments) == 0
    assert "arud hub import" not in capsys.readouterr().err

    assert run_detect(*arguments, "--start", "2026-09-21T02:00-04:00") == 0
    stderr = capsys.readouterr().err
    assert "arud hub import" in stderr
    assert "states its zone" not in stderr


def test_without_coordinates_gives_bands_and_one_hint(tmp_path, capsys):
    for hour in (1, 2):
        utc = datetime(2026, 9, 21, hour)
        write_audiomoth_wav(tmp_path / "audio", utc, synthesize_samples(18, 12))
    assert run_detect(tmp_path / "audio", "-o", tmp_path / "out") == 0
    hint, _outcome = capsys.readouterr().err.splitlines()
    assert "--location" in hint
    rows = read_csv_rows(tmp_path / "out/20260921_010000_calls.csv")
    assert {row["taxon"] for row in rows} == {"low", "high"}
