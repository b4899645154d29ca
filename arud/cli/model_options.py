"""The options that select models and the call rule, for `arud detect` and `arud evaluate`."""

import argparse
from typing import TYPE_CHECKING

from arud.cli.options import create_range_parser

if TYPE_CHECKING:
    from arud.domain.detections import CallRule
    from arud.domain.locations import Coordinates
    from arud.models.bundle import Bundle, BundleOptions


def add_model_options(parser: argparse.ArgumentParser, max_threshold: float = 1) -> None:
    """Add the options to `parser`. `max_threshold` is the upper limit of `--threshold`."""
    group = parser.add_argument_group("models, and what counts as a call")
    group.add_argument(
        "--location", metavar="LAT,LON", help="where the audio is from, if the files do not say"
    )
    group.add_argument(
        "--model", metavar="NAME|FILE", help="the first stage: default, paper, or your own"
    )
    group.add_argument(
        "--second-stage",
        metavar="NAME",
        help="nighthawk, birdnet or none; by default the one for the place, if it is installed",
    )
    group.add_argument(
        "--sweep", action="store_true", help="the second stage hears everything; much slower"
    )
    group.add_argument(
        "--taxa", metavar="NAME|FILE", help="names callers wherever they are; none gives bands"
    )
    group.add_argument(
        "--threshold",
        type=create_range_parser(0, max_threshold),
        metavar="P",
        help="least confidence; 0 lists every peak (default: the models')",
    )
    group.add_argument(
        "--low-threshold",
        type=create_range_parser(0, 1),
        metavar="P",
        help="for calls under 5 kHz only",
    )
    group.add_argument(
        "--high-threshold",
        type=create_range_parser(0, 1),
        metavar="P",
        help="for calls over 5 kHz only",
    )
    group.add_argument(
        "--ignore-hz",
        type=_parse_range_hz,
        action="append",
        default=[],
        metavar="LOW-HIGH",
        help="leave out calls at these pitches, such as 2600-3200; it may be repeated",
    )


def get_model_choices(args: argparse.Namespace) -> BundleOptions:
    """Return the models that the options ask for."""
    from arud.models.bundle import BundleOptions

    return BundleOptions.from_arguments(args.model, args.taxa, args.second_stage, args.sweep)


def parse_location_option(args: argparse.Namespace) -> Coordinates | None:
    """Return the coordinates of `--location`, or None if it is absent."""
    from arud.formats.parsing import parse_position

    if args.location is None:
        return None
    return parse_position(args.location)


def build_call_rule(args: argparse.Namespace, bundle: Bundle) -> CallRule:
    """Return the call rule of the options, with the bundle's threshold as the default."""
    return bundle.build_rule(
        args.threshold, args.low_threshold, args.high_threshold, args.ignore_hz
    )


def _parse_range_hz(text: str) -> tuple[float, float]:
    from arud.domain.detections import validate_range_hz

    try:
        low_hz, high_hz = map(float, text.replace(",", "-").split("-"))
        return validate_range_hz((low_hz, high_hz))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected Hz such as 2600-3200, not {text}") from None
