"""An archive of three recorder models, three sites and two years is imported into a running hub."""

import shutil
import tarfile
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import soundfile

from arud.cli.main import main
from tests.support.fake_unit import run_stub_unit
from tests.support.paths import RELEASED_DIRECTORY
from tests.support.recordings import build_guano_chunk, run_detect, write_audiomoth_wav, write_wav
from tests.support.services import wait_until

DEPLOYMENTS_CSV = """\
Night recorders;;;;;;;;
Folder;Serial;Site;Lat;Lon;Time zone;From;To;Clock error
;24F319055FDF2F5B;Big Marsh;42,48;-76,45;;14.09.2024;30.09.2024;
;24F319055FDF2F5B;Ridge;44,10;-73,90;;14.09.2025;30.09.2025;
song meter;;Ridge;;;UTC-5;14.09.2024;30.09.2024;12 h slow
song meter;;Big Marsh;42,4805;-76,4503;UTC-4;14.09.2025;30.09.2025;90
swift;;Texel;53,05;4,80;;;;
"""
SITE_BY_RECORDER_AND_YEAR = {
    ("moth", 2024): "Big Marsh",
    ("moth", 2025): "Ridge",
    ("song meter", 2024): "Ridge",
    ("song meter", 2025): "Big Marsh",
    ("swift", 2024): "Texel",
    ("swift", 2025): "Texel",
}
UTC_OFFSET_HOURS_BY_SITE = {"Big Marsh": -4, "Ridge": -4, "Texel": 2}
# The Song Meter's clock minus UTC.
SONG_METER_OFFSET_BY_YEAR = {2024: timedelta(hours=-5 - 12), 2025: timedelta(hours=-4, seconds=90)}
# Local (day, hour, minute, second) in September. One recording spans midnight.
DUPLICATED_START = (20, 22, 0, 0)
SILENT_START = (22, 23, 0, 0)
START_TIMES = (DUPLICATED_START, (20, 23, 59, 55), (21, 4, 30, 0), (21, 22, 0, 0), SILENT_START)
# The first recording in the released results, which every file repeats.
RECORDING_DURATION_S = 12
CALLS_PER_RECORDING = 4


def write_recording(archive_directory, recorder, start_time, samples):
    """Write `samples` with the file name and metadata that `recorder` would give them."""
    utc_time = start_time.astimezone(UTC)
    if recorder == "moth":
        return write_audiomoth_wav(archive_directory / f"moth {utc_time.year}", utc_time, samples)
    if recorder == "swift":
        name = f"Swift_{start_time:%Y-%m-%d}/Swift_{start_time:%Y%m%d_%H%M%S_%z}.wav"
        return write_wav(archive_directory / "swift" / name, samples)
    clock_time = utc_time + SONG_METER_OFFSET_BY_YEAR[utc_time.year]
    metadata = build_guano_chunk(
        Make="Wildlife Acoustics", Serial="S4A01", Timestamp=f"{clock_time:%Y-%m-%d %H:%M:%S}"
    )
    path = archive_directory / f"song meter/Data/S4A01_{clock_time:%Y%m%d_%H%M%S}.wav"
    return write_wav(path, samples, b"", metadata)


def write_archive(archive_directory, source_samples):
    """Write the archive, and return the expected (calls, seconds) of each (site, night)."""
    rng = np.random.default_rng(0)
    audible_counts = Counter()
    for (recorder, year), site in SITE_BY_RECORDER_AND_YEAR.items():
        zone = timezone(timedelta(hours=UTC_OFFSET_HOURS_BY_SITE[site]))
        for start_fields in START_TIMES:
            start_time = datetime(year, 9, *start_fields, tzinfo=zone)
            is_audible = start_fields != SILENT_START
            dither = rng.integers(-1, 2, len(source_samples))  # gives each file its own fingerprint
            samples = ((source_samples + dither) * is_audible).astype("<i2")
            path = write_recording(archive_directory, recorder, start_time, samples)
            if start_fields == DUPLICATED_START:
                soundfile.write(path.with_suffix(".flac"), *soundfile.read(path, dtype="int16"))
            night = str((start_time - timedelta(hours=12)).date())
            audible_counts[site, night] += is_audible
    return {
        key: (count * CALLS_PER_RECORDING, count * RECORDING_DURATION_S)
        for key, count in audible_counts.items()
    }


def get_night_totals(hub):
    totals = {}
    for row in hub.get_rows("/api/counts.csv"):
        key = (row["site"], row["night"])
        call_count, _ = totals.get(key, (0, 0))
        totals[key] = (call_count + int(row["calls"] or 0), round(float(row["listened_s"]), 1))
    return totals


def test_totals_are_correct_after_repeated_imports(tmp_path, database, create_hub):
    with tarfile.open(RELEASED_DIRECTORY / "results.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    source_samples, _ = soundfile.read(tmp_path / "card/marsh/20260921_025955.WAV", dtype="int16")
    expected_totals = write_archive(tmp_path / "archive", source_samples)
    deployments_path = tmp_path / "deployments.csv"
    deployments_path.write_text(DEPLOYMENTS_CSV)
    hub = create_hub("--database", database).start()

    def detect_and_import(input_name, output_name, *options):
        options += ("--deployments", deployments_path)
        options += ("--model", tmp_path / "models/default.tflite")
        assert run_detect(tmp_path / input_name, "-o", tmp_path / output_name, *options) == 0
        assert main(["hub", "import", str(tmp_path / output_name), "--database", database]) == 0
        return get_night_totals(hub)

    unit_settings = hub.read_printed_settings()
    assert len(expected_totals) == 18
    assert detect_and_import("archive", "results") == expected_totals
    assert detect_and_import("archive", "results") == expected_totals
    shutil.move(tmp_path / "archive", tmp_path / "disk/old seasons")
    assert detect_and_import("disk", "results") == expected_totals
    assert detect_and_import("disk", "fresh results", "--taxa", "none") == expected_totals

    # A unit 65 m from the marsh's recorder detects one call a second for 20 s on one of its nights.
    start_s = datetime(2025, 9, 21, 5, tzinfo=UTC).timestamp()
    location = {"latitude": 42.4806, "longitude": -76.45}
    run_stub_unit(tmp_path / "unit", 20, start_s=start_s, location=location, **unit_settings)
    call_count, listened_s = expected_totals["Big Marsh", "2025-09-20"]
    expected_totals["Big Marsh", "2025-09-20"] = (call_count + 20, listened_s + 20)
    wait_until(lambda: get_night_totals(hub) == expected_totals)
    assert detect_and_import("disk", "results") == expected_totals
