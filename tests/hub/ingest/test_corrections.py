"""Importing corrected results: identity, sites, marks and reviewed calls."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from arud.domain.effort import Span
from arud.domain.time import DAY_S, HOUR_S, format_utc
from arud.hub.db.tables import recordings
from tests.support.count_data import ingest_hour
from tests.support.hub_harness import SimulatedUnit, build_call
from tests.support.results_records import FIRST_START_S, FakeRecording, write_results

pytestmark = pytest.mark.slow

FIRST = FakeRecording(audio="first")
SECOND = FakeRecording(audio="second", start_s=FIRST_START_S + 600)
RIDGE = {"site": "Ridge", "latitude": 42.58}


@pytest.fixture
def hub(sqlite_harness):
    return sqlite_harness


@pytest.fixture
def import_results(hub, tmp_path, capsys):
    """A function that imports recordings from a new directory, and returns the output."""
    numbers = count()

    def import_results(*fakes):
        directory = write_results(tmp_path / f"results{next(numbers)}", *fakes)
        assert hub.run_command("import", directory) == 0
        return capsys.readouterr().out

    return import_results


def get_counts(hub, columns="site calls listened_s"):
    return hub.get_counts(columns, taxon="high")


def review_calls(hub, *values):
    """Give the first calls the verdicts `values`, and return the batch's id."""
    pairs = zip(hub.get_rows("detections"), values, strict=False)
    reviews = [{"call": row["id"], "taxon": value} for row, value in pairs]
    return hub.web.post("/api/reviews", json={"reviews": reviews}).json["id"]


def test_equal_audio_on_two_dates_is_two_recordings_while_both_files_exist(
    hub, import_results, tmp_path
):
    nights = [
        replace(FIRST, directory=str(tmp_path), start_s=FIRST_START_S + day * DAY_S)
        for day in range(3)
    ]
    for night in nights:
        Path(night.path).touch()
    import_results(nights[0])
    import_results(nights[1])
    assert get_counts(hub, "night") == ["2026-09-20", "2026-09-21"]
    Path(nights[0].path).unlink()
    assert "Corrected the start of 1 recording" in import_results(nights[2])
    assert get_counts(hub, "night") == ["2026-09-21", "2026-09-22"]


def test_equal_audio_in_one_directory_stays_separate(hub, import_results):
    copies = (FIRST, replace(FIRST, **RIDGE), replace(FIRST, start_s=FIRST_START_S + DAY_S))
    for _ in range(2):
        import_results(*copies)
        assert get_counts(hub) == ["Marsh 2 60.0", "Marsh 2 60.0", "Ridge 2 60.0"]


def test_silent_file_changes_site_only_with_an_audible_one(hub, import_results):
    silent = replace(SECOND, audio="", peaks=())
    import_results(FIRST, silent)
    assert "Moved 2 recordings from Marsh to Ridge" in import_results(
        replace(FIRST, **RIDGE), replace(silent, **RIDGE)
    )
    import_results(silent)
    assert get_counts(hub) == ["Marsh 0 60.0", "Ridge 2 120.0"]


def test_recognizes_recording_that_an_earlier_release_imported(hub, import_results):
    import_results(FIRST)
    with hub.engine.begin() as connection:
        connection.execute(recordings.update().values(identity=None, first_checksum=None))
    import_results(replace(FIRST, **RIDGE))
    assert get_counts(hub) == ["Ridge 2 60.0"]


def test_shorter_copy_does_not_replace_the_whole_file(hub, import_results):
    import_results(FIRST)
    output = import_results(replace(FIRST, directory="/absent/copy", duration_s=30))
    assert "the hub has a longer copy" in output
    assert get_counts(hub) == ["Marsh 2 60.0"]


def test_removed_recorder_stays_removed_in_a_renamed_directory(hub, import_results):
    import_results(FIRST)
    assert hub.run_command("unit", "remove", "card") == 0
    import_results(replace(FIRST, directory="/absent/renamed"))
    assert get_counts(hub) == []
    assert hub.run_command("unit", "restore", "card") == 0
    assert get_counts(hub) == ["Marsh 2 60.0"]


def test_corrected_position_moves_the_renamed_site(hub, import_results):
    import_results(FIRST)
    assert hub.run_command("site", "rename", "Marsh", "Big Marsh") == 0
    earlier_file = replace(SECOND, start_s=FIRST_START_S - 600, latitude=42.484)
    output = import_results(earlier_file, replace(FIRST, latitude=42.484))
    assert "Big Marsh is now at 42.484N-76.450W, 445 m from" in output
    assert get_counts(hub) == ["Big Marsh 4 120.0"]
    assert "Big Marsh is now at 42.480N-76.450W" in import_results(FIRST)


def test_corrected_position_joins_a_card_that_had_the_right_one(hub, import_results):
    import_results(FIRST)
    import_results(replace(SECOND, latitude=42.484))
    import_results(replace(FIRST, latitude=42.484))
    assert get_counts(hub) == ["Marsh 4 120.0"]


