"""Convert the database of release 0.1.0 to schema 2.

Records gain a site and an origin, verdicts are separated from clips, and tables are added for
users, notifications and provisioning. The old tables are renamed, copied and dropped.

Hours and nights are not copied. The `rebuild` counter makes the hub derive them from the digests.
"""

import json
from datetime import datetime

import sqlalchemy as sa
from alembic import op
from pydantic import TypeAdapter

from arud.hub.db.keys import compute_location_key, compute_unit_origin_key, compute_unit_timeline_id
from arud.hub.db.migrations.schema_2_tables import metadata
from arud.hub.db.statements import compress_json

revision = "2r"
down_revision = "1"

_DIGEST_BATCH_SIZE = 1000
_DATETIME_ADAPTER = TypeAdapter(datetime)
_OLD_TABLES = (
    "alerts",
    "clips",
    "commands",
    "counters",
    "detections",
    "hours",
    "journals",
    "lost",
    "messages",
    "set_aside",
    "sites",
    "sounds",
    "units",
)

# SQL fragments over the old tables.
_UTC_MS = "CAST(round(utc_s * 1000) AS BIGINT)"
_TAXON = "CASE WHEN taxon NOT IN ('low', 'high') THEN taxon END"
_VARIANT = "CASE WHEN m.seq >= j.provisional_from THEN -1 - m.checksum ELSE 0 END"
_MESSAGES = "old_messages m JOIN old_journals j ON j.key = m.key"

_COPY_STATEMENTS = (
    "INSERT INTO alerts (unit, kind, since_s) SELECT unit, kind, since_s FROM old_alerts",
    "INSERT INTO counters (name, count) SELECT name, count FROM old_counters",
    """INSERT INTO set_aside (id, utc_s, topic, reason, payload)
        SELECT id, utc_s, topic, reason, payload FROM old_set_aside""",
    """INSERT INTO units (unit, status, online, health, seen_s, health_since_s, clash_s, lost_calls)
        SELECT unit, status, online, health, seen_s, health_since_s, clash_s, 0 FROM old_units""",
    """INSERT INTO commands
            (id, unit, payload, made_s, expires_s, sent_s, ignored, ok, detail, action)
        SELECT id, unit, payload, made_s, expires_s, sent_s, 0, ok, coalesce(detail, ''),
            CASE WHEN payload NOT LIKE '%"settings"%' THEN 'clip' ELSE 'tune' END
        FROM old_commands""",
    """INSERT INTO journals (key, unit, journal, kind, oldest_seq, sent_through, reported_s,
            complete_through, missing, asks, strikes, asked_s, due_s)
        SELECT key, unit, journal, 'messages', oldest_seq, sent_through, 0,
            complete_through, missing, asks, 0, 0, due_s
        FROM old_journals""",
    """INSERT INTO lost (key, first, last, is_gone)
        SELECT key, first, last, true FROM old_lost WHERE key IN (SELECT key FROM journals)""",
    f"""INSERT INTO messages (key, seq, variant, checksum)
        SELECT m.key, m.seq, {_VARIANT}, m.checksum FROM {_MESSAGES}""",
    # Release 0.1.0 rejected a message that reused a sequence number. Its unit may still have it.
    """INSERT INTO doubts (key, seq, asks_left, due_s)
        SELECT m.key, m.seq, 3, 0
        FROM messages m JOIN journals j ON j.key = m.key JOIN units u ON u.unit = j.unit
        WHERE m.variant = 0 AND u.clash_s IS NOT NULL""",
    f"""INSERT INTO clips
            (id, recorder, source, utc_ms, band, freq_hz, confidence, taxon, taxon_confidence,
            weight)
        SELECT id, unit, source, {_UTC_MS}, band, freq_hz, confidence, {_TAXON}, taxon_confidence,
            CASE WHEN weight < 0.001 THEN 0 ELSE weight END
        FROM old_clips""",
    "INSERT INTO sounds (id, flac) SELECT id, flac FROM old_sounds",
    f"""INSERT INTO verdicts (id, recorder, utc_ms, band, verdict, made_s, batch)
        SELECT id, unit, {_UTC_MS}, band, CASE WHEN is_call THEN 'call' ELSE 'noise' END, 0, id
        FROM old_clips WHERE is_call IS NOT NULL""",
    f"""INSERT INTO labels (kind, label)
        SELECT DISTINCT 'taxon', taxon FROM old_detections WHERE {_TAXON} IS NOT NULL""",
    # A unit restored from an image reused call ids, and may have sent one call in two messages.
    f"""WITH joined AS (
            SELECT o.place, {_UTC_MS} AS utc_ms, d.id, o.key AS origin, d.seq, d.band, d.freq_hz,
                d.confidence, d.taxon, d.taxon_confidence, m.updated_s
            FROM {_MESSAGES}
            JOIN old_detections d ON (d.key, d.seq) = (m.key, m.seq)
            JOIN origins o
                ON (o.recorder, o.journal, o.source, o.clock, o.model, o.settings, o.threshold)
                = (j.unit, j.journal, m.source, m.clock, m.model, m.settings, m.threshold)
            JOIN places p ON p.key = o.place AND p.label = m.site
        ), ranked AS (
            SELECT *,
                dense_rank() OVER (PARTITION BY id ORDER BY utc_ms) AS id_rank,
                row_number() OVER (PARTITION BY id, utc_ms ORDER BY seq) AS copy_rank
            FROM joined
        )
        INSERT INTO calls (place, utc_ms, id, origin, seq, band, freq_hz, confidence, stages,
            taxon, taxon_confidence, updated_s)
        SELECT place, utc_ms, CASE WHEN id_rank = 1 THEN id ELSE id || '_at_' || utc_ms END,
            origin, seq, band, freq_hz, confidence, 1, {_TAXON}, taxon_confidence, updated_s
        FROM ranked WHERE copy_rank = 1 ORDER BY place, utc_ms""",
    "INSERT INTO counters (name, count) SELECT 'rebuild', 1 WHERE EXISTS (SELECT * FROM journals)",
)


