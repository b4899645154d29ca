"""Simulated units, which analyse no audio but build the messages that real units would send."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray
from pydantic_core import to_json

from arud.demo.migration import RARITY, simulate_call, simulate_hour_calls, simulate_weather
from arud.demo.noise import add_noise_levels, select_audible_calls, simulate_rises_db
from arud.domain.clips import CLIP_DURATION_S
from arud.domain.detections import Call, Peak
from arud.domain.digests import build_digest
from arud.domain.effort import NO_MICROPHONE, OFF_SCHEDULE, Span
from arud.domain.locations import Coordinates, compute_sun_elevation_deg
from arud.domain.time import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    floor_to_hour,
    format_utc,
    get_night,
    get_night_start_s,
)
from arud.hub.ingest.validation import InboundMessage
from arud.protocol.messages import build_topic
from arud.synthesis.calls import synthesize_thrush_call, synthesize_warbler_call
from arud.synthesis.signals import RATE_HZ, db_to_amplitude, generate_noise, mix_into

_DAYTIME_DIGEST_DAYS = 14  # digests of older off-schedule hours would only slow the start
_DARK_BELOW_DEG = -9
_PROVENANCE = {
    "source": "replay",
    "model": "pretend-detector+pretend-names+pretend-second-stage",
    "settings": "demo",
}
# The first calls of each taxon in the current night get clips, so that Review opens with some.
_INITIAL_CLIPS_PER_TAXON = 6


@dataclass(frozen=True)
class Station:
    """The site of a simulated unit, and the problems that it reports."""

    unit: str
    site: str
    coordinates: Coordinates
    relative_rate: float
    has_first_autumn: bool = True
    deaf_for_h: float = 0
    disk_free_mb: int = 21_400


STATIONS = (
    Station("marsh-02", "Demo Marsh", Coordinates(42.48, -76.45), 0.9),
    Station("lake-03", "Demo Lakeshore", Coordinates(42.72, -76.70), 1.6, disk_free_mb=150),
    Station(
        "farm-04",
        "Demo Farm",
        Coordinates(42.60, -76.15),
        0.6,
        has_first_autumn=False,
        deaf_for_h=40,
    ),
)


class SimulatedUnit:
    """Builds one station's messages for `nights`, and then for each hour as it passes.

    Attributes:
        clipped_calls: The id and call of each clip that has been built.
    """

    def __init__(
        self, station: Station, nights: list[int], current_night: int, now_s: float
    ) -> None:
        self._station = station
        self._longitude = station.coordinates.longitude
        self._current_night = current_night
        self._started_s = now_s
        self._rng = np.random.default_rng(list(station.unit.encode()))
        self._deaf_since_s = now_s - station.deaf_for_h * HOUR_S if station.deaf_for_h else np.inf
        self._pending_hours_s: list[int] = []
        for night in nights:
            start_s = floor_to_hour(get_night_start_s(night, self._longitude)) + HOUR_S
            self._pending_hours_s += range(start_s, start_s + DAY_S, HOUR_S)
        self._hour_calls: list[Call] | None = None  # of the first pending hour
        self._sent_through_s = 0.0
        self._seq = 0
        self._current_night_counts: Counter[str] = Counter()
        self.clipped_calls: list[tuple[str, Call]] = []

    def build_messages(self, now_s: float, clip_nights: set[int]) -> Iterator[InboundMessage]:
        """Yield the messages since the previous call. Of past nights, `clip_nights` have clips."""
        while self._pending_hours_s[0] <= now_s:
            hour_s = self._pending_hours_s[0]
            night = get_night(hour_s, self._longitude)
            if self._hour_calls is None:
                self._hour_calls = self._simulate_calls(hour_s, night)
            calls = [c for c in self._hour_calls if self._sent_through_s < c.time_s <= now_s]
            if calls:
                yield from self._build_call_messages(calls, night, night in clip_nights)
            if hour_s + HOUR_S > now_s:
                break
            if self._is_dark(hour_s) or hour_s > now_s - _DAYTIME_DIGEST_DAYS * DAY_S:
                yield self._build_digest_message(hour_s, night, self._hour_calls)
            self._hour_calls = None
            self._pending_hours_s = self._pending_hours_s[1:] or [hour_s + HOUR_S]
        self._sent_through_s = now_s
        yield self._build_status_message(now_s)

    def _is_dark(self, hour_s: int) -> bool:
        elevation_deg = compute_sun_elevation_deg(*self._station.coordinates, hour_s + HOUR_S / 2)
        return elevation_deg < _DARK_BELOW_DEG

    def _get_hours_from_midnight(self, hour_s: int, night: int) -> float:
        return (hour_s + HOUR_S / 2 - get_night_start_s(night, self._longitude)) / HOUR_S - 12

    def _is_raining(self, hour_s: int, night: int) -> bool:
        rain_hours = simulate_weather(night, self._current_night).rain_hours
        return round(self._get_hours_from_midnight(hour_s, night)) in rain_hours

    def _is_listening(self, hour_s: int) -> bool:
        return hour_s < self._deaf_since_s and self._is_dark(hour_s)

    def _simulate_rises_db(self, hour_s: int, night: int) -> NDArray[np.float64]:
        """Return the hour's noise, which is the same each time and at every station."""
        weather = simulate_weather(night, self._current_night)
        from_midnight_h = self._get_hours_from_midnight(hour_s, night)
        return simulate_rises_db(np.random.default_rng(hour_s), weather, from_midnight_h)

    def _simulate_calls(self, hour_s: int, night: int) -> list[Call]:
        if not self._is_listening(hour_s):
            return []
        from_midnight_h = self._get_hours_from_midnight(hour_s, night)
        intensity = simulate_weather(night, self._current_night).intensity
        intensity *= self._station.relative_rate
        calls = simulate_hour_calls(self._rng, night, hour_s, from_midnight_h, intensity)
        calls = select_audible_calls(self._rng, calls, self._simulate_rises_db(hour_s, night))
        is_rarity_hour = night == self._current_night and round(from_midnight_h) == -2
        if is_rarity_hour and self._station.relative_rate > 1:
            for offset_s in (600, 640):
                calls.append(simulate_call(self._rng, RARITY, hour_s + offset_s))
        return calls

    def _build_message(self, kind: str, fields: dict[str, Any]) -> InboundMessage:
        station = self._station
        header = {
            "unit": station.unit,
            "journal": station.unit,
            "clock": "trusted",
            "site": station.coordinates.name,
            "site_name": station.site,
        }
        payload = to_json(header | _PROVENANCE | fields)
        return InboundMessage(build_topic(station.unit, kind), payload)

    def _build_sequenced_message(self, kind: str, fields: dict[str, Any]) -> InboundMessage:
        self._seq += 1
        return self._build_message(kind, {"seq": self._seq, "threshold": 0.5} | fields)

    def _build_call_messages(
        self, calls: list[Call], night: int, has_clips: bool
    ) -> Iterator[InboundMessage]:
        """Yield one message that lists `calls`, and then the clips of some."""
        serialized_calls = [
            {
                "id": f"{self._station.unit}-{self._seq}-{index}",
                "utc": format_utc(call.time_s),
                "confidence": call.confidence,
                "band": call.band,
                "freq_hz": call.freq_hz,
                "taxon": call.label,
                "taxon_confidence": call.taxon_confidence,
            }
            for index, call in enumerate(calls)
        ]
        fields: dict[str, Any] = {
            "detections": serialized_calls,
            "levels_dbfs": [call.level_dbfs for call in calls],
        }
        yield self._build_sequenced_message("detections", fields)
        is_current = night >= self._current_night
        if not (has_clips or is_current):
            return
        for call, serialized in zip(calls, serialized_calls, strict=True):
            self._current_night_counts[call.label] += is_current
            sample_probability = 0.8 if call.time_s > self._started_s else 0.2
            if self._rng.random() < sample_probability:
                fields = {"weight": 5, "reason": "sample"}
            elif is_current and self._current_night_counts[call.label] <= _INITIAL_CLIPS_PER_TAXON:
                fields = {"weight": 0, "reason": "rare"}
            else:
                continue
            self.clipped_calls.append((str(serialized["id"]), call))
            fields |= {"call": serialized, "flac": self._synthesize_clip(call)}
            yield self._build_message("clip", fields)

    def _synthesize_clip(self, call: Call) -> str:
        """Return base64 FLAC of a call in noise, whose level rises with its confidence."""
        synthesize = synthesize_thrush_call if call.band == "low" else synthesize_warbler_call
        sound = synthesize(self._rng)
        clip = generate_noise(self._rng, CLIP_DURATION_S * RATE_HZ)
        peak_amplitude = db_to_amplitude(22 * call.confidence - 4)
        start_index = round((CLIP_DURATION_S / 2 - sound.centre_s) * RATE_HZ)
        mix_into(clip, sound.samples * peak_amplitude / np.abs(sound.samples).max(), start_index)
        flac = io.BytesIO()
        soundfile.write(flac, clip * db_to_amplitude(-50), RATE_HZ, format="FLAC")
        return base64.b64encode(flac.getvalue()).decode()

    def _simulate_spans(self, hour_s: int, night: int) -> list[Span]:
        if not self._is_dark(hour_s):
            return [Span(hour_s, HOUR_S, gap=OFF_SCHEDULE)]
        if hour_s >= self._deaf_since_s:
            return [Span(hour_s, HOUR_S, gap=NO_MICROPHONE)]
        if not self._is_raining(hour_s, night):
            return [Span(hour_s, HOUR_S, power=1e-5, window_tags=((),))]
        return [  # a span's tags apply to one minute
            Span(start_s, MINUTE_S, power=1e-5, window_tags=(("rain",),))
            for start_s in range(hour_s, hour_s + HOUR_S, MINUTE_S)
        ]

    def _build_digest_message(self, hour_s: int, night: int, calls: list[Call]) -> InboundMessage:
        peaks = [Peak(call, "counted") for call in calls]
        digest = build_digest(hour_s, self._simulate_spans(hour_s, night), peaks)
        if self._is_listening(hour_s):
            digest = add_noise_levels(digest, self._simulate_rises_db(hour_s, night))
        settings = {
            **_PROVENANCE,
            **self._station.coordinates._asdict(),
            "site": self._station.coordinates.name,
            "site_name": self._station.site,
            "threshold": 0.5,
            "thresholds": {"low": 0.5, "high": 0.5},
            "ignore_hz": [],
            "schedule": "night",
            "gain_percent": None,
            "taxa": None,
            "tagger": "synthetic",
        }
        fields = dict(digest) | {"sun_elevation_deg": None, "settings_used": [settings]}
        return self._build_sequenced_message("digest", fields)

    def _build_status_message(self, now_s: float) -> InboundMessage:
        # The night that is in progress or, from the morning on, the next one.
        night = get_night(now_s + 4 * HOUR_S, self._longitude)
        noon_s = floor_to_hour(get_night_start_s(night, self._longitude))
        dark_hours_s = list(filter(self._is_dark, range(noon_s, noon_s + DAY_S, HOUR_S)))
        fields: dict[str, Any] = {
            **dict.fromkeys(("level_dbfs", "drift_ppm", "last_outage", "last_call")),
            **self._station.coordinates._asdict(),
            "version": "demo",
            "online": True,
            "utc": format_utc(now_s),
            "faults": [],
            "tuned": {},
            "tunable": {"detector.threshold": 0.5, "schedule": "night"},
            "may_tune": False,
            "oldest_seq": 1,
            "sent_through": self._seq,
            "earlier_journals": [],
            "backlog": 0,
            "calls_tonight": 0,
            "month_sent_mb": 3.1,
            "temperature_c": 14,
            "under_voltage": False,
            "disk_free_mb": self._station.disk_free_mb,
            "listens_from": format_utc(dark_hours_s[0]),
            "listens_until": format_utc(dark_hours_s[-1] + HOUR_S),
        }
        if now_s >= self._deaf_since_s:
            fields |= {
                "health": NO_MICROPHONE,
                "deaf": NO_MICROPHONE,
                "deaf_since": format_utc(self._deaf_since_s),
                "source": "live",  # a replay raises no alert
                "problems": {"microphone": 'no input called "USB Audio"'},
            }
        else:
            fields |= {
                "health": "listening",
                "deaf": None,
                "problems": {},
                "microphone": "USB Audio",
                "heard": format_utc(now_s),
                "heard_level_dbfs": -50,
            }
        if not self._is_dark(floor_to_hour(now_s)):
            fields["health"] = OFF_SCHEDULE
        return self._build_message("status", fields)
