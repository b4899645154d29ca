"""Replace the JSON summaries by typed tables, and drop the state for units of release 0.1.0.

Summaries are derived data, so every night is marked stale and the hub recomputes it. `changed_ns`
stays as it is, because the `updated_since` filter reads it.

`doubts` listed stored messages that the hub would request again, in case a restored unit had a
different message with the same number. Its pending rows become one last resend command for each
journal. No call, digest or hour changes.
"""

import json
import time
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from arud.domain.locations import Coordinates
from arud.domain.taxonomy import find_candidates
from arud.hub.db.columns import define_key, define_optional, define_required

revision = "3"
down_revision = "2r"

_COMMAND_LIFETIME = timedelta(days=7)
_SELECT_PENDING_RANGES = """
    SELECT j.unit, j.journal, min(d.seq) AS first_seq, max(d.seq) AS last_seq
    FROM doubts d JOIN journals j ON j.key = d.key
    WHERE d.asks_left > 0
    GROUP BY j.unit, j.journal"""
_INSERT_MESSAGE = """
    INSERT INTO outbox (made_ns, topic, payload, expires_s, due_s)
    VALUES (:made_ns, :topic, :payload, :expires_s, 0)"""
# A mark applies to its site, and to the sites merged into it. Nights begin at solar noon there.
_SELECT_NIGHT_MARKS = """
    SELECT m.*, s.key AS own_site, target.longitude
    FROM night_marks m
    JOIN sites s ON m.site IN (s.key, s.merged_into)
    JOIN sites target ON target.key = coalesce(s.merged_into, s.key)
    ORDER BY m.site, m.pool, m.night"""
_SELECT_MARKED_TIMELINES = """
    SELECT h.line, min(h.start_s), max(h.start_s) + 3600
    FROM hours h JOIN origins o ON o.key = h.origin JOIN places p ON p.key = h.place
    WHERE p.site = :site AND h.start_s > :start_s - 3600 AND h.start_s < :end_s
        AND (o.source = 'file' OR o.boot IS NOT NULL AND o.clock = 'trusted')
        AND :pool = CASE WHEN o.source IN ('live', 'file') THEN 'field' ELSE o.source END
    GROUP BY h.line"""
_SELECT_UNIT_SITES = """
    SELECT DISTINCT p.site FROM places p JOIN origins o ON o.place = p.key
    WHERE o.source <> 'file'"""
_KEY_NAMES = ("site", "pool", "night", "rain")
_SCOPES = ("low", "high", "both")
_KINDS_OF_TIME = ("usable", "tagged", "untrusted", "bad_night", "sunlit", "faulty", "masked")
_EFFORT_NAMES = ("usable_s", "effective_s", "variance", "systematic_error_s")
_SUMMED_NAMES = (
    "calls",
    "confirmed",
    "rated_calls",
    *(f"extra_{name}" for name in _EFFORT_NAMES),
    "low_error_squared",
    "high_error_squared",
)


def upgrade() -> None:
    """Queue the pending requests, drop what is obsolete, and create the summary tables."""
    _enqueue_pending_requests(op.get_bind())
    op.drop_table("doubts")
    op.drop_column("journals", "forked_through")
    op.execute(
        "UPDATE nights SET is_stale = TRUE, rules = NULL,"
        " tally = NULL, figures = NULL, dry_tally = NULL"
    )
    for column_name in ("tally", "figures", "dry_tally"):
        op.drop_column("nights", column_name)
    _create_night_summaries()
    _create_model_summaries()
    _create_taxon_summaries()
    _create_recorder_summaries()
    _create_summary_labels()
    _create_model_taxa()
    _add_sensitivity_state()
    _add_correction_state()
    _convert_night_marks(op.get_bind())
    _add_taxon_columns()
    _resolve_shared_names(op.get_bind())


def _enqueue_pending_requests(connection: sa.Connection) -> None:
    created_ns = time.time_ns()
    expiry_time = datetime.now(UTC) + _COMMAND_LIFETIME
    for index, row in enumerate(connection.exec_driver_sql(_SELECT_PENDING_RANGES).all()):
        request = {
            "action": "resend",
            "journal": row.journal,
            "ranges": [[row.first_seq, row.last_seq]],
        }
        command = {"id": uuid.uuid4().hex, "expires": expiry_time.isoformat(), "request": request}
        values = {
            "made_ns": created_ns + index,
            "topic": f"arud/v1/{row.unit}/command",
            "payload": json.dumps(command).encode(),
            "expires_s": expiry_time.timestamp(),
        }
        connection.execute(sa.text(_INSERT_MESSAGE), values)


