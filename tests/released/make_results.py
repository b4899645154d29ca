"""Makes `results.tar.xz` and `tuned-model.tar.xz`. Run it with the Python of release d7b3c2b.

`results.tar.xz` holds a small synthetic card, a results folder of format 1 for each kind of
table, and the models that made them. They are never made again: they stand for users' own.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import arud
from arud.synthesis.night import synthetic_night

RATE_HZ = 24_000
HERE = Path(__file__).resolve().parent
TINY = ("steps=30", "batch=2", "scenes.hours=0.01")


def run(folder, *arguments):
    subprocess.run([sys.executable, "-m", "arud", *arguments], cwd=folder, check=True)


def pack(name, folder, members):
    def anonymous(info):
        info.uid, info.gid, info.uname, info.gname = 0, 0, "", ""
        return info

    with tarfile.open(HERE / name, "w:xz") as archive:
        for member in members:
            archive.add(folder / member, member, filter=anonymous)


def make_model(folder):
    (folder / "noise").mkdir()
    noise = np.random.default_rng(1).normal(0, 0.003, 20 * RATE_HZ)
    soundfile.write(folder / "noise/hiss.wav", noise, RATE_HZ)
    changes = (f"--set={each}" for each in TINY)
    run(folder, "train", "--false-alarms", "noise", "-o", "site.tflite", "--jobs=1", *changes)
    pack("tuned-model.tar.xz", folder, sorted(path.name for path in folder.glob("site.*")))


def make_results(folder):
    """Across an hour's end; then dead; and a file with no date."""
    (folder / "card/marsh").mkdir(parents=True)
    for seed, name in enumerate(("marsh/20260921_025955.WAV", "undated.flac"), 18):
        night = synthetic_night(np.random.default_rng(seed), 12 if seed == 18 else 6, 3)[0]
        soundfile.write(folder / "card" / name, night, RATE_HZ)
    soundfile.write(folder / "card/marsh/20260921_030007.WAV", np.zeros(4 * RATE_HZ), RATE_HZ)
    (folder / "models").mkdir()
    for name in ("default.tflite", "default.json", "taxa.tflite", "taxa.json"):
        shutil.copy(Path(arud.__file__).with_name("models") / name, folder / "models")
    for form in ("csv", "raven", "audacity", "birdvox"):
        extras = ("-c", "-d", "0.5", "-C", "-f") if form in ("csv", "birdvox") else ()
        plot = ("--plot",) if form == "csv" else ()
        options = ("--zone=UTC-4", "--hours", "--jobs=1", f"--format={form}", *extras, *plot)
        run(folder, "detect", "card", "-o", form, *options)
    pack("results.tar.xz", folder, ("card", "models", "csv", "raven", "audacity", "birdvox"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_results(Path(scratch))
        make_model(Path(scratch))
