"""Tests of the speech screen."""

import numpy as np
import pytest

from arud.audio.reader import read_audio
from arud.audio.ring_buffer import RingBuffer
from arud.synthesis.signals import RATE_HZ, apply_band_pass, generate_noise, mix_into
from arud.synthesis.speech import synthesize_speech
from arud.tagging.models import load_tagger
from arud.tagging.speech_screen import SpeechScreen


@pytest.fixture
def tagger(data):
    return load_tagger(data / "models/yamnet.tflite")


def create_screen(tagger, samples, capacity):
    history = RingBuffer(capacity)
    history.write(samples)
    return SpeechScreen(tagger, history, RATE_HZ)


def test_loud_thrushes_neither_trigger_nor_mask_speech(data, tagger):
    rng = np.random.default_rng(0)
    for index, path in enumerate(sorted(data.glob("birdvox/clips/thrush*"))[:12]):
        scene = generate_noise(rng, 6 * RATE_HZ)
        call = apply_band_pass(read_audio(path, RATE_HZ), 3200, 1500)
        for start in rng.integers(5 * RATE_HZ, size=8):
            mix_into(scene, call * np.hanning(len(call)) * (6 * scene.std() / call.std()), start)
        has_speech = index % 2 == 1
        if has_speech:
            voice = synthesize_speech(rng)[: 2 * RATE_HZ]
            mix_into(scene, voice * (scene.std() / voice.std()), 2 * RATE_HZ)
        screen = create_screen(tagger, scene / 1000, capacity=len(scene))
        assert screen.has_speech(2 * RATE_HZ, 4 * RATE_HZ) == has_speech


@pytest.mark.parametrize(
    "samples",
    [[], [0.1], [0] * 50_000, [np.nan, np.inf, -1e30] * 20_000],
    ids=["empty", "one sample", "silence", "invalid"],
)
def test_scores_degenerate_input(tagger, samples):
    screen = create_screen(tagger, np.array(samples, np.float32), capacity=60_000)
    assert 0 <= screen.compute_speech_score(-RATE_HZ, RATE_HZ) <= 1
