"""How often the privacy screen misses a voice, and how often it drops a clip that has none.

Usage: speech_screen.py SPLIT SPEECH... Each trial is 6 s of the corpus's backgrounds at a field
recorder's level, with 1.5 s of speech in its middle 2 s, which is the clip. Speech comes from the
files or folders given, or from espeak-ng. Its level is against the background's, over 100 Hz.
"""

import os
import sys
from pathlib import Path

import common  # noqa: F401
import numpy as np

from arud.audio.discovery import find_audio_files
from arud.audio.reader import read_audio
from arud.audio.ring_buffer import RingBuffer
from arud.datasets.corpus import load_corpus
from arud.synthesis.signals import (
    RATE_HZ,
    add_reverberation,
    count_samples,
    db_to_amplitude,
    generate_noise,
    mix_into,
)
from arud.synthesis.speech import synthesize_speech
from arud.tagging.models import load_tagger
from arud.tagging.speech_screen import SpeechScreen
from arud.tagging.tagger import normalize_audio

TRIAL_COUNT = 200
LEVELS_DB = (20, 10, 5, 0, -5, -10)

corpus, rng = Path(os.environ["ARUD_DATA"]), np.random.default_rng(0)
tagger = load_tagger(corpus / "models/yamnet.tflite")
recordings = [
    recording
    for recording in load_corpus(corpus, sys.argv[1]).backgrounds
    if recording.group != "people"
]
voices = [read_audio(path, RATE_HZ) for path in find_audio_files(map(Path, sys.argv[2:]))]
voices = voices or [synthesize_speech(rng) for _ in range(40)]


def normalize_speech_level(sound):
    return sound * normalize_audio(sound, RATE_HZ).std() / sound.std() * db_to_amplitude(30)


def draw_excerpt(sound, duration_s):
    return np.resize(np.roll(sound, rng.integers(len(sound))), count_samples(duration_s))


def run_trial(level_db):
    """Return 1 if the screen drops a clip with speech at `level_db`, or with none for None."""
    background = read_audio(recordings[rng.integers(len(recordings))].audio.path, RATE_HZ)
    scene = normalize_speech_level(
        draw_excerpt(background, 6) + 1e-4 * generate_noise(rng, count_samples(6))
    )
    scene = normalize_speech_level(
        scene + db_to_amplitude(-15) * generate_noise(rng, len(scene))
    )  # the recorder's own hiss
    if level_db is not None:
        voice = add_reverberation(
            rng, draw_excerpt(voices[rng.integers(len(voices))], 1.5), 0.3, -12
        )
        mix_into(
            scene,
            normalize_speech_level(voice) * db_to_amplitude(level_db),
            count_samples(rng.uniform(2, 2.5)),
        )
    return count_dropped_clips(scene * db_to_amplitude(rng.uniform(-65, -45)), [2])


def count_dropped_clips(sound, starts_s):
    """Return how many of the clips that begin at `starts_s` the screen drops."""
    buffer = RingBuffer(len(sound))
    buffer.write(sound)
    screen = SpeechScreen(tagger, buffer, RATE_HZ)
    return sum(
        screen.has_speech(count_samples(start_s), count_samples(start_s + 2))
        for start_s in starts_s
    )


def summarize_thrush_clips(names):
    """Return how many clips are dropped, with one clip for each second of the files."""
    sounds = [read_audio(path, RATE_HZ) for name in names for path in corpus.glob(name)]
    starts_s = [range(len(sound) // RATE_HZ - 1) for sound in sounds]
    dropped_count = sum(map(count_dropped_clips, sounds, starts_s, strict=True))
    return f"{dropped_count} of {sum(map(len, starts_s))} dropped"


if __name__ == "__main__":
    for level_db in LEVELS_DB:
        missed_count = TRIAL_COUNT - sum(run_trial(level_db) for _ in range(TRIAL_COUNT))
        print(f"speech at {level_db:+} dB: {missed_count} of {TRIAL_COUNT} missed", flush=True)
    print(f"no speech: {sum(run_trial(None) for _ in range(TRIAL_COUNT))} of {TRIAL_COUNT} dropped")
    print(f"Ithaca nights, designed on: {summarize_thrush_clips(['birdvox/has-bird-*'])}")
    if sys.argv[1] == "test":
        print(f"unit03-30s.wav: {summarize_thrush_clips(['birdvox/unit03-30s.wav'])}")
        print(f"one-thrush.wav: {summarize_thrush_clips(['birdvox/one-thrush.wav'])}")
