"""Recording and undoing verdicts, and their effect on the counts and exports."""

import io
import time
import zipfile

import numpy as np
import pytest

from arud.datasets.user_data import load_user_data
from arud.domain.time import format_utc
from arud.hub.review.verdicts import UndoPermissionError, record_verdicts, undo_verdicts
from arud.hub.users.roles import Role, User
from tests.support.hub_harness import DARK_S, SimulatedUnit
from tests.support.review_data import (
    build_clip_message,
    build_labelled_call,
    build_labelled_hour,
    parse_calls,
    post_reviews,
)

pytestmark = pytest.mark.slow

ANN = User("Ann", Role.REVIEWER)
BO = User("Bo", Role.REVIEWER)
OWNER = User("Olive", Role.OWNER)
COUNT_COLUMNS = "taxon calls rejected confirmed unsure detected"


def ingest_calls(harness, *labels):
    """Store a call with a clip for each label, and return their ids."""
    unit = SimulatedUnit(site="Marsh")
    messages, calls = build_labelled_hour(unit, labels)
    harness.ingest(*messages, *(build_clip_message(unit, call) for call in calls))
    return [call["id"] for call in calls]


def post_review(harness, call_id, taxon, **fields):
    return harness.web.post("/api/reviews", json={"call": call_id, "taxon": taxon, **fields})


def record_verdict(harness, user, call_id, value):
    with harness.engine.begin() as db:
        return record_verdicts(db, {call_id: value}, user, "", time.time())


def undo_batch(harness, user, batch_id):
    with harness.engine.begin() as db:
        undo_verdicts(db, batch_id, user, time.time())


def download_training_set(harness, **filters):
    response = harness.web.get("/api/reviewed.zip", query_string=filters)
    return zipfile.ZipFile(io.BytesIO(response.data))


def test_exports_show_verdicts_beside_detected_taxa(harness):
    call_ids = ingest_calls(harness, "SWTH", "SWTH", "SWTH", "SWTH", "SWTH", "HETH", "high")
    assert harness.get_counts("calls", taxon="SWTH") == ["5"]
    review_start = format_utc(time.time() + 0.002)
    time.sleep(0.01)
    for call_id, taxon in zip(call_ids, ("swth", "Noise", "Veery", "unsure"), strict=False):
        assert post_review(harness, call_id, taxon, note="=faint").status_code == 200
    post_reviews(harness, {call_ids[5]: "low", call_ids[6]: "high"})

    assert harness.get_counts(COUNT_COLUMNS) == [
        "HETH 0 0 0 0 1",
        "SWTH 3 1 1 1 5",
        "VEER 1 0 1 0 0",
        "high 1 0 1 0 1",
        "low 1 0 1 0 0",
    ]
    assert harness.get_cells("detections", "taxon detected_as verdict left_out") == [
        "SWTH SWTH SWTH -",
        "SWTH SWTH noise rejected",
        "VEER SWTH VEER -",
        "SWTH SWTH unsure -",
        "SWTH SWTH - -",
        "low HETH low -",
        "high high call -",
    ]
    assert harness.get_cells("detections", "reviewers review_notes")[0] == "(at the hub) '=faint"
    assert harness.get_cells("digests", "calls taxa", band="low") == ["5 SWTH:3 VEER:1"]
    assert len(harness.get_rows("detections", updated_since=review_start)) == 6
    verdict_rows = harness.get_cells("verdicts", "call site night verdict")
    assert verdict_rows[0] == f"{call_ids[0]} Marsh 2026-09-20 SWTH"


def test_rejects_invalid_request_atomically(harness):
    [call_id] = ingest_calls(harness, "SWTH")
    valid = {"call": call_id, "taxon": "noise"}
    for body, expected_status, expected_text in (
        ({"call": "j1-9", "taxon": "noise"}, 404, "there is no call j1-9"),
        ({"reviews": [valid, {"call": "x", "taxon": "noise"}]}, 404, "there is no call x"),
        ({"reviews": [valid, valid | {"taxon": "VEER"}]}, 400, "two verdicts"),
        ({"reviews": [valid] * 1001}, 400, "at most 1000"),
        (valid | {"taxon": "Verry"}, 400, "did you mean Veery"),
        (valid | {"taxon": "VEER,SWTH"}, 400, "expected one name"),
        (valid | {"taxon": "disputed", "is_new_taxon": True}, 400, "no taxon"),
        (valid | {"note": "x" * 501}, 400, "note"),
        (valid | {"call": "\0"}, 400, "call"),
        (valid | {"taxa": "VEER"}, 400, "did you mean taxon"),
        ({"reviews": [valid | {"taxa": "VEER"}]}, 400, "taxa"),
        ({"call": call_id}, 400, "taxon: is missing"),
        ([valid], 400, "expected a JSON object"),
    ):
        response = harness.web.post("/api/reviews", json=body)
        assert response.status_code == expected_status, response.text
        assert expected_text in response.text
    assert harness.web.post("/api/reviews", data="[" * 100_000).status_code == 400
    assert harness.get_rows("verdicts") == []

    response = post_review(harness, call_id, "Mystery", is_new_taxon=True)
    assert response.json["calls"][0]["taxon"] == "MYSTERY"
    assert harness.get_counts("calls level", taxon="mystery") == ["1 own"]


