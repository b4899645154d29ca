"""Naming any bird on the hub: in verdicts, filters, the watch list, eBird's file and pages."""

import csv
import json
import time
from dataclasses import replace

import pytest

from arud.domain.taxonomy import reset_taxa
from arud.domain.time import HOUR_S
from arud.errors import ArudError
from arud.hub.config import CountSettings, load_hub_config
from arud.hub.counts.queries import SiteNight, load_night_summaries
from arud.hub.counts.rules import CountRules
from arud.hub.db.sites import read_active_sites
from arud.hub.db.tables import verdicts
from arud.hub.notifications.watch_list import WatchListMonitor
from arud.models.birdnet.labels import get_labels_directory
from tests.support.hub_harness import DARK_S, SimulatedUnit
from tests.support.review_data import build_labelled_hour, post_reviews

pytestmark = pytest.mark.usefixtures("isolated_taxa")

DUTCH_POSITION = {"latitude": 52.1, "longitude": 5.2}
DARK_EVERYWHERE_S = DARK_S - HOUR_S  # 22:00 in New York, and 04:00 in the Netherlands


def ingest_calls(harness, call_labels, **unit_fields):
    """Store an hour of calls at the site "Marsh", and return their ids."""
    unit = SimulatedUnit(site_name="Marsh", **unit_fields)
    messages, calls = build_labelled_hour(unit, call_labels, hour_s=DARK_EVERYWHERE_S)
    harness.ingest(*messages)
    return [call["id"] for call in calls]


def rename_calls(harness, names, **unit_fields):
    call_ids = ingest_calls(harness, ["low"] * len(names), **unit_fields)
    post_reviews(harness, dict(zip(call_ids, names, strict=True)))


def get_ebird_names(harness):
    text = harness.web.get("/api/ebird.csv?site=Marsh&night=2026-09-20").text
    return {row[0] for row in csv.reader(text.splitlines())}


@pytest.fixture
def birdnet_labels(tmp_path, monkeypatch):
    """Install BirdNET's labels for three birds and a frog, in English and Dutch."""
    network_path = tmp_path / "birdnet.tflite"
    monkeypatch.setenv("ARUD_BIRDNET", str(network_path))
    directory = get_labels_directory(network_path)
    directory.mkdir()
    rows = [
        ("Turdus iliacus", "Redwing", "Koperwiek"),
        ("Numenius phaeopus", "Whimbrel", "Regenwulp"),
        ("Vanellus miles", "Masked Lapwing", "Maskerkievit"),
        ("Pseudacris crucifer", "Spring Peeper", "Spring Peeper"),
    ]
    for language, index in (("en_us", 1), ("nl", 2)):
        lines = [f"{row[0]}_{row[index]}\n" for row in rows]
        (directory / f"{language}.txt").write_text("".join(lines))


@pytest.mark.slow
def test_checklist_has_ebirds_name_for_every_level(harness):
    ebird_names = {
        "redwing": "Redwing",
        "Turdus philomelos": "Song Thrush",
        "SORA": "Sora",
        "Yellow Warbler": "Northern Yellow Warbler",
        "Whimbrel": "Hudsonian Whimbrel",
        "Willet": "Saltmarsh/Prairie Willet",
        "Yellow-crowned Night-Heron": "Yellow-crowned Night Heron",
        "GCBI": "Gray-cheeked/Bicknell's Thrush",
        "THSH": "thrush sp.",
        "Ardeidae": "heron sp.",
        "Charadriiformes": "shorebird sp.",
        "Cardinalidae": "passerine sp.",
        "Rallidae": "bird sp.",
    }
    rename_calls(harness, list(ebird_names))
    assert get_ebird_names(harness) == set(ebird_names.values())
    assert harness.get_counts("english calls", taxon="song-thrush") == ["Song Thrush 1"]


@pytest.mark.slow
def test_former_name_gives_the_local_species_or_an_error(harness):
    rename_calls(harness, ["Whimbrel"], **DUTCH_POSITION)
    assert harness.get_counts("english", taxon="Whimbrel") == ["Eurasian Whimbrel"]

    [call_id] = ingest_calls(harness, ["low"], unit="ny-01", site="NY")
    response = harness.web.post("/api/reviews", json={"call": call_id, "taxon": "Whimbrel"})
    assert response.status_code == 400
    assert "Hudsonian Whimbrel or Eurasian Whimbrel" in response.text


