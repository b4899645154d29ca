"""What a live unit costs: CPU, memory and card writes, capturing at 48 kHz.

Run it with $TMPDIR on a real disk.
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil
from common import synthesize_night_audio, write_looped_audio

from arud.config import parse_assignments
from arud.formats.parsing import parse_position
from tests.support.services import Mosquitto, PulseAudio, UnitProcess, kill_process

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("seconds", type=float, nargs="?", default=300)
parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="such as tagger.model=none")
parser.add_argument("--calls-per-hour", type=float, default=600, help="a peak night has 2600")
parser.add_argument("--location", type=parse_position, help="for names, and the second stage")
parser.add_argument("--settle", type=float, default=60, help="seconds; before it measures")
args = parser.parse_intermixed_args()
duration_s = args.seconds
SETTLE_S = args.settle

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    night = synthesize_night_audio(120, args.calls_per_hour)
    audio = write_looped_audio(directory / "night.wav", night, duration_s + SETTLE_S + 120)
    pulse, broker, unit = (
        PulseAudio(directory).start(),
        Mosquitto(directory).start(),
        UnitProcess(directory),
    )
    player = pulse.play(audio)
    try:
        settings = parse_assignments(args.settings)
        if args.location:
            settings = {"location": args.location._asdict(), "schedule": "always"} | settings
        unit.configure(audio={"device": "fakemic"}, mqtt={"url": broker.url}, **settings)
        unit.log_path = Path("/dev/null")  # as under systemd, calls are not logged to the card
        unit.start(env=pulse.env)
        time.sleep(SETTLE_S)
        parent = psutil.Process(unit.process.pid)
        processes = [parent, *parent.children()]

        def read_usage():
            """Return the CPU seconds and the bytes written so far."""
            stats = [f for p in processes for f in Path(f"/proc/{p.pid}").glob("task/*/schedstat")]
            cpu_s = sum(int(path.read_text().split()[0]) for path in stats) / 1e9
            return cpu_s, parent.io_counters().write_bytes

        initial_usage = read_usage()
        time.sleep(duration_s)
        cpu_s, written_bytes = (
            final - initial for final, initial in zip(read_usage(), initial_usage, strict=True)
        )
        assert unit.get_status()["health"] == "listening"
        print(f"CPU: {cpu_s / duration_s:.2%} of a core")
        main_mb, capture_mb = (process.memory_full_info().pss / 1e6 for process in processes)
        print(f"memory: {main_mb + capture_mb:.0f} MB PSS, of which capture {capture_mb:.0f}")
        print(f"written: {written_bytes / duration_s * 36_000 / 1e6:.0f} MB in a 10-hour night")
        calls, clips = unit.get_status()["calls_tonight"], list(unit.state_dir.glob("clips/*/*"))
        print(f"{calls} calls, and {len(clips)} clips, in {duration_s + SETTLE_S:g} s")
    finally:
        for process in (unit.process, player, broker.process, pulse.process):
            kill_process(process)
