"""Exports the reviewed clips in the directory layout that `arud train` reads."""

import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import IO, NamedTuple

from sqlalchemy import Connection, func, select

from arud.domain.bands import BANDS
from arud.domain.clips import CLIP_DURATION_S
from arud.domain.taxonomy import get_taxon, sanitize_label
from arud.hub.counts.verdicts import (
    DISPUTED,
    IS_CALL,
    REJECTED,
    UNSURE,
    Verdict,
    get_effective_verdict,
    match_verdicts,
    read_verdicts,
)
from arud.hub.db.origins import is_counted
from arud.hub.db.sites import Site, read_location_keys
from arud.hub.db.tables import origins, verdicts
from arud.hub.review.clips import StoredClip, read_clip_audio, read_recorder_clips
from arud.hub.review.history import find_matching_calls

_INCONCLUSIVE_VERDICTS = (None, UNSURE, DISPUTED)
_HALF_CLIP_MS = 1000 * CLIP_DURATION_S / 2
_MAX_RECORDER_NAME_LENGTH = 40


class _LabelledClip(NamedTuple):
    clip: StoredClip
    label: str  # the effective verdict
    first_verdict: Verdict


def write_training_set(db: Connection, file: IO[bytes], sites: list[Site]) -> None:
    """Write a ZIP archive with the directories `UNIT/calls/TAXON` and `UNIT/noise` to `file`.

    Args:
        sites: The sites to export. An empty list selects all.
    """
    labelled_clips = list(_read_labelled_clips(db, sites))
    if sites:
        labelled_clips = _filter_by_site(db, labelled_clips, sites)
    with zipfile.ZipFile(file, "w") as archive:
        for clip, label, _ in labelled_clips:
            path = f"{_get_recorder_directory(clip)}/{_get_label_directory(label)}/{clip.id}.flac"
            archive.writestr(path, read_clip_audio(db, clip.id) or b"")


def _read_labelled_clips(db: Connection, sites: list[Site]) -> Iterator[_LabelledClip]:
    """Yield the usable clips of every recorder that has been at one of `sites`."""
    query = (
        select(verdicts.c.recorder, func.min(verdicts.c.utc_ms), func.max(verdicts.c.utc_ms))
        .where(is_counted(verdicts.c.recorder))
        .group_by(verdicts.c.recorder)
    )
    if sites:
        location_keys = read_location_keys(db, [site.key for site in sites])
        recorders = select(origins.c.recorder).where(origins.c.place.in_(location_keys))
        query = query.where(verdicts.c.recorder.in_(recorders))
    for recorder, first_ms, last_ms in db.execute(query).all():
        clips = read_recorder_clips(db, {recorder}, first_ms, last_ms)
        history = read_verdicts(db, {recorder}, first_ms, last_ms)
        yield from _label_clips(clips, history)


def _label_clips(clips: list[StoredClip], history: list[Verdict]) -> Iterator[_LabelledClip]:
    """Yield those of one recorder's time-sorted `clips` that have a conclusive verdict."""
    confirmed_times_ms = _get_confirmed_times_ms(history)
    for index, clip_history in sorted(match_verdicts(clips, history).items()):
        clip = clips[index]
        label = get_effective_verdict(clip_history)
        if label is None or label in _INCONCLUSIVE_VERDICTS:
            continue
        # A rejected clip that also contains a confirmed call would train a model to miss it.
        if label == REJECTED and _contains_any_time(clip, confirmed_times_ms):
            continue
        yield _LabelledClip(clip=clip, label=label, first_verdict=clip_history[0])


def _get_confirmed_times_ms(history: list[Verdict]) -> list[int]:
    """Return the sorted times at which the effective verdict confirms a call."""
    one_verdict_per_call = {verdict.call_key: verdict for verdict in history}.values()
    reviewed_calls = sorted(one_verdict_per_call, key=attrgetter("utc_ms"))
    return sorted(
        reviewed_calls[index].utc_ms
        for index, call_history in match_verdicts(reviewed_calls, history).items()
        if get_effective_verdict(call_history) not in (REJECTED, *_INCONCLUSIVE_VERDICTS)
    )


def _contains_any_time(clip: StoredClip, sorted_times_ms: list[int]) -> bool:
    start_index = bisect_left(sorted_times_ms, clip.utc_ms - _HALF_CLIP_MS)
    end_index = bisect_right(sorted_times_ms, clip.utc_ms + _HALF_CLIP_MS)
    return start_index < end_index


def _filter_by_site(
    db: Connection, labelled_clips: list[_LabelledClip], sites: list[Site]
) -> list[_LabelledClip]:
    """Drop the clips that a recorder made while it was at another site."""
    calls_by_clip = find_matching_calls(db, [clip.first_verdict for clip in labelled_clips])
    return [
        clip
        for clip, calls in zip(labelled_clips, calls_by_clip, strict=True)
        if any(call.site in sites for call in calls)
    ]


def _get_recorder_directory(clip: StoredClip) -> str:
    if not clip.recording_id:
        return clip.recorder  # a unit's name is a valid directory name
    return sanitize_label(clip.recorder[-_MAX_RECORDER_NAME_LENGTH:]) or "files"


def _get_label_directory(label: str) -> str:
    if label == REJECTED:
        return "noise"
    if label in (IS_CALL, *BANDS):
        return "calls"
    taxon = get_taxon(label)
    if taxon is not None and taxon.group:
        return f"calls/{taxon.group}/{label}"
    return f"calls/{label}"
