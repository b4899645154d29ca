"""Parses the query parameters of the review pages, and resolves them against the database."""

from dataclasses import dataclass
from typing import Any

from flask import url_for
from pydantic import Field
from sqlalchemy import Connection

from arud.domain.time import night_to_date
from arud.hub.counts.invalidation import find_recorder_sites
from arud.hub.counts.lookup import find_recorders, find_single_taxon, find_sites
from arud.hub.counts.queries import (
    build_source_rules,
    list_site_nights,
    list_sites_with_records,
    load_night_summaries,
)
from arud.hub.counts.rules import CountRules
from arud.hub.db.sites import Site
from arud.hub.review.album import PAGE_SIZE, CallFilter, Cursor
from arud.hub.web.context import get_config, get_request_time_s
from arud.hub.web.parameters import PageParameters, TextParameter

_MAX_SKIPPED_NIGHTS = 7  # nights without calls that the default night may precede


class ReviewParameters(PageParameters):
    """The query parameters of the review pages."""

    hour: int | None = Field(default=None, ge=0, le=23)
    show: CallFilter | None = None
    start: str = Field(default="0-0", pattern=r"^\d{1,9}-\d{1,9}$")
    call: list[TextParameter] = Field(default=[], max_length=PAGE_SIZE)
    reviewer: TextParameter = ""
    verdict: TextParameter = ""
    note: TextParameter = ""

    @property
    def cursor(self) -> Cursor:
        """The album position that `start` encodes."""
        occurrence_index, item_index = self.start.split("-")
        return Cursor(occurrence_index=int(occurrence_index), item_index=int(item_index))


@dataclass(frozen=True)
class ReviewScope:
    """The sites, night and taxon that a review page covers.

    Attributes:
        all_sites: The sites that have records in the source group, for the site selector.
        sites: The selected sites on this page of sites.
        page: The number of this page of sites, from 1.
        site: The only site, if the parameters selected exactly one.
        nights: The nights on which any of `sites` has records, in order.
        night: The requested or default night; None if there is neither.
    """

    rules: CountRules
    all_sites: list[Site]
    sites: list[Site]
    page: int
    has_more_sites: bool
    site: Site | None
    nights: list[int]
    night: int | None
    taxon: str | None

    @property
    def source_parameter(self) -> str | None:
        """The value of the `source` query parameter, or None for field data."""
        source = self.rules.source or self.rules.source_group
        return None if source == "field" else source

    def build_url(self, endpoint: str = "review.show_album", **overrides: object) -> str:
        """Return a URL with this scope's parameters and `overrides`. None omits a parameter."""
        parameters: dict[str, Any] = {
            "night": None if self.night is None else night_to_date(self.night),
            "site": None if self.site is None else self.site.name,
            "taxon": self.taxon,
            "source": self.source_parameter,
            "page": None,
        }
        if self.page > 1 and "site" not in overrides:
            parameters["page"] = self.page
        parameters.update(overrides)
        return url_for(endpoint, **parameters)


def resolve_scope(
    db: Connection, parameters: ReviewParameters, sites_per_page: int | None = None
) -> ReviewScope:
    """Return the scope that `parameters` select. Without `sites_per_page`, it has all sites."""
    rules = build_source_rules(db, get_config().counts, parameters.source)
    all_sites = list_sites_with_records(db, rules.source_group)
    sites = find_sites(db, [parameters.site]) or all_sites
    if parameters.unit:
        for recorder in find_recorders(db, [parameters.unit]):
            recorder_sites = find_recorder_sites(db, recorder)
            sites = [site for site in sites if site in recorder_sites]

    has_more_sites = False
    if sites_per_page is not None:
        end_index = sites_per_page * parameters.page
        has_more_sites = len(sites) > end_index
        sites = sites[end_index - sites_per_page : end_index]

    nights_by_site = {site: set(list_site_nights(db, site, rules.source_group)) for site in sites}
    nights = sorted(set().union(*nights_by_site.values()))
    night = parameters.night
    if night is None:
        night = _find_default_night(db, nights_by_site, nights, rules)

    is_single_site = len(sites) == 1 and bool(parameters.site or parameters.unit)
    return ReviewScope(
        rules=rules,
        all_sites=all_sites,
        sites=sites,
        page=parameters.page,
        has_more_sites=has_more_sites,
        site=sites[0] if is_single_site else None,
        nights=nights,
        night=night,
        taxon=find_single_taxon(db, parameters.taxon) if parameters.taxon else None,
    )


def _find_default_night(
    db: Connection, nights_by_site: dict[Site, set[int]], nights: list[int], rules: CountRules
) -> int | None:
    """Return the latest night with calls, ignoring future nights, which a wrong clock causes."""
    if not nights:
        return None
    current_night = max(site.get_night(get_request_time_s()) for site in nights_by_site)
    past_nights = [night for night in nights if night <= current_night]
    if not past_nights:
        return nights[0]
    for night in reversed(past_nights[-_MAX_SKIPPED_NIGHTS:]):
        for site, site_nights in nights_by_site.items():
            if night in site_nights and load_night_summaries(db, site, [night], rules)[night].taxa:
                return night
    return past_nights[-1]
