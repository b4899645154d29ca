"""Create the schema of release 0.1.0."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    """Create the tables and indexes."""
    op.create_table(
        "alerts",
        sa.Column("unit", sa.Text(), autoincrement=False),
        sa.Column("kind", sa.Text(), autoincrement=False),
        sa.Column("since_s", sa.Double()),
        sa.PrimaryKeyConstraint("unit", "kind"),
    )
    op.create_table(
        "clips",
        sa.Column("id", sa.Text(), autoincrement=False),
        sa.Column("unit", sa.Text()),
        sa.Column("source", sa.Text()),
        sa.Column("band", sa.Text()),
        sa.Column("taxon", sa.Text()),
        sa.Column("utc_s", sa.Double()),
        sa.Column("confidence", sa.Double()),
        sa.Column("taxon_confidence", sa.Double()),
        sa.Column("weight", sa.Double()),
        sa.Column("freq_hz", sa.Integer()),
        sa.Column("turn", sa.BigInteger()),
        sa.Column("is_call", sa.Boolean()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("clips_by_turn", "clips", ["is_call", "turn"])
    op.create_table(
        "commands",
        sa.Column("id", sa.Text(), autoincrement=False),
        sa.Column("unit", sa.Text()),
        sa.Column("payload", sa.Text()),
        sa.Column("made_s", sa.Double()),
        sa.Column("expires_s", sa.Double()),
        sa.Column("sent_s", sa.Double()),
        sa.Column("ok", sa.Boolean()),
        sa.Column("detail", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.Text(), autoincrement=False),
        sa.Column("count", sa.BigInteger()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "detections",
        sa.Column("key", sa.BigInteger(), autoincrement=False),
        sa.Column("seq", sa.Integer(), autoincrement=False),
        sa.Column("place", sa.Integer(), autoincrement=False),
        sa.Column("id", sa.Text()),
        sa.Column("band", sa.Text()),
        sa.Column("taxon", sa.Text()),
        sa.Column("utc_s", sa.Double()),
        sa.Column("confidence", sa.Double()),
        sa.Column("taxon_confidence", sa.Double()),
        sa.Column("freq_hz", sa.Integer()),
        sa.PrimaryKeyConstraint("key", "seq", "place"),
        sqlite_with_rowid=False,
    )
    op.create_index("detections_by_time", "detections", ["utc_s"])
    op.create_table(
        "hours",
        sa.Column("key", sa.BigInteger(), autoincrement=False),
        sa.Column("hour_s", sa.BigInteger(), autoincrement=False),
        sa.Column("clock", sa.Text(), autoincrement=False),
        sa.Column("seq", sa.Integer()),
        sa.Column("night", sa.Integer()),
        sa.Column("low", sa.Integer()),
        sa.Column("high", sa.Integer()),
        sa.Column("unit", sa.Text()),
        sa.Column("site", sa.Text()),
        sa.Column("source", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("settings", sa.Text()),
        sa.Column("peaks", sa.Text()),
        sa.Column("taxa", sa.Text()),
        sa.Column("parts", sa.Text()),
        sa.Column("listened_s", sa.Double()),
        sa.Column("low_threshold", sa.Double()),
        sa.Column("high_threshold", sa.Double()),
        sa.Column("updated_s", sa.Double()),
        sa.PrimaryKeyConstraint("key", "hour_s", "clock"),
    )
    op.create_index("hours_by_site", "hours", ["site", "source", "night"])
    op.create_index("hours_by_time", "hours", ["hour_s"])
    op.create_table(
        "journals",
        sa.Column("key", sa.BigInteger(), autoincrement=False),
        sa.Column("unit", sa.Text()),
        sa.Column("journal", sa.Text()),
        sa.Column("oldest_seq", sa.Integer()),
        sa.Column("sent_through", sa.Integer()),
        sa.Column("complete_through", sa.Integer()),
        sa.Column("missing", sa.Integer()),
        sa.Column("asks", sa.Integer()),
        sa.Column("due_s", sa.Double()),
        sa.Column("provisional_from", sa.Integer()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "lost",
        sa.Column("key", sa.BigInteger(), autoincrement=False),
        sa.Column("first", sa.Integer(), autoincrement=False),
        sa.Column("last", sa.Integer()),
        sa.PrimaryKeyConstraint("key", "first"),
    )
    op.create_table(
        "messages",
        sa.Column("key", sa.BigInteger(), autoincrement=False),
        sa.Column("seq", sa.Integer(), autoincrement=False),
        sa.Column("source", sa.Text()),
        sa.Column("clock", sa.Text()),
        sa.Column("site", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("settings", sa.Text()),
        sa.Column("threshold", sa.Double()),
        sa.Column("updated_s", sa.Double()),
        sa.Column("checksum", sa.BigInteger()),
        sa.Column("digest", sa.Text()),
        sa.PrimaryKeyConstraint("key", "seq"),
    )
    op.create_index("messages_by_update", "messages", ["updated_s"])
    op.create_table(
        "set_aside",
        sa.Column("id", sa.Text(), autoincrement=False),
        sa.Column("utc_s", sa.Double()),
        sa.Column("topic", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("payload", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_set_aside_utc_s"), "set_aside", ["utc_s"])
    op.create_table(
        "sites",
        sa.Column("site", sa.Text(), autoincrement=False),
        sa.Column("source", sa.Text(), autoincrement=False),
        sa.Column("latitude", sa.Double()),
        sa.Column("longitude", sa.Double()),
        sa.Column("last_night", sa.Integer()),
        sa.PrimaryKeyConstraint("site", "source"),
    )
    op.create_table(
        "sounds",
        sa.Column("id", sa.Text(), autoincrement=False),
        sa.Column("flac", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "units",
        sa.Column("unit", sa.Text(), autoincrement=False),
        sa.Column("status", sa.Text()),
        sa.Column("online", sa.Boolean()),
        sa.Column("health", sa.Text()),
        sa.Column("seen_s", sa.Double()),
        sa.Column("health_since_s", sa.Double()),
        sa.Column("clash_s", sa.Double()),
        sa.PrimaryKeyConstraint("unit"),
    )
