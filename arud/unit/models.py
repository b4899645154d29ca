"""Loads the models that a unit runs.

Only the detector is required. If another model fails to load, the unit runs without it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from arud.errors import ArudError
from arud.models.bundle import Bundle, BundleOptions, RegionalModelOption, load_bundle
from arud.models.storage import ModelNotInstalledError, is_model_disabled
from arud.tagging.models import load_tagger
from arud.tagging.tagger import Tagger
from arud.unit.config.settings import Config


@dataclass(frozen=True)
class Models:
    """A unit's loaded models. `problem` describes the optional ones that failed to load."""

    bundle: Bundle
    tagger: Tagger | None
    problem: str | None


def load_unit_bundle(config: Config, on_problem: Callable[[str], None] | None = None) -> Bundle:
    """Load the configured detector, taxon classifier and second stage.

    Args:
        config: The unit's settings.
        on_problem: Receives the error of an optional model. Without it, that error is raised.
    """
    taxa = RegionalModelOption(config.taxa.model, config.taxa.anywhere)
    second_stage = RegionalModelOption(config.second_stage.model, config.second_stage.anywhere)
    coordinates = config.location.coordinates if config.location else None
    return load_bundle(
        BundleOptions(config.detector.model, taxa, second_stage), coordinates, on_problem
    )


def load_unit_tagger(config: Config) -> Tagger | None:
    """Load the configured tagger, or return None if `tagger.model` is `none`."""
    if is_model_disabled(config.tagger.model):
        return None
    return load_tagger(config.tagger.model)


def load_models(config: Config) -> Models:
    """Load all configured models. Raise only if the detector cannot be loaded."""
    problems: list[str] = []
    bundle = load_unit_bundle(config, problems.append)
    tagger = None
    try:
        tagger = load_unit_tagger(config)
    except ModelNotInstalledError:
        pass  # the owner's choice, which the hub should not report as a fault all season
    except (ArudError, OSError) as error:
        problems.append(str(error))
    return Models(bundle=bundle, tagger=tagger, problem="; ".join(problems) or None)
