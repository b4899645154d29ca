"""A night's checklists for eBird's Nocturnal Flight Call Count protocol, in its Record Format."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from arud.domain.bands import BANDS
from arud.domain.locations import Coordinates, find_zone_name, load_zone_locations
from arud.domain.taxonomy import BIRD_CODE, get_taxon
from arud.domain.time import floor_to_hour, night_to_date
from arud.errors import ArudError
from arud.formats.tables import generate_csv_lines
from arud.hub.counts.classification import ClassifiedPeriod, classify_period
from arud.hub.counts.daylight import MINUTES_PER_HOUR, compute_sunlit_minutes
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.rules import CountRules
from arud.hub.counts.unlisted import ClassifiedCall
from arud.hub.db.sites import Site

_CIVIL_TWILIGHT_DEG = -6
_ASTRONOMICAL_TWILIGHT_DEG = -18
_PROTOCOL_CODE = "P54"
_TWILIGHT_REASON = "In twilight, which eBird's protocol does not cover"


@dataclass(eq=False)
class Checklist:
    """One checklist. Its calls are counted by eBird's names."""

    start_time: datetime  # local; its first minute of listening
    is_twilight: bool
    listened_s: float = 0
    calls: Counter[str] = field(default_factory=Counter)  # except unsure and disputed ones
    confirmed: Counter[str] = field(default_factory=Counter)

    @property
    def minutes(self) -> int:
        """The duration of listening, which eBird needs to be at least 1."""
        return max(1, round(self.listened_s / 60))


@dataclass(frozen=True)
class NightChecklists:
    """The checklists of one site and night."""

    site: Site
    night: int
    is_field_data: bool
    checklists: list[Checklist]  # only those with a confirmed call
    omitted_calls: dict[str, Counter[str]]  # by reason, then by name

    @property
    def has_omitted_twilight(self) -> bool:
        """Whether including twilight would add a checklist."""
        return _TWILIGHT_REASON in self.omitted_calls

    def to_csv(self, state: str = "", country: str = "") -> str:
        """Return the file to import into eBird. `country` defaults to that of the site's zone.

        Raises:
            ArudError: If there is no checklist.
        """
        if not self.checklists:
            cause = (
                "it needs a call that someone has confirmed under Review, heard after dark in an "
                "hour that has been summed"
            )
            if self.has_omitted_twilight:
                cause = "its confirmed calls are all in twilight; add twilight=yes to include them"
            date = night_to_date(self.night)
            raise ArudError(f"{self.site.name} has no checklist for the night of {date}: {cause}")
        country = country or _find_country_code(_require_coordinates(self.site))
        rows = [
            self._build_row(checklist, name, state, country)
            for checklist in self.checklists
            for name in sorted(checklist.confirmed)
        ]
        return "".join(generate_csv_lines((), rows))

    def _build_row(self, checklist: Checklist, name: str, state: str, country: str) -> list[object]:
        coordinates = _require_coordinates(self.site)
        return [
            name,
            "",  # genus
            "",  # species
            "X",  # number of birds: present, but not counted
            f"NFC {checklist.calls[name]}",
            _sanitize_text(self.site.name),
            round(coordinates.latitude, 5),
            round(coordinates.longitude, 5),
            f"{checklist.start_time:%m/%d/%Y}",
            f"{checklist.start_time:%H:%M}",
            state,
            country,
            _PROTOCOL_CODE,
            1,  # number of observers
            checklist.minutes,
            "N",  # whether all observations are reported
            "",  # distance
            "",  # area
            self._build_comment(checklist),
        ]

    def _build_comment(self, checklist: Checklist) -> str:
        sentences = []
        if not self.is_field_data:
            sentences.append("NOT FIELD DATA: do not submit.")
        if checklist.is_twilight:
            sentences.append("Twilight.")
        confirmations = "; ".join(
            f"{name} {call_count} of {checklist.calls[name]}"
            for name, call_count in sorted(checklist.confirmed.items())
        )
        sentences.append("Recorded and detected by arud.")
        sentences.append(f"Calls confirmed by a person: {confirmations}.")
        return " ".join(sentences)


