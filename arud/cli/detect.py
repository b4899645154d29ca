"""Find flight calls in audio files. Without -o, they are printed."""

import argparse
import gc
import sys
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from arud.cli.model_options import add_model_options, get_model_choices, parse_location_option
from arud.cli.options import (
    add_channel_option,
    add_jobs_option,
    create_range_parser,
    print_error,
    require_extra,
)
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.batch.analysis import FileReport
    from arud.batch.deployment_matching import ExcludedRecording
    from arud.batch.options import BatchOptions, SettingsResolver
    from arud.batch.planner import Task
    from arud.batch.recordings import Recording

_DEFAULT_CLIP_DURATION_S = 2  # an int, since `serialize_settings` stores the literal
_OPTIONS_THAT_WRITE_FILES = ("clips", "clip_duration", "confidence", "faults", "plot", "tagger")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `arud detect` to `parser`."""
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="files or folders")
    parser.add_argument(
        "--install",
        nargs="?",
        const="",
        metavar="NAME|FILE",
        help="install a second stage: nighthawk (North America) or birdnet (elsewhere), from its "
        "makers or from their files; by default the one for --location, or nighthawk",
    )
    add_channel_option(parser)
    parser.add_argument("--zone", help="of recorders that do not say: UTC, UTC-4, America/New_York")
    parser.add_argument("--start", metavar="UTC", help="when the one file began")
    add_jobs_option(parser)
    parser.add_argument("--format", choices=["csv", "raven", "audacity", "birdvox"], default="csv")
    parser.add_argument("--language", metavar="CODE", help="of species' names, such as nl or de")
    parser.add_argument(
        "--hours", action="store_true", help="count by the hour, with the time listened"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write results here; a rerun resumes"
    )

    outputs = parser.add_argument_group("with -o")
    outputs.add_argument("-c", "--clips", action="store_true", help="cut a clip of each call")
    outputs.add_argument(
        "-d",
        "--clip-duration",
        type=create_range_parser(0.1, 60),
        metavar="S",
        help=f"default: {_DEFAULT_CLIP_DURATION_S}",
    )
    outputs.add_argument(
        "-C", "--confidence", action="store_true", help="write the confidence curve"
    )
    outputs.add_argument("-f", "--faults", action="store_true", help="list the signal's faults")
    outputs.add_argument("--plot", action="store_true", help="draw each night")

    hub = parser.add_argument_group("for arud hub import")
    hub.add_argument("--site", metavar="NAME", help="where all these recordings are from")
    hub.add_argument(
        "--deployments", type=Path, metavar="FILE.csv", help="a row for each folder or serial"
    )
    hub.add_argument(
        "--tagger", metavar="NAME|FILE", help="or none; by default yamnet, for files with a site"
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    """Run `arud detect`, and return its exit status."""
    if args.install is not None:
        _install_second_stage(args)
    elif not args.paths:
        raise ArudError("give files or folders to listen to, or --install")
    if not args.paths:
        return 0
    return _detect_calls(args)


def _install_second_stage(args: argparse.Namespace) -> None:
    from arud.models.bundle import SECOND_STAGE_TITLES
    from arud.models.cards import SecondStageCard
    from arud.models.installation import install_second_stage
    from arud.models.storage import load_card

    model_path = install_second_stage(args.install, parse_location_option(args))
    card = load_card(SecondStageCard, model_path)
    print(f"{SECOND_STAGE_TITLES[card.name]} is at {model_path}")
    print(*card.training_data, sep="\n")
    print(f"Its licence is {card.licence}: for non-commercial use only.")


def _detect_calls(args: argparse.Namespace) -> int:
    _validate_arguments(args)
    errors: list[str] = []
    # Modules and tasks live for the whole run, so garbage collection of them only wastes time.
    gc.disable()
    try:
        from arud.batch.options import SettingsResolver
        from arud.batch.outputs import write_table_header
        from arud.batch.runner import run_tasks

        resolver = SettingsResolver(_build_options(args))
        tasks = _plan_run(args, resolver, errors)
    finally:
        gc.freeze()
        gc.enable()

    stream = None
    if not args.output and not args.hours:
        stream = sys.stdout
        write_table_header(stream, args.format)
        stream.flush()  # otherwise each forked worker would inherit a copy of the buffer
    reports = []
    for report in run_tasks(tasks, resolver, args.jobs, stream):
        if report.error:
            _report_errors([report.error], errors)
        if report.warning:
            _print_messages([report.warning])
        reports.append(report)

    if args.hours or args.plot:
        _write_summaries(args, reports, errors)
    if args.output:
        _print_outcome(args, tasks, reports)
    return 1 if errors else 0


def _validate_arguments(args: argparse.Namespace) -> None:
    """Reject invalid combinations and missing extras, before hours are spent on the audio."""
    for option in _OPTIONS_THAT_WRITE_FILES:
        if getattr(args, option) and not args.output:
            raise ArudError(f"--{option.replace('_', '-')} writes files, so give -o DIR")
    if args.deployments and (args.site or args.location):
        raise ArudError(
            "--deployments gives the sites and positions, so leave out --site and --location"
        )
    if args.plot:
        with require_extra("plot"):
            import_module("matplotlib")
    if args.confidence and args.format == "birdvox":
        with require_extra("birdvox"):
            import_module("h5py")


def _build_options(args: argparse.Namespace) -> BatchOptions:
    from arud.batch.options import BatchOptions

    clip_duration_s = args.clip_duration
    if args.clips and clip_duration_s is None:
        clip_duration_s = _DEFAULT_CLIP_DURATION_S
    return BatchOptions(
        model_choices=get_model_choices(args),
        threshold=args.threshold,
        low_threshold=args.low_threshold,
        high_threshold=args.high_threshold,
        ignore_hz=tuple(args.ignore_hz),
        tagger_name=args.tagger,
        table_format=args.format,
        output_directory=args.output,
        clip_duration_s=clip_duration_s,
        write_confidence=args.confidence,
        write_faults=args.faults,
        write_hours=args.hours,
        language=args.language,
    )


def _plan_run(
    args: argparse.Namespace, resolver: SettingsResolver, errors: list[str]
) -> list[Task]:
    """Return the pending tasks. Files that must be left out are reported, and added to `errors`."""
    from arud.audio.timestamps import parse_zone
    from arud.batch.planner import plan_tasks
    from arud.batch.recordings import Deployment, normalize_site_name
    from arud.batch.results_directory import ResultsDirectory
    from arud.batch.warnings import WarningLog

    if args.zone:
        parse_zone(args.zone)  # raises if it is invalid
    site = None
    if args.site is not None:
        site = normalize_site_name(args.site)
    deployment = Deployment(site=site, coordinates=parse_location_option(args), zone=args.zone)
    sheet_rows = []
    if args.deployments:
        from arud.batch.deployment_matching import assign_deployments
        from arud.batch.deployments import read_deployments

        sheet_rows = read_deployments(args.deployments)

    recordings, read_errors = _find_input_recordings(args)
    sheet_errors = WarningLog()
    excluded: list[ExcludedRecording] = []
    if sheet_rows:
        recordings, excluded = assign_deployments(recordings, sheet_rows, deployment, sheet_errors)
    else:
        recordings = [replace(recording, deployment=deployment) for recording in recordings]
    _report_errors([*read_errors, *sheet_errors], errors)

    results_directory = None
    if args.output:
        results_directory = ResultsDirectory(args.output, args.paths, resolver.options)
    sheet_deployments = [row.deployment for row in sheet_rows]
    warnings = WarningLog()
    tasks = plan_tasks(
        recordings, excluded, sheet_deployments, resolver, results_directory, warnings
    )
    _print_messages(warnings)
    return tasks


def _find_input_recordings(args: argparse.Namespace) -> tuple[list[Recording], list[str]]:
    """Return the recordings, and a message for each file that cannot be read."""
    from arud.batch.discovery import find_recordings

    read_errors: list[str] = []
    recordings = find_recordings(args.paths, args.channel, args.output, read_errors.append)
    if len(recordings) + len(read_errors) > 1:
        if args.start:
            raise ArudError("--start dates one file, but several were given")
        if args.format != "csv" and not args.output:
            raise ArudError(f"--format {args.format} makes a table for each file, so give -o DIR")
    if args.start:
        from arud.formats.parsing import parse_utc

        recordings = [recording.override_start(parse_utc(args.start)) for recording in recordings]
    return recordings, read_errors


def _write_summaries(
    args: argparse.Namespace, reports: list[FileReport], errors: list[str]
) -> None:
    """Write the hour table and the plots. Damaged records are reported, and added to `errors`."""
    from arud.batch.hour_table import write_hour_table
    from arud.fileio import open_atomic_text
    from arud.formats.results.reader import read_analyzed_recordings, read_recording_results
    from arud.formats.results.records import AnalyzedRecording, RecordingResults

    if not args.output:
        unsaved_results = [report.unsaved_result for report in reports if report.unsaved_result]
        results_by_id = {result.analyzed.id: result.results for result in unsaved_results}
        recordings = [result.analyzed for result in unsaved_results]
        write_hour_table(sys.stdout, recordings, lambda analyzed: results_by_id[analyzed.id])
        return

    record_errors: set[str] = set()

    def load_results(analyzed: AnalyzedRecording) -> RecordingResults:
        try:
            return read_recording_results(analyzed)
        except ArudError as error:
            record_errors.add(str(error))
            return RecordingResults([], [])

    recordings = read_analyzed_recordings(args.output, record_errors.add)
    if args.hours:
        with open_atomic_text(args.output / "hours.csv") as file:
            write_hour_table(file, recordings, load_results)
    if args.plot:
        from arud.batch.plots import plot_nights

        plot_nights(recordings, load_results, args.output)
    _report_errors(sorted(record_errors), errors)


def _print_outcome(args: argparse.Namespace, tasks: list[Task], reports: list[FileReport]) -> None:
    """Print what was written to the results directory, and how to import it into a hub."""
    from arud.domain.formatting import format_count, format_duration

    if reports:
        calls = format_count(sum(report.call_count for report in reports), "call")
        duration = format_duration(sum(report.duration_s for report in reports))
        files = format_count(len(reports), "file")
        _print_messages([f"{calls} in {duration} of audio, from {files}; see {args.output}"])
    has_utc_results = any(
        recording.timebase == "utc" for task in tasks for recording in task.pending_recordings
    )
    if has_utc_results and (args.site or args.deployments):
        _print_messages([f"to bring these into the hub, run: arud hub import {args.output}"])


def _report_errors(messages: Iterable[str], errors: list[str]) -> None:
    """Print each message, and add it to `errors`, which determines the exit status."""
    for message in messages:
        print_error(message)
        errors.append(message)


def _print_messages(messages: Iterable[str]) -> None:
    sys.stderr.writelines(f"arud: {message}\n" for message in messages)
