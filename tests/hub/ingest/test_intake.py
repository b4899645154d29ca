"""Each valid message is stored once, in any order, and each invalid one is dead-lettered."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import select

from arud.domain.effort import POWERED_OFF, Span
from arud.domain.time import DAY_S
from arud.hub.db import tables
from arud.hub.ingest.intake import import_journal
from arud.hub.ingest.sequenced import IngestCounts
from arud.hub.ingest.validation import InboundMessage
from tests.support.hub_harness import (
    DARK_S,
    NIGHT_S,
    SimulatedUnit,
    build_call,
    build_minute_spans,
)


def ingest_shuffled(harness, messages, repeat_count, batch_count, seed):
    """Deliver each message `repeat_count` times in random order, and return how many were new."""
    indices = np.random.default_rng(seed).permutation(repeat_count * len(messages)) % len(messages)
    new_count = 0
    for batch_indices in np.array_split(indices, batch_count):
        new_count += harness.ingest(*(messages[index] for index in batch_indices))
    return new_count


def replace_payload_text(message, old, new):
    return replace(message, payload=message.payload.replace(old, new))


def update_fields(message, fields):
    """Return `message` with `fields` replaced. A dict is merged into the existing value."""
    body = json.loads(message.payload)
    for name, value in fields.items():
        if isinstance(value, dict):
            body[name] |= value
        else:
            body[name] = value
    return replace(message, payload=json.dumps(body).encode())


def build_night_messages(unit, day):
    """Return a clip, three calls and their digest."""
    hour_s = DARK_S + day * DAY_S
    calls = [build_call(hour_s + offset_s) for offset_s in range(3)]
    return [unit.build_clip(0, utc_s=hour_s), *unit.build_hour_from_calls(hour_s, calls)]


def test_stores_duplicates_once_and_keeps_latest_digest(harness):
    unit = SimulatedUnit()
    reflashed_unit = SimulatedUnit(journal="j2")
    messages = [unit.build_detections(NIGHT_S + offset_s) for offset_s in range(20)]
    messages += [unit.build_digest(NIGHT_S, [0.9] * count, 100 * count) for count in (2, 4, 6)]
    messages.append(reflashed_unit.build_digest(NIGHT_S, [0.9], 50))
    messages.append(unit.build_digest(NIGHT_S, [0.9], clock="untrusted"))

    new_count = ingest_shuffled(harness, messages, repeat_count=3, batch_count=9, seed=0)

    assert new_count == len(messages)
    assert len(harness.get_rows("detections")) == 20
    assert harness.get_cells("digests", "band calls listened_s") == ["low 21 650.0", "high 3 650.0"]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "batch_count"), [(0, 1), (1, 12)])
def test_stores_messages_that_reuse_sequence_numbers(harness, seed, batch_count):
    unit = SimulatedUnit()
    messages = build_night_messages(unit, 0)
    restored_unit = SimulatedUnit()
    restored_unit.seq = unit.seq
    for day in (1, 2):
        messages += build_night_messages(unit, day)
    for day in (3, 4, 5):
        messages += build_night_messages(restored_unit, day)

    ingest_shuffled(harness, messages, repeat_count=2, batch_count=batch_count, seed=seed)

    assert len({row["id"] for row in harness.get_rows("detections")}) == 18
    assert harness.get_counts("calls listened_s", taxon="high") == ["3 3600.0"] * 6
    with harness.engine.connect() as connection:
        assert len(connection.execute(select(tables.clips)).all()) == 6
    assert "set aside" not in harness.web.get("/fleet").text


def test_counts_provisional_and_sent_messages_once(harness):
    unit = SimulatedUnit()
    journal_copy = SimulatedUnit()
    calls = [build_call(DARK_S + 100 * index) for index in range(6)]
    early_spans = build_minute_spans(DARK_S, range(4))
    provisional_messages = [
        (message.topic, message.payload)
        for message in (
            journal_copy.build_detections_from_calls(calls[:3], first_id=1),
            journal_copy.build_digest_from_spans(DARK_S, early_spans, calls[:3]),
        )
    ]
    counts = import_journal(harness.engine, [], provisional_messages)
    assert counts == IngestCounts(message_count=2, call_count=3)
    assert harness.get_counts("calls listened_s", taxon="high") == ["3 240.0"]

    harness.ingest(
        unit.build_detections_from_calls(calls, first_id=1),
        unit.build_digest_from_spans(DARK_S, build_minute_spans(DARK_S, range(60)), calls),
    )
    assert import_journal(harness.engine, [], provisional_messages) == IngestCounts()
    assert harness.get_counts("calls listened_s", taxon="high") == ["6 3600.0"]


@pytest.mark.parametrize("has_first_digest", [False, True])
def test_counts_calls_once_when_unit_moves_within_hour(harness, has_first_digest):
    unit = SimulatedUnit(site="old")
    moved_unit = SimulatedUnit(site="new", latitude=42.6)
    calls_before = [build_call(DARK_S + index) for index in range(4)]
    calls_after = [build_call(DARK_S + 3000)]
    spans_before = build_minute_spans(DARK_S, range(10))
    outage = Span(DARK_S + 600, 1200, POWERED_OFF)
    spans = [*spans_before, outage, *build_minute_spans(DARK_S, range(30, 60))]

    messages = unit.build_hour_from_calls(DARK_S, calls_before, spans_before)
    harness.ingest(*messages[: 1 + has_first_digest])
    moved_unit.seq = unit.seq
    harness.ingest(
        moved_unit.build_detections_from_calls(calls_after),
        moved_unit.build_digest_from_spans(DARK_S, spans, calls_before + calls_after, [unit]),
    )

    counts = harness.get_counts("site calls listened_s", taxon="high")
    assert counts == ["new 1 1800.0", "old 4 600.0"]


def test_assigns_digest_with_several_sites_and_no_outage_to_last_site(harness):
    old_unit = SimulatedUnit(site="old")
    moved_unit = SimulatedUnit(site="new", latitude=42.6)
    spans = build_minute_spans(DARK_S, range(40))
    harness.ingest(moved_unit.build_digest_from_spans(DARK_S, spans, earlier_units=[old_unit]))
    assert harness.get_cells("digests", "site listened_s", band="high") == ["new 2400.0"]


def test_dead_letters_malformed_messages_and_stores_the_rest(harness):
    unit = SimulatedUnit()
    valid = unit.build_detections(NIGHT_S)
    invalid_messages = [
        replace(valid, payload=b"\xff{"),
        replace(valid, payload=b"[" * 100_000),
        replace(valid, payload=valid.payload + b" " * 300_000),
        replace_payload_text(valid, b'"seq": 1', b'"seq": 99999999999999999999'),
        replace_payload_text(valid, b'"m"', b'"\\u0000"'),
        replace_payload_text(valid, b"2026-", b"0001-"),
        replace(valid, topic="arud/v2/marsh-01/detections"),
        replace(valid, topic="arud/v1/other/detections"),
        replace_payload_text(unit.build_clip(0), b"ZkxhQ", b"AAAAA"),  # FLAC's signature in base64
    ]
    cleared_status = InboundMessage("arud/v1/marsh-01/status", b"")
    assert harness.ingest(*invalid_messages, valid, cleared_status) == 1
    page = harness.web.get("/fleet").text
    assert f"{len(invalid_messages)} messages were set aside" in page
    assert "its unit differs from its topic" in page


def test_dead_letters_implausible_values(harness):
    unit = SimulatedUnit()
    max_count = 2**31 - 1
    invalid_messages = [
        update_fields(unit.build_digest(DARK_S, [0.9]), fields)
        for fields in (
            {"listened_s": 1e-305},
            {"minutes": {"listened_s": [1e-305] * 60}},
            {"calls_by_band": {"low": max_count, "high": max_count}},
            {"calls_by_taxon": {"low": {"SWTH": max_count}}},
            {"minutes": {"low": [1] * 61}},
            {"minutes": {"low_floor_dbfs": [1e300] * 60}},
            {"gap_s": {"dead signal": 1e308}},
            {"faults": [{"fault": "hum", "duration_s": 1, "minutes": [60]}]},
        )
    ]
    invalid_messages.append(unit.build_clip(0, weight=1e-200))
    assert harness.ingest(*invalid_messages, unit.build_digest(DARK_S)) == 1
    assert "9 messages were set aside" in harness.web.get("/fleet").text


@pytest.mark.slow
def test_fuzzed_messages_break_neither_intake_nor_pages(harness):
    rng = np.random.default_rng(0)
    unit = SimulatedUnit()
    fuzz_values = [None, -1, 1e300, "", "\0", [], {}, "x" * 500, [[1]], True, 0.5]
    messages = []
    for _ in range(300):
        choices = [unit.build_status(), unit.build_digest(NIGHT_S), unit.build_detections(NIGHT_S)]
        message = choices[rng.integers(len(choices))]
        body = json.loads(message.payload)
        body[rng.choice(list(body))] = fuzz_values[rng.integers(len(fuzz_values))]
        messages.append(replace(message, payload=json.dumps(body).encode()))
    assert 0 < harness.ingest(*messages) < 300
    pages = ("/", "/night", "/season", "/species?taxon=low", "/fleet", "/fleet/marsh-01")
    for path in (*pages, "/api/digests.csv?threshold=0.75"):
        assert harness.web.get(path, buffered=True).status_code == 200


def test_reports_name_conflict_only_when_journal_returns(harness):
    first_unit = SimulatedUnit()
    second_unit = SimulatedUnit(journal="j2")
    harness.ingest(
        first_unit.build_status(),
        second_unit.build_status(),
        first_unit.build_status(online=False),
        second_unit.build_status(),
    )
    assert harness.get_units()["marsh-01"]["reasons"] == []
    harness.ingest(first_unit.build_status())
    assert harness.get_units()["marsh-01"]["reasons"] == ["two units are using this name"]
