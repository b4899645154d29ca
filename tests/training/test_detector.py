"""Training, export and calibration of a detector."""

import numpy as np
import pytest

from arud.config import parse_assignments
from arud.datasets.user_data import load_user_data
from arud.detection.network import StreamingNetwork
from arud.evaluation.metrics import Matches
from arud.evaluation.scoring import Scores
from arud.features.stream import compute_feature_steps
from arud.models.cards import Calibration
from arud.models.storage import PACKAGED_MODELS_DIRECTORY, load_detector_model
from arud.synthesis.signals import RATE_HZ
from arud.training.detector import fit_calibration, train_detector
from arud.training.recipe import TrainingJob, load_recipe
from tests.support.fake_unit import FakeAudioSource, read_journal_messages
from tests.support.training_data import MINIMAL_RECIPE_OVERRIDES, write_annotated_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def user_sources(tmp_path_factory):
    return load_user_data([write_annotated_data(tmp_path_factory.mktemp("annotated"))])


def assert_continues_from_first_weights(model, weights_path):
    initial_model = load_detector_model("default-held-out")
    assert model.card.recipe["first_weights"] == initial_model.id
    assert model.card.licence == initial_model.card.licence
    initial_weights = np.load(PACKAGED_MODELS_DIRECTORY / "default-held-out.npz")
    weights = np.load(weights_path)
    assert all(np.allclose(initial_weights[name], weights[name], atol=0.1) for name in weights)


def assert_streams_like_float_network(model, recipe, weights_path, samples):
    from arud.training.networks import build_network  # TensorFlow is slow to import

    steps = list(compute_feature_steps([samples], RATE_HZ, model.card.front_end))[:-1]
    int8_logits = np.concatenate([scored.logits for scored in StreamingNetwork(model).push(steps)])
    if model.card.geometry.outputs[0] == "low":
        int8_logits[:, 0] -= model.card.calibration.low_band_shift
    network = build_network(recipe)
    network.load_npz(weights_path)
    delay = network.future_scores
    frames = np.concatenate([step.features for step in steps])
    frames = np.pad(frames, [(model.card.geometry.overlap_frames, 0), (0, 0)])
    contexts = np.repeat([step.context for step in steps], len(int8_logits) // len(steps), axis=0)
    float_logits = network(frames[None], np.roll(contexts, -delay, axis=0)[None]).numpy()[0]
    int8_logits = int8_logits[delay:]
    float_logits = float_logits[: len(float_logits) - delay]
    assert np.corrcoef(int8_logits.ravel(), float_logits.ravel())[0, 1] > 0.95
    assert np.abs(int8_logits - float_logits).mean() < 0.4  # a few int8 steps


@pytest.mark.parametrize(
    "overrides",
    [
        ["context=threshold", "first_weights=default-held-out"],
        ["context=none", "front_end=log-mel"],
        ["context=weights", "steps=120"],  # with fewer, its logits span only a few int8 steps
        ["context=experts"],
        ["profile=paper", "context=experts", "crop_scores=8"],
    ],
    ids=" ".join,
)
def test_variant_exports_to_int8_and_runs_in_daemon(
    overrides, user_sources, tmp_path, tmp_path_factory, night
):
    recipe = load_recipe("default", parse_assignments(MINIMAL_RECIPE_OVERRIDES + overrides))
    job = TrainingJob(recipe, tmp_path_factory.getbasetemp(), 1, user_sources=user_sources)
    model = train_detector(job, tmp_path / "model.tflite")

    if recipe.first_weights:
        assert_continues_from_first_weights(model, tmp_path / "model.npz")
    assert_streams_like_float_network(model, recipe, tmp_path / "model.npz", night[: 10 * RATE_HZ])
    settings = {"detector": {"model": str(tmp_path / "model.tflite")}}
    FakeAudioSource(night, 5).run_daemon(tmp_path / "state", **settings)
    digest = read_journal_messages(tmp_path / "state", "digest")[0]
    assert digest["model"].split("+")[0] == model.id


def test_calibration_recovers_true_log_odds():
    class OneHourScores(Scores):
        hours = 1

    rng = np.random.default_rng(0)
    matches = Matches(rng.normal(4, 1, 600), rng.normal(2, 1, 600))  # log odds: 2 x - 6
    calibration = fit_calibration(OneHourScores([], [(None, matches)]), Calibration())
    assert (calibration.slope, calibration.offset) == pytest.approx((2, -6), rel=0.15)
    assert Calibration(slope=2, offset=-6).to_logit(0.5) == 3
