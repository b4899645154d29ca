"""Recording effort: intervals of time that were analysed, and gaps with their reasons."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from arud.domain.sensitivity import LevelMeasurement

# The reasons for a gap. These values are stored and sent.
OFF_SCHEDULE = "off schedule"
NO_MICROPHONE = "no microphone"
DEAD_SIGNAL = "dead signal"
OVERRUN = "overrun"
POWERED_OFF = "powered off"
TEST = "test"  # the gap that `arud test` leaves in the live count
CLOCK_UNKNOWN = "clock unknown"  # the unit ran, but its records have no timestamps in this hour
OTHER_JOURNAL = "other journal"

Tags = tuple[str, ...]
_MIN_PERSISTENT_FRACTION = 0.25


@dataclass(frozen=True)
class Span:
    """An interval of analysed audio, or a gap.

    Attributes:
        start_s: The start, on the clock of the journal or recording that contains the span.
        duration_s: The length.
        gap: The reason why no audio was analysed, or None if it was.
        faults: The signal faults that were detected.
        power: The mean square of the samples.
        window_tags: The tags of each window that the tagger classified.
        floor_dbfs: The noise floor in the low band and in the high band.
        measurements: What the probes measured in the span, or shortly before it.
        dropout_s: How much of a span that is not a gap was lost in short dropouts.
    """

    start_s: float
    duration_s: float
    gap: str | None = None
    faults: tuple[str, ...] = ()
    power: float = 0.0
    window_tags: tuple[Tags, ...] = ()
    floor_dbfs: tuple[float, float] | None = None
    measurements: tuple[LevelMeasurement, ...] = ()
    dropout_s: float = 0.0

    @property
    def end_s(self) -> float:
        """The end, on the same clock as `start_s`."""
        return self.start_s + self.duration_s

    @property
    def listened_s(self) -> float:
        """The time in which there was audio."""
        return 0 if self.gap else self.duration_s - self.dropout_s

    @property
    def dropout_fraction(self) -> float:
        """The fraction of the span that was lost in dropouts."""
        return self.dropout_s / self.duration_s if self.dropout_s else 0


def get_persistent_tags(window_tags: Sequence[Tags]) -> list[str]:
    """Return the sorted tags that occur in at least a quarter of the windows."""
    counts = Counter(tag for tags in window_tags for tag in tags)
    min_count = _MIN_PERSISTENT_FRACTION * len(window_tags)
    return sorted(tag for tag, count in counts.items() if count >= min_count)


def power_to_dbfs(power: float) -> float | None:
    """Convert a mean square to decibels relative to full scale. Return None for silence."""
    if power > 0:
        return round(10 * math.log10(power), 1)
    return None
