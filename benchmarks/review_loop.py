"""Rejects a site's false alarms in the hub, fine-tunes on its download, and detects again.

Usage: review_loop.py [SETTING=VALUE ...], which go to `arud train --set`. It needs YAMNet.
The site is the validation backgrounds at three speeds, in files of 30 s, which hold no flight
calls. Only the first half of each recording is reviewed; the second halves show what carries over.
"""

import io
import os
import sys
import tempfile
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import common
import numpy as np
import soundfile

from arud.audio.reader import read_audio
from arud.datasets.corpus import load_corpus
from arud.datasets.sources import Sources
from arud.datasets.user_data import load_user_data
from arud.evaluation.scoring import create_model_scorer, score_sources
from arud.models.storage import load_detector_model
from arud.synthesis.signals import RATE_HZ
from arud.training.backgrounds import change_speed
from tests.support.hub_harness import HubHarness
from tests.support.recordings import run_detect

MODEL = "default-held-out"  # which has heard none of this audio
corpus = Path(os.environ.pop("ARUD_DATA"))
validation = load_corpus(corpus, "validation")


def write_site_recordings(directory):
    """Write the first and the second half of each background into separate directories."""
    start = datetime(2026, 9, 21, 1, tzinfo=UTC)
    for background in validation.backgrounds:
        for speed in (0.8, 1, 1.25):
            sound = change_speed(read_audio(background.audio.path, RATE_HZ), speed)
            for half, samples in zip(("first", "second"), np.array_split(sound, 2), strict=True):
                (directory / half).mkdir(exist_ok=True)
                for first in range(0, len(samples), 30 * RATE_HZ):
                    start += timedelta(minutes=1)
                    path = directory / half / f"{half}_{start:%Y%m%d_%H%M%S}.wav"
                    soundfile.write(path, samples[first : first + 30 * RATE_HZ], RATE_HZ, "FLOAT")


def detect_and_import(directory, harness, model, tagger):
    """Analyse and import both halves, and return the calls that the hub has for each."""
    for half, latitude in (("first", 42), ("second", 43)):
        site_options = ("--site", half, "--location", f"{latitude},-76", "--zone", "UTC")
        models = ("--model", model, "--second-stage", "none", "--taxa", "none", "--tagger", tagger)
        results = directory / f"{half}-{Path(model).stem}"
        assert run_detect(directory / half, "-o", results, *site_options, *models) == 0
        assert harness.run_command("import", results) == 0
    return [harness.get_rows("detections", site=half) for half in ("first", "second")]


with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    write_site_recordings(directory)
    harness = HubHarness(str(directory / "hub.db"))
    before = detect_and_import(directory, harness, MODEL, str(corpus / "models/yamnet.tflite"))
    reviews = [{"call": call["id"], "taxon": "noise"} for call in before[0]]
    assert harness.web.post("/api/reviews", json={"reviews": reviews}).status_code == 200
    archive = zipfile.ZipFile(io.BytesIO(harness.web.get("/api/reviewed.zip?site=first").data))
    archive.extractall(directory / "reviewed")
    print(f"{len(reviews)} rejected, of which {len(archive.namelist())} had clips", flush=True)

    tuned = directory / "site.tflite"
    settings = [
        argument
        for setting in (f"start_from={MODEL}", *sys.argv[1:])
        for argument in ("--set", setting)
    ]
    command = [
        "train",
        directory / "reviewed",
        "-o",
        tuned,
        "--work",
        directory,
        "--jobs",
        1,
        *settings,
    ]
    cpu_s, _, peak_mb = common.measure_process(sys.executable, "-m", "arud", *command)
    print(f"tuning took {cpu_s:.0f} s of CPU and {peak_mb:.0f} MB", flush=True)
    after = detect_and_import(directory, harness, str(tuned), "none")

    thrushes = load_user_data([corpus / "birdvox/unit03-30s.wav"])
    for stage, model, (first, second) in (("before", MODEL, before), ("after", str(tuned), after)):
        scorer = create_model_scorer(load_detector_model(model))
        recall = score_sources(scorer, Sources(validation.clips)).clip_matches.compute_recall(
            scorer.threshold
        )
        f1 = score_sources(scorer, thrushes, 0.25).recording_matches.compute_f1(scorer.threshold)
        rejected_count = sum(call["verdict"] == "noise" for call in first)
        print(
            f"{stage}: false alarms {len(first)} in the first halves ({rejected_count} rejected),",
            end=" ",
        )
        print(f"{len(second)} in the second; recall {recall:.3f}; F1 on unit03-30s.wav {f1:.3f}")
