"""`arud hub import` for results directories and for units' state directories."""

import shutil
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from arud.cli.main import main
from arud.domain.effort import Span
from arud.domain.time import DAY_S
from arud.hub.ingest.clips import ClipRow, store_clip
from tests.support.fake_unit import TRUE_START_S, run_stub_unit
from tests.support.hub_harness import HubHarness, SimulatedUnit, build_call
from tests.support.recordings import (
    build_guano_chunk,
    run_detect,
    synthesize_samples,
    write_audiomoth_wav,
    write_wav,
)
from tests.support.results_records import FIRST_START_S, FakeRecording, write_results

pytestmark = pytest.mark.slow

START_TIME = datetime(2026, 9, 21, 3, 59, 57, tzinfo=UTC)
MARSH_OPTIONS = ("--site", "Marsh", "--location", "42.48,-76.45")


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Two nights of one AudioMoth, and their results. The first night spans two hours."""
    directory = tmp_path_factory.mktemp("import")
    for day in range(2):
        start_time = START_TIME + timedelta(days=day, minutes=day)
        write_audiomoth_wav(directory / "audio", start_time, synthesize_samples(day, 12))
    assert run_detect(directory / "audio", "-o", directory / "results", *MARSH_OPTIONS) == 0
    return directory


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "copy")


def count_calls_by_night(harness):
    """Return the calls of all taxa, keyed by "SITE NIGHT LISTENED_S"."""
    call_counts = Counter()
    for row in harness.get_counts("site night listened_s calls"):
        night_key, call_count = row.rsplit(" ", 1)
        call_counts[night_key] += int(call_count)
    return dict(call_counts)


def store_clip_for_call(harness, call_row):
    """Store a clip with the id "c", 50 ms after a call of the first recording."""
    utc_ms = round(1000 * datetime.fromisoformat(call_row["utc"]).timestamp())
    with harness.engine.begin() as connection:
        result = connection.exec_driver_sql("SELECT id FROM recordings ORDER BY start_s")
        clip = ClipRow(
            id="c",
            recorder=call_row["unit"],
            recording_id=result.scalar(),
            source="file",
            utc_ms=utc_ms + 50,
            band=call_row["band"],
            freq_hz=1,
            confidence=0.9,
            weight=1,
        )
        store_clip(connection, clip, b"")


def test_reimport_replaces_results_and_keeps_verdicts(harness, directory, capsys):
    assert harness.run_command("import", directory / "results") == 0
    expected_counts = count_calls_by_night(harness)
    calls = harness.get_rows("detections")
    assert list(expected_counts) == ["Marsh 2026-09-20 12.0", "Marsh 2026-09-21 12.0"]
    assert sum(expected_counts.values()) == len(calls) >= 6
    assert calls[0]["local_time"].startswith("2026-09-20T23:59:5")
    assert harness.run_command("import", directory / "results") == 0
    assert "0 new recordings, 0 replaced, 2 unchanged" in capsys.readouterr().out

    store_clip_for_call(harness, calls[0])
    harness.web.post("/api/reviews", json={"call": calls[0]["id"], "taxon": "noise"})
    expected_counts["Marsh 2026-09-20 12.0"] -= 1
    assert count_calls_by_night(harness) == expected_counts

    # Analyse the moved audio into a new directory, with another threshold, 65 m away.
    (directory / "audio").rename(directory / "moved")
    options = ("--location", "42.4806,-76.45", "--threshold", 0.35)
    assert run_detect(directory / "moved", "-o", directory / "new_results", *options) == 0
    assert harness.run_command("import", directory / "new_results") == 0
    assert "0 new recordings, 2 replaced" in capsys.readouterr().out
    assert count_calls_by_night(harness) == expected_counts
    assert harness.get_cells("detections", "verdict threshold")[:2] == ["noise 0.35", "- 0.35"]
    call_id = harness.get_rows("detections")[0]["id"]
    page = harness.web.get("/review", query_string={"call": call_id}).text
    assert "sound?clip=c" in page
    assert "Rejected</span>" in page


def get_nights(harness):
    return sorted(set(harness.get_cells("detections", "night")))


@pytest.mark.parametrize("output_name", ["results", "new_results"])
def test_renamed_files_keep_their_verdicts(tmp_path, output_name):
    harness = HubHarness(str(tmp_path / "hub.db"))
    paths = [tmp_path / f"audio/202609{day}_030000.wav" for day in (21, 22, 23)]
    options = (*MARSH_OPTIONS, "--zone", "UTC")
    for seed in range(2):
        write_wav(paths[seed], synthesize_samples(seed))
    assert run_detect(tmp_path / "audio", "-o", tmp_path / "results", *options) == 0
    assert harness.run_command("import", tmp_path / "results") == 0
    calls = harness.get_rows("detections")
    harness.web.post("/api/reviews", json={"call": calls[0]["id"], "taxon": "VEER"})

    # Each file is a day later, so the first takes the name that the second had.
    paths[1].rename(paths[2])
    paths[0].rename(paths[1])
    assert run_detect(tmp_path / "audio", "-o", tmp_path / output_name, *options) == 0
    assert harness.run_command("import", tmp_path / output_name) == 0
    assert get_nights(harness) == ["2026-09-21", "2026-09-22"]
    assert harness.get_cells("detections", "verdict") == ["VEER"] + ["-"] * (len(calls) - 1)


@pytest.mark.parametrize("output_name", ["results", "new_results"])
def test_counts_follow_the_dates_of_the_sheet(directory, output_name, capsys):
    harness = HubHarness(str(directory / "hub.db"))
    sheet_path = directory / "sheet.csv"

    def detect_and_import(end_date):
        options = ()
        if end_date:
            sheet_path.write_text(f"folder,site,lat,lon,end\naudio,Marsh,42.48,-76.45,{end_date}\n")
            options = ("--deployments", sheet_path)
        run_detect(directory / "audio", "-o", directory / output_name, *options)
        assert harness.run_command("import", directory / output_name) == 0
        return get_nights(harness)

    assert harness.run_command("import", directory / "results") == 0
    assert detect_and_import("2026-09-20") == ["2026-09-20"]
    assert "Removed 1 recording from the counts" in capsys.readouterr().out
    assert detect_and_import(None) == ["2026-09-20"]
    assert "as an earlier sheet left it out" in capsys.readouterr().err
    assert detect_and_import("2026-09-30") == ["2026-09-20", "2026-09-21"]


def test_simultaneous_first_imports_both_succeed(database, tmp_path):
    recordings = [
        FakeRecording(audio=f"file {index}", start_s=FIRST_START_S + 60 * index)
        for index in range(20)
    ]
    barrier = threading.Barrier(2)

    def run_import(name):
        results_directory = write_results(tmp_path / name, *recordings)
        barrier.wait()
        return main(["hub", "import", str(results_directory), "--database", database])

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run_import, ["first", "second"])) == [0, 0]
    assert HubHarness(database).get_counts("calls listened_s", taxon="high") == ["40 1200.0"]


def test_counts_unit_audio_once_with_its_live_records(harness, tmp_path):
    hour_s = START_TIME.replace(minute=0, second=0).timestamp()
    metadata = build_guano_chunk(Timestamp="2026-09-21T03:10:30Z", Serial="marsh-01")
    write_wav(
        tmp_path / "audio/marsh-01_2026-09-21_03.10.30_Z.wav",
        synthesize_samples(0, 12),
        b"",
        metadata,
    )
    assert run_detect(tmp_path / "audio", "-o", tmp_path / "results", *MARSH_OPTIONS) == 0
    harness.run_command("import", tmp_path / "results")
    file_call_count = len(harness.get_rows("detections"))

    # The file covers 630 to 642 s, so it replaces the second live call.
    calls = [build_call(hour_s + offset_s) for offset_s in (620, 635, 650)]
    harness.ingest(*SimulatedUnit().build_hour_from_calls(hour_s, calls))
    assert count_calls_by_night(harness) == {"Marsh 2026-09-20 3600.0": file_call_count + 2}
    effort_cells = harness.get_cells("digests", "source listened_s", band="low")
    assert effort_cells == ["file 12.0", "live 3588.0"]
    assert len(harness.get_rows("detections", source="live")) == 3

    nearby_unit = SimulatedUnit("marsh-02", "j2", 42.4806)
    harness.ingest(*nearby_unit.build_hour_from_calls(hour_s, calls, [Span(hour_s + 600, 60)]))
    assert count_calls_by_night(harness) == {"Marsh 2026-09-20 3660.0": file_call_count + 5}


def test_reports_skipped_recordings_and_imports_the_rest(harness, directory, capsys):
    write_wav(directory / "audio/undated.wav", synthesize_samples(5))
    assert run_detect(directory / "audio", "-o", directory / "results", *MARSH_OPTIONS) == 0
    (directory / "results/.arud/truncated.json").write_text("")
    capsys.readouterr()
    assert harness.run_command("import", directory / "results") == 1
    output = capsys.readouterr()
    assert "2 new recordings" in output.out
    assert "No tagger heard" in output.out
    assert "left out 1 recording with no known start" in output.err


def test_rejects_directory_of_audio(directory, tmp_path, capsys):
    harness = HubHarness(str(tmp_path / "hub.db"))
    assert harness.run_command("import", directory / "audio") == 1
    assert "first run: arud detect" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["empty", "garbage", "truncated", "newer"])
def test_reports_unreadable_journal_and_imports_the_next(tmp_path, capsys, fault):
    run_stub_unit(tmp_path / "state", 5, start_s=TRUE_START_S)
    run_stub_unit(tmp_path / "later", 5, start_s=TRUE_START_S + DAY_S)
    (tmp_path / "later/journal-0001.db").rename(tmp_path / "state/journal-0002.db")
    damaged_path = tmp_path / "state/journal-0001.db"
    if fault == "newer":
        with closing(sqlite3.connect(damaged_path)) as connection:
            connection.execute("PRAGMA user_version = 99")
    else:
        header = damaged_path.read_bytes()[:600]
        damaged_path.write_bytes({"empty": b"", "garbage": b"?" * 9000, "truncated": header}[fault])
    damaged_content = damaged_path.read_bytes()

    harness = HubHarness(f"sqlite:///{tmp_path}/hub.db")
    assert harness.run_command("import", tmp_path / "state") == 1

    output = capsys.readouterr()
    assert "journal-0001.db" in output.err
    assert "with 5 new calls" in output.out
    assert "unknown" not in output.out
    assert harness.get_cells("detections", "unit night") == ["marsh-01 2026-09-21"] * 5
    assert damaged_path.read_bytes() == damaged_content
