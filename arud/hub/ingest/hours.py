"""Builds rows of `hours`. A unit's row is derived from all its stored digests for that hour."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, select, tuple_

from arud.domain.bands import BANDS, Band
from arud.domain.digests import Digest
from arud.domain.effort import POWERED_OFF
from arud.hub.counts.coverage import restrict_digest
from arud.hub.counts.invalidation import RecordChange, read_hour_changes
from arud.hub.counts.model_taxa import register_named_taxa
from arud.hub.db.labels import store_tags
from arud.hub.db.origins import Origin
from arud.hub.db.statements import RowValues, compress_json, decompress_json
from arud.hub.db.tables import digests, hours
from arud.hub.ingest.locations import ReportedLocation, resolve_sites
from arud.hub.ingest.origins import apply_boot_times, build_unit_origin, store_origins
from arud.hub.ingest.sequences import is_provisional_variant
from arud.protocol.messages import DigestMessage, Provenance

_DIGEST_FIELDS = set(Digest.model_fields)  # excludes the envelope fields of a `DigestMessage`


class HourKey(NamedTuple):
    """Identifies an hour by its timeline, and by its start on that timeline's own clock."""

    timeline_id: int
    hour_s: int


@dataclass(frozen=True, kw_only=True)
class HourRow:
    """An hour to insert into `hours`.

    Attributes:
        thresholds: For each band, the highest threshold that was used during the hour.
    """

    digest: Digest
    origin: Origin
    thresholds: Mapping[Band, float]
    updated_s: float
    gain_percent: int | None = None
    part_index: int = 0  # distinguishes the rows of an hour in which the unit moved

    def to_values(self) -> RowValues:
        """Return the values by column name."""
        digest = self.digest
        hour_s = round(digest.hour.timestamp())
        return {
            "line": self.origin.timeline_id,
            "hour_s": hour_s,
            "part": self.part_index,
            "origin": self.origin.key,
            "place": self.origin.location_key,
            "start_s": hour_s + self.origin.shift_ms / 1000,
            "listened_s": digest.listened_s,
            "low_threshold": self.thresholds["low"],
            "high_threshold": self.thresholds["high"],
            "is_tagged": any(tags is not None for tags in digest.minutes.tags),
            "updated_s": self.updated_s,
            "gain_percent": self.gain_percent,
            "digest": compress_json(digest.model_dump_json(include=_DIGEST_FIELDS).encode()),
        }


class _StoredDigest(NamedTuple):
    message: DigestMessage
    is_provisional: bool
    updated_s: float


class _HourPart(NamedTuple):
    """The part of a message's hour that was recorded at the site of `provenance`."""

    message: DigestMessage
    provenance: Provenance
    digest: Digest
    updated_s: float
    part_index: int = 0


def match_hour_keys(table: Table, hour_keys: Collection[HourKey]) -> ColumnElement[bool]:
    """Return the SQL condition that a row of `hours` or `digests` has one of `hour_keys`."""
    timeline_ids = {key.timeline_id for key in hour_keys}
    hours_s = {key.hour_s for key in hour_keys}
    # SQLite cannot use an index for the row-value term, so the first two terms narrow the search.
    return (
        table.c.line.in_(timeline_ids)
        & table.c.hour_s.in_(hours_s)
        & tuple_(table.c.line, table.c.hour_s).in_(hour_keys)
    )


def insert_hours(connection: Connection, rows: Sequence[HourRow]) -> None:
    """Insert `rows`, and register their tags and taxa. Their origins must be stored already."""
    if not rows:
        return
    connection.execute(hours.insert(), [row.to_values() for row in rows])
    store_tags(connection, _collect_tags(row.digest for row in rows))
    register_named_taxa(connection, _list_namings(rows))


def _list_namings(rows: Sequence[HourRow]) -> Iterator[tuple[str, str]]:
    """Yield the model id and the taxon of each count in the digests of `rows`."""
    for row in rows:
        for call_counts in row.digest.calls_by_taxon.values():
            for taxon in call_counts:
                yield row.origin.model, taxon


