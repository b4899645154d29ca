"""Score a detector, its names for callers, or a tagger, on your own data or the public corpus.

--model also takes a tagger, or a baseline (flux, oldbird), whose --threshold is in dB.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from arud.cli.model_options import (
    add_model_options,
    build_call_rule,
    get_model_choices,
    parse_location_option,
)
from arud.cli.options import create_range_parser, require_extra
from arud.cli.train import add_recipe_options
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.datasets.sources import Sources
    from arud.evaluation.report import Report
    from arud.evaluation.scoring import Scorer
    from arud.models.bundle import Bundle

_SUBMISSION_SUFFIXES = (".csv", ".tsv", ".txt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the arguments of `arud evaluate`."""
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="annotated recordings, labelled clips")
    add("--split", choices=["validation", "test"], help="score this part of the corpus instead")
    add("--names", action="store_true", help="score the calls' names instead, as --taxa does")
    add("--labels", type=Path, metavar="FILE.csv", help="score audio, or a submission, by MAP@3")
    add(
        "--precision",
        type=create_range_parser(0, 1),
        default=0.95,
        metavar="P",
        help="to suggest a threshold",
    )
    add(
        "--tolerance",
        type=create_range_parser(0.01, 10),
        default=0.5,
        metavar="S",
        help="default: 0.5",
    )
    add("--folds", action="store_true", help="score each sensor at the others' threshold")
    add("--recipe", metavar="NAME|FILE", help="with --folds, train on the other sensors too")
    add("-o", "--output", type=Path, metavar="DIR", help="write the figures, curve and plot here")
    add("--json", action="store_true", help="print JSON, for scripts")
    add_model_options(parser, max_threshold=100)
    add_recipe_options(parser)


def run(args: argparse.Namespace) -> None:
    """Run `arud evaluate`."""
    if bool(args.paths) == bool(args.split):
        raise ArudError("give either your own data, or --split to score the corpus")
    if args.split and not args.data:
        raise ArudError("--split needs the corpus: give --data or set ARUD_DATA")
    if args.recipe and not args.folds:
        raise ArudError("--recipe goes with --folds")
    if args.labels:
        _print_tagging_report(args)
    else:
        with require_extra("train" if args.recipe else "plot"):
            _print_detector_report(args)


def _print_detector_report(args: argparse.Namespace) -> None:
    from arud.datasets.corpus import load_corpus
    from arud.datasets.user_data import load_user_data
    from arud.evaluation.report import format_report, replace_non_finite

    sources = load_corpus(args.data, args.split) if args.split else load_user_data(args.paths)
    if args.output:
        args.output.mkdir(parents=True, exist_ok=True)
    if args.names or args.taxa:
        report = _evaluate_taxa(args, sources)
    else:
        report = _evaluate_detection(args, sources)

    json_text = json.dumps(replace_non_finite(report), indent=2)
    if args.output:
        (args.output / "figures.json").write_text(json_text + "\n", "utf-8")
    print(json_text if args.json else format_report(report))


def _evaluate_detection(args: argparse.Namespace, sources: Sources) -> Report:
    from arud.evaluation.report import build_detection_report, build_fold_report, write_curve
    from arud.evaluation.scoring import Scores, score_sources

    scorer = _create_selected_scorer(args)
    if args.split:
        _warn_about_training_overlap(
            scorer.name, scorer.stations, sources, hint="--model default-held-out is unbiased"
        )
    scores = score_sources(scorer, sources, args.tolerance)
    report = build_detection_report(scores, scorer, args.precision)

    def score_without_sensor(sensor: str) -> tuple[Scorer, Scores]:
        if not args.recipe:
            return scorer, scores
        fold_scorer = _train_without_sensor(sensor, sources, args)
        return fold_scorer, score_sources(fold_scorer, sources, args.tolerance)

    if args.folds:
        report["folds"] = build_fold_report(sources, score_without_sensor, args.precision)
    if args.output:
        write_curve(scores.primary_matches, scorer, args.output)
    return report


