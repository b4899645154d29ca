"""The Season and Species pages."""

from collections import Counter

from flask import Blueprint, render_template

from arud.domain.taxonomy import get_taxon
from arud.domain.time import night_to_date
from arud.errors import ArudError
from arud.hub.counts.lookup import expand_taxa, find_taxa, list_stored_tags
from arud.hub.counts.queries import list_recorded_nights
from arud.hub.counts.seasons import (
    SeasonTotals,
    get_season_range,
    list_recorded_seasons,
    load_season,
)
from arud.hub.counts.totals import TaxonTotals
from arud.hub.db.sites import Site
from arud.hub.review.items import ReviewItem, find_best_clips
from arud.hub.web.context import get_db
from arud.hub.web.page_context import PageContext, build_page_context
from arud.hub.web.plots import compute_axis

_MIN_SEASON_NIGHTS = 7  # until a season has this many, the previous one is the default
_MAX_OTHER_YEARS = 4
_MAX_COMPARED_SITES = 8
_MAX_CLIP_SITES = 2
_MAX_CLIPS = 4

blueprint = Blueprint("seasons", __name__)


@blueprint.get("/season")
def show_season() -> str:
    """Show one season night by night, beside the same season of another year."""
    context = build_page_context()
    night_range, season_ranges = _select_season(context)
    season = _load_selected_season(context, night_range)
    other_ranges = _list_other_years(night_range, season_ranges)
    other_season = None
    if other_ranges:
        other_range = _select_compared_year(other_ranges, context.parameters.against)
        other_season = _load_selected_season(context, other_range)
    site_seasons = _load_site_seasons(context, season, None)
    return render_template(
        "season.html",
        context=context,
        season_ranges=season_ranges,
        season=season,
        other_ranges=other_ranges,
        other_season=other_season,
        axis=compute_axis(season, [other_season] if other_season else []),
        site_seasons=sorted(site_seasons.items(), key=lambda item: -(item[1].total.rate or -1)),
        tags=list_stored_tags(get_db()),
    )


@blueprint.get("/species")
def show_species() -> str:
    """Show the passage of one taxon by year and by site, or without a taxon, that of each."""
    context = build_page_context()
    label = _find_single_taxon(context.parameters.taxon)
    night_range, season_ranges = _select_season(context)
    season = _load_selected_season(context, night_range)
    if label is None:
        return render_template(
            "every_species.html",
            context=context,
            season_ranges=season_ranges,
            season=season,
            axis=compute_axis(season, []),
        )

    other_ranges = _list_other_years(night_range, season_ranges)[:_MAX_OTHER_YEARS]
    other_seasons = [_load_selected_season(context, other_range) for other_range in other_ranges]
    site_seasons = _load_site_seasons(context, season, label)
    return render_template(
        "species.html",
        context=context,
        season_ranges=season_ranges,
        season=season,
        label=label,
        other_seasons=other_seasons,
        site_seasons=site_seasons,
        axis=compute_axis(season, other_seasons),
        clips=_load_best_clips(context, site_seasons, label),
        related_taxa=_find_related_taxa(season, label),
    )


def _select_season(context: PageContext) -> tuple[range, list[range]]:
    """Return the nights of the season to show, and of all seasons to offer, the latest first."""
    db = get_db()
    season_ranges = list_recorded_seasons(db, context.site_filter, context.last_valid_night)
    if context.parameters.night or not season_ranges:
        night_range = get_season_range(context.parameters.night or context.current_night)
        return night_range, sorted({night_range, *season_ranges}, key=lambda nights: -nights.start)
    for night_range in season_ranges[:2]:
        nights = list_recorded_nights(db, context.site_filter, night_range, _MIN_SEASON_NIGHTS)
        if len(nights) == _MIN_SEASON_NIGHTS:
            return night_range, season_ranges
    return season_ranges[0], season_ranges


def _list_other_years(night_range: range, season_ranges: list[range]) -> list[range]:
    """Return the same half of the other years: earlier before later, and the nearest first."""
    month = night_to_date(night_range.start).month
    other_ranges = [
        other_range
        for other_range in season_ranges
        if other_range != night_range and night_to_date(other_range.start).month == month
    ]
    return sorted(
        other_ranges,
        key=lambda other: (other.start > night_range.start, abs(other.start - night_range.start)),
    )


def _select_compared_year(other_ranges: list[range], year: int | None) -> range:
    """Return the season of `year`, or the first of `other_ranges` if there is none."""
    for other_range in other_ranges:
        if night_to_date(other_range.start).year == year:
            return other_range
    return other_ranges[0]


def _load_selected_season(context: PageContext, night_range: range) -> SeasonTotals:
    context.check_excluded_tags(night_range[0], night_range[-1])
    return load_season(get_db(), context.site_filter, night_range, context.last_valid_night)


def _load_site_seasons(
    context: PageContext, season: SeasonTotals, label: str | None
) -> dict[Site, SeasonTotals]:
    """Return the season at each of the sites that most often had the most calls of a night."""
    if context.single_site:
        return {context.single_site: season}
    top_calls = _sum_top_site_calls(season, label)
    sites = sorted(context.sites, key=lambda site: -top_calls[site.key])[:_MAX_COMPARED_SITES]
    site_seasons = {}
    for site in sites:
        site_filter = context.site_filter.restrict_to_site(site)
        site_season = load_season(
            get_db(), site_filter, season.night_range, context.last_valid_night
        )
        if site_season.by_night:
            site_seasons[site] = site_season
    return site_seasons


def _sum_top_site_calls(season: SeasonTotals, label: str | None) -> Counter[int]:
    """Return, by site key, its calls of `label` or any taxon on the nights when it had the most."""
    top_calls: Counter[int] = Counter()
    for totals in season.by_night.values():
        taxa = [totals.get_taxon(label)] if label else totals.taxa.values()
        for taxon in taxa:
            top_calls[taxon.top_site_key] += taxon.top_site_calls
    return top_calls


def _find_single_taxon(name: str) -> str | None:
    labels = find_taxa(get_db(), [name])
    if len(labels) > 1:
        raise ArudError("taxon: this page shows one at a time; Season shows them all")
    return next(iter(labels), None)


def _find_related_taxa(season: SeasonTotals, label: str) -> list[tuple[str, TaxonTotals]]:
    """Return the members and the ancestors of `label` that have calls."""
    related_labels = set(expand_taxa([label]))
    taxon = get_taxon(label)
    if taxon:
        related_labels.update(taxon.lineage)
    related_labels.discard(label)
    return [
        (other, totals) for other, totals in season.total.ranked_taxa if other in related_labels
    ]


def _load_best_clips(
    context: PageContext, site_seasons: dict[Site, SeasonTotals], label: str
) -> list[ReviewItem]:
    def get_ranking_score(site: Site) -> tuple[int, int]:
        taxon = site_seasons[site].total.get_taxon(label)
        return taxon.confirmed, taxon.calls

    cards: list[ReviewItem] = []
    for site in sorted(site_seasons, key=get_ranking_score, reverse=True)[:_MAX_CLIP_SITES]:
        by_night = site_seasons[site].by_night
        nights = [night for night, totals in by_night.items() if totals.get_taxon(label).calls]
        cards += find_best_clips(get_db(), site, nights, label, context.rules, _MAX_CLIPS)
        if len(cards) >= _MAX_CLIPS:
            break
    return cards[:_MAX_CLIPS]
