"""Makes `stored.tar.xz` and `outputs.json.xz` with release 0.2.0.dev0 (commit 777172b).

Usage, with that checkout's Python: `python make_fixtures.py CHECKOUT`.

`stored.tar.xz` represents what users have, so never make it again. All its audio is synthetic.

    card/        a WAV across the end of an hour, a dead WAV, an MP3 and an undated FLAC
    results/     the results directory of `arud detect card`
    state/       a unit's state directory, with an unsent backlog and clips
    hub.db       a hub's database, with verdicts, users, merged sites and marked nights
    hub.sql      the same, dumped from PostgreSQL
    *.yaml       the example settings of a unit and of a hub

`outputs.json.xz` has that release's outputs for the scenarios of `recorded_scenarios.py`.
"""

import json
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASE = Path(sys.argv[1]).resolve()
sys.path[:0] = [str(RELEASE), str(RELEASE / "tests"), str(HERE.parent)]

import numpy as np  # noqa: E402
import recorded_scenarios as scenarios  # noqa: E402
import soundfile  # noqa: E402
from busy_night import calls_in, clip_of, named  # noqa: E402
from people import signed_in  # noqa: E402
from rigs import Mosquitto, Postgres  # noqa: E402
from simulated import DARK_S, Bench, Simulated, minutes  # noqa: E402

from arud.synthesis.night import synthetic_night  # noqa: E402

RATE_HZ = 24_000
HOUR_S, DAY_S = 3600, 86_400
LABELS = ("SWTH", "SWTH", "GCTH", "OVEN", "AMRE", "ZEEP", "Parulidae", "low", "high")


def write_recordings(directory):
    (directory / "card").mkdir()
    durations_s = {"20260921_025955.WAV": 12, "20260922_010000.mp3": 9, "undated.flac": 6}
    for seed, (name, duration_s) in enumerate(durations_s.items(), 18):
        samples = synthetic_night(np.random.default_rng(seed), duration_s, 3)[0]
        soundfile.write(directory / "card" / name, samples, RATE_HZ)
    soundfile.write(directory / "card/20260921_030007.WAV", np.zeros(4 * RATE_HZ), RATE_HZ)


def build_hour_messages(unit, hour_s, rng):
    """Return an hour's calls and digest. It has some rain, loud noise, a fault and a gap."""
    floor_dbfs = (-70 + rng.random(), -75 + rng.random())
    spans = [
        *minutes(hour_s, range(30), floor_dbfs=floor_dbfs, moments=((),)),
        *minutes(hour_s, range(30, 40), floor_dbfs=floor_dbfs, moments=(("rain",),)),
        *minutes(hour_s, range(40, 45), floor_dbfs=(-55, -74), moments=(("wind",),)),
        *minutes(hour_s, range(45, 48), faults=("clipping",), moments=((),)),
        *minutes(hour_s, range(48, 50), gap="no microphone"),
        *minutes(hour_s, range(50, 60), floor_dbfs=floor_dbfs, moments=((),)),
    ]
    offsets_s = np.sort(rng.uniform(0, 48 * 60, rng.integers(5, 25))).round(2)
    calls = [
        named(hour_s + offset_s, str(rng.choice(LABELS)), round(rng.uniform(0.5, 1), 3))
        for offset_s in offsets_s.tolist()
    ]
    return unit.heard(hour_s, calls, spans)


