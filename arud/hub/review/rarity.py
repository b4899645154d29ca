"""Ranks the taxa of one night at one site by how unusual they are there."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.domain.bands import BANDS
from arud.domain.clips import is_rare
from arud.domain.taxonomy import get_taxon, resolve_label
from arud.domain.time import get_season_start
from arud.hub.counts.aggregation import count_calls_by_label
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.queries import list_site_nights, load_night_summaries
from arud.hub.counts.records import build_origin_condition
from arud.hub.counts.rules import CountRules
from arud.hub.counts.summaries import TaxonCount
from arud.hub.db.sites import Site, read_location_keys
from arud.hub.db.tables import calls, origins


class TaxonOccurrence(NamedTuple):
    """A taxon, or a band of unnamed calls, on one night at one site.

    Attributes:
        counts: Its calls on that night.
        season_call_count: Its calls in the season through that night. The night's own calls
            are included whatever their verdicts.
        is_new: Whether no call counts under this taxon on an earlier night of the season.
        out_of_range_count: Its calls on that night that sound like a species out of range.
    """

    site: Site
    taxon: str
    counts: TaxonCount
    season_call_count: int
    is_new: bool
    is_rare: bool
    out_of_range_count: int

    @property
    def sort_key(self) -> tuple[object, ...]:
        """Sorts out of range, rare, new, other and unnamed; then species and small counts first."""
        known_taxon = get_taxon(self.taxon)
        is_species = known_taxon is None or known_taxon.level == "species"
        return (
            not self.out_of_range_count,
            self.taxon in BANDS,
            not self.is_rare,
            not self.is_new,
            not is_species,
            self.season_call_count,
            self.site.name.casefold(),
            self.taxon,
        )


class RareCall(NamedTuple):
    """The codes of a call's broad taxon, and of the species out of range that it sounds like."""

    taxon: str
    rarity: str


def read_rare_calls(db: Connection, site: Site, night: int, rules: CountRules) -> list[RareCall]:
    """Return the calls of `night` that have a rarity, whatever their verdicts."""
    start_s, end_s = get_night_period(site, night, night)
    query = (
        select(calls.c.taxon, calls.c.rarity)
        .join(origins, origins.c.key == calls.c.origin)
        .where(calls.c.rarity.is_not(None), build_origin_condition(rules))
        .where(calls.c.place.in_(read_location_keys(db, [site.key])))
        .where(calls.c.utc_ms >= round(1000 * start_s), calls.c.utc_ms < round(1000 * end_s))
    )
    return [RareCall(row.taxon, resolve_label(row.rarity)) for row in db.execute(query)]


def list_occurrences(
    db: Connection, site: Site, night: int, rules: CountRules
) -> list[TaxonOccurrence]:
    """Return the taxa of `night` by `sort_key`, even those whose calls were all rejected."""
    stored_nights = list_site_nights(db, site, rules.source_group)
    if night not in stored_nights:
        return []
    season_start = get_season_start(night)
    earlier_nights = [number for number in stored_nights if season_start <= number < night]
    earlier_call_counts = count_calls_by_label(db, site, earlier_nights, rules)
    night_counts = load_night_summaries(db, site, [night], rules)[night].taxa

    # The night contributes its detections, so that verdicts do not reorder a page during review.
    detected_count = sum(counts.detected for counts in night_counts.values())
    season_total = earlier_call_counts.total() + detected_count
    out_of_range_counts = Counter(call.taxon for call in read_rare_calls(db, site, night, rules))
    occurrences = []
    for taxon, counts in night_counts.items():
        season_call_count = earlier_call_counts[taxon] + (counts.detected or counts.calls)
        is_named = taxon not in BANDS
        occurrences.append(
            TaxonOccurrence(
                site=site,
                taxon=taxon,
                counts=counts,
                season_call_count=season_call_count,
                is_new=is_named and earlier_call_counts[taxon] == 0,
                is_rare=is_named and is_rare(season_call_count, season_total),
                out_of_range_count=out_of_range_counts[taxon],
            )
        )
    return sorted(occurrences, key=lambda occurrence: occurrence.sort_key)
