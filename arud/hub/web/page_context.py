"""The sites, rules and time that a page of counts shows, and its links to other pages."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from flask import url_for

from arud.domain.time import get_night, night_to_date
from arud.hub.counts.daylight import get_current_night
from arud.hub.counts.lookup import find_sites, find_tags, normalize_name
from arud.hub.counts.queries import (
    SiteFilter,
    build_source_rules,
    list_sites_with_records,
    list_source_groups,
)
from arud.hub.counts.rules import CountRules, SourceGroup
from arud.hub.counts.selection import parse_selection
from arud.hub.db.sites import Site
from arud.hub.web.context import get_config, get_db, get_request_time_s
from arud.hub.web.parameters import PageParameters, get_query_values, parse_page_parameters

_LAST_VALID_NIGHT = 375_000  # in the year 2996
_MAX_LONGITUDE = 180  # where each night starts first


@dataclass(frozen=True)
class PageContext:
    """What the request selects. Templates get it as `context`."""

    parameters: PageParameters
    site_filter: SiteFilter
    all_sites: list[Site]  # those with records in the selected source group
    source_groups: list[SourceGroup]  # those with records
    now_s: float

    @property
    def rules(self) -> CountRules:
        """The counting rules."""
        return self.site_filter.rules

    @property
    def sites(self) -> list[Site]:
        """The selected sites."""
        return self.site_filter.sites

    @property
    def source(self) -> str:
        """The selected source, or else the source group."""
        return self.rules.source or self.rules.source_group

    @property
    def source_parameter(self) -> str | None:
        """The value of `source` in links, which omit the default."""
        return None if self.source == "field" else self.source

    @property
    def site_parameter(self) -> str | None:
        """The value of `site` in links: the site's full name, or the text that matches several."""
        if self.parameters.site and self.single_site:
            return self.single_site.name
        return self.parameters.site or None

    @property
    def single_site(self) -> Site | None:
        """The selected site, if there is exactly one."""
        return self.sites[0] if len(self.sites) == 1 else None

    @cached_property
    def easternmost_site(self) -> Site | None:
        """The selected site at which the night starts first."""
        return max(self.sites, key=lambda site: site.longitude or -_MAX_LONGITUDE, default=None)

    @cached_property
    def current_night(self) -> int:
        """Tonight once the sun has set at any selected site, and otherwise last night."""
        if self.easternmost_site is None:
            return get_night(self.now_s, None)
        return get_current_night(self.easternmost_site, self.now_s)

    @property
    def last_valid_night(self) -> int:
        """The last night to show. Future field data has a wrong clock; a replay has any date."""
        if self.rules.source_group == "field":
            return get_night(self.now_s, _MAX_LONGITUDE)
        return _LAST_VALID_NIGHT

    def build_url(self, endpoint: str, night: int | None = None, **overrides: Any) -> str:
        """Return a URL that keeps the selected site, source and excluded tags."""
        values: dict[str, Any] = {
            "site": self.site_parameter,
            "without": sorted(self.rules.excluded_tags),
            "source": self.source_parameter,
            "night": None if night is None else night_to_date(night),
        }
        return url_for(endpoint, **(values | overrides))

    def build_review_url(self, night: int | None, **overrides: Any) -> str:
        """Return the URL of the calls behind a count. Review shows one site or all of them."""
        values: dict[str, Any] = {"site": None, "without": None, "show": "all"}
        if self.single_site:
            values["site"] = self.single_site.name
        return self.build_url("review.show_album", night, **(values | overrides))

    def check_excluded_tags(self, first_night: int, last_night: int) -> None:
        """Raise `ArudError`, as exports do, if tags are excluded where no tagger ran."""
        if not self.rules.excluded_tags:
            return
        filters = {
            "without": list(self.rules.excluded_tags),
            "source": [self.source],
            "night": [f"{night_to_date(first_night)}..{night_to_date(last_night)}"],
        }
        if self.parameters.site:
            filters["site"] = [site.name for site in self.sites]
        parse_selection(get_db(), filters, self.rules.settings)


def build_page_context() -> PageContext:
    """Return the context that the current request's query parameters select."""
    db = get_db()
    parameters = parse_page_parameters()
    excluded_tags = find_tags(db, get_query_values().get("without", []))
    rules = build_source_rules(db, get_config().counts, parameters.source)
    rules = replace(rules, excluded_tags=excluded_tags)
    all_sites = list_sites_with_records(db, rules.source_group)
    if parameters.site:
        site_filter = SiteFilter(_search_sites(all_sites, parameters.site), rules)
    else:
        site_filter = SiteFilter(all_sites, rules, is_all_sites=True)
    return PageContext(
        parameters=parameters,
        site_filter=site_filter,
        all_sites=all_sites,
        source_groups=list_source_groups(db),
        now_s=get_request_time_s(),
    )


def _search_sites(sites: list[Site], search_text: str) -> list[Site]:
    """Return the site with that name, or else all whose names contain `search_text`."""
    search_key = normalize_name(search_text)
    exact_matches = [site for site in sites if normalize_name(site.name) == search_key]
    partial_matches = [site for site in sites if search_key in normalize_name(site.name)]
    return exact_matches or partial_matches or find_sites(get_db(), [search_text])
