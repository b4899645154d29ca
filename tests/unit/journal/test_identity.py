"""Message and call ids stay unique across reboots, restored images, clones and changes of site."""

import shutil

import pytest

from arud.domain.time import DAY_S
from tests.support.fake_unit import (
    TRUE_START_S,
    read_journal_messages,
    run_scripted_unit,
    run_stub_unit,
)
from tests.support.journals import DATABASE_NAME, count_digest_calls, get_calls, read_all_messages

BOOT_ID = "one"


def merge_messages(*state_dirs):
    """Return the distinct messages, and assert that no two different ones share an id."""
    messages_by_id = {}
    for state_dir in state_dirs:
        for message in read_all_messages(state_dir):
            message_id = (message["journal"], message["seq"])
            assert messages_by_id.setdefault(message_id, message) == message
    return list(messages_by_id.values())


def collect_statuses(statuses, *seconds):
    """Return events that append the daemon's status to `statuses` at each of `seconds`."""
    return dict.fromkeys(
        seconds, lambda source: statuses.append(source.daemon.reporter.build_status())
    )


def replace_directory(backup_dir, state_dir):
    shutil.rmtree(state_dir)
    shutil.copytree(backup_dir, state_dir)


def overwrite_directory(backup_dir, state_dir):
    shutil.copytree(backup_dir, state_dir, dirs_exist_ok=True)


def overwrite_database(backup_dir, state_dir):
    shutil.copy2(backup_dir / DATABASE_NAME, state_dir)


def test_restart_within_boot_continues_journal(tmp_path):
    for start_s in (TRUE_START_S, TRUE_START_S + 100):
        run_stub_unit(tmp_path, 3, start_s=start_s, boot=BOOT_ID)

    assert len({message["journal"] for message in merge_messages(tmp_path)}) == 1


def test_reboots_start_journals_and_report_each_gap_once(tmp_path):
    for delay_s in (0, 1000, 2000):
        source = run_stub_unit(tmp_path, 10, start_s=TRUE_START_S + delay_s)

    digests = read_journal_messages(tmp_path, "digest")
    assert [(digest["calls"], digest["listened_s"], digest["gap_s"]) for digest in digests] == [
        (10, 10, {"powered off": 600}),
        (10, 10, {"powered off": 990}),
        (10, 10, {"powered off": 990}),
    ]
    assert len({digest["journal"] for digest in digests}) == 3
    assert [path.name for path in tmp_path.glob("*.db")] == [DATABASE_NAME]
    assert source.daemon.reporter.state.utc_s == TRUE_START_S + 2010


def test_nightly_call_count_survives_reboot(tmp_path):
    statuses = []
    run_stub_unit(tmp_path, 10)
    run_stub_unit(tmp_path, 5, collect_statuses(statuses, 4), TRUE_START_S + 100)

    assert [status.calls_tonight for status in statuses] == [14]


def test_first_stage_warning_excludes_calls_under_earlier_settings(tmp_path, nighthawk):
    statuses = []
    run_scripted_unit(tmp_path, [("SWTH", 0.9)] * 5)  # with no location there is no second stage
    run_scripted_unit(
        tmp_path,
        [None] * 3 + [("SWTH", 0.9)] * 7,
        collect_statuses(statuses, 1, 9),
        TRUE_START_S + 100,
        location={"latitude": 42.48, "longitude": -76.45},
        schedule="always",
    )

    before_calls, after_calls = statuses
    assert before_calls.calls_tonight == 5
    assert "models" not in before_calls.problems
    problem = after_calls.problems["models"]
    assert problem.startswith("6 of tonight's 11 calls were judged by the first")


@pytest.mark.parametrize(
    "restore_backup", [replace_directory, overwrite_directory, overwrite_database]
)
def test_backup_restored_within_boot_reuses_no_id(tmp_path, restore_backup):
    state_dir = tmp_path / "state"
    run_stub_unit(state_dir, 5, boot=BOOT_ID)
    backup_dir = shutil.copytree(state_dir, tmp_path / "backup")
    run_stub_unit(state_dir, 5, start_s=TRUE_START_S + DAY_S, boot=BOOT_ID)
    overwritten_dir = shutil.copytree(state_dir, tmp_path / "overwritten")

    restore_backup(backup_dir, state_dir)
    run_stub_unit(state_dir, 5, start_s=TRUE_START_S + 2 * DAY_S, boot=BOOT_ID)

    calls = get_calls(merge_messages(state_dir, overwritten_dir))
    assert len(calls) == len({call["id"] for call in calls}) == 15


def test_clones_build_identical_messages_after_power_cut(tmp_path):
    original_dir = tmp_path / "original"
    clone_dirs = [tmp_path / "a", tmp_path / "b"]

    def clone_running_unit(source):
        for clone_dir in clone_dirs:
            shutil.copytree(original_dir, clone_dir)

    events = {4: lambda source: source.set_clock(1000, is_trusted=False), 9: clone_running_unit}
    run_stub_unit(original_dir, 10, events)
    run_stub_unit(clone_dirs[0], 1, start_s=TRUE_START_S + DAY_S)
    run_stub_unit(clone_dirs[1], 2, start_s=TRUE_START_S + 2 * DAY_S)

    messages = merge_messages(*clone_dirs)
    calls = get_calls(messages)
    assert len(calls) == len({call["id"] for call in calls}) == 9 + 1 + 2
    assert count_digest_calls(messages) == 12


def test_site_change_within_hour_gives_separate_digests(tmp_path):
    visits = [("Marsh", 42.48, 0, 7), ("Ridge", 42.6, 900, 4)]
    for site, latitude, delay_s, duration_s in visits:
        location = {"latitude": latitude, "longitude": -76.45}
        start_s = TRUE_START_S + delay_s
        run_stub_unit(
            tmp_path, duration_s, start_s=start_s, boot=BOOT_ID, location=location, site=site
        )

    summaries = [
        (digest["site"][:6], digest["site_name"], digest["calls"], digest["listened_s"])
        for digest in read_journal_messages(tmp_path, "digest")
    ]
    assert summaries == [("42.480", "Marsh", 7, 7), ("42.600", "Ridge", 4, 4)]
    site_names = [message["site_name"] for message in read_journal_messages(tmp_path, "detections")]
    assert site_names.count("Ridge") == 4
