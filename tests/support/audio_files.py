"""Writes and reads small audio files for the tests of the reader."""

import io
from functools import cache

import numpy as np
import soundfile

from arud.audio.reader import open_audio

STEREO_NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (20_000, 2))


def read_all_samples(path, channel=1):
    """Return one whole channel of a file, read in short blocks."""
    return np.concatenate([[], *open_audio(path, channel).read_blocks(0.1)])


def write_test_signal(path, rate_hz=48_000, **options):
    """Write 480,000 samples with soundfile's `options`, and return the file's content.

    The signal starts with loud noise, so that a variable bit rate starts high.
    """
    options.setdefault("format", path.suffix[1:])
    content = _encode_test_signal(rate_hz, **options)
    path.write_bytes(content)
    return bytearray(content)


@cache
def _encode_test_signal(rate_hz, **options):
    signal = np.sin(np.arange(480_000) / 3) / 20
    signal[: len(STEREO_NOISE)] = STEREO_NOISE[:, 0]
    buffer = io.BytesIO()
    soundfile.write(buffer, signal, rate_hz, **options)
    return buffer.getvalue()
