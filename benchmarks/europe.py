"""Measures BirdNET as a second stage in the Netherlands, beside BirdNET alone on every 3 s.

DIRECTORY has the makers' files, and must also be installed. "names" takes every recording of the
corpus whose species is in range. Its settings were chosen on the train and validation splits.
"""

import argparse
import csv
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import soxr
from common import measure_process, synthesize_night_audio, write_looped_audio

from arud import detect_array
from arud.audio.reader import read_audio
from arud.datasets.corpus import SPLIT_FILE, UNPOOLED_KINDS, load_corpus
from arud.domain.birdnet_labels import parse_birdnet_label
from arud.domain.detections import logit_to_confidence
from arud.domain.locations import Coordinates
from arud.domain.taxonomy import find_taxon
from arud.domain.time import HOUR_S
from arud.models.birdnet.archive import AUDIO_MODEL_NAME
from arud.models.bundle import BundleOptions, load_bundle
from arud.models.runtime import create_interpreter

UTRECHT = Coordinates(52.1, 5.2)
RATE_HZ = 48_000
WINDOW_S = 3
ORDINARY_CALLS_PER_HOUR = 60
ORDINARY_BOUTS_PER_HOUR = 12
CORPUS_DIRECTORY = Path(os.environ["ARUD_DATA"])

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path, metavar="DIRECTORY")
parser.add_argument("--splits", nargs="+", default=["test"])
parser.add_argument("--parts", nargs="+", default=["names", "false-alarms", "cost"])
args = parser.parse_args()
bundle = load_bundle(BundleOptions.from_arguments(None, None, "birdnet", sweep=False), UTRECHT)
original = create_interpreter((args.directory / AUDIO_MODEL_NAME).read_bytes())


def run_original(samples):
    """Return the original model's logits (windows, labels). A last part under 1 s is omitted."""
    size = WINDOW_S * RATE_HZ
    logits = []
    for start in range(0, max(1, len(samples) - RATE_HZ), size):
        window = samples[start : start + size]
        padded = np.pad(window, (0, size - len(window)))[None].astype(np.float32)
        original.set_tensor(original.get_input_details()[0]["index"], padded)
        original.invoke()
        logits.append(original.get_tensor(original.get_output_details()[0]["index"])[0])
    return np.array(logits)


def list_bird_recordings():
    """Yield the path, kind, taxon code and label index of each recording of a local species."""
    card = bundle.second_stage.card
    index_by_code = {}
    for index, label in enumerate(card.labels):
        if bundle.species_ranges.get_score(index, None) >= card.fusion.min_range_score:
            taxon = parse_birdnet_label(label, UTRECHT)
            if taxon:
                index_by_code[taxon.code] = index
    for row in csv.DictReader(SPLIT_FILE.read_text().splitlines()):
        name = Path(row["files"]).stem
        taxon = find_taxon(name.removeprefix("inat-"))
        is_bird = row["files"].startswith(("other-migrants", "daytime-birds"))
        if row["split"] in args.splits and is_bird and taxon and taxon.code in index_by_code:
            yield (
                CORPUS_DIRECTORY / row["files"],
                row["kind"],
                taxon.code,
                index_by_code[taxon.code],
            )


def list_night_recordings():
    for split in args.splits:
        for background in load_corpus(CORPUS_DIRECTORY, split).backgrounds:
            if background.group not in UNPOOLED_KINDS:
                yield background.audio.path


def report_names():
    counts_by_kind = {}
    for path, kind, code, label_index in list_bird_recordings():
        samples = read_audio(path, RATE_HZ)
        confidence = logit_to_confidence(run_original(samples)[:, label_index].max())
        calls = detect_array(samples, RATE_HZ, location=UTRECHT)
        counts = counts_by_kind.setdefault(kind, Counter())
        counts["recordings"] += 1
        counts["alone at 0.5"] += confidence >= 0.5
        counts[f"alone at {bundle.threshold}"] += confidence >= bundle.threshold
        counts["arud"] += any(call.taxon == code for call in calls)
    for kind, counts in counts_by_kind.items():
        print(f"right species, {kind}: {dict(counts)}")


def report_false_alarms():
    duration_s = 0
    call_count = 0
    for path in list_night_recordings():
        samples = read_audio(path, RATE_HZ)
        duration_s += len(samples) / RATE_HZ
        for call in detect_array(samples, RATE_HZ, location=UTRECHT):
            call_count += 1
            print(f"  {path.name} at {call.time_s:.1f} s: {call.rarity or call.english}")
    print(f"{call_count} calls in {duration_s / 60:.0f} minutes of night sound")


def build_ordinary_hour():
    """Return noise with synthetic songbirds' calls, and 6 s of a real wader every 5 minutes."""
    samples = np.tile(synthesize_night_audio(HOUR_S // 6, ORDINARY_CALLS_PER_HOUR), 6)
    paths = sorted(CORPUS_DIRECTORY.glob("other-migrants/inat-eur*.ogg"))
    for index in range(ORDINARY_BOUTS_PER_HOUR):
        bout = 0.2 * read_audio(paths[index % len(paths)], RATE_HZ)[: 6 * RATE_HZ]
        start = index * len(samples) // ORDINARY_BOUTS_PER_HOUR
        samples[start : start + len(bout)] += bout
    return samples


def build_loud_hour():
    parts = [read_audio(path, RATE_HZ // 2) for path in list_night_recordings()]
    return soxr.resample(np.concatenate(parts)[: HOUR_S * RATE_HZ // 2], RATE_HZ // 2, RATE_HZ)


def report_cost():
    detect = [sys.executable, "-m", "arud", "detect", "--jobs", 1, "--location", "52.1,5.2"]
    for name, build_hour in (("ordinary", build_ordinary_hour), ("loud", build_loud_hour)):
        samples = build_hour()
        start_s = time.process_time()
        window_count = len(run_original(samples[: 180 * RATE_HZ]))
        alone_s = (time.process_time() - start_s) * HOUR_S / WINDOW_S / window_count
        with tempfile.TemporaryDirectory() as directory:
            path = write_looped_audio(Path(directory, "hour.wav"), samples, HOUR_S)
            cpu_s, _, peak_mb = measure_process(*detect, path)
        print(
            f"{name} hour: {cpu_s:.1f} CPU s and {peak_mb:.0f} MB; "
            f"{cpu_s / alone_s:.2f} of the {alone_s:.0f} s of BirdNET's inferences alone"
        )


REPORTS = {"names": report_names, "false-alarms": report_false_alarms, "cost": report_cost}
for part in args.parts:
    REPORTS[part]()