def fill_hub(directory):
    hub, rng = Bench(str(directory / "hub.db")), np.random.default_rng(0)
    ridge = Simulated("ridge-02", "j2", 42.31, site="Ridge")
    mast = Simulated("mast-03", "j3", 42.32, site="North mast")
    valley = Simulated("valley-04", "j4", 43.1, site="007")
    workshop = Simulated("bench-05", "j5", 41.0, site="Workshop")
    reviewable_calls = []
    for unit in (ridge, mast, valley, workshop):
        for night in (-365, 0, 1, 2):
            for hour in (-4, 0, 1):
                messages = build_hour_messages(unit, DARK_S + night * DAY_S + hour * HOUR_S, rng)
                if (unit, night, hour) == (valley, 1, 0):
                    del messages[0]  # only the digest arrived
                if (unit, night, hour) == (ridge, 0, 0):
                    reviewable_calls = calls_in(messages[0])
                    messages += [clip_of(unit, call, 2) for call in reviewable_calls[:4]]
                hub.take(*messages)
        hub.take(unit.status())
    valley.common["source"] = "test"
    hub.take(*build_hour_messages(valley, DARK_S + 3 * DAY_S, rng))
    valley.common |= {"source": "live", "clock": "untrusted", "boot": "3f2a"}
    hub.take(*build_hour_messages(valley, 30 * DAY_S, rng))

    owner = signed_in(hub.engine, "owner", "owner")
    reviewer = signed_in(hub.engine, "reviewer", "reviewer")
    verdicts = [(owner, 0, "VEER"), (owner, 1, "noise"), (owner, 2, "unsure"), (owner, 3, "SWTH")]
    verdicts += [(reviewer, 3, "GCTH"), (reviewer, 4, reviewable_calls[4]["taxon"])]
    for client, index, taxon in verdicts:
        body = {"call": reviewable_calls[index]["id"], "taxon": taxon, "note": "=a note"}
        response = client.post("/api/reviews", json=body)
        assert response.status_code == 200, response.text
    hub.command("import", directory / "results", directory / "state")
    for command in (
        ("site", "merge", "North mast", "Ridge"),
        ("site", "remove", "Workshop"),
        ("night", "bad", "Ridge", "2026-09-21", "--reason", "a generator ran"),
        ("night", "remove", "007", "2026-09-22"),
        ("unit", "retire", "mast-03"),
    ):
        assert hub.command(*command) == 0
    hub.web = owner
    hub.counts("calls")  # stores each night's summary
    hub.engine.dispose()


def dump_to_postgresql(directory):
    postgres = Postgres()
    try:
        address = postgres.new_database()
        scenarios.run_arud(directory, "hub", "restore", "hub.db", "--database", address)
        command = [postgres.bin / "pg_dump", "--no-owner", "--no-comments", address]
        lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    finally:
        postgres.remove()
    ignored = ("--", "\\restrict", "\\unrestrict")
    (directory / "hub.sql").write_text("".join(x for x in lines if not x.startswith(ignored)))


def remove_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def write_stored_data(directory):
    write_recordings(directory)
    options = (*scenarios.DETECT_OPTIONS, *scenarios.OUTPUT_OPTIONS)
    scenarios.run_arud(directory, "detect", "card", "-o", "results", *options)
    for start in ("2026-09-21T03:59:55Z", "2026-09-22T03:10:00Z"):
        scenarios.replay_recording(directory, "state", start)
    fill_hub(directory)
    dump_to_postgresql(directory)
    for name in ("arud.yaml", "hub.yaml"):
        shutil.copy(RELEASE / "config" / name, directory)
    with tarfile.open(HERE / "stored.tar.xz", "w:xz") as archive:
        for path in sorted(directory.iterdir()):
            archive.add(path, path.name, filter=remove_owner)


def record_outputs(directory):
    with tarfile.open(HERE / "stored.tar.xz") as archive:
        archive.extractall(directory)
    broker = Mosquitto(directory).start()
    outputs = {
        "detect": scenarios.record_detect(directory),
        "journal": scenarios.record_journal_exports(directory),
        "hub": scenarios.record_hub_exports(directory, str(directory / "hub.db"), broker.port),
        "import": scenarios.record_import(directory, str(directory / "new.db"), broker.port),
        "second run": scenarios.record_second_run(directory),
    }
    database = str(directory / "tuning.db")
    outputs["commands"] = scenarios.record_commands_and_alerts(directory, database, broker.port)
    broker.stop()
    for state_name in ("new-state", "state"):
        broker = Mosquitto(directory).start()
        outputs[state_name] = scenarios.record_messages(directory, state_name, broker.port)
        broker.stop()
    return outputs


if not (HERE / "stored.tar.xz").exists():
    with tempfile.TemporaryDirectory() as scratch:
        write_stored_data(Path(scratch))
with tempfile.TemporaryDirectory() as scratch:
    text = json.dumps(record_outputs(Path(scratch)), indent=1)
    (HERE / "outputs.json.xz").write_bytes(lzma.compress(text.encode()))
