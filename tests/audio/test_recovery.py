"""Reading compressed files that were never closed, or were cut, split, joined or corrupted."""

import os
import pickle

import numpy as np
import pytest
import soundfile

from arud.audio.reader import open_audio
from arud.errors import ArudError
from tests.support.audio_files import STEREO_NOISE, read_all_samples, write_test_signal

FLAC_LENGTH_FIELD = slice(22, 26)
ID3V2_TAG = b"ID3\4\0\0\0\0\1\0" + bytes(128)
ID3V1_TAG = b"TAG" + bytes(125)
# LAME's delay, which only an index states. The decoder's own delay is always removed.
ENCODER_DELAY_SAMPLES = 576


def write_mp3(path, rate_hz=48_000, mode="VARIABLE"):
    return write_test_signal(path, rate_hz, bitrate_mode=mode, compression_level=0.4)


def remove_mp3_index(data):
    return data[data.index(data[:2], 100) :]


def test_reads_unclosed_flac_nearly_to_its_end(tmp_path):
    path = tmp_path / "unclosed.flac"
    with soundfile.SoundFile(tmp_path / "open.flac", "w", 48_000, 1) as file:
        file.write(np.tile(STEREO_NOISE[:, 0], 5))
        path.write_bytes((tmp_path / "open.flac").read_bytes()[:-100])
    assert 85_000 < len(read_all_samples(path)) == open_audio(path).sample_count


@pytest.mark.parametrize("stated_count", [0, 4096, 240_000, 480_001, 960_000])
@pytest.mark.parametrize("tag", [b"", ID3V2_TAG], ids=["untagged", "tagged"])
def test_flac_has_its_real_length_despite_its_header(tmp_path, stated_count, tag):
    path = tmp_path / "a.flac"
    data = write_test_signal(path)
    expected = read_all_samples(path)
    data[FLAC_LENGTH_FIELD] = stated_count.to_bytes(4)
    path.write_bytes(tag + data)
    audio = open_audio(path)
    assert audio.sample_count == 480_000
    assert bool(audio.length_warning) == (stated_count == 960_000)
    np.testing.assert_array_equal(read_all_samples(path), expected)
    np.testing.assert_array_equal(next(audio.read_blocks(1, start_s=9)), expected[-48_000:])


def test_recovers_second_channel_of_24_bit_flac_exactly(tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, STEREO_NOISE, 48_000, "PCM_24")
    expected = read_all_samples(path, channel=2)
    data = bytearray(path.read_bytes())
    data[FLAC_LENGTH_FIELD] = bytes(4)
    path.write_bytes(data)
    np.testing.assert_array_equal(read_all_samples(path, channel=2), expected)


@pytest.mark.parametrize("junk_bytes", [0, 300_000])
def test_truncated_flac_yields_its_audio_and_then_raises(tmp_path, junk_bytes):
    path = tmp_path / "a.flac"
    data = write_test_signal(path)
    path.write_bytes(data[: len(data) * 2 // 3] + np.random.default_rng(0).bytes(junk_bytes))
    audio, blocks = open_audio(path), []
    with pytest.raises(ArudError, match="breaks off part-way"):
        blocks.extend(audio.read_blocks())
    assert 200_000 < sum(map(len, blocks)) == audio.sample_count < 330_000


def test_corruption_within_unclosed_flac_raises(tmp_path):
    path = tmp_path / "a.flac"
    data = write_test_signal(path)
    data[FLAC_LENGTH_FIELD] = bytes(4)
    middle = len(data) // 2
    data[middle : middle + 500] = bytes(500)
    path.write_bytes(data)
    with pytest.raises(ArudError, match="breaks off part-way"):
        read_all_samples(path)


def test_rejects_flac_with_only_a_header(tmp_path):
    path = tmp_path / "a.flac"
    path.write_bytes(write_test_signal(path)[:90])
    with pytest.raises(ArudError, match="it has a header, and nothing after it"):
        open_audio(path)


@pytest.mark.parametrize("rate_hz", [22_050, 48_000])
@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
@pytest.mark.parametrize("damage", ["none", "no index", "split", "joined", "cut"])
def test_mp3_has_its_real_length(tmp_path, rate_hz, mode, damage):
    path = tmp_path / "a.mp3"
    data = write_mp3(path, rate_hz, mode)
    content, min_count, max_count = {
        "none": (data, 480_000, 480_000),
        "no index": (remove_mp3_index(data), 480_000, 483_000),
        "split": (remove_mp3_index(data)[99:], 478_000, 483_000),
        "joined": (data + ID3V1_TAG + data, 960_000, 966_000),
        "cut": (data[: len(data) // 2], 150_000, 245_000),
    }[damage]
    path.write_bytes(content)
    audio = open_audio(path)
    assert min_count <= audio.sample_count <= max_count
    assert len(read_all_samples(path)) == pytest.approx(audio.sample_count, abs=1200)
    assert bool(audio.length_warning) == (damage == "cut")


@pytest.mark.parametrize("damage", ["no index", "joined"])
def test_recovered_mp3_matches_libsndfile(tmp_path, damage):
    path = tmp_path / os.fsdecode(b"caf\xe9.mp3")
    data = write_mp3(path)
    expected = read_all_samples(path)
    content, delay = {
        "no index": (remove_mp3_index(data), ENCODER_DELAY_SAMPLES),
        "joined": (data + data, 0),
    }[damage]
    path.write_bytes(content)
    audio = pickle.loads(pickle.dumps(open_audio(path)))  # as it is sent to a worker process

    # Stored fingerprints are checksums of the first 8 s, so those must be identical.
    opening = next(audio.read_blocks(8))[delay:]
    np.testing.assert_array_equal(opening, expected[: len(opening)])
    np.testing.assert_allclose(read_all_samples(path)[delay:][:480_000], expected, atol=1e-5)
    after_seek = next(audio.read_blocks(0.5, start_s=9.25))
    np.testing.assert_allclose(after_seek, expected[444_000 - delay :][:24_000], atol=1e-5)


def test_joined_ogg_raises_instead_of_losing_audio(tmp_path):
    for name in ("a.ogg", "b.ogg"):  # each gets its own serial number
        soundfile.write(tmp_path / name, np.tile(STEREO_NOISE[:, 0], 4), 48_000)
    path = tmp_path / "joined.ogg"
    path.write_bytes((tmp_path / "a.ogg").read_bytes() + (tmp_path / "b.ogg").read_bytes())
    with pytest.raises(ArudError, match="another recording is joined on"):
        read_all_samples(path)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".ogg"])
def test_corrupt_file_is_read_or_raises_arud_error(tmp_path, suffix):
    rng, path = np.random.default_rng(2), tmp_path / f"a{suffix}"
    soundfile.write(path, STEREO_NOISE[:9000, 0], 48_000)
    intact, outcomes = path.read_bytes(), set()
    for _ in range(150):
        data = np.frombuffer(intact, np.uint8).copy()
        data[rng.integers(-30, 120, 2)] = rng.choice([0, 255, rng.integers(256)])
        path.write_bytes(data[: rng.choice([len(data), rng.integers(len(data)), 40])].tobytes())
        try:
            assert len(read_all_samples(path)) < 20_000
            outcomes.add("read")
        except ArudError as error:
            assert str(error).startswith(str(path))
            outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}
