"""Times `arud detect` beside the reference pipeline, on 48 kHz audio. Needs 4 GB of disk.

Usage: speed.py [NIGHTHAWK] (see `nighthawk_cli.py`). The second stage must be installed.
CPU time and memory are those of `--jobs 1`; the last column is a second run, on every core.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import measure_process, synthesize_night_audio, write_looped_audio

BOTH = [sys.executable, "-m", "arud", "detect", "--location", "42.48,-76.45"]
FIRST_STAGE = [*BOTH, "--second-stage", "none"]
HOUR_S = 3600

with tempfile.TemporaryDirectory() as directory:
    night = synthesize_night_audio(300)
    hour = write_looped_audio(Path(directory, "hour.wav"), night, HOUR_S)
    short = write_looped_audio(Path(directory, "short.wav"), night, 300)
    clip = write_looped_audio(Path(directory, "clip.wav"), night, 10)
    measure_process(*BOTH, clip, "--second-stage", "nighthawk")  # fails early, and fills the caches
    reference = [sys.executable, Path(__file__).with_name("reference.py"), hour]
    reference_s = float(subprocess.check_output(reference, stderr=subprocess.DEVNULL))
    print("| job | CPU s | times real time | times the reference | peak MB | wall s, every core |")
    print("|---" * 6 + "|")
    print(f"| the reference, 1 hour | {reference_s:.1f} | {HOUR_S / reference_s:.0f} | 1 | | |")

    def print_row(name, audio_s, cpu_s, peak_mb, wall_s):
        ratios = f"{audio_s / cpu_s:,.0f} | {audio_s / HOUR_S * reference_s / cpu_s:.1f}"
        wall = f"{wall_s:.2f}" if wall_s else ""
        print(f"| {name} | {cpu_s:.2f} | {ratios} | {peak_mb:.0f} | {wall} |", flush=True)

    def report_command(name, audio_s, *command, runs=1, times_every_core=True):
        """Print the median of `runs` runs."""
        cpu_s, _, peak_mb = sorted(measure_process(*command, "--jobs", 1) for _ in range(runs))[
            runs // 2
        ]
        wall_s = (
            times_every_core
            and sorted(measure_process(*command)[1] for _ in range(runs))[runs // 2]
        )
        print_row(name, audio_s, cpu_s, peak_mb, wall_s)

    report_command("first stage, 1 hour, 600 calls", HOUR_S, *FIRST_STAGE, hour, runs=3)
    report_command("both stages, the same", HOUR_S, *BOTH, hour, runs=3)
    report_command("both stages, 5 minutes, `--sweep`", 300, *BOTH, short, "--sweep")
    report_command("both stages, 10 s", 10, *BOTH, clip, runs=3)
    if sys.argv[1:]:
        cpu_s, wall_s, peak_mb = measure_process(*sys.argv[1:], short)
        print_row("Nighthawk 0.3.1, 5 minutes", 300, cpu_s, peak_mb, wall_s)
    paper = (*FIRST_STAGE, hour, "--model", "paper")
    report_command("first stage, 1 hour, `--model paper`", HOUR_S, *paper, times_every_core=False)
    # The network costs the same on any sound, so the worst case is the most peaks to describe.
    dense = write_looped_audio(
        Path(directory, "dense.wav"), synthesize_night_audio(300, 12_000), HOUR_S
    )
    worst = (*FIRST_STAGE, dense, "--threshold", 0)
    report_command("first stage, 1 hour, 12,000 calls, `--threshold 0`", HOUR_S, *worst)
    write_looped_audio(dense, night, 10 * HOUR_S)
    report_command("first stage, 10 hours", 10 * HOUR_S, *FIRST_STAGE, dense)
