"""Model cards: the JSON files that describe how to feed a network and interpret its output.

Field names are stored keys, so a renamed field needs an alias.
"""

from typing import Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from arud.domain.bands import Band
from arud.domain.detections import confidence_to_logit, logit_to_confidence
from arud.domain.fields import Label
from arud.domain.sensitivity import PITCHES_HZ
from arud.domain.taxonomy import MAX_LABELS, OTHER_LABEL
from arud.features.settings import CardSection, FrontEnd, MelSettings


class Geometry(CardSection):
    """The alignment of a detector's scores with its input frames."""

    stride_frames: int = Field(ge=1)
    overlap_frames: int = Field(ge=0)  # frames before a step that the network receives again
    delay_frames: float = Field(ge=0)  # a step's first score is centred this far before the step
    outputs: tuple[Band | Literal["any"], ...]


class Calibration(CardSection):
    """Platt scaling, from the network's logit to the probability that a peak is a call."""

    slope: float = Field(default=1.0, gt=0)
    offset: float = 0.0
    low_band_shift: float = 0.0  # added to the low band's logit first, so one threshold fits both

    def to_confidence(self, logit: float) -> float:
        """Return the calibrated probability for a network's `logit`."""
        return logit_to_confidence(self.slope * logit + self.offset)

    def to_logit(self, confidence: float) -> float:
        """Return the network's logit for a calibrated `confidence`."""
        return (confidence_to_logit(confidence) - self.offset) / self.slope


class ProbeCalibration(CardSection):
    """How a detector responds to the probes. The defaults were fitted to the default detector.

    Attributes:
        logit_per_db: The rise of a faint probe's calibrated logit with its level.
        probe_offsets_db: For each of `PITCHES_HZ`, the level at which half of the probes are
            found, over the level that the background predicts.
        call_offsets_db: For each band, the level at which half of real calls are found, over
            that of the probes.
    """

    logit_per_db: float = Field(default=1.5, gt=0)
    probe_offsets_db: tuple[float, ...] = Field(
        default=(-2.9, -2.7, 0.0, 1.2, -0.3, -0.2, 1.4, 0.5),
        min_length=len(PITCHES_HZ),
        max_length=len(PITCHES_HZ),
    )
    call_offsets_db: dict[Band, float] = Field(default={"low": 2.1, "high": 0.9}, min_length=2)


class Region(CardSection):
    """A bounding box in degrees. If `west` exceeds `east`, it spans the date line."""

    south: float = Field(ge=-90, le=90)
    north: float = Field(ge=-90, le=90)
    west: float = Field(ge=-180, le=180)
    east: float = Field(ge=-180, le=180)

    def contains_point(self, latitude: float, longitude: float) -> bool:
        """Return whether the point is inside the box or on its boundary."""
        width = (self.east - self.west) % 360 or 360
        return self.south <= latitude <= self.north and (longitude - self.west) % 360 <= width


class BaseCard(CardSection):
    """The fields of every model card."""

    format: Literal[1] = 1
    task: str
    name: str
    sha256: str  # of the .tflite file, so that a card cannot describe another network
    licence: str
    training_data: tuple[str, ...]
    stations: tuple[str, ...] = ()  # the stations whose clips it was trained on
    recipe: dict[str, object]


class DetectorCard(BaseCard):
    """The card of a first-stage detector."""

    task: Literal["detector"] = "detector"
    front_end: FrontEnd
    geometry: Geometry
    calibration: Calibration
    probes: ProbeCalibration = Field(default_factory=ProbeCalibration)
    threshold: float = Field(ge=0, le=1)


class ClassifierCard(BaseCard):
    """The fields of a model that maps a fixed-size spectrogram to one logit for each label."""

    mel: MelSettings
    frames: int = Field(ge=4, le=1000)  # in one example
    labels: tuple[Label, ...] = Field(min_length=2, max_length=MAX_LABELS)  # in output order
    threshold: float = Field(ge=0, le=1)


class TaxaCard(ClassifierCard):
    """The card of a taxon classifier."""

    task: Literal["taxa"] = "taxa"
    groups: dict[Label, Label] = Field(default={})  # by species, for those that have a group
    bands: tuple[Band, ...]  # calls in any other band are not classified
    region: Region | None  # where the model is valid; None means everywhere

    @property
    def taxa(self) -> tuple[str, ...]:
        """The sorted codes of all species and groups that the model can assign."""
        return tuple(sorted({*self.labels, *self.groups.values()} - {OTHER_LABEL}))


class TaggerCard(ClassifierCard):
    """The card of a soundscape tagger."""

    task: Literal["tagger"] = "tagger"
    stride_samples: int = Field(ge=1)


