"""Finds the channel of a file that has the microphone.

An input with nothing connected is seldom silent: it has the steady hiss of its preamplifier, and
perhaps hum or crosstalk. So each channel is compared with the others.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from arud.arrays import Array, zero_invalid_samples
from arud.audio.decoders import DecodeError, Decoder, to_float_samples
from arud.audio.health import SignalHealthMonitor
from arud.audio.silence import compute_band_powers, is_white

_EXCERPT_COUNT = 8  # of one second each, spread over the file
_FRAMES_PER_S = 5
# These are ratios of powers.
_MIN_VARIATION = 4  # of a band's loudest frame to its median; steady noise stays under 2.5
_MAX_LEVEL_RATIO = 10  # between two microphones that record a steady background
_MAX_CROSSTALK_RATIO = 100


class _ChannelProfile(NamedTuple):
    is_dead: bool
    is_steady: bool
    is_white: bool
    background_power: float


def find_live_channel(path: Path, decoder: Decoder) -> int:
    """Return the first channel that has a microphone, counting from 1; or 1 if none has."""
    if decoder.channel_count == 1:
        return 1
    excerpts = _read_excerpts(path, decoder)
    first_excerpt = next(excerpts, None)
    if first_excerpt is None or _is_first_channel_live(_measure_channels([first_excerpt])):
        return 1
    profiles = _measure_channels([first_excerpt, *excerpts])
    for channel, profile in enumerate(profiles, 1):
        if not any(_is_unconnected(profile, other) for other in profiles):
            return channel
    return 1


def _read_excerpts(path: Path, decoder: Decoder) -> Iterator[Array]:
    """Yield whole seconds of shape (rate_hz, channel_count). The analysis reports any damage."""
    second_count = decoder.frame_count // decoder.rate_hz
    starts_s = {
        int((index + 0.5) / _EXCERPT_COUNT * second_count) for index in range(_EXCERPT_COUNT)
    }
    with suppress(DecodeError, OSError):
        for start_s in sorted(starts_s):
            start_frame = start_s * decoder.rate_hz
            blocks = decoder.read_blocks(path, start_frame, decoder.rate_hz)
            block = next(blocks, None)
            if block is not None and len(block) == decoder.rate_hz:
                yield zero_invalid_samples(to_float_samples(block))


def _is_first_channel_live(profiles: list[_ChannelProfile]) -> bool:
    """Settle the usual case from one excerpt, which saves reading the others."""
    first = profiles[0]
    max_power = max(profile.background_power for profile in profiles)
    is_faint = max_power > _MAX_LEVEL_RATIO * first.background_power
    return not (first.is_dead or first.is_white or is_faint)


def _measure_channels(excerpts: list[Array]) -> list[_ChannelProfile]:
    return [_measure_channel(seconds) for seconds in np.stack(excerpts).transpose(2, 0, 1)]


def _measure_channel(seconds: Array) -> _ChannelProfile:
    """Describe the excerpts of one channel, of shape (excerpt_count, rate_hz)."""
    rate_hz = seconds.shape[1]
    seconds = np.ascontiguousarray(seconds)
    monitor = SignalHealthMonitor(rate_hz)
    frame_size = rate_hz // _FRAMES_PER_S
    frames = seconds[:, : frame_size * _FRAMES_PER_S].reshape(-1, frame_size)
    powers = compute_band_powers(frames, rate_hz)
    background = np.median(powers, axis=0)
    return _ChannelProfile(
        is_dead=all(monitor.assess_block(second).is_dead for second in seconds),
        is_steady=bool(np.all(powers <= _MIN_VARIATION * background)),
        is_white=is_white(background),
        background_power=float(np.median(background)),
    )


def _is_unconnected(channel: _ChannelProfile, other: _ChannelProfile) -> bool:
    """Return whether `other` has ambient sound that `channel` lacks."""
    if other.is_dead or channel.is_dead:
        return not other.is_dead
    if other.is_steady and other.is_white:
        return False
    if channel.is_steady and channel.is_white and not other.is_steady:
        return True
    if channel.is_steady or (channel.is_white and not other.is_steady):
        return other.background_power > _MAX_LEVEL_RATIO * channel.background_power
    is_much_louder = other.background_power > _MAX_CROSSTALK_RATIO * channel.background_power
    return is_much_louder and not other.is_steady
