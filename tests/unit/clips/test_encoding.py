"""The compact FLAC encoding of clips."""

import io
import resource

import numpy as np
import pytest
import soundfile

from arud.audio.clip_encoding import encode_clip, encode_clip_file

RATE_HZ = 24_000


def generate_noise(level):
    return np.random.default_rng(0).normal(0, level, 2 * RATE_HZ).astype(np.float32)


@pytest.mark.parametrize("level", [1e-3, 0.01, 0.1])
def test_clip_is_small_with_error_below_noise_at_any_gain(level):
    samples = generate_noise(level)

    flac = encode_clip(samples, RATE_HZ, "Serial: marsh-01")

    decoded, rate_hz = soundfile.read(io.BytesIO(flac))
    assert len(flac) < 28_000
    assert rate_hz == RATE_HZ
    assert (decoded - samples).std() < level / 4


@pytest.mark.parametrize("level", [1e-3, 0.01, 0.1])
def test_stored_clip_has_comment_and_is_uploaded_unchanged(tmp_path, level):
    path = tmp_path / "clip.flac"
    path.write_bytes(encode_clip(generate_noise(level), RATE_HZ, "Serial: marsh-01"))

    uploaded, _ = soundfile.read(io.BytesIO(encode_clip_file(path)))

    with soundfile.SoundFile(path) as file:
        assert file.comment == "Serial: marsh-01"
        np.testing.assert_array_equal(uploaded, file.read())


def test_full_temporary_directory_raises_instead_of_truncating():
    samples = generate_noise(0.1)
    size_bytes = len(encode_clip(samples, RATE_HZ))
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        for max_bytes in range(size_bytes - 1, 0, -500):
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
            with pytest.raises(OSError):
                encode_clip(samples, RATE_HZ)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def test_encodes_all_of_a_long_clip_file(tmp_path):
    path = tmp_path / "clip.wav"
    soundfile.write(path, np.resize(generate_noise(0.01), 61 * 8000), 8000)
    assert soundfile.info(io.BytesIO(encode_clip_file(path))).duration == 61
