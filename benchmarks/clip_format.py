"""How small clips are, and whether the second stage still gives them the same names.

Usage: clip_format.py SPLIT [HISS_DB...]. Every call that is found in the corpus's Ithaca nights,
and in up to 300 of the split's Old Bird calls, is cut to 2 s and judged with and without encoding.
"""

import io
import os
import sys
import time
from pathlib import Path

import common  # noqa: F401
import numpy as np
import soundfile

from arud.audio import clip_encoding
from arud.audio.reader import read_audio
from arud.datasets.corpus import load_corpus
from arud.datasets.separation import embed_in_noise
from arud.detection.detector import Detector
from arud.models.bundle import BundleOptions, load_bundle
from arud.synthesis.signals import RATE_HZ

corpus, split = Path(os.environ["ARUD_DATA"]), sys.argv[1]
bundle = load_bundle(BundleOptions.from_arguments(None, None, "nighthawk", False), None)
rng = np.random.default_rng(0)


def detect_calls(sound):
    return list(Detector(bundle, RATE_HZ, 0.1).run([sound]))


def predict_centre_label(clip):
    """Return the label of the most confident call at the clip's centre, or None."""
    near = [call for call in detect_calls(clip) if abs(call.time_s - 1) < 0.15]
    return max(near, key=lambda call: call.confidence).label if near else None


def extract_night_clips():
    names = ("unit03-30s.wav", "one-thrush.wav") if split == "test" else ()
    for path in [*corpus.glob("birdvox/has-bird-*"), *(corpus / "birdvox" / n for n in names)]:
        sound = read_audio(path, RATE_HZ)
        for call in detect_calls(sound):
            start = round((call.time_s - 1) * RATE_HZ)
            if call.confidence >= bundle.threshold and 0 <= start <= len(sound) - 2 * RATE_HZ:
                yield sound[start : start + 2 * RATE_HZ]


def extract_old_bird_clips():
    clips = [clip for clip in load_corpus(corpus, split).clips if clip.is_call]
    for index in rng.permutation(len(clips))[:300]:
        yield embed_in_noise(rng, clips[index])[0]


for kind, clips in (
    ("Ithaca nights", extract_night_clips()),
    ("Old Bird", extract_old_bird_clips()),
):
    labelled_clips = [(clip, name) for clip in clips if (name := predict_centre_label(clip))]
    for hiss_db in map(float, sys.argv[2:] or [clip_encoding.QUANTIZATION_MARGIN_DB]):
        clip_encoding.QUANTIZATION_MARGIN_DB, start_s = hiss_db, time.process_time()
        encoded = [clip_encoding.encode_clip(clip, RATE_HZ) for clip, _ in labelled_clips]
        clip_ms = 1000 * (time.process_time() - start_s) / len(labelled_clips)
        names = [
            predict_centre_label(soundfile.read(io.BytesIO(f), dtype="float32")[0]) for f in encoded
        ]
        changes = [
            (old, new) for (_, old), new in zip(labelled_clips, names, strict=True) if old != new
        ]
        unchanged_count = len(labelled_clips) - len(changes)
        sizes_kb = [len(content) / 1000 for content in encoded]
        print(
            f"{kind}, hiss {hiss_db:g} dB under:"
            f" {unchanged_count} of {len(labelled_clips)} keep their names;"
            f" {np.mean(sizes_kb):.1f} kB (up to {max(sizes_kb):.1f}); {clip_ms:.1f} ms;"
            f" changed: {', '.join(f'{old} to {new}' for old, new in changes)}",
            flush=True,
        )
