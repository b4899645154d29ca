"""Validate the settings, then try the microphone, models, disk, clock, hours and broker."""

import argparse

from arud.cli.options import add_config_option
from arud.cli.status import require_linux

# The keys of `diagnostics.runner.CHECKS`, repeated so that parsing arguments imports no models.
CHECK_NAMES = [
    "microphone",
    "model",
    "second-stage",
    "taxa",
    "tagger",
    "disk",
    "journal",
    "clock",
    "hours",
    "power",
    "broker",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `arud check`."""
    add_config_option(parser)
    parser.add_argument("--only", choices=CHECK_NAMES, help="try this part alone")


def run(args: argparse.Namespace) -> int:
    """Print one line for each check, and return 1 if any failed."""
    from arud.unit.config.schedule import describe_schedule
    from arud.unit.config.settings import load_config
    from arud.unit.diagnostics.runner import run_checks

    require_linux()
    config = load_config(args.config)
    print(f"ok    settings    unit {config.unit}, listening: {describe_schedule(config.schedule)}")
    names = [args.only] if args.only else CHECK_NAMES
    exit_status = 0
    for result in run_checks(config, names):
        print(f"{result.outcome:6}{result.name:11} {result.detail}", flush=True)
        if result.outcome == "FAIL":
            exit_status = 1
    return exit_status
