"""The daemon on a scripted audio source: what it stores, and what `arud export` reads back."""

import csv
import socket

import numpy as np
import pytest
import soundfile

from arud.audio.health import SignalHealthMonitor
from arud.cli.main import main
from arud.formats.parsing import parse_utc
from arud.unit import daemon
from tests.support.fake_unit import (
    TRUE_START_S,
    FakeAudioSource,
    read_journal_calls,
    read_journal_messages,
    run_stub_unit,
    select_latest_digests,
)
from tests.support.services import wait_until


@pytest.fixture
def export(capsys):
    def run_export(state_dir, *options):
        assert main(["export", str(state_dir), *map(str, options)]) == 0
        return list(csv.DictReader(capsys.readouterr().out.splitlines()))

    return run_export


def read_guano_fields(path):
    _, _, chunk = path.read_bytes().rpartition(b"guan")
    text = chunk[4:].decode().strip()  # after the chunk's size
    return dict(line.split(": ", 1) for line in text.splitlines())


@pytest.mark.slow
def test_digest_covers_whole_hour_across_restarts(tmp_path, night, night_calls):
    FakeAudioSource(night, 30, boot="one").run_daemon(tmp_path)
    FakeAudioSource(night, 30, start_s=TRUE_START_S + 1000, boot="one").run_daemon(tmp_path)
    first, second = read_journal_messages(tmp_path, "digest")
    assert first["seq"] < second["seq"]
    assert second["listened_s"] == 60
    assert second["gap_s"] == {"powered off": 600 + 970}
    assert second["calls"] == len(read_journal_calls(tmp_path)) == 2 * len(night_calls)


def test_messages_carry_levels(tmp_path, night, night_calls):
    FakeAudioSource(night, 30).run_daemon(tmp_path)
    messages = read_journal_messages(tmp_path, "detections")
    levels_dbfs = [level for message in messages for level in message["levels_dbfs"]]
    assert levels_dbfs == [round(call.level_dbfs) for call in night_calls]

    [digest] = read_journal_messages(tmp_path, "digest")
    minute = digest["minutes"]["listened_s"].index(30)
    sensitivity = digest["sensitivity"]
    assert min(sensitivity["probes"].values()) > 10
    for pitch_levels_dbfs in sensitivity["levels_dbfs"].values():
        assert pitch_levels_dbfs.count(None) == 59
        assert -100 < pitch_levels_dbfs[minute] < max(levels_dbfs)


@pytest.mark.slow
def test_off_schedule_hours_get_digests(tmp_path, night):
    schedule = {"start": "06:00", "end": "06:01", "zone": "UTC"}
    source = FakeAudioSource(night, 3 * 3600, start_s=TRUE_START_S + 0.5)
    source.run_daemon(tmp_path, schedule=schedule)
    digests = read_journal_messages(tmp_path, "digest")
    assert [digest["hour"][11:13] for digest in digests] == ["03", "04", "05", "06"]
    assert [digest["listened_s"] for digest in digests] == [0, 0, 0, 60]
    assert digests[1]["gaps"] == [
        {"start": "2026-09-21T04:00:00.000Z", "duration_s": 3600, "reason": "off schedule"}
    ]


def test_band_threshold_applies_to_one_band(tmp_path, night, night_calls):
    assert {call.band for call in night_calls} == {"low", "high"}
    FakeAudioSource(night, 30).run_daemon(tmp_path, detector={"low_threshold": 1})
    assert {call["band"] for call in read_journal_calls(tmp_path)} == {"high"}


def test_ignored_frequencies_are_neither_sent_nor_exported(tmp_path, night, export):
    FakeAudioSource(night, 30).run_daemon(tmp_path, detector={"ignore_hz": [[5000, 11_000]]})
    assert {call["band"] for call in read_journal_calls(tmp_path)} == {"low"}
    assert {row["band"] for row in export(tmp_path, "--threshold", 0.1)} == {"low"}


@pytest.mark.slow
def test_journal_can_be_recounted_at_lower_threshold(tmp_path, night, night_calls, export, capsys):
    state_dir = tmp_path / "var/lib/arud"
    FakeAudioSource(night, 30).run_daemon(state_dir, detector={"threshold": 1})
    assert export(tmp_path) == []

    recounted_rows = export(tmp_path, "--threshold", 0.3)
    [digest] = read_journal_messages(state_dir, "digest")
    peaks = digest["peaks"]
    index = peaks["confidence"].index(0.3)
    assert len(recounted_rows) == peaks["low"][index] + peaks["high"][index]
    assert len(recounted_rows) >= len(night_calls)
    assert sum(float(row["listened_s"]) for row in export(tmp_path, "--effort")) == 30

    assert main(["export", str(tmp_path), "--threshold", "0.01"]) == 1
    assert "only down to" in capsys.readouterr().err


def test_stores_no_audio_by_default(tmp_path, night):
    FakeAudioSource(night, 30).run_daemon(tmp_path)
    file_names = sorted(path.name for path in tmp_path.iterdir())
    assert file_names == ["journal-0001.db", "marker", "reserve"]