def build_checklists(
    db: Connection, site: Site, night: int, rules: CountRules, includes_twilight: bool
) -> NightChecklists:
    """Return a night's checklists. Each lists only the names with a confirmed call on it.

    Args:
        includes_twilight: Whether civil to astronomical twilight gets checklists too.

    Raises:
        ArudError: If `site` has no coordinates.
    """
    start_s, end_s = get_night_period(site, night, night)
    period = classify_period(db, site, start_s, end_s, rules)
    checklists_by_minute = _assign_minutes(site, _sum_listened_s_by_minute(period))
    omitted_calls: dict[str, Counter[str]] = defaultdict(Counter)
    for call in period.calls:
        if not call.is_rejected and call.label not in BANDS:
            _add_call(call, checklists_by_minute.get(int(call.utc_s // 60)), omitted_calls)

    checklists = []
    for checklist in dict.fromkeys(checklists_by_minute.values()):
        is_omitted = checklist.is_twilight and not includes_twilight
        for name, call_count in checklist.calls.items():
            if name not in checklist.confirmed:
                omitted_calls["Not confirmed on their checklist"][name] += call_count
            elif is_omitted:
                omitted_calls[_TWILIGHT_REASON][name] += call_count
        if checklist.confirmed and not is_omitted:
            checklists.append(checklist)
    return NightChecklists(
        site=site,
        night=night,
        is_field_data=rules.source_group == "field",
        checklists=checklists,
        omitted_calls=dict(omitted_calls),
    )


def _add_call(
    call: ClassifiedCall, checklist: Checklist | None, omitted_calls: dict[str, Counter[str]]
) -> None:
    """Count `call` on `checklist`, or else in `omitted_calls` under the reason."""
    name = _find_ebird_name(call.label)
    status = call.stored.review_status if call.stored else "unchecked"
    if name is None:
        omitted_calls["No eBird name is known"][call.label] += call.call_count
    elif checklist is None or call.origin.clock != "trusted":
        omitted_calls["By day, undated, or in an hour not yet summed"][name] += call.call_count
    elif status in ("unsure", "disputed"):
        omitted_calls["Unsure or disputed"][name] += call.call_count
    else:
        checklist.calls[name] += call.call_count
        if status != "unchecked":
            checklist.confirmed[name] += call.call_count


def _sum_listened_s_by_minute(period: ClassifiedPeriod) -> dict[int, float]:
    """Return the seconds of each minute since 1970, in order. Recorders are not added up."""
    seconds_by_minute: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    midpoints_s = period.minutes.midpoints_s.tolist()
    listened_s = period.listened_s.tolist()
    for index, hour in enumerate(period.minutes.hours):
        if hour.origin.clock != "trusted":
            continue
        for midpoint_s, seconds in zip(midpoints_s[index], listened_s[index], strict=True):
            if seconds:
                seconds_by_minute[int(midpoint_s // 60)][hour.origin.recorder] += seconds
    return {
        minute: min(60, max(seconds_by_recorder.values()))
        for minute, seconds_by_recorder in sorted(seconds_by_minute.items())
    }


def _assign_minutes(site: Site, listened_s: dict[int, float]) -> dict[int, Checklist]:
    """Return the checklist of each minute between civil dusk and dawn.

    A new checklist starts on each local hour, and so at midnight, and where twilight ends.
    """
    coordinates = _require_coordinates(site)
    checklists: dict[tuple[int, bool], Checklist] = {}  # by the local hour's start, and twilight
    checklists_by_minute = {}
    for minute, seconds in listened_s.items():
        if _is_sun_above(coordinates, minute, _CIVIL_TWILIGHT_DEG):
            continue
        is_twilight = _is_sun_above(coordinates, minute, _ASTRONOMICAL_TWILIGHT_DEG)
        local_time = site.to_local_time(60 * minute)
        key = (minute - local_time.minute, is_twilight)
        if key not in checklists:
            # eBird would merge two with the same start, as in the hour that repeats in autumn.
            start_times = [checklist.start_time for checklist in checklists.values()]
            if local_time.fold and local_time.replace(fold=0) in start_times:
                local_time = site.to_local_time(60 * (minute + 1))
            checklists[key] = Checklist(local_time, is_twilight)
        checklists[key].listened_s += seconds
        checklists_by_minute[minute] = checklists[key]
    return checklists_by_minute


def _is_sun_above(coordinates: Coordinates, minute: int, elevation_deg: float) -> bool:
    flags = compute_sunlit_minutes(coordinates, floor_to_hour(60 * minute), elevation_deg)
    return bool(flags[minute % MINUTES_PER_HOUR])


def _find_ebird_name(label: str) -> str | None:
    """Return eBird's name for the taxon, or for its finest ancestor that eBird has a name for."""
    taxon = get_taxon(label)
    if taxon is None:
        return None
    lineage = map(get_taxon, (*taxon.lineage, BIRD_CODE))
    names = (member.ebird_name for member in lineage if member)
    return _sanitize_text(next(filter(None, names)))


def _require_coordinates(site: Site) -> Coordinates:
    if site.coordinates is None:
        raise ArudError(
            f"{site.name} has no position, which eBird needs; "
            "give it one with `arud hub site set NAME --location LAT,LON`"
        )
    return site.coordinates


def _find_country_code(coordinates: Coordinates) -> str:
    location = load_zone_locations().get(find_zone_name(coordinates))
    return location.country_code if location else ""


def _sanitize_text(text: str) -> str:
    """Remove quotation marks and line breaks, which eBird rejects, and commas, which need them."""
    return " ".join(re.sub(r'[",“”]', " ", text).split())