def recompute_hours(connection: Connection, hour_keys: Collection[HourKey]) -> list[RecordChange]:
    """Replace these units' hours with their latest digests.

    Returns:
        The changes for both the old and the new rows, whose nights the caller must invalidate.
    """
    if not hour_keys:
        return []
    parts = []
    for versions in _read_digest_versions(connection, hour_keys).values():
        updated_s = max(version.updated_s for version in versions)
        parts += _split_by_site(_select_latest_digest(versions), updated_s)
    rows = [
        HourRow(
            digest=part.digest,
            origin=origin,
            thresholds=_get_highest_thresholds(part.message),
            updated_s=part.updated_s,
            gain_percent=part.provenance.gain_percent,
            part_index=part.part_index,
        )
        for part, origin in zip(parts, _resolve_hour_origins(connection, parts), strict=True)
    ]
    is_affected = match_hour_keys(hours, hour_keys)
    old_changes = read_hour_changes(connection, is_affected)
    if old_changes:
        connection.execute(hours.delete().where(is_affected))
    insert_hours(connection, rows)
    return old_changes + read_hour_changes(connection, is_affected)


def _read_digest_versions(
    connection: Connection, hour_keys: Collection[HourKey]
) -> dict[HourKey, list[_StoredDigest]]:
    versions_by_hour = defaultdict(list)
    for row in connection.execute(select(digests).where(match_hour_keys(digests, hour_keys))):
        version = _StoredDigest(
            message=DigestMessage.model_validate_json(decompress_json(row.message)),
            is_provisional=is_provisional_variant(row.variant),
            updated_s=row.updated_s,
        )
        versions_by_hour[HourKey(row.line, row.hour_s)].append(version)
    return versions_by_hour


def _select_latest_digest(versions: Sequence[_StoredDigest]) -> DigestMessage:
    """Return the digest that supersedes the others. Each covers its hour from the start.

    The unit's own digest with the highest `seq` wins, unless a provisional one extends further.
    """
    sent_messages = [version.message for version in versions if not version.is_provisional]
    candidates = [version.message for version in versions if version.is_provisional]
    if sent_messages:
        candidates.insert(0, max(sent_messages, key=lambda message: (message.seq, message.through)))
    return max(candidates, key=lambda message: message.through)


def _split_by_site(message: DigestMessage, updated_s: float) -> list[_HourPart]:
    """Return one part, or two if the digest includes a move to another site.

    Only a unit of release 0.1.0 sends such a digest. Undivided, it would count the first site's
    calls at the second site too. The move is taken to be the longest time without power.
    """
    first, last = message.settings_used[0], message.settings_used[-1]
    outages = [
        gap for gap in message.gaps if gap.reason == POWERED_OFF and gap.start > message.hour
    ]
    if first.site == last.site or not outages:
        return [_HourPart(message, last, message, updated_s)]
    move_s = max(outages, key=lambda gap: gap.duration_s).start.timestamp()
    before_move = restrict_digest(message, [(-math.inf, move_s)])
    after_move = restrict_digest(message, [(move_s, math.inf)])
    return [
        _HourPart(message, first, before_move, updated_s),
        _HourPart(message, last, after_move, updated_s, part_index=1),
    ]


def _resolve_hour_origins(connection: Connection, parts: Sequence[_HourPart]) -> list[Origin]:
    """Return the origin of each part, and store the new ones."""
    unit_origins = []
    reported_locations = []
    for part in parts:
        message, provenance = part.message, part.provenance
        if provenance.site == message.site:
            unit_origins.append(build_unit_origin(message))
        else:
            unit_origins.append(build_unit_origin(message, provenance))
        reported_locations.append(ReportedLocation.from_message(provenance))
    resolve_sites(connection, reported_locations)
    hour_origins = apply_boot_times(connection, unit_origins)
    store_origins(connection, hour_origins)
    return hour_origins


def _get_highest_thresholds(message: DigestMessage) -> dict[Band, float]:
    thresholds = {}
    for band in BANDS:
        thresholds[band] = max(used.thresholds.get(band, 1) for used in message.settings_used)
    return thresholds


def _collect_tags(hour_digests: Iterable[Digest]) -> set[str]:
    tags: set[str] = set()
    for digest in hour_digests:
        for minute_tags in digest.minutes.tags:
            tags.update(minute_tags or ())
    return tags
