"""Replayed days through the real process, with faults. Usage: soak.py [DAYS] (2, or up to 16)

It listens from dusk to dawn and keeps clips. The audio goes dead, sticks and clips every hour;
the broker is killed for a while, the link goes silent, and good and bad settings are reloaded.
"""

import itertools
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import synthesize_night_audio, write_looped_audio

from tests.support.fake_unit import read_journal_calls, read_journal_messages, select_latest_digests
from tests.support.services import Mosquitto, TcpProxy, UnitProcess

days = int(sys.argv[1]) if sys.argv[1:] else 2

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    healthy_audio = synthesize_night_audio(600, rate_hz=24_000)
    minute = healthy_audio[: 60 * 24_000]
    faults = [np.tile(minute, 3) * 0, minute * 0 + 0.2, minute * 400]
    hour = write_looped_audio(
        directory / "h.wav", np.concatenate([*faults, *[healthy_audio] * 6]), 3600, 24_000
    )
    broker, unit = Mosquitto(directory).start(), UnitProcess(directory)
    proxy = TcpProxy(broker.port)

    def reload_config(threshold):
        unit.configure(
            location={"latitude": 42.48, "longitude": -76.45},
            detector={"threshold": threshold},
            clips={"keep": True, "screen_speech": False, "quota_mb": 50},
            mqtt={"url": f"mqtt://127.0.0.1:{proxy.port}", "keepalive_s": 5},
        )
        if unit.process:
            unit.process.send_signal(signal.SIGHUP)

    disruptions = itertools.cycle(
        [
            broker.stop,
            lambda: reload_config("broken"),
            broker.start,
            lambda: reload_config(0.6),
            lambda: setattr(proxy, "is_silent", True),
            lambda: setattr(proxy, "is_silent", False),
            *[lambda: reload_config(0.5)] * 6,
        ]
    )
    reload_config(0.5)
    try:
        unit.start("--replay", *[hour] * (24 * days), "--speed", 0, "--start", "2026-09-14T17:00Z")
        process, by_day = psutil.Process(unit.process.pid), {}
        while (status := unit.get_status()) and status["utc"] < f"2026-09-{14 + days}T08":
            usage = (process.memory_info().rss / 1e6, process.num_threads(), process.num_fds())
            by_day.setdefault(status["utc"][:10], []).append(usage)
            next(disruptions)()
            time.sleep(2)
        proxy.is_silent = False
        broker.stop()
        broker.start()
        assert unit.process.wait() == 0, "the broker did not get everything"
    finally:
        unit.kill()
        broker.stop()

    print("| day | most MB | most threads | most descriptors |\n" + "|---" * 4 + "|")
    for day, usages in by_day.items():
        print("| {} | {:.0f} | {:.0f} | {:.0f} |".format(day, *np.max(usages, axis=0)))
    digests = select_latest_digests(read_journal_messages(unit.state_dir, "digest"))
    listened_s = sum(digest["listened_s"] for digest in digests)
    gaps_s = sum(sum(digest["gap_s"].values()) for digest in digests)
    print(f"{len(digests)} digests: {listened_s:.0f} s listened and {gaps_s:.0f} s in gaps")
    print(f"unaccounted for: {days * 86_400 - listened_s - gaps_s:.2f} s")
    print(sum(digest["calls"] for digest in digests), "calls in digests,", end=" ")
    print(len(read_journal_calls(unit.state_dir)), "in detections")