class SecondStageInput(CardSection):
    """The audio that a second stage takes.

    Attributes:
        front_end: Selects the implementation in `arud.detection`.
        window_s: The duration of the audio for one inference.
        lead_s: From the start of a window to its call's centre; for a shared one, the minimum.
        is_shared: Whether all candidates in a window use one inference.
        padding: The `numpy.pad` mode beyond the ends of the stream.
        salient_hz: The range in which salient sounds are candidates too.
        sound_pitch: Whether a sound's frequency is that of its most salient or its loudest part.
        sounds_per_hour: The sustained rate of inferences for salient sounds that are not calls.
    """

    front_end: Literal["nighthawk", "birdnet"]
    window_s: float = Field(gt=0, le=10)
    lead_s: float = Field(ge=0)
    is_shared: bool = False
    padding: Literal["symmetric", "constant"] = "symmetric"
    salient_hz: tuple[PositiveFloat, PositiveFloat] = (500, 6000)
    sound_pitch: Literal["salience", "energy"] = "salience"
    sounds_per_hour: float = Field(default=120, ge=0)


NIGHTHAWK_INPUT = SecondStageInput(front_end="nighthawk", window_s=1, lead_s=0.55)


class SecondStageOutput(CardSection):
    """The meaning of one logit of a second stage."""

    taxon: Label | None  # None if the output is unused
    is_reliable: bool  # if not, a higher-level taxon is assigned instead


class Fusion(CardSection):
    """The weights that combine both stages into one logit.

    The fused logit is the maximum of the songbird logit and the logit of any other order. The
    songbird logit is a weighted sum of the first stage's calibrated logit and the second stage's
    logits for the order and the best family. The first stage is trained only on songbirds, so it
    does not contribute to other orders.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    # Candidates with a lower first-stage confidence skip the second stage.
    min_candidate_confidence: float = Field(gt=0, lt=1, alias="least_candidate")
    first_weight: float
    order_weight: float
    family_weight: float
    offset: float
    others_weight: float
    others_offset: float
    threshold: float = Field(ge=0, le=1)


class SpeciesFusion(CardSection):
    """How the logits of a second stage that has only species become a call's logit and taxon.

    The call's logit is the maximum of the best species' logit and the logit of an unnamed call.

    Attributes:
        min_candidate_confidence: Candidates with a lower first-stage confidence skip the stage.
        min_range_score: A species with a lower score from the range model is out of range.
        common_range_score: From this score down to the minimum, the penalty rises from 0.
        range_penalty: Subtracted from the logit of a species at or below the minimum score.
        songbird_penalty: Replaces it for songbirds and residents that are out of range, since
            their songs and territorial calls are far less likely than a stray's flight call.
        min_rarity_logit: What a species that is out of range needs to be reported as a rarity.
        min_name_logit: What a species needs to name a call that the first stage established.
        first_weight: Of the first stage's calibrated logit, for an unnamed call.
        bird_weight: Of the highest logit of any bird, for an unnamed call.
        offset: Added for an unnamed call.
        threshold: The default minimum confidence of a counted call.
    """

    min_candidate_confidence: float = Field(gt=0, lt=1)
    min_range_score: float = Field(gt=0, le=1)
    common_range_score: float = Field(gt=0, le=1)
    range_penalty: float = Field(ge=0)
    songbird_penalty: float = Field(ge=0)
    min_rarity_logit: float
    min_name_logit: float
    first_weight: float
    bird_weight: float
    offset: float
    threshold: float = Field(ge=0, le=1)


class SecondStageCard(BaseCard):
    """The card of a second stage."""

    task: Literal["second stage"] = "second stage"
    input: SecondStageInput = NIGHTHAWK_INPUT
    outputs: tuple[SecondStageOutput, ...] = ()  # with `Fusion`
    labels: tuple[str, ...] = ()  # with `SpeciesFusion`: "Scientific name_English name"
    region: Region | None  # None means everywhere
    range_sha256: str | None = None  # of the range model's file, if there is one
    fusion: Fusion | SpeciesFusion
    # Probes skip the second stage. With it, half of real calls are found at a level that is this
    # much higher than without, when both have their default thresholds.
    call_offsets_db: dict[Band, float] = Field(default={"low": 0.4, "high": 1.1}, min_length=2)

    @model_validator(mode="after")
    def _check_fusion(self) -> Self:
        if isinstance(self.fusion, Fusion) != (self.input.front_end == "nighthawk"):
            raise ValueError(f"fusion does not match the front end {self.input.front_end}")
        return self

    @property
    def reliable_taxa(self) -> set[str]:
        """The codes of the taxa that the model may assign."""
        return {output.taxon for output in self.outputs if output.taxon and output.is_reliable}
