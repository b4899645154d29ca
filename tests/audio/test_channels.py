"""Finding the channel that has the microphone."""

import numpy as np
import pytest
import soundfile

from arud.audio.reader import open_audio, read_audio

RATE_HZ = 24_000
DURATION_S = 8
HISS = np.random.default_rng(0).standard_normal(DURATION_S * RATE_HZ)
HUM = np.sin(2 * np.pi * 50 * np.arange(len(HISS)) / RATE_HZ)
UNUSED_INPUTS = {
    "zeros": 0 * HISS,
    "an offset": 0 * HISS + 0.1,
    "faint hiss": HISS / 10**4,
    "hiss that is louder than the night": HISS / 100,
    "coloured hiss": np.convolve(HISS, 0.8 ** np.arange(30), "same") / 10**4.3,
    "hum and hiss": HUM / 30 + HISS / 10**3.5,
}


@pytest.fixture
def night(data):
    return read_audio(data / "birdvox/unit03-30s.wav", RATE_HZ, duration_s=DURATION_S)


def select_channel(tmp_path, *channels):
    soundfile.write(tmp_path / "a.wav", np.column_stack(channels), RATE_HZ)
    return open_audio(tmp_path / "a.wav", channel=None).channel


@pytest.mark.parametrize("name", UNUSED_INPUTS)
def test_selects_the_microphone_on_any_channel(tmp_path, night, name):
    unused = UNUSED_INPUTS[name]
    assert select_channel(tmp_path, night, unused) == 1
    assert select_channel(tmp_path, unused, night) == 2
    assert select_channel(tmp_path, unused, unused, night, night) == 3


def test_skips_a_channel_with_crosstalk(tmp_path, night):
    assert select_channel(tmp_path, night / 30 + HISS / 10**4, night) == 2


def test_selects_the_first_of_two_microphones(tmp_path, data, night):
    quiet_night = np.resize(read_audio(data / "birdvox/no-call.wav", RATE_HZ), len(night))
    assert select_channel(tmp_path, night / 4, night) == 1
    assert select_channel(tmp_path, quiet_night, night) == 1


def test_keeps_a_steady_first_channel_beside_fainter_noise(tmp_path):
    assert select_channel(tmp_path, HISS[::-1] / 1000, UNUSED_INPUTS["coloured hiss"]) == 1


def test_selects_the_first_channel_if_none_is_live(tmp_path):
    assert select_channel(tmp_path, HISS / 10**4, HISS[::-1] / 100) == 1
