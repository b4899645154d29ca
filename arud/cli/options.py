"""Options, argument types and error reporting that several commands share."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from arud.errors import ArudError, format_install_command

DEFAULT_CONFIG_PATH = Path("/etc/arud/arud.yaml")


def add_config_option(parser: argparse.ArgumentParser) -> None:
    """Add `--config`, the path of a unit's configuration file."""
    parser.add_argument(
        "-c",
        "--config",
        type=Path,
        default=DEFAULT_CONFIG_PATH,
        metavar="FILE",
        help="the unit's settings (default: %(default)s)",
    )


def add_channel_option(parser: argparse.ArgumentParser) -> None:
    """Add `--channel`, the channel of each audio file to analyse."""
    parser.add_argument(
        "--channel",
        type=create_range_parser(1, 1024, int),
        metavar="N",
        help="the channel to analyse; channels are never mixed "
        "(default: the first that has a microphone)",
    )


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    """Add `--jobs`, the number of cores to use."""
    parser.add_argument(
        "--jobs",
        type=create_range_parser(1, 1024, int),
        default=os.process_cpu_count() or 1,
        metavar="N",
        help="default: all cores",
    )


def add_corpus_option(parser: argparse.ArgumentParser) -> None:
    """Add `--data`, the directory of the public corpus."""
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("ARUD_DATA"),
        metavar="DIR",
        help="the public corpus (default: $ARUD_DATA)",
    )


def create_range_parser(
    minimum: float, maximum: float, number_type: type = float
) -> Callable[[str], float]:
    """Return an argparse `type` that accepts a `number_type` from `minimum` to `maximum`."""

    def parse_number(text: str) -> float:
        with suppress(ValueError):
            value = number_type(text)
            if minimum <= value <= maximum:
                return value
        noun = "whole number" if number_type is int else "number"
        message = f"expected a {noun} from {minimum:g} to {maximum:g}, not {text}"
        raise argparse.ArgumentTypeError(message)

    return parse_number


def print_error(error: object) -> int:
    """Print `error` to standard error, and return the exit status for a failure."""
    print(f"arud: {error}", file=sys.stderr)
    return 1


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a missing import in the block to an error that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = format_install_command(extra)
        raise ArudError(f"this command needs {error.name}; run: {command}") from None
