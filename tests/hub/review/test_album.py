"""The order and the pagination of the Review page, and calls that have no clip."""

import html
import io
import json
import re

import numpy as np
import pytest
from PIL import Image

from arud.domain.time import DAY_S, HOUR_S
from arud.hub.config import CountSettings
from arud.hub.counts.rules import CountRules
from arud.hub.db.sites import read_active_sites
from arud.hub.fleet.commands import claim_due_commands
from arud.hub.ingest.validation import InboundMessage
from arud.hub.review.album import PAGE_SIZE
from arud.hub.review.items import find_best_clips
from arud.hub.review.media import SPECTROGRAMS_PER_SPRITE, render_spectrogram
from arud.hub.review.rarity import list_occurrences
from arud.protocol.messages import Reply, build_topic
from tests.support.hub_harness import DARK_S, SimulatedUnit
from tests.support.review_data import (
    build_clip_message,
    build_labelled_hour,
    parse_calls,
    post_reviews,
    synthesize_clip,
)

pytestmark = pytest.mark.slow

RULES = CountRules(CountSettings())


def get_card_values(page, attribute="call"):
    """Return the value of `data-{attribute}` for each card in the HTML `page`."""
    return re.findall(rf'<li class="clip".*?data-{attribute}="(.*?)"', page)


def decode_png(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("L"))


def test_lists_rare_and_new_taxa_first(harness):
    unit = SimulatedUnit()
    spring_messages, _ = build_labelled_hour(unit, ["OVEN"] * 30, DARK_S - 120 * DAY_S)
    previous_labels = ["DICK"] + ["SWTH"] * 12 + ["BOBO"] * 2
    previous_messages, previous_calls = build_labelled_hour(unit, previous_labels, DARK_S - DAY_S)
    labels = ["high", "SWTH", "BOBO", "Turdidae", "DICK"] + ["OVEN"] * 20
    messages, _ = build_labelled_hour(unit, labels)
    harness.ingest(*spring_messages, *previous_messages, *messages)
    post_reviews(harness, {previous_calls[0]["id"]: "noise"})

    with harness.engine.connect() as db:
        [site] = read_active_sites(db)
        occurrences = list_occurrences(db, site, site.get_night(DARK_S), RULES)
    actual = [(row.taxon, row.season_call_count, row.is_new, row.is_rare) for row in occurrences]
    assert actual == [
        ("DICK", 1, True, True),
        ("Turdidae", 1, True, True),
        ("BOBO", 3, False, True),
        ("OVEN", 20, True, False),
        ("SWTH", 13, False, False),
        ("high", 1, False, False),
    ]
    page = harness.web.get("/review").text
    expected_taxa = ["DICK", "Turdidae", "BOBO", *["OVEN"] * 6, "SWTH", "high"]
    assert get_card_values(page, "taxon") == expected_taxa
    assert "23:00:45" in page
    assert "Dickcissel" in page


@pytest.mark.parametrize("call_filter", ["all", "unchecked"])
def test_pagination_shows_each_call_once_despite_verdicts(sqlite_harness, call_filter):
    expected_ids = []
    for index, thrush_count in enumerate([3, 130] + [0] * 24):
        unit = SimulatedUnit(f"u{index}", f"j{index}", 30 + index)
        messages, calls = build_labelled_hour(unit, ["SWTH"] * thrush_count + ["OVEN"])
        sqlite_harness.ingest(*messages)
        expected_ids += [call["id"] for call in calls]

    url = f"/review?show={call_filter}"
    listed_ids = []
    while url:
        page = sqlite_harness.web.get(url).text
        page_ids = get_card_values(page)
        assert 0 < len(page_ids) <= PAGE_SIZE
        listed_ids += page_ids
        post_reviews(sqlite_harness, dict.fromkeys(page_ids[::2], "noise"))
        url = html.unescape("".join(re.findall(r'id="next-page" href="(.*?)"', page)))
    assert sorted(listed_ids) == sorted(expected_ids)


def test_renamed_call_appears_under_both_taxa_and_in_best_clips(sqlite_harness):
    unit = SimulatedUnit(site="Marsh")
    messages, calls = build_labelled_hour(unit, ["SWTH", "SWTH", "VEER", "VEER"])
    call_ids = [call["id"] for call in calls]
    sqlite_harness.ingest(*messages, *(build_clip_message(unit, call) for call in calls))
    post_reviews(sqlite_harness, {call_ids[1]: "VEER", call_ids[2]: "noise"})

    def get_listed_ids(taxon):
        url = f"/review?site=marsh&night=2026-09-20&taxon={taxon}"
        return get_card_values(sqlite_harness.web.get(url).text)

    assert get_listed_ids("SWTH") == call_ids[:2]
    assert get_listed_ids("veery") == [*call_ids[2:], call_ids[1]]
    assert sorted(get_listed_ids("Turdidae")) == call_ids
    with sqlite_harness.engine.connect() as db:
        [site] = read_active_sites(db)
        best_items = find_best_clips(db, site, [site.get_night(DARK_S)], "VEER", RULES)
    assert [item.call.id for item in best_items] == [call_ids[1], call_ids[3]]


