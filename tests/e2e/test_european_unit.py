"""Waders that are played to a unit in the Netherlands reach MQTT, Review and the eBird file."""

import csv
import html
import json
import time
from datetime import UTC, datetime
from urllib.request import Request, urlopen

import numpy as np
import soundfile

from arud.audio.reader import read_audio
from arud.synthesis.signals import RATE_HZ
from tests.support.scenes import UTRECHT
from tests.support.services import wait_until

NIGHT_START = datetime(2025, 9, 20, 23, 10, tzinfo=UTC)
SHIFTED_CLOCK_MODULE = """
import time
real_time = time.time
time.time = lambda: real_time() + {shift_s}
"""
EXCERPTS = [("eurasian-curlew", 5, 4), ("pied-avocet", 0, 4), ("killdeer", 0, 3)]
ENGLISH_BY_CODE = {"Numenius_arquata": "Eurasian Curlew", "Recurvirostra_avosetta": "Pied Avocet"}


def write_wader_audio(corpus_directory, path):
    """Write `EXCERPTS` (name, start_s, duration_s) in faint noise, with pauses between them."""
    pause = np.zeros(3 * RATE_HZ, np.float32)
    parts = [pause]
    for name, start_s, duration_s in EXCERPTS:
        source_path = corpus_directory / f"other-migrants/inat-{name}.ogg"
        parts += [0.5 * read_audio(source_path, RATE_HZ, start_s, duration_s), pause]
    samples = np.concatenate(parts)
    soundfile.write(path, samples + np.random.default_rng(0).normal(0, 1e-3, len(samples)), RATE_HZ)
    return path


def build_night_environment(environment, directory):
    """Return `environment` with a clock that is at `NIGHT_START` now, as eBird needs darkness."""
    shift_s = NIGHT_START.timestamp() - time.time()
    (directory / "sitecustomize.py").write_text(SHIFTED_CLOCK_MODULE.format(shift_s=shift_s))
    python_path = filter(None, [str(directory), environment.get("PYTHONPATH")])
    return environment | {"PYTHONPATH": ":".join(python_path)}


def confirm_call(hub, call):
    body = json.dumps({"call": call["id"], "taxon": call["taxon"]}).encode()
    request = Request(f"{hub.address}/api/reviews", body, {"Content-Type": "application/json"})
    urlopen(request, timeout=60).close()


def test_waders_reach_subscriber_review_and_ebird(
    data, birdnet, nighthawk, pulse, mosquitto, subscriber, create_hub, unit, tmp_path, monkeypatch
):
    unit.configure(
        audio={"device": "fakemic"},
        mqtt={"url": mosquitto.url},
        schedule="always",
        location=UTRECHT._asdict(),
        site="Polder",
    )
    environment = build_night_environment(pulse.start().env, tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("ARUD_BIRDNET", "/nonexistent/birdnet.tflite")  # the hub needs no models
        hub = create_hub("--broker", mosquitto.url).start()
    hub.process.stdout.readline()

    unit.start(env=environment)
    unit.wait_for_health("dead signal")
    pulse.play(write_wader_audio(data, tmp_path / "waders.wav")).wait()
    unit.stop()
    subscriber.wait_until_offline()

    calls = subscriber.get_calls()
    call_by_taxon = {call["taxon"]: call for call in calls}
    assert set(call_by_taxon) == {*ENGLISH_BY_CODE, "Charadriidae"}
    assert call_by_taxon["Charadriidae"]["rarity"] == "KILL"

    wait_until(lambda: len(hub.get_rows("/api/detections.csv")) == len(calls))
    wait_until(lambda: hub.get_rows("/api/digests.csv"))
    query = "site=Polder&night=2025-09-20"
    review_page = html.unescape(hub.get(f"/review?{query}"))
    assert all(english in review_page for english in ENGLISH_BY_CODE.values())
    assert "It sounds like Killdeer" in review_page

    for code in ENGLISH_BY_CODE:
        confirm_call(hub, call_by_taxon[code])
    ebird_rows = list(csv.reader(hub.get(f"/api/ebird.csv?{query}").splitlines()))
    assert {row[0] for row in ebird_rows} == set(ENGLISH_BY_CODE.values())
