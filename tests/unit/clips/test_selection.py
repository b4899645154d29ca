"""Which clips are written at a high call rate, kept under a quota, and imported by the hub."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from arud.domain.clips import draw_stratified_sample
from arud.domain.detections import Call
from arud.domain.time import DAY_S, HOUR_S
from arud.unit.clips.selection import ClipSampler
from arud.unit.journal.reader import iter_journal_readers
from tests.support.fake_unit import TRUE_START_S, read_exported_calls, run_scripted_unit

COMMON_CALL = ("SWTH", 0.6)
RARE_CALL = ("BITH", 0.5)


def read_imported_clips(state_dir):
    clips = []
    for reader in iter_journal_readers(state_dir, pytest.fail):
        for journal in reader.iter_journal_messages():
            for topic, payload in journal.stored_messages:
                if topic.endswith("/clip"):
                    clips.append(json.loads(payload))
    return clips


def delete_clip(state_dir, call_index):
    (state_dir / read_exported_calls(state_dir)[call_index]["clip"]).unlink()


def test_sampler_limits_rate_without_bias_and_keeps_scarce_and_best_calls():
    slow_count, fast_count = 300, 5000
    scarce_index, best_index = 4000, 4500
    random.seed(0)
    rng = random.Random(0)
    sampler = ClipSampler(night=0)
    rates_per_hour = [500] * slow_count + [2600] * fast_count
    times_s = np.cumsum([rng.expovariate(rate / HOUR_S) for rate in rates_per_hour])
    calls = [Call(time_s, rng.uniform(0.5, 0.9), 1, "low", 3000, "SWTH") for time_s in times_s]
    calls[scarce_index] = replace(calls[scarce_index], taxon="BITH")
    calls[best_index] = replace(calls[best_index], confidence=0.95)

    weights = np.array([sampler.sample_call(call, call.time_s) for call in calls])

    assert weights[scarce_index] == weights[best_index] == 1
    assert (weights[:slow_count] > 0).mean() > 0.98
    fast_hours = (times_s[-1] - times_s[slow_count]) / HOUR_S
    assert 350 < np.count_nonzero(weights[slow_count:]) / fast_hours < 500

    clip_indices = np.flatnonzero(weights)
    clip_calls = [calls[index] for index in clip_indices]
    sample = draw_stratified_sample(clip_calls, 200, rng.random, list(weights[clip_indices]))
    slow_weights = [weight for index, weight in sample.items() if clip_indices[index] < slow_count]
    assert sum(sample.values()) == pytest.approx(slow_count + fast_count, rel=0.12)
    assert sum(slow_weights) == pytest.approx(slow_count, rel=0.7)


@pytest.mark.slow
def test_evicts_common_clips_before_best_and_rare(tmp_path):
    settings = {"screen_speech": False, "quota_mb": 0.45}
    first_night = [COMMON_CALL] * 12 + [RARE_CALL, ("SWTH", 0.99)] + [COMMON_CALL] * 16

    run_scripted_unit(tmp_path, first_night, clips=settings)
    run_scripted_unit(tmp_path, [COMMON_CALL] * 30, start_s=TRUE_START_S + DAY_S, clips=settings)

    rows = read_exported_calls(tmp_path)
    clip_indices = [index for index, row in enumerate(rows) if row["clip"]]
    assert [index for index in clip_indices if index < len(first_night)] == [*range(9), 12, 13]
    assert clip_indices[-3:] == [57, 58, 59]
    assert {row["no_clip"] for row in rows} == {"", "gone"}
    assert 0.42e6 < sum(path.stat().st_size for path in tmp_path.glob("clips/*/*")) <= 0.45e6


def test_common_taxon_of_last_season_is_not_rare(tmp_path):
    run_scripted_unit(tmp_path, [COMMON_CALL] * 25 + [RARE_CALL])

    run_scripted_unit(
        tmp_path,
        [("WTSP", 0.6)] * 12,
        start_s=TRUE_START_S + 220 * DAY_S,
        clips={"screen_speech": False, "quota_mb": 0.65},
    )

    assert {row["taxon"] for row in read_exported_calls(tmp_path) if not row["clip"]} == {"SWTH"}


@pytest.fixture
def ranked_state(tmp_path):
    """A state directory with 28 common calls of rising confidence, and then a rare one."""
    common_calls = [("SWTH", 0.5 + index / 1000) for index in range(28)]
    run_scripted_unit(tmp_path, [*common_calls, RARE_CALL])
    return tmp_path


def test_import_selects_rare_best_and_repeatable_sample(ranked_state):
    clips = read_imported_clips(ranked_state)

    assert len(clips) < 25
    assert [clip["call"]["confidence"] for clip in clips[-4:]] == [0.525, 0.526, 0.527, 0.5]
    assert sum(clip["weight"] for clip in clips) == pytest.approx(29, abs=3)
    assert read_imported_clips(ranked_state) == clips


def test_import_samples_night_that_lost_only_a_recent_clip(ranked_state):
    delete_clip(ranked_state, -2)

    clips = read_imported_clips(ranked_state)

    assert sum(clip["weight"] for clip in clips) == pytest.approx(28, abs=3)


def test_import_does_not_sample_night_with_evicted_clip(ranked_state):
    delete_clip(ranked_state, 10)

    assert {clip["weight"] for clip in read_imported_clips(ranked_state)} == {0}