@pytest.mark.slow
def test_clips_are_centred_on_calls_and_have_guano_metadata(tmp_path, night, export):
    FakeAudioSource(night, 30).run_daemon(
        tmp_path,
        clips={"keep": True, "screen_speech": False},
        location={"latitude": 42.48, "longitude": -76.45},
    )
    rows = export(tmp_path)[1:]
    assert rows
    for row in rows:
        clip, rate_hz = soundfile.read(tmp_path / row["clip"])
        assert len(clip) == 2 * rate_hz
        call_s = parse_utc(row["utc"])
        expected_start = round((call_s - TRUE_START_S) * rate_hz) - rate_hz
        errors = [
            np.abs(night[start : start + 500] - clip[:500]).max()
            for start in range(expected_start - 15, expected_start + 15)
        ]
        assert min(errors) < 1e-4
        fields = read_guano_fields(tmp_path / row["clip"])
        assert fields["GUANO|Version"] == "1.0"
        assert fields["Loc Position"] == "42.48 -76.45"
        assert parse_utc(fields["Timestamp"]) == pytest.approx(call_s - 1, abs=0.002)


@pytest.mark.slow
def test_archive_contains_every_sample(tmp_path, night):
    FakeAudioSource(night, 630).run_daemon(tmp_path, archive={"keep": True})
    paths = sorted(tmp_path.glob("archive/*/*"))
    assert [path.name for path in paths] == [
        "marsh-01_2026-09-21_03.10.00_Z.flac",
        "marsh-01_2026-09-21_03.20.00_Z.flac",
    ]
    archived_samples = np.concatenate([soundfile.read(path)[0] for path in paths])
    np.testing.assert_allclose(archived_samples, np.tile(night, 21), atol=1e-4)


def test_only_a_large_move_starts_new_site(tmp_path, night):
    for hour, latitude in enumerate([42.48, 42.4809, 42.5]):
        source = FakeAudioSource(night, 2, start_s=TRUE_START_S + 3600 * hour)
        source.run_daemon(tmp_path, location={"latitude": latitude, "longitude": -76.45})
    digests = select_latest_digests(read_journal_messages(tmp_path, "digest"))
    sites = [digest["site"] for digest in digests]
    assert sites == ["42.480N-76.450W", "42.480N-76.450W", "42.500N-76.450W"]


@pytest.mark.parametrize(("pause_s", "is_restored"), [(60, True), (3600, False)])
def test_restart_restores_only_recent_context(tmp_path, night, pause_s, is_restored):
    FakeAudioSource(night, 30).run_daemon(tmp_path)
    source = FakeAudioSource(night, 1, start_s=TRUE_START_S + pause_s).run_daemon(tmp_path)
    assert source.daemon.pipeline._tracker.context.any() == is_restored


@pytest.mark.slow
def test_reopens_dead_device_periodically(tmp_path, night):
    source = FakeAudioSource(night * 0, 1100).run_daemon(tmp_path)
    assert source.close_count == 2 + 1  # the last is at shutdown


@pytest.mark.slow
def test_does_not_reopen_working_device(tmp_path, night):
    assert FakeAudioSource(night, 200).run_daemon(tmp_path).close_count == 1


@pytest.mark.slow
def test_reports_dns_failure_and_keeps_detecting(tmp_path, night, night_calls, monkeypatch):
    def fail_lookup(*_, **__):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    def wait_for_dns_problem(source):
        wait_until(lambda: "DNS cannot find" in str(source.daemon.publisher.link_status.problem))

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    monkeypatch.setattr(daemon, "STOP_IDLE_TIMEOUT_S", 0.1)
    events = {2: wait_for_dns_problem, 29: lambda source: source.daemon.request_stop()}
    FakeAudioSource(night, 31, events).run_daemon(tmp_path, mqtt={"url": "mqtt://localhost:1"})
    assert len(read_journal_calls(tmp_path)) == len(night_calls)


def test_both_stages_and_taxon_names_are_sent_and_exported(tmp_path, export):
    run_stub_unit(tmp_path, 3)
    call = read_journal_calls(tmp_path)[0]
    assert (call["first_confidence"], call["stages"]) == (0.7, 2)
    row = export(tmp_path)[0]
    assert (row["first_confidence"], row["stages"]) == ("0.7", "2")
    assert (row["english"], row["scientific"]) == ("American Redstart", "Setophaga ruticilla")


def test_minute_noise_floor_is_mean_in_decibels(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, 24_000)
    FakeAudioSource(np.concatenate([noise, noise * 10]), 10).run_daemon(tmp_path)
    [digest] = read_journal_messages(tmp_path, "digest")
    low_db, high_db = SignalHealthMonitor(24_000).assess_block(noise.astype(np.float32)).floor_dbfs
    floors_db = [digest["minutes"][f"{band}_floor_dbfs"][10] for band in ("low", "high")]
    assert floors_db == pytest.approx([low_db + 10, high_db + 10], abs=0.1)
