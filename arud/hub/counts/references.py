"""Stores each night's segments, and each site's references, which are built from them.

A change to a night's digests, verdicts or marks deletes its segments. The background job then
rebuilds them, and marks stale the nights on which a reference has changed. Until it has, a reader
builds the same references in memory.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Engine, case, func, select

from arud.domain.bands import BANDS, Band
from arud.hub.counts.invalidation import find_recorder_sites, mark_summaries_stale
from arud.hub.counts.minutes import get_recorder_name
from arud.hub.counts.night_segments import NightSegments, compute_night_segments
from arud.hub.counts.periods import batch_nights
from arud.hub.counts.rules import CountRules, SourceGroup
from arud.hub.db.engine import open_snapshot
from arud.hub.db.sites import Site
from arud.hub.db.statements import compress_json, decompress_json, upsert_rows
from arud.hub.db.tables import night_segments, nights, site_references
from arud.hub.sensitivity.levels import MISSING_BAND_DBFS
from arud.hub.sensitivity.reference import Reference, build_reference
from arud.hub.sensitivity.segments import Segment

# The keys of both are results of `get_reference_key`.
_SEGMENTS_ADAPTER = TypeAdapter(dict[str, list[Segment]])
_REFERENCES_ADAPTER = TypeAdapter(dict[str, Reference])
_MIN_CALLS_FOR_LEVEL = 5


@dataclass(frozen=True)
class _Update:
    """A site's up-to-date references, and how they differ from the stored ones."""

    references: dict[str, Reference]
    new_segments: dict[int, NightSegments]  # by night
    affected_nights: set[int]


class RecorderNight(NamedTuple):
    """The dark, unmarked time of one recorder in one night. Levels are not corrected for gain.

    Attributes:
        failed_s: The part of `listened_s` in which the microphone had failed.
        ends_failed: Whether that includes the last minute.
        floors_dbfs: The quiet floor since the night's last step; None for a missing band.
        call_levels_dbfs: The 90th percentile of its calls' levels; None with too few calls.
    """

    site_key: int
    night: int
    listened_s: float
    failed_s: float
    ends_failed: bool
    floors_dbfs: dict[Band, float | None]
    call_levels_dbfs: dict[Band, float | None]
    gain_percent: int | None


def build_unmeasured_condition(rules: CountRules) -> ColumnElement[bool]:
    """Return the condition on `nights` that no segments are stored for the settings of `rules`."""
    return ~(
        select(night_segments.c.night)
        .where(
            night_segments.c.site == nights.c.site,
            night_segments.c.pool == nights.c.pool,
            night_segments.c.night == nights.c.night,
            night_segments.c.sun_below_deg == rules.settings.sun_below_deg,
        )
        .exists()
    )


def find_unmeasured_nights(db: Connection, site: Site, rules: CountRules) -> dict[int, int]:
    """Return the `changed_ns` of each night of `site` that has no stored segments."""
    query = (
        select(nights.c.night, nights.c.changed_ns)
        .filter_by(site=site.key, pool=rules.source_group)
        .where(build_unmeasured_condition(rules))
    )
    return {row.night: row.changed_ns for row in db.execute(query)}


def load_references(db: Connection, site: Site, rules: CountRules) -> dict[str, Reference]:
    """Return the up-to-date references of `site`, whatever filters `rules` have."""
    update = _load_update(db, site, rules)
    if update:
        return update.references
    return _read_references(db, site.key, rules.source_group)


def find_invalidated_nights(db: Connection, site: Site, rules: CountRules) -> set[int]:
    """Return the nights that the background job will mark stale for a changed reference."""
    update = _load_update(db, site, rules)
    return update.affected_nights if update else set()


def _read_references(
    db: Connection, site_key: int, source_group: SourceGroup
) -> dict[str, Reference]:
    query = select(site_references.c.content).filter_by(site=site_key, pool=source_group)
    content = db.scalar(query)
    return _REFERENCES_ADAPTER.validate_json(decompress_json(content)) if content else {}


def _load_update(db: Connection, site: Site, rules: CountRules) -> _Update | None:
    """Return None if the stored references are up to date.

    The connection keeps the last result, since an export asks again for each batch of nights.
    """
    unmeasured_nights = find_unmeasured_nights(db, site, rules)
    if not unmeasured_nights:
        return None
    last_change = select(func.max(nights.c.changed_ns)).filter_by(site=site.key)
    version = (rules.settings, unmeasured_nights, db.scalar(last_change))
    cache_key = (__name__, site.key, rules.source_group)
    cached_version, update = db.info.get(cache_key, (None, None))
    if cached_version != version:
        update = _compute_update(db, site, unmeasured_nights, rules)
        db.info[cache_key] = (version, update)
    return update


def _compute_update(
    db: Connection, site: Site, unmeasured_nights: Collection[int], rules: CountRules
) -> _Update:
    new_segments = compute_night_segments(db, site, unmeasured_nights, rules)
    segments_by_night = {night: segments.by_key for night, segments in new_segments.items()}
    query = select(night_segments.c.night, night_segments.c.content)
    for night, content in db.execute(query.filter_by(site=site.key, pool=rules.source_group)):
        if night not in new_segments:
            segments_by_night[night] = _SEGMENTS_ADAPTER.validate_json(decompress_json(content))
    segments_by_key: dict[str, list[Segment]] = defaultdict(list)
    for night in sorted(segments_by_night):
        for key, segments in segments_by_night[night].items():
            segments_by_key[key] += segments

    stored_references = _read_references(db, site.key, rules.source_group)
    references, affected_nights = {}, set()
    for key, segments in sorted(segments_by_key.items()):
        references[key] = build_reference(segments)
        affected_nights |= references[key].find_changed_nights(stored_references.get(key), segments)
    return _Update(
        references=references, new_segments=new_segments, affected_nights=affected_nights
    )


