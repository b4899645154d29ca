"""Off schedule, a unit checks its microphone for its status, without counting the audio."""

import json

import numpy as np
import pytest

from arud.domain.time import format_utc
from arud.unit.microphone_monitor import MicrophoneOutage
from tests.support.fake_unit import TRUE_START_S, FakeAudioSource, read_journal_messages

DAYTIME_SCHEDULE = {"start": "12:00", "end": "13:00", "zone": "UTC"}


class ObservedAudioSource(FakeAudioSource):
    """Records when the input is open, and the unit's status every 10 s."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.open_times_s = []
        self.statuses = []

    def read(self, is_listening):
        if is_listening:
            self.open_times_s.append(self.now_s)
        if self.now_s % 10 == 5:
            self.statuses.append(self.daemon.reporter.build_status())
        return super().read(is_listening)


def test_checks_a_working_microphone_once_and_counts_nothing(tmp_path, night):
    source = ObservedAudioSource(night, 100).run_daemon(tmp_path, schedule=DAYTIME_SCHEDULE)
    status = source.statuses[-1]
    [digest] = read_journal_messages(tmp_path, "digest")

    assert source.open_times_s == [0, 1, 2]
    assert (status.health, status.deaf, status.heard_faults) == ("off schedule", None, [])
    assert status.heard.timestamp() == TRUE_START_S + 3
    expected_level_dbfs = 10 * np.log10(np.var(night[48_000:72_000]))
    assert status.heard_level_dbfs == pytest.approx(expected_level_dbfs, abs=0.1)
    assert format_utc(status.listens_from.timestamp()) == "2026-09-21T12:00:00.000Z"
    assert format_utc(status.listens_until.timestamp()) == "2026-09-21T13:00:00.000Z"
    assert (digest["calls"], digest["listened_s"], digest["gap_s"]["off schedule"]) == (0, 0, 100)


@pytest.mark.slow
def test_retries_a_dead_microphone_with_backoff_until_it_works(tmp_path, night):
    def repair_microphone(source):
        source.blocks = night.reshape(-1, 24_000)

    source = ObservedAudioSource(night * 0, 1500, {1000: repair_microphone})
    source.run_daemon(tmp_path, schedule=DAYTIME_SCHEDULE)

    first, last = source.statuses[0], source.statuses[-1]
    assert (first.deaf, first.heard_faults) == ("dead signal", ["dead"])
    assert (last.deaf, last.heard_faults) == (None, [])
    intervals_s = [interval_s for interval_s in np.diff(source.open_times_s) if interval_s > 1]
    assert intervals_s[0] == 11
    assert intervals_s[-1] > 80
    assert source.open_times_s[-1] < 1120
    digest = read_journal_messages(tmp_path, "digest")[0]
    assert set(digest["gap_s"]) == {"powered off", "off schedule"}


def test_outage_keeps_its_stored_keys():
    stored = {"why": "no microphone", "since_s": 1.5}
    outage = MicrophoneOutage.model_validate(stored)
    assert outage == MicrophoneOutage(reason="no microphone", since_s=1.5)
    assert json.loads(outage.model_dump_json()) == stored
