"""Detects saturation at any level, from the shape of the waveform's top and bottom.

The level itself says nothing, since a preamplifier can saturate below the converter's full scale,
and a float file can exceed it.
"""

import numpy as np

from arud.arrays import Samples
from arud.audio.silence import compute_median, subsample_block

_FULL_SCALE = 0.99
_MIN_CLIPPED_FRACTION = 0.001
# How many times as many samples are at a limit as just inside it. A sine stays under 2.5.
_MIN_ACCUMULATION = 3
# Noise or a codec after the preamplifier blurs the limit by these fractions of its amplitude.
_BLUR_FRACTIONS = (0.01, 0.05)
_MIN_BLURRED_FRACTION = 0.02
# A soft or drifting limit is tested for if a fifth of the samples are over half of the peak.
_SHOULDER_FRACTION = 0.2
_MAX_SATURATED_GAIN = 0.25
_MIN_SUBSAMPLE_SIZE = 200

_TEST_INTERVAL_BLOCKS = 5
_ALERT_BLOCKS = 60  # after clipping, every block is tested for this long
_MAX_POWER_RISE = 1.5


class ClippingDetector:
    """Detects clipping in one stream.

    To save time, most blocks are skipped if they are no louder than the last one that was intact.
    """

    def __init__(self) -> None:
        self._intact_power = 0.0
        self._blocks_until_test = 0
        self._blocks_since_clipping = _ALERT_BLOCKS

    def detect_clipping(self, samples: Samples, power: float, is_hum: bool) -> bool:
        """Return whether the next block is clipped on either side.

        Args:
            samples: The block.
            power: Its mean square.
            is_hum: Whether it is mains hum, whose harmonics can flatten its peaks.
        """
        self._blocks_until_test -= 1
        self._blocks_since_clipping += 1
        is_loud = power > _MIN_CLIPPED_FRACTION * _FULL_SCALE**2
        reaches_full_scale = is_loud and max(samples.max(), -samples.min()) > _FULL_SCALE
        is_due = self._blocks_until_test <= 0 or self._blocks_since_clipping < _ALERT_BLOCKS
        if not (is_due or reaches_full_scale or power > _MAX_POWER_RISE * self._intact_power):
            return False
        self._blocks_until_test = _TEST_INTERVAL_BLOCKS
        if _is_clipped(samples, bool(reaches_full_scale), is_hum):
            self._blocks_since_clipping = 0
            return True
        self._intact_power = power
        return False


def _is_clipped(samples: Samples, reaches_full_scale: bool, is_hum: bool) -> bool:
    """A sorted subsample rules out most blocks, though it can miss brief clipping."""
    subsample = subsample_block(samples)
    size = len(subsample)
    if size < _MIN_SUBSAMPLE_SIZE:
        return False
    ordered = np.sort(subsample)
    median = ordered.item(size // 2)
    for sign, tail in ((1, ordered[::-1]), (-1, ordered)):
        peak = tail.item(0)
        if (reaches_full_scale or peak == tail.item(2)) and _has_exact_limit(sign * samples):
            return True
        amplitude = abs(peak - median)
        tail_width = abs(peak - tail.item(int(_MIN_BLURRED_FRACTION * size)))
        is_tail_narrow = tail_width < _BLUR_FRACTIONS[-1] * amplitude and not is_hum
        if is_tail_narrow and _has_blurred_limit(sign * (samples - median)):
            return True
        has_shoulder = abs(peak - tail.item(int(_SHOULDER_FRACTION * size))) < amplitude / 2
        if has_shoulder and _has_gain_loss(samples, median, peak):
            return True
    return False


def _has_exact_limit(samples: Samples) -> bool:
    limit = float(samples.max())
    is_inside = samples < limit
    limit_count = len(samples) - int(np.count_nonzero(is_inside))
    # A limit of zero is a dropout in a signal with a DC offset.
    if not limit or not _MIN_CLIPPED_FRACTION < limit_count / len(samples) < 1:
        return False
    return _is_accumulation(limit_count, samples[is_inside], limit, width=0)


def _has_blurred_limit(deviations: Samples) -> bool:
    """Test the positive side of `deviations` from the median."""
    peak = float(deviations.max())
    for blur in _BLUR_FRACTIONS:
        is_inside = deviations < (1 - blur) * peak
        limit_count = len(deviations) - int(np.count_nonzero(is_inside))
        if limit_count > _MIN_BLURRED_FRACTION * len(deviations) and _is_accumulation(
            limit_count, deviations[is_inside], peak, width=3 * blur * peak
        ):
            return True
    return False


def _is_accumulation(limit_count: int, inside: Samples, limit: float, width: float) -> bool:
    """Compare the samples at `limit` with those within `width`, or one quantization step, of it."""
    nearest = float(inside.max())
    near_count = np.count_nonzero(inside >= nearest - max(width, limit - nearest))
    return bool(limit_count > _MIN_ACCUMULATION * near_count)


def _has_gain_loss(samples: Samples, median: float, peak: float) -> bool:
    """Return whether high frequencies fade near `peak`, as they do in a saturated amplifier."""
    before, centres, after = (
        subsample_block(samples[start:][: len(samples) - 2]) for start in range(3)
    )
    curvatures = np.abs(before - 2 * centres + after)
    heights = (centres - median) / (peak - median)
    outer, inner = curvatures[heights > 0.6], curvatures[np.abs(heights) < 0.4]
    if min(len(outer), len(inner)) < _MIN_BLURRED_FRACTION * len(centres):
        return False
    # No curvature at all is a held value, or an exact limit.
    return 0 < compute_median(outer) < _MAX_SATURATED_GAIN * compute_median(inner)
