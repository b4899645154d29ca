"""How a model holds up: agreement under changes to the audio, a dense night, synthetic nuisances.

Usage: accuracy.py MODEL SPLIT. The calls are the split's station's. For AUC, recall and false
alarms on real sound, use `arud evaluate --split`.
"""

import io
import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import soundfile
import soxr

from arud.audio.reader import read_audio
from arud.datasets.corpus import load_corpus
from arud.datasets.separation import embed_in_noise, separate_clip
from arud.detection.detector import Detector
from arud.domain.detections import Annotation
from arud.evaluation.metrics import compute_rate_interval, match_detections
from arud.formats.annotations import read_annotations
from arud.models.bundle import Bundle
from arud.models.storage import load_detector_model
from arud.synthesis import distractors
from arud.synthesis.signals import (
    RATE_HZ,
    count_samples,
    crossfade_into,
    db_to_amplitude,
    generate_noise,
)
from arud.synthesis.speech import synthesize_speech
from arud.training.backgrounds import normalize_level

model, corpus = load_detector_model(sys.argv[1]), Path(os.environ["ARUD_DATA"])
calls = [clip for clip in load_corpus(corpus, sys.argv[2]).clips if clip.is_call]
rng = np.random.default_rng(2027)


def detect_times_s(samples, rate_hz=RATE_HZ):
    """Return the time of each call that the model detects."""
    blocks = np.array_split(samples.astype(np.float32), len(samples) // rate_hz + 1)
    return [call.time_s for call in Detector(Bundle(model), rate_hz).run(blocks)]


def match_times(times_s, labels):
    """Match detections to annotations, within 0.25 s."""
    return match_detections(times_s, np.ones(len(times_s)), labels, 0.25)


def apply_mp3_codec(samples):
    """Return `samples` after encoding and decoding as MP3."""
    file = io.BytesIO()
    soundfile.write(file, samples, RATE_HZ, format="MP3")
    file.seek(0)
    return soundfile.read(file)[0]


def report_agreement():
    """Print the F1 between the detections before and after each change to the audio."""
    thrushes = read_audio(corpus / "birdvox/unit03-30s.wav", RATE_HZ)
    labels = read_annotations(corpus / "birdvox/unit03-30s.csv")[""]
    print(
        f"F1 on unit03-30s.wav: {match_times(detect_times_s(thrushes), labels).compute_f1(0):.3f}"
    )
    station = np.concatenate([embed_in_noise(rng, clip)[0] for clip in calls[::2]])
    changes = {
        "+20 dB": lambda samples: detect_times_s(samples * 10),
        "-20 dB, rounded to 16 bits": lambda samples: detect_times_s(
            np.rint(samples * 3276.8) / 32_768
        ),
        "MP3": lambda samples: detect_times_s(apply_mp3_codec(samples)),
        "22.05 kHz": lambda samples: detect_times_s(
            soxr.resample(samples, RATE_HZ, 22_050), 22_050
        ),
        "96 kHz": lambda samples: detect_times_s(soxr.resample(samples, RATE_HZ, 96_000), 96_000),
    }
    baselines = [
        (sound, list(map(Annotation, detect_times_s(sound)))) for sound in (station, thrushes)
    ]
    for name, detect_changed in changes.items():
        scores = [
            match_times(detect_changed(samples), call).compute_f1(0) for samples, call in baselines
        ]
        print("agreement after {}: {:.3f} on the station, {:.3f} on unit03".format(name, *scores))


def measure_recall(spacing_s, lead_in_s):
    """Return the recall of every call, `spacing_s` apart, after `lead_in_s` at the same rate."""
    lead_in_count = round(lead_in_s / spacing_s)
    times_s = 1 + spacing_s * np.arange(lead_in_count + len(calls))
    night = generate_noise(rng, count_samples(times_s[-1] + 2))
    for index, time_s in enumerate(times_s):
        call = separate_clip(calls[index % len(calls)]).whitened
        crossfade_into(night, call.samples, round((time_s - call.centre_s) * RATE_HZ))
    return match_times(
        detect_times_s(night / 300), list(map(Annotation, times_s[lead_in_count:]))
    ).compute_recall(0)


def report_distractor_alarms(track_count=30):
    """Print false alarms on synthetic distractors. Training uses them too, so this is biased."""
    generators = {"speech": lambda rng, count: np.resize(synthesize_speech(rng), count)} | {
        generate.__name__: generate
        for generate in (
            distractors.synthesize_sirens,
            distractors.synthesize_beeps,
            distractors.synthesize_peepers,
        )
    }
    for name, generate in generators.items():
        sounds = (normalize_level(generate(rng, count_samples(10))) for _ in range(track_count))
        scenes = (
            sound * db_to_amplitude(rng.uniform(-5, 30)) + generate_noise(rng, len(sound))
            for sound in sounds
        )
        count, hours = (
            sum(len(detect_times_s(scene / 1000)) for scene in scenes),
            track_count * 10 / 3600,
        )
        interval = "{:.0f} to {:.0f}".format(*compute_rate_interval(count, hours))
        print(f"synthetic {name}: {count} in {60 * hours:.0f} minutes ({interval} an hour)")


report_agreement()
print(f"recall with a call every 10 s: {measure_recall(10, 0):.3f}")
print(f"recall after 30 minutes of a call every second: {measure_recall(1, 1800):.3f}")
report_distractor_alarms()
