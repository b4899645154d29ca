"""The hub's tables. A change needs a migration, named by `LATEST_REVISION` in `engine.py`.

Timestamps are Unix time, and a night is the day number of its evening. Integer keys are hashes
(see `keys.py`), so that collectors agree on them without coordination.

Columns keep their stored names. The less obvious ones are:

    place    a key of `locations`
    line     a timeline id: one journal on one clock, or one recording
    pool     a source group: field, replay or test
    made_s   the creation time (`made_ns` in nanoseconds)
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

from arud.hub.db.columns import define_key, define_optional, define_required

metadata = MetaData()

# Sites.

sites = Table(
    "sites",
    metadata,
    define_key("key", BigInteger),
    define_required("name", Text),
    define_required("is_named", Boolean),  # false while `name` is derived, not chosen
    define_optional("latitude", Double),
    define_optional("longitude", Double),
    define_optional("zone", Text),  # null to derive the time zone from the coordinates
    define_optional("merged_into", BigInteger, index=True),  # the site that it counts for
    define_required("is_removed", Boolean),
    define_optional("merge_parent", BigInteger),  # the site that it was merged into
)
locations = Table(  # a site label, as one unit or results directory reports it
    "places",
    metadata,
    define_key("key", BigInteger),
    define_required("label", Text),
    define_required("site", BigInteger, ForeignKey("sites.key"), index=True),
    define_required("is_located", Boolean),
)
marks = Table(  # see `Mark`
    "marks",
    metadata,
    define_key("line", BigInteger),
    define_key("site", BigInteger, ForeignKey("sites.key")),
    define_key("pool", Text),
    define_key("start_s", Double),
    define_key("kind", Text),  # bad or removed
    define_required("end_s", Double),
    define_required("anchor_s", Double),
    define_required("reason", Text),
    define_required("number", Integer),
    Index("marks_by_site", "site", "start_s"),
)
recorder_flags = Table(
    "recorder_marks",
    metadata,
    define_key("recorder", Text),
    define_required("mark", Text),  # retired or removed
)

# Detections and effort.

origins = Table(  # the recorder, clock, model and settings that produced a call or an hour
    "origins",
    metadata,
    define_key("key", BigInteger),
    define_required("line", BigInteger, index=True),  # the timeline id
    define_required("place", BigInteger, ForeignKey("places.key"), index=True),
    define_required("recorder", Text, index=True),  # a unit, or the device behind a file
    define_required("journal", Text),  # a journal id, or a recording's file name
    define_required("source", Text),
    define_required("clock", Text),
    define_required("model", Text),
    define_required("settings", Text),
    define_required("threshold", Double),
    define_optional("boot", Text),  # null unless the clock was unset
    define_optional("booted_s", Double),  # the boot time on the unset clock
    define_required("shift_ms", BigInteger),  # added to timestamps once the boot is dated
    define_optional("excluded_s", Double),  # when a deployments sheet left the recording out
)
boots = Table(  # boots with an unset clock whose true start a user has entered
    "boots",
    metadata,
    define_key("recorder", Text),
    define_key("boot", Text),
    define_required("start_s", Double),
)
_HAS_RARITY = text("rarity IS NOT NULL")
calls = Table(
    "calls",
    metadata,
    define_key("place", BigInteger),
    define_key("utc_ms", BigInteger),
    define_key("id", Text),
    define_required("origin", BigInteger),  # no foreign key: its check would scan every call
    define_optional("seq", Integer),
    define_required("band", Text),
    define_required("freq_hz", Integer),
    define_required("confidence", Double),
    define_optional("first_confidence", Double),
    define_required("stages", Integer),
    define_optional("taxon", Text),
    define_optional("taxon_confidence", Double),
    define_required("updated_s", Double),
    define_optional("no_clip", Text),  # the reason that there is no clip, if known
    define_optional("rarity", Text),  # a confident species that is out of range
    define_optional("level_dbfs", Double),
    Index("calls_by_id", "id", unique=True),
    Index(  # SQLite uses it only if it covers the query
        "rare_calls",
        *("place", "utc_ms", "origin", "taxon", "rarity"),
        sqlite_where=_HAS_RARITY,
        postgresql_where=_HAS_RARITY,
    ),
    sqlite_with_rowid=False,
)
hours = Table(  # the effective digests; the rows of one timeline never overlap
    "hours",
    metadata,
    define_key("line", BigInteger),
    define_key("hour_s", BigInteger),  # on the timeline's own clock
    define_key("part", Integer),  # above 0 only in hours that earlier releases split
    define_required("origin", BigInteger, ForeignKey("origins.key"), index=True),
    define_required("place", BigInteger),
    define_required("start_s", Double),
    define_required("listened_s", Double),
    define_required("low_threshold", Double),
    define_required("high_threshold", Double),
    define_required("is_tagged", Boolean),
    define_required("updated_s", Double),
    define_optional("gain_percent", Integer),  # as configured on a unit
    define_required("digest", LargeBinary),  # see `compress_json`
    Index("hours_by_place", "place", "start_s"),
)
recordings = Table(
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
    # These three are null until results that were imported before they existed are imported again.
    define_optional("made_s", Double),
    define_optional("identity", Text),  # a `RecordingIdentity`, as JSON
    define_optional("first_checksum", BigInteger, index=True),
    Index("recordings_by_serial", "serial", "start_s"),
)
retained_calls = Table(  # confirmed calls that the latest analysis of their recording did not find
    "retained_calls", metadata, define_key("id", Text)
)
labels = Table(  # every taxon and tag received, so that a misspelt filter can be reported
    "labels",
    metadata,
    define_key("kind", Text),
    define_key("label", Text),
    define_optional("english", Text),  # of a taxon that is not in `taxa.csv`
)
model_taxa = Table(  # the taxa that models have assigned, beyond those of `models.vocabulary`
    "model_taxa", metadata, define_key("model", Text), define_key("taxon", Text)
)
nights = Table(  # each night that has records, and the state of its `summary_tables`
    "nights",
    metadata,
    define_key("site", BigInteger),
    define_key("pool", Text),  # field, replay or test
    define_key("night", Integer),
    define_required("is_heard", Boolean),
    define_required("changed_ns", BigInteger),
    define_required("is_stale", Boolean),
    define_optional("rules", Text),  # the `CountSettings` of its summaries, as JSON
    Index("nights_by_date", "pool", "night", "site", "is_heard", "is_stale", "changed_ns"),
    Index("nights_to_sum", "is_stale", "changed_ns"),
)
# These two are derived data, as compressed JSON; see `counts/references.py`.
night_segments = Table(
    "night_segments",
    metadata,
    define_key("site", BigInteger),
    define_key("pool", Text),
    define_key("night", Integer),
    define_required("sun_below_deg", Double),  # the setting that they were built with
    define_required("through_s", Double),  # the end of the night's digests
    define_required("content", LargeBinary),
    ForeignKeyConstraint(["site", "pool", "night"], list(nights.primary_key), ondelete="CASCADE"),
)
site_references = Table(
    "site_references",
    metadata,
    define_key("site", BigInteger, ForeignKey("sites.key", ondelete="CASCADE")),
    define_key("pool", Text),
    define_required("changed_ns", BigInteger),
    define_required("content", LargeBinary),
)

# Review.

clips = Table(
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
    define_required("weight", Double),  # calls represented; 0 outside the random sample
    define_optional("reason", Text),  # why the unit sent it
    define_required("guesses", Text, server_default=""),  # space-separated alternative taxa
    Index("clips_by_time", "recorder", "utc_ms"),
)
clip_audio = Table(
    "sounds",
    metadata,
    define_key("id", Text, ForeignKey("clips.id")),
    define_required("flac", LargeBinary),
)
verdicts = Table(  # matched to calls by time, so that they survive reanalysis; never deleted
    "verdicts",
    metadata,
    define_key("id", Text),
    define_required("recorder", Text),
    define_optional("recording", Text, index=True),
    define_required("utc_ms", BigInteger),
    define_required("band", Text),
    define_required("verdict", Text),  # a taxon, or a keyword such as call or noise
    define_required("made_s", Double, index=True),  # 0 if migrated from release 0.1.0
    define_required("reviewer", Text, server_default=""),
    define_required("note", Text, server_default=""),
    define_required("batch", Text, server_default="", index=True),  # undone as a group
    define_required("settles", Boolean, server_default=false()),
    define_optional("undone_s", Double),
    define_optional("undone_by", Text),
    Index("verdicts_by_time", "recorder", "utc_ms"),
)

# Delivery.

enrolments = Table(  # the units that the hub has provisioned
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
units = Table(
    "units",
    metadata,
    define_key("unit", Text),
    define_required("status", Text),
    define_required("online", Boolean),
    define_required("health", Text),
    define_required("seen_s", Double),
    define_required("health_since_s", Double),
    define_optional("clash_s", Double),  # when two units last shared this name
    define_optional("garbled_s", Double),  # when a message from it was last dead-lettered
    define_required("lost_calls", Integer),  # the maximum that it has reported
    define_optional("deaf", Text),  # the microphone fault, which lasts until audio is confirmed
    define_optional("deaf_since_s", Double),
    define_required("heard_s", Double, server_default="0"),  # when audio was last confirmed
)
journals = Table(
    "journals",
    metadata,
    define_key("key", BigInteger),
    define_required("unit", Text, index=True),
    define_required("journal", Text),
    define_required("kind", Text),  # messages or clips, which have separate sequences
    define_required("oldest_seq", Integer),  # as last reported by the unit
    define_required("sent_through", Integer),
    define_required("reported_s", Double),
    define_required("complete_through", Integer),  # every seq up to here is stored or lost
    define_required("missing", Integer),
    define_required("asks", Integer),  # resend requests since the last progress
    define_required("strikes", Integer),  # failed attempts among those requests
    define_required("asked_s", Double),
    define_required("due_s", Double),  # when to check for missing ranges next
)
received_messages = Table(
    "messages",
    metadata,
    define_key("key", BigInteger, ForeignKey("journals.key")),
    define_key("seq", Integer),
    define_key(
        "variant", BigInteger
    ),  # 0, unless conflicting or provisional; see ingest/sequences.py
    define_required("checksum", BigInteger),
    sqlite_with_rowid=False,
)
digests = Table(  # every digest received from units; their `hours` rows are derived from these
    "digests",
    metadata,
    define_key("line", BigInteger),
    define_key("hour_s", BigInteger),
    define_key("seq", Integer),
    define_key("variant", BigInteger),
    define_required("key", BigInteger, ForeignKey("journals.key"), index=True),
    define_required("updated_s", Double),
    define_required("message", LargeBinary),  # see `compress_json`
)
lost_ranges = Table(
    "lost",
    metadata,
    define_key("key", BigInteger, ForeignKey("journals.key")),
    define_key("first", Integer),
    define_required("last", Integer),
    define_required("is_gone", Boolean),  # true if the unit deleted it, false if retries ran out
)
commands = Table(
    "commands",
    metadata,
    define_key("id", Text),
    define_required("unit", Text),
    define_required("payload", Text),
    define_required("made_s", Double),
    define_required("expires_s", Double),
    define_required("sent_s", Double),
    define_required("ignored", Integer),  # unanswered deliveries to an online unit
    define_optional("ok", Boolean),  # null until answered
    define_required("detail", Text),
    define_required("action", Text, server_default="tune"),  # or clip
    define_optional("given_by", Text),
    define_optional("withdrawn", Text),  # why it is no longer sent: cancelled or replaced
    Index("commands_by_unit", "unit", "action", "made_s"),
    Index("commands_waiting", "ok", "expires_s"),
)
alerts = Table(
    "alerts",
    metadata,
    define_key("unit", Text),
    define_key("kind", Text),
    define_required("since_s", Double),
    define_required("what", Text, server_default=""),
    define_required("place", BigInteger, server_default="0"),
)
past_alerts = Table(
    "past_alerts",
    metadata,
    define_key("unit", Text),
    define_key("kind", Text),
    define_key("since_s", Double),
    define_required("what", Text),
    define_required("place", BigInteger),
    define_required("until_s", Double, index=True),
)
notifications = Table(  # messages for users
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
pending_notifications = Table(  # `recipient` is a name, because its URL is a secret
    "unsent",
    metadata,
    define_key("recipient", Text),
    define_key("subject", Text),
    define_key("turn", Integer),
)
notification_channels = Table(
    "channels",
    metadata,
    define_key("recipient", Text),
    define_key("topic", Text),
    define_required("due_s", Double),  # the earliest time of the next message
    define_required("failures", Integer),  # consecutive
    define_optional("sent_s", Double),
    define_optional("problem", Text),
)
outbox = Table(
    "outbox",
    metadata,
    define_key("made_ns", BigInteger),
    define_key("topic", Text),
    define_required("payload", LargeBinary),
    define_optional("expires_s", Double),
    define_required("due_s", Double),  # the end of a collector's lease, or 0
)
broker_sessions = Table(  # collectors' persistent MQTT sessions
    "sessions", metadata, define_key("client_id", Text), define_required("seen_s", Double)
)
dead_letters = Table(
    "set_aside",
    metadata,
    define_key("id", Text),
    define_required("utc_s", Double, index=True),
    define_required("topic", Text),
    define_required("reason", Text),
    define_required("payload", LargeBinary),
)
counters = Table(
    "counters", metadata, define_key("name", Text), define_required("count", BigInteger)
)

# Authentication.

users = Table(
    "people",
    metadata,
    define_key("key", Text),  # the normalized name
    define_required("name", Text),
    define_required("role", Text),
    define_required("password_hash", Text),
    define_optional("signed_in_s", Double),
)
login_sessions = Table(
    "sign_ins",
    metadata,
    define_key("token_hash", Text),
    define_required("person", Text),
    define_required("made_s", Double),
)
signing_keys = Table(
    "signing_keys", metadata, define_key("purpose", Text), define_required("key", Text)
)
failed_logins = Table(
    "wrong_guesses",
    metadata,
    define_key("source", Text),  # an IP address, or a browser that has logged in before
    define_key("target", Text),  # a user's key, or the shared password and token
    define_key("mark", Text),  # distinguishes the attempts
    define_required("made_s", Double, index=True),
    Index("ix_wrong_guesses_target", "target"),
)
