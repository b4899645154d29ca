"""Results directories and a tuned model from release 0.1.0 still work."""

import shutil
import tarfile

import numpy as np
import pytest
import soundfile

from arud.cli.main import main
from arud.domain.digests import build_digest
from arud.formats.results.reader import read_analyzed_recordings, read_recording_results
from arud.formats.results.records import group_by_hour
from arud.models.storage import load_detector_model
from tests.support.hub_harness import HubHarness
from tests.support.paths import RELEASED_DIRECTORY
from tests.support.recordings import read_csv_rows, run_detect

CALLS_TABLE = "csv/marsh/20260921_025955_calls.csv"
COUNT_COLUMNS = ("clock", "hour", "listened_s", "calls", "low", "high", "taxa", "dead_s", "faults")


def extract_archive(name, directory):
    with tarfile.open(RELEASED_DIRECTORY / name) as archive:
        archive.extractall(directory, filter="data")


@pytest.fixture
def released(tmp_path):
    """A directory with the audio, the models, and a results directory for each table format."""
    extract_archive("results.tar.xz", tmp_path)
    return tmp_path


def read_hour_counts(results_directory):
    rows = read_csv_rows(results_directory / "hours.csv")
    return [{column: row[column] for column in COUNT_COLUMNS} for row in rows]


def rerun_detect(released, *extra_options, table_format="csv", input_name="card"):
    """Run `arud detect` with the options that made the results directory."""
    options = ["--zone=UTC-4", "--hours", "--format", table_format]
    options += ["--model", released / "models/default.tflite"]
    options += ["--taxa", released / "models/taxa.tflite"]
    options += ["-c", "-d", "0.5", "-C", "-f", *extra_options]
    assert run_detect(released / input_name, "-o", released / table_format, *options) == 0


@pytest.mark.parametrize("table_format", ["csv", "raven", "audacity", "birdvox"])
def test_reads_every_call_and_second(released, table_format):
    results = read_analyzed_recordings(released / table_format, pytest.fail)
    dated = [result for result in results if result.clock == "utc"]
    all_findings = [read_recording_results(result) for result in dated]
    calls = [peak.call for findings in all_findings for peak in findings.peaks]
    rows = read_csv_rows(released / CALLS_TABLE)

    expected_labels = [(row["taxon"], row["band"]) for row in rows]
    assert [(call.label, call.band) for call in calls] == expected_labels
    offsets_s = [call.time_s - dated[0].start_s for call in calls]
    assert offsets_s == pytest.approx([float(row["time_s"]) for row in rows], abs=0.002)
    digests = [
        build_digest(hour_s, spans, peaks)
        for hour_s, (spans, peaks) in group_by_hour(all_findings).items()
    ]
    assert [(digest.calls, digest.listened_s, digest.gap_s) for digest in digests] == [
        (2, 5, {}),
        (2, 7, {"dead signal": 4}),
    ]


@pytest.mark.parametrize("table_format", ["csv", "birdvox"])
def test_resumes_with_the_same_hours(released, capsys, table_format):
    expected = read_hour_counts(released / table_format)
    rerun_detect(released, table_format=table_format)
    assert "3 of 3 files are done already" in capsys.readouterr().err
    assert read_hour_counts(released / table_format) == expected


@pytest.mark.slow
def test_hours_and_plots_need_no_audio_or_tables(released):
    expected = read_hour_counts(released / "csv")
    shutil.rmtree(released / "card/marsh")
    for path in (*released.glob("csv/marsh/*_calls.csv"), *released.glob("csv/*.png")):
        path.unlink()
    rerun_detect(released, "--plot")
    assert read_hour_counts(released / "csv") == expected
    assert (released / "csv/night_marsh_2026-09-20.png").exists()


def test_adding_a_site_replaces_records_with_the_same_calls(released):
    old_rows = read_csv_rows(released / CALLS_TABLE)
    old_counts = read_hour_counts(released / "csv")
    old_ids = {result.id for result in read_analyzed_recordings(released / "csv", pytest.fail)}
    rerun_detect(released, "--site", "Marsh", "--location", "42.48,-76.45")

    results = read_analyzed_recordings(released / "csv", pytest.fail)
    assert {result.id for result in results} == old_ids
    assert {result.site for result in results} == {"Marsh"}
    assert read_hour_counts(released / "csv") == old_counts
    assert len(list(released.glob("csv/.arud/*"))) == 3
    for old, new in zip(old_rows, read_csv_rows(released / CALLS_TABLE), strict=True):
        assert list(new)[: len(old)] == list(old)
        assert (new["utc"], new["taxon"]) == (old["utc"], old["taxon"])
        assert float(new["confidence"]) == pytest.approx(float(old["confidence"]), abs=0.005)


@pytest.mark.slow
def test_hub_import_follows_a_file_that_grows_and_moves(released):
    database_url = f"sqlite:///{released}/hub.db"

    def import_results(*options):
        """Return the hub's listening time for each site, and its total call count."""
        main(["hub", "import", str(released / "csv"), "--database", database_url, *options])
        rows = HubHarness(database_url).get_rows("counts")
        listened = {(row["site"], float(row["listened_s"])) for row in rows}
        return listened, sum(int(row["calls"]) for row in rows)

    marsh = ("--site", "Marsh", "--location", "42,-76")
    assert import_results(*marsh) == ({("Marsh", 12)}, 4)

    path = released / "card/marsh/20260921_025955.WAV"
    samples, rate_hz = soundfile.read(path, dtype="int16")
    soundfile.write(path, np.concatenate([samples, samples[:rate_hz]]), rate_hz)
    rerun_detect(released, *marsh)
    rows = read_hour_counts(released / "csv")
    assert sum(float(row["listened_s"]) for row in rows if row["clock"] == "utc") == 13
    assert import_results() == ({("Marsh", 13)}, 4)

    (released / "card").rename(released / "disk")
    ridge = ("--site", "Ridge", "--location", "43,-76", "--zone", "UTC-5")
    rerun_detect(released, *ridge, input_name="disk")
    assert import_results() == ({("Ridge", 13)}, 4)


def test_tuned_model_detects_calls(tmp_path, night_file, capsys):
    extract_archive("tuned-model.tar.xz", tmp_path)
    assert load_detector_model(tmp_path / "site.tflite").id == "site-ae171abc"
    assert run_detect(night_file, "--model", tmp_path / "site.tflite") == 0
    assert len(capsys.readouterr().out.splitlines()) > 8