def _evaluate_taxa(args: argparse.Namespace, sources: Sources) -> Report:
    from arud.datasets.sources import collect_taxon_clips
    from arud.domain.taxonomy import OTHER_LABEL
    from arud.evaluation.taxa import build_taxon_report, predict_clip_taxa

    bundle = _load_selected_bundle(args)
    if args.folds:
        raise ArudError("names are not scored in --folds")
    if not (bundle.taxa or (bundle.second_stage and bundle.assigns_taxa)):
        raise ArudError("no model gives names here: give --location, --taxa or --second-stage")
    if args.split and bundle.taxa:
        hint = "docs/accuracy.md has unbiased ones"
        _warn_about_training_overlap(bundle.taxa.id, bundle.taxa.card.stations, sources, hint)

    results = predict_clip_taxa(bundle, collect_taxon_clips(sources), build_call_rule(args, bundle))
    if not results:
        raise ArudError(
            "no call has a taxon: use directories such as calls/AMRE, or label annotations"
        )
    if bundle.taxa and not bundle.second_stage:
        codes = bundle.taxa.card.taxa
    else:
        true_codes = {true_taxon.rpartition("/")[2] for true_taxon, _ in results}
        codes = tuple(sorted(true_codes - {OTHER_LABEL}))
    codes_by_row = {"all": codes} | {code: (code,) for code in codes}
    return {
        "detector": bundle.detector.id,
        "model": bundle.id,
        "taxa": build_taxon_report(results, codes_by_row),
    }


def _print_tagging_report(args: argparse.Namespace) -> None:
    from arud.formats.dcase import read_clip_labels, read_submission
    from arud.tagging.files import compute_map_at_3, find_labelled_files, predict_labelled_files
    from arud.tagging.models import load_tagger
    from arud.tagging.vocabulary import build_vocabulary

    labels = read_clip_labels(args.labels)
    is_submission = len(args.paths) == 1 and args.paths[0].suffix.lower() in _SUBMISSION_SUFFIXES
    if is_submission:
        predictions = read_submission(args.paths[0])
        results = [(labels[key].label, predictions[key]) for key in labels if key in predictions]
    else:
        files = find_labelled_files(args.paths, args.labels)
        vocabulary = build_vocabulary({clip_label.label for clip_label in labels.values()})
        results = predict_labelled_files(load_tagger(args.model or "yamnet", vocabulary), files)
    if not results:
        raise ArudError(f"{args.labels} has a label for none of these clips")

    map_at_3 = compute_map_at_3(results)
    if args.json:
        report = {"map_at_3": map_at_3, "scored": len(results), "labelled": len(labels)}
        print(json.dumps(report, indent=2))
    else:
        print(f"MAP@3 {map_at_3:.4f} on {len(results):,} of the {len(labels):,} labelled clips")


def _load_selected_bundle(args: argparse.Namespace) -> Bundle:
    from arud.models.bundle import load_bundle

    if args.threshold is not None and args.threshold > 1:
        raise ArudError(f"--threshold: expected a confidence from 0 to 1, not {args.threshold:g}")
    return load_bundle(get_model_choices(args), parse_location_option(args))


def _create_selected_scorer(args: argparse.Namespace) -> Scorer:
    from arud.evaluation.scoring import BASELINES, create_bundle_scorer

    if args.model not in BASELINES:
        bundle = _load_selected_bundle(args)
        return create_bundle_scorer(bundle, build_call_rule(args, bundle))
    if args.threshold is None:
        return BASELINES[args.model]
    return replace(BASELINES[args.model], threshold=args.threshold)


def _warn_about_training_overlap(
    model_id: str, training_stations: tuple[str, ...], sources: Sources, hint: str
) -> None:
    shared_stations = {clip.group for clip in sources.clips} & set(training_stations)
    if shared_stations:
        names = ", ".join(sorted(shared_stations))
        print(
            f"{model_id} was trained on {names}, so these metrics are optimistic; {hint}",
            file=sys.stderr,
        )


def _train_without_sensor(sensor: str, sources: Sources, args: argparse.Namespace) -> Scorer:
    from arud.config import parse_assignments
    from arud.evaluation.scoring import create_bundle_scorer
    from arud.training.detector import train_detector
    from arud.training.recipe import DetectorRecipe, TrainingJob, load_recipe

    recipe = load_recipe(args.recipe, parse_assignments(args.set))
    if not isinstance(recipe, DetectorRecipe):
        raise ArudError(f"--folds trains detectors only, and --recipe {args.recipe} is not for one")
    job = TrainingJob(recipe, args.work, args.jobs, args.data, sources.exclude_group(sensor))
    detector = train_detector(job, args.work / f"without-{sensor}.tflite")
    return create_bundle_scorer(replace(_load_selected_bundle(args), detector=detector))
