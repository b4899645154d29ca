"""Token buckets that limit the second stage's work in proportion to the audio processed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from arud.detection.salience import SalientSound
from arud.domain.time import HOUR_S

_MAX_REAL_TIME_FRACTION = 0.25
_MAX_TIME_BALANCE_S = 2.0  # so that a burst of calls delays none of them for long

_MAX_SOUND_TOKENS = 20
_REWARD_TOKENS = 2
_EMPTY_BUCKET_SALIENCE_DB = 30


class TimeBudget:
    """Keeps a live unit from falling behind, by timing each inference on its own hardware."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._balance_s = _MAX_TIME_BALANCE_S

    def add_audio_time(self, duration_s: float) -> None:
        """Refill the budget for `duration_s` of processed audio."""
        balance_s = self._balance_s + _MAX_REAL_TIME_FRACTION * duration_s
        self._balance_s = min(_MAX_TIME_BALANCE_S, balance_s)

    def has_time(self, is_likely_call: bool) -> bool:
        """Return whether an inference may run. The last half is reserved for likely calls."""
        if is_likely_call:
            return self._balance_s > 0
        return self._balance_s > _MAX_TIME_BALANCE_S / 2

    @contextmanager
    def charge_elapsed_time(self) -> Iterator[None]:
        """Deduct the duration of the `with` block."""
        start_s = self._clock()
        yield
        self._balance_s -= self._clock() - start_s


class SalientSoundBudget:
    """Limits how many salient sounds that are not candidates reach the second stage.

    The fewer tokens remain, the more salient a sound must be.
    """

    def __init__(self, sounds_per_hour: float) -> None:
        self._tokens_per_s = sounds_per_hour / HOUR_S
        self._tokens: float = _MAX_SOUND_TOKENS
        self._last_refill_s = 0.0

    def refill_tokens(self, stream_s: float) -> None:
        """Add the tokens that have accrued up to the stream time `stream_s`."""
        self._add_tokens(self._tokens_per_s * (stream_s - self._last_refill_s))
        self._last_refill_s = stream_s

    def is_allowed(self, sound: SalientSound) -> bool:
        """Return whether the second stage may classify `sound`."""
        used_fraction = 1 - self._tokens / _MAX_SOUND_TOKENS
        return self._tokens >= 1 and sound.salience_db >= used_fraction * _EMPTY_BUCKET_SALIENCE_DB

    def record_result(self, is_call: bool) -> None:
        """Deduct a token, or add some for a call, because these birds call repeatedly."""
        self._add_tokens(_REWARD_TOKENS if is_call else -1)

    def _add_tokens(self, count: float) -> None:
        self._tokens = min(_MAX_SOUND_TOKENS, self._tokens + count)
