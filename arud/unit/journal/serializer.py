"""Conversion between row types and the column values of a journal, with validation.

Column names and JSON keys are spelled out here, so that renaming a Python field cannot change what
is stored. SQLite's integrity check does not look at values, so every deserializer validates its
row and raises `CorruptJournalError` for an invalid one.
"""

import json
import re
import sqlite3
import zlib
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from arud.domain.bands import BANDS
from arud.domain.clips import NO_CLIP_DESCRIPTIONS, NoClipReason
from arud.domain.detections import Call, Peak, PeakStatus, label_to_taxon
from arud.domain.effort import Span
from arud.domain.formatting import round_optional
from arud.domain.sensitivity import LEVEL_RANGE_DBFS, LevelMeasurement
from arud.domain.time import HOUR_S, to_datetime
from arud.protocol.messages import (
    MESSAGE_TYPES,
    DetectionsMessage,
    Id,
    Provenance,
    SentCall,
    SequencedMessage,
)
from arud.unit.journal.errors import CorruptJournalError
from arud.unit.journal.rows import (
    ClipReference,
    ClockTrust,
    Journal,
    NewPeak,
    RecordStamp,
    StoredMessage,
    StoredPeak,
    StoredSpan,
    StoredStamp,
)

type SqlValue = str | float | bytes | None
type ColumnValues = dict[str, SqlValue]

MESSAGE_KINDS = ("digest", "detections")  # in the order in which a backlog is published
PROVENANCE_PREFIX = '{"settings"'  # how recovery tells a `settings` row from a `meta` row

# The valid ranges of stored values, inclusive.
_TIMESTAMP_RANGE_S = (-2e9, 3e10)
_PROBABILITY_RANGE = (0, 1)
_FREQUENCY_RANGE_HZ = (0, 1e6)
_CLIP_WEIGHT_RANGE = (1, 1e6)
_DURATION_RANGE_S = (1e-9, HOUR_S + 1)
_SUM_RANGE = (0, 1e6)
_FLOOR_SUM_RANGE_DB_S = (-1e7, 1e7)
_MAX_IDS_LENGTH = 100  # of a boot id and a settings id together
_TEXT_PATTERN = re.compile(r"[\w ;-]*")

_TRUST_BY_VALUE = {trust.value: trust for trust in ClockTrust}  # much faster than `ClockTrust(n)`
_get_type_adapter = cache(TypeAdapter)


def serialize_metadata(value: object) -> str:
    """Return the JSON of a metadata value: a model by its aliases, a named tuple as an array."""
    return to_json(value, by_alias=True).decode()


def deserialize_metadata(text: str, value_type: Any) -> Any:
    """Parse a metadata value. Raises `ValidationError` unless it is of `value_type`."""
    return _get_type_adapter(value_type).validate_json(text)


def serialize_provenance(provenance: Provenance) -> str:
    """Return the JSON for `settings.provenance`, which is the same as in a digest message."""
    return provenance.model_dump_json(by_alias=True)


@lru_cache(maxsize=16)
def deserialize_provenance(text: str | None, settings_id: str, default_site: str) -> Provenance:
    """Parse `settings.provenance`, with placeholders for any missing or invalid fields."""
    stored_fields: dict[str, object] = {}
    with suppress(ValueError, TypeError):
        stored_fields |= json.loads(text or "")
    while True:
        threshold = stored_fields.get("threshold", 0)
        defaults: dict[str, object] = {
            "site": default_site,
            "latitude": None,
            "longitude": None,
            "model": "unknown",
            "threshold": 0,
            "thresholds": {"low": threshold, "high": threshold},
            "ignore_hz": [],
            "schedule": "unknown",
            "gain_percent": None,
            "taxa": None,
            "tagger": None,
        }
        try:
            return Provenance.model_validate(defaults | stored_fields | {"settings": settings_id})
        except ValidationError as error:
            invalid_field = str(error.errors()[0]["loc"][0])
            del stored_fields[invalid_field]


