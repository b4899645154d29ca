"""Builds the report of one night, from the same summaries as `counts.csv`."""

from dataclasses import replace

from sqlalchemy import Connection

from arud.domain.bands import BANDS
from arud.domain.clips import is_rare
from arud.domain.formatting import format_count
from arud.domain.taxonomy import get_taxon_names, is_resident
from arud.domain.time import DAY_S, get_night, night_to_date
from arud.hub.config import CountSettings
from arud.hub.counts.daylight import is_dark
from arud.hub.counts.night_overview import RankedSite
from arud.hub.counts.queries import (
    SiteFilter,
    build_source_rules,
    list_recorded_nights,
    list_sites_with_records,
    load_site_nights,
)
from arud.hub.counts.seasons import SeasonTotals, get_season_range, load_season
from arud.hub.counts.summaries import CountSummary
from arud.hub.counts.totals import CountTotals
from arud.hub.db.sites import Site
from arud.hub.fleet.units import list_live_unit_sites
from arud.hub.formatting import format_full_date, format_list, format_number, format_taxon
from arud.hub.report.descriptions import (
    describe_rank,
    describe_site,
    describe_taxon,
    describe_timing,
    describe_totals,
)
from arud.hub.report.document import (
    Report,
    ReportItem,
    ReportSection,
    build_page_url,
    get_public_site_name,
)
from arud.hub.report.problems import describe_lost_time, describe_outages
from arud.hub.report.rate_notes import describe_total_terms, has_other_models, list_correction_notes

_MAX_TAXA = 25
_MAX_RARE_TAXA = 8
_MAX_SITES = 10
_MAX_DETAILED_SITES = 5
_MAX_PROBLEMS = 15
_DELAY_AFTER_SUNRISE_S = 1800  # by then, the digest of the last dark hour has arrived


def get_last_completed_night(site: Site, now_s: float) -> int:
    """Return the latest night that has ended at `site`, and whose digests should have arrived."""
    night = site.get_night(now_s)
    is_after_midnight = now_s - site.get_night_start_s(night) > DAY_S / 2
    if is_after_midnight and not is_dark(site, now_s - _DELAY_AFTER_SUNRISE_S):
        return night
    return night - 1


def build_report_filter(
    db: Connection, settings: CountSettings, source: str | None = None
) -> SiteFilter:
    """Select all sites, and the whole group of `source`, so that live and imported data combine."""
    rules = replace(build_source_rules(db, settings, source), source=None)
    sites = list_sites_with_records(db, rules.source_group)
    return SiteFilter(sites, rules, is_all_sites=True)


def find_default_night(db: Connection, site_filter: SiteFilter, now_s: float) -> int:
    """Return last night or, if no unit should have listened to it, the latest with records."""
    completed_nights = [get_last_completed_night(site, now_s) for site in site_filter.sites]
    last_night = max(completed_nights, default=get_night(now_s, 0) - 1)
    recorded_nights = list_recorded_nights(db, site_filter, range(last_night + 1), limit=1)
    if recorded_nights:
        is_field_data = site_filter.rules.source_group == "field"
        if is_field_data and list_live_unit_sites(db):
            return last_night
        return recorded_nights[0]
    # A new hub may have records only of the night in progress.
    recorded_nights = list_recorded_nights(db, site_filter, range(last_night + 2), limit=1)
    return recorded_nights[0] if recorded_nights else last_night


def build_report(db: Connection, site_filter: SiteFilter, night: int, now_s: float) -> Report:
    """Return the report of `night`. Sections that would be empty are omitted."""
    builder = _ReportBuilder(db, site_filter, night)
    sections = [
        ReportSection("What flew", builder.list_taxa()),
        ReportSection("Residents, which are in no total", builder.list_residents()),
        ReportSection("Where and when", builder.list_sites()),
        ReportSection("New, or needs checking", builder.list_notable_taxa()),
        ReportSection("Trouble", builder.list_problems()),
    ]
    return Report(
        night=night,
        title=f"Night flight calls: the night of {format_full_date(night)}",
        summary=builder.build_summary(now_s),
        sections=[section for section in sections if section.items],
    )


