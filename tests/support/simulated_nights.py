"""Simulates what a recorder measures and finds, for known birds, noise and gain."""

from dataclasses import dataclass

import numpy as np

from arud.domain.bands import BANDS, get_band
from arud.domain.detections import Call, Peak
from arud.domain.digests import build_digest
from arud.domain.sensitivity import CURVE_WIDTH_DB, LEVEL_SCALE_DB, PITCHES_HZ, Sensitivity
from arud.domain.time import DAY_S, HOUR_S
from arud.hub.sensitivity.segments import RecordedHour
from tests.support.hub_harness import DARK_S, build_minute_spans

QUIET_FLOOR_DBFS = -60
QUIET_LEVEL_DBFS = -68
TAXA = ("VEER", "SWTH", "HETH", "GCTH", "WTSP", "OVEN", "AMRE", "BLPW")  # one for each pitch
PEEPERS = np.array([0.5, 1, 0.5, 0, 0, 0, 0, 0])  # the rise at each pitch, for each dB of noise
CRICKETS = np.array([0, 0, 0, 0.3, 1, 1, 0.8, 0.6])
RAIN = np.array([1.2, 1.2, 1.1, 1.1, 0.8, 0.7, 0.6, 0.5])
_PITCH_BANDS = np.array([BANDS.index(get_band(pitch_hz)) for pitch_hz in PITCHES_HZ])
_LEAD_DB = 8  # birds are simulated from this far under the quiet detection level


@dataclass(frozen=True)
class Conditions:
    """Consecutive minutes. `rises_db` is one number, or one for each pitch.

    Attributes:
        loss_db: A loss of the calls' levels that the floors do not show, as under hiss.
        call_rate: Calls found in each minute in quiet conditions, over both bands.
        level_range_db: The calls' margins are uniform in this range; by default, exponential.
        ambient_db: The standard deviation of the floors from minute to minute.
    """

    minute_count: int = 60
    rises_db: float | np.ndarray = 0
    gain_db: float = 0
    loss_db: float = 0
    call_rate: float = 4
    level_range_db: tuple[float, float] | None = None
    ambient_db: float = 0.3
    has_rain: bool = False


def simulate_hour(night, *conditions, hour=0, seed=0, is_probed=True, gain_percent=None):
    """Return a `RecordedHour` that begins `night` days and `hour` hours after `DARK_S`."""
    generator = np.random.default_rng([seed, night, hour])
    start_s = DARK_S + night * DAY_S + hour * HOUR_S
    minutes = [item for item in conditions for _ in range(item.minute_count)]
    spans, calls = [], []
    levels_dbfs = np.full((60, len(PITCHES_HZ)), None)
    for minute, item in enumerate(minutes):
        rises_db = np.full(len(PITCHES_HZ), item.rises_db) + generator.normal(0, item.ambient_db)
        floors_dbfs = [
            QUIET_FLOOR_DBFS + item.gain_db + rises_db[band == _PITCH_BANDS].mean()
            for band in range(len(BANDS))
        ]
        tags = (("rain",) if item.has_rain else (),)
        spans += build_minute_spans(start_s, [minute], floor_dbfs=floors_dbfs, window_tags=tags)
        measured_db = rises_db + generator.normal(0, 0.5, len(PITCHES_HZ))
        levels_dbfs[minute] = np.minimum(QUIET_LEVEL_DBFS + item.gain_db + measured_db, 0).round(1)
        calls += _simulate_calls(generator, start_s + 60 * minute, item, rises_db, is_probed)

    digest = build_digest(round(start_s), spans, [Peak(call, "counted") for call in calls])
    if is_probed:
        sensitivity = Sensitivity(
            levels_dbfs=dict(zip(PITCHES_HZ, levels_dbfs.T.tolist(), strict=True)),
            probes=dict.fromkeys(BANDS, 4 * len(minutes)),
            error_db=dict.fromkeys(BANDS, 0.3),
            width_db=CURVE_WIDTH_DB,
        )
        digest = digest.model_copy(update={"sensitivity": sensitivity})
    has_rain = ["rain" in (tags or ()) for tags in digest.minutes.tags]
    return RecordedHour(start_s, digest, calls, has_rain=has_rain, gain_percent=gain_percent)


def build_messages(unit, night, conditions, gain_percent=None, **options):
    """Return the detections and the digest of a simulated hour."""
    hour = simulate_hour(night, conditions, **options)
    provenance = unit.build_provenance() | {"gain_percent": gain_percent}
    detections = unit.build_detections_from_calls(hour.calls)
    unit.seq += 1
    fields = hour.digest.model_dump(mode="json") | {"sun_elevation_deg": None}
    return [
        detections,
        unit.build_message("digest", seq=unit.seq, settings_used=[provenance], **fields),
    ]


def _simulate_calls(generator, start_s, conditions, rises_db, has_levels):
    """Return the calls that are found in one minute."""
    if conditions.level_range_db:
        margins_db = generator.uniform(*conditions.level_range_db, round(conditions.call_rate))
    else:
        call_count = generator.poisson(conditions.call_rate * np.exp(_LEAD_DB / LEVEL_SCALE_DB))
        margins_db = generator.exponential(LEVEL_SCALE_DB, call_count) - _LEAD_DB
    margins_db -= conditions.loss_db
    pitch_indices = generator.integers(len(PITCHES_HZ), size=len(margins_db))
    needed_db = generator.logistic(rises_db[pitch_indices], CURVE_WIDTH_DB["low"])
    calls = []
    for index in np.flatnonzero(margins_db > needed_db).tolist():
        pitch_hz = PITCHES_HZ[pitch_indices[index]]
        level_dbfs = round(QUIET_LEVEL_DBFS + conditions.gain_db + margins_db[index])
        call = Call(
            time_s=start_s + 60 * (index + 0.5) / len(margins_db),
            confidence=0.999,
            logit=0,
            band=get_band(pitch_hz),
            freq_hz=pitch_hz,
            taxon=TAXA[pitch_indices[index]],
            taxon_confidence=0.9,
            level_dbfs=level_dbfs if has_levels else None,
        )
        calls.append(call)
    return calls