def upgrade() -> None:
    """Replace the tables of schema 1, keeping their rows."""
    connection = op.get_bind()
    _rename_old_tables(connection)
    metadata.create_all(connection, checkfirst=False)
    _copy_origins(connection)
    for statement in _COPY_STATEMENTS:
        op.execute(statement)
    _copy_digests(connection)
    _copy_status_fields(connection)
    for name in _OLD_TABLES:
        op.drop_table(f"old_{name}")


def _rename_old_tables(connection: sa.Connection) -> None:
    """Free the names of the old tables and of their indexes."""
    inspector = sa.inspect(connection)
    for name in _OLD_TABLES:
        for index in inspector.get_indexes(name):
            op.drop_index(str(index["name"]))
        op.rename_table(name, f"old_{name}")
        if connection.dialect.name == "postgresql":
            op.execute(f"ALTER INDEX {name}_pkey RENAME TO old_{name}_pkey")


def _insert_rows(connection: sa.Connection, table_name: str, rows: list[dict[str, object]]) -> None:
    if rows:
        connection.execute(metadata.tables[table_name].insert(), rows)


def _copy_origins(connection: sa.Connection) -> None:
    """Create the origins, and a site for each label. The rebuild merges sites within 200 m."""
    query = f"""SELECT DISTINCT m.site, j.unit, j.journal, m.source, m.clock, m.model, m.settings,
        m.threshold FROM {_MESSAGES}"""
    old_rows = connection.exec_driver_sql(query).all()

    site_rows: list[dict[str, object]] = []
    location_rows: list[dict[str, object]] = []
    for label in dict.fromkeys(row.site for row in old_rows):
        key = compute_location_key(label)
        site_rows.append({"key": key, "name": label, "is_named": False, "is_removed": False})
        location_rows.append({"key": key, "label": label, "site": key, "is_located": False})

    origin_rows: list[dict[str, object]] = []
    for row in old_rows:
        timeline_id = compute_unit_timeline_id(row.unit, row.journal, row.clock)
        key = compute_unit_origin_key(
            timeline_id=timeline_id,
            site_label=row.site,
            source=row.source,
            clock=row.clock,
            model=row.model,
            settings=row.settings,
            threshold=row.threshold,
        )
        origin_rows.append(
            {
                "key": key,
                "line": timeline_id,
                "place": compute_location_key(row.site),
                "recorder": row.unit,
                "journal": row.journal,
                "source": row.source,
                "clock": row.clock,
                "model": row.model,
                "settings": row.settings,
                "threshold": row.threshold,
                "shift_ms": 0,
            }
        )

    _insert_rows(connection, "sites", site_rows)
    _insert_rows(connection, "places", location_rows)
    _insert_rows(connection, "origins", origin_rows)


def _copy_digests(connection: sa.Connection) -> None:
    query = sa.text(
        f"""SELECT j.unit, j.journal, m.clock, m.seq, {_VARIANT} AS variant, m.key, m.updated_s,
            m.digest
        FROM {_MESSAGES} WHERE m.digest IS NOT NULL"""
    )
    result = connection.execute(query.execution_options(yield_per=_DIGEST_BATCH_SIZE))
    for old_rows in result.partitions():
        digest_rows: list[dict[str, object]] = []
        for row in old_rows:
            hour = _DATETIME_ADAPTER.validate_python(json.loads(row.digest)["hour"])
            digest_rows.append(
                {
                    "line": compute_unit_timeline_id(row.unit, row.journal, row.clock),
                    "hour_s": round(hour.timestamp()),
                    "seq": row.seq,
                    "variant": row.variant,
                    "key": row.key,
                    "updated_s": row.updated_s,
                    "message": compress_json(row.digest.encode()),
                }
            )
        _insert_rows(connection, "digests", digest_rows)


def _copy_status_fields(connection: sa.Connection) -> None:
    """Fill the columns of `alerts` and `units` that come from each unit's last status."""
    update_alerts = sa.text("UPDATE alerts SET place = :place, what = kind WHERE unit = :unit")
    update_unit = sa.text(
        "UPDATE units SET deaf = :deaf, deaf_since_s = health_since_s WHERE unit = :unit"
    )
    for row in connection.execute(sa.text("SELECT unit, status FROM units")).all():
        status = json.loads(row.status)
        location_key = compute_location_key(status["site"])
        connection.execute(update_alerts, {"unit": row.unit, "place": location_key})
        if status["deaf"]:
            connection.execute(update_unit, {"unit": row.unit, "deaf": status["deaf"]})