def deserialize_journal(row: sqlite3.Row) -> Journal:
    """Convert a row of `journals`, without validating it."""
    return Journal(
        number=row["number"],
        id=row["id"],
        newest_seq=row["newest_seq"],
        clips_sent=row["clips_sent"],
    )


def validate_journal_row(row: sqlite3.Row) -> None:
    """Raise `CorruptJournalError` if a row of `journals` is invalid."""
    try:
        _get_type_adapter(tuple[int, Id, int, int]).validate_python(tuple(row))
    except ValidationError:
        raise CorruptJournalError(f"journals row {row['number']} is invalid") from None


def serialize_stamp(stamp: RecordStamp, monotonic_s: float) -> ColumnValues:
    """Return the columns that `spans` and `peaks` share, for a record at `monotonic_s`."""
    return {
        "boot": stamp.boot_id,
        "mono_s": monotonic_s,
        "utc_s": monotonic_s + stamp.offset_s,
        "trust": stamp.trust,
        "settings": stamp.provenance.settings,
    }


def serialize_call(call: Call) -> dict[str, Any]:
    """Return a call's fields, rounded as they are stored, published and exported."""
    return {
        "confidence": round(call.confidence, 4),
        "band": call.band,
        "freq_hz": round(call.freq_hz),
        "taxon": call.label,
        "taxon_confidence": round_optional(call.taxon_confidence, 2),
        "logit": round_optional(call.logit, 2),  # null in a row restored from a message
        "first_confidence": round_optional(call.first_confidence, 4),
        "stages": call.stages,
        "level_dbfs": None if call.level_dbfs is None else round(call.level_dbfs),
        "rarity": call.rarity,
    }


def serialize_peak(new_peak: NewPeak) -> ColumnValues:
    """Return the columns of a `peaks` row, other than its key and stamp."""
    peak = new_peak.peak
    return serialize_call(peak.call) | {
        "is_call": peak.status == "counted",
        "is_ignored": peak.status == "ignored",
        "is_test": new_peak.is_test,
        "clip": new_peak.clip.path,
        "no_clip": new_peak.clip.no_clip_reason,
        "clip_weight": new_peak.clip.weight,
        "guesses": " ".join(peak.call.guesses),
    }


def serialize_sent_call(message: DetectionsMessage, index: int) -> ColumnValues:
    """Return the `peaks` columns that a message preserves; it lacks the logit and the clip."""
    call = message.detections[index]
    utc_s = call.utc.timestamp()
    monotonic_s = None
    if message.booted:
        monotonic_s = utc_s - message.booted.timestamp()
    return {
        "boot": message.boot,
        "mono_s": monotonic_s,
        "utc_s": utc_s,
        "trust": get_message_trust(message),
        "settings": message.settings,
        "confidence": call.confidence,
        "band": call.band,
        "freq_hz": call.freq_hz,
        "taxon": call.taxon,
        "taxon_confidence": call.taxon_confidence,
        "first_confidence": call.first_confidence,
        "stages": call.stages,
        "level_dbfs": message.get_level_dbfs(index),
        "rarity": call.rarity,
        "is_call": True,
        "is_ignored": False,
        "is_test": message.source == "test",
    }


def to_sent_call(call_id: str, call: Call, no_clip_reason: NoClipReason | None = None) -> SentCall:
    """Convert a call that is timed in UTC to the protocol's type."""
    if no_clip_reason == "unknown":
        no_clip_reason = None
    identity = {"id": call_id, "utc": to_datetime(call.time_s), "no_clip": no_clip_reason}
    return SentCall.model_validate(serialize_call(call) | identity)


