"""The synthetic calls that probe a detector, as mel energy."""

from functools import cache
from typing import NamedTuple

import numpy as np

from arud.arrays import Frames
from arud.domain.sensitivity import PITCHES_HZ
from arud.features.mel import MelSpectrogram
from arud.features.settings import MelSettings

_DURATION_S = 0.4  # of the energy, with the call at its centre


class _Contour(NamedTuple):
    duration_s: float
    rise_hz: float  # from its start to its end
    arch_hz: float = 0  # of its middle above its ends
    vibrato_hz: float = 0
    vibrato_rate_hz: float = 110


_RISING_THRUSH = _Contour(duration_s=0.22, rise_hz=400, arch_hz=100)
_ARCHED_THRUSH = _Contour(duration_s=0.24, rise_hz=-400, arch_hz=450)
_ZIGZAG = _Contour(duration_s=0.07, rise_hz=0, vibrato_hz=450, vibrato_rate_hz=70)
_RISING_BUZZ = _Contour(duration_s=0.08, rise_hz=1000, vibrato_hz=300)
_DOWNSWEEP = _Contour(duration_s=0.1, rise_hz=-1200, arch_hz=-300, vibrato_hz=150)
# One for each of `PITCHES_HZ`, of a kind that birds make at that pitch.
_CONTOURS = (
    *(_RISING_THRUSH, _RISING_THRUSH, _ARCHED_THRUSH, _ARCHED_THRUSH),
    *(_ZIGZAG, _RISING_BUZZ, _DOWNSWEEP, _ZIGZAG),
)


@cache
def synthesize_probe_energy(mel: MelSettings, stride_frames: int, pitch_index: int) -> Frames:
    """Return the mel energy of a call, for a whole number of strides and at an arbitrary level.

    Args:
        mel: The detector's settings.
        stride_frames: The frames between the detector's scores.
        pitch_index: The index of the call's mean pitch in `PITCHES_HZ`.
    """
    contour = _CONTOURS[pitch_index]
    frame_count = round(_DURATION_S * mel.frames_per_s / stride_frames) * stride_frames
    sample_count = mel.count_samples(frame_count)
    times_s = (np.arange(sample_count) - sample_count / 2) / mel.rate_hz
    positions = np.clip(times_s / contour.duration_s, -0.5, 0.5)
    freqs_hz = PITCHES_HZ[pitch_index] + contour.rise_hz * positions
    freqs_hz += contour.arch_hz * (1 / 3 - 4 * positions**2)
    freqs_hz += contour.vibrato_hz * np.sin(2 * np.pi * contour.vibrato_rate_hz * times_s)
    samples = np.cos(np.pi * positions) * np.sin(2 * np.pi * np.cumsum(freqs_hz) / mel.rate_hz)
    return MelSpectrogram(mel).compute_energy(samples.astype(np.float32))
