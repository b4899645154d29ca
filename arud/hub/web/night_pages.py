"""The Tonight and Night pages."""

from typing import NamedTuple

from flask import Blueprint, render_template

from arud.domain.bands import BANDS
from arud.domain.taxonomy import is_resident
from arud.hub.counts.daylight import is_dark
from arud.hub.counts.lookup import list_stored_tags
from arud.hub.counts.night_overview import NightOverview, compute_hour_slots, load_night_overview
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.queries import list_recorded_nights
from arud.hub.counts.seasons import get_season_range, load_season
from arud.hub.counts.totals import DEAF_REASON, TaxonTotals, sum_totals
from arud.hub.fleet.alerts import AlertRecord, list_active_alerts
from arud.hub.review.items import ReviewItem, read_items
from arud.hub.sensitivity.probabilities import MIN_USABLE_PROBABILITY
from arud.hub.web.context import get_db
from arud.hub.web.page_context import PageContext, build_page_context
from arud.hub.web.parameters import Pagination

_MAX_HOURLY_SITES = 8  # the hourly table reads every call of these
_SITES_PER_PAGE = 50
_MAX_LATEST_CALL_SITES = 4
_MAX_LATEST_CALLS = 8
_ARRIVAL_NIGHTS = 3  # a taxon is listed as new for this many nights

blueprint = Blueprint("nights", __name__)
blueprint.context_processor(lambda: {"DEAF_REASON": DEAF_REASON})


class Arrival(NamedTuple):
    """A taxon's first night of the season."""

    label: str
    night: int
    totals: TaxonTotals  # of that night
    was_nameable: bool  # by the models of the season's earlier nights


@blueprint.get("/")
def show_tonight() -> str:
    """Show tonight so far, or last night during the day."""
    context = build_page_context()
    night = context.current_night
    context.check_excluded_tags(night, night)
    overview = load_night_overview(get_db(), context.site_filter, night)
    arrivals = None
    if context.rules.is_unfiltered:
        arrivals = _find_arrivals(context, overview, night)
    site = context.easternmost_site
    return render_template(
        "tonight.html",
        context=context,
        night=night,
        overview=overview,
        is_dark=site is None or is_dark(site, context.now_s),
        latest_night=_find_latest_recorded_night(context),
        latest_calls=_load_latest_calls(context, overview, night),
        alerts=_load_alerts(context),
        arrivals=arrivals,
        new_labels={arrival.label for arrival in arrivals or () if arrival.night == night},
    )


@blueprint.get("/night")
def show_night() -> str:
    """Show one night by hour and by site; by default, the latest that has listening time."""
    db = get_db()
    context = build_page_context()
    latest_night = _find_latest_recorded_night(context)
    night = context.parameters.night
    if night is None:
        night = context.current_night if latest_night is None else latest_night
    context.check_excluded_tags(night, night)
    overview = load_night_overview(db, context.site_filter, night)
    hourly_sites = [ranked.site for ranked in overview.ranked_sites[:_MAX_HOURLY_SITES]]
    slots = compute_hour_slots(db, hourly_sites, night, context.rules, context.now_s)
    return render_template(
        "night.html",
        context=context,
        night=night,
        overview=overview,
        latest_night=latest_night,
        site_page=Pagination(overview.ranked_sites, context.parameters.page, _SITES_PER_PAGE),
        hourly_sites=hourly_sites,
        slots=slots,
        slots_total=sum_totals(slot.totals for slot in slots),
        min_usable_probability=MIN_USABLE_PROBABILITY,
        tags=list_stored_tags(db),
    )


def _find_latest_recorded_night(context: PageContext) -> int | None:
    """Prefer last night during the day, even if a unit is listening in the afternoon."""
    for last_night in (context.current_night, context.last_valid_night):
        nights = list_recorded_nights(get_db(), context.site_filter, range(last_night + 1), 1)
        if nights:
            return nights[0]
    return None


def _load_alerts(context: PageContext) -> list[AlertRecord]:
    alerts = list_active_alerts(get_db())
    if context.site_filter.is_all_sites:
        return alerts
    return [alert for alert in alerts if alert.site.key in context.site_filter.sites_by_key]


def _load_latest_calls(
    context: PageContext, overview: NightOverview, night: int
) -> list[ReviewItem]:
    """Return the latest calls that are not rejected; only those with a clip, if any has one."""
    active_sites = [ranked for ranked in overview.ranked_sites if ranked.summary.call_count]
    active_sites.sort(key=lambda ranked: -ranked.summary.updated_s)
    cards: list[ReviewItem] = []
    for ranked in active_sites[:_MAX_LATEST_CALL_SITES]:
        start_s, end_s = get_night_period(ranked.site, night, night)
        cards += read_items(get_db(), ranked.site, start_s, end_s, context.rules)
    cards = [card for card in cards if card.call.review_status != "rejected"]
    playable_cards = [card for card in cards if card.clip]
    return sorted(playable_cards or cards, key=lambda card: -card.call.utc_ms)[:_MAX_LATEST_CALLS]


def _find_arrivals(context: PageContext, overview: NightOverview, night: int) -> list[Arrival]:
    """Return the migrants that were first heard on `night` or shortly before, the latest first.

    The season's first night has no arrivals, since every taxon would be one.
    """
    season = load_season(get_db(), context.site_filter, get_season_range(night), night - 1)
    if not season.by_night:
        return []
    first_nights = season.find_first_nights()
    candidates = [
        (label, night, totals)
        for label, totals in overview.total.ranked_taxa
        if label not in first_nights and label not in BANDS
    ]
    last_excluded_night = max(night - _ARRIVAL_NIGHTS, min(season.by_night))
    for label, first_night in reversed(first_nights.items()):
        if first_night > last_excluded_night:
            candidates.append((label, first_night, season.by_night[first_night].taxa[label]))
    return [
        Arrival(label, first_night, totals, season.could_name_before(label, first_night))
        for label, first_night, totals in candidates
        if not is_resident(label)
    ]
