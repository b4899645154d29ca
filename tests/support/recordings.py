"""Writes WAV files as recorders do, and runs `arud detect` in the test's process."""

import csv
import struct

import numpy as np

from arud.cli.main import main
from arud.synthesis.night import synthesize_night

RATE_HZ = 24_000
AUDIOMOTH_SERIAL = "24F319055FDF2F5B"


def synthesize_samples(seed, duration_s=6):
    """Return 16-bit audio with a call every 3 s."""
    samples = synthesize_night(np.random.default_rng(seed), duration_s, spacing_s=3)[0]
    return np.rint(samples * 32_768).astype("<i2")


def build_riff_chunk(chunk_id, body):
    """Return a RIFF chunk, padded to an even length."""
    return chunk_id + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def build_guano_chunk(**fields):
    """Return a GUANO chunk. An underscore in a field's name becomes a space."""
    lines = "".join(f"{key.replace('_', ' ')}: {value}\n" for key, value in fields.items())
    return build_riff_chunk(b"guan", f"GUANO|Version: 1.0\n{lines}".encode())


def write_wav(path, samples, leading_chunks=b"", trailing_chunks=b""):
    """Write 16-bit mono samples, with extra chunks around the data chunk, and return `path`."""
    format_body = struct.pack("<HHIIHH", 1, 1, RATE_HZ, 2 * RATE_HZ, 2, 16)
    chunks = [
        build_riff_chunk(b"fmt ", format_body),
        leading_chunks,
        build_riff_chunk(b"data", samples.tobytes()),
        trailing_chunks,
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(build_riff_chunk(b"RIFF", b"WAVE" + b"".join(chunks)))
    return path


def write_audiomoth_wav(directory, utc, samples, serial=AUDIOMOTH_SERIAL, stem_suffix=""):
    """Write a file with an AudioMoth's name and header, and return its path."""
    comment = (
        f"Recorded at {utc:%H:%M:%S %d/%m/%Y} (UTC) by AudioMoth {serial} at medium gain while "
        "battery was 4.4V and temperature was 11.0C."
    )
    info = build_riff_chunk(b"ICMT", comment.encode().ljust(384, b"\0"))
    info += build_riff_chunk(b"IART", f"AudioMoth {serial}".encode().ljust(32, b"\0"))
    path = directory / f"{utc:%Y%m%d_%H%M%S}{stem_suffix}.WAV"
    return write_wav(path, samples, build_riff_chunk(b"LIST", b"INFO" + info))


def run_detect(*arguments):
    """Run `arud detect` with one job, and return its exit status."""
    return main(["detect", "--jobs", "1", *map(str, arguments)])


def read_csv_rows(path):
    """Return a CSV file's rows as dictionaries."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
