"""Model-labels the corpus with Nighthawk. See `peers.py` for NIGHTHAWK_PYTHON.

teacher.py clips NIGHTHAWK_PYTHON names the unsorted calls and marks the calls that it doubts, in
model_labels.csv. teacher.py recordings NIGHTHAWK_PYTHON lists the calls that it hears at the
detector's peaks in recordings outside the test split, in model_calls.csv.
"""

import os
import sys
from pathlib import Path

import numpy as np
from peers import open_nighthawk_worker

from arud import detect_array
from arud.audio.reader import read_audio
from arud.datasets.corpus import (
    DOUBTFUL,
    GROUPS,
    MODEL_CALLS_FILE,
    MODEL_LABELS_FILE,
    SPLITS,
    load_corpus,
)
from arud.datasets.separation import embed_in_noise
from arud.domain.taxonomy import OTHER_LABEL
from arud.synthesis.signals import RATE_HZ, count_samples

SPECIES = {
    **{"amered": "AMRE", "btbwar": "BTBW", "canwar": "CAWA", "camwar": "CMWA"},
    **{"comyel": "COYE", "chswar": "CSWA", "ovenbi1": "OVEN", "savspa": "SAVS"},
}
# Its groups that hold some of those species, and so do not rule them out.
WIDER_GROUPS = {"SBUF", "DESP", "BZWA"}
MIN_TAXON_LOGIT = 0
MIN_CALL_LOGIT = 0.5  # below it, most clips hold only noise where the call should be
CLEAR_CALL_LOGIT = 3  # clear calls get 4 to 10; song and chips mostly get less
MIN_PEAK_CONFIDENCE = 0.1


def select_taxon(logits):
    """Return the corpus's label for Nighthawk's logits, or None if they are inconclusive."""
    confident = {name: logit for name, logit in logits.items() if logit > MIN_TAXON_LOGIT}
    species = max(filter(str.islower, confident), key=confident.get, default=None)
    group = max(filter(str.isupper, confident), key=confident.get, default=None)
    if species in SPECIES:
        return SPECIES[species]
    if group in GROUPS and species != "norwat":  # Old Bird keeps that one apart from its zeeps
        return group
    return OTHER_LABEL if species or (group and group not in WIDER_GROUPS) else None


def select_label(clip, response):
    if np.mean(response["call"]) < MIN_CALL_LOGIT:
        return DOUBTFUL
    return select_taxon(response["names"]) if clip.is_model_labelled else None


def generate_clip_rows(corpus, score_samples):
    yield "file,label"
    for clip in (clip for split in SPLITS for clip in load_corpus(corpus, split).clips):
        if clip.is_call and clip.group != "BirdVox":
            scene, _ = embed_in_noise(np.random.default_rng(0), clip)
            if label := select_label(
                clip, score_samples(scene[count_samples(0.4) : count_samples(1.6) + 10], RATE_HZ)
            ):
                yield f"{clip.group}/{clip.path.name},{label}"


def generate_recording_rows(corpus, score_samples):
    yield "file,time_s,freq_hz"
    sources = load_corpus(corpus, "train") + load_corpus(corpus, "validation")
    paths = [
        *corpus.glob("birdvox/has-bird-*"),
        *(recording.audio.path for recording in sources.backgrounds),
    ]
    for path in sorted(paths):
        samples = read_audio(path, RATE_HZ)
        padded = np.pad(samples, (count_samples(0.5), count_samples(1)), "reflect")
        options = {"model": "default-held-out", "threshold": MIN_PEAK_CONFIDENCE, "taxa": None}
        for peak in detect_array(samples, RATE_HZ, **options):
            window = padded[round(peak.time_s * RATE_HZ) :][:RATE_HZ]
            if score_samples(window, RATE_HZ)["call"][0] >= CLEAR_CALL_LOGIT:
                yield f"{path.relative_to(corpus)},{peak.time_s:.2f},{peak.freq_hz:.0f}"


if __name__ == "__main__":
    jobs = {
        "clips": (generate_clip_rows, MODEL_LABELS_FILE),
        "recordings": (generate_recording_rows, MODEL_CALLS_FILE),
    }
    rows, output_path = jobs[sys.argv[1]]
    with open_nighthawk_worker(sys.argv[2]) as score_samples:
        output_path.write_text(
            "".join(f"{row}\n" for row in rows(Path(os.environ["ARUD_DATA"]), score_samples))
        )
