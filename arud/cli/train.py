"""Train a model by a recipe, on the public corpus, on your own data, or on both."""

import argparse
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arud.cli.options import add_corpus_option, create_range_parser, require_extra
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.models.storage import LoadedModel

_TASK_BY_OPTION = {"labels": "tagger", "false_alarms": "detector", "validate": "detector"}


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that any training run takes: corpus, overrides, directory and workers."""
    add_corpus_option(parser)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one setting of the recipe, such as context=experts",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("runs"),
        metavar="DIR",
        help="for scenes and checkpoints; a second run resumes from it (default: %(default)s)",
    )
    parser.add_argument(
        "--jobs", type=create_range_parser(1, 256, int), default=os.process_cpu_count(), metavar="N"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `arud train`."""
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="annotated recordings, labelled clips"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.tflite")
    parser.add_argument(
        "--recipe",
        metavar="NAME|FILE",
        help="default, paper, site, taxa, tagger or a YAML file (default: site with your own data)",
    )
    for option, help_text in (
        ("--false-alarms", "audio that holds no calls"),
        ("--validate", "data to calibrate on, not to train on"),
    ):
        parser.add_argument(
            option, nargs="+", type=Path, default=[], metavar="PATH", help=help_text
        )
    parser.add_argument("--labels", type=Path, metavar="FILE.csv", help="for a tagger: fname,label")
    add_recipe_options(parser)


def run(args: argparse.Namespace) -> None:
    """Train the model that the recipe describes, and print its id."""
    if args.output.suffix != ".tflite":
        raise ArudError(f"{args.output}: expected a name that ends in .tflite")
    with require_extra("train"):
        if not find_spec("tensorflow"):  # it is not imported until the scenes have been generated
            raise ModuleNotFoundError(name="tensorflow")
        model = _train_model(args)
    model.save(args.output)
    print(f"{args.output}: {model.id}, threshold {model.card.threshold}, {model.card.licence}")


def _get_recipe_name(args: argparse.Namespace) -> str:
    if args.recipe:
        return str(args.recipe)
    if args.labels:
        return "tagger"
    if args.paths or args.false_alarms:
        return "site"
    return "default"


def _train_model(args: argparse.Namespace) -> LoadedModel[Any]:
    from arud.config import parse_assignments
    from arud.datasets.user_data import load_false_alarms, load_user_data
    from arud.tagging.files import find_labelled_files
    from arud.training.detector import train_detector
    from arud.training.recipe import DetectorRecipe, TaggerRecipe, TrainingJob, load_recipe
    from arud.training.tagger import train_tagger
    from arud.training.taxa import train_taxa

    recipe = load_recipe(_get_recipe_name(args), parse_assignments(args.set))
    for option, task in _TASK_BY_OPTION.items():
        if getattr(args, option) and recipe.task != task:
            raise ArudError(f"--{option.replace('_', '-')} is not for a {recipe.task} recipe")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(recipe, TaggerRecipe):
        files = find_labelled_files(args.paths, args.labels)
        return train_tagger(TrainingJob(recipe, args.work, args.jobs), files)
    job: TrainingJob[Any] = TrainingJob(
        recipe=recipe,
        work_directory=args.work,
        worker_count=args.jobs,
        corpus_directory=args.data,
        user_sources=load_user_data(args.paths) + load_false_alarms(args.false_alarms),
        user_validation=load_user_data(args.validate),
    )
    if isinstance(recipe, DetectorRecipe):
        return train_detector(job, args.output)
    return train_taxa(job)
