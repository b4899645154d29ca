"""Selects the reviewed calls that stay in the counts when another analysis replaces theirs."""

from collections.abc import Sequence

from arud.hub.counts.verdicts import (
    REJECTED,
    UNSURE,
    HasCallKey,
    Verdict,
    find_matching_indices,
    match_verdicts,
)


def has_confirmation(history: Sequence[Verdict]) -> bool:
    """Return whether a verdict that is not undone says that the sound is a call."""
    return any(
        verdict.undone_s is None and verdict.verdict not in (REJECTED, UNSURE)
        for verdict in history
    )


def find_retained_indices(
    old_calls: Sequence[HasCallKey], new_calls: Sequence[HasCallKey], history: Sequence[Verdict]
) -> list[int]:
    """Return the indices of the reviewed `old_calls` that must stay beside `new_calls`.

    Each new call succeeds at most one old call, the nearest. An old call with no successor stays
    if it is confirmed, or if its verdicts would otherwise pass to the successor of another.
    Both sequences are sorted by time.
    """
    active_history = [verdict for verdict in history if verdict.undone_s is None]
    verdicts_by_index = match_verdicts(old_calls, active_history)
    pairs = []
    for old_index, call_verdicts in verdicts_by_index.items():
        key = call_verdicts[-1].call_key
        for new_index in find_matching_indices(new_calls, key):
            pairs.append((abs(new_calls[new_index].utc_ms - key.utc_ms), old_index, new_index))

    succeeded_indices, successor_indices = set(), set()
    for _, old_index, new_index in sorted(pairs):
        if old_index not in succeeded_indices and new_index not in successor_indices:
            succeeded_indices.add(old_index)
            successor_indices.add(new_index)
    contested_indices = {old_index for _, old_index, _ in pairs}
    return [
        index
        for index, call_verdicts in sorted(verdicts_by_index.items())
        if index not in succeeded_indices
        and (index in contested_indices or has_confirmation(call_verdicts))
    ]
