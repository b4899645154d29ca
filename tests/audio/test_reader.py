"""Reading WAV files, finding audio files, and the errors for files that cannot be read."""

import os
import struct

import numpy as np
import pytest
import soundfile

from arud.audio.discovery import find_audio_files
from arud.audio.reader import open_audio
from arud.errors import ArudError
from arud.formats.guano import encode_guano_wav
from tests.support.audio_files import STEREO_NOISE, read_all_samples, write_test_signal

MONO_NOISE = STEREO_NOISE[:, 0]


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("stated_bytes", [0, 4800, 0x7FFF_FFF0, 0xFFFF_FFFF])
def test_reads_unclosed_wav_to_its_end(tmp_path, subtype, container, stated_bytes):
    path = tmp_path / "unclosed.wav"
    soundfile.write(path, STEREO_NOISE, 48_000, subtype, format=container)
    data = bytearray(path.read_bytes()[:-1])  # it ends within a sample
    size_offset = data.index(b"ds64") + 16 if container == "RF64" else data.index(b"data") + 4
    data[size_offset : size_offset + 4] = struct.pack("<I", stated_bytes)
    data[4:8] = bytes(4)
    path.write_bytes(data)
    np.testing.assert_allclose(read_all_samples(path, channel=2), STEREO_NOISE[:-1, 1], atol=1e-4)


@pytest.mark.parametrize("sample_count", [len(MONO_NOISE), 0])
def test_does_not_read_trailing_metadata_as_audio(tmp_path, sample_count):
    path = tmp_path / "a.wav"
    wav = encode_guano_wav(MONO_NOISE[:sample_count], 48_000, {"Note": "x" * 5000})
    path.write_bytes(wav + b"TAG" + bytes(125))
    assert len(read_all_samples(path)) == sample_count


@pytest.mark.parametrize("stated_bytes", [0, 4800, 50_000])
def test_finds_metadata_after_audio_of_wrong_length(tmp_path, stated_bytes):
    data = bytearray(encode_guano_wav(MONO_NOISE, 48_000, {"Serial": "S4A01"}))
    data[40:44] = struct.pack("<I", stated_bytes)
    (tmp_path / "a.wav").write_bytes(data)
    audio = open_audio(tmp_path / "a.wav")
    assert audio.sample_count == len(MONO_NOISE)
    assert audio.metadata.serial == "S4A01"


@pytest.mark.slow
def test_corrupt_wav_header_is_read_or_raises_arud_error(tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "a.wav"
    intact = encode_guano_wav(MONO_NOISE[:400], 48_000, {"Timestamp": "2026-09-21T03:00:00Z"})
    outcomes = set()
    for _ in range(400):
        data = np.frombuffer(intact, np.uint8).copy()
        data[rng.integers(-60, 48, 3)] = rng.choice([0, 1, 255, rng.integers(256)])
        path.write_bytes(data[: rng.choice([len(data), rng.integers(len(data))])].tobytes())
        try:
            assert open_audio(path).metadata.series
            assert len(read_all_samples(path)) <= len(data)
            outcomes.add("read")
        except ArudError as error:
            assert str(error).startswith(str(path))
            outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mp3", b"\xff\xf1\x50\x40" + bytes(900), "header is damaged or missing"),
        ("a.mp3", b"ID3\4\0\0\0\0\0\0\xff\xf1" + bytes(900), "header is damaged or missing"),
        ("a.wav", b"\0\0\0\x20ftypM4A " + bytes(900), "header is damaged or missing"),
        ("a.mp3", b"notes from the field", "cannot be read as audio: Format not recognised"),
        ("a.wac", b"WAac" + bytes(900), "Kaleidoscope"),
        ("a.wav", bytes(131_072), "begins with zeros"),
    ],
    ids=["aac", "tagged-aac", "m4a", "text", "wac", "zeros"],
)
def test_error_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    [path] = find_audio_files([tmp_path])
    with pytest.raises(ArudError, match=message):
        open_audio(path)


def test_discovery_skips_hidden_and_system_files(tmp_path):
    expected_names = ["a/b/ÉTÉ.WAV", os.fsdecode(b"caf\xe9.flac")]
    skipped_names = ["CONFIG.TXT", "._a.wav", ".Trashes/b.wav", "$RECYCLE.BIN/c.wav"]
    for name in expected_names + skipped_names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encode_guano_wav(MONO_NOISE, 48_000, {}))
    (tmp_path / "a/loop").symlink_to(tmp_path)
    paths = list(find_audio_files([tmp_path]))
    assert paths == [tmp_path / name for name in expected_names]
    assert len(read_all_samples(paths[1])) == len(MONO_NOISE)


def test_discovery_recognizes_audio_by_content(tmp_path):
    formats = {"REC [1.234 5.678]": "MP3", "data": "FLAC", "x.wav.part": "WAV"}
    for name, format_name in formats.items():
        write_test_signal(tmp_path / name, format=format_name)
    (tmp_path / "README").write_text("Marsh, 2023")
    paths = list(find_audio_files([tmp_path]))
    assert [path.name for path in paths] == list(formats)
    assert [len(read_all_samples(path)) for path in paths] == [480_000] * 3


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("self.wav", "self.wav", "leads back to itself"),
        ("disk", "unplugged", "link to unplugged, which is not there"),
    ],
)
def test_broken_link_is_discovered_and_reported(tmp_path, name, target, message):
    (tmp_path / name).symlink_to(target)
    [path] = find_audio_files([tmp_path])
    with pytest.raises(ArudError, match=message):
        open_audio(path)
