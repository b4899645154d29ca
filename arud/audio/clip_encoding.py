"""Encodes clips for storage and upload, as FLAC without the bits that contain only noise.

FLAC does not store low-order bits that are zero in every sample. Quantizing those bits away adds
white noise, which is kept below the clip's own noise at every frequency of a call. Unlike a
perceptual codec, this preserves the shape of a faint call, and it is fast.
"""

import errno
import os
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np
import soundfile
import soxr

from arud.arrays import Samples
from arud.audio.reader import open_audio

CLIP_RATE_HZ = 24_000  # the detector's rate
QUANTIZATION_MARGIN_DB = 12.0  # below the clip's noise; the actual margin is up to 6 dB more
_INT16_SCALE = 32_768
_FRAME_SIZE = 64
_FRAME_STRIDE = 3  # only every third frame is analysed
_WINDOW = np.hanning(_FRAME_SIZE).astype(np.float32)
_CALL_BINS = slice(1500 * _FRAME_SIZE // CLIP_RATE_HZ, 10_000 * _FRAME_SIZE // CLIP_RATE_HZ + 1)
_NOISE_QUANTILE = 0.3  # this fraction of each bin's frames is assumed to contain only noise


def encode_clip(samples: Samples, rate_hz: int, comment: str = "") -> bytes:
    """Resample to `CLIP_RATE_HZ`, quantize, and return a FLAC file with `comment` as its tag."""
    samples = np.nan_to_num(samples, posinf=0, neginf=0).clip(-1, 1)
    if rate_hz != CLIP_RATE_HZ:
        samples = soxr.resample(samples, rate_hz, CLIP_RATE_HZ)
    levels = _INT16_SCALE * samples
    return _write_flac(levels, _choose_quantization_step(levels), comment)


def encode_clip_file(path: Path) -> bytes:
    """Apply `encode_clip` to a clip in any format, without quantizing it a second time.

    Raises:
        ArudError: If the file cannot be decoded, as after a power cut.
    """
    audio = open_audio(path)
    samples = np.concatenate([np.zeros(0, np.float32), *audio.read_blocks()])
    levels = _INT16_SCALE * samples
    is_quantized = audio.rate_hz == CLIP_RATE_HZ and not (levels % 2).any()
    if is_quantized:
        return _write_flac(levels, step=1)
    return encode_clip(samples, audio.rate_hz)


def _write_flac(levels: Samples, step: int, comment: str = "") -> bytes:
    """Round 16-bit `levels` to multiples of `step`, and return them as a FLAC file."""
    quantized = (np.rint(levels / step) * step).clip(-_INT16_SCALE, _INT16_SCALE - step)
    # soundfile writes to memory through callbacks, which the hardened service forbids.
    with TemporaryFile(buffering=0) as file:
        try:
            with soundfile.SoundFile(
                file.fileno(), "w", CLIP_RATE_HZ, 1, "PCM_16", format="FLAC", closefd=False
            ) as flac:
                if comment:
                    flac.comment = comment
                flac.write(quantized.astype(np.int16))
        except soundfile.LibsndfileError as error:
            message = f"cannot write a temporary file in {gettempdir()}"
            raise OSError(errno.EIO, message) from error
        # libsndfile ignores a full disk while it writes the last frame. One more byte detects it.
        size = file.seek(0, os.SEEK_END)
        file.write(b"\0")
        file.seek(0)
        return file.read(size)


def _choose_quantization_step(levels: Samples) -> int:
    """Return the largest power of two whose rounding noise stays within the margin."""
    frame_count = len(levels) // _FRAME_SIZE
    frames = levels[: frame_count * _FRAME_SIZE].reshape(-1, _FRAME_SIZE)[::_FRAME_STRIDE]
    if not len(frames):
        return 1
    power = np.abs(np.fft.rfft(frames * _WINDOW)[:, _CALL_BINS]) ** 2
    quietest_power = np.sort(power.T)[:, int(_NOISE_QUANTILE * len(power))].min()
    # The power of noise in one bin is exponentially distributed.
    noise_power = quietest_power / -np.log(1 - _NOISE_QUANTILE) / (_WINDOW**2).sum()
    # Rounding to a step adds noise whose power is a twelfth of the step's square.
    max_step = np.sqrt(12 * noise_power) * 10 ** (-QUANTIZATION_MARGIN_DB / 20)
    return 2 ** int(np.log2(max(1, max_step)))
