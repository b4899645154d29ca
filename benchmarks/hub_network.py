"""Fills a hub's database with one autumn of a network of units, and with the current night.

Each night has eight hours, 300 calls among 20 species, detection levels and tags, and one night in
five has rain. Four units are ingested and summarized by the hub, with 25 clips a night. SQL then
copies their calls, hours and summaries to the other units, which are a few hundred metres apart.
The first ten units get 50 verdicts a night, which include the calls that have clips.
"""

import time
from dataclasses import replace

import numpy as np
from sqlalchemy import literal, select

from arud.domain.effort import Span
from arud.domain.sensitivity import LEVEL_SCALE_DB, PITCHES_HZ, LevelMeasurement, ProbeOutcome
from arud.domain.taxonomy import load_taxa
from arud.domain.time import DAY_S, HOUR_S, floor_to_hour, format_utc, get_night, night_to_date
from arud.formats.parsing import parse_utc
from arud.hub.config import CountSettings
from arud.hub.counts.summary_store import recompute_stale_nights
from arud.hub.database import open_database
from arud.hub.db import summary_tables, tables
from arud.hub.db.keys import compute_location_key, hash_key
from arud.hub.db.statements import compress_json, decompress_json
from arud.hub.fleet.commands import enqueue_command
from arud.hub.fleet.tuning import build_tune_request
from arud.hub.ingest.intake import Intake
from arud.hub.review.verdicts import record_verdicts
from arud.hub.users.roles import Role, User
from tests.support.hub_harness import SimulatedUnit, build_call
from tests.support.review_data import build_clip_message, parse_calls

LAST_DUSK_S = parse_utc("2025-10-31T01:00Z")
LAST_NIGHT = night_to_date(get_night(LAST_DUSK_S, -76))
HOURS_PER_NIGHT = 8
CALLS_PER_NIGHT = 300
CLIPS_PER_NIGHT = 25
VERDICTS_PER_NIGHT = 50
INGESTED_UNIT_COUNT = 4
REVIEWED_UNIT_COUNT = 10
TUNE_COMMAND_COUNT = 20
RAIN_PROBABILITY = 0.2
RAIN_NOISE_DB = 14
QUIET_DBFS = -65  # both the noise floor and the detection level
MINUTES_PER_PROBE_ROUND = 3
INSECT_HOURS = 3  # at the start of each night
SPECIES = [taxon for taxon in load_taxa().values() if taxon.level == "species" and taxon.band][:20]
SPECIES_WEIGHTS = 1 / np.arange(1, len(SPECIES) + 1)
TUNABLE = {"detector.threshold": 0.5, "detector.ignore_hz": [[2600, 3200]], "schedule": "night"}


def fill_database(database, unit_count, night_count):
    """Fill `database`, and return the ids of the first unit's reviewed calls on `LAST_NIGHT`."""
    engine = open_database(database)
    intake = Intake(engine)
    rng = np.random.default_rng(0)
    units = [create_unit(number) for number in range(unit_count)]
    dusks_s = list_dusks_s(night_count)
    review_calls = [  # by unit, then by night
        [ingest_night(intake, unit, dusk_s, rng) for dusk_s in dusks_s]
        for unit in units[:INGESTED_UNIT_COUNT]
    ]
    status_fields = {"utc": format_utc(time.time()), "tunable": TUNABLE, "may_tune": True}
    intake.store_batch([unit.build_status(**status_fields) for unit in units])
    list(recompute_stale_nights(engine, CountSettings()))

    with engine.begin() as db:
        for number in range(INGESTED_UNIT_COUNT, unit_count):
            copy_unit(db, units[number % INGESTED_UNIT_COUNT], units[number])
        for index in range(TUNE_COMMAND_COUNT):
            enqueue_command(
                db, "*", build_tune_request({"mqtt.batch_s": index}), index, lifetime_s=0
            )
        for number, unit in enumerate(units[:REVIEWED_UNIT_COUNT]):
            id_suffix = "" if number < INGESTED_UNIT_COUNT else unit.unit
            for calls in review_calls[number % INGESTED_UNIT_COUNT]:
                review_night(db, calls, id_suffix)
    list(recompute_stale_nights(engine, CountSettings()))
    engine.dispose()
    return [call["id"] for call in review_calls[0][-2]]


def create_unit(number):
    """Return a unit at a site of its own, near the ingested unit that it is a copy of."""
    latitude = 39 + number % INGESTED_UNIT_COUNT + 0.0006 * number
    return SimulatedUnit(f"u{number}", f"j{number}", latitude, site_name=f"Site {number}")


def list_dusks_s(night_count):
    """Return the start of each night of the autumn, and of the latest night that has ended."""
    dusks_s = [LAST_DUSK_S - days * DAY_S for days in reversed(range(night_count))]
    latest_start_s = floor_to_hour(time.time()) - HOURS_PER_NIGHT * HOUR_S
    return [*dusks_s, latest_start_s - (latest_start_s - LAST_DUSK_S) % DAY_S]


