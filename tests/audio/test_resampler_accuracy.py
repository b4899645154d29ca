"""Tests of the streaming resampler's output."""

import numpy as np
import pytest
import soxr

from arud.audio.resample import Resampler
from tests.support.scenes import split_randomly

DECIMATED_RATES_HZ = [48_000, 88_200, 96_000, 384_000]


def generate_tone(freq_hz, rate_hz):
    return np.sin(2 * np.pi * freq_hz * np.arange(rate_hz) / rate_hz)


def resample_tone(freq_hz, rate_hz):
    resampler = Resampler(rate_hz, 24_000, 10_800)
    tone = generate_tone(freq_hz, rate_hz).astype(np.float32)
    return np.concatenate([resampler.push(tone), resampler.finish()])


@pytest.mark.parametrize("rate_hz", [16_000, 24_000, 44_100, 48_000, 192_000])
def test_blocks_match_one_shot_resampling(rate_hz):
    rng = np.random.default_rng(rate_hz)
    samples = rng.standard_normal(rate_hz, np.float32)
    resampler = Resampler(rate_hz, 24_000)
    blocks = [resampler.push(block) for block in split_randomly(rng, samples, 30)]
    actual = np.concatenate([*blocks, resampler.finish()])
    np.testing.assert_allclose(actual, soxr.resample(samples, rate_hz, 24_000), atol=1e-5)


@pytest.mark.parametrize("rate_hz", DECIMATED_RATES_HZ)
def test_decimation_preserves_passband(rate_hz):
    for freq_hz in (200, 4000, 10_000, 10_800):
        actual, expected = resample_tone(freq_hz, rate_hz), generate_tone(freq_hz, 24_000)
        np.testing.assert_allclose(actual[500:23_500], expected[500:23_500], atol=2e-3)


@pytest.mark.parametrize("rate_hz", DECIMATED_RATES_HZ)
def test_decimation_attenuates_stopband_by_72_db(rate_hz):
    for freq_hz in (13_200, 15_000, 20_000, 0.45 * rate_hz):
        assert np.abs(resample_tone(freq_hz, rate_hz)[500:-500]).max() < 10 ** (-72 / 20)
