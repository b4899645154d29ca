"""Times each command and the API, on a small input and a large one. Needs 6 GB of disk.

Usage: commands.py [NIGHTHAWK_WHEEL], which adds the second stage. Sound is the corpus's test
split, looped. Commands use every core unless a row says otherwise. The hub's pages are in
`hub_pages.py`, and training in `review_loop.py`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from common import measure_process, write_looped_audio

from arud.audio.reader import read_audio
from arud.datasets.corpus import load_corpus
from tests.support.services import ARUD_COMMAND, UnitProcess

HOUR_S = 3600
DETECT, ITHACA = (*ARUD_COMMAND, "detect"), ("--location", "42.48,-76.45")
wheel = [Path(item).absolute() for item in sys.argv[1:]]
corpus = Path(os.environ["ARUD_DATA"]).resolve()
os.environ["ARUD_YAMNET"] = str(corpus / "models/yamnet.tflite")


def read_backgrounds(*groups, rate_hz=48_000):
    recordings = [item for item in load_corpus(corpus, "test").backgrounds if item.group in groups]
    return np.concatenate([read_audio(item.audio.path, rate_hz) for item in recordings])


def build_night(rate_hz):
    """Return night recorders' audio with BirdVox's busy half minute: about 300 calls an hour."""
    thrushes = read_audio(corpus / "birdvox/unit03-30s.wav", rate_hz)
    return np.concatenate([thrushes, read_backgrounds("night recorders", rate_hz=rate_hz)])


def report_command(name, *command, audio_s=0):
    """Run `command`, and print its row of the table."""
    cpu_s, wall_s, peak_mb = measure_process(*command)
    # Caches dominate a short run, so it is repeated, unless a second run would only resume.
    if wall_s < 1 and "-o" not in command:
        repeats = sorted((measure_process(*command) for _ in range(3)), key=lambda cost: cost[1])
        cpu_s, wall_s, peak_mb = repeats[1]
    speed = f"{audio_s / wall_s:,.0f}" if audio_s else ""
    print(f"| {name} | {wall_s:.2f} | {cpu_s:.2f} | {speed} | {peak_mb:.0f} |", flush=True)


def build_python_command(code):
    return sys.executable, "-c", f"import arud, soundfile; {code}"


def time_single_files():
    night = build_night(48_000)
    write_looped_audio("second.wav", night, 1)
    write_looped_audio("hour.wav", night, HOUR_S)
    report_command("`--help`", *ARUD_COMMAND, "--help")
    report_command("`detect`, a 1 s clip", *DETECT, "second.wav")
    report_command("`detect`, 1 hour of WAV", *DETECT, "hour.wav", audio_s=HOUR_S)
    report_command("the same, `--jobs 1`", *DETECT, "hour.wav", "--jobs", 1, audio_s=HOUR_S)
    write_looped_audio("ten.flac", night, 10 * HOUR_S)
    report_command("`detect`, 10 hours of FLAC", *DETECT, "ten.flac", audio_s=10 * HOUR_S)
    for rate_hz in (44_100, 384_000):
        write_looped_audio("rate.wav", build_night(rate_hz), 600, rate_hz)
        report_command(
            f"`detect`, 10 minutes at {rate_hz / 1000:g} kHz", *DETECT, "rate.wav", audio_s=600
        )
    write_looped_audio("rain.wav", read_backgrounds("rain"), HOUR_S)
    report_command("`detect`, 1 hour of rain", *DETECT, "rain.wav", audio_s=HOUR_S)
    all_outputs = ("-o", "out", "--hours", "--clips", "--confidence", "--faults", "--plot")
    report_command(
        "`detect`, 1 hour, with every output", *DETECT, "hour.wav", *all_outputs, audio_s=HOUR_S
    )
    located = ("hour.wav", *ITHACA, "--start", "2026-09-21T03:00Z")
    hub_command = (*DETECT, *located, "--site", "Marsh", "--second-stage", "none", "-o", "site")
    report_command(
        "`detect --site`, 1 hour, with tags and screened clips", *hub_command, audio_s=HOUR_S
    )
    [record] = Path("site/.arud").glob("*.json")
    Path("season/.arud").mkdir(parents=True)
    for index in range(1000):
        shutil.copy(record, f"season/.arud/{index}.json")
    reading_code = "import pathlib; from arud.formats.results.reading import *; "
    reading_code += "all(map(read_findings, read_results(pathlib.Path('season'), print)))"
    report_command("reading 1,000 hours of such results", *build_python_command(reading_code))
    if wheel:
        report_command("`detect --install`, from the wheel", *DETECT, "--install", *wheel)
        report_command(
            "`detect`, a 1 s clip, with the second stage", *DETECT, "second.wav", *ITHACA
        )
        report_command("`detect`, 1 hour, with the second stage", *DETECT, *located, audio_s=HOUR_S)
        report_command("the same, `--jobs 1`", *DETECT, *located, "--jobs", 1, audio_s=HOUR_S)
        sweep = (write_looped_audio("five.wav", night, 300), *ITHACA, "--sweep")
        report_command("`detect --sweep`, 5 minutes", *DETECT, *sweep, audio_s=300)
    report_command("`tag`, 1 s", *ARUD_COMMAND, "tag", "second.wav")
    report_command("`tag`, 1 hour", *ARUD_COMMAND, "tag", "hour.wav", audio_s=HOUR_S)
    report_command(
        "the same, `--jobs 1`", *ARUD_COMMAND, "tag", "hour.wav", "--jobs", 1, audio_s=HOUR_S
    )


def time_many_files():
    night = build_night(48_000)
    for directory in ("short", "card"):
        Path(directory).mkdir()
    for index in range(5000):
        soundfile.write(f"short/{index}.wav", night[3000 * index :][: 3 * 48_000], 48_000)
    for day, hour in np.ndindex(2, 4):
        os.link("hour.wav", f"card/2026092{day}_0{hour}0000.WAV")
    report_command("`detect`, 5,000 files of 3 s", *DETECT, "short", audio_s=15_000)
    report_command("the same, `--jobs 1`", *DETECT, "short", "--jobs", 1, audio_s=15_000)
    report_command("`detect -o`, those 5,000 files", *DETECT, "short", "-o", "many", audio_s=15_000)
    report_command("the same again, all done already", *DETECT, "short", "-o", "many")
    report_command("`detect`, 2 nights of 4 one-hour files", *DETECT, "card", audio_s=8 * HOUR_S)
    report_command("`tag`, 5,000 files", *ARUD_COMMAND, "tag", "short", audio_s=15_000)
    rows = [f"card{n},Site {n},42.{n:03},-76.45,UTC-4" for n in range(100)]
    Path("sheet.csv").write_text("\n".join(["folder,site,latitude,longitude,zone", *rows]))
    for card, day in np.ndindex(100, 10):
        Path(f"cards/card{card}").mkdir(parents=True, exist_ok=True)
        os.link(f"short/{10 * card + day}.wav", f"cards/card{card}/2026092{day}_230000.WAV")
    sheet = ("cards", "--deployments", "sheet.csv", "--second-stage", "none", "-o", "by-sheet")
    report_command(
        "`detect --deployments`, 100 sites and 1,000 files", *DETECT, *sheet, audio_s=3000
    )


def time_python_api():
    report_command("`detect_file`, 1 s", *build_python_command("arud.detect_file('second.wav')"))
    short_files_code = "[arud.detect_file(f'short/{n}.wav') for n in range(5000)]"
    report_command(
        "`detect_file`, 5,000 times", *build_python_command(short_files_code), audio_s=15_000
    )
    array_code = "arud.detect_array(*soundfile.read('hour.wav', dtype='int16'))"
    report_command(
        "`detect_array`, 1 hour in 346 MB", *build_python_command(array_code), audio_s=HOUR_S
    )
    streaming_code = (
        "d = arud.streaming_detector(48_000); x, _ = soundfile.read('hour.wav', dtype='int16')"
    )
    streaming_code += "; sum(len(d.push(x[at : at + 1024])) for at in range(0, len(x), 1024))"
    report_command(
        "`streaming_detector`, that in blocks of 1,024",
        *build_python_command(streaming_code),
        audio_s=HOUR_S,
    )


def time_unit_commands():
    for name, audio, audio_s in (("1 s", "second.wav", 0), ("10 hours", "ten.flac", 10 * HOUR_S)):
        unit = UnitProcess(Path(tempfile.mkdtemp(dir=Path.cwd()))).configure()
        replay = (*ARUD_COMMAND, "run", "-c", unit.config, "--replay", audio, "--speed", 0)
        report_command(f"`run --replay`, {name}", *replay, audio_s=audio_s)
        report_command("`export` of that", *ARUD_COMMAND, "export", unit.state_dir)
        database = ("--database", unit.state_dir / "hub.db")
        report_command(
            "`hub import` of that", *ARUD_COMMAND, "hub", "import", unit.state_dir, *database
        )
    report_command(
        "`check --only model`", *ARUD_COMMAND, "check", "-c", unit.config, "--only", "model"
    )
    report_command("`devices`", *ARUD_COMMAND, "devices")
    unit.start("--replay", "hour.wav")
    try:
        report_command("`status`", *ARUD_COMMAND, "status", "-c", unit.config)
    finally:
        unit.kill()
    report_command("`demo --serve 0`", *ARUD_COMMAND, "demo", "--serve", 0)


def time_evaluation():
    shutil.copy(corpus / "birdvox/unit03-30s.csv", "hour.csv")
    report_command("`evaluate`, 30 s", *ARUD_COMMAND, "evaluate", corpus / "birdvox/unit03-30s.wav")
    report_command("`evaluate`, 1 hour", *ARUD_COMMAND, "evaluate", "hour.wav", audio_s=HOUR_S)


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    os.environ["ARUD_NIGHTHAWK"] = f"{directory}/nighthawk.tflite"
    print("| job | wall s | CPU s | times real time | peak MB |\n" + "|---" * 5 + "|")
    time_single_files()
    time_many_files()
    time_python_api()
    time_unit_commands()
    time_evaluation()
