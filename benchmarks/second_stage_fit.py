"""Fits the fusion of the two stages on the validation split, and prints its operating points.

Usage: second_stage_fit.py [MODEL]. The weights go in arud/models/nighthawk/fusion.json. Confidence
is the chance of a call on a night as busy as `CALLS_PER_HOUR`, amid the split's night sound.
"""

import os
import sys
from pathlib import Path

import numpy as np
import scipy.optimize
import soxr
from common import raise_noise_floor

from arud.audio.reader import read_audio
from arud.datasets.corpus import DAYTIME, load_corpus
from arud.datasets.separation import embed_in_noise
from arud.detection.detector import Detector
from arud.detection.nighthawk import NighthawkStage, get_fusion_inputs
from arud.domain.detections import logit_to_confidence
from arud.evaluation.scoring import CLIP_TOLERANCE_S
from arud.models.bundle import BundleOptions, load_bundle
from arud.synthesis.signals import RATE_HZ
from arud.training.detector import CALLS_PER_HOUR

SPEEDS = (0.85, 1, 1.18)  # of the night sound, of which there is little
DAYTIME_WEIGHT = 0.1  # of its hours against the night's: about twilight's share of a night


def collect_fusion_inputs(bundle, sounds):
    """Return, for each sound, a row for each candidate: its time, and the inputs of `Fusion`."""
    inputs_by_logit, fuse_logits = {}, NighthawkStage.fuse_logits

    def record_inputs(stage, candidate, prediction):
        logit = fuse_logits(stage, candidate, prediction)
        inputs_by_logit[logit] = get_fusion_inputs(candidate.confidence, prediction)[:4]
        return logit

    NighthawkStage.fuse_logits = record_inputs
    logits = [
        [
            (c.time_s, *inputs_by_logit[c.logit])
            for c in Detector(bundle, RATE_HZ, 0).run([samples])
            if c.stages == 2
        ]
        for samples in sounds
    ]
    NighthawkStage.fuse_logits = fuse_logits
    return [np.reshape(rows, (-1, 5)) for rows in logits]


def select_event_candidates(tables):
    """Return the best candidate at each clip's event, or a row that no threshold accepts."""
    near = (rows[np.abs(rows[:, 0] - 1) <= CLIP_TOLERANCE_S, 1:] for rows in tables)
    return np.array([max(rows, key=lambda row: row[:3].sum(), default=[-99] * 4) for rows in near])


def collect_data(model):
    """Return the logits of each type of sound, and the hours of night and of day."""
    bundle = load_bundle(BundleOptions.from_arguments(model, "none", "nighthawk", False), None)
    sources = load_corpus(Path(os.environ["ARUD_DATA"]), "validation")
    rng, clips = np.random.default_rng(0), {True: [], False: []}
    for index, clip in enumerate(sources.clips):
        clips[clip.is_call].append(embed_in_noise(np.random.default_rng(index), clip)[0])
    noisy = [raise_noise_floor(rng, scene, 9) for scene in clips[True]]
    kinds = {"calls": clips[True], "noisy calls": noisy, "false triggers": clips[False]}
    logits = {
        kind: select_event_candidates(collect_fusion_inputs(bundle, scenes))
        for kind, scenes in kinds.items()
    }
    hours = {}
    for kind, speeds in (("night", SPEEDS), ("day", [1])):
        recordings = [b for b in sources.backgrounds if (b.group == DAYTIME) == (kind == "day")]
        sounds = [read_audio(recording.audio.path, RATE_HZ) for recording in recordings]
        sounds = [
            soxr.resample(samples, RATE_HZ * speed, RATE_HZ)
            for samples in sounds
            for speed in speeds
        ]
        logits[kind] = np.concatenate(collect_fusion_inputs(bundle, sounds))[:, 1:]
        hours[kind] = sum(map(len, sounds)) / RATE_HZ / 3600
    return logits, hours


def compute_songbird_logits(weights, rows):
    return rows[:, :3] @ weights[:3] + weights[3]


def fit_weights(logits, hours):
    calls = np.concatenate([logits["calls"], logits["noisy calls"]])
    classes = [
        (calls[calls[:, 0] > -99], -1, CALLS_PER_HOUR / len(calls)),
        (logits["night"], 1, 1 / hours["night"]),
        (logits["day"], 1, DAYTIME_WEIGHT / hours["day"]),
    ]

    def compute_cross_entropy(weights):
        return sum(
            weight * np.logaddexp(0, sign * compute_songbird_logits(weights, rows)).sum()
            for rows, sign, weight in classes
        )

    return scipy.optimize.minimize(compute_cross_entropy, [0.5, 0.5, 0.5, 0]).x.round(2)


def print_operating_points(logits, hours, weights):
    print("first_weight {}, order_weight {}, family_weight {}, offset {}".format(*weights))
    for logit in np.arange(-2, 3.5, 0.5):
        passed = {
            k: int(np.sum(compute_songbird_logits(weights, r) >= logit)) for k, r in logits.items()
        }
        cells = [
            f"{kind} {count / hours[kind]:.1f}/h"
            if kind in hours
            else f"{kind} {count / len(logits[kind]):.3f}"
            for kind, count in passed.items()
        ]
        print(f"threshold {logit_to_confidence(logit):.2f}: {', '.join(cells)}")
    for kind in hours:
        others = np.sort(logits[kind][:, 3])[::-1][:12].round(1)
        print(
            f"{kind}: {len(logits[kind]) / hours[kind]:.0f} windows/h; other orders reach {others}"
        )


if __name__ == "__main__":
    logits, hours = collect_data(sys.argv[1] if sys.argv[1:] else "default-held-out")
    print_operating_points(logits, hours, fit_weights(logits, hours))
