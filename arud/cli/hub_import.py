"""`arud hub import`: imports units' state directories, and results of `arud detect`."""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from arud.cli.options import print_error
from arud.errors import ArudError

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from arud.hub.config import HubConfig
    from arud.hub.ingest.results import ImportSummary

type _ErrorCallback = Callable[[str], None]

_PROGRESS_DELAY_S = 1  # a shorter task shows no progress bar
# For each time base other than UTC, the option of `arud detect` that converts it.
_MISSING_OPTION_BY_CLOCK = {"recorder": "zone", "elapsed": "start"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the directories to import, and the defaults for their recordings."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--site", metavar="NAME", help="for recordings whose results name none")
    parser.add_argument("--location", metavar="LAT,LON", help="for those that give no position")


def run(config: HubConfig, args: argparse.Namespace) -> int:
    """Import each directory. Return 1 if anything in them had to be skipped, and otherwise 0."""
    from arud.formats.results.reader import is_results_directory
    from arud.hub.database import open_database
    from arud.hub.db.import_lock import hold_import_lock

    for path in args.paths:
        _validate_directory(path, args)
    engine = open_database(config.database_address)
    exit_status = 0
    has_imported = False
    start_ns = time.time_ns()
    try:
        with hold_import_lock(engine, lambda: print("Waiting for another import to finish.")):
            for path in args.paths:
                errors: list[str] = []
                if is_results_directory(path):
                    has_imported |= _import_results_directory(engine, path, args, errors.append)
                else:
                    has_imported |= _import_state_directory(engine, path, errors.append)
                for error in errors:
                    print_error(error)
                    exit_status = 1
            _refresh_summaries(engine, config)
        _print_microphone_faults(engine, start_ns)
    finally:
        engine.dispose()
    if has_imported:
        print("To see the calls, run `arud hub` if it is not running, and open Night or Review.")
    return exit_status


def _validate_directory(path: Path, args: argparse.Namespace) -> None:
    """Raise `ArudError` unless `path` is a results directory, or a state directory."""
    from arud.formats.results.reader import is_results_directory
    from arud.unit.journal.reader import StateDirectoryPermissionError, find_database_paths

    if not path.is_dir():
        raise ArudError(f"the directory {path} does not exist")
    if is_results_directory(path):
        return
    try:
        find_database_paths(path)
    except StateDirectoryPermissionError:
        raise
    except ArudError as error:
        raise ArudError(
            f"{error}; nor is it a results folder. For a card of recordings, first run: "
            f"arud detect {path} -o DIR --site NAME --location LAT,LON"
        ) from None
    if args.site or args.location:
        raise ArudError(f"{path} is a unit's, which knows its own site; see `arud hub site --help`")


def _import_state_directory(engine: Engine, directory: Path, on_error: _ErrorCallback) -> bool:
    """Import a unit's journals, and return whether any could be read."""
    from arud.domain.formatting import format_count
    from arud.hub.ingest.intake import import_journal
    from arud.hub.ingest.sequenced import IngestCounts
    from arud.unit.journal.reader import iter_journal_readers

    has_imported = False
    for reader in iter_journal_readers(directory, on_error):
        counts = IngestCounts()
        for journal in reader.iter_journal_messages():
            counts += import_journal(engine, journal.stored_messages, journal.provisional_messages)
        if reader.unit == "unknown" and not counts.message_count:
            continue  # the file is damaged, which `on_error` has already reported
        has_imported = True
        messages = format_count(counts.message_count, "new message")
        calls = format_count(counts.call_count, "new call")
        print(f"{reader.path}: {messages} from {reader.unit}, with {calls}")
    return has_imported


def _import_results_directory(
    engine: Engine, directory: Path, args: argparse.Namespace, on_error: _ErrorCallback
) -> bool:
    """Import the results of `arud detect`, and return whether the hub now has any of them."""
    from tqdm import tqdm

    from arud.formats.parsing import parse_position
    from arud.formats.results.exclusions import read_exclusions
    from arud.formats.results.reader import read_current_records
    from arud.hub.ingest.results import import_results
    from arud.hub.sites import validate_site_name

    site_name = None
    if args.site is not None:
        site_name = validate_site_name(args.site)
    coordinates = None
    if args.location is not None:
        coordinates = parse_position(args.location)
    records = read_current_records(directory, on_error)
    exclusions = read_exclusions(directory)
    if not records and not exclusions:
        on_error(f"{directory} holds no results; run arud detect into it first")
        return False
    with tqdm(
        desc="importing",
        total=len(records),
        unit=" recordings",
        disable=None,
        delay=_PROGRESS_DELAY_S,
        leave=False,
    ) as progress:
        summary = import_results(
            engine, records, exclusions, on_error, progress.update, site_name, coordinates
        )
    _print_import_summary(directory, summary)
    for sentence in _describe_corrections(summary):
        print(f"  {sentence}")
    _report_undated_recordings(summary, on_error)
    return summary.new_count + summary.replaced_count + summary.unchanged_count > 0


