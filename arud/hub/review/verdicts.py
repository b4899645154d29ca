"""Records and undoes verdicts. A verdict is never overwritten or deleted."""

import uuid
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, func, select

from arud.domain.bands import BANDS
from arud.domain.taxonomy import find_candidates, sanitize_label
from arud.errors import ArudError
from arud.hub.counts.invalidation import invalidate_nights
from arud.hub.counts.lookup import find_single_taxon, normalize_name
from arud.hub.counts.records import StoredCall
from arud.hub.counts.retention import has_confirmation
from arud.hub.counts.verdicts import (
    IS_CALL,
    REJECTED,
    UNSURE,
    VERDICTS_WITHOUT_LABEL,
    Verdict,
    get_active_verdicts,
    read_verdicts,
)
from arud.hub.db.keys import compute_recording_timeline_id
from arud.hub.db.labels import store_taxon_labels
from arud.hub.db.sites import read_location_keys
from arud.hub.db.tables import calls, nights, recordings, retained_calls, verdicts
from arud.hub.review.history import CallReference, find_matching_calls
from arud.hub.review.items import ReviewItem, find_items_by_id, get_items_by_id
from arud.hub.users.roles import Role, User

_MIN_TIMESTAMP_STEP_S = 1e-5
_RECORDING_MARGIN_S = 1


class UndoPermissionError(ArudError):
    """A user who is not an owner tried to undo another reviewer's verdict."""


def parse_verdict(db: Connection, text: str, allow_new_taxon: bool = False) -> str:
    """Return the keyword, taxon code or band that `text` names.

    Args:
        allow_new_taxon: Whether an unknown name becomes a new label. Otherwise it is
            rejected as a typo.
    """
    keyword = normalize_name(text)
    if keyword in (IS_CALL, REJECTED, UNSURE):
        return keyword
    if allow_new_taxon:
        code = sanitize_label(text).upper()
        is_reserved = code.lower() in (*VERDICTS_WITHOUT_LABEL, *BANDS)
        if code and not is_reserved and not find_candidates(text):
            return code
    return find_single_taxon(db, text)


def record_verdicts(
    db: Connection, values_by_call_id: Mapping[str, str], user: User, note: str, now_s: float
) -> str:
    """Store a batch of verdicts, and return the batch id by which they can be undone.

    Args:
        values_by_call_id: For each call, a result of `parse_verdict`.

    Raises:
        UnknownCallError: If any call is unknown. No verdict is stored then.
    """
    items = get_items_by_id(db, values_by_call_id)
    recording_ids = _read_recording_ids(db, items)
    batch_id = uuid.uuid4().hex
    # The order of verdicts decides which is in effect, so it must survive a backward clock step.
    latest_s = db.scalar(select(func.max(verdicts.c.made_s))) or 0
    made_s = max(now_s, latest_s + _MIN_TIMESTAMP_STEP_S)
    rows = []
    for item in items:
        call = item.call
        value = _resolve_band_verdict(call, values_by_call_id[call.id])
        rows.append(
            {
                "id": uuid.uuid4().hex,
                "recorder": call.origin.recorder,
                "recording": recording_ids.get(call.origin.timeline_id),
                "utc_ms": call.utc_ms,
                "band": call.band,
                "verdict": value,
                "made_s": made_s,
                "reviewer": user.name,
                "note": note,
                "batch": batch_id,
                "settles": _is_settling_verdict(call, value, user),
            }
        )
    db.execute(verdicts.insert(), rows)
    store_taxon_labels(
        db, set(values_by_call_id.values()).difference(VERDICTS_WITHOUT_LABEL, BANDS)
    )
    _invalidate_summaries(db, items)
    return batch_id


def undo_verdicts(db: Connection, verdict_or_batch_id: str, user: User, now_s: float) -> list[str]:
    """Mark a verdict or a batch as undone, and return the ids of its calls. This is idempotent.

    Raises:
        UndoPermissionError: If `user` is neither its reviewer nor an owner.
    """
    condition = (verdicts.c.batch == verdict_or_batch_id) | (verdicts.c.id == verdict_or_batch_id)
    batch = [Verdict.from_row(row) for row in db.execute(select(verdicts).where(condition))]
    if not batch:
        raise ArudError(f"there is no verdict {verdict_or_batch_id}")
    if batch[0].reviewer != user.name and not user.has_role(Role.OWNER):
        raise UndoPermissionError("only an owner can undo someone else's verdict")
    db.execute(
        verdicts.update()
        .where(condition, verdicts.c.undone_s.is_(None))
        .values(undone_s=now_s, undone_by=user.name)
    )
    matches_by_verdict = find_matching_calls(db, batch)
    items = find_items_by_id(db, [call.id for matches in matches_by_verdict for call in matches])
    _invalidate_summaries(db, items)
    reviewed_calls = [matches[0] for matches in matches_by_verdict if matches]
    deleted_ids = _delete_unconfirmed_retained_calls(db, reviewed_calls)
    return [item.call.id for item in items if item.call.id not in deleted_ids]


def _delete_unconfirmed_retained_calls(db: Connection, candidates: list[CallReference]) -> set[str]:
    """Delete the `candidates` that only an undone verdict kept, and return their ids."""
    keys_by_id = {call.id: call.call_key for call in candidates}
    retained_ids = db.scalars(select(retained_calls).where(retained_calls.c.id.in_(keys_by_id)))
    deleted_ids = set()
    for call_id in retained_ids.all():
        key = keys_by_id[call_id]
        nearby = read_verdicts(db, {key.recorder}, key.utc_ms, key.utc_ms)
        if not has_confirmation([item for item in nearby if item.call_key.is_match(key)]):
            deleted_ids.add(call_id)
    for table in (calls, retained_calls):
        db.execute(table.delete().where(table.c.id.in_(deleted_ids)))
    return deleted_ids


def _resolve_band_verdict(call: StoredCall, value: str) -> str:
    """Return the value to store. A band removes a call's taxon, or confirms an unnamed call."""
    if value not in BANDS:
        return value
    if call.taxon:
        return call.band
    return IS_CALL


def _is_settling_verdict(call: StoredCall, value: str, user: User) -> bool:
    """Return whether `value` overrides the verdicts that other reviewers have given on `call`."""
    if not user.has_role(Role.OWNER):
        return False
    if value == UNSURE and call.review_status != "disputed":
        return False
    return any(verdict.reviewer != user.name for verdict in get_active_verdicts(call.verdicts))


def _read_recording_ids(db: Connection, items: Collection[ReviewItem]) -> dict[int, str]:
    """Return the ids of the imported recordings that can contain `items`, by timeline id."""
    imported_items = [item for item in items if item.call.origin.source == "file"]
    if not imported_items:
        return {}
    location_keys = read_location_keys(db, {item.site.key for item in imported_items})
    times_s = [item.utc_s for item in imported_items]
    query = select(recordings.c.id).where(
        recordings.c.place.in_(location_keys),
        recordings.c.start_s <= max(times_s) + _RECORDING_MARGIN_S,
        recordings.c.end_s >= min(times_s) - _RECORDING_MARGIN_S,
    )
    return {
        compute_recording_timeline_id(recording_id): recording_id
        for recording_id in db.scalars(query)
    }


def _invalidate_summaries(db: Connection, items: Collection[ReviewItem]) -> None:
    for site_key, night in sorted({(item.site.key, item.night) for item in items}):
        invalidate_nights(db, nights.c.site == site_key, nights.c.night == night)