def _define_key_columns() -> list[sa.Column[Any]]:
    return [
        define_required("site", sa.BigInteger),
        define_required("pool", sa.Text),
        define_required("night", sa.Integer),
        define_required("rain", sa.Text),
    ]


def _define_reference(table_name: str, *column_names: str) -> sa.ForeignKeyConstraint:
    targets = [f"{table_name}.{name}" for name in column_names]
    return sa.ForeignKeyConstraint(column_names, targets, ondelete="CASCADE")


def _define_effort_columns(*prefixes: str) -> list[sa.Column[Any]]:
    return [
        define_required(f"{prefix}_{name}", sa.Double)
        for prefix in prefixes
        for name in _EFFORT_NAMES
    ]


def _create_night_summaries() -> None:
    seconds_columns = [
        define_required(f"{scope}_{kind}_s", sa.Double)
        for scope in _SCOPES
        for kind in _KINDS_OF_TIME
    ]
    op.create_table(
        "night_summaries",
        *_define_key_columns(),
        define_required("has_digest", sa.Boolean),
        define_required("listened_s", sa.Double),
        define_required("probability_sources", sa.Text),
        *seconds_columns,
        define_optional("deaf_s", sa.Double),
        define_required("low_calls", sa.Integer),
        define_required("high_calls", sa.Integer),
        define_required("low_usable_calls", sa.Integer),
        define_required("high_usable_calls", sa.Integer),
        define_required("updated_s", sa.Double),
        sa.PrimaryKeyConstraint(*_KEY_NAMES),
        _define_reference("nights", "site", "pool", "night"),
    )
    op.create_index("night_summaries_by_night", "night_summaries", ["pool", "night"])


def _create_model_summaries() -> None:
    op.create_table(
        "model_summaries",
        *_define_key_columns(),
        define_required("model", sa.Text),
        *_define_effort_columns(*_SCOPES),
        sa.PrimaryKeyConstraint(*_KEY_NAMES, "model"),
        _define_reference("night_summaries", *_KEY_NAMES),
        sqlite_with_rowid=False,
    )
    op.create_index("model_summaries_by_night", "model_summaries", ["pool", "night", "model"])


def _add_sensitivity_state() -> None:
    op.drop_column("hours", "floors")
    op.add_column("hours", define_optional("gain_percent", sa.Integer))
    op.add_column("calls", define_optional("level_dbfs", sa.Double))
    op.create_table(
        "night_segments",
        define_key("site", sa.BigInteger),
        define_key("pool", sa.Text),
        define_key("night", sa.Integer),
        define_required("sun_below_deg", sa.Double),
        define_required("through_s", sa.Double),
        define_required("content", sa.LargeBinary),
        _define_reference("nights", "site", "pool", "night"),
    )
    op.create_table(
        "site_references",
        define_key("site", sa.BigInteger, sa.ForeignKey("sites.key", ondelete="CASCADE")),
        define_key("pool", sa.Text),
        define_required("changed_ns", sa.BigInteger),
        define_required("content", sa.LargeBinary),
    )


def _create_model_taxa() -> None:
    op.create_table("model_taxa", define_key("model", sa.Text), define_key("taxon", sa.Text))
    op.execute(
        "INSERT INTO model_taxa (model, taxon) SELECT DISTINCT o.model, c.taxon"
        " FROM calls c JOIN origins o ON o.key = c.origin WHERE c.taxon IS NOT NULL"
    )


def _create_taxon_summaries() -> None:
    op.create_table(
        "taxon_summaries",
        *_define_key_columns(),
        define_required("taxon", sa.Text),
        define_required("scope", sa.Text),
        define_required("calls", sa.Integer),
        define_required("usable_calls", sa.Integer),
        define_required("rejected", sa.Integer),
        define_required("interval_low", sa.Double),
        define_required("interval_high", sa.Double),
        define_required("detected", sa.Integer),
        define_required("confirmed", sa.Integer),
        define_required("unsure", sa.Integer),
        define_required("disputed", sa.Integer),
        define_required("rated_calls", sa.Integer),
        *_define_effort_columns("extra"),
        define_required("low_error_squared", sa.Double),
        define_required("high_error_squared", sa.Double),
        sa.PrimaryKeyConstraint("site", "pool", "night", "taxon", "rain"),
        _define_reference("night_summaries", *_KEY_NAMES),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "taxon_summaries_by_night",
        "taxon_summaries",
        ["pool", "night", "taxon", "site", "rain", *_SUMMED_NAMES],
    )


