"""The demo unit's audio: half a minute of each dark hour of past nights, and then the present."""

import time

import numpy as np

from arud.arrays import Samples
from arud.audio.source import AudioBlock, AudioGap
from arud.domain.effort import OFF_SCHEDULE
from arud.domain.locations import Coordinates, compute_sun_elevation_deg
from arud.domain.time import HOUR_S, get_night
from arud.synthesis.night import synthesize_night
from arud.synthesis.signals import RATE_HZ

SEGMENT_S = 30
_MAX_CALLS_PER_SEGMENT = 4
_NIGHT_INTENSITIES = (1, 0.45, 0.75)  # repeated in a cycle
_DARK_BELOW_DEG = -6


class DemoAudioSource:
    """An audio source whose monotonic time 0 is the UTC time `start_s`, a whole hour."""

    name: str | None = None
    problem: str | None = None
    drift_ppm: float | None = None
    is_finished = False

    def __init__(self, coordinates: Coordinates, start_s: int) -> None:
        self._coordinates = coordinates
        self._start_s = start_s
        self._rng = np.random.default_rng(0)
        self._monotonic_s = 0
        self._pending_blocks: list[Samples] = []
        self.has_reached_present = False

    def read(self, is_scheduled: bool) -> AudioBlock | AudioGap | None:
        """Return the next second of audio or the next gap, or None if it is not yet due."""
        utc_s = self._start_s + self._monotonic_s
        lag_s = int(time.time() - utc_s)
        if lag_s < 1:
            self.has_reached_present = True
            time.sleep(0.2)
            return None
        is_dark = compute_sun_elevation_deg(*self._coordinates, utc_s) < _DARK_BELOW_DEG
        is_segment_due = self.has_reached_present or (is_dark and utc_s % HOUR_S == 0)
        if is_segment_due and not self._pending_blocks:
            self._pending_blocks = list(self._synthesize_segment(utc_s).reshape(SEGMENT_S, RATE_HZ))
        if self._pending_blocks:
            self._monotonic_s += 1
            return AudioBlock(
                self._pending_blocks.pop(0), RATE_HZ, self._monotonic_s, is_contiguous=True
            )
        self._monotonic_s += min(lag_s, HOUR_S - utc_s % HOUR_S)
        return AudioGap(OFF_SCHEDULE, self._monotonic_s)

    def close(self) -> None:
        """Do nothing, since there is no device to release."""

    def _synthesize_segment(self, utc_s: float) -> Samples:
        """Return `SEGMENT_S` of audio, whose call rate peaks at solar midnight."""
        longitude = self._coordinates.longitude
        from_midnight_h = (utc_s / HOUR_S + longitude / 15 + 12) % 24 - 12
        intensity = _NIGHT_INTENSITIES[get_night(utc_s, longitude) % len(_NIGHT_INTENSITIES)]
        call_count = _MAX_CALLS_PER_SEGMENT * intensity * np.exp(-((from_midnight_h / 5) ** 2))
        spacing_s = SEGMENT_S / max(0.3, call_count * self._rng.uniform(0.7, 1.3))
        return synthesize_night(self._rng, SEGMENT_S, spacing_s)[0]
