"""Runs `arud run` repeatedly, and kills it without warning at a random point.

    python kill_loop.py CONFIG AUDIO KILL_COUNT

Forking after the imports makes every kill land in arud's own work, not in Python's start-up.
The point is a fraction of a complete run's CPU time, so it does not depend on the machine's speed.
"""

import os
import random
import signal
import sys

import arud.unit.daemon  # noqa: F401
from arud.cli.main import main
from arud.domain.time import format_utc


def run_unit(config_path, audio_path, run_index, cpu_limit_s):
    """Replay the audio in a child process, and return its CPU seconds. A limit of 0 is no limit."""
    start = format_utc(1_790_000_000 + 1000 * run_index)
    child_pid = os.fork()
    if not child_pid:
        signal.setitimer(signal.ITIMER_PROF, cpu_limit_s)  # unhandled, SIGPROF acts like SIGKILL
        options = ["-c", config_path, "--replay", audio_path, "--speed", "300", "--start", start]
        os._exit(main(["run", *options]))
    _, status, usage = os.wait4(child_pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, -signal.SIGPROF)
    return usage.ru_utime + usage.ru_stime


def run_kill_loop(config_path, audio_path, kill_count):
    """Run the unit once to completion, and then `kill_count` times with a random CPU limit."""
    random.seed(0)
    complete_run_s = run_unit(config_path, audio_path, run_index=0, cpu_limit_s=0)
    for run_index in range(1, kill_count + 1):
        run_unit(config_path, audio_path, run_index, random.uniform(0.02, 0.7) * complete_run_s)


if __name__ == "__main__":
    run_kill_loop(config_path=sys.argv[1], audio_path=sys.argv[2], kill_count=int(sys.argv[3]))
