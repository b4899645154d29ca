"""The interface between a unit and its audio source. All times are on the monotonic clock."""

from dataclasses import dataclass
from typing import Protocol

from arud.arrays import Samples

# Shorter blocks cost several times as much CPU, and detection advances by the second in any case.
BLOCK_DURATION_S = 1


@dataclass(frozen=True)
class AudioBlock:
    """A block of samples from a source.

    Attributes:
        samples: One channel.
        rate_hz: The sample rate.
        end_s: The time of the end of the block.
        is_contiguous: Whether no sample is missing since the previous block.
        gap_reason: The reason for any gap before this block. None means the last reason given.
    """

    samples: Samples
    rate_hz: int
    end_s: float
    is_contiguous: bool
    gap_reason: str | None = None

    @property
    def duration_s(self) -> float:
        """The length of the block."""
        return len(self.samples) / self.rate_hz


@dataclass(frozen=True)
class AudioGap:
    """Reports that there was no audio until `end_s`. `reason` is from `arud.domain.effort`."""

    reason: str
    end_s: float


class AudioSource(Protocol):
    """A microphone, or a replacement for one.

    Attributes:
        name: The name of the input device that was last opened.
        problem: A description of what is currently wrong with the input.
        drift_ppm: How much faster the sample clock runs than the system clock.
        is_finished: Whether a finite source has ended.
    """

    name: str | None
    problem: str | None
    drift_ppm: float | None
    is_finished: bool

    def read(self, is_enabled: bool, /) -> AudioBlock | AudioGap | None:
        """Return the next block or gap, or None if there is neither after about a second.

        While `is_enabled` is false, the source returns gaps with the reason `OFF_SCHEDULE`.
        """

    def close(self) -> None:
        """Release the input device. A later `read` opens it again."""
