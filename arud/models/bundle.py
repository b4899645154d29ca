"""Selects and loads the set of models for one location.

The daemon, `arud detect`, the API and evaluation all get their models from `load_bundle`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from arud.domain.detections import CallRule
from arud.domain.locations import Coordinates
from arud.errors import ArudError
from arud.models.birdnet.labels import BIRDNET
from arud.models.birdnet.ranges import SpeciesRanges, load_species_ranges
from arud.models.cards import Region, SecondStageCard, TaxaCard
from arud.models.nighthawk.calibration import apply_calibration
from arud.models.storage import (
    DetectorModel,
    LoadedModel,
    ModelNotInstalledError,
    get_install_path,
    is_model_disabled,
    load_card,
    load_detector_model,
    load_typed_model,
)
from arud.models.vocabulary import UNNAMED_ID_PART

DEFAULT_TAXA_MODEL = "taxa"
NIGHTHAWK = "nighthawk"
SELECT_BY_LOCATION = "auto"
NORTH_AMERICA = Region(south=24, north=72, west=-170, east=-50)  # where Nighthawk is valid
SECOND_STAGE_TITLES = {NIGHTHAWK: "Nighthawk", BIRDNET: "BirdNET"}
INSTALL_ADVICE = {
    NIGHTHAWK: "to name 65 species, with fewer false alarms, run: arud detect --install",
    BIRDNET: (
        "calls get only their band, and waders, herons, rails and ducks are not detected; "
        "to detect and name them, run: arud detect --install birdnet"
    ),
}
_MAX_ID_NAME_LENGTH = 20  # so that the ids of three models fit in a message's `model` field


class RegionalModelOption(NamedTuple):
    """The selection of a model that is valid in only one region."""

    name_or_path: str | Path  # or "none"
    ignores_region: bool = False

    def is_applicable(self, coordinates: Coordinates | None, region: Region | None) -> bool:
        """Return whether to use a model of `region` at `coordinates`."""
        if self.ignores_region or region is None:
            return True
        if coordinates is None:
            return False
        return region.contains_point(coordinates.latitude, coordinates.longitude)


class BundleOptions(NamedTuple):
    """The models that a user selected."""

    model: str | Path = "default"
    taxa: RegionalModelOption = RegionalModelOption(DEFAULT_TAXA_MODEL)
    second_stage: RegionalModelOption = RegionalModelOption(SELECT_BY_LOCATION)
    sweep: bool = False

    @classmethod
    def from_arguments(
        cls,
        model: str | Path | None,
        taxa: str | Path | None,
        second_stage: str | Path | None,
        sweep: bool,
    ) -> BundleOptions:
        """Build options in which a named model is used everywhere, and None selects by location."""
        return cls(
            model=model or "default",
            taxa=RegionalModelOption(taxa or DEFAULT_TAXA_MODEL, ignores_region=bool(taxa)),
            second_stage=RegionalModelOption(
                second_stage or SELECT_BY_LOCATION,
                ignores_region=second_stage not in (None, "", SELECT_BY_LOCATION),
            ),
            sweep=sweep,
        )


@dataclass(frozen=True)
class Bundle:
    """The models that run together on one stream.

    Attributes:
        species_ranges: The species at the location, if the second stage has a range model.
        is_sweep: The second stage classifies all audio, not only candidates.
        assigns_taxa: False if the user disabled taxa, which applies to the second stage too.
        has_custom_taxa: `taxa` is a user's model, which takes precedence over the second stage.
        warning: A message that explains why calls get fewer taxa than they could.
    """

    detector: DetectorModel
    taxa: LoadedModel[TaxaCard] | None = None
    second_stage: LoadedModel[SecondStageCard] | None = None
    species_ranges: SpeciesRanges | None = None
    is_sweep: bool = False
    assigns_taxa: bool = True
    has_custom_taxa: bool = False
    warning: str | None = None

    @property
    def id(self) -> str:
        """The ids of all models, joined by "+". It is stored and sent with results."""
        cards = [model.card for model in (self.detector, self.second_stage, self.taxa) if model]
        parts = [f"{card.name[:_MAX_ID_NAME_LENGTH]}-{card.sha256[:8]}" for card in cards]
        if self.is_sweep:
            parts.append("sweep")
        if self.second_stage and not self.assigns_taxa:
            parts.append(UNNAMED_ID_PART)
        return "+".join(parts)

    @property
    def threshold(self) -> float:
        """The default confidence threshold of the last stage."""
        if self.second_stage:
            return self.second_stage.card.fusion.threshold
        return self.detector.card.threshold

    def build_rule(
        self,
        threshold: float | None = None,
        low_threshold: float | None = None,
        high_threshold: float | None = None,
        ignore_hz: Sequence[tuple[float, float]] = (),
    ) -> CallRule:
        """Return a rule. A band's threshold defaults to `threshold`, and that to the bundle's."""
        if threshold is None:
            threshold = self.threshold
        if low_threshold is None:
            low_threshold = threshold
        if high_threshold is None:
            high_threshold = threshold
        return CallRule({"low": low_threshold, "high": high_threshold}, ignore_hz)


def select_second_stage(coordinates: Coordinates) -> str:
    """Return the name of the second stage for a location: Nighthawk in its region, or BirdNET."""
    if NORTH_AMERICA.contains_point(coordinates.latitude, coordinates.longitude):
        return NIGHTHAWK
    return BIRDNET


def load_bundle(
    options: BundleOptions,
    coordinates: Coordinates | None,
    on_error: Callable[[str], None] | None = None,
) -> Bundle:
    """Load the models that `options` selects at `coordinates`.

    Unmodified files are read only once, so this is cheap enough to call for each recording.

    Args:
        options: The selected models.
        coordinates: The location of the audio, or None if it is unknown.
        on_error: If given, only the detector is required. Any other model that fails to load is
            omitted, and its error message is passed to this callback.

    Raises:
        ArudError: If a required model cannot be loaded, or a sweep has no second stage.
    """
    detector = load_detector_model(options.model)
    assigns_taxa = not is_model_disabled(options.taxa.name_or_path)
    taxa = None
    second_stage = None
    species_ranges = None
    if assigns_taxa:
        with _report_load_error(on_error):
            taxa = _load_taxa_model(options.taxa, coordinates)
    with _report_load_error(on_error):
        second_stage, species_ranges = _load_second_stage(options.second_stage, coordinates)
    if options.sweep and not second_stage:
        raise ArudError(
            "a sweep needs a second stage: install one with `arud detect --install`, and give a "
            f"location, or ask for {NIGHTHAWK} or {BIRDNET} by name"
        )

    warning = None
    if assigns_taxa and not second_stage:
        warning = _build_taxa_warning(options, coordinates, has_taxa_model=bool(taxa))
    elif second_stage and second_stage.card.range_sha256 and not species_ranges:
        warning = (
            "calls may be named as any species in the world; to limit them to local ones, give "
            "the location (--location LAT,LON)"
        )
    return Bundle(
        detector=detector,
        taxa=taxa,
        second_stage=second_stage,
        species_ranges=species_ranges,
        is_sweep=options.sweep,
        assigns_taxa=assigns_taxa,
        has_custom_taxa=bool(taxa) and options.taxa.name_or_path != DEFAULT_TAXA_MODEL,
        warning=warning,
    )


@contextmanager
def _report_load_error(on_error: Callable[[str], None] | None) -> Iterator[None]:
    try:
        yield
    except (ArudError, OSError) as error:
        if on_error is None:
            raise
        on_error(str(error))


def _load_taxa_model(
    option: RegionalModelOption, coordinates: Coordinates | None
) -> LoadedModel[TaxaCard] | None:
    model = load_typed_model(TaxaCard, option.name_or_path)
    if not option.is_applicable(coordinates, model.card.region):
        return None
    return model


def _load_second_stage(
    option: RegionalModelOption, coordinates: Coordinates | None
) -> tuple[LoadedModel[SecondStageCard] | None, SpeciesRanges | None]:
    path = _find_second_stage(option, coordinates)
    if path is None:
        return None, None
    # The network is large, so the card is checked first.
    card = load_card(SecondStageCard, path)
    if not option.is_applicable(coordinates, card.region):
        return None, None
    species_ranges = None
    if card.range_sha256 and coordinates:
        species_ranges = load_species_ranges(path, card.range_sha256, coordinates)
    model = load_typed_model(SecondStageCard, path)
    if card.input.front_end == NIGHTHAWK:
        model = LoadedModel(card=apply_calibration(card), network=model.network)
    return model, species_ranges


def _find_second_stage(option: RegionalModelOption, coordinates: Coordinates | None) -> Path | None:
    """Return None if no model is selected, or the one for `coordinates` is not installed."""
    name = str(option.name_or_path).lower()
    if is_model_disabled(name):
        return None
    if _is_selected_by_location(option):
        if coordinates is None:
            return None
        path = get_install_path(select_second_stage(coordinates))
        return path if path.exists() else None
    if name == SELECT_BY_LOCATION:
        name = NIGHTHAWK  # the only one that has a region to ignore
    if name not in SECOND_STAGE_TITLES:
        return Path(option.name_or_path)
    path = get_install_path(name)
    if not path.exists():
        raise ModelNotInstalledError(
            f"{SECOND_STAGE_TITLES[name]} is not at {path}; "
            f"install it with: arud detect --install {name}"
        )
    return path


def _is_selected_by_location(option: RegionalModelOption) -> bool:
    """Config files from before BirdNET spell out "nighthawk", which was then the default."""
    is_default = str(option.name_or_path).lower() in (SELECT_BY_LOCATION, NIGHTHAWK)
    return is_default and not option.ignores_region


def _build_taxa_warning(
    options: BundleOptions, coordinates: Coordinates | None, has_taxa_model: bool
) -> str | None:
    """Return the warning for a bundle that has no second stage."""
    if not has_taxa_model and coordinates is None:
        return "calls get only their band; to name them, give the location (--location LAT,LON)"
    if coordinates and _is_selected_by_location(options.second_stage):
        name = select_second_stage(coordinates)
        if not get_install_path(name).exists() and (name == NIGHTHAWK or not has_taxa_model):
            return INSTALL_ADVICE[name]
    if not has_taxa_model:
        return "calls get only their band, since no model has names for this place"
    return None
