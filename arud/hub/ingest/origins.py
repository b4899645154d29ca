"""Builds and stores the origins of units' messages and of imported recordings."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection, select

from arud.formats.results.records import AnalyzedRecording
from arud.hub.db.keys import (
    compute_location_key,
    compute_recording_timeline_id,
    compute_unit_origin_key,
    compute_unit_timeline_id,
    hash_key,
)
from arud.hub.db.origins import Origin
from arud.hub.db.statements import insert_new_rows
from arud.hub.db.tables import boots, origins
from arud.protocol.messages import Provenance, SequencedMessage


def build_unit_origin(message: SequencedMessage, provenance: Provenance | None = None) -> Origin:
    """Return the origin of `message`, on the unit's own clock.

    If `provenance` is given, its site, model and settings replace those of the message.
    """
    settings_source = provenance or message
    boot = None
    booted_s = None
    if message.clock == "untrusted" and message.boot and message.booted:
        boot = message.boot
        booted_s = message.booted.timestamp()
    return _build_cached_origin(
        unit=message.unit,
        journal=message.journal,
        source=message.source,
        clock=message.clock,
        site_label=settings_source.site,
        model=settings_source.model,
        settings=settings_source.settings,
        threshold=settings_source.threshold,
        boot=boot,
        booted_s=booted_s,
    )


@lru_cache(maxsize=10_000)  # each origin takes three hashes, and recurs in every message
def _build_cached_origin(
    *,
    unit: str,
    journal: str,
    source: str,
    clock: str,
    site_label: str,
    model: str,
    settings: str,
    threshold: float,
    boot: str | None,
    booted_s: float | None,
) -> Origin:
    timeline_id = compute_unit_timeline_id(unit, journal, clock, boot, booted_s)
    key = compute_unit_origin_key(
        timeline_id=timeline_id,
        site_label=site_label,
        source=source,
        clock=clock,
        model=model,
        settings=settings,
        threshold=threshold,
    )
    return Origin(
        key=key,
        timeline_id=timeline_id,
        location_key=compute_location_key(site_label),
        recorder=unit,
        journal=journal,
        source=source,
        clock=clock,
        model=model,
        settings=settings,
        threshold=threshold,
        boot=boot,
        booted_s=booted_s,
    )


def build_recording_origin(recording: AnalyzedRecording, location_key: int) -> Origin:
    """Return the origin of an imported recording. Its key is also its timeline id."""
    timeline_id = compute_recording_timeline_id(recording.id)
    return Origin(
        key=timeline_id,
        timeline_id=timeline_id,
        location_key=location_key,
        recorder=recording.recorder,
        journal=replace_invalid_characters(Path(recording.path).name),
        source="file",
        clock="trusted",
        model=recording.model,
        settings=_compute_settings_id(recording),
        threshold=recording.threshold,
    )


def replace_invalid_characters(file_name: str) -> str:
    """Replace the undecodable bytes of `file_name` with ?, so that a database can store it."""
    return file_name.encode(errors="replace").decode()


def _compute_settings_id(recording: AnalyzedRecording) -> str:
    """Return 8 hex digits. They are stored and exported, so the hashed text must not change."""
    thresholds = sorted(recording.rule.thresholds.items())
    ignored_ranges_hz = list(recording.rule.ignore_hz)
    key = hash_key(recording.model, recording.tagger, thresholds, ignored_ranges_hz)
    return f"{key % 2**32:08x}"


def apply_boot_times(connection: Connection, unit_origins: Sequence[Origin]) -> list[Origin]:
    """Return `unit_origins` in order, with the clock corrected where a user has dated the boot."""
    corrected_by_key = {}
    for origin in {origin for origin in unit_origins if origin.booted_s is not None}:
        query = select(boots.c.start_s).filter_by(recorder=origin.recorder, boot=origin.boot)
        true_start_s = connection.scalar(query)
        if true_start_s is not None:
            shift_ms = round(1000 * (true_start_s - origin.booted_s))
            corrected_by_key[origin.key] = origin._replace(clock="trusted", shift_ms=shift_ms)
    return [corrected_by_key.get(origin.key, origin) for origin in unit_origins]


def find_new_origin_keys(connection: Connection, candidates: Iterable[Origin]) -> set[int]:
    """Return the keys of the `candidates` that are not stored yet."""
    keys = {origin.key for origin in candidates}
    query = select(origins.c.key).where(origins.c.key.in_(keys))
    return keys.difference(connection.scalars(query).all())


def store_origins(connection: Connection, candidates: Iterable[Origin]) -> None:
    """Insert the `candidates` that are not stored yet, in key order to avoid deadlocks."""
    sorted_origins = sorted(set(candidates), key=lambda origin: origin.key)
    insert_new_rows(connection, origins, [origin.to_values() for origin in sorted_origins])
