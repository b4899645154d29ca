"""Derives every hour and night from the stored digests, when a migration has requested it."""

from collections.abc import Collection
from itertools import batched

from sqlalchemy import Connection, Engine, select

from arud.hub.counts.invalidation import rebuild_site_nights
from arud.hub.db.sites import read_all_sites
from arud.hub.db.statements import decompress_json
from arud.hub.db.tables import counters, digests, units
from arud.hub.ingest.hours import HourKey, match_hour_keys, recompute_hours
from arud.hub.ingest.locations import ReportedLocation, resolve_sites
from arud.hub.ingest.validation import InboundMessage, InvalidMessageError, parse_message
from arud.protocol.messages import DigestMessage, StatusMessage, build_topic

_HOUR_BATCH_SIZE = 500


def rebuild_derived_rows(engine: Engine) -> None:
    """Rebuild if the `rebuild` counter exists, and delete that counter.

    This is one transaction, so an interrupted rebuild starts again when the database is opened.
    """
    with engine.begin() as connection:
        if not connection.execute(counters.delete().filter_by(name="rebuild")).rowcount:
            return
        status_documents = connection.scalars(select(units.c.status)).all()
        statuses = map(StatusMessage.model_validate_json, status_documents)
        resolve_sites(connection, map(ReportedLocation.from_message, statuses))
        for hour_keys in batched(_read_hour_keys(connection), _HOUR_BATCH_SIZE, strict=False):
            recompute_hours(connection, _delete_invalid_digests(connection, hour_keys))
        for site in read_all_sites(connection):
            rebuild_site_nights(connection, site.key)


def _read_hour_keys(connection: Connection) -> list[HourKey]:
    columns = (digests.c.line, digests.c.hour_s)
    rows = connection.execute(select(*columns).distinct().order_by(*columns))
    return [HourKey(timeline_id=row.line, hour_s=row.hour_s) for row in rows]


def _delete_invalid_digests(connection: Connection, hour_keys: Collection[HourKey]) -> set[HourKey]:
    """Delete implausible digests, which release 0.1.0 accepted, and return the remaining hours."""
    remaining_keys = set()
    for row in connection.execute(select(digests).where(match_hour_keys(digests, hour_keys))).all():
        if _is_valid_digest(decompress_json(row.message)):
            remaining_keys.add(HourKey(timeline_id=row.line, hour_s=row.hour_s))
        else:
            deletion = digests.delete().filter_by(
                line=row.line, hour_s=row.hour_s, seq=row.seq, variant=row.variant
            )
            connection.execute(deletion)
    return remaining_keys


def _is_valid_digest(payload: bytes) -> bool:
    try:
        unit = DigestMessage.model_validate_json(payload).unit
        parse_message(InboundMessage(build_topic(unit, "digest"), payload))
    except InvalidMessageError, ValueError:
        return False
    return True