def validate_peak_row(row: sqlite3.Row) -> None:
    """Raise `CorruptJournalError` if a row of `peaks` is invalid.

    It constructs no objects, because every row of a database is validated before an export.
    """
    confidences = (row["confidence"], row["taxon_confidence"] or 0, row["first_confidence"] or 0)
    is_valid = (
        _has_valid_stamp(row)
        and _is_in_range(_PROBABILITY_RANGE, *confidences)
        and _is_in_range(_FREQUENCY_RANGE_HZ, row["freq_hz"])
        and _is_in_range(_CLIP_WEIGHT_RANGE, row["clip_weight"])
        and _is_in_range(LEVEL_RANGE_DBFS, row["level_dbfs"] or 0)
        and row["band"] in BANDS
        and row["stages"] in (1, 2)
        and (row["no_clip"] is None or row["no_clip"] in NO_CLIP_DESCRIPTIONS)
        and _is_valid_text(row["taxon"], row["guesses"], row["rarity"])
    )
    if not is_valid:
        raise CorruptJournalError(f"peaks row {row['id']} has an invalid value")


def deserialize_peak(row: sqlite3.Row) -> StoredPeak:
    """Validate and convert a row of `peaks`."""
    validate_peak_row(row)
    call = Call(
        time_s=row["utc_s"],
        confidence=row["confidence"],
        logit=row["logit"],
        band=row["band"],
        freq_hz=row["freq_hz"],
        taxon=label_to_taxon(row["taxon"] or row["band"]),
        taxon_confidence=row["taxon_confidence"],
        first_confidence=row["first_confidence"],
        stages=row["stages"],
        guesses=tuple(str(row["guesses"] or "").split()),
        level_dbfs=row["level_dbfs"],
        rarity=row["rarity"],
    )
    status: PeakStatus = "weak"
    if row["is_ignored"]:
        status = "ignored"
    elif row["is_call"]:
        status = "counted"
    clip = ClipReference(path=row["clip"], no_clip_reason=row["no_clip"], weight=row["clip_weight"])
    return StoredPeak(
        key=row["id"],
        stamp=_deserialize_stamp(row),
        peak=Peak(call, status),
        is_test=bool(row["is_test"]),
        clip=clip,
    )


def serialize_span_sums(span: Span, duration_s: float) -> ColumnValues:
    """Return what `duration_s` of a span adds to the additive columns of a `spans` row.

    Averages are stored as integrals over time, so that a row can be extended in place.
    """
    floor_s = low_floor_db = high_floor_db = 0.0
    if span.floor_dbfs:
        floor_s = duration_s
        low_floor_db, high_floor_db = span.floor_dbfs
    return {
        "duration_s": duration_s,
        "energy": span.power * duration_s,
        "dropout_s": span.dropout_fraction * duration_s,
        "floor_s": floor_s,
        "low_floor_db_s": low_floor_db * duration_s,
        "high_floor_db_s": high_floor_db * duration_s,
    }


def serialize_tags(span: Span) -> str:
    """Return the text for `spans.tags`: each tagged window's tags, terminated by a semicolon."""
    return "".join(" ".join(tags) + ";" for tags in span.window_tags)


def serialize_measurement(measurement: LevelMeasurement) -> str:
    """Return the text to append to `spans.measurements`: a JSON array, and a comma."""
    return to_json(measurement).decode() + ","


def _deserialize_measurements(row: sqlite3.Row) -> tuple[LevelMeasurement, ...]:
    if not row["measurements"]:
        return ()
    text = f"[{str(row['measurements']).removesuffix(',')}]"
    try:
        return tuple(_get_type_adapter(list[LevelMeasurement]).validate_json(text))
    except ValidationError:
        raise CorruptJournalError(f"spans row {row['id']} has invalid measurements") from None


