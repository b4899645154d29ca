"""Detected and annotated calls, and the rule that decides which detections are counted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from arud.domain.bands import BANDS, Band
from arud.domain.taxonomy import get_taxon_names

# Peaks are stored down to the first step, and digests count them at every step, so that they can
# be recounted with another threshold.
CONFIDENCE_STEPS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
MIN_STORED_CONFIDENCE = CONFIDENCE_STEPS[0]
_MIN_RANGE_END_HZ = 1000  # a range that ends lower was probably typed in kHz

# "weak" is below the threshold, and "ignored" is within a range of `ignore_hz`.
PeakStatus = Literal["counted", "weak", "ignored"]


def logit_to_confidence(logit: float) -> float:
    """Return the logistic function of `logit`, in a form that cannot overflow."""
    return 0.5 + 0.5 * math.tanh(logit / 2)


def confidence_to_logit(confidence: float) -> float:
    """Return the inverse of `logit_to_confidence`, which is infinite at 0 and 1."""
    if 0 < confidence < 1:
        return math.log(confidence / (1 - confidence))
    return math.copysign(math.inf, confidence - 0.5)


@dataclass(frozen=True)
class Call:
    """One detection. A `CallRule` decides whether it is counted.

    This class is the public `arud.Detection`, so its field names must not change.

    Attributes:
        time_s: The centre of the call, from the start of the stream or on its container's clock.
        confidence: The probability that it is a flight call, from 0 to 1.
        logit: The detector's score.
        band: The frequency band in which it was detected.
        freq_hz: The estimated pitch.
        taxon: The code of the finest taxon that is confident enough, if any.
        taxon_confidence: The probability of `taxon`.
        first_confidence: The first stage's confidence; None in records that lack it.
        stages: 2 if the second stage scored the call too, otherwise 1.
        guesses: The next most probable taxa, which are shown to reviewers.
        level_dbfs: The power of its strongest 100 ms by 300 Hz; None in records that lack it.
        rarity: The code of a confident species that is out of range. `taxon` is then broader.
    """

    time_s: float
    confidence: float
    logit: float
    band: Band
    freq_hz: float
    taxon: str | None = None
    taxon_confidence: float | None = None
    first_confidence: float | None = None
    stages: int = 1
    guesses: tuple[str, ...] = ()
    level_dbfs: float | None = None
    rarity: str | None = None

    @property
    def label(self) -> str:
        """The value of `taxon` in tables and messages: the taxon's code, or else the band."""
        return self.taxon or self.band

    @property
    def english(self) -> str:
        """The English name of `label`."""
        return get_taxon_names(self.label).english

    @property
    def scientific(self) -> str:
        """The scientific name of `label`, or an empty string."""
        return get_taxon_names(self.label).scientific


def label_to_taxon(label: str) -> str | None:
    """Return the inverse of `Call.label`: None for a band, otherwise the taxon's code."""
    return None if label in BANDS else label


@dataclass(frozen=True)
class Peak:
    """A stored call, with the status that the call rule gave it when it was detected."""

    call: Call
    status: PeakStatus


@dataclass(frozen=True)
class CallRule:
    """Decides which calls are counted.

    Attributes:
        thresholds: The minimum confidence of a counted call, for each band.
        ignore_hz: Inclusive ranges of pitch in which no call is counted.
    """

    thresholds: Mapping[Band, float]
    ignore_hz: Sequence[tuple[float, float]] = ()

    @property
    def min_stored_confidence(self) -> float:
        """The confidence down to which the detector must report peaks."""
        return min(MIN_STORED_CONFIDENCE, *self.thresholds.values())

    def classify_call(self, call: Call) -> Peak:
        """Return `call` with its status under this rule."""
        if any(low_hz <= call.freq_hz <= high_hz for low_hz, high_hz in self.ignore_hz):
            return Peak(call, "ignored")
        if call.confidence >= self.thresholds[call.band]:
            return Peak(call, "counted")
        return Peak(call, "weak")

    def is_counted(self, call: Call) -> bool:
        """Return whether this rule counts `call`."""
        return self.classify_call(call).status == "counted"


def validate_range_hz(range_hz: tuple[float, float]) -> tuple[float, float]:
    """Return one range of `ignore_hz` unchanged, or raise ValueError if it is implausible."""
    low_hz, high_hz = range_hz
    if not 0 <= low_hz < high_hz or high_hz < _MIN_RANGE_END_HZ:
        raise ValueError("expected [lowest, highest] in Hz, such as [2600, 3200]")
    return range_hz


@dataclass(frozen=True)
class Annotation:
    """A call from a table of reference labels.

    Attributes:
        time_s: The centre of the call.
        freq_hz: Its pitch, if the table gives one.
        is_doubtful: Whether scoring counts it neither as a hit nor as a miss.
        taxon: Its label, if the table gives one.
    """

    time_s: float
    freq_hz: float | None = None
    is_doubtful: bool = False
    taxon: str = field(default="", compare=False)