@pytest.mark.slow
def test_stored_free_text_counts_as_its_species(harness):
    call_ids = ingest_calls(harness, ["low", "low", "SONG_THRUSH"])
    post_reviews(harness, {call_ids[0]: "SWTH", call_ids[1]: "Song Thrush"})
    with harness.engine.begin() as db:
        db.execute(verdicts.update().filter_by(verdict="SWTH").values(verdict="SONG_THRUSH"))
    assert "Turdus_philomelos 3 2" in harness.get_counts("taxon calls confirmed")
    assert harness.get_counts("calls", taxon="SONG_THRUSH") == ["3"]
    assert get_ebird_names(harness) == {"Song Thrush"}


@pytest.mark.slow
def test_units_names_serve_a_hub_without_birdnet(harness):
    unit = SimulatedUnit(site_name="Marsh")
    (message, *others), [call] = build_labelled_hour(unit, ["Vanellus_miles"], DARK_EVERYWHERE_S)
    payload = json.loads(message.payload) | {"names": {"Vanellus_miles": "Masked Lapwing"}}
    harness.ingest(replace(message, payload=json.dumps(payload).encode()), *others)

    reset_taxa()  # as in another process
    names = harness.get_counts("english scientific", taxon="plover sp.")
    assert "Masked Lapwing Vanellus miles" in names
    post_reviews(harness, {call["id"]: "masked lapwing"})
    assert get_ebird_names(harness) == {"Masked Lapwing"}


@pytest.mark.slow
@pytest.mark.usefixtures("birdnet_labels")
def test_language_translates_pages_but_not_ebirds_file(harness):
    load_hub_config(None, {"taxonomy": {"language": "NL"}})
    rename_calls(harness, ["Koperwiek", "Masked Lapwing", "WHIM", "Eurasian Whimbrel"])
    names = {"Koperwiek", "Maskerkievit", "Hudsonian Whimbrel", "Regenwulp"}
    assert set(harness.get_counts("english")) > names
    assert "Koperwiek" in harness.web.get("/review").text
    assert {"Redwing", "Masked Lapwing"} < get_ebird_names(harness)
    assert "no taxon called" in harness.get_error_text("counts", taxon="Spring Peeper")


@pytest.mark.usefixtures("birdnet_labels")
def test_unknown_language_is_refused():
    with pytest.raises(ArudError, match="no names in xx; it has en_us, nl"):
        load_hub_config(None, {"taxonomy": {"language": "xx"}})


def test_ebird_file_serves_the_watch_list_and_invalidates_summaries(tmp_path):
    rows = "species_code,primary_com_name,sci_name\nlimpki,Limpkin,Aramus guarauna\n"
    (tmp_path / "ebird.csv").write_text(rows)
    (tmp_path / "hub.yaml").write_text(
        "taxonomy: {ebird_file: ebird.csv}\nnotifications: {watch: [limpkin, Whimbrel]}\n"
    )
    summary_key = CountSettings().summary_key
    config = load_hub_config(tmp_path / "hub.yaml", {})
    assert config.notifications.watch == ["Aramus_guarauna", "WHIM", "Numenius_phaeopus"]
    assert config.counts.summary_key != summary_key


@pytest.mark.slow
def test_rarity_leads_review_and_reaches_the_watch_list(harness):
    unit = SimulatedUnit(site_name="Marsh")
    (message, *others), calls = build_labelled_hour(unit, ["DICK", *["Scolopacidae"] * 20])
    payload = json.loads(message.payload)
    payload["detections"][-1] |= {"rarity": "Tringa_totanus", "confidence": 0.6}
    harness.ingest(replace(message, payload=json.dumps(payload).encode()), *others)

    first_card = harness.web.get("/review").text.split('<li class="clip"')[1]
    assert calls[-1]["id"] in first_card
    assert "It sounds like Common Redshank" in first_card
    assert 'data-action="renameToClickedTaxon" data-taxon="Tringa_totanus"' in first_card
    assert harness.get_cells("detections", "rarity")[-1] == "Tringa_totanus"

    monitor = WatchListMonitor(["Tringa_totanus"], "https://hub.example.org")
    rules = CountRules(CountSettings())
    with harness.engine.connect() as db:
        [site] = read_active_sites(db)
        night = site.get_night(DARK_S)
        summary = load_night_summaries(db, site, [night], rules)[night]
        tonight = [SiteNight(site, night, summary, is_current=True)]
        [notification] = monitor.check_sites(db, tonight, rules, set(), time.time() + HOUR_S)
    assert notification.title == "Common Redshank at Marsh"
    assert "1 call so far (unchecked, and out of range)" in notification.text
