"""Counts the bytes sent in each UTC day or month, and enforces the monthly data cap.

The counters tolerate a clock that is unset, or briefly wrong.
"""

import calendar
import math
import threading
import time
from typing import Literal, NamedTuple

from arud.domain.time import DAY_S, HOUR_S
from arud.unit.journal.serializer import MESSAGE_KINDS
from arud.unit.journal.store import JournalStore

# Estimates of the traffic, slightly high, including the overhead of TCP, TLS and MQTT.
CONNECTION_BYTES = 5500
ROUND_TRIP_BYTES = 340  # a publish and its acknowledgement, or a ping and its response
_DIGEST_BYTES = 3000
_HOURLY_RESERVE_BYTES = CONNECTION_BYTES + 2 * _DIGEST_BYTES  # to send one digest and one status

_MAX_PREVIOUS_PERIODS = 3


class _Usage(NamedTuple):
    """A counter's state. It is stored as a JSON array, so the order of the fields is fixed."""

    period: str = ""  # such as "2026-09" or "2026-09-21"
    used_bytes: float = 0
    untrusted_s: float = 0  # time elapsed since the clock was last trusted
    previous_periods: tuple[tuple[str, float], ...] = ()  # in case the clock returns to one


class UsageCounter:
    """A thread-safe byte count that resets at the start of each period.

    Attributes:
        remaining_s: The time left in the period, as of the last `update_period`.
    """

    def __init__(
        self, store: JournalStore, metadata_key: str, period: Literal["day", "month"]
    ) -> None:
        self._store = store
        self._metadata_key = metadata_key
        self._is_daily = period == "day"
        self._max_period_s = DAY_S if self._is_daily else 31 * DAY_S
        self._lock = threading.Lock()
        self._usage: _Usage = store.get_metadata(metadata_key, _Usage) or _Usage()
        self.remaining_s: float = self._max_period_s

    @property
    def used_bytes(self) -> float:
        return self._usage.used_bytes

    def add_bytes(self, byte_count: float) -> None:
        """Add to the current period's count."""
        with self._lock:
            self._usage = self._usage._replace(used_bytes=self.used_bytes + byte_count)

    def update_period(self, trusted_utc_s: float | None, elapsed_s: float) -> None:
        """Switch to another period if the current one has ended.

        Args:
            trusted_utc_s: The current time, or None if the clock is not trusted. The period then
                ends only when its maximum length has elapsed.
            elapsed_s: The time since the previous call.
        """
        with self._lock:
            if trusted_utc_s is None:
                self._advance_without_clock(elapsed_s)
            else:
                self._advance_to(trusted_utc_s)

    def save(self) -> None:
        """Store the count in the journal's metadata."""
        usage = self._usage
        self._store.set_metadata(
            self._metadata_key, usage._replace(used_bytes=round(usage.used_bytes))
        )

    def _advance_without_clock(self, elapsed_s: float) -> None:
        untrusted_s = self._usage.untrusted_s + elapsed_s
        if untrusted_s >= self._max_period_s:
            self._usage = self._usage._replace(used_bytes=0, untrusted_s=0)
        else:
            self._usage = self._usage._replace(untrusted_s=untrusted_s)
        self.remaining_s = self._max_period_s - self._usage.untrusted_s

    def _advance_to(self, utc_s: float) -> None:
        period, self.remaining_s = self._get_period(utc_s)
        usage = self._usage
        if usage.period and usage.period != period:
            bytes_by_period = dict(usage.previous_periods) | {usage.period: usage.used_bytes}
            used_bytes = bytes_by_period.pop(period, 0)
            previous_periods = tuple(bytes_by_period.items())[-_MAX_PREVIOUS_PERIODS:]
            usage = usage._replace(used_bytes=used_bytes, previous_periods=previous_periods)
        self._usage = usage._replace(period=period, untrusted_s=0)

    def _get_period(self, utc_s: float) -> tuple[str, float]:
        """Return the name of the period that contains `utc_s`, and the seconds left in it."""
        utc = time.gmtime(utc_s)
        remaining_today_s = DAY_S - utc_s % DAY_S
        if self._is_daily:
            return time.strftime("%Y-%m-%d", utc), remaining_today_s
        _, days_in_month = calendar.monthrange(utc.tm_year, utc.tm_mon)
        remaining_s = remaining_today_s + (days_in_month - utc.tm_mday) * DAY_S
        return time.strftime("%Y-%m", utc), remaining_s


class DataCap(UsageCounter):
    """The monthly count of all traffic. Enough of `limit_mb` is reserved for hourly digests."""

    def __init__(self, store: JournalStore) -> None:
        super().__init__(store, "sent_bytes", "month")
        self.limit_mb: float | None = None

    def get_allowed_kinds(self, is_connected: bool = False) -> tuple[str, ...]:
        """Return the kinds of stored message that may be sent: all, only digests, or none.

        Args:
            is_connected: Whether the cost of connecting has already been counted.
        """
        limit_mb = self.limit_mb
        if limit_mb is None:
            return MESSAGE_KINDS
        remaining_bytes = limit_mb * 1e6 - self.used_bytes
        reserved_bytes = math.ceil(self.remaining_s / HOUR_S) * _HOURLY_RESERVE_BYTES
        if remaining_bytes > reserved_bytes:
            return MESSAGE_KINDS
        digest_cost_bytes = _DIGEST_BYTES if is_connected else _HOURLY_RESERVE_BYTES
        if remaining_bytes > digest_cost_bytes:
            return ("digest",)
        return ()
