"""The tables of `arud export`, and the correction of times recorded with an unset clock."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from arud.domain.detections import CONFIDENCE_STEPS
from arud.domain.effort import get_persistent_tags
from arud.domain.taxonomy import get_taxon_names
from arud.domain.time import format_utc
from arud.errors import ArudError
from arud.formats.parsing import parse_utc
from arud.unit.journal.clip_repository import get_no_clip_reason
from arud.unit.journal.reader import JournalReader
from arud.unit.journal.repository import RecordLookup, iter_calls, iter_spans
from arud.unit.journal.rows import ClockTrust, StoredStamp
from arud.unit.journal.serializer import serialize_call

type ExportRow = dict[str, object]

# Add new columns at the end: users' scripts may select them by index.
CALL_COLUMNS = (
    "id",
    "utc",
    "confidence",
    "band",
    "freq_hz",
    "taxon",
    "taxon_confidence",
    "logit",
    "clip",
    "unit",
    "site",
    "source",
    "clock",
    "model",
    "settings",
    "english",
    "scientific",
    "site_name",
    "boot",
    "since_boot_s",
    "first_confidence",
    "stages",
    "guesses",
    "no_clip",
    "level_dbfs",
    "rarity",
)
EFFORT_COLUMNS = (
    "utc",
    "duration_s",
    "listened_s",
    "gap",
    "faults",
    "tags",
    "unit",
    "site",
    "source",
    "clock",
    "model",
    "settings",
    "site_name",
    "boot",
    "since_boot_s",
    "low_floor_dbfs",
    "high_floor_dbfs",
)

_MIN_BOOT_PREFIX_LENGTH = 4


class _BootInstant(NamedTuple):
    boot_id: str
    since_boot_s: float


def validate_threshold(threshold: float | None) -> None:
    """Raise `ArudError` if `threshold` is below the lowest confidence that a journal stores."""
    if threshold is not None and threshold < CONFIDENCE_STEPS[0]:
        raise ArudError(f"a journal keeps peaks only down to a confidence of {CONFIDENCE_STEPS[0]}")


def resolve_boot_times(
    readers: Iterable[JournalReader], known_times: list[str]
) -> dict[str, float]:
    """Return the true UTC time at which each boot began, by boot id.

    Args:
        known_times: At most one for each boot with an unset clock: "BOOT=UTC" for when the boot
            began (a prefix of its id is enough), or "CALL=UTC" for when a call was recorded.
    """
    if not known_times:
        return {}
    utc_s_by_id = dict(_parse_known_time(known_time) for known_time in known_times)

    untrusted_boot_ids: set[str] = set()
    instants_by_call_id = {}
    for reader in readers:
        for span_row in iter_spans(reader.database):
            if span_row.stamp.trust != ClockTrust.TRUSTED:
                untrusted_boot_ids.add(span_row.stamp.boot_id)
        lookup = RecordLookup(reader.database)
        for row in iter_calls(reader.database, threshold=0):
            call_id = lookup.get_call_id(row.key)
            if call_id in utc_s_by_id and row.stamp.boot_id in untrusted_boot_ids:
                since_boot_s = row.peak.call.time_s - row.stamp.offset_s
                instants_by_call_id[call_id] = _BootInstant(row.stamp.boot_id, since_boot_s)

    boot_times_s: dict[str, float] = {}
    for identifier, utc_s in utc_s_by_id.items():
        instant = instants_by_call_id.get(identifier)
        if instant is None:
            instant = _BootInstant(_find_boot_id(identifier, untrusted_boot_ids), since_boot_s=0)
        if instant.boot_id in boot_times_s:
            raise ArudError(f"boot {instant.boot_id} is given two known times; give one")
        boot_times_s[instant.boot_id] = utc_s - instant.since_boot_s
    return boot_times_s


def iter_call_rows(
    reader: JournalReader, boot_times_s: Mapping[str, float], threshold: float | None
) -> Iterator[ExportRow]:
    """Yield `CALL_COLUMNS` for each call, as the unit counted them or recounted at `threshold`.

    `boot_times_s` is the result of `resolve_boot_times`.
    """
    lookup = RecordLookup(reader.database)
    state_directory = reader.path.parent
    for stored_peak in iter_calls(reader.database, threshold):
        call = stored_peak.peak.call
        no_clip_reason = get_no_clip_reason(stored_peak, state_directory)
        row = _build_common_columns(reader, lookup, boot_times_s, stored_peak.stamp, call.time_s)
        row |= serialize_call(call)
        row["id"] = lookup.get_call_id(stored_peak.key)
        row["english"], row["scientific"] = get_taxon_names(call.label)
        row["guesses"] = " ".join(call.guesses)
        row["no_clip"] = no_clip_reason
        row["clip"] = "" if no_clip_reason else stored_peak.clip.path
        if stored_peak.is_test:
            row["source"] = "test"
        yield row


def iter_effort_rows(
    reader: JournalReader, boot_times_s: Mapping[str, float]
) -> Iterator[ExportRow]:
    """Yield `EFFORT_COLUMNS` for each span. `boot_times_s` is from `resolve_boot_times`."""
    lookup = RecordLookup(reader.database)
    for stored_span in iter_spans(reader.database):
        span = stored_span.span
        duration_s = round(span.duration_s, 3)
        low_floor_dbfs = high_floor_dbfs = None
        if span.floor_dbfs:
            low_floor_dbfs, high_floor_dbfs = (round(level, 1) for level in span.floor_dbfs)
        row = _build_common_columns(reader, lookup, boot_times_s, stored_span.stamp, span.start_s)
        yield row | {
            "duration_s": duration_s,
            "listened_s": round(span.listened_s, 3),
            "gap": span.gap,
            "faults": " ".join(span.faults),
            "tags": " ".join(get_persistent_tags(span.window_tags)),
            "low_floor_dbfs": low_floor_dbfs,
            "high_floor_dbfs": high_floor_dbfs,
        }


def _build_common_columns(
    reader: JournalReader,
    lookup: RecordLookup,
    boot_times_s: Mapping[str, float],
    stamp: StoredStamp,
    recorded_utc_s: float,
) -> ExportRow:
    """Return the columns that both tables have, with the time corrected if the boot's is known."""
    utc_s = recorded_utc_s
    clock: str = stamp.trust.clock_state
    if stamp.trust != ClockTrust.TRUSTED and stamp.boot_id in boot_times_s:
        clock_error_s = stamp.offset_s - boot_times_s[stamp.boot_id]
        utc_s -= clock_error_s
        clock = "dated"
    since_boot_s = None
    if stamp.boot_id:
        since_boot_s = round(recorded_utc_s - stamp.offset_s, 3)
    provenance = lookup.get_provenance(stamp.settings_id)
    return {
        "utc": format_utc(utc_s),
        "clock": clock,
        "unit": reader.unit,
        "source": reader.database.source,
        "site": provenance.site,
        "site_name": provenance.site_name,
        "model": provenance.model,
        "settings": stamp.settings_id,
        "boot": stamp.boot_id,
        "since_boot_s": since_boot_s,
    }


def _parse_known_time(known_time: str) -> tuple[str, float]:
    identifier, separator, timestamp = known_time.rpartition("=")
    if not separator:
        raise ArudError(f"{known_time}: expected a boot's or a call's id, then = and a time")
    return identifier.strip().lower(), parse_utc(timestamp)


def _find_boot_id(prefix: str, boot_ids: set[str]) -> str:
    matches = []
    if len(prefix) >= _MIN_BOOT_PREFIX_LENGTH:
        matches = [boot_id for boot_id in boot_ids if boot_id.startswith(prefix)]
    if len(matches) == 1:
        return matches[0]
    quantity = "more than one boot" if matches else "no boot or call"
    raise ArudError(
        f"{prefix} names {quantity} with an unset clock; "
        "see the boot and id columns of the rows whose clock is untrusted"
    )
