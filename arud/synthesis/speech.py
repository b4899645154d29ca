"""Synthetic speech, from espeak-ng."""

import io
import subprocess

import numpy as np
import soundfile
import soxr
from numpy.random import Generator

from arud.arrays import Samples
from arud.errors import ArudError
from arud.synthesis.signals import RATE_HZ

_WORDS = (
    "she says the marsh is still this season; so please check six switches, then walk south "
    "across the field? we heard geese over the ridge at night! it was easy to see those trees"
)
_LANGUAGES = ["en-us", "en-gb", "es", "de", "fr", "pl", "it"]
_VOICES = ["m1", "m3", "m7", "f1", "f2", "f3", "f4", "f5", "whisper", "klatt"]


def synthesize_speech(rng: Generator, word_count: int = 25) -> Samples:
    """Return random words in a random language and voice, at `RATE_HZ`."""
    voice = f"{rng.choice(_LANGUAGES)}+{rng.choice(_VOICES)}"
    options = ["-v", voice, "-p", str(rng.integers(20, 99)), "-s", str(rng.integers(120, 200))]
    text = " ".join(rng.choice(_WORDS.split(), word_count))
    try:
        process = subprocess.run(
            ["espeak-ng", "--stdout", *options, text], capture_output=True, check=True
        )
    except FileNotFoundError:
        raise ArudError("synthetic speech needs espeak-ng: apt install espeak-ng") from None
    samples, rate_hz = soundfile.read(io.BytesIO(process.stdout), dtype="float32")
    return np.asarray(soxr.resample(samples, rate_hz, RATE_HZ), np.float32)
