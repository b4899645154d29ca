"""The corpus and the user's data are loaded so that training cannot use a wrong label."""

import shutil

import pytest

from arud.datasets.corpus import SPLITS, list_other_migrants, load_corpus
from arud.datasets.user_data import load_user_data
from arud.errors import ArudError


def test_corpus_splits_are_disjoint(data):
    splits = [load_corpus(data, split) for split in ("train", "validation", "test")]
    paths_by_split = [
        {clip.path for clip in sources.clips}
        | {recording.audio.path for recording in sources.backgrounds}
        for sources in splits
    ]
    all_paths = set.union(*paths_by_split)
    assert sum(map(len, paths_by_split)) == len(all_paths)
    stations = [{clip.group for clip in sources.clips} for sources in splits]
    assert stations == [{"CLC", "BirdVox"}, {"Alfred"}, {"DHBO"}]
    assert not all_paths & set(data.glob("birdvox/*.wav"))


def test_backgrounds_exclude_other_migrants(data):
    background_paths = {
        recording.audio.path
        for split in SPLITS
        for recording in load_corpus(data, split).backgrounds
    }
    migrant_paths = {path for split in SPLITS for path in list_other_migrants(data, split)}
    assert migrant_paths == set(data.glob("other-migrants/*"))
    assert not migrant_paths & background_paths
    for bird in ("goose", "duck", "gull", "loon", "cuckoo", "egret", "snipe", "curlew"):
        assert [path.name for path in background_paths if bird in path.name] == []


def test_rejects_recording_without_annotations(night_file, tmp_path):
    shutil.copy(night_file, tmp_path)
    with pytest.raises(ArudError, match="has no annotations"):
        load_user_data([tmp_path])


def test_rejects_annotation_past_end_of_recording(night_file, tmp_path):
    shutil.copy(night_file, tmp_path)
    (tmp_path / "night.csv").write_text("Time (s)\n95.5\n")
    with pytest.raises(ArudError, match=r"annotated at 95\.5 s"):
        load_user_data([tmp_path])
