"""Shared code of the benchmarks: test audio, and the measurement of a process."""

import os
import subprocess
import sys
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1]))  # for tests.support

import numpy as np
import soundfile
import soxr

from arud.synthesis.night import synthesize_night
from arud.synthesis.signals import RATE_HZ


def synthesize_night_audio(duration_s, calls_per_hour=600, rate_hz=48_000, seed=100):
    """Return a synthetic night at `rate_hz`."""
    samples, _ = synthesize_night(np.random.default_rng(seed), duration_s, 3600 / calls_per_hour)
    return soxr.resample(samples, RATE_HZ, rate_hz)


def raise_noise_floor(rng, scene, rise_db):
    """Return `scene` with noise of its own spectrum, which raises the floor by `rise_db`."""
    frames = scene[: len(scene) // 256 * 256].reshape(-1, 256) * np.hanning(256)
    floor = np.quantile(np.abs(np.fft.rfft(frames)) ** 2, 0.3, axis=0) / -np.log(0.7) / 96
    white = np.fft.rfft(rng.normal(size=len(scene)))
    colour = np.sqrt(np.interp(np.linspace(0, 128, len(white)), np.arange(129), floor))
    added_noise = np.fft.irfft(white * colour, len(scene)) * np.sqrt(10 ** (rise_db / 10) - 1)
    return (scene + added_noise).astype(np.float32)


def write_looped_audio(path, samples, duration_s, rate_hz=48_000):
    """Write `samples` repeatedly to a 16-bit file of `duration_s`, and return `path`."""
    pcm = (samples.clip(-1, 1) * 32_767).astype(np.int16)
    with soundfile.SoundFile(path, "w", rate_hz, 1, "PCM_16") as file:
        while (remaining_count := round(duration_s * rate_hz) - file.frames) > 0:
            file.write(pcm[:remaining_count])
    return path


def measure_process(*command):
    """Return the CPU seconds, wall seconds and peak MB of a process, including its start-up."""
    # A child's peak counts that of the process it was forked from, so a tiny one starts it.
    runner = (
        "import os, subprocess, sys;"
        "child = subprocess.Popen(sys.argv[1:], stdout=-3, stderr=-3);"
        "_, status, used = os.wait4(child.pid, 0);"
        "print(status, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)"
    )
    start_s = time.monotonic()
    report = subprocess.check_output([sys.executable, "-S", "-c", runner, *map(str, command)])
    status, cpu_s, peak_mb = map(float, report.split())
    assert status == 0, command
    return cpu_s, time.monotonic() - start_s, peak_mb
