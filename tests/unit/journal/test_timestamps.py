"""How records are timed when the clock is unset, synchronizes late or is stepped."""

import pytest

from arud.domain.time import DAY_S
from arud.formats.parsing import parse_utc
from tests.support.fake_unit import (
    TRUE_START_S,
    FakeAudioSource,
    read_journal_calls,
    read_journal_messages,
    select_latest_digests,
)
from tests.support.journals import read_all_messages

pytestmark = pytest.mark.slow  # these run the real detector


def synchronize_clock(source):
    source.set_clock(TRUE_START_S, is_trusted=True)


@pytest.mark.parametrize("clock_error_s", [-TRUE_START_S, -40 * DAY_S, 5000.4])
def test_corrects_records_from_before_synchronization(tmp_path, night, night_calls, clock_error_s):
    start_s = TRUE_START_S + clock_error_s
    source = FakeAudioSource(night, 30, {17: synchronize_clock}, start_s, is_trusted=False)
    source.run_daemon(tmp_path)

    calls = read_journal_calls(tmp_path)
    times_s = [parse_utc(call["utc"]) - TRUE_START_S for call in calls]
    assert times_s == pytest.approx([call.time_s for call in night_calls], abs=0.002)
    assert {call["clock"] for call in calls} == {"trusted"}
    [digest] = read_journal_messages(tmp_path, "digest")
    assert digest["hour"] == "2026-09-21T03:00:00Z"
    assert digest["listened_s"] == 30
    assert digest["calls"] == len(calls)


def test_ignores_schedule_while_clock_is_unset(tmp_path, night):
    source = FakeAudioSource(night, 30, {10: synchronize_clock}, is_trusted=False)
    source.run_daemon(tmp_path, schedule={"start": "12:00", "end": "13:00", "zone": "UTC"})

    [digest] = read_journal_messages(tmp_path, "digest")
    assert digest["listened_s"] == 11
    assert digest["gap_s"]["off schedule"] == 19


def test_boot_without_synchronization_stays_untrusted(tmp_path, night, night_calls):
    FakeAudioSource(night, 30, start_s=TRUE_START_S + 5, is_trusted=False).run_daemon(tmp_path)
    assert read_all_messages(tmp_path) == []

    FakeAudioSource(night, 30).run_daemon(tmp_path)

    digests = select_latest_digests(read_journal_messages(tmp_path, "digest"))
    assert [(digest["clock"], digest["calls"], digest["listened_s"]) for digest in digests] == [
        ("untrusted", len(night_calls), 30),
        ("trusted", len(night_calls), 30),
    ]
    assert list(digests[1]["gap_s"]) == ["clock unknown"]


@pytest.mark.parametrize("step_s", [-7200, 7200])
def test_synchronization_undoes_erroneous_clock_step(tmp_path, night, night_calls, step_s):
    events = {
        8: lambda source: source.set_clock(TRUE_START_S + step_s, is_trusted=False),
        22: synchronize_clock,
    }
    FakeAudioSource(night, 30, events).run_daemon(tmp_path)

    [digest] = select_latest_digests(read_journal_messages(tmp_path, "digest"))
    assert digest["calls"] == len(night_calls)
    assert digest["listened_s"] == 30
    assert digest["gap_s"] == {"powered off": 600}
