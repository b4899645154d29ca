"""Show what the running unit is doing."""

import argparse
import json
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from arud.cli.options import DEFAULT_CONFIG_PATH, add_config_option
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.unit.system.control import JsonObject

_MAX_CALLS_SHOWN = 5
_VOLTAGE_LABELS = {None: "unknown", False: "good", True: "TOO LOW in the last day"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `arud status`."""
    add_config_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(args: argparse.Namespace) -> None:
    """Query the running unit and print its status."""
    from arud.unit.system.control import request_status

    status = request_status(find_state_dir(args.config))
    if args.json:
        print(json.dumps(status, indent=2))
        return
    for label, text in format_status_rows(status):
        print(f"{label:13}{text}")


def require_linux() -> None:
    """Raise `ArudError` on any other operating system."""
    if sys.platform != "linux":
        raise ArudError("a unit runs only on Linux. For recordings, use: arud detect")


def find_state_dir(config_path: Path) -> Path:
    """Return the state directory of the unit that uses `config_path`."""
    from arud.unit.config.state_dir import DEFAULT_STATE_DIR, load_state_dir
    from arud.unit.system.control import is_running

    require_linux()
    try:
        return load_state_dir(config_path)
    except ArudError:
        # The file is unreadable, but the service may be running on its last good copy.
        if config_path == DEFAULT_CONFIG_PATH and is_running(DEFAULT_STATE_DIR):
            return DEFAULT_STATE_DIR
        raise


def format_status_rows(status: JsonObject) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line that `arud status` prints."""
    site = status["site"]
    if status["site_name"]:
        site = f"{status['site_name']} ({site})"
    versions = f"model {status['model']}, settings {status['settings']}"
    yield "unit", f"{status['unit']} at {site}, {versions}"
    yield "state", ", ".join([status["health"], *status["faults"]])
    yield "microphone", _format_microphone(status)
    start = _format_local_time(status["listens_from"])
    end = _format_local_time(status["listens_until"])
    if start or end:
        yield "listens", f"from {start or 'now'} until {end or 'the sun returns'}"
    drift = _format_quantity(status["drift_ppm"], "ppm")
    yield "clock", f"{status['utc']}, {status['clock']}; card drift {drift}"
    yield "backlog", f"{status['backlog']} messages; {status['month_sent_mb']} MB sent this month"
    if status["lost"]:
        yield "damage", status["loss"]
    yield "disk free", _format_quantity(status["disk_free_mb"], "MB")
    yield "temperature", _format_quantity(status["temperature_c"], "C")
    yield "voltage", _VOLTAGE_LABELS[status["under_voltage"]]
    yield "tonight", f"{status['calls_tonight']} calls"
    for call in status["last_detections"][-_MAX_CALLS_SHOWN:]:
        yield "", format_call(call)
    if status["deaf"]:
        yield "PROBLEM", f"when it last tried to listen: {status['deaf']}"
    for component, problem in status["problems"].items():
        yield "PROBLEM", f"{component}: {problem}"


def format_call(call: JsonObject) -> str:
    """Return one line for an item of the status's `last_detections`."""
    line = f"{call['utc']}  {call['freq_hz']:5} Hz  confidence {call['confidence']:.2f}"
    line += f"  {call['english']}"
    if call["scientific"]:
        line += f" ({call['scientific']})"
    if call["test"]:
        line += "  (test)"
    return line


def _format_microphone(status: JsonObject) -> str:
    if not status["heard"]:
        return "not heard yet"
    parts = []
    if status["microphone"]:
        parts.append(status["microphone"])
    if status["heard_level_dbfs"]:
        parts.append(f"level {status['heard_level_dbfs']} dBFS")
    text = ", ".join([*parts, *status["heard_faults"]])
    if not status["level_dbfs"]:  # there is no current signal, so say when this was measured
        text += f", at {_format_local_time(status['heard'])}"
    return text


def _format_local_time(iso_time: str | None) -> str | None:
    if not iso_time:
        return None
    return f"{datetime.fromisoformat(iso_time).astimezone():%a %H:%M %Z}"


def _format_quantity(value: float | None, unit: str) -> str:
    return "unknown" if value is None else f"{value:,} {unit}"
