"""Play synthetic nights through real units, a broker and the hub. No hardware is needed."""

import argparse
import signal
import sys
from contextlib import suppress

from arud.cli.options import create_range_parser, require_extra
from arud.errors import ArudError

_NON_INTERACTIVE_SERVE_S = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `arud demo`."""
    parser.add_argument("--json", action="store_true", help="print each message whole")
    parser.add_argument(
        "--serve",
        type=create_range_parser(0, 1e6),
        metavar="S",
        help="how long to serve the pages "
        f"(default: until Ctrl-C; in a script, {_NON_INTERACTIVE_SERVE_S})",
    )


def run(args: argparse.Namespace) -> None:
    """Run the demo until it is interrupted, or for `--serve` seconds."""
    if sys.platform == "win32":
        raise ArudError("the demo runs a unit, which needs Linux or macOS; on Windows, use WSL")

    with require_extra("hub"):
        from arud.demo.runner import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve_s = args.serve
    if serve_s is None and not sys.stdout.isatty():
        serve_s = _NON_INTERACTIVE_SERVE_S
    with suppress(KeyboardInterrupt):
        run_demo(args.json, serve_s)
