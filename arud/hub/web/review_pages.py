"""The Review page: albums of a night's calls, of calls selected by id, and of disputed calls."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from flask import Blueprint, Response, render_template
from sqlalchemy import Connection

from arud.domain.clips import CLIP_REASON_DESCRIPTIONS
from arud.hub.counts.lookup import expand_taxa
from arud.hub.review.album import PAGE_SIZE, AlbumPage, AlbumQuery, read_album_page
from arud.hub.review.clip_requests import get_missing_clips
from arud.hub.review.history import find_disputed_call_ids
from arud.hub.review.items import ReviewItem, find_items_by_id, get_items_by_id
from arud.hub.review.media import VIEWPORTS
from arud.hub.review.rarity import TaxonOccurrence, list_occurrences
from arud.hub.web.context import get_db, get_request_time_s
from arud.hub.web.parameters import parse_parameters
from arud.hub.web.review_formatting import serialize_call_state
from arud.hub.web.review_media import assign_sprite_slots
from arud.hub.web.review_scope import ReviewParameters, ReviewScope, resolve_scope

_SITES_PER_PAGE = 24  # the whole season's summaries are read for each

blueprint = Blueprint("review", __name__, url_prefix="/review")


class SectionEntry(NamedTuple):
    """A call in a section. `occurrence` is set if the call needs its own rarity badge."""

    item: ReviewItem
    occurrence: TaxonOccurrence | None = None


@dataclass(frozen=True)
class Section:
    """The calls under one heading. `occurrence` is set if they share one taxon and site."""

    entries: list[SectionEntry]
    occurrence: TaxonOccurrence | None = None


@blueprint.get("")
def show_album() -> str:
    """Show a page of one night's calls, or the calls that the `call` parameters identify."""
    parameters = parse_parameters(ReviewParameters)
    db = get_db()
    if parameters.call:
        sections = _build_single_section(get_items_by_id(db, parameters.call))
        return _render_album("review_calls.html", sections)
    scope = resolve_scope(db, parameters, _SITES_PER_PAGE)
    if scope.night is None:
        return _render_album(
            "review_night.html",
            [],
            scope=scope,
            page=AlbumPage(),
            call_filter=None,
            local_hour=None,
        )
    return _render_night(db, scope, scope.night, parameters)


@blueprint.get("/disputes")
def show_disputes() -> str:
    """Show the latest calls on which reviewers disagree."""
    db = get_db()
    items = find_items_by_id(db, find_disputed_call_ids(db, PAGE_SIZE))
    return _render_album("review_disputes.html", _build_single_section(items))


@blueprint.after_request
def _disable_caching(response: Response) -> Response:
    """Otherwise the browser's back button would show outdated verdicts."""
    response.cache_control.no_store = True
    return response


def _render_night(
    db: Connection, scope: ReviewScope, night: int, parameters: ReviewParameters
) -> str:
    all_occurrences = []
    for site in scope.sites:
        all_occurrences += list_occurrences(db, site, night, scope.rules)
    all_occurrences.sort(key=lambda occurrence: occurrence.sort_key)
    detected_counts: Counter[str] = Counter()
    for occurrence in all_occurrences:
        detected_counts[occurrence.taxon] += occurrence.counts.detected

    occurrences = _filter_by_taxon(all_occurrences, scope.taxon)
    query = AlbumQuery(
        night=night,
        rules=scope.rules,
        call_filter=parameters.show or ("all" if scope.taxon else "best"),
        cursor=parameters.cursor,
        includes_renamed=len({occurrence.taxon for occurrence in occurrences}) == 1,
        local_hour=parameters.hour,
    )
    page = read_album_page(db, occurrences, query)
    return _render_album(
        "review_night.html",
        _build_sections(page, merge_rare_taxa=not scope.taxon),
        scope=scope,
        page=page,
        call_filter=query.call_filter,
        local_hour=query.local_hour,
        is_first_page=query.cursor == (0, 0),
        detected_counts=detected_counts,
        disputed_count=sum(occurrence.counts.disputed for occurrence in all_occurrences),
    )


def _filter_by_taxon(
    occurrences: list[TaxonOccurrence], taxon: str | None
) -> list[TaxonOccurrence]:
    """Return the occurrences of `taxon` itself or, if there are none, those of its members."""
    if taxon is None:
        return occurrences
    exact_matches = [occurrence for occurrence in occurrences if occurrence.taxon == taxon]
    if exact_matches:
        return exact_matches
    members = expand_taxa([taxon])
    return [occurrence for occurrence in occurrences if occurrence.taxon in members]


def _build_sections(page: AlbumPage, merge_rare_taxa: bool) -> list[Section]:
    """Return a section for each group, or with `merge_rare_taxa` one for all rare taxa."""
    rare_entries = []
    sections = []
    for occurrence, items in page.groups:
        if merge_rare_taxa and occurrence.is_rare and not occurrence.out_of_range_count:
            rare_entries += [SectionEntry(item, occurrence) for item in items]
        else:
            sections.append(Section([SectionEntry(item) for item in items], occurrence))
    if rare_entries:
        # The groups with calls out of range are first, and stay there.
        index = sum(occurrence.out_of_range_count > 0 for occurrence, _ in page.groups)
        sections.insert(index, Section(rare_entries))
    return sections


def _build_single_section(items: list[ReviewItem]) -> list[Section]:
    if not items:
        return []
    return [Section([SectionEntry(item) for item in items])]


def _render_album(template_name: str, sections: list[Section], **context: object) -> str:
    db = get_db()
    items = [entry.item for section in sections for entry in section.entries]
    return render_template(
        template_name,
        sections=sections,
        sprite_slots=assign_sprite_slots(items),
        missing_clips=get_missing_clips(db, items, get_request_time_s()),
        serialize_call_state=serialize_call_state,
        VIEWPORTS=VIEWPORTS,
        CLIP_REASON_DESCRIPTIONS=CLIP_REASON_DESCRIPTIONS,
        **context,
    )
