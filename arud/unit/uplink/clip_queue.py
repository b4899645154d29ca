"""The order in which clips are uploaded, and the limits on how many can wait."""

import random
from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import BaseModel, Field

from arud.domain.clips import ClipReason
from arud.unit.clips.selection import SelectedClip
from arud.unit.journal.rows import NumberedClip

type Priority = Literal["urgent", "best", "sample"]

MAX_CLIPS_PER_PRIORITY = 300
_MAX_SAMPLE_SIZE = 2 * MAX_CLIPS_PER_PRIORITY
_REASON_RANKS = {reason: rank for rank, reason in enumerate(get_args(ClipReason))}


def get_priority(selection: SelectedClip) -> Priority:
    """Return the share of the daily quota from which a clip is sent.

    Only the first clip of a rare taxon is urgent, so that a few taxa cannot exhaust the reserve.
    """
    if selection.reason == "sample":
        return "sample"
    if selection.reason == "best" or selection.rank > 0:
        return "best"
    return "urgent"


class ClipQueue(BaseModel):
    """The clips that are waiting to be uploaded. The aliases are the keys in journal metadata.

    Attributes:
        selections: Clips that have not been sent yet, in upload order.
        numbered: Clips that have a sequence number: in flight, or requested again.
        legacy_entries: The queue as release 0.1.0 stored it: journal id, call number and weight.
    """

    selections: list[SelectedClip] = Field(default=[], alias="picks")
    numbered: list[NumberedClip] = Field(default=[])
    legacy_entries: list[tuple[str, int, float]] = Field(default=[], alias="waiting")

    def add_selections(self, selections: Iterable[SelectedClip]) -> None:
        """Insert clips in priority order. The latest night's best go before earlier nights'.

        A call that is selected twice is sent once, for its highest-ranked reason, and keeps its
        sample weight.
        """
        best, others = [], []
        for selection in selections:
            if selection.reason == "best":
                best.append(selection)
            else:
                others.append(selection)
        by_call_id: dict[str, SelectedClip] = {}
        for selection in sorted([*best, *self.selections, *others], key=_get_sort_key):
            first = by_call_id.get(selection.call_id, selection)
            by_call_id[selection.call_id] = first._replace(weight=first.weight or selection.weight)
        self.selections = _enforce_size_limits(by_call_id.values())

    def remove_selection(self, selection: SelectedClip) -> None:
        """Remove the entry for the call of `selection`."""
        self.selections = [other for other in self.selections if other.call_id != selection.call_id]

    def to_metadata(self) -> dict[str, object]:
        """Return the form that is stored in the journal."""
        return self.model_dump(by_alias=True)


def _get_sort_key(selection: SelectedClip) -> tuple[bool, int, int]:
    is_deferrable = get_priority(selection) != "urgent"
    return is_deferrable, _REASON_RANKS[selection.reason], selection.rank


def _enforce_size_limits(selections: Iterable[SelectedClip]) -> list[SelectedClip]:
    """Drop the excess that builds up in a long outage, preserving the expected total weight.

    A requested clip is never dropped. An excess clip that has a weight stays in the sample, which
    is halved at random, with its weights doubled, until it fits.
    """
    groups: dict[Priority, list[SelectedClip]] = {"urgent": [], "best": [], "sample": []}
    for selection in selections:
        group = groups[get_priority(selection)]
        if len(group) < MAX_CLIPS_PER_PRIORITY or selection.reason in ("asked", "sample"):
            group.append(selection)
        elif selection.weight:
            groups["sample"].append(selection._replace(reason="sample", rank=0))
    sample = groups["sample"]
    while len(sample) > _MAX_SAMPLE_SIZE:
        half = sample[random.randrange(2) :: 2]
        sample = [selection._replace(weight=2 * selection.weight) for selection in half]
    return [*groups["urgent"], *groups["best"], *sample]
