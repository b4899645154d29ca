"""The types that are written to and read from a journal database.

A call stays the domain's `Peak` throughout. `NewPeak` wraps it for an insert, on the monotonic
clock; `StoredPeak` wraps it as it is read back, in UTC.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from arud.domain.clips import ClipReason, NoClipReason
from arud.domain.detections import Peak
from arud.domain.effort import Span
from arud.protocol.messages import ClockState, Provenance
from arud.unit.journal.schema import KEYS_PER_JOURNAL


class Journal(NamedTuple):
    """One uninterrupted sequence of records and messages, under a globally unique id."""

    number: int  # its index within the database
    id: str
    newest_seq: int = 0
    clips_sent: int = 0

    @property
    def base_key(self) -> int:
        """The value that is added to a `seq`, call number or clip number to give a row key."""
        return self.number * KEYS_PER_JOURNAL

    @property
    def last_key(self) -> int:
        """The greatest row key that can belong to this journal."""
        return self.base_key + KEYS_PER_JOURNAL - 1

    @property
    def key_range(self) -> tuple[int, int]:
        """The first and last possible row keys, inclusive."""
        return self.base_key + 1, self.last_key

    def format_call_id(self, key: int) -> str:
        """Return the public id of the call in the `peaks` row `key`."""
        return f"{self.id}-{key - self.base_key}"


class ClockTrust(IntEnum):
    """The reliability of a record's UTC time. The values are stored."""

    PENDING = 0  # corrected if the clock synchronizes during this boot
    TRUSTED = 1
    UNTRUSTED = 2  # final

    @property
    def clock_state(self) -> ClockState:
        """The value of `clock` in messages and exports."""
        if self == ClockTrust.TRUSTED:
            return "trusted"
        return "untrusted"


@dataclass(frozen=True)
class RecordStamp:
    """The clock state and settings with which new records are stamped."""

    boot_id: str
    offset_s: float  # UTC minus monotonic time
    trust: ClockTrust
    provenance: Provenance


class StoredStamp(NamedTuple):
    """The part of a `RecordStamp` that each row stores."""

    boot_id: str
    offset_s: float  # rounded to the millisecond
    trust: ClockTrust
    settings_id: str


class ClipReference(NamedTuple):
    """The path of a call's clip, or the reason why none was written."""

    path: str | None = None  # relative to the state directory
    no_clip_reason: NoClipReason | None = None  # "unknown" in rows of format 1
    weight: float = 1  # the number of calls that the clip represents; over 1 if clips are sampled


@dataclass(frozen=True)
class NewPeak:
    """A peak to be inserted, timed on the monotonic clock."""

    peak: Peak
    is_test: bool = False
    clip: ClipReference = field(default=ClipReference())


@dataclass(frozen=True)
class StoredPeak:
    """A row of `peaks`, timed in UTC."""

    key: int
    stamp: StoredStamp
    peak: Peak
    is_test: bool
    clip: ClipReference


@dataclass(frozen=True)
class StoredSpan:
    """A row of `spans`, timed in UTC."""

    key: int
    stamp: StoredStamp
    span: Span


class StoredMessage(NamedTuple):
    """A row of `messages`."""

    key: int
    kind: str
    payload: bytes


class NumberedClip(NamedTuple):
    """A row of `clips`: a clip with the number under which it is uploaded.

    The upload queue stores it as a JSON array, so the order of the fields is fixed.
    """

    journal_id: str
    number: int
    call_id: str
    weight: float
    reason: ClipReason | None = None


def get_journal_number(key: int) -> int:
    """Return the number of the journal to which a row key belongs."""
    return key // KEYS_PER_JOURNAL
