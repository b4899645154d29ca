"""Makes the unit's files in this folder. Run it in a checkout of arud 0.1.0, with PYTHONPATH=tests.

state.tar.xz    a state folder: a week's backlog, clips, tuning and a saved context, then a power
                cut that left calls waiting for the clock
state-calls.csv what `arud export` printed for it
messages/       one message of each kind
arud.yaml       the example settings, and every-key.yaml with each documented key set

All the sound is synthetic. These files stand for what users have: never make them again.
"""

import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from field import TRUE_START_S, Field

from arud import messages
from arud.synthesis.night import synthetic_night
from arud.unit import export

HERE = Path(__file__).parent
DAY_S = 86_400
SETTINGS = {
    "location": {"latitude": 42.48, "longitude": -76.45},
    "clips": {"keep": True, "screen_speech": False, "quota_mb": 0.2},
    "remote": {"tune": True, "clips_mb_per_day": 1},
    "tagger": {"model": "none"},
}
night = synthetic_night(np.random.default_rng(12), 30, spacing_s=3)[0]
tune = messages.Tune(settings={"detector.threshold": 0.6})
found = {}

with tempfile.TemporaryDirectory() as name:
    running, state = Path(name, "running"), Path(name, "state")
    for day in range(7):
        events = {1: lambda field: field.daemon._tune("c1", tune)} if day == 3 else {}
        Field(night, 30, events, TRUE_START_S + (day - 7) * DAY_S).run(running, **SETTINGS)

    def cut_power(field):
        found["status"] = field.daemon.reporter.status().encode()
        shutil.copytree(running, state, ignore=shutil.ignore_patterns("*-shm"))

    events = {15: lambda field: field.set_clock(1000, False), 29: cut_power}
    Field(night, 30, events).run(running, **SETTINGS)
    with tarfile.open(HERE / "state.tar.xz", "w:xz") as archive:
        archive.add(state, "state")
    with export.reading(running / "journal-0001.db") as journal:
        for topic, payload in export.card_messages(journal, running):
            found.setdefault(topic.split("/")[-1], payload)

status = messages.Status.model_validate_json(found["status"])
found["command"] = messages.Command(id="c1", expires=status.utc, request=tune).encode()
found["reply"] = messages.Reply(unit=status.unit, id="c1", ok=True).encode()
found["alerts"] = messages.Alert(
    unit=status.unit, site=status.site, kind="deaf", active=True, utc=status.utc, detail="dead"
).encode()
(HERE / "messages").mkdir(exist_ok=True)
for kind, payload in found.items():
    (HERE / f"messages/{kind}.json").write_bytes(payload)

example = Path("config/arud.yaml").read_text()
(HERE / "arud.yaml").write_text(example)
every_key = re.sub(r"(?m)^( *)# ( *[a-z_]+:)", r"\1\2", example)
(HERE / "every-key.yaml").write_text(re.sub(r"(?m)^schedule: (night|\{sun).*\n", "", every_key))
