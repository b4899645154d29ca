"""The tables at revision 2r. This copy is frozen; the current ones are in `db/tables.py`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

from arud.hub.db.columns import define_key, define_optional, define_required

metadata = MetaData()

Table(
    "sites",
    metadata,
    define_key("key", BigInteger),
    define_required("name", Text),
    define_required("is_named", Boolean),
    define_optional("latitude", Double),
    define_optional("longitude", Double),
    define_optional("zone", Text),
    define_optional("merged_into", BigInteger, index=True),
    define_required("is_removed", Boolean),
)
Table(
    "places",
    metadata,
    define_key("key", BigInteger),
    define_required("label", Text),
    define_required("site", BigInteger, ForeignKey("sites.key"), index=True),
    define_required("is_located", Boolean),
)
Table(
    "night_marks",
    metadata,
    define_key("site", BigInteger, ForeignKey("sites.key")),
    define_key("pool", Text),
    define_key("night", Integer),
    define_required("mark", Text),
    define_required("reason", Text),
)
Table(
    "recorder_marks",
    metadata,
    define_key("recorder", Text),
    define_required("mark", Text),
)

Table(
    "origins",
    metadata,
    define_key("key", BigInteger),
    define_required("line", BigInteger, index=True),
    define_required("place", BigInteger, ForeignKey("places.key"), index=True),
    define_required("recorder", Text, index=True),
    define_required("journal", Text),
    define_required("source", Text),
    define_required("clock", Text),
    define_required("model", Text),
    define_required("settings", Text),
    define_required("threshold", Double),
    define_optional("boot", Text),
    define_optional("booted_s", Double),
    define_required("shift_ms", BigInteger),
)
Table(
    "boots",
    metadata,
    define_key("recorder", Text),
    define_key("boot", Text),
    define_required("start_s", Double),
)
Table(
    "calls",
    metadata,
    define_key("place", BigInteger),
    define_key("utc_ms", BigInteger),
    define_key("id", Text),
    define_required("origin", BigInteger),
    define_optional("seq", Integer),
    define_required("band", Text),
    define_required("freq_hz", Integer),
    define_required("confidence", Double),
    define_optional("first_confidence", Double),
    define_required("stages", Integer),
    define_optional("taxon", Text),
    define_optional("taxon_confidence", Double),
    define_required("updated_s", Double),
    define_optional("no_clip", Text),
    Index("calls_by_id", "id", unique=True),
    sqlite_with_rowid=False,
)
Table(
    "hours",
    metadata,
    define_key("line", BigInteger),
    define_key("hour_s", BigInteger),
    define_key("part", Integer),
    define_required("origin", BigInteger, ForeignKey("origins.key"), index=True),
    define_required("place", BigInteger),
    define_required("start_s", Double),
    define_required("listened_s", Double),
    define_required("low_threshold", Double),
    define_required("high_threshold", Double),
    define_required("is_tagged", Boolean),
    define_required("updated_s", Double),
    define_optional("floors", LargeBinary),
    define_required("digest", LargeBinary),
    Index("hours_by_place", "place", "start_s"),
)
Table(
    "recordings",
    metadata,
    define_key("id", Text),
    define_required("sound", Text, index=True),
    define_required("revision", Text),
    define_required("place", BigInteger, ForeignKey("places.key")),
    define_optional("serial", Text),
    define_required("channel", Integer),
    define_required("start_s", Double),
    define_required("end_s", Double),
    Index("recordings_by_serial", "serial", "start_s"),
)
Table("labels", metadata, define_key("kind", Text), define_key("label", Text))
Table(
    "nights",
    metadata,
    define_key("site", BigInteger),
    define_key("pool", Text),
    define_key("night", Integer),
    define_required("is_heard", Boolean),
    define_required("changed_ns", BigInteger),
    define_required("is_stale", Boolean),
    define_optional("rules", Text),
    define_optional("tally", Text),
    define_optional("figures", Text),
    define_optional("dry_tally", Text),
    Index("nights_by_date", "pool", "night", "site", "is_heard", "is_stale", "changed_ns"),
    Index("nights_to_sum", "is_stale", "changed_ns"),
)

Table(
    "clips",
    metadata,
    define_key("id", Text),
    define_required("recorder", Text),
    define_optional("recording", Text, index=True),
    define_required("source", Text),
    define_required("utc_ms", BigInteger),
    define_required("band", Text),
    define_required("freq_hz", Integer),
    define_required("confidence", Double),
    define_optional("taxon", Text),
    define_optional("taxon_confidence", Double),
    define_required("weight", Double),
    define_optional("reason", Text),
    define_required("guesses", Text, server_default=""),
    Index("clips_by_time", "recorder", "utc_ms"),
)
Table(
    "sounds",
    metadata,
    define_key("id", Text, ForeignKey("clips.id")),
    define_required("flac", LargeBinary),
)
Table(
    "verdicts",
    metadata,
    define_key("id", Text),
    define_required("recorder", Text),
    define_optional("recording", Text, index=True),
    define_required("utc_ms", BigInteger),
    define_required("band", Text),
    define_required("verdict", Text),
    define_required("made_s", Double, index=True),
    define_required("reviewer", Text, server_default=""),
    define_required("note", Text, server_default=""),
    define_required("batch", Text, server_default="", index=True),
    define_required("settles", Boolean, server_default=false()),
    define_optional("undone_s", Double),
    define_optional("undone_by", Text),
    Index("verdicts_by_time", "recorder", "utc_ms"),
)

Table(
    "enrolments",
    metadata,
    define_key("unit", Text),
    define_required("site", Text),
    define_required("latitude", Double),
    define_required("longitude", Double),
    define_required("clips_mb_per_day", Double),
    define_required("accepts_tuning", Boolean),
    define_required("password_hash", Text),
    define_required("made_s", Double),
)
Table(
    "units",
    metadata,
    define_key("unit", Text),
    define_required("status", Text),
    define_required("online", Boolean),
    define_required("health", Text),
    define_required("seen_s", Double),
    define_required("health_since_s", Double),
    define_optional("clash_s", Double),
    define_optional("garbled_s", Double),
    define_required("lost_calls", Integer),
    define_optional("deaf", Text),
    define_optional("deaf_since_s", Double),
    define_required("heard_s", Double, server_default="0"),
)
Table(
    "journals",
    metadata,
    define_key("key", BigInteger),
    define_required("unit", Text, index=True),
    define_required("journal", Text),
    define_required("kind", Text),
    define_required("oldest_seq", Integer),
    define_required("sent_through", Integer),
    define_required("reported_s", Double),
    define_required("complete_through", Integer),
    define_required("missing", Integer),
    define_required("asks", Integer),
    define_required("strikes", Integer),
    define_required("asked_s", Double),
    define_required("due_s", Double),
    define_optional("forked_through", Integer),
)
Table(
    "messages",
    metadata,
    define_key("key", BigInteger, ForeignKey("journals.key")),
    define_key("seq", Integer),
    define_key("variant", BigInteger),
    define_required("checksum", BigInteger),
    sqlite_with_rowid=False,
)
Table(
    "digests",
    metadata,
    define_key("line", BigInteger),
    define_key("hour_s", BigInteger),
    define_key("seq", Integer),
    define_key("variant", BigInteger),
    define_required("key", BigInteger, ForeignKey("journals.key"), index=True),
    define_required("updated_s", Double),
    define_required("message", LargeBinary),
)
Table(
    "lost",
    metadata,
    define_key("key", BigInteger, ForeignKey("journals.key")),
    define_key("first", Integer),
    define_required("last", Integer),
    define_required("is_gone", Boolean),
)
Table(
    "doubts",
    metadata,
    define_key("key", BigInteger, ForeignKey("journals.key")),
    define_key("seq", Integer),
    define_required("asks_left", Integer),
    define_required("due_s", Double),
)
Table(
    "commands",
    metadata,
    define_key("id", Text),
    define_required("unit", Text),
    define_required("payload", Text),
    define_required("made_s", Double),
    define_required("expires_s", Double),
    define_required("sent_s", Double),
    define_required("ignored", Integer),
    define_optional("ok", Boolean),
    define_required("detail", Text),
    define_required("action", Text, server_default="tune"),
    define_optional("given_by", Text),
    define_optional("withdrawn", Text),
    Index("commands_by_unit", "unit", "action", "made_s"),
    Index("commands_waiting", "ok", "expires_s"),
)
Table(
    "alerts",
    metadata,
    define_key("unit", Text),
    define_key("kind", Text),
    define_required("since_s", Double),
    define_required("what", Text, server_default=""),
    define_required("place", BigInteger, server_default="0"),
)
Table(
    "past_alerts",
    metadata,
    define_key("unit", Text),
    define_key("kind", Text),
    define_key("since_s", Double),
    define_required("what", Text),
    define_required("place", BigInteger),
    define_required("until_s", Double, index=True),
)
Table(
    "notices",
    metadata,
    define_key("subject", Text),
    define_key("turn", Integer),
    define_required("topic", Text),
    define_required("made_s", Double),
    define_required("title", Text),
    define_required("heading", Text),
    define_required("text", Text),
)
Table(
    "unsent",
    metadata,
    define_key("recipient", Text),
    define_key("subject", Text),
    define_key("turn", Integer),
)
Table(
    "channels",
    metadata,
    define_key("recipient", Text),
    define_key("topic", Text),
    define_required("due_s", Double),
    define_required("failures", Integer),
    define_optional("sent_s", Double),
    define_optional("problem", Text),
)
Table(
    "outbox",
    metadata,
    define_key("made_ns", BigInteger),
    define_key("topic", Text),
    define_required("payload", LargeBinary),
    define_optional("expires_s", Double),
    define_required("due_s", Double),
)
Table("sessions", metadata, define_key("client_id", Text), define_required("seen_s", Double))
Table(
    "set_aside",
    metadata,
    define_key("id", Text),
    define_required("utc_s", Double, index=True),
    define_required("topic", Text),
    define_required("reason", Text),
    define_required("payload", LargeBinary),
)
Table("counters", metadata, define_key("name", Text), define_required("count", BigInteger))

Table(
    "people",
    metadata,
    define_key("key", Text),
    define_required("name", Text),
    define_required("role", Text),
    define_required("password_hash", Text),
    define_optional("signed_in_s", Double),
)
Table(
    "sign_ins",
    metadata,
    define_key("token_hash", Text),
    define_required("person", Text),
    define_required("made_s", Double),
)
Table("signing_keys", metadata, define_key("purpose", Text), define_required("key", Text))
Table(
    "wrong_guesses",
    metadata,
    define_key("source", Text),
    define_key("target", Text),
    define_key("mark", Text),
    define_required("made_s", Double, index=True),
    Index("ix_wrong_guesses_target", "target"),
)
