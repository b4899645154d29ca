"""One unit's listening time, gaps and noise floor in each of its latest nights."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median

from sqlalchemy import Connection, func, select

from arud.domain.bands import BANDS, Band
from arud.domain.digests import Digest
from arud.domain.effort import OFF_SCHEDULE, TEST
from arud.domain.time import HOUR_S
from arud.hub.counts.daylight import compute_sunlit_minutes
from arud.hub.db.sites import Site
from arud.hub.db.statements import decompress_json
from arud.hub.db.tables import hours, origins
from arud.hub.sensitivity.levels import MISSING_BAND_DBFS

HISTORY_NIGHTS = 14
# Keys of `UnitNight.seconds_by_hour`, in addition to the reasons for gaps.
LISTENED = "listened"
FAULTY = "faulty signal"

_MIN_GAP_S = 30
_MAX_MERGE_DISTANCE_S = 2


@dataclass
class RecordingGap:
    """An interval in which a unit did not listen although it should have."""

    start_s: float
    end_s: float
    reason: str

    @property
    def duration_s(self) -> float:
        """The length of the interval."""
        return self.end_s - self.start_s


@dataclass
class UnitNight:
    """One night of one unit.

    Attributes:
        seconds_by_hour: By the start of each hour, the seconds of `LISTENED`, of `FAULTY` and of
            each reason for a gap.
        floors_dbfs: By band, the noise floor of each dark minute.
    """

    night: int
    seconds_by_hour: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    listened_s: float = 0
    floors_dbfs: dict[Band, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def median_floors_dbfs(self) -> list[float | None]:
        """The median noise floor of each of `BANDS`; None if it was not measured in the dark."""
        floors_by_band = [self.floors_dbfs[band] for band in BANDS]
        return [round(median(floors), 1) if floors else None for floors in floors_by_band]

    def add_digest(self, start_s: float, digest: Digest, sunlit_flags: bytes) -> None:
        """Add the hour from `start_s`. `sunlit_flags` has a byte for each minute, 0 if dark."""
        minutes = digest.minutes
        faulty_minutes = {minute for fault in digest.faults for minute in fault.minutes}
        faulty_s = sum(minutes.listened_s[minute] for minute in faulty_minutes)
        seconds = {reason: min(gap_s, HOUR_S) for reason, gap_s in digest.gap_s.items()}
        seconds[LISTENED] = digest.listened_s - faulty_s
        seconds[FAULTY] = faulty_s
        hour_s = round(start_s / HOUR_S) * HOUR_S
        for key, duration_s in seconds.items():
            self.seconds_by_hour[hour_s][key] += round(duration_s)
        self.listened_s += digest.listened_s

        band_floors = (minutes.low_floor_dbfs, minutes.high_floor_dbfs)
        for band, floors in zip(BANDS, band_floors, strict=True):
            for floor_dbfs, is_sunlit in zip(floors, sunlit_flags, strict=False):
                if not is_sunlit and floor_dbfs is not None and floor_dbfs < MISSING_BAND_DBFS:
                    self.floors_dbfs[band].append(floor_dbfs)


@dataclass(frozen=True)
class UnitHistory:
    """A unit's latest nights, oldest first, and the gaps in them, newest first."""

    nights: list[UnitNight]
    gaps: list[RecordingGap]


def load_unit_history(
    db: Connection, unit: str, site: Site, sun_below_deg: float, tonight: int, now_s: float
) -> UnitHistory:
    """Return up to `HISTORY_NIGHTS` nights that end tonight.

    For a unit that has long been silent they end earlier, so that half are before its last hour.
    """
    origin_keys = select(origins.c.key).where(
        origins.c.recorder == unit, origins.c.clock == "trusted", origins.c.source != "file"
    )
    is_unit_hour = hours.c.origin.in_(origin_keys) & (hours.c.start_s <= now_s)
    last_hour_s = db.scalar(select(func.max(hours.c.start_s)).where(is_unit_hour))
    if last_hour_s is None:
        return UnitHistory(nights=[], gaps=[])

    last_recorded_night = site.get_night(last_hour_s)
    last_night = min(max(tonight, last_recorded_night), last_recorded_night + HISTORY_NIGHTS // 2)
    first_night = last_night - HISTORY_NIGHTS + 1
    nights = {night: UnitNight(night) for night in range(first_night, last_night + 1)}
    query = (
        select(hours.c.start_s, hours.c.digest)
        .where(is_unit_hour, hours.c.start_s >= site.get_night_start_s(first_night))
        .order_by(hours.c.start_s)
    )
    gaps: list[RecordingGap] = []
    for start_s, compressed_digest in db.execute(query):
        digest = Digest.model_validate_json(decompress_json(compressed_digest))
        sunlit_flags = compute_sunlit_minutes(site.coordinates, start_s, sun_below_deg)
        nights[site.get_night(start_s)].add_digest(start_s, digest, sunlit_flags)
        _append_gaps(gaps, digest, clock_correction_s=start_s - digest.hour.timestamp())

    recorded_nights = [night for night in nights if nights[night].seconds_by_hour]
    first_shown_night = min(recorded_nights, default=last_night)
    return UnitHistory(
        nights=[nights[night] for night in range(first_shown_night, last_night + 1)],
        gaps=[gap for gap in reversed(gaps) if gap.duration_s >= _MIN_GAP_S],
    )


def _append_gaps(gaps: list[RecordingGap], digest: Digest, clock_correction_s: float) -> None:
    """Append a digest's unplanned gaps to `gaps`, merging adjacent ones of the same reason."""
    for gap in digest.gaps:
        if gap.reason in (OFF_SCHEDULE, TEST):
            continue
        start_s = gap.start.timestamp() + clock_correction_s
        end_s = start_s + gap.duration_s
        last = gaps[-1] if gaps else None
        if last and last.reason == gap.reason and start_s - last.end_s < _MAX_MERGE_DISTANCE_S:
            last.end_s = max(last.end_s, end_s)
        else:
            gaps.append(RecordingGap(start_s=start_s, end_s=end_s, reason=gap.reason))
