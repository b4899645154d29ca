"""Which clips a unit uploads, in what order, and within what quota."""

import json
from collections import Counter

import pytest

from arud.domain.time import DAY_S, HOUR_S
from tests.support.fake_unit import (
    TRUE_START_S,
    read_exported_calls,
    run_scripted_unit,
)

ITHACA = {"latitude": 42.48, "longitude": -76.45}
COMMON_CALL = ("SWTH", 0.6)
NO_CALLS = [None] * 25


def build_settings(daily_mb):
    return {"location": ITHACA, "remote": {"clips_mb_per_day": daily_mb}}


def drain_uploader(source):
    """Take every clip that may be sent now, as the publisher does, and return their payloads."""
    uploader = source.daemon.clip_uploader
    clips = []
    while message := uploader.take_next_message():
        clips.append(json.loads(message.payload) | {"size_bytes": len(message.payload)})
        uploader.mark_sent()
    return clips


def run_and_drain(state_dir, script, day, daily_mb=100, **settings):
    """Run `script` on the given day, and return the clips that may be sent in its last second."""
    clips = []
    events = {len(script) - 1: lambda source: clips.extend(drain_uploader(source))}
    settings = build_settings(daily_mb) | settings
    run_scripted_unit(state_dir, script, events, TRUE_START_S + day * DAY_S, **settings)
    return clips


def list_reasons_and_taxa(clips):
    return [(clip["reason"], clip["call"]["taxon"]) for clip in clips]


@pytest.mark.slow
def test_order_is_requested_new_best_sample(tmp_path):
    run_scripted_unit(tmp_path, [COMMON_CALL, ("VEER", 0.6)] * 12, location=ITHACA)
    script = [(taxon, 0.5 + step / 100) for step in range(20) for taxon in ("SWTH", "VEER")]
    script.append(("BITH", 0.5))
    run_scripted_unit(tmp_path, script, start_s=TRUE_START_S + DAY_S, **build_settings(10))
    requested_id = read_exported_calls(tmp_path)[7]["id"]
    clips = []

    def request_and_drain(source):
        source.daemon.clip_uploader.request_clip(requested_id)
        clips.extend(drain_uploader(source))

    start_s = TRUE_START_S + DAY_S + HOUR_S
    run_scripted_unit(tmp_path, [None], {0: request_and_drain}, start_s, **build_settings(10))
    assert [clip["reason"] for clip in clips[:9]] == ["asked", "new", *["best"] * 6, "sample"]
    best_confidences = [clip["call"]["confidence"] for clip in clips[2:8]]
    assert best_confidences == [0.69, 0.69, 0.68, 0.68, 0.67, 0.67]
    assert [clip["number"] for clip in clips] == list(range(1, len(clips) + 1))
    assert len({clip["call"]["id"] for clip in clips}) == len(clips)


@pytest.mark.slow
def test_small_quota_reserves_room_for_sample_and_late_rarity(tmp_path):
    script = [(f"T{number}", 0.6) for number in range(12)]
    run_scripted_unit(tmp_path, script * 10, location=ITHACA)
    for hour, daily_mb in enumerate([6] * 9 + [0.6]):
        start_s = TRUE_START_S + DAY_S + (hour - 3) * HOUR_S
        run_scripted_unit(tmp_path, script, start_s=start_s, **build_settings(daily_mb))
    clips = run_and_drain(tmp_path, [None], day=1.2, daily_mb=0.6)
    late_clips = run_and_drain(tmp_path, [("BITH", 0.5), *NO_CALLS], day=1.21, daily_mb=0.6)
    counts = Counter(clip["reason"] for clip in clips)
    assert counts["best"] > counts["sample"] >= 3
    assert list_reasons_and_taxa(late_clips) == [("new", "BITH")]
    assert sum(clip["size_bytes"] for clip in clips + late_clips) < 0.6e6


@pytest.mark.slow
def test_best_clips_wait_until_dawn(tmp_path):
    run_scripted_unit(tmp_path, [COMMON_CALL] * 12, location=ITHACA)
    clips_by_second = {}

    def record_clips(source):
        clips_by_second[source.now_s] = drain_uploader(source)

    script = [COMMON_CALL] * 5 + NO_CALLS * 12
    events = {30: record_clips, 300: record_clips}
    before_dawn_s = TRUE_START_S + DAY_S + 7 * HOUR_S + 13 * 60
    settings = build_settings(1) | {"schedule": "always"}
    run_scripted_unit(tmp_path, script, events, before_dawn_s, **settings)
    assert clips_by_second[30] == []
    assert list_reasons_and_taxa(clips_by_second[300]) == [("best", "SWTH")] * 3


@pytest.mark.slow
def test_taxon_is_new_again_in_new_season_or_at_new_site(tmp_path):
    def is_sent_as_new(day, **settings):
        clips = run_and_drain(tmp_path, [COMMON_CALL] * 12 + NO_CALLS, day, **settings)
        return ("new", "SWTH") in list_reasons_and_taxa(clips)

    assert is_sent_as_new(0)
    assert not is_sent_as_new(1)
    assert is_sent_as_new(220)
    assert not is_sent_as_new(221)
    assert is_sent_as_new(222, location={"latitude": 44, "longitude": -76})


@pytest.mark.slow
def test_uploads_queue_stored_by_first_release(tmp_path):
    run_scripted_unit(tmp_path, [COMMON_CALL] * 3, location=ITHACA)
    journal_id, _, _ = read_exported_calls(tmp_path)[0]["id"].rpartition("-")
    metadata = {"waiting": [[journal_id, 1, 11.2], [journal_id, 2, 0]], "day": 0, "bytes": 0}
    events = {0: lambda source: source.daemon.store.set_metadata("clip_upload", metadata)}
    run_scripted_unit(tmp_path, [None], events, TRUE_START_S + 60, location=ITHACA)
    clips = run_and_drain(tmp_path, [None], day=0.01)
    assert [(clip["call"]["id"], clip["reason"], clip["weight"]) for clip in clips] == [
        (f"{journal_id}-2", "asked", 0),
        (f"{journal_id}-1", "sample", 11.2),
    ]