def _print_import_summary(directory: Path, summary: ImportSummary) -> None:
    from arud.domain.formatting import format_count, format_duration

    print(
        f"{directory}: {format_count(summary.new_count, 'new recording')}, "
        f"{summary.replaced_count:,} replaced, {summary.unchanged_count:,} unchanged"
    )
    for site in sorted(summary.listened_s_by_site, key=lambda site: site.name):
        calls = format_count(summary.call_count_by_site[site], "call")
        print(f"  {site.name}: {calls} in {format_duration(summary.listened_s_by_site[site])}")
        if site.is_removed:
            print("    It is removed, so they are not counted; see `arud hub site restore`.")
        if site.coordinates is None:
            print("    It has no position, so twilight is not left out; see `arud hub site set`.")
    if summary.untagged_sites:
        print(
            "  No tagger heard some of them, so they have no clips to review, and a night of rain\n"
            "  may pass for a quiet one. Run `arud tag --install`, then `arud detect` with a site\n"
            "  again, and import that."
        )
    for alias, site in sorted(summary.site_aliases, key=lambda pair: pair[0]):
        print(f"  What the results call {alias} is the site {site.name}.")


def _describe_corrections(summary: ImportSummary) -> Iterator[str]:
    """Yield a sentence for each kind of thing that the import moved, kept or removed."""
    from arud.domain.formatting import format_count

    yield from summary.site_messages
    for (old_name, new_name), count in sorted(summary.moved_counts.items()):
        yield f"Moved {format_count(count, 'recording')} from {old_name} to {new_name}."
    descriptions = (
        (summary.redated_count, "recording", "Corrected the start of {}."),
        (summary.older_count, "recording", "Replaced a later analysis of {} with this older one."),
        (summary.truncated_count, "recording", "Skipped {}, of which the hub has a longer copy."),
        (summary.verdict_count, "verdict", "Kept {}."),
        (summary.retained_call_count, "reviewed call", "Kept {} that this analysis did not find."),
        (
            summary.marked_count,
            "recording",
            "A bad or removed night applies to {}; `arud hub night` lists them.",
        ),
        (
            summary.excluded_count,
            "recording",
            "Removed {} from the counts, as left out by the deployments sheet.",
        ),
        (
            summary.excluded_verdict_count,
            "verdict",
            "Kept {} on what was left out, in case the sheet includes it again.",
        ),
    )
    for count, noun, template in descriptions:
        if count:
            yield template.format(format_count(count, noun))


def _report_undated_recordings(summary: ImportSummary, on_error: _ErrorCallback) -> None:
    from arud.domain.formatting import format_count

    for clock, option in _MISSING_OPTION_BY_CLOCK.items():
        paths = [
            recording.path for recording in summary.undated_recordings if recording.clock == clock
        ]
        if paths:
            on_error(
                f"left out {format_count(len(paths), 'recording')} with no known {option}, "
                f"such as {paths[0]}; run arud detect again with --{option}"
            )


def _print_microphone_faults(engine: Engine, start_ns: int) -> None:
    from arud.hub.db.engine import open_snapshot
    from arud.hub.report.microphone_warnings import describe_microphone_faults

    with open_snapshot(engine) as connection:
        for warning in describe_microphone_faults(connection, start_ns):
            print(warning)


def _refresh_summaries(engine: Engine, config: HubConfig) -> None:
    from tqdm import tqdm

    from arud.hub.counts.summary_store import count_stale_nights, recompute_stale_nights
    from arud.hub.db.engine import open_snapshot

    with open_snapshot(engine) as connection:
        stale_night_count = count_stale_nights(connection)
    with tqdm(
        desc="summing",
        total=stale_night_count,
        unit=" nights",
        disable=None,
        delay=_PROGRESS_DELAY_S,
        leave=False,
    ) as progress:
        for night_count in recompute_stale_nights(engine, config.counts):
            progress.update(night_count)