def _create_recorder_summaries() -> None:
    op.create_table(
        "recorder_summaries",
        *_define_key_columns(),
        define_required("recorder", sa.Text),
        define_required("listened_s", sa.Double),
        define_required("low_usable_s", sa.Double),
        define_required("high_usable_s", sa.Double),
        define_required("low_effective_s", sa.Double),
        define_required("high_effective_s", sa.Double),
        define_required("low_usable_calls", sa.Integer),
        define_required("high_usable_calls", sa.Integer),
        sa.PrimaryKeyConstraint(*_KEY_NAMES, "recorder"),
        _define_reference("night_summaries", *_KEY_NAMES),
        sqlite_with_rowid=False,
    )


def _create_summary_labels() -> None:
    op.create_table(
        "summary_labels",
        *_define_key_columns(),
        define_required("kind", sa.Text),
        define_required("label", sa.Text),
        sa.PrimaryKeyConstraint(*_KEY_NAMES, "kind", "label"),
        _define_reference("night_summaries", *_KEY_NAMES),
        sqlite_with_rowid=False,
    )


def _add_correction_state() -> None:
    op.add_column("sites", define_optional("merge_parent", sa.BigInteger))
    op.execute("UPDATE sites SET merge_parent = merged_into")
    op.add_column("origins", define_optional("excluded_s", sa.Double))
    op.add_column("recordings", define_optional("made_s", sa.Double))
    op.add_column("recordings", define_optional("identity", sa.Text))
    op.add_column("recordings", define_optional("first_checksum", sa.BigInteger, index=True))
    op.create_table("retained_calls", define_key("id", sa.Text))


def _convert_night_marks(connection: sa.Connection) -> None:
    """Replace each mark on a site's night by one for its units and one for each recording."""
    marks = op.create_table(
        "marks",
        define_key("line", sa.BigInteger),
        define_key("site", sa.BigInteger, sa.ForeignKey("sites.key")),
        define_key("pool", sa.Text),
        define_key("start_s", sa.Double),
        define_key("kind", sa.Text),
        define_required("end_s", sa.Double),
        define_required("anchor_s", sa.Double),
        define_required("reason", sa.Text),
        define_required("number", sa.Integer),
    )
    op.create_index("marks_by_site", "marks", ["site", "start_s"])
    unit_site_keys = set(connection.exec_driver_sql(_SELECT_UNIT_SITES).scalars())
    numbers: dict[int, int] = {}  # by the site that was marked
    rows_by_key = {}
    for old in connection.exec_driver_sql(_SELECT_NIGHT_MARKS).all():
        start_s = 86_400 * old.night + 43_200 - 60 * round(4 * (old.longitude or 0))
        end_s = start_s + 86_400
        scope = {"site": old.own_site, "pool": old.pool, "start_s": start_s, "end_s": end_s}
        timelines = connection.execute(sa.text(_SELECT_MARKED_TIMELINES), scope)
        extents = [tuple(timeline) for timeline in timelines]
        if old.own_site in unit_site_keys:
            extents.append((0, start_s, end_s))
        for line, first_s, last_s in extents:
            rows_by_key[line, old.own_site, old.pool, start_s, old.mark] = scope | {
                "line": line,
                "kind": old.mark,
                "anchor_s": (max(start_s, first_s) + min(end_s, last_s)) / 2,
                "reason": old.reason,
                "number": numbers.setdefault(old.site, 1 + len(numbers)),
            }
    op.bulk_insert(marks, list(rows_by_key.values()))
    op.drop_table("night_marks")


def _add_taxon_columns() -> None:
    op.add_column("labels", define_optional("english", sa.Text))
    op.add_column("calls", define_optional("rarity", sa.Text))
    has_rarity = sa.text("rarity IS NOT NULL")
    op.create_index(
        "rare_calls",
        "calls",
        ["place", "utc_ms", "origin", "taxon", "rarity"],
        sqlite_where=has_rarity,
        postgresql_where=has_rarity,
    )


def _resolve_shared_names(connection: sa.Connection) -> None:
    """Replace a verdict such as COOT, which fits several species, if the sites decide which.

    A label that fits one species stays as it is, and is resolved when it is read.
    """
    query = "SELECT latitude, longitude FROM sites WHERE longitude IS NOT NULL AND NOT is_removed"
    positions = [Coordinates(*row) for row in connection.exec_driver_sql(query)]
    update = sa.text("UPDATE verdicts SET verdict = :code WHERE verdict = :label")
    for label in connection.scalars(sa.text("SELECT DISTINCT verdict FROM verdicts")).all():
        local_taxa = find_candidates(label, positions)
        if len(local_taxa) == 1 and len(find_candidates(label)) > 1:
            connection.execute(update, {"code": local_taxa[0].code, "label": label})
