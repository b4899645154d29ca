"""Limits the traffic that carries no records: reconnections and status messages."""

import random

from arud.protocol.messages import MAX_EARLIER_JOURNALS, SequenceState

_MIN_BACKOFF_S = 1.0
_MAX_BACKOFF_S = 300
_STATUS_INTERVAL_S = 600
# A token bucket for extra status messages, so that a flapping fault cannot use much data.
_STATUS_BURST_SIZE = 20
_STATUS_REFILL_S = 60
_ROTATED_JOURNAL_COUNT = 2  # at this rate, a year's journals are all repeated in a day or two


def compute_backoff_s(outage_s: float, jitter: float) -> float:
    """Return the delay before the next connection attempt: about a fifth of the outage so far.

    Args:
        outage_s: How long the link has been down.
        jitter: A random number from 0 to 1. It varies the delay by up to half, so that a fleet
            does not reconnect all at once.
    """
    delay_s = min(max(_MIN_BACKOFF_S, outage_s / 5), _MAX_BACKOFF_S)
    return delay_s * (0.5 + jitter)


class StatusRateLimiter:
    """Allows a status at fixed intervals, and sooner, within a limit, when `is_stale` is set."""

    def __init__(self) -> None:
        self.is_stale = True
        self._next_status_s = 0.0
        self._bucket_full_s = 0.0  # when all tokens will have been refilled

    def reset_interval(self) -> None:
        """Make a status due immediately, regardless of the limit."""
        self._next_status_s = 0

    def try_acquire(self, now_s: float) -> bool:
        """Return whether to send a status now. If so, it is counted as sent."""
        has_token = self._bucket_full_s - now_s < _STATUS_BURST_SIZE * _STATUS_REFILL_S
        is_due = now_s >= self._next_status_s or (self.is_stale and has_token)
        if is_due:
            self.is_stale = False
            self._next_status_s = now_s + _STATUS_INTERVAL_S
            self._bucket_full_s = max(self._bucket_full_s, now_s) + _STATUS_REFILL_S
        return is_due


class JournalRoundRobin:
    """Chooses which earlier journals each status reports, since a season has hundreds.

    Attributes:
        has_unreported_changes: Whether more journals changed than the last status could report.
    """

    def __init__(self) -> None:
        self.has_unreported_changes = False
        self._reported: set[SequenceState] | None = None
        # With a fixed start, a unit that reboots daily would never complete the cycle.
        self._position = random.randrange(2**16)

    def select_journals(self, journals: list[SequenceState]) -> list[SequenceState]:
        """Return those that changed, the latest, and others in turn for a hub that missed them.

        Args:
            journals: The states of all earlier journals, oldest first.
        """
        reported = set(journals) if self._reported is None else self._reported
        changed = [journal for journal in journals if journal not in reported]
        candidates = changed + journals[-1:] + self._take_next_in_cycle(journals[:-1])
        selected = list(dict.fromkeys(candidates))[:MAX_EARLIER_JOURNALS]
        self._reported = (reported | set(selected)) & set(journals)
        self.has_unreported_changes = len(changed) > MAX_EARLIER_JOURNALS
        return selected

    def _take_next_in_cycle(self, journals: list[SequenceState]) -> list[SequenceState]:
        """Return the next few journals that still have a message that a hub could request."""
        positions = range(self._position, self._position + _ROTATED_JOURNAL_COUNT)
        self._position = positions.stop
        eligible = [journal for journal in journals if journal.oldest_seq <= journal.sent_through]
        if not eligible:
            return []
        return [eligible[position % len(eligible)] for position in positions]
