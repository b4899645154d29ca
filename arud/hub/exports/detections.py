"""The `detections` export: a row for each stored call."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from arud.domain.locations import compute_sun_elevation_deg
from arud.domain.taxonomy import get_taxon_names
from arud.domain.time import night_to_date
from arud.hub.counts.classification import classify_period
from arud.hub.counts.periods import batch_nights, compute_nights, get_night_period
from arud.hub.counts.records import StoredCall
from arud.hub.counts.selection import Selection
from arud.hub.counts.unlisted import ClassifiedCall
from arud.hub.counts.verdicts import get_active_verdicts
from arud.hub.db.sites import Site
from arud.hub.exports.columns import (
    BAND_COLUMN,
    NAME_COLUMNS,
    NIGHT_COLUMN,
    PROVENANCE_COLUMNS,
    UPDATED_COLUMN,
)
from arud.hub.exports.writers import Export, ExportRow

_SUN_STEP_MS = 600_000
_ZONE_STEP_MS = 900_000  # UTC offsets change only on a quarter of an hour
_ISO_SECONDS_LENGTH = len("YYYY-MM-DDTHH:MM:SS")
_COLUMNS = {
    "id": "the call's id",
    "utc": "its centre (UTC)",
    "confidence": "0 to 1",
    **BAND_COLUMN,
    "freq_hz": "where it stands out most",
    "taxon": "the name that it counts under: a reviewer's, or else detected_as",
    "taxon_confidence": "0 to 1, of detected_as; empty if that is only the band",
    "unit": "the unit's name, or the recorder that made the file",
    "journal": "with unit and seq, the message that carried it; or the file's name",
    "seq": "that message's number",
    **PROVENANCE_COLUMNS,
    "threshold": "the recorder's threshold then",
    "clock": "trusted, or untrusted if utc may be wrong by any amount",
    **UPDATED_COLUMN,
    **NAME_COLUMNS,
    **NIGHT_COLUMN,
    "sun_elevation_deg": "then, at the site",
    "local_time": "in the site's zone",
    "first_confidence": "the first stage's own; empty if the hub stored the call under release 0.1",
    "stages": "1, or 2 if the second stage judged it too",
    "verdict": "a taxon, call (with no word on its name), noise, unsure or disputed; or empty",
    "left_out": "why it is not in rates; empty if it is",
    "detected_as": "the machine's finest sure name: a species, group, family, order, or the band",
    "reviewers": "those whose verdicts are in force, with semicolons between",
    "review_notes": "their notes",
    "rarity": "the species that the machine is sure of, if it is out of range; or empty",
    "level_dbfs": "the power of its strongest 100 ms by 300 Hz; empty if from before probes",
}


def _generate_rows(db: Connection, selection: Selection) -> Iterator[ExportRow]:
    for site, rules, nights in selection.iterate_nights(db):
        for batch in batch_nights(nights):
            start_s, end_s = get_night_period(site, batch[0], batch[-1], selection.period)
            calls = [
                (call, call.stored)
                for call in classify_period(db, site, start_s, end_s, rules).calls
                if call.stored and call.stored.updated_s >= selection.updated_since_s
            ]
            yield from _generate_batch_rows(site, calls)


def _generate_batch_rows(
    site: Site, calls: list[tuple[ClassifiedCall, StoredCall]]
) -> Iterator[ExportRow]:
    # An export can have millions of rows, so their times are converted as arrays.
    utc_ms = np.array([stored.utc_ms for _, stored in calls], np.int64)
    updated_ms = np.array([round(1000 * stored.updated_s) for _, stored in calls], np.int64)
    utc_times = _format_naive_times(utc_ms)
    updated_times = _format_naive_times(updated_ms)
    local_times = _format_local_times(site, utc_ms)
    nights = compute_nights(site, utc_ms / 1000).tolist()
    sun_elevations_deg = _interpolate_sun_elevations_deg(site, utc_ms)
    get_names = cache(get_taxon_names)
    get_evening = cache(night_to_date)

    for index, (call, stored) in enumerate(calls):
        origin = call.origin
        yield (
            stored.id,
            f"{utc_times[index]}Z",
            stored.confidence,
            stored.band,
            stored.freq_hz,
            call.label,
            stored.taxon_confidence,
            origin.recorder,
            origin.journal,
            stored.seq,
            site.name,
            origin.source,
            origin.model,
            origin.settings,
            origin.threshold,
            origin.clock,
            f"{updated_times[index]}Z",
            *get_names(call.label),
            get_evening(nights[index]),
            sun_elevations_deg[index],
            local_times[index],
            stored.first_confidence,
            stored.stages,
            stored.verdict,
            "rejected" if call.is_rejected else call.reason.description,
            stored.detected_as,
            *_build_review_cells(stored),
            stored.rarity,
            stored.level_dbfs,
        )


def _build_review_cells(call: StoredCall) -> tuple[str, str]:
    """Return the cells `reviewers` and `review_notes`."""
    if not call.verdicts:
        return "", ""
    verdicts = get_active_verdicts(call.verdicts)
    reviewers = [verdict.reviewer for verdict in verdicts if verdict.reviewer]
    notes = [verdict.note for verdict in verdicts if verdict.note]
    return "; ".join(reviewers), "; ".join(notes)


def _format_naive_times(times_ms: NDArray[np.int64]) -> list[str]:
    """Return ISO 8601 times with milliseconds and without a UTC offset."""
    return list(np.datetime_as_string(times_ms.astype("datetime64[ms]")).tolist())


def _format_local_times(site: Site, utc_ms: NDArray[np.int64]) -> list[str]:
    """Return ISO 8601 times in the zone of `site`, with their UTC offsets."""
    steps, step_indices = np.unique(utc_ms // _ZONE_STEP_MS, return_inverse=True)
    step_times = [site.to_local_time(step * _ZONE_STEP_MS / 1000) for step in steps.tolist()]
    offsets = np.array([step_time.utcoffset() for step_time in step_times], "timedelta64[ms]")
    offset_texts = [step_time.isoformat()[_ISO_SECONDS_LENGTH:] for step_time in step_times]
    naive_times = _format_naive_times(utc_ms + offsets.astype(np.int64)[step_indices])
    return [
        naive_time + offset_texts[step_index]
        for naive_time, step_index in zip(naive_times, step_indices.tolist(), strict=True)
    ]


def _interpolate_sun_elevations_deg(site: Site, utc_ms: NDArray[np.int64]) -> list[float | None]:
    """Interpolate the sun's elevation between steps, since it is slow to compute."""
    coordinates = site.coordinates
    if coordinates is None or not len(utc_ms):
        return [None] * len(utc_ms)
    steps = utc_ms // _SUN_STEP_MS
    steps_ms = np.union1d(steps, steps + 1) * _SUN_STEP_MS
    step_elevations_deg = [
        compute_sun_elevation_deg(*coordinates, step_ms / 1000) for step_ms in steps_ms.tolist()
    ]
    elevations_deg = np.interp(utc_ms, steps_ms, step_elevations_deg).tolist()
    return [round(elevation_deg, 1) for elevation_deg in elevations_deg]


DETECTIONS_EXPORT = Export(
    row_description="call",
    columns=_COLUMNS,
    generate_rows=_generate_rows,
    needs_stored_calls=True,
)
