"""UTC as an offset from monotonic time, and whether that offset can be trusted."""

import ctypes
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

_TIMESYNCD_FLAG = Path("/run/systemd/timesync/synchronized")
_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")
_MIN_STEP_S = 0.02  # NTP slews both clocks equally, so a larger change in the offset is a step
_UNSYNCED_ERROR_US = 16_000_000  # the kernel's maximum error estimate, at boot or after a step
_TIMEX_MAXERROR_INDEX = 3  # `struct timex` begins with modes, offset, freq and maxerror


@dataclass(frozen=True)
class ClockReading:
    """The state of the clock. `offset_s` is UTC minus monotonic time."""

    boot_id: str
    offset_s: float
    is_trusted: bool


class Clock(Protocol):
    """A source of monotonic time and of its offset from UTC."""

    def get_monotonic_s(self) -> float:
        """Return the monotonic time."""

    def read(self) -> ClockReading:
        """Return the current offset and whether it is trusted."""


def is_synced() -> bool:
    """Return whether NTP or GPS has given the kernel an error estimate. This is a read-only call.

    The kernel's own synchronization flag is unsuitable, since chrony sets it only with `rtcsync`.
    """
    timex = (ctypes.c_long * 64)()
    if ctypes.CDLL(None).adjtimex(timex) < 0:
        return False
    return bool(timex[_TIMEX_MAXERROR_INDEX] < _UNSYNCED_ERROR_US)


class SystemClock:
    """The real clock. Once synchronized, it stays trusted through any outage until it is stepped.

    Args:
        trust: The `clock.trust` setting, "synced" or "always".
    """

    def __init__(self, trust: str) -> None:
        self._is_always_trusted = trust == "always"
        self._reading = ClockReading(
            boot_id=_BOOT_ID_PATH.read_text().strip(),
            offset_s=_measure_offset_s(),
            is_trusted=self._is_always_trusted or _TIMESYNCD_FLAG.exists(),
        )

    def get_monotonic_s(self) -> float:
        """Return the monotonic time."""
        return time.monotonic()

    def read(self) -> ClockReading:
        """Return the current reading. Its offset changes only when the clock is stepped."""
        previous = self._reading
        # This is checked before the offset is measured, so that an offset from before
        # synchronization is never marked as trusted.
        gains_trust = self._is_always_trusted or (not previous.is_trusted and is_synced())
        offset_s = _measure_offset_s()
        if abs(offset_s - previous.offset_s) > _MIN_STEP_S:
            self._reading = replace(previous, offset_s=offset_s, is_trusted=gains_trust)
        elif gains_trust and not previous.is_trusted:
            self._reading = replace(previous, is_trusted=True)
        return self._reading


class ReplayClock:
    """A trusted clock for a replay, whose monotonic time 0 is `start_utc_s`."""

    def __init__(self, start_utc_s: float) -> None:
        self._reading = ClockReading(
            boot_id=str(uuid.uuid4()), offset_s=start_utc_s, is_trusted=True
        )

    def get_monotonic_s(self) -> float:
        """Return the start of the replay. After that, time advances only with the audio."""
        return 0.0

    def read(self) -> ClockReading:
        """Return the same reading every time."""
        return self._reading


def _measure_offset_s() -> float:
    """Return UTC minus monotonic time, retrying if the thread was preempted between the reads."""
    while True:
        before_s = time.monotonic()
        utc_s = time.time()
        if time.monotonic() - before_s < _MIN_STEP_S / 4:
            return utc_s - before_s
