"""The MQTT topics and message types that units, the hub and other subscribers share.

Field names are the JSON keys, so they must not change. A new field needs a default, because units
of every release report to one hub. Run `scripts/schemas` after changing a field.
"""

from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, Field

from arud.domain.bands import Band
from arud.domain.clips import ClipReason, NoClipReason
from arud.domain.detections import CallRule
from arud.domain.digests import Digest
from arud.domain.fields import Count, FrozenModel, Label, UtcTimestamp
from arud.protocol.json_schema import PublishedSchemaGenerator

ALERTS_TOPIC = "arud/v1/alerts"
MAX_MESSAGE_BYTES = 256_000
MAX_DETECTIONS = 200  # in one message, which is then about 25 kB
MAX_RANGES = 100  # in one request or reply
MAX_EARLIER_JOURNALS = 10  # in one status
# The only settings that a command can change.
TUNABLE_KEYS = (
    "detector.threshold",
    "detector.low_threshold",
    "detector.high_threshold",
    "detector.ignore_hz",
    "schedule",
    "clips.keep",
    "mqtt.batch_s",
)

Source = Literal["live", "file", "replay", "test"]
ClockState = Literal["trusted", "untrusted"]
# Lengths are not part of the patterns, because a counted repeat of \w compiles to megabytes.
UnitName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=64)]
Id = Annotated[str, Field(pattern=r"^[\w-]+$", max_length=80)]
Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$", max_length=100)]
Seq = Annotated[int, Field(ge=1, lt=2**31)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
SeqRanges = Annotated[list[tuple[Seq, Seq]], Field(max_length=MAX_RANGES)]  # inclusive
_CallLevelDbfs = Annotated[int, Field(ge=-200, le=50)]


def build_topic(unit: str, kind: str) -> str:
    """Return the topic for one unit's messages of one kind, which is a key of `MESSAGE_TYPES`."""
    return f"arud/v1/{unit}/{kind}"


class Message(FrozenModel):
    """The base class of the models that are sent as a complete MQTT payload."""

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the JSON schema as it is published in docs/schemas."""
        kwargs.setdefault("schema_generator", PublishedSchemaGenerator)
        return super().model_json_schema(*args, **kwargs)


class Provenance(FrozenModel):
    """The site, models and settings that produced a record."""

    settings: Name  # a short hash of all the other fields
    site: Name
    latitude: Latitude | None
    longitude: Longitude | None
    model: Name
    threshold: float
    thresholds: dict[Band, float]
    ignore_hz: list[tuple[float, float]]
    schedule: str
    gain_percent: int | None
    taxa: Name | None  # the id of the taxon classifier, if there is one
    tagger: Name | None
    site_name: Name | None = None

    @property
    def rule(self) -> CallRule:
        """The call rule that these settings define."""
        return CallRule(self.thresholds, self.ignore_hz)


class SequencedMessage(Message):
    """An immutable message from a journal. (`unit`, `journal`, `seq`) identifies it permanently."""

    unit: UnitName
    journal: Id
    seq: Seq
    source: Source
    clock: ClockState
    site: Name
    model: Name
    threshold: float
    settings: Name
    site_name: Name | None = None
    # Only with an untrusted clock: the boot id, and the time of the boot according to that clock.
    boot: Name | None = None
    booted: UtcTimestamp | None = None

    def encode(self) -> bytes:
        """Serialize without the unset optional fields, since a night has thousands of messages."""
        return self.model_dump_json(exclude=self._get_omitted_fields()).encode()

    def _get_omitted_fields(self) -> dict[str, Any]:
        optional_fields = ("site_name", "boot", "booted")
        return {name: True for name in optional_fields if getattr(self, name) is None}


class SentCall(FrozenModel):
    """A call as it appears in a message."""

    id: Id
    utc: UtcTimestamp
    confidence: float = Field(ge=0, le=1)
    band: Band
    freq_hz: Count
    taxon: Label  # the code of a taxon, or else the band
    taxon_confidence: float | None = Field(ge=0, le=1)  # None if `taxon` is the band
    first_confidence: float | None = Field(default=None, ge=0, le=1)  # of the first stage
    stages: Literal[1, 2] = 1  # the number of stages that scored the call
    no_clip: NoClipReason | None = None  # why the unit has no clip, if that was known in time
    rarity: Label | None = None  # a confident species that is out of range; `taxon` is broader

    def get_omitted_fields(self) -> set[str]:
        """Return the fields that carry no information, and are not serialized."""
        omitted = set()
        if self.stages == 1:  # `first_confidence` then equals `confidence`
            omitted |= {"stages", "first_confidence"}
        if not self.no_clip:
            omitted.add("no_clip")
        if not self.rarity:
            omitted.add("rarity")
        return omitted


class DetectionsMessage(SequencedMessage):
    """A batch of counted calls."""

    detections: list[SentCall] = Field(max_length=MAX_DETECTIONS)
    # The level of each call, or empty. One list is a quarter of the size of a key in each call.
    levels_dbfs: list[_CallLevelDbfs | None] = Field(default=[], max_length=MAX_DETECTIONS)
    # The English name of each species here that is not in `taxa.csv`, by code.
    names: dict[Label, Name] = Field(default={}, max_length=2 * MAX_DETECTIONS)

    def get_level_dbfs(self, index: int) -> int | None:
        """Return the level of `detections[index]`, or None if the unit did not measure it."""
        if len(self.levels_dbfs) != len(self.detections):
            return None
        return self.levels_dbfs[index]

    def _get_omitted_fields(self) -> dict[str, Any]:
        by_index = {index: call.get_omitted_fields() for index, call in enumerate(self.detections)}
        omitted = super()._get_omitted_fields() | {"detections": by_index}
        if not self.levels_dbfs:
            omitted["levels_dbfs"] = True
        if not self.names:
            omitted["names"] = True
        return omitted


class DigestMessage(Digest, SequencedMessage):
    """The digest of one hour, with the settings that applied during it."""

    sun_elevation_deg: tuple[float, float] | None  # at the start and at the end of the hour
    settings_used: list[Provenance] = Field(min_length=1)


class SequenceState(FrozenModel):
    """The messages that a journal still stores, and how many the broker has acknowledged."""

    journal: Id
    oldest_seq: Seq  # the first message that is still stored
    sent_through: Count  # the broker has acknowledged every `seq` up to this one
    clips_sent: Count = 0  # the same for clips, by `ClipMessage.number`


class LossCounts(FrozenModel):
    """The numbers of calls and messages that a unit has lost permanently."""

    calls: Count = 0
    messages: Count = 0
    is_exact: bool = True  # False if there may be more, which could not be counted


class StatusMessage(SequenceState, Message):
    """A unit's current state, with the sequence state of its current journal."""

    unit: UnitName
    online: bool
    utc: UtcTimestamp
    version: Name
    source: Source
    site: Name
    latitude: Latitude | None
    longitude: Longitude | None
    model: Name
    settings: Name
    health: Name  # "listening", or the reason for the current gap
    deaf: Name | None  # why the last attempt gave no usable audio; persists while off schedule
    faults: list[Name]
    problems: dict[Name, str]  # by component: microphone, broker, config, journal, disk and so on
    clock: ClockState
    level_dbfs: float | None
    drift_ppm: float | None
    earlier_journals: list[SequenceState] = Field(max_length=MAX_EARLIER_JOURNALS)
    backlog: Count
    last_outage: str | None  # why the broker was last unreachable
    calls_tonight: Count
    last_call: UtcTimestamp | None
    disk_free_mb: int | None
    temperature_c: float | None
    under_voltage: bool | None
    month_sent_mb: float
    tuned: dict[Name, Any]  # the settings that commands have changed
    tunable: dict[Name, Any] | None = None  # the effective values of `TUNABLE_KEYS` that are set
    may_tune: bool | None = None
    site_name: Name | None = None
    boot: Name | None = None
    booted: UtcTimestamp | None = None  # the time of the boot, on the same clock as `utc`
    lost: LossCounts | None = None
    deaf_since: UtcTimestamp | None = None  # None if the clock was not set at that time
    clips_mb_per_day: float | None = Field(default=None, ge=0)  # 0 if uploads are not allowed
    microphone: Name | None = None  # the input device that was last opened
    # The latest audio since the daemon started. Off schedule, it comes from microphone checks.
    heard: UtcTimestamp | None = None
    heard_level_dbfs: float | None = None  # None if the signal was dead
    heard_faults: list[Name] = Field(default=[])
    tagger: Name | None = None
    # The current or next scheduled interval. None if the unit always records, or none is near.
    listens_from: UtcTimestamp | None = None
    listens_until: UtcTimestamp | None = None

    def encode(self) -> bytes:
        """Serialize without the fields that have their default value, since it is sent often."""
        fields = StatusMessage.model_fields
        omitted = {name for name, value in self if value == fields[name].default}
        return self.model_dump_json(exclude=omitted).encode()


class ClipMessage(Message):
    """The audio of one call, for review."""

    unit: UnitName
    source: Source
    call: SentCall
    weight: float = Field(ge=0, le=1e9)  # the calls that it represents; 0 if it is not sampled
    flac: Base64Bytes
    journal: Id | None = None
    number: Seq | None = None  # counts a journal's clips from 1, so that a lost clip is detected
    reason: ClipReason | None = None
    guesses: list[Label] = Field(default=[], max_length=20)  # the next most probable taxa


class ResendRequest(FrozenModel):
    """Asks a unit to publish ranges of `seq` again."""

    action: Literal["resend"] = "resend"
    journal: Id
    ranges: SeqRanges


class ResendClipsRequest(FrozenModel):
    """Asks a unit to publish ranges of clip numbers again."""

    action: Literal["resend_clips"] = "resend_clips"
    journal: Id
    ranges: SeqRanges


class TuneRequest(FrozenModel):
    """Asks a unit to change settings. None restores the value in the unit's configuration file."""

    action: Literal["tune"] = "tune"
    settings: dict[Name, Any] = Field(min_length=1)


class SendClipRequest(FrozenModel):
    """Asks a unit for the clip of one call."""

    action: Literal["clip"] = "clip"
    call: Id


class Command(Message):
    """A request to one unit, which is valid until `expires`."""

    id: Id
    expires: UtcTimestamp
    request: ResendRequest | ResendClipsRequest | TuneRequest | SendClipRequest = Field(
        discriminator="action"
    )


class Reply(Message):
    """A unit's response to the command with the same `id`."""

    unit: UnitName
    id: Id
    ok: bool
    detail: str = ""
    journal: Id | None = None
    gone: SeqRanges = Field(default=[])  # requested messages that the unit no longer stores
    gone_clips: SeqRanges = Field(default=[])  # the same for clips
    call: Id | None = None  # the call whose clip was requested
    no_clip: NoClipReason | None = None


class Alert(Message):
    """The start or the end of a condition that the hub reports."""

    unit: UnitName
    site: Name
    kind: Literal["deaf", "silent", "heavy migration", "nearly deaf", "losing sensitivity"]
    active: bool  # False when the condition has ended
    utc: UtcTimestamp
    detail: str


# By the last level of the topic.
MESSAGE_TYPES: dict[str, type[Message]] = {
    "detections": DetectionsMessage,
    "digest": DigestMessage,
    "status": StatusMessage,
    "clip": ClipMessage,
    "command": Command,
    "reply": Reply,
    "alerts": Alert,
}
