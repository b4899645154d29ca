"""Print the top three soundscape labels of each file, or install the tagger."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from arud.cli.options import add_channel_option, add_jobs_option, print_error
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.tagging.tagger import Tagger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the arguments of `arud tag`."""
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="files or folders")
    add("--model", default="yamnet", metavar="NAME|FILE", help="default: yamnet")
    add(
        "--vocabulary",
        choices=["outdoor", "challenge"],
        help="for YAMNet: outdoor (the default), or DCASE 2018's 41 (the default with -o)",
    )
    add("-o", "--output", type=Path, metavar="FILE.csv", help="write the challenge's submission")
    add_channel_option(parser)
    add_jobs_option(parser)
    add(
        "--install",
        nargs="?",
        const="",
        metavar="FILE",
        help="install YAMNet, from its makers or from this file",
    )


def run(args: argparse.Namespace) -> int:
    """Run `arud tag`, and return its exit status."""
    if args.install is None and not args.paths:
        raise ArudError("give files to tag, or --install")
    if args.install is not None:
        from arud.tagging.yamnet import install_yamnet

        source_path = Path(args.install) if args.install else None
        print(f"YAMNet is at {install_yamnet(source_path)}")
    if not args.paths:
        return 0
    return _tag_files(args)


def _tag_files(args: argparse.Namespace) -> int:
    from arud.audio.discovery import find_audio_files
    from arud.fileio import open_atomic_text
    from arud.formats.dcase import SUBMISSION_COLUMNS
    from arud.formats.tables import write_csv
    from arud.tagging.files import score_files
    from arud.tagging.tagger import get_top_labels

    tagger = _load_selected_tagger(args)
    paths = list(find_audio_files(args.paths))
    results = score_files(tagger, paths, args.channel, args.jobs)
    exit_status = 0
    submission_rows = []
    for path, scores in zip(paths, results, strict=True):
        if isinstance(scores, ArudError):
            exit_status = print_error(scores)
            continue
        top_labels = get_top_labels(scores)
        summary = ", ".join(f"{label} {scores[label]:.2f}" for label in top_labels)
        print(f"{path}: {summary}")
        submission_rows.append((path.name, " ".join(top_labels)))
    if args.output:
        with open_atomic_text(args.output) as file:
            write_csv(file, SUBMISSION_COLUMNS, submission_rows)
    return exit_status


def _load_selected_tagger(args: argparse.Namespace) -> Tagger:
    from arud.tagging.models import load_tagger
    from arud.tagging.vocabulary import VOCABULARIES
    from arud.tagging.yamnet import Yamnet

    default_vocabulary = "challenge" if args.output else "outdoor"
    tagger = load_tagger(args.model, VOCABULARIES[args.vocabulary or default_vocabulary])
    if args.vocabulary and not isinstance(tagger, Yamnet):
        raise ArudError(f"--vocabulary is for YAMNet; {args.model} has labels of its own")
    return tagger
