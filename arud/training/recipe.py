"""Recipes, which hold every choice that defines a model, and the job that applies one.

The named recipes are in `recipes/`. Their keys are public, and are stored in model cards.
"""

import hashlib
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from arud.config import ConfigSection, merge_config, read_yaml, validate_config
from arud.datasets.sources import Sources
from arud.errors import ArudError
from arud.features.settings import FrontEnd, MelSettings, PcenSettings
from arud.models.cards import Region

_RECIPE_DIRECTORY = Path(__file__).with_name("recipes")

_STREAMING_MEL = MelSettings(
    rate_hz=24_000,
    window_samples=192,
    hop_samples=75,
    fft_samples=256,
    bands=64,
    low_hz=1500,
    high_hz=10_800,
)
_PAPER_MEL = MelSettings(
    rate_hz=22_050,
    window_samples=256,
    hop_samples=32,
    fft_samples=1024,
    bands=128,
    low_hz=2000,
    high_hz=11_025,
    full_scale=2**31,
)
FRONT_ENDS = {
    # A gain of 1 makes the features independent of the microphone's level.
    "streaming": FrontEnd(
        mel=_STREAMING_MEL,
        pcen=PcenSettings(time_constant_s=0.5, gain=1, bias=0.5, eps=2e-6, on_magnitude=True),
        step_frames=320,
    ),
    "paper": FrontEnd(
        mel=_PAPER_MEL,
        pcen=PcenSettings(time_constant_s=0.06, gain=0.8, bias=10, eps=1e-6, on_magnitude=False),
        step_frames=672,
    ),
}


class SceneRecipe(ConfigSection):
    """How the training scenes of a detector are generated."""

    hours: float = Field(default=40, gt=0, le=400)
    seed: int = Field(default=0, ge=0)
    pitch_and_stretch: bool = True
    other_noise: bool = True  # mix calls with backgrounds from other sensors
    speech: bool = True
    doubted_calls: bool = False  # train on the corpus's calls that the teacher doubts
    own_share: float = Field(default=0.3, ge=0, le=1)  # of scenes, when you give recordings


class BaseRecipe(ConfigSection):
    """The optimisation settings that every type of model has."""

    name: str = Field(default="custom", pattern=r"^[\w-]+$", max_length=40)
    seed: int = Field(default=0, ge=0)
    steps: int = Field(default=20_000, ge=1)
    batch: int = Field(default=16, ge=1, le=1024)
    learning_rate: float = Field(default=0.003, gt=0)


class TaxaRecipe(BaseRecipe):
    """The recipe of a taxon classifier."""

    task: Literal["taxa"]
    threshold: float = Field(default=0.6, gt=0, lt=1)
    model_label_weight: float = Field(default=0.7, ge=0, le=1)
    with_corpus: bool = False  # as well as your own data
    region: Region | None = None


class TaggerRecipe(BaseRecipe):
    """The recipe of a soundscape tagger."""

    task: Literal["tagger"]
    threshold: float = Field(default=0.5, gt=0, lt=1)
    steps_per_clip: float = Field(default=3, ge=0)  # if that makes more than `steps`
    unverified_weight: float = Field(default=0.5, ge=0, le=1)


class DetectorRecipe(BaseRecipe):
    """The recipe of a first-stage detector."""

    task: Literal["detector"] = "detector"
    profile: Literal["streaming", "paper"] = "streaming"
    front_end: Literal["pcen", "log-mel"] = "pcen"
    context: Literal["none", "threshold", "weights", "experts"] = "threshold"
    scenes: SceneRecipe = SceneRecipe()
    all_station_steps: int = Field(default=0, ge=0)
    crop_scores: int = Field(default=140, ge=8, le=2000)
    hard_share: float = Field(default=0.25, ge=0, le=0.9)  # of a batch, drawn by false alarms
    start_from: str | None = None  # a model to fine-tune
    first_weights: str | None = None  # a model whose weights initialise unconstrained training
    low_band_shift: float = Field(default=0, ge=-10, le=10)
    threshold: float | None = Field(default=None, gt=0, lt=1)

    @property
    def front_end_settings(self) -> FrontEnd:
        """The front end that `profile` and `front_end` select."""
        settings = FRONT_ENDS[self.profile]
        if self.front_end == "log-mel":
            return settings.model_copy(update={"pcen": None})
        return settings


def load_recipe(
    name_or_file: str, overrides: dict[str, Any]
) -> DetectorRecipe | TaxaRecipe | TaggerRecipe:
    """Load a named recipe or a YAML file, and apply the nested values of `overrides`."""
    paths_by_name = {path.stem: path for path in _RECIPE_DIRECTORY.glob("*.yaml")}
    path = paths_by_name.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        names = ", ".join(sorted(paths_by_name))
        raise ArudError(f"no recipe {name_or_file}: give a YAML file or one of: {names}")
    values = merge_config(read_yaml(path), overrides)
    schema: Any = {"taxa": TaxaRecipe, "tagger": TaggerRecipe}.get(
        str(values.get("task")), DetectorRecipe
    )
    return validate_config(schema, values, f"recipe {name_or_file}")


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
warnings.filterwarnings("ignore", module="tensorflow")

USER_DATA_CREDIT = "Recordings given by whoever trained this model"
USER_DATA_LICENCE = "as its training data's"


@dataclass(frozen=True)
class TrainingJob[AnyRecipe: BaseRecipe]:
    """A recipe, with the data and the resources to run it.

    Attributes:
        recipe: What to train.
        work_directory: Holds the scenes and checkpoints, from which a second run resumes.
        worker_count: The number of processes or threads.
        corpus_directory: The public corpus, if it is used.
        user_sources: The user's training data.
        user_validation: The user's data for calibration.
    """

    recipe: AnyRecipe
    work_directory: Path
    worker_count: int
    corpus_directory: Path | None = None
    user_sources: Sources = field(default_factory=Sources)
    user_validation: Sources = field(default_factory=Sources)

    @property
    def has_user_data(self) -> bool:
        """Whether the user gave clips or recordings to train on."""
        return bool(self.user_sources.clips or self.user_sources.recordings)

    def get_checkpoint_path(self, *data: object) -> Path:
        """Return a path that depends on the recipe and `data`, so only the same job resumes."""
        ignored_keys = {"name", "threshold", "low_band_shift", "all_station_steps", "region"}
        identity = repr((self.recipe.model_dump(exclude=ignored_keys), data))
        return self.work_directory / f"checkpoint-{hash_text(identity)}.npz"


def hash_text(text: str) -> str:
    """Return a short hash of `text`, for the name of a cached file."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]