def test_renders_all_pages_without_data(sqlite_harness):
    for path in ("", "/disputes", "/verdicts", "/precision", "?night=2026-01-01&show=sample"):
        assert sqlite_harness.web.get(f"/review{path}").status_code == 200, path


def test_rejects_invalid_parameters(sqlite_harness):
    messages, _ = build_labelled_hour(SimulatedUnit(), ["SWTH"])
    sqlite_harness.ingest(*messages)
    client = sqlite_harness.web
    assert "No calls have come from this night" in client.get("/review?night=2026-01-01").text
    for query in ("site=x", "taxon=Verry", "night=x", "show=x", "start=x", "call=x", "unit=x"):
        assert client.get(f"/review?{query}").status_code == 400, query
    assert client.get("/review/sound?clip=x").status_code == 404


def test_explains_missing_clip_and_requests_it_once(harness):
    unit = SimulatedUnit()
    (detections, digest), _ = build_labelled_hour(unit, ["SWTH"] * 3)
    body = json.loads(detections.payload)
    body["detections"][0]["no_clip"] = "no room"
    harness.ingest(
        InboundMessage(detections.topic, json.dumps(body).encode()), digest, unit.build_status()
    )
    calls = parse_calls(detections)
    call_ids = [call["id"] for call in calls]
    page = harness.web.get("/review").text
    assert "card was nearly full" in page
    assert page.count("Ask for it") == 2

    for _ in range(2):
        states = harness.web.post("/api/clip-requests", json={"calls": call_ids}).json["calls"]
        assert [state["is_awaited"] for state in states] == [False, True, True]
    reply_fields = {call_ids[1]: {"ok": True}, call_ids[2]: {"ok": False, "no_clip": "speech"}}
    for _ in range(2):
        [(_, command)] = harness.run_job(claim_due_commands, after_s=60)
        call_id = command.request.call
        reply = Reply(unit=unit.unit, id=command.id, call=call_id, **reply_fields[call_id])
        harness.ingest(InboundMessage(build_topic(unit.unit, "reply"), reply.encode()))
    assert harness.run_job(claim_due_commands, after_s=600) == []
    page = harness.web.get("/review").text
    assert "may have been speaking" in page
    assert "will send it" in page
    assert "Ask for it" not in page

    harness.ingest(build_clip_message(unit, calls[1], reason="asked", guesses=["GCTH"]))
    harness.ingest(build_clip_message(unit, calls[1], weight=7, reason="sample"))
    page = harness.web.get(f"/review?call={call_ids[1]}").text
    assert "someone asked for it" in page
    assert "stands for 7 calls" in page
    assert ">Gray-cheeked Thrush</button>" in page


def test_filters_by_local_hour(sqlite_harness):
    unit = SimulatedUnit()
    messages, [call] = build_labelled_hour(unit, ["SWTH"])
    next_hour_messages, _ = build_labelled_hour(unit, ["SWTH"], DARK_S + HOUR_S)
    sqlite_harness.ingest(*messages, *next_hour_messages)
    assert get_card_values(sqlite_harness.web.get("/review?hour=23").text) == [call["id"]]


def test_reports_calls_known_only_from_digest(sqlite_harness):
    (_, digest), _ = build_labelled_hour(SimulatedUnit(), ["DICK"])
    sqlite_harness.ingest(digest)
    assert "1 Dickcissel." in sqlite_harness.web.get("/review").text


def test_each_card_shows_its_own_sprite_slot(sqlite_harness):
    unit = SimulatedUnit()
    messages, calls = build_labelled_hour(unit, ["SWTH", "AMRE"] * 4)
    flacs = {call["id"]: synthesize_clip(call["band"], seed) for seed, call in enumerate(calls)}
    clip_messages = [build_clip_message(unit, call, flac=flacs[call["id"]]) for call in calls]
    sqlite_harness.ingest(*messages, *clip_messages)

    page = html.unescape(sqlite_harness.web.get("/review").text)
    slots = re.findall(r'src="(.*?)" data-sprite-index="(\d)"', page)
    assert len(slots) == len(calls)
    cards = zip(get_card_values(page), get_card_values(page, "band"), slots, strict=True)
    for call_id, band, (sprite_url, index) in cards:
        sprite = decode_png(sqlite_harness.web.get(sprite_url).data)
        actual = np.split(sprite, SPECTROGRAMS_PER_SPRITE)[int(index)]
        assert np.array_equal(actual, decode_png(render_spectrogram(flacs[call_id], band)))