def deserialize_span(row: sqlite3.Row) -> StoredSpan:
    """Validate and convert a row of `spans`."""
    duration_s = row["duration_s"]
    energy = row["energy"] or 0
    floor_s = row["floor_s"]
    low_floor_db_s = row["low_floor_db_s"]
    high_floor_db_s = row["high_floor_db_s"]
    if low_floor_db_s is None or high_floor_db_s is None:  # SQLite stores NaN as null
        floor_s = low_floor_db_s = high_floor_db_s = 0

    is_valid = (
        _has_valid_stamp(row)
        and _is_in_range(_DURATION_RANGE_S, duration_s)
        and _is_in_range(_SUM_RANGE, energy, floor_s, row["dropout_s"])
        and _is_in_range(_FLOOR_SUM_RANGE_DB_S, low_floor_db_s, high_floor_db_s)
        and _is_valid_text(row["gap"], row["faults"], row["tags"])
    )
    if not is_valid:
        raise CorruptJournalError(f"spans row {row['id']} has an invalid value")

    floor_dbfs = None
    if floor_s:
        floor_dbfs = (low_floor_db_s / floor_s, high_floor_db_s / floor_s)
    tagged_windows = (row["tags"] or "").split(";")[:-1]
    span = Span(
        start_s=row["utc_s"],
        duration_s=duration_s,
        gap=row["gap"],
        faults=tuple((row["faults"] or "").split()),
        power=energy / duration_s,
        window_tags=tuple(tuple(window.split()) for window in tagged_windows),
        floor_dbfs=floor_dbfs,
        measurements=_deserialize_measurements(row),
        dropout_s=min(row["dropout_s"], duration_s),
    )
    return StoredSpan(key=row["id"], stamp=_deserialize_stamp(row), span=span)


def serialize_message(kind: str, utc_s: float, message: SequencedMessage) -> ColumnValues:
    """Return the columns of a `messages` row, other than its key."""
    payload = message.encode()
    return {"kind": kind, "utc_s": utc_s, "payload": payload, "crc": zlib.crc32(payload)}


def deserialize_message(row: sqlite3.Row) -> StoredMessage:
    """Validate and convert a row of `messages`."""
    message = StoredMessage(key=row["seq"], kind=row["kind"], payload=row["payload"])
    if message.kind not in MESSAGE_KINDS or not isinstance(message.payload, bytes):
        raise CorruptJournalError(f"messages row {message.key} has an invalid kind or payload")
    if row["crc"] is None:  # format 1 has no checksum
        parse_payload(message)
    elif row["crc"] != zlib.crc32(message.payload):
        raise CorruptJournalError(f"messages row {message.key} does not match its checksum")
    return message


def parse_payload(message: StoredMessage) -> SequencedMessage:
    """Parse a stored message into the protocol's type."""
    try:
        return cast(
            SequencedMessage, MESSAGE_TYPES[message.kind].model_validate_json(message.payload)
        )
    except ValidationError:
        raise CorruptJournalError(f"messages row {message.key} has an invalid payload") from None


def get_message_trust(message: SequencedMessage) -> ClockTrust:
    """Return the trust of the records from which a message was built."""
    if message.clock == "trusted":
        return ClockTrust.TRUSTED
    return ClockTrust.UNTRUSTED


def _deserialize_stamp(row: sqlite3.Row) -> StoredStamp:
    return StoredStamp(
        boot_id=row["boot"] or "",
        offset_s=round(row["utc_s"] - (row["mono_s"] or 0), 3),
        trust=_TRUST_BY_VALUE[row["trust"]],
        settings_id=row["settings"] or "",
    )


def _has_valid_stamp(row: sqlite3.Row) -> bool:
    ids = f"{row['boot'] or ''}{row['settings'] or ''}"
    return (
        _is_in_range(_TIMESTAMP_RANGE_S, row["utc_s"], row["mono_s"] or 0)
        and row["trust"] in _TRUST_BY_VALUE
        and ids.isprintable()
        and len(ids) <= _MAX_IDS_LENGTH
    )


def _is_in_range(bounds: tuple[float, float], *values: float) -> bool:
    try:
        return bounds[0] <= min(values) and max(values) <= bounds[1]
    except TypeError:  # a corrupt value need not be a number
        return False


@lru_cache(maxsize=256)
def _is_valid_text(*values: SqlValue) -> bool:
    return all(value is None or _TEXT_PATTERN.fullmatch(str(value)) for value in values)
