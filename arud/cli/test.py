"""Make the running unit listen now, whatever its schedule, and show what it hears.

What it detects is marked as a test, and stays out of the counts.
"""

import argparse
import time
from typing import TYPE_CHECKING

from arud.cli.options import add_config_option, create_range_parser
from arud.cli.status import find_state_dir, format_call

if TYPE_CHECKING:
    from arud.unit.system.control import JsonObject

_METER_FLOOR_DBFS = -90
_METER_STEP_DB = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `arud test`."""
    add_config_option(parser)
    parser.add_argument(
        "--minutes", type=create_range_parser(0.01, 60), default=5, help="default: 5"
    )


def run(args: argparse.Namespace) -> None:
    """Put the unit in test mode, and print its level each second and every new call."""
    from arud.unit.system.control import request_status, start_test

    state_dir = find_state_dir(args.config)
    duration_s = 60 * args.minutes
    deadline_s = time.monotonic() + duration_s
    with start_test(state_dir, duration_s) as initial_status:
        seen_calls = set(map(format_call, initial_status["last_detections"]))
        print(f"Listening for {args.minutes:g} minutes. Ctrl-C ends the test.", flush=True)
        while time.monotonic() < deadline_s:
            time.sleep(1)
            status = request_status(state_dir)
            print(_format_level_meter(status), flush=True)
            for line in map(format_call, status["last_detections"]):
                if line not in seen_calls:
                    seen_calls.add(line)
                    print(f"call  {line}", flush=True)


def _format_level_meter(status: JsonObject) -> str:
    problems = " ".join([*status["faults"], status["problems"].get("microphone", "")])
    level_dbfs = status["level_dbfs"]
    if level_dbfs is None:
        return f"{status['health']} {problems}"
    bar = "#" * round((level_dbfs - _METER_FLOOR_DBFS) / _METER_STEP_DB)
    return f"{level_dbfs:6.1f} dBFS {bar} {problems}"
