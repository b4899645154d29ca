"""Each stage beside Nighthawk's own command line, on the same audio and all at their defaults.

Usage: against_nighthawk.py NIGHTHAWK WORK_DIR (see `nighthawk_cli.py`). It gives the test and
validation splits, and the two pooled. No model is scored on audio that it was trained on.
"""

import os
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr
from common import raise_noise_floor
from folds import load_or_train_held_out_taxa
from nighthawk_cli import RATE_HZ, run_nighthawk_cli

from arud.audio.reader import read_audio
from arud.datasets import corpus
from arud.datasets.separation import TEST_SCENE_S, embed_in_noise
from arud.detection.detector import Detector
from arud.domain.taxonomy import OTHER_LABEL, find_taxon, load_taxa
from arud.evaluation.metrics import compute_rate_interval
from arud.evaluation.report import format_report
from arud.evaluation.scoring import CLIP_TOLERANCE_S
from arud.evaluation.taxa import NOT_FOUND, build_taxon_report
from arud.models.bundle import BundleOptions, load_bundle
from arud.synthesis import signals

CORPUS_DIRECTORY, NIGHTHAWK_COMMAND, WORK_DIRECTORY = (
    Path(os.environ["ARUD_DATA"]),
    sys.argv[1],
    Path(sys.argv[2]),
)
SPLITS = ("test", "validation")


def load_bundles(model, taxa_model=None, sweep=False):
    """Yield the name and bundle of each configuration of stages."""
    stages = {"first stage": ("none", False), "both": ("nighthawk", False)}
    stages |= {"sweep": ("nighthawk", True)} if sweep else {}
    for name, arguments in stages.items():
        bundle = load_bundle(BundleOptions.from_arguments(model, "taxa", *arguments), None)
        yield name, replace(bundle, taxa=taxa_model or bundle.taxa)


def detect_calls(bundle, samples, rate_hz=RATE_HZ):
    return list(Detector(bundle, rate_hz).run([samples]))


def run_nighthawk(sounds):
    return run_nighthawk_cli(NIGHTHAWK_COMMAND, sounds, WORK_DIRECTORY / "nighthawk")


def report_false_alarms():
    """Print the false alarms of each detector, by type of background."""
    minutes, counts = Counter(), defaultdict(Counter)
    for split in SPLITS:
        backgrounds = corpus.load_corpus(CORPUS_DIRECTORY, split).backgrounds
        sounds = [read_audio(recording.audio.path, RATE_HZ) for recording in backgrounds]
        # The shipped model has heard the validation split.
        model = "default" if split == "test" else "default-held-out"
        detections = {
            name: [detect_calls(bundle, samples) for samples in sounds]
            for name, bundle in load_bundles(model)
        }
        detections["Nighthawk"] = run_nighthawk(sounds)
        for index, recording in enumerate(backgrounds):
            kind = recording.group if recording.group in corpus.UNPOOLED_KINDS else "night"
            for row in (f"{kind}, {split}", f"{kind}, pooled"):
                minutes[row] += len(sounds[index]) / RATE_HZ / 60
                counts[row].update({name: len(lists[index]) for name, lists in detections.items()})
    for row in sorted(minutes):
        print(f"false alarms in {minutes[row]:.1f} minutes of {row}:")
        hours = minutes[row] / 60
        for name, count in counts[row].items():
            low, high = compute_rate_interval(count, hours)
            print(f"  {name}: {count}, or {count / hours:.1f} an hour ({low:.1f} to {high:.1f})")


def build_station_scenes(split):
    """Return the split's clips, and a scene for each, followed by noisier scenes of the calls."""
    clips = corpus.load_corpus(CORPUS_DIRECTORY, split).clips
    scenes = [embed_in_noise(np.random.default_rng(n), clip)[0] for n, clip in enumerate(clips)]
    rng = np.random.default_rng(0)
    noisy = [
        raise_noise_floor(rng, samples, 9)
        for samples, clip in zip(scenes, clips, strict=True)
        if clip.is_call
    ]
    return clips, scenes + noisy


