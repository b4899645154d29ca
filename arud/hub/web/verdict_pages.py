"""Pages and CSV exports of past verdicts, and of the precision that they indicate."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from flask import Blueprint, Response, render_template
from sqlalchemy import Connection

from arud.domain.time import format_utc, get_season_start, night_to_date
from arud.formats.tables import generate_csv_lines
from arud.hub.counts.verdicts import Verdict
from arud.hub.review.history import (
    CallReference,
    find_matching_calls,
    list_reviewers,
    search_verdicts,
)
from arud.hub.review.precision import MIN_REVIEWED_PER_STRATUM, SampledCall, read_precision_samples
from arud.hub.review.verdicts import parse_verdict
from arud.hub.web.context import create_streamed_response, get_db
from arud.hub.web.parameters import RECENT_ROW_COUNT, parse_parameters
from arud.hub.web.review_formatting import format_review_time, format_reviewer, format_verdict
from arud.hub.web.review_scope import ReviewParameters, ReviewScope, resolve_scope

_SITES_PER_PAGE = 12

blueprint = Blueprint("verdicts", __name__)
blueprint.add_app_template_filter(format_review_time)
blueprint.add_app_template_filter(format_reviewer)
blueprint.add_app_template_filter(format_verdict)


class _VerdictRow(NamedTuple):
    """A row of `verdicts.csv`. The field names are its public column names."""

    id: str
    call: str | None
    site: str | None
    night: date | None
    utc: str
    unit: str
    detected_as: str | None
    verdict: str
    reviewer: str
    given: str | None
    note: str
    settles: str
    undone: str | None
    undone_by: str | None


class _SampleRow(NamedTuple):
    """A row of `sample.csv`. The field names are its public column names."""

    site: str
    night: date
    model: str
    detected_as: str
    call: str
    verdict: str | None
    weight: float
    stands_for: float


@blueprint.get("/review/verdicts")
def show_history() -> str:
    """Show a page of the verdicts that match the query parameters, the latest first."""
    parameters = parse_parameters(ReviewParameters)
    db = get_db()
    history = search_verdicts(
        db,
        reviewer=parameters.reviewer,
        value=parse_verdict(db, parameters.verdict) if parameters.verdict else "",
        note_text=parameters.note,
        offset=RECENT_ROW_COUNT * (parameters.page - 1),
        limit=RECENT_ROW_COUNT + 1,  # the extra row shows whether another page exists
    )
    return render_template(
        "verdicts.html",
        parameters=parameters,
        rows=list(_pair_with_nearest_call(db, history[:RECENT_ROW_COUNT])),
        has_next_page=len(history) > RECENT_ROW_COUNT,
        reviewers=list_reviewers(db),
    )


@blueprint.get("/api/verdicts.csv")
def export_verdicts() -> Response:
    """Return all verdicts as CSV, the oldest first."""
    db = get_db()
    history = search_verdicts(db)[::-1]
    pairs = _pair_with_nearest_call(db, history)
    rows = (_build_verdict_row(verdict, call) for verdict, call in pairs)
    return create_streamed_response(generate_csv_lines(_VerdictRow._fields, rows), "text/csv")


@blueprint.get("/review/precision")
def show_precision() -> str:
    """Show the estimated precision at each site, for the season through the selected night."""
    db = get_db()
    scope = resolve_scope(db, parse_parameters(ReviewParameters), _SITES_PER_PAGE)
    nights = _get_season_nights(scope)
    return render_template(
        "precision.html",
        scope=scope,
        nights=nights,
        samples_by_site={site: read_precision_samples(db, site, nights) for site in scope.sites},
        min_reviewed_count=MIN_REVIEWED_PER_STRATUM,
    )


@blueprint.get("/api/sample.csv")
def export_sample() -> Response:
    """Return the weight and the verdict of each call in the random sample as CSV."""
    db = get_db()
    scope = resolve_scope(db, parse_parameters(ReviewParameters))
    rows = []
    for site in scope.sites:
        for samples in read_precision_samples(db, site, _get_season_nights(scope)).values():
            for call in samples[None].calls:
                if scope.taxon in (None, call.detected_as):
                    rows.append(_build_sample_row(site.name, call))
    return Response(generate_csv_lines(_SampleRow._fields, rows), mimetype="text/csv")


def _get_season_nights(scope: ReviewScope) -> range:
    last_night = scope.night or 0
    return range(get_season_start(last_night), last_night + 1)


def _pair_with_nearest_call(
    db: Connection, history: list[Verdict]
) -> Iterator[tuple[Verdict, CallReference | None]]:
    for verdict, calls in zip(history, find_matching_calls(db, history), strict=True):
        yield verdict, next(iter(calls), None)


def _build_verdict_row(verdict: Verdict, call: CallReference | None) -> _VerdictRow:
    utc_s = verdict.utc_ms / 1000
    row = _VerdictRow(
        id=verdict.id,
        call=None,
        site=None,
        night=None,
        utc=format_utc(utc_s),
        unit=verdict.recorder,
        detected_as=None,
        verdict=verdict.verdict,
        reviewer=verdict.reviewer,
        given=_format_optional_time(verdict.made_s),
        note=verdict.note,
        settles="yes" if verdict.settles else "",
        undone=_format_optional_time(verdict.undone_s),
        undone_by=verdict.undone_by,
    )
    if call is None:
        return row
    night = night_to_date(call.site.get_night(utc_s))
    return row._replace(
        call=call.id, site=call.site.name, night=night, detected_as=call.detected_as
    )


def _build_sample_row(site_name: str, call: SampledCall) -> _SampleRow:
    return _SampleRow(
        site=site_name,
        night=night_to_date(call.night),
        model=call.model,
        detected_as=call.detected_as,
        call=call.call_id,
        verdict=call.verdict,
        weight=call.weight,
        stands_for=round(call.adjusted_weight, 3),
    )


def _format_optional_time(utc_s: float | None) -> str | None:
    if not utc_s:
        return None
    return format_utc(utc_s)
