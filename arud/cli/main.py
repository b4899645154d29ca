"""The entry point of the `arud` command."""

import argparse
import os
import sys
from collections.abc import Iterable
from importlib import import_module

from arud import __version__
from arud.cli.options import print_error
from arud.errors import ArudError

COMMANDS = (
    "demo",
    "detect",
    "tag",
    "setup",
    "devices",
    "check",
    "run",
    "status",
    "test",
    "export",
    "hub",
    "train",
    "evaluate",
)
_INTERRUPTED_EXIT_STATUS = 130


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to the process's, and return its exit status."""
    # The matrices are small, so a thread for each core would only spin and use battery power.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Searching for plugins would read the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    if argv is None:
        argv = sys.argv[1:]
    # If a command is given, only its own module is imported.
    command_names = argv[:1] if argv and argv[0] in COMMANDS else COMMANDS
    args = _build_parser(command_names).parse_args(_join_negative_locations(argv))

    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        exit_status = args.run(args) or 0
        sys.stdout.flush()
        return exit_status
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ArudError, OSError) as error:
        return print_error(error)
    except KeyboardInterrupt:
        return _INTERRUPTED_EXIT_STATUS


def _build_parser(command_names: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="arud", description="Hears birds' night flight calls.")
    parser.add_argument("--version", action="version", version=f"arud {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in command_names:
        module = import_module(f"arud.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _join_negative_locations(argv: list[str]) -> list[str]:
    """Join `--location -33.9,151.2` with `=`, or argparse would take the value for an option."""
    joined: list[str] = []
    for argument in argv:
        is_negative_number = argument.startswith("-") and argument[1:2].isdigit()
        if is_negative_number and joined and joined[-1] == "--location":
            joined[-1] = f"--location={argument}"
        else:
            joined.append(argument)
    return joined