def predict_nighthawk_labels(scenes):
    """Return a label for each scene. Nighthawk is stateless, so the scenes form one file."""
    normalized = [samples / np.quantile(np.abs(samples), 0.5) / 1000 for samples in scenes]
    joined = soxr.resample(np.concatenate(normalized).astype(np.float32), signals.RATE_HZ, RATE_HZ)
    names = [NOT_FOUND] * len(scenes)
    for row in sorted(run_nighthawk([joined])[0], key=_get_specificity):
        first, last = (float(row[key]) / TEST_SCENE_S - 0.5 for key in ("start_sec", "end_sec"))
        for index in range(int(np.ceil(first)), int(np.floor(last)) + 1):
            names[index] = find_taxon(row["predicted_category"]).code
    return names


def _get_specificity(row):
    return len(find_taxon(row["predicted_category"]).lineage), float(row["prob"])


def predict_arud_labels(bundle, scenes):
    """Yield the label of the best call at each scene's centre."""
    for scene in scenes:
        calls = detect_calls(bundle, scene, signals.RATE_HZ)
        near = [call for call in calls if abs(call.time_s - TEST_SCENE_S / 2) <= CLIP_TOLERANCE_S]
        yield max(near, key=lambda call: call.logit).label if near else NOT_FOUND


def report_stations():
    """Print each detector's recall and naming accuracy, by station and pooled."""
    pooled = defaultdict(lambda: ([], []))
    for split in SPLITS:
        clips, scenes = build_station_scenes(split)
        taxa_model = load_or_train_held_out_taxa(clips[0].group, CORPUS_DIRECTORY, WORK_DIRECTORY)
        labels_by_detector = {
            n: list(predict_arud_labels(b, scenes))
            for n, b in load_bundles("default-held-out", taxa_model)
        }
        labels_by_detector["Nighthawk"] = predict_nighthawk_labels(scenes)
        for name, names in labels_by_detector.items():
            clean, noisy = list(zip(clips, names, strict=False)), names[len(clips) :]
            print_station_report(f"{name}, at {clips[0].group}", clean, noisy)
            pooled[name][0].extend(clean)
            pooled[name][1].extend(noisy)
    for name, (clean, noisy) in pooled.items():
        print_station_report(f"{name}, pooled", clean, noisy)


def print_station_report(title, clean, noisy):
    def format_recall(names):
        return f"{sum(name != NOT_FOUND for name in names)} of {len(names)}"

    calls, triggers = ([n for clip, n in clean if clip.is_call == kind] for kind in (True, False))
    print(
        f"{title}: found {format_recall(calls)} calls, "
        f"and {format_recall(noisy)} with 9 dB more noise; "
        f"passed {format_recall(triggers)} false triggers"
    )
    labelled_pairs = [
        (c.taxon, n)
        for c, n in clean
        if c.taxon not in ("", OTHER_LABEL) and not c.is_model_labelled
    ]
    species = {code for code, taxon in load_taxa().items() if taxon.level == "species"}
    rows = {"eight species": corpus.SPECIES, "other species": tuple(species - {*corpus.SPECIES})}
    rows |= {"all species": tuple(species), "groups": corpus.GROUPS}
    print(
        format_report({"names": build_taxon_report(labelled_pairs, rows)}), end="\n\n", flush=True
    )


def report_agreement():
    """Print how many of Nighthawk's detections arud reports. Neither is ground truth."""
    night = ["unit03-30s.wav", *(f"has-bird-{n}.flac" for n in range(1, 7))]
    paths = [
        path for split in SPLITS for path in corpus.list_other_migrants(CORPUS_DIRECTORY, split)
    ]
    paths += [CORPUS_DIRECTORY / "birdvox" / name for name in night]
    sounds = [read_audio(path, RATE_HZ) for path in paths]
    tables = run_nighthawk(sounds)
    print("Nighthawk's own detections that arud also reports:")
    for name, bundle in load_bundles("default", sweep=True):
        reported = {}
        for samples, rows in zip(sounds, tables, strict=True):
            times_s = [call.time_s for call in detect_calls(bundle, samples)] if rows else []
            for row in rows:
                is_found = any(
                    float(row["start_sec"]) <= t <= float(row["end_sec"]) for t in times_s
                )
                reported.setdefault(row["order"], []).append(is_found)
        print(
            f"  {name}:",
            ", ".join(f"{o} {sum(r)} of {len(r)}" for o, r in sorted(reported.items())),
        )


report_false_alarms()
report_stations()
report_agreement()
