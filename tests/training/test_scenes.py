"""Training scenes, and the backgrounds that they are made of."""

import numpy as np
import pytest
import soundfile

from arud.audio.reader import open_audio
from arud.datasets.sources import AnnotatedRecording, Sources
from arud.synthesis.signals import RATE_HZ
from arud.training.backgrounds import split_into_segments
from arud.training.recipe import SceneRecipe
from arud.training.scenes import SceneGenerator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def generator():
    return SceneGenerator(Sources(), SceneRecipe())


@pytest.fixture(scope="module")
def scenes(generator):
    return [generator.generate_scene(np.random.default_rng(seed)) for seed in range(80)]


def test_segments_exclude_suspected_calls(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(50 * 8000), 8000)
    recording = AnnotatedRecording(open_audio(tmp_path / "a.wav"), suspected_s=(0.1, 5, 5.3))
    intervals_s = [
        (segment.start_s, segment.start_s + segment.duration_s)
        for segment in split_into_segments([recording])
    ]
    assert np.allclose(intervals_s, [(0.35, 4.75), (5.55, 25.55), (25.55, 45.55), (45.55, 50)])


def test_scene_depends_only_on_seed(generator, scenes):
    repeated = generator.generate_scene(np.random.default_rng(7))
    assert np.array_equal(repeated.samples, scenes[7].samples)


def test_scenes_have_finite_samples(scenes):
    assert all(np.isfinite(scene.samples).all() for scene in scenes)


def test_scenes_vary_in_duration_and_call_rate(scenes):
    durations_s = np.array([len(scene.samples) / RATE_HZ for scene in scenes])
    calls_per_s = [len(scene.calls) for scene in scenes] / durations_s
    assert durations_s.max() > 5 * durations_s.min()
    assert calls_per_s.min() == 0
    assert calls_per_s.max() > 1
