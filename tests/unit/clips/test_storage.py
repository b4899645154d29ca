"""The order in which clips are evicted, and the index of their sizes."""

import os
import random
import shutil
from unittest.mock import patch

import pytest

from arud.unit.clips import storage as storage_module
from arud.unit.clips.storage import ClipStorage, RetentionPriority


def build_clip_path(day, number):
    return f"clips/2026-09-{day:02}/u_2026-09-{day:02}_03.10.{number:06}_Z_SWTH.flac"


def list_clip_paths(state_dir):
    return {str(path.relative_to(state_dir)) for path in state_dir.glob("clips/*/*")}


@pytest.mark.parametrize("seed", range(5))
def test_always_evicts_lowest_priority(tmp_path, seed):
    rng = random.Random(seed)
    storage = ClipStorage(tmp_path)
    priorities = {}
    for number in range(150):
        new_path = build_clip_path(1 + number // 20, number)
        storage.add_clip(new_path, b"x" * 10)
        priorities[new_path] = RetentionPriority.COMMON
        if rng.random() < 0.4:
            path = rng.choice(list(priorities))
            priority = rng.choice([RetentionPriority.BEST, RetentionPriority.PROTECTED])
            storage.raise_priority(path, priority)
            priorities[path] = max(priorities[path], priority)
        if rng.random() < 0.1:
            is_clean_restart = rng.choice([True, False])
            if is_clean_restart:
                storage.save_index()
            storage = ClipStorage(tmp_path)
        unsent_paths = frozenset(rng.sample(list(priorities), min(2, len(priorities))))
        storage.pin_clips(unsent_paths, RetentionPriority.UNSENT)

        while len(priorities) > 12:
            pinned = dict.fromkeys(unsent_paths & set(priorities), RetentionPriority.UNSENT)
            effective_priorities = priorities | pinned
            storage.evict_clip()
            [evicted_path] = set(priorities) - list_clip_paths(tmp_path)
            assert effective_priorities[evicted_path] == min(effective_priorities.values())
            del priorities[evicted_path]


def test_start_measures_only_changed_days(tmp_path):
    storage = ClipStorage(tmp_path)
    for day in range(1, 11):
        for number in range(3):
            storage.add_clip(build_clip_path(day, number), b"x" * 1000)
    storage.save_index()
    (tmp_path / build_clip_path(4, 0)).unlink()
    os.utime(tmp_path / "clips/2026-09-04", (0, 0))
    shutil.rmtree(tmp_path / "clips/2026-09-05")

    scan_directory = storage_module._scan_directory
    with patch.object(storage_module, "_scan_directory", wraps=scan_directory) as spy:
        storage = ClipStorage(tmp_path)

    assert [call.args[0].name for call in spy.call_args_list] == ["clips", "2026-09-04"]
    storage.add_clip(build_clip_path(11, 0), b"x" * 1000)
    storage.enforce_quota(0.026)
    assert len(list_clip_paths(tmp_path)) == 26


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b'{"2026-09-01": {"bytes": "x"}}'])
def test_rebuilds_corrupt_index(tmp_path, content):
    older_path = build_clip_path(1, 0)
    newer_path = build_clip_path(1, 1)
    storage = ClipStorage(tmp_path)
    storage.add_clip(older_path, b"x" * 1000)
    storage.raise_priority(older_path, RetentionPriority.BEST)
    storage.save_index()
    for index_path in (tmp_path / "clip-index").iterdir():
        index_path.write_bytes(content)

    storage = ClipStorage(tmp_path)
    storage.add_clip(newer_path, b"x" * 1000)
    storage.enforce_quota(0.001)

    assert list_clip_paths(tmp_path) == {newer_path}
