"""Print a unit's journal as CSV, from its state folder or a pulled card."""

import argparse
import sys
from contextlib import ExitStack
from itertools import chain
from operator import itemgetter
from pathlib import Path

from arud.cli.options import create_range_parser, print_error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `arud export` to `parser`."""
    parser.add_argument("state_dir", type=Path, metavar="STATE_DIR")
    table_options = parser.add_mutually_exclusive_group()
    table_options.add_argument(
        "--threshold",
        type=create_range_parser(0, 1),
        metavar="P",
        help="recount at this confidence (default: the calls as the unit counted them)",
    )
    table_options.add_argument(
        "--effort", action="store_true", help="print the time listened and the gaps instead"
    )
    parser.add_argument(
        "--known-time",
        action="append",
        default=[],
        metavar="ID=UTC",
        help="dates a boot whose clock was never set: the boot's id and when it was switched on, "
        "or a call's id and when it was really heard. Give it once for each boot",
    )


def run(args: argparse.Namespace) -> int:
    """Print the table, and return 1 if any database was unreadable or has lost calls."""
    from arud.formats.tables import write_csv
    from arud.unit.journal import export
    from arud.unit.journal.reader import iter_journal_readers

    export.validate_threshold(args.threshold)
    problems: list[str] = []
    with ExitStack() as exit_stack:
        readers = list(iter_journal_readers(args.state_dir, problems.append, exit_stack))
        boot_times_s = export.resolve_boot_times(readers, args.known_time)
        columns: tuple[str, ...]
        if args.effort:
            columns = export.EFFORT_COLUMNS
            tables = [export.iter_effort_rows(reader, boot_times_s) for reader in readers]
        else:
            columns = export.CALL_COLUMNS
            tables = [
                export.iter_call_rows(reader, boot_times_s, args.threshold) for reader in readers
            ]
        write_csv(sys.stdout, columns, map(itemgetter(*columns), chain.from_iterable(tables)))

    for problem in problems:
        print_error(problem)
    return 1 if problems else 0
