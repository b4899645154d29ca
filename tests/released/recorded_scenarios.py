"""Runs arud on fixed inputs, through its public interfaces only, and returns what it outputs.

`v0_2/make_fixtures.py` runs these scenarios with release 0.2.0.dev0 and stores the outputs; the
tests run them with this checkout. So this module imports nothing from arud, and runs on Python
3.11. Each `record_*` function returns a dictionary from an output's name to its text.
"""

import base64
import csv
import hashlib
import io
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import paho.mqtt.client as paho
import soundfile
import yaml
from paho.mqtt import publish

ARUD_COMMAND = (sys.executable, "-m", "arud")
READ_TOKEN = "token-for-reading-the-exports"
PASSWORD = "thrushes at midnight"
LOCATION_OPTION = "--location=42.48,-76.45"
DETECT_OPTIONS = (LOCATION_OPTION, "--zone=UTC-4", "--site=Meadow", "--jobs=1")
OUTPUT_OPTIONS = ("--hours", "--clips", "-d", "0.5", "--faults")
FIRST_RECORDING = "card/20260921_025955.WAV"
UNIT_SETTINGS = {
    "unit": "marsh-01",
    "site": "Marsh",
    "location": {"latitude": 42.48, "longitude": -76.45},
    "schedule": "always",
    "clock": {"trust": "always"},
    "tagger": {"model": "none"},
    "clips": {"keep": True, "screen_speech": False},
    "remote": {"tune": True, "clips_mb_per_day": 1},
}
EXPORT_FILTERS = (
    "",
    "source=all",
    "without=rain&site=Ridge",
    "threshold=0.8",
    "taxon=Parulidae,SWTH",
    "band=low&night=2026-09-20",
    "since=2026-09-21T03:20Z&until=2026-09-22T04:40Z",
    "sun_below_deg=90&unit=ridge-02",
    "site=nowhere",
)
# digests.csv has a row for each hour between a site's first and last, and the data span a year.
ONE_MONTH = "night=2026-09-01..2026-09-30"
EXPORT_PATHS = (
    *(f"/api/counts.csv?{query}" for query in EXPORT_FILTERS),
    *(f"/api/detections.csv?{query}" for query in EXPORT_FILTERS),
    *(f"/api/digests.csv?{ONE_MONTH}&{query}" for query in EXPORT_FILTERS),
    "/api/digests.csv?night=2025-09-20",
    *(f"/api/{table}.xlsx?{ONE_MONTH}" for table in ("counts", "digests", "detections")),
    *(f"/api/{table}.csv" for table in ("dictionary", "verdicts", "sample")),
    "/api/ebird.csv?site=Ridge&night=2026-09-20",
    "/api/reviewed.zip",
    "/api/units",
)
MESSAGE_KINDS = ("detections", "digest", "status", "clip", "command", "reply", "alerts")
# These fields of a status depend on the machine, the release, or the timing of the connection.
VARIABLE_STATUS_FIELDS = (
    *("version", "disk_free_mb", "month_sent_mb", "temperature_c", "under_voltage"),
    "utc",
)
# These fields of /api/units depend on the current date.
VARIABLE_UNIT_FIELDS = ("state", "reasons", "since", "missing")


def get_environment():
    """Return the environment for arud's processes, in which no second stage or tagger is found."""
    return os.environ | {"ARUD_NIGHTHAWK": "/nonexistent", "ARUD_YAMNET": "/nonexistent"}


