"""Reviewers' verdicts: which call each belongs to, and which one is in effect.

Verdicts and clips are matched to calls by time and band rather than by id, so that they still
apply after the audio is analysed again.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol

from sqlalchemy import Connection, Row, select

from arud.domain.taxonomy import resolve_label
from arud.hub.db.keys import compute_recording_timeline_id
from arud.hub.db.tables import verdicts

# Another model, or a new analysis of a unit's own audio, finds the same call within this.
CALL_MATCH_TOLERANCE_MS = 200

# Any other verdict is a taxon's code, or a band for a call that should have no name.
IS_CALL = "call"  # confirms the call, but not its name
REJECTED = "noise"
UNSURE = "unsure"
DISPUTED = "disputed"  # derived from conflicting verdicts; reviewers cannot give it
VERDICTS_WITHOUT_LABEL = (None, IS_CALL, REJECTED, UNSURE, DISPUTED)

ReviewStatus = Literal["unchecked", "confirmed", "renamed", "rejected", "unsure", "disputed"]
_STATUS_BY_VERDICT: dict[str | None, ReviewStatus] = {
    None: "unchecked",
    REJECTED: "rejected",
    UNSURE: "unsure",
    DISPUTED: "disputed",
}


class CallKey(NamedTuple):
    """Identifies a call independently of the analysis that found it."""

    utc_ms: int
    band: str
    recorder: str
    timeline_id: int | None  # of the recording; None for a live call

    @classmethod
    def from_recording(
        cls, utc_ms: int, band: str, recorder: str, recording_id: str | None
    ) -> CallKey:
        """Build the key of a call in `recording_id`, or of a live call if that is None."""
        timeline_id = compute_recording_timeline_id(recording_id) if recording_id else None
        return cls(utc_ms=utc_ms, band=band, recorder=recorder, timeline_id=timeline_id)

    def is_match(self, other: CallKey) -> bool:
        """Return whether both keys can refer to the same call."""
        if self.band != other.band or abs(self.utc_ms - other.utc_ms) >= CALL_MATCH_TOLERANCE_MS:
            return False
        if self.timeline_id and other.timeline_id:
            # Recorders without a serial number can share a name.
            return self.timeline_id == other.timeline_id
        if self.recorder != other.recorder:
            return False
        is_reanalysis = bool(self.timeline_id or other.timeline_id)
        return is_reanalysis or self.utc_ms == other.utc_ms


class HasCallKey(Protocol):
    """A call, a clip or a verdict."""

    @property
    def utc_ms(self) -> int: ...

    @property
    def call_key(self) -> CallKey: ...


def find_matching_indices(items: Sequence[HasCallKey], key: CallKey) -> list[int]:
    """Return the indices of the time-sorted `items` that match `key`, the nearest first."""
    get_time = attrgetter("utc_ms")
    start = bisect_left(items, key.utc_ms - CALL_MATCH_TOLERANCE_MS, key=get_time)
    end = bisect_left(items, key.utc_ms + CALL_MATCH_TOLERANCE_MS, start, key=get_time)
    indices = [index for index in range(start, end) if key.is_match(items[index].call_key)]
    return sorted(indices, key=lambda index: abs(items[index].utc_ms - key.utc_ms))


class Verdict(NamedTuple):
    """A row of the `verdicts` table."""

    id: str
    recorder: str
    recording: str | None
    utc_ms: int
    band: str
    verdict: str
    made_s: float
    reviewer: str
    note: str
    batch: str
    settles: bool  # an owner's decision, which overrides other reviewers
    undone_s: float | None
    undone_by: str | None

    @classmethod
    def from_row(cls, row: Row[Any]) -> Verdict:
        """Build a verdict from a row of `select(verdicts)`, with today's code for its taxon."""
        verdict = cls(**row._asdict())
        if verdict.verdict in VERDICTS_WITHOUT_LABEL:
            return verdict
        return verdict._replace(verdict=resolve_label(verdict.verdict))

    @property
    def call_key(self) -> CallKey:
        """The key of the call that was reviewed."""
        return CallKey.from_recording(self.utc_ms, self.band, self.recorder, self.recording)


def get_active_verdicts(history: Sequence[Verdict]) -> list[Verdict]:
    """Return each reviewer's latest verdict that is not undone. `history` is oldest first."""
    by_reviewer = {verdict.reviewer: verdict for verdict in history if verdict.undone_s is None}
    return list(by_reviewer.values())


def get_effective_verdict(history: Sequence[Verdict]) -> str | None:
    """Return the latest settling verdict, or else the consensus of the reviewers who are sure."""
    active_verdicts = get_active_verdicts(history)
    if not active_verdicts:
        return None
    settling_verdicts = [verdict for verdict in active_verdicts if verdict.settles]
    if settling_verdicts:
        return max(settling_verdicts, key=lambda verdict: verdict.made_s).verdict

    sure_values = {verdict.verdict for verdict in active_verdicts} - {UNSURE}
    if not sure_values:
        return UNSURE
    if len(sure_values) > 1 and REJECTED not in sure_values:
        sure_values.discard(IS_CALL)  # it agrees with any name
    if len(sure_values) > 1:
        return DISPUTED
    return sure_values.pop()


def get_review_status(verdict: str | None, taxon: str | None) -> ReviewStatus:
    """Return the status of the detector's `taxon` under the effective `verdict`."""
    if verdict in _STATUS_BY_VERDICT:
        return _STATUS_BY_VERDICT[verdict]
    if verdict == IS_CALL:
        return "unchecked" if taxon else "confirmed"
    if verdict == taxon:
        return "confirmed"
    return "renamed"


def read_verdicts(
    db: Connection, recorders: set[str], first_ms: int, last_ms: int
) -> list[Verdict]:
    """Return the verdicts that can match calls from `first_ms` through `last_ms`, oldest first."""
    query = (
        select(verdicts)
        .where(
            verdicts.c.recorder.in_(recorders),
            verdicts.c.utc_ms.between(
                first_ms - CALL_MATCH_TOLERANCE_MS, last_ms + CALL_MATCH_TOLERANCE_MS
            ),
        )
        .order_by(verdicts.c.made_s)
    )
    return [Verdict.from_row(row) for row in db.execute(query)]


def match_verdicts(
    items: Sequence[HasCallKey], history: Sequence[Verdict]
) -> dict[int, list[Verdict]]:
    """Assign each verdict to the nearest match among the time-sorted `items`, by index."""
    verdicts_by_index = defaultdict(list)
    for verdict in history:
        indices = find_matching_indices(items, verdict.call_key)
        if indices:
            verdicts_by_index[indices[0]].append(verdict)
    return dict(verdicts_by_index)
