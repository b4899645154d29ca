"""Tracks whether the microphone works, and schedules checks of it while a unit is off schedule."""

import math
from typing import NamedTuple

from pydantic import ConfigDict, Field

from arud.audio.health import SignalCondition, SignalHealthMonitor
from arud.audio.source import AudioBlock
from arud.domain.effort import DEAD_SIGNAL, NO_MICROPHONE
from arud.domain.fields import FrozenModel
from arud.unit.journal.store import JournalStore
from arud.unit.journal.writer import JournalWriter

_CHECK_BLOCK_COUNT = 3  # a sound card can take a second or two to stabilize
# The retry interval grows with the age of the fault. It is short at first, for someone who is
# working on the unit, and long later, to save the battery.
_MIN_RETRY_INTERVAL_S = 10
_MAX_RETRY_INTERVAL_S = 900
_FAULT_AGE_PER_RETRY_INTERVAL = 10
_OUTAGE_KEY = "deafness"  # in the journal's metadata


class MicrophoneOutage(FrozenModel):
    """A period with no usable signal. It persists through the day and across restarts."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    # None if the microphone works. The alias is the stored JSON key.
    reason: str | None = Field(default=None, validation_alias="why", serialization_alias="why")
    since_s: float | None = None  # UTC; None if the clock was not trusted


class SignalMeasurement(NamedTuple):
    """The signal health of one block."""

    end_s: float  # monotonic
    condition: SignalCondition


class MicrophoneCheck:
    """Assesses a few seconds of audio that do not count as listening time."""

    def __init__(self) -> None:
        self._health: SignalHealthMonitor | None = None
        self._block_count = 0

    def process_block(self, block: AudioBlock) -> SignalCondition | None:
        """Return the signal's condition, or None if more blocks are needed."""
        if self._health is None:
            self._health = SignalHealthMonitor(block.rate_hz)
        condition = self._health.assess_block(block.samples)
        self._block_count += 1
        if self._block_count < _CHECK_BLOCK_COUNT:
            return None
        return condition


class MicrophoneMonitor:
    """The known state of the microphone.

    Attributes:
        outage: The current outage, whose `reason` is None if there is none.
        last_measurement: The latest assessed block; None before the first.
    """

    def __init__(self, writer: JournalWriter) -> None:
        self._writer = writer
        self.outage = MicrophoneOutage()
        self.last_measurement: SignalMeasurement | None = None
        self._stored_outage = self.outage
        self._check = MicrophoneCheck()
        self._next_check_s = -math.inf
        self._fault_start_s = math.inf

    @property
    def is_check_due(self) -> bool:
        """Whether to check the microphone: at start-up, and periodically while it is faulty."""
        return self._writer.recorded_until_s >= self._next_check_s

    def check_block(self, block: AudioBlock) -> None:
        """Add an off-schedule block to the check in progress."""
        condition = self._check.process_block(block)
        if condition is not None:
            self.record_signal(block.end_s, condition)

    def record_signal(self, end_s: float, condition: SignalCondition) -> None:
        """Record the condition of the block that ended at monotonic time `end_s`."""
        self.last_measurement = SignalMeasurement(end_s=end_s, condition=condition)
        self._update_outage(DEAD_SIGNAL if condition.is_dead else None)
        self._schedule_check(is_faulty=bool(condition.faults))

    def record_missing_microphone(self) -> None:
        """Record that the input device could not be opened."""
        self._update_outage(NO_MICROPHONE)
        self._schedule_check(is_faulty=True)

    def save_outage(self, store: JournalStore) -> None:
        """Store the outage, if it has changed."""
        if self.outage != self._stored_outage:
            store.set_metadata(_OUTAGE_KEY, self.outage)
            self._stored_outage = self.outage

    def restore_outage(self, store: JournalStore) -> None:
        """Load the outage that was stored before the last restart."""
        self.outage = store.get_metadata(_OUTAGE_KEY, MicrophoneOutage) or MicrophoneOutage()
        self._stored_outage = self.outage

    def _update_outage(self, reason: str | None) -> None:
        if reason == self.outage.reason:
            return
        if reason is None:
            since_s = None
        elif self.outage.reason:  # the same outage continues for another reason
            since_s = self.outage.since_s
        else:
            since_s = self._writer.trusted_utc_s
        self.outage = MicrophoneOutage(reason=reason, since_s=since_s)

    def _schedule_check(self, is_faulty: bool) -> None:
        self._check = MicrophoneCheck()
        if not is_faulty:
            self._next_check_s = math.inf
            self._fault_start_s = math.inf
            return
        now_s = self._writer.recorded_until_s
        self._fault_start_s = min(self._fault_start_s, now_s)
        interval_s = (now_s - self._fault_start_s) / _FAULT_AGE_PER_RETRY_INTERVAL
        interval_s = min(max(_MIN_RETRY_INTERVAL_S, interval_s), _MAX_RETRY_INTERVAL_S)
        self._next_check_s = now_s + interval_s
