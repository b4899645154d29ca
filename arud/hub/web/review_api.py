"""The JSON API for verdicts and clip requests, which the Review page and scripts use."""

from collections.abc import Collection
from typing import Annotated

from flask import Blueprint, Response, jsonify, request
from pydantic import Field
from sqlalchemy import Connection

from arud.config import ConfigSection, validate_config
from arud.errors import ArudError
from arud.hub.review.clip_requests import get_missing_clips, request_clips
from arud.hub.review.items import UnknownCallError, get_items_by_id
from arud.hub.review.taxon_options import list_taxon_options
from arud.hub.review.verdicts import (
    UndoPermissionError,
    parse_verdict,
    record_verdicts,
    undo_verdicts,
)
from arud.hub.users.roles import Role
from arud.hub.web.auth.authentication import get_current_user
from arud.hub.web.auth.authorization import require_role
from arud.hub.web.context import get_db, get_request_time_s, open_transaction
from arud.hub.web.errors import create_text_response
from arud.hub.web.review_formatting import CallState, serialize_call_state

_MAX_BATCH_SIZE = 1000
_MAX_BODY_BYTES = 200_000
_WITHOUT_NUL_PATTERN = r"^[^\x00]*$"  # PostgreSQL rejects NUL in text
_ShortText = Annotated[str, Field(min_length=1, max_length=200, pattern=_WITHOUT_NUL_PATTERN)]

blueprint = Blueprint("review_api", __name__, url_prefix="/api")


class Review(ConfigSection):
    """A call's id, and the name or keyword to record for it."""

    call: _ShortText
    taxon: _ShortText


class ReviewOptions(ConfigSection):
    """The fields that apply to all reviews of a request."""

    note: str = Field(default="", max_length=500, pattern=_WITHOUT_NUL_PATTERN)
    is_new_taxon: bool = False


class SingleReviewBody(Review, ReviewOptions):
    """The body of `POST /api/reviews` for one call."""


class BatchReviewBody(ReviewOptions):
    """The body of `POST /api/reviews` for several calls."""

    reviews: list[Review] = Field(min_length=1, max_length=_MAX_BATCH_SIZE)


class UndoBody(ConfigSection):
    """The body of `POST /api/reviews/undo`: the id of a batch or of one verdict."""

    id: _ShortText


class ClipRequestBody(ConfigSection):
    """The body of `POST /api/clip-requests`: the ids of calls."""

    calls: list[_ShortText] = Field(min_length=1, max_length=_MAX_BATCH_SIZE)


@blueprint.get("/taxa")
def list_taxon_names() -> Response:
    """Return every name that a verdict can give, for the rename dialog."""
    return jsonify([option._asdict() for option in list_taxon_options(get_db())])


@blueprint.post("/reviews")
@require_role(Role.REVIEWER)
def create_reviews() -> Response:
    """Record one verdict or a batch, and return the batch id and the new state of each call."""
    body = _parse_review_body()
    with open_transaction() as db:
        values_by_call_id = _parse_verdicts(db, body)
        batch_id = record_verdicts(
            db, values_by_call_id, get_current_user(), body.note.strip(), get_request_time_s()
        )
        return jsonify(id=batch_id, calls=_read_call_states(db, values_by_call_id))


@blueprint.post("/reviews/undo")
@require_role(Role.REVIEWER)
def undo_reviews() -> Response:
    """Undo one verdict or a batch, and return the new state of each call."""
    body = _parse_body(UndoBody)
    with open_transaction() as db:
        call_ids = undo_verdicts(db, body.id, get_current_user(), get_request_time_s())
        return jsonify(calls=_read_call_states(db, call_ids))


@blueprint.post("/clip-requests")
@require_role(Role.REVIEWER)
def create_clip_requests() -> Response:
    """Request clips from units, and return the state of each call that has no clip."""
    body = _parse_body(ClipRequestBody)
    now_s = get_request_time_s()
    with open_transaction() as db:
        items = get_items_by_id(db, body.calls)
        request_clips(db, items, get_current_user().name, now_s)
        missing_clips = get_missing_clips(db, items, now_s)
    states = [
        {
            "call": call_id,
            "why": missing_clip.reason,
            "can_ask": missing_clip.can_request,
            "is_awaited": missing_clip.is_pending,
        }
        for call_id, missing_clip in missing_clips.items()
    ]
    return jsonify(calls=states)


@blueprint.errorhandler(UnknownCallError)
def _handle_unknown_call(error: UnknownCallError) -> Response:
    return create_text_response(str(error), 404)


@blueprint.errorhandler(UndoPermissionError)
def _handle_forbidden_undo(error: UndoPermissionError) -> Response:
    return create_text_response(str(error), 403)


def _read_json_object() -> dict[str, object]:
    request.max_content_length = _MAX_BODY_BYTES
    try:
        body = request.get_json(force=True, silent=True)
    except RecursionError:
        body = None
    if not isinstance(body, dict):
        raise ArudError('expected a JSON object, such as {"call": ID, "taxon": "SWTH"}')
    return body


def _parse_body[Body: ConfigSection](model: type[Body]) -> Body:
    return validate_config(model, _read_json_object(), "request")


def _parse_review_body() -> BatchReviewBody:
    """Return the request's body, converting the form for one call to a batch."""
    if "reviews" in _read_json_object():
        return _parse_body(BatchReviewBody)
    body = _parse_body(SingleReviewBody)
    return BatchReviewBody(reviews=[body], note=body.note, is_new_taxon=body.is_new_taxon)


def _parse_verdicts(db: Connection, body: BatchReviewBody) -> dict[str, str]:
    """Return the verdict for each call id in `body`."""
    names = dict.fromkeys(review.taxon for review in body.reviews)
    values_by_name = {name: parse_verdict(db, name, body.is_new_taxon) for name in names}
    values_by_call_id: dict[str, str] = {}
    for review in body.reviews:
        value = values_by_name[review.taxon]
        if values_by_call_id.setdefault(review.call, value) != value:
            raise ArudError("reviews: one call is given two verdicts")
    return values_by_call_id


def _read_call_states(db: Connection, call_ids: Collection[str]) -> list[CallState]:
    return [serialize_call_state(item) for item in get_items_by_id(db, call_ids)]
