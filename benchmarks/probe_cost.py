"""The CPU time that probes and call levels add to the first stage, for a long and for short files.

Both are timed where they run, within one pass, so that other load affects every part alike.
"""

import time
from unittest.mock import patch

import numpy as np
from common import synthesize_night_audio

from arud.detection.levels import LevelMeter
from arud.detection.pipeline import PeakDetector, SignalMonitor
from arud.detection.probes import Prober
from arud.features.stream import MelStream, create_context_tracker
from arud.models.bundle import Bundle
from arud.models.storage import load_detector_model

RATE_HZ = 48_000
bundle = Bundle(load_detector_model())
front_end = bundle.detector.card.front_end
night = synthesize_night_audio(300).astype(np.float32).reshape(-1, RATE_HZ)
added_s = 0.0


def time_method(owner, name):
    method = getattr(owner, name)

    def call_timed(*arguments):
        global added_s
        start_s = time.thread_time()
        result = method(*arguments)
        added_s += time.thread_time() - start_s
        return result

    return patch.object(owner, name, call_timed)


def analyze_files(file_count, duration_s):
    tracker = create_context_tracker(front_end)
    for start_s in range(0, file_count * duration_s, duration_s):
        monitor = SignalMonitor(RATE_HZ, None)
        seconds = (night[second % len(night)] for second in range(start_s, start_s + duration_s))
        blocks = (monitor.process_block(samples, False).samples for samples in seconds)
        steps = MelStream(front_end, RATE_HZ).run(blocks)
        list(PeakDetector(bundle, RATE_HZ, tracker).process_mel_steps(steps, bundle.build_rule()))


analyze_files(1, 10)
with (
    time_method(Prober, "push"),
    time_method(LevelMeter, "push"),
    time_method(LevelMeter, "measure_call_dbfs"),
):
    for description, *files in (("one hour", 1, 3600), ("60 files of a minute", 60, 60)):
        added_s, start_s = 0.0, time.thread_time()
        analyze_files(*files)
        first_stage_s = time.thread_time() - start_s - added_s
        print(
            f"{description}: {first_stage_s:.2f} s, and {100 * added_s / first_stage_s:.1f} % more"
        )
