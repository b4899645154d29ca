"""Nighthawk's own command line, with its defaults. It needs Python 3.10, apart from arud:

python3.10 -m venv nighthawk && nighthawk/bin/pip install nighthawk==0.3.1 'setuptools<80'
"""

import csv
import hashlib
import os
import subprocess
from pathlib import Path

import soundfile

RATE_HZ = 22_050


def run_nighthawk_cli(command, sounds, directory):
    """Return the table rows for each of `sounds`, at `RATE_HZ`, cached in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    tables, new_paths = [], []
    for samples in sounds:
        name = hashlib.sha256(samples.tobytes()).hexdigest()[:16]
        tables.append(directory / f"{name}_detections.csv")
        if len(samples) < RATE_HZ:  # it fails on less than a window
            tables[-1].touch()
        if not tables[-1].exists():
            new_paths.append(directory / f"{name}.wav")
            soundfile.write(new_paths[-1], samples, RATE_HZ, "FLOAT")
    thread_limits = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    if new_paths:
        subprocess.run(
            [command, *new_paths], env=os.environ | thread_limits, check=True, capture_output=True
        )
    for path in new_paths:
        Path(path).unlink(missing_ok=True)
    return [list(csv.DictReader(table.read_text().splitlines())) for table in tables]
