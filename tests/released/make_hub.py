"""Makes `hub.tar.xz` with the first release: `python make_hub.py CHECKOUT_OF_0.1.0`.

Run it with that checkout's Python. Its units replay synthetic sound, and its hub stores what they
sealed. The archive holds the SQLite database, a dump of the same from PostgreSQL, that hub's
exports, and its `hub.yaml`.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

RELEASE = Path(sys.argv[1]).resolve()
sys.path[:0] = [str(RELEASE), str(RELEASE / "tests")]

import numpy as np  # noqa: E402
import soundfile  # noqa: E402
from rigs import Postgres, Unit  # noqa: E402
from simulated import NIGHT_S, Simulated  # noqa: E402

from arud.hub import backup, commands, holes  # noqa: E402
from arud.hub.config import AlertSettings  # noqa: E402
from arud.hub.db.engine import open_database  # noqa: E402
from arud.hub.ingest.intake import Arrival, Intake  # noqa: E402
from arud.hub.jobs.alerts import changed_alerts  # noqa: E402
from arud.hub.web.app import create_app  # noqa: E402
from arud.synthesis.night import synthetic_night  # noqa: E402
from arud.unit import export  # noqa: E402


def replayed(folder):
    """A real unit's messages over two runs, of which one crosses an hour, with three clips."""
    soundfile.write(folder / "a.wav", synthetic_night(np.random.default_rng(12), 30, 3)[0], 24_000)
    unit = Unit(folder).configure(
        location={"latitude": 42.48, "longitude": -76.45},
        schedule="always",
        clips={"keep": True, "screen_speech": False},
    )
    for start in ("2026-09-21T03:10:00Z", "2026-09-21T03:59:45Z"):
        assert unit.replay(folder / "a.wav", start=start).returncode == 0
    messages = []
    for path in export.find_journals(unit.state_dir):
        with export.reading(path) as journal:
            messages += [Arrival(*each) for each in export.card_messages(journal, path.parent)]
    clips = [each for each in messages if each.topic.endswith("clip")]
    return [each for each in messages if each not in clips] + clips[:3]


def live():
    """A deaf unit with rain, an unset clock, a test and lost messages, and one 65 m from it."""
    ridge, beside = Simulated("ridge-02", "j2", 42.31), Simulated("ridge-03", "j3", 42.3106)
    messages = [ridge.detections(NIGHT_S + 3 * 3600 + 5, [0.55, 0.9, 0.8])]
    messages += [ridge.digest(NIGHT_S + 3 * 3600, [0.55, 0.9, 0.8], tags=[["rain"]] * 60)]
    ridge.seq += 2
    messages += [ridge.digest(NIGHT_S + 5 * 3600, [0.9, 0.9], 1800)]
    messages += [ridge.digest(NIGHT_S - 400 * 86_400, clock="untrusted")]
    messages += [ridge.status(deaf="no microphone", oldest_seq=5)]
    messages += [*beside.hour(NIGHT_S + 27 * 3600, [0.7]), beside.status()]
    beside.common["source"] = "test"
    return [*messages, beside.detections(NIGHT_S + 20 * 3600), Arrival("arud/v9/a/b", b"?")]


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    packed = folder / "hub"
    packed.mkdir()
    engine = open_database(str(packed / "hub.db"))
    Intake(engine).take([*replayed(folder), *live()])
    with engine.begin() as db:
        done, _ = (
            commands.enqueue(db, "ridge-02", commands.tune_request({"detector.threshold": value}))
            for value in ("0.6", "0.7")
        )
        list(holes.resend_requests(db, time.time() + 10))
        list(changed_alerts(db, AlertSettings(), time.time() + 200))
        clip_ids = [row[0] for row in db.exec_driver_sql("SELECT id FROM clips ORDER BY utc_s")]
    reply = json.dumps({"unit": "ridge-02", "id": done[0], "ok": True}).encode()
    Intake(engine).take([Arrival("arud/v1/ridge-02/reply", reply)])
    web = create_app(engine).test_client()
    for clip_id, verdict in zip(clip_ids, ("call", "noise"), strict=False):
        assert web.post(f"/review?clip={clip_id}", data={"verdict": verdict}).status_code == 303
    for export_name in ("detections.csv", "digests.csv", "units"):
        (packed / export_name).write_bytes(web.get(f"/api/{export_name}").data)
    shutil.copy(RELEASE / "config/hub.yaml", packed)
    engine.dispose()

    postgres = Postgres()
    try:
        address = postgres.new_database()
        backup.restore(open_database(address), packed / "hub.db")
        dump = [postgres.bin / "pg_dump", "--no-owner", "--no-comments", address]
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
        sql = (line for line in lines if not line.startswith(("--", "\\restrict", "\\unrestrict")))
        (packed / "hub.sql").write_text("".join(sql))
    finally:
        postgres.remove()
    sqlite3.connect(packed / "hub.db").execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with tarfile.open(Path(__file__).with_name("hub.tar.xz"), "w:xz") as archive:
        for path in sorted(packed.iterdir()):
            if not path.name.endswith(("-wal", "-shm")):
                archive.add(path, path.name)
