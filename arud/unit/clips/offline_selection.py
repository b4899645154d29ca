"""Chooses the clips that the hub imports from a state directory; all would be gigabytes."""

import random
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from arud.domain.clips import (
    BEST_CLIPS_PER_NIGHT,
    SAMPLED_CLIPS_PER_HOUR,
    NoClipReason,
    draw_stratified_sample,
    rank_by_taxon,
)
from arud.domain.time import floor_to_hour, get_night
from arud.protocol.messages import ClipMessage
from arud.unit.clips.storage import get_clip_day, read_priorities
from arud.unit.journal.clip_repository import (
    create_clip_loader,
    get_no_clip_reason,
    get_sampled_call_ids,
    iter_calls_with_clips,
)
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.repository import RecordLookup
from arud.unit.journal.rows import Journal, StoredPeak

_MAX_WRITE_DELAY_S = 15  # a power cut can lose the clips of calls this recent


class _GroupKey(NamedTuple):
    night: int
    is_wav: bool
    is_test: bool


def iter_clips_for_import(
    database: JournalDatabase, journal: Journal, state_directory: Path
) -> Iterator[ClipMessage]:
    """Yield a journal's clips as messages, the same ones on every call.

    Every WAV clip is included, since the unit's owner asked for those. Of the FLAC clips, those
    with a raised retention priority, each night's best and a random sample are included.
    """
    lookup = RecordLookup(database)
    sampled_call_ids = get_sampled_call_ids(database)
    calls = iter_calls_with_clips(database, journal.key_range)
    for group_key, group in groupby(calls, key=lambda row: _get_group_key(row, lookup)):
        reasons = {row: get_no_clip_reason(row, state_directory) for row in group}
        rows = [row for row, reason in reasons.items() if reason is None]
        # What remains of a night after eviction is not an unbiased sample of it.
        is_complete = not _has_evicted_clips(reasons)

        if group_key.is_wav:
            weights = dict.fromkeys(range(len(rows)), float(is_complete))
        else:
            weights = dict.fromkeys(_select_notable_indices(rows, state_directory), 0)
            is_sampled = any(journal.format_call_id(row.key) in sampled_call_ids for row in reasons)
            if is_complete and not is_sampled:
                weights |= _draw_random_sample(rows, seed=journal.id)

        for index in sorted(weights):
            loader = create_clip_loader(database, rows[index])
            clip = loader.load_message(state_directory)
            if clip is not None:
                yield clip.model_copy(update={"weight": weights[index]})


def _get_group_key(row: StoredPeak, lookup: RecordLookup) -> _GroupKey:
    longitude = lookup.get_provenance(row.stamp.settings_id).longitude
    return _GroupKey(
        night=get_night(row.peak.call.time_s, longitude),
        is_wav=str(row.clip.path).endswith(".wav"),
        is_test=row.is_test,
    )


def _has_evicted_clips(reasons: dict[StoredPeak, NoClipReason | None]) -> bool:
    """Return whether any clip is gone, other than the last few, which a power cut may explain."""
    cutoff_s = max(row.peak.call.time_s for row in reasons) - _MAX_WRITE_DELAY_S
    return any(
        reason == "gone" and row.peak.call.time_s <= cutoff_s for row, reason in reasons.items()
    )


def _select_notable_indices(rows: list[StoredPeak], state_directory: Path) -> set[int]:
    """Return the indices of the clips with a stored priority, and of each taxon's best."""
    clip_paths = [str(row.clip.path) for row in rows]
    priorities_by_day = {
        day: read_priorities(state_directory, day) for day in set(map(get_clip_day, clip_paths))
    }
    indices = {
        index
        for index, clip_path in enumerate(clip_paths)
        if clip_path in priorities_by_day[get_clip_day(clip_path)]
    }
    for ranked_indices in rank_by_taxon([row.peak.call for row in rows]):
        indices.update(ranked_indices[:BEST_CLIPS_PER_NIGHT])
    return indices


def _draw_random_sample(rows: list[StoredPeak], seed: str) -> dict[int, float]:
    """Return the sampled indices, each with the number of calls that it represents."""
    calls = [row.peak.call for row in rows]
    hour_count = len({floor_to_hour(call.time_s) for call in calls})
    clip_weights = [row.clip.weight for row in rows]
    generator = random.Random(seed)
    return draw_stratified_sample(
        calls, SAMPLED_CLIPS_PER_HOUR * hour_count, generator.random, clip_weights
    )