def ingest_night(intake, unit, dusk_s, rng):
    """Store one night of `unit`, and return the JSON of the calls that are to be reviewed."""
    calls = generate_calls(dusk_s, rng)
    rain_start_s = np.inf
    if rng.random() < RAIN_PROBABILITY:
        rain_start_s = dusk_s + 60 * rng.integers(HOURS_PER_NIGHT * 60)

    messages, sent_calls = [], []
    for hour in range(HOURS_PER_NIGHT):
        hour_s = dusk_s + hour * HOUR_S
        spans = generate_spans(hour_s, rain_start_s, hour < INSECT_HOURS, rng)
        hour_calls = [call for call in calls if hour_s <= call.time_s < hour_s + HOUR_S]
        detections, digest = unit.build_hour_from_calls(hour_s, hour_calls, spans)
        messages += [detections, digest]
        sent_calls += parse_calls(detections)

    review_indices = rng.permutation(len(sent_calls))[:VERDICTS_PER_NIGHT]
    review_calls = [sent_calls[index] for index in review_indices]
    clip_weight = CALLS_PER_NIGHT / CLIPS_PER_NIGHT
    messages += [
        build_clip_message(unit, call, clip_weight) for call in review_calls[:CLIPS_PER_NIGHT]
    ]
    intake.store_batch(messages)
    return review_calls


def generate_calls(dusk_s, rng):
    """Return one night of calls, in order of time."""
    times_s = dusk_s + np.sort(rng.uniform(0, HOURS_PER_NIGHT * HOUR_S - 1, CALLS_PER_NIGHT))
    probabilities = SPECIES_WEIGHTS / SPECIES_WEIGHTS.sum()
    species_indices = rng.choice(len(SPECIES), CALLS_PER_NIGHT, p=probabilities)
    calls = [
        build_call(utc_s, SPECIES[index].code, SPECIES[index].band, round(rng.uniform(0.5, 1), 3))
        for utc_s, index in zip(times_s.tolist(), species_indices, strict=True)
    ]
    return [
        replace(call, level_dbfs=round(QUIET_DBFS + rng.exponential(LEVEL_SCALE_DB)))
        for call in calls
    ]


def generate_spans(hour_s, rain_start_s, has_insects, rng):
    """Return a span for each minute of an hour, with its tags, noise floors and probes."""
    spans = []
    for minute, floors_dbfs in enumerate(rng.normal(QUIET_DBFS, 2, (60, 2))):
        start_s = hour_s + 60 * minute
        tags = ("insects",) if has_insects else ()
        if start_s >= rain_start_s:
            tags = ("rain",)
            floors_dbfs += RAIN_NOISE_DB
        floor_dbfs = tuple(floors_dbfs.round(1).tolist())
        span = Span(start_s, 60, power=1e-6, window_tags=(tags,), floor_dbfs=floor_dbfs)
        measurement = generate_measurement(floors_dbfs, minute, rng)
        spans.append(replace(span, measurements=(measurement,)))
    return spans


def generate_measurement(floors_dbfs, minute, rng):
    """Return the measurement of one minute, whose detection levels are the bands' floors."""
    levels_dbfs = floors_dbfs.repeat(len(PITCHES_HZ) // 2).round(1)
    outcomes = ()
    if minute % MINUTES_PER_PROBE_ROUND == 0:
        excesses_db = rng.normal(0, 1, len(PITCHES_HZ)).round(1).tolist()
        outcomes = tuple(ProbeOutcome(*item) for item in enumerate(excesses_db))
    return LevelMeasurement(60, tuple(levels_dbfs.tolist()), outcomes)


def review_night(db, calls, id_suffix):
    """Confirm the confident ones of `calls`, and reject the rest."""
    verdicts = {
        call["id"] + id_suffix: call["taxon"] if call["confidence"] > 0.55 else "noise"
        for call in calls
    }
    record_verdicts(db, verdicts, User("Ann", Role.REVIEWER), "", time.time())


def copy_unit(db, source_unit, target_unit):
    """Copy the records and summaries of `source_unit` to the site of `target_unit`."""
    source_location, source_site = read_unit_keys(db, source_unit)
    target_location, target_site = read_unit_keys(db, target_unit)
    origin_key = hash_key(target_unit.unit)
    name = target_unit.unit

    origins, calls, hours = tables.origins, tables.calls, tables.hours
    for table, overrides in (
        (origins, {"key": origin_key, "line": origin_key, "recorder": name}),
        (calls, {"origin": origin_key, "id": calls.c.id + name}),
        (hours, {"origin": origin_key, "line": origin_key}),
    ):
        copy_rows(db, table, table.c.place == source_location, place=target_location, **overrides)
    for table in (
        tables.nights,
        summary_tables.night_summaries,
        summary_tables.model_summaries,
        summary_tables.taxon_summaries,
        summary_tables.recorder_summaries,
        summary_tables.summary_labels,
    ):
        copy_rows(db, table, table.c.site == source_site, site=target_site, recorder=name)
    copy_references(db, source_unit, target_unit)


def copy_references(db, source_unit, target_unit):
    """Copy the segments and references of `source_unit`, whose JSON keys end in its name."""
    source_site, target_site = (read_unit_keys(db, unit)[1] for unit in (source_unit, target_unit))
    key_suffixes = [f':{unit.unit}"'.encode() for unit in (source_unit, target_unit)]
    for table in (tables.night_segments, tables.site_references):
        rows = []
        for row in db.execute(select(table).filter_by(site=source_site)).mappings():
            content = compress_json(decompress_json(row["content"]).replace(*key_suffixes))
            rows.append({**row, "site": target_site, "content": content})
        db.execute(table.insert(), rows)


def read_unit_keys(db, unit):
    """Return the location key and the site key of `unit`."""
    location_key = compute_location_key(unit.common_fields["site"])
    return location_key, db.scalar(select(tables.locations.c.site).filter_by(key=location_key))


def copy_rows(db, table, condition, **overrides):
    """Insert a copy of the matching rows, with `overrides` for those columns that `table` has."""
    values = []
    for column in table.c:
        value = overrides.get(column.name, column)
        values.append(literal(value) if isinstance(value, int | str) else value)
    db.execute(table.insert().from_select(table.c, select(*values).where(condition)))
