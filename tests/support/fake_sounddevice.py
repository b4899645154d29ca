"""Replaces `sounddevice` in the capture process, for behaviour that a null sink cannot produce.

It has one card, which supports only stereo at 44.1 kHz, and whose channel 1 is silent. The third
block overflows, and the overflow is reported with the fourth, as PortAudio reports it.
"""

import time
from types import SimpleNamespace

import numpy as np

OVERFLOWING_BLOCK_NUMBER = 3

default = SimpleNamespace(device=[0, 0])


class PortAudioError(Exception):
    """The card does not support the requested format."""


def query_devices():
    """Return the only card."""
    name = "Stereo Only: USB Audio (hw:3,0)"
    return [{"index": 0, "name": name, "max_input_channels": 2, "default_samplerate": 44_100.0}]


def check_input_settings(device, channels, dtype, extra_settings, samplerate):
    """Raise PortAudioError unless the format is stereo at 44.1 kHz."""
    if (channels, samplerate) != (2, 44_100):
        raise PortAudioError("Invalid sample rate")


class RawInputStream:
    """Delivers one block of noise each second, in real time."""

    read_available = 0

    def __init__(self, samplerate, blocksize, device, channels, dtype):
        check_input_settings(device, channels, dtype, None, samplerate)
        self._block_number = 0
        self._due_s = time.monotonic()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        pass

    def read(self, frames):
        """Return interleaved samples, and whether the previous block overflowed."""
        self._block_number += 1
        self._due_s += 1.7 if self._block_number == OVERFLOWING_BLOCK_NUMBER else 1
        time.sleep(max(0, self._due_s - time.monotonic()))
        samples = np.random.default_rng(self._block_number).normal(0, [0, 0.01], (frames, 2))
        has_overflowed = self._block_number == OVERFLOWING_BLOCK_NUMBER + 1
        return samples.astype(np.float32).tobytes(), has_overflowed
