"""Nighthawk's own network, for `teacher.py`. It needs Python 3.10 and is no dependency of arud's:

python3.10 -m venv nighthawk && nighthawk/bin/pip install nighthawk==0.3.1 'setuptools<80'
"""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soxr


@contextmanager
def open_nighthawk_worker(python):
    """Yield a function that returns the response of `nighthawk_worker.py` for some samples."""
    command = [python, Path(__file__).with_name("nighthawk_worker.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(command, text=True, **pipes) as worker,
        tempfile.TemporaryDirectory() as directory,
    ):

        def score_samples(samples, rate_hz):
            np.save(Path(directory, "in.npy"), soxr.resample(samples, rate_hz, 22_050))
            print(Path(directory, "in.npy"), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        yield score_samples