def run_arud(directory, *arguments, expected_status=0):
    """Run `arud` in `directory` with the first stage only, and return the completed process."""
    process = subprocess.run(
        [*ARUD_COMMAND, *map(str, arguments)],
        cwd=directory,
        env=get_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == expected_status, process.stderr
    return process


def record_detect(directory):
    """Return the tables of `arud detect` for the recordings in `directory`/card."""
    outputs = {"csv": run_arud(directory, "detect", "card", *DETECT_OPTIONS).stdout}
    for table_format in ("raven", "audacity", "birdvox"):
        arguments = ("detect", FIRST_RECORDING, LOCATION_OPTION, f"--format={table_format}")
        outputs[table_format] = run_arud(directory, *arguments).stdout
    run_arud(directory, "detect", "card", "-o", "new-results", *DETECT_OPTIONS, *OUTPUT_OPTIONS)
    for path in sorted((directory / "new-results").rglob("*.csv")):
        outputs[path.name] = path.read_text().replace(str(directory), "DIRECTORY")
    clip_names = sorted(path.name for path in (directory / "new-results").rglob("*.wav"))
    return outputs | {"clip names": "\n".join(clip_names)}


def record_second_run(directory):
    """Return what `arud detect` reports and leaves when `directory`/results is already complete."""
    arguments = ("detect", "card", "-o", "results", *DETECT_OPTIONS, *OUTPUT_OPTIONS)
    process = run_arud(directory, *arguments)
    file_names = sorted(path.name for path in (directory / "results").rglob("*"))
    return {
        "summary": process.stderr.splitlines()[-1],
        "hours": (directory / "results/hours.csv").read_text().replace(str(directory), "DIRECTORY"),
        "file names": "\n".join(file_names),
    }


def record_journal_exports(directory):
    """Return the tables of `arud export` for the state directory `directory`/state."""
    options = {"calls": (), "effort": ("--effort",), "recount": ("--threshold=0.2",)}
    return {
        name: run_arud(directory, "export", "state", *arguments).stdout
        for name, arguments in options.items()
    }


def replay_recording(directory, state_name, start, **settings):
    """Run a unit on `FIRST_RECORDING` from the UTC time `start`, until it has sent everything."""
    config_path = directory / f"{state_name}.yaml"
    config_path.write_text(yaml.safe_dump(UNIT_SETTINGS | {"state_dir": state_name} | settings))
    options = ("--replay", FIRST_RECORDING, "--speed=0", f"--start={start}")
    run_arud(directory, "run", "-c", config_path, *options)


def record_messages(directory, state_name, broker_port):
    """Return what a unit publishes during a replay across the end of an hour, by topic.

    A backlog in `directory`/`state_name` is included. Of the statuses, only the last is.
    """
    mqtt = {"url": f"mqtt://127.0.0.1:{broker_port}", "home_assistant": True, "batch_s": 60}
    with subscribe_to_all(broker_port) as messages:
        replay_recording(directory, state_name, "2026-09-23T02:59:54Z", mqtt=mqtt)
        wait_until(lambda: any(body.get("online") is False for _, body in messages))
    status = [body for topic, body in messages if topic.endswith("/status")][-1]
    lines_by_topic = {}
    for topic, body in messages:
        if not topic.endswith("/status") or body is status:
            line = format_message(topic, body, status["journal"])
            lines_by_topic.setdefault(topic, set()).add(line)
    return {topic: "\n".join(sorted(lines)) for topic, lines in lines_by_topic.items()}


def format_message(topic, body, journal_id):
    """Return `body` as JSON, without the values that differ between runs."""
    if topic.endswith("/status"):
        body = body | {name: "*" for name in VARIABLE_STATUS_FIELDS if name in body}
    if "flac" in body:
        audio = soundfile.info(io.BytesIO(base64.b64decode(body["flac"])))
        body = body | {"flac": f"{audio.frames} frames at {audio.samplerate} Hz"}
        body |= dict.fromkeys(("number", "reason", "weight"), "*")  # the sample is random
    text = json.dumps(body).replace(journal_id, "JOURNAL")
    return re.sub(r'"(boot|sw_version|sw)": "[^"]*"', r'"\1": "*"', text)


@contextmanager
def subscribe_to_all(broker_port):
    """Yield a list to which each message's topic and parsed body are appended."""
    messages = []
    is_subscribed = threading.Event()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_subscribe = lambda *_: is_subscribed.set()
    client.on_message = lambda _, __, message: messages.append(
        (message.topic, json.loads(message.payload))
    )
    client.connect("127.0.0.1", broker_port)
    client.subscribe("#", qos=1)
    client.loop_start()
    try:
        assert is_subscribed.wait(30)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


def record_hub_exports(directory, database, broker_port):
    """Return every export and schema of a hub on `database`, and its commands' listings."""
    with serve_hub(directory, database, broker_port) as address:
        paths = [*EXPORT_PATHS, *(f"/api/schemas/{kind}.json" for kind in MESSAGE_KINDS)]
        outputs = {path: fetch_text(address + path) for path in paths}
    masks = dict.fromkeys(VARIABLE_UNIT_FIELDS, "*")
    units = [json.dumps(unit | masks) for unit in json.loads(outputs["/api/units"])]
    outputs["/api/units"] = "\n".join(sorted(units))
    for command in ("site", "night", "user"):
        outputs[command] = run_arud(directory, "hub", command, "--database", database).stdout
    return outputs


def record_import(directory, database, broker_port):
    """Return the exports of a new hub that has imported `directory`/results and /state."""
    arguments = ("hub", "import", "results", "state", "--database", database)
    run_arud(directory, *arguments, expected_status=1)  # the undated recording is left out
    with serve_hub(directory, database, broker_port) as address:
        return {
            table: mask_column(fetch_text(f"{address}/api/{table}.csv?source=all"), "updated")
            for table in ("counts", "digests", "detections")
        }


def mask_column(csv_text, column):
    """Return the rows of `csv_text` as lines of JSON, with `column` masked."""
    rows = csv.DictReader(io.StringIO(csv_text))
    return "\n".join(json.dumps(row | {column: "*"}) for row in rows)


def record_commands_and_alerts(directory, database, broker_port):
    """Return the messages of a tuning command, its reply, and an alert."""
    mqtt = {"url": f"mqtt://127.0.0.1:{broker_port}"}
    settings = UNIT_SETTINGS | {"state_dir": "tuned-state", "mqtt": mqtt}
    (directory / "tuned.yaml").write_text(yaml.safe_dump(settings))
    command = [*ARUD_COMMAND, "run", "-c", "tuned.yaml", "--replay", *[FIRST_RECORDING] * 20]
    with (
        subscribe_to_all(broker_port) as messages,
        serve_hub(directory, database, broker_port) as address,
    ):
        with subprocess.Popen(command, cwd=directory, env=get_environment()) as unit:
            try:
                wait_until(lambda: "marsh-01" in fetch_text(f"{address}/api/units"))
                options = ("marsh-01", "detector.threshold=0.6", "--wait=60")
                run_arud(directory, "hub", "tune", *options, "--database", database)
            finally:
                unit.terminate()
        # A replay raises no alert, so its last status is sent again as that of a live unit.
        status = [body for topic, body in messages if topic.endswith("/status")][-1]
        status = status | {"unit": "live-02", "journal": "j2", "source": "live", "online": False}
        publish.single(
            "arud/v1/live-02/status", json.dumps(status), 1, hostname="127.0.0.1", port=broker_port
        )
        wait_until(lambda: any(topic.endswith("/alerts") for topic, _ in messages))
    outputs = {}
    for topic, body in messages:
        is_tuning = body.get("request", {}).get("settings") is not None
        if is_tuning or topic.endswith(("/reply", "/alerts")):
            masks = {name: "*" for name in ("id", "expires", "utc", "detail") if name in body}
            outputs.setdefault(topic, json.dumps(body | masks))
    return outputs


@contextmanager
def serve_hub(directory, database, broker_port):
    """Run a hub on `database`, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (directory / "read-token").write_text(READ_TOKEN)
    (directory / "password").write_text(PASSWORD)
    web = {"port": port, "read_token_file": "read-token", "password_file": "password"}
    settings = {"database": database, "web": web, "alerts": {"after_s": 1}}
    settings["mqtt"] = {"url": f"mqtt://127.0.0.1:{broker_port}"}
    (directory / "serve.yaml").write_text(yaml.safe_dump(settings))
    command = [*ARUD_COMMAND, "hub", "-c", "serve.yaml"]
    address = f"http://127.0.0.1:{port}"

    def is_serving():
        assert process.poll() is None, "the hub exited"
        with suppress(URLError):
            return fetch_text(f"{address}/api/dictionary.csv")

    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(is_serving)
            yield address
        finally:
            process.kill()


def fetch_text(url):
    """Return the response's text. An error gives its status only, and an archive its members."""
    request = Request(url, headers={"Authorization": f"Bearer {READ_TOKEN}"})
    try:
        with urlopen(request, timeout=120) as response:
            content = response.read()
    except HTTPError as error:
        return f"HTTP {error.code}"
    if not content.startswith(b"PK"):
        return content.decode()
    archive = zipfile.ZipFile(io.BytesIO(content))
    lines = []
    for name in sorted(archive.namelist()):
        if name.startswith("xl/worksheets/") or name.endswith(".csv"):
            lines.append(f"{name} {hashlib.sha256(archive.read(name)).hexdigest()}")
        else:
            lines.append(name)
    return "\n".join(lines)


def wait_until(condition, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, f"timed out after {timeout_s} s"
        time.sleep(0.1)