@pytest.mark.parametrize("moved_index", [0, 1])
def test_corrected_position_parts_two_sites_that_shared_one(hub, import_results, moved_index):
    files = [FIRST, replace(SECOND, site="Ridge", peaks=())]
    import_results(*files)
    files[moved_index] = replace(files[moved_index], latitude=42.58)
    import_results(*files)
    assert get_counts(hub) == ["Marsh 2 60.0", "Ridge 0 60.0"]


def test_corrected_names_rename_their_sites(hub, import_results):
    second = replace(SECOND, **RIDGE, peaks=())
    import_results(FIRST, second)
    import_results(replace(FIRST, site="Ridge"), replace(second, site="Marsh"))
    assert get_counts(hub) == ["Marsh 0 60.0", "Ridge 2 60.0"]


def test_site_list_drops_a_night_that_has_moved(hub, import_results, capsys):
    import_results(FIRST)
    import_results(replace(FIRST, start_s=FIRST_START_S + 5 * DAY_S))
    assert hub.run_command("site") == 0
    assert "2026-09-20" not in capsys.readouterr().out


def test_new_recording_gets_the_mark_of_its_night(hub, import_results):
    import_results(FIRST)
    assert hub.run_command("night", "bad", "Marsh", "2026-09-20", "--reason", "a pump") == 0
    assert "A bad or removed night applies to 1 recording" in import_results(SECOND)
    assert get_counts(hub, "bad_night_s note") == ["120.0 a pump"]
    assert hub.run_command("night", "restore", "Marsh", "2026-09-20") == 0
    assert get_counts(hub, "bad_night_s note") == ["0 -"]


def test_digests_omit_only_the_removed_site_of_a_merged_night(hub, import_results):
    import_results(FIRST, replace(SECOND, **RIDGE, start_s=FIRST_START_S + HOUR_S))
    assert hub.run_command("night", "remove", "Ridge", "2026-09-20") == 0
    assert hub.run_command("site", "merge", "Ridge", "Marsh") == 0
    assert hub.get_cells("digests", "calls listened_s", band="high") == ["2 60.0"]


def test_restored_site_takes_back_its_position(hub, import_results, capsys):
    import_results(FIRST)
    hub.ingest(SimulatedUnit(site="Nowhere").build_detections(FIRST_START_S))  # has no position
    assert hub.run_command("site") == 0
    original_listing = capsys.readouterr().out
    assert hub.run_command("site", "merge", "Marsh", "Nowhere") == 0
    assert hub.run_command("site", "restore", "Marsh") == 0
    assert hub.run_command("site") == 0
    assert capsys.readouterr().out.endswith(original_listing)


def test_mark_follows_a_boot_that_is_dated_again(hub):
    unit = SimulatedUnit(clock="untrusted", boot="a", booted=format_utc(HOUR_S))
    ingest_hour(hub, unit, HOUR_S, [build_call(HOUR_S + 10)], [Span(HOUR_S, 60)])
    assert hub.run_command("unit", "date", "marsh-01", "--at", "2026-09-21T03:00Z") == 0
    assert hub.run_command("night", "bad", "*", "2026-09-20", "--reason", "a pump") == 0
    assert hub.run_command("unit", "date", "marsh-01", "--at", "2026-09-23T03:00Z") == 0
    assert get_counts(hub, "night bad_night_s") == ["2026-09-22 60.0"]


def test_retained_call_leaves_when_its_confirmation_is_undone(hub, import_results):
    import_results(FIRST)
    batch_id = review_calls(hub, "call", "call")
    output = import_results(replace(FIRST, threshold=0.8))
    assert "Kept 1 reviewed call that this analysis did not find" in output
    assert get_counts(hub, "calls usable_calls confirmed") == ["2 2 2"]
    assert hub.web.post("/api/reviews/undo", json={"id": batch_id}).status_code == 200
    assert get_counts(hub, "calls usable_calls confirmed") == ["1 1 0"]


@pytest.mark.parametrize("new_offset_s", [10.11, 10.14])
@pytest.mark.parametrize("second_verdict", ["VEER", "noise"])
def test_one_new_call_takes_the_verdict_of_only_one(
    hub, import_results, new_offset_s, second_verdict
):
    import_results(replace(FIRST, peaks=((10, 0.9), (10.25, 0.9))))
    review_calls(hub, "OVEN", second_verdict)
    import_results(replace(FIRST, peaks=((new_offset_s, 0.9),)))
    assert hub.get_cells("detections", "verdict") == ["OVEN", second_verdict]


def test_confirmed_live_call_outlasts_the_import_of_its_audio(hub, import_results):
    calls = [build_call(FIRST_START_S + offset_s) for offset_s in (10.05, 30, 40)]
    ingest_hour(hub, SimulatedUnit(), FIRST_START_S, calls)
    batch_id = review_calls(hub, "call", "call")
    unit_audio = replace(FIRST, serial="marsh-01", peaks=((10, 0.9),))
    import_results(unit_audio)
    assert get_counts(hub, "calls usable_calls confirmed listened_s") == ["2 2 2 3600.0"]
    hub.web.post("/api/reviews/undo", json={"id": batch_id})
    assert get_counts(hub, "calls confirmed") == ["1 0"]
    import_results(replace(unit_audio, is_excluded=True))
    assert get_counts(hub, "calls listened_s") == ["3 3600.0"]