def refresh_references(engine: Engine, site: Site, rules: CountRules) -> Iterator[None]:
    """Store the missing segments of `site` and its references, and mark the affected nights stale.

    Yields:
        After each batch of nights but the last, so that the caller may stop there.
    """
    with open_snapshot(engine) as db:
        changed_ns = find_unmeasured_nights(db, site, rules)
    if not changed_ns:
        return
    # The last batch is stored with the references, so readers never take old ones for current.
    for batch in list(batch_nights(changed_ns))[:-1]:
        with open_snapshot(engine) as db:
            new_segments = compute_night_segments(db, site, batch, rules)
        with engine.begin() as db:
            if find_unmeasured_nights(db, site, rules).keys() - set(batch):
                _store_segments(db, site, new_segments, changed_ns, rules)
        yield

    key = {"site": site.key, "pool": rules.source_group}
    with open_snapshot(engine) as db:
        changed_ns = find_unmeasured_nights(db, site, rules)
        version_ns = db.scalar(select(site_references.c.changed_ns).filter_by(**key)) or 0
        update = _compute_update(db, site, changed_ns, rules)
    content = compress_json(_REFERENCES_ADAPTER.dump_json(update.references))
    with engine.begin() as db:
        upsert_rows(db, site_references, [key | {"changed_ns": 0, "content": b""}])
        replacement = site_references.update().filter_by(**key, changed_ns=version_ns)
        if not db.execute(replacement.values(changed_ns=time.time_ns(), content=content)).rowcount:
            return  # another process has stored references from a later snapshot
        _store_segments(db, site, update.new_segments, changed_ns, rules)
        if update.affected_nights:
            mark_summaries_stale(
                db,
                nights.c.site == site.key,
                nights.c.pool == rules.source_group,
                nights.c.night.in_(update.affected_nights),
            )


def _store_segments(
    db: Connection,
    site: Site,
    new_segments: Mapping[int, NightSegments],
    changed_ns: Mapping[int, int],
    rules: CountRules,
) -> None:
    """Store the segments of the nights that have not changed since `changed_ns` was read."""
    if not new_segments:
        return
    expected_ns = case({night: changed_ns[night] for night in new_segments}, value=nights.c.night)
    lock = (
        nights.update()
        .filter_by(site=site.key, pool=rules.source_group, changed_ns=expected_ns)
        .values(changed_ns=nights.c.changed_ns)
        .returning(nights.c.night)
    )
    rows = [
        {
            "site": site.key,
            "pool": rules.source_group,
            "night": night,
            "sun_below_deg": rules.settings.sun_below_deg,
            "through_s": new_segments[night].through_s,
            "content": compress_json(_SEGMENTS_ADAPTER.dump_json(new_segments[night].by_key)),
        }
        for night in db.scalars(lock).all()
    ]
    upsert_rows(
        db,
        night_segments,
        rows,
        sun_below_deg=lambda new: new.sun_below_deg,
        through_s=lambda new: new.through_s,
        content=lambda new: new.content,
    )


def load_recorder_nights(
    db: Connection,
    first_night: int,
    recorder: str | None = None,
    source_group: SourceGroup = "field",
) -> dict[str, list[RecorderNight]]:
    """Return the nights from `first_night` on, oldest first, of `recorder` or of every recorder.

    A night is missing from the time that its records change until the background job has run.
    """
    query = select(night_segments).filter_by(pool=source_group)
    query = query.where(night_segments.c.night >= first_night)
    if recorder is not None:
        site_keys = [site.key for site in find_recorder_sites(db, recorder)]
        query = query.where(night_segments.c.site.in_(site_keys))
    rows = db.execute(query.order_by(night_segments.c.night, night_segments.c.site)).all()
    references = {
        key: _read_references(db, key, source_group) for key in {row.site for row in rows}
    }

    nights_by_recorder = defaultdict(list)
    for row in rows:
        segments_by_key = _SEGMENTS_ADAPTER.validate_json(decompress_json(row.content))
        for key, segments in segments_by_key.items():
            name = get_recorder_name(key)
            if recorder in (None, name) and key in references[row.site]:
                night = _summarize_night(row.site, segments, references[row.site][key])
                nights_by_recorder[name].append(night)
    return dict(nights_by_recorder)


def _summarize_night(site_key: int, segments: list[Segment], reference: Reference) -> RecorderNight:
    is_faulty = reference.get_states(np.array([segment.start_s for segment in segments])).is_faulty
    listened_s = np.array([segment.listened_s for segment in segments])
    last = segments[-1]
    floors_dbfs: dict[Band, float | None] = dict.fromkeys(BANDS)
    call_levels_dbfs: dict[Band, float | None] = dict.fromkeys(BANDS)
    for index, band in enumerate(BANDS):
        if last.spectrum_dbfs[index] < MISSING_BAND_DBFS:
            floors_dbfs[band] = last.spectrum_dbfs[index]
        if last.call_counts[index] >= _MIN_CALLS_FOR_LEVEL:
            call_levels_dbfs[band] = last.loud_levels_dbfs[index]
    return RecorderNight(
        site_key=site_key,
        night=last.night,
        listened_s=float(listened_s.sum()),
        failed_s=float(listened_s @ is_faulty),
        ends_failed=bool(is_faulty[-1]),
        floors_dbfs=floors_dbfs,
        call_levels_dbfs=call_levels_dbfs,
        gain_percent=last.gain_percent,
    )
