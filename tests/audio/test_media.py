"""Reading AAC and the other formats that only FFmpeg decodes."""

from datetime import UTC, datetime

import av
import numpy as np
import pytest

from arud.audio.discovery import find_audio_files
from arud.audio.reader import open_audio
from arud.errors import ArudError
from tests.support.audio_files import read_all_samples

RATE_HZ = 48_000
DURATION_S = 4
TIMES_S = np.arange(DURATION_S * RATE_HZ) / RATE_HZ
# The amplitude rises with time, so a block's level shows where it was read from.
TONE = (np.sin(2 * np.pi * 3000 * TIMES_S) * TIMES_S / 10).astype(np.float32)
CREATION_TAGS = {"creation_time": "2025-09-21T03:00:04Z", "location": "+42.4800-076.4500/"}


def write_media(path, codec="aac", tags=None, **options):
    with av.open(path, "w", options=options) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, RATE_HZ, layout="mono", bit_rate=96_000)
        frame = av.AudioFrame.from_ndarray(TONE[None], "flt", "mono")
        frame.rate, frame.pts = RATE_HZ, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.m4a", "aac"),
        ("a.m4a", "alac"),
        ("a.aac", "aac"),
        ("a.3gp", "aac"),
        ("a.mp4", "aac"),
        ("a.wma", "wmav2"),
        ("a.webm", "libopus"),
        ("a.wv", "wavpack"),
    ],
)
def test_discovers_reads_and_seeks(tmp_path, name, codec):
    write_media(tmp_path / name, codec)
    [path] = find_audio_files([tmp_path])
    audio = open_audio(path)
    assert audio.rate_hz == RATE_HZ
    assert audio.duration_s == pytest.approx(DURATION_S, abs=0.1)
    assert len(read_all_samples(path)) == pytest.approx(len(TONE), abs=0.1 * RATE_HZ)
    for start_s in (0.5, 3):
        block = next(audio.read_blocks(0.2, start_s))
        assert block.std() * 2**0.5 * 10 == pytest.approx(start_s + 0.1, abs=0.08)


def test_m4a_is_sample_aligned(tmp_path):
    samples = read_all_samples(write_media(tmp_path / "a.m4a"))
    assert len(samples) == len(TONE)
    assert (samples - TONE).std() < TONE.std() / 30


@pytest.mark.parametrize(
    ("name", "tags", "expected_start"),
    [
        ("memo.m4a", {}, datetime(2025, 9, 21, 3, 0, 4, tzinfo=UTC)),
        ("memo.m4a", {"com.android.version": "14"}, datetime(2025, 9, 21, 3, tzinfo=UTC)),
        ("20250920_220000.m4a", {}, datetime(2025, 9, 20, 22)),
    ],
)
def test_reads_start_and_position(tmp_path, name, tags, expected_start):
    path = write_media(tmp_path / name, tags=CREATION_TAGS | tags, movflags="use_metadata_tags")
    metadata = open_audio(path).metadata
    assert metadata.start == expected_start
    assert metadata.coordinates == (42.48, -76.45)


def test_corrupt_packets_do_not_shift_later_audio(tmp_path):
    path = write_media(tmp_path / "a.m4a")
    data = bytearray(path.read_bytes())
    data[len(data) // 4 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 4)
    path.write_bytes(data)
    samples = read_all_samples(path)
    assert len(samples) == len(TONE)
    assert (samples - TONE)[-RATE_HZ:].std() < TONE.std() / 10


def test_cut_m4a_is_read_up_to_the_cut(tmp_path):
    path = write_media(tmp_path / "a.m4a", movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    blocks = open_audio(path).read_blocks(1)
    assert len(next(blocks)) == RATE_HZ
    with pytest.raises(ArudError, match="breaks off part-way"):
        list(blocks)