class _ReportBuilder:
    """Loads the counts of one night, and turns them into the parts of its report."""

    def __init__(self, db: Connection, site_filter: SiteFilter, night: int) -> None:
        self._db = db
        self._site_filter = site_filter
        self._night = night
        self._source_group = site_filter.rules.source_group
        self._summaries: dict[Site, CountSummary] = {}
        self._totals = CountTotals()
        self._active_sites: list[Site] = []  # those with listening time or calls
        self._public_names: dict[int, str] = {}  # of the active sites, by key
        for site_night in load_site_nights(db, site_filter, [night]):
            site, summary = site_night.site, site_night.summary
            if summary.is_empty:
                continue
            self._summaries[site] = summary
            self._totals.add_summary(summary, site.key)
            if summary.listened_s or summary.taxa:
                self._active_sites.append(site)
                self._public_names[site.key] = get_public_site_name(site, summary.recorders)
        self._season = self._load_season(site_filter)

    def build_summary(self, now_s: float) -> str:
        """Return the opening paragraph."""
        sentences = [describe_totals(self._totals, len(self._active_sites))]
        if rank := describe_rank(self._season.rates, self._night):
            sentences.append(f"Allowing for what could be heard, that is {rank}.")
            sentences.append(f"The rate comes from {describe_total_terms(self._totals)}.")
            sentences += list_correction_notes([self._totals])
            if note := self._describe_other_models():
                sentences.append(note)
        if any(get_last_completed_night(site, now_s) < self._night for site in self._summaries):
            sentences.append("The night is not over yet.")
        if self._source_group != "field":
            sentences.append(f"These are {self._source_group} records, not field data.")
        return " ".join(sentences)

    def list_taxa(self) -> list[ReportItem]:
        """List the migrants by number of calls, followed by the unnamed calls of each band."""
        labels = [label for label, _ in self._totals.ranked_taxa if not is_resident(label)]
        taxa = [label for label in labels if label not in BANDS]
        items = [self._build_taxon_item(taxon) for taxon in taxa[:_MAX_TAXA]]
        other_counts = [
            f"{_get_english_name(taxon)} {self._totals.taxa[taxon].calls:,}"
            for taxon in taxa[_MAX_TAXA:]
        ]
        if other_counts:
            items.append(ReportItem(f"Also: {'; '.join(other_counts)}."))
        items += [self._build_taxon_item(label) for label in labels if label in BANDS]
        return items

    def list_residents(self) -> list[ReportItem]:
        """List the resident taxa by number of calls."""
        labels = [label for label, _ in self._totals.ranked_taxa if is_resident(label)]
        return _truncate_items([self._build_taxon_item(label) for label in labels], _MAX_TAXA)

    def list_sites(self) -> list[ReportItem]:
        """List the sites by rate, with details for the busiest."""
        sites = [RankedSite(site, self._summaries[site]) for site in self._active_sites]
        sites.sort(key=lambda ranked: ranked.sort_key)
        items = [
            self._build_site_item(ranked, is_detailed=index < _MAX_DETAILED_SITES)
            for index, ranked in enumerate(sites[:_MAX_SITES])
        ]
        if other_sites := sites[_MAX_SITES:]:
            site_count = format_count(len(other_sites), "other site")
            call_count = sum(ranked.summary.call_count for ranked in other_sites)
            text = f"{site_count}: {format_count(call_count, 'call')}."
            items.append(ReportItem(text, self._build_url("night")))
        return items

    def list_notable_taxa(self) -> list[ReportItem]:
        """List the season's first records, and then rare taxa with no confirmed call."""
        first_nights = self._season.find_first_nights()
        # On the season's first night with calls, every taxon would be new.
        has_earlier_calls = any(night != self._night for night in first_nights.values())
        season_totals = self._season.total
        new_items, rare_names = [], []
        for label, totals in reversed(self._totals.ranked_taxa):
            if label in BANDS:
                continue
            season_call_count = season_totals.get_taxon(label).calls
            if has_earlier_calls and first_nights.get(label) == self._night:
                new_items.append(self._build_first_record_item(label))
            elif not totals.confirmed and is_rare(season_call_count, season_totals.calls):
                rare_names.append(_get_english_name(label))
        items = _truncate_items(new_items, _MAX_TAXA)
        if rare_names:
            text = f"Few this season, and not confirmed: {format_list(rare_names, _MAX_RARE_TAXA)}."
            items.append(ReportItem(text, self._build_url("review")))
        return items

    def list_problems(self) -> list[ReportItem]:
        """List unit outages and lost listening time."""
        sentences = []
        if self._source_group == "field":
            sentences += describe_outages(self._db, self._night)
        sentences += describe_lost_time(self._summaries)
        if not sentences and self._active_sites:
            sentences.append("None is known.")
        items = [ReportItem(sentence, "fleet") for sentence in sentences]
        return _truncate_items(items, _MAX_PROBLEMS)

    def _describe_other_models(self) -> str | None:
        """Return a sentence if some of the nights in the ranking had other models."""
        other_count = sum(
            has_other_models(self._season.by_night[night], self._totals)
            for night in self._season.rates
        )
        if not other_count:
            return None
        nights = format_count(other_count, "earlier night")
        return f"Other models analysed {nights}, which alone can change a rate."

    def _build_taxon_item(self, label: str) -> ReportItem:
        totals = self._totals.taxa[label]
        top_site_name = None
        if len(self._active_sites) > 1:
            top_site_name = self._public_names.get(totals.top_site_key)
        text = describe_taxon(label, totals, top_site_name)
        return ReportItem(text, self._build_url("review", taxon=label))

    def _build_first_record_item(self, label: str) -> ReportItem:
        totals = self._totals.taxa[label]
        site_name = self._public_names[totals.top_site_key]
        review_status = "confirmed" if totals.confirmed else "it needs checking"
        text = f"{format_taxon(label)}: the first of the season, at {site_name}; {review_status}."
        if not self._season.could_name_before(label, self._night):
            text += " Earlier nights' models could not name it."
        return ReportItem(text, self._build_url("review", taxon=label))

    def _build_site_item(self, ranked: RankedSite, is_detailed: bool) -> ReportItem:
        site, totals = ranked.site, ranked.totals
        details = []
        if is_detailed:
            details.append(describe_timing(self._db, site, self._night, self._site_filter.rules))
            if len(self._site_filter.sites) > 1:  # otherwise the summary has the same rank
                site_season = self._load_season(self._site_filter.restrict_to_site(site))
                details.append(describe_rank(site_season.rates, self._night))
                if totals.rate is not None:
                    details.append(f"the rate comes from {describe_total_terms(totals)}")
        elif totals.rate is not None:
            details.append(f"{format_number(totals.rate)} calls an hour")
        text = describe_site(site, ranked.summary, details)
        if get_public_site_name(site) != site.name:  # the URL would reveal its coordinates
            return ReportItem(text, self._build_url("night"))
        return ReportItem(text, self._build_url("night", site=site.name))

    def _load_season(self, site_filter: SiteFilter) -> SeasonTotals:
        return load_season(self._db, site_filter, get_season_range(self._night), self._night)

    def _build_url(self, page: str, **parameters: str) -> str:
        """Return the URL of `page` for the report's night and source group."""
        source = None if self._source_group == "field" else self._source_group
        return build_page_url(page, **parameters, night=night_to_date(self._night), source=source)


def _get_english_name(label: str) -> str:
    english_name, _ = get_taxon_names(label)
    return english_name


def _truncate_items(items: list[ReportItem], max_count: int) -> list[ReportItem]:
    """Replace the items after `max_count` by their number, unless that would save no line."""
    if len(items) <= max_count + 1:
        return items
    return [*items[:max_count], ReportItem(f"And {len(items) - max_count:,} more.")]