def test_dispute_remains_until_owner_settles_it(harness):
    call_id, _ = ingest_calls(harness, "SWTH", "SWTH")
    record_verdict(harness, ANN, call_id, "noise")
    record_verdict(harness, BO, call_id, "unsure")
    assert harness.get_counts(COUNT_COLUMNS, taxon="SWTH") == ["SWTH 1 1 0 0 2"]
    record_verdict(harness, BO, call_id, "VEER")
    assert harness.get_counts(COUNT_COLUMNS, taxon="SWTH") == ["SWTH 2 0 0 1 2"]
    for url in ("/review/disputes", "/review?show=disputed"):
        page = harness.web.get(url).text
        assert page.count("data-call=") == 1
        assert "Ann: not a call" in page
        assert "Bo: Veery" in page

    owner_batch_id = record_verdict(harness, OWNER, call_id, "VEER")
    record_verdict(harness, ANN, call_id, "GCTH")
    assert harness.get_counts("calls confirmed", taxon="VEER") == ["1 1"]
    assert "No call is disputed" in harness.web.get("/review/disputes").text

    with pytest.raises(UndoPermissionError):
        undo_batch(harness, ANN, owner_batch_id)
    undo_batch(harness, OWNER, owner_batch_id)
    assert harness.get_cells("detections", "verdict") == ["disputed", "-"]
    assert harness.get_cells("verdicts", "reviewer verdict settles undone_by") == [
        "Ann noise - -",
        "Bo unsure - -",
        "Bo VEER - -",
        "Olive VEER yes Olive",
        "Ann GCTH - -",
    ]


def test_searches_verdicts_by_reviewer_taxon_and_note(harness):
    call_ids = ingest_calls(harness, "SWTH", "SWTH", "SWTH")
    record_verdict(harness, ANN, call_ids[0], "noise")
    post_review(harness, call_ids[1], "VEER", note="<b>100% Burry</b>")
    post_review(harness, call_ids[2], "VEER", note="100 times")

    def search_call_ids(**query):
        page = harness.web.get("/review/verdicts", query_string=query).text
        assert "<b>100" not in page
        return [call_id for call_id in call_ids if f"call={call_id}" in page]

    assert search_call_ids() == call_ids
    assert search_call_ids(reviewer="Ann") == call_ids[:1]
    assert search_call_ids(verdict="veery") == call_ids[1:]
    assert search_call_ids(note="100% b") == [call_ids[1]]
    assert search_call_ids(note="0%") == [call_ids[1]]


def test_undoing_random_verdicts_restores_counts(sqlite_harness):
    rng = np.random.default_rng(0)
    call_ids = ingest_calls(sqlite_harness, "SWTH", "AMRE", "low")
    steps = []
    for _ in range(25):
        user = (ANN, BO, OWNER)[rng.integers(3)]
        value = str(rng.choice(["noise", "unsure", "call", "SWTH", "AMRE", "low"]))
        previous_rows = sqlite_harness.get_counts(COUNT_COLUMNS)
        batch_id = record_verdict(sqlite_harness, user, str(rng.choice(call_ids)), value)
        steps.append((previous_rows, user, batch_id))
        totals = np.array([row.split()[1:] for row in previous_rows], int).sum(axis=0)
        call_count, rejected_count, _, _, detected_count = totals
        assert call_count + rejected_count == detected_count == 3
    for previous_rows, user, batch_id in reversed(steps):
        undo_batch(sqlite_harness, user, batch_id)
        assert sqlite_harness.get_counts(COUNT_COLUMNS) == previous_rows


def test_verdict_does_not_apply_to_adjacent_call(harness):
    unit = SimulatedUnit()
    calls = [build_labelled_call(DARK_S + offset_s, "SWTH") for offset_s in (0, 0.15)]
    messages = unit.build_hour_from_calls(DARK_S, calls)
    first_call, second_call = parse_calls(messages[0])
    harness.ingest(*messages, build_clip_message(unit, second_call))
    post_review(harness, first_call["id"], "noise")
    assert harness.get_cells("detections", "verdict") == ["noise", "-"]
    assert download_training_set(harness).namelist() == []


def test_training_set_has_layout_that_training_reads(harness, tmp_path):
    call_ids = ingest_calls(harness, "ZEEP", "AMRE", "high", "high", "AMRE", "AMRE")
    for call_id, taxon in zip(call_ids, ("BLPW", "AMRE", "high", "noise", "unsure"), strict=False):
        post_review(harness, call_id, taxon)
    ridge_unit = SimulatedUnit("ridge-02", "j2", 43, site="Ridge")
    calls = [build_labelled_call(DARK_S + offset_s, "SWTH") for offset_s in (5, 5.6, 9)]
    messages = ridge_unit.build_hour_from_calls(DARK_S, calls)
    ridge_calls = parse_calls(messages[0])
    harness.ingest(*messages, *(build_clip_message(ridge_unit, call) for call in ridge_calls))
    for call, taxon in zip(ridge_calls, ("noise", "Turdidae", "noise"), strict=True):
        post_review(harness, call["id"], taxon)

    def load_site_clips(site):
        download_training_set(harness, site=site).extractall(tmp_path / site)
        clips = load_user_data([tmp_path / site]).clips
        return sorted((clip.group, clip.is_call, clip.taxon) for clip in clips)

    assert load_site_clips("marsh") == [
        ("marsh-01", False, ""),
        ("marsh-01", True, ""),
        ("marsh-01", True, "AMRE"),
        ("marsh-01", True, "ZEEP/BLPW"),
    ]
    # The first rejected clip is omitted, since it also contains the confirmed thrush.
    assert load_site_clips("ridge") == [("ridge-02", False, ""), ("ridge-02", True, "Turdidae")]


def test_undoes_verdict_of_removed_unit(harness):
    [call_id] = ingest_calls(harness, "SWTH")
    batch_id = post_review(harness, call_id, "noise").json["id"]
    assert harness.run_command("unit", "remove", "marsh-01") == 0
    assert harness.web.post("/api/reviews/undo", json={"id": batch_id}).status_code == 200
    assert harness.run_command("unit", "restore", "marsh-01") == 0
    assert harness.get_counts("calls", taxon="SWTH") == ["1"]
