"""Trains and calibrates a detector. A second run in the same work directory resumes."""

import hashlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.optimize

from arud.arrays import Array
from arud.datasets.corpus import CREDITS, DAYTIME, LICENCE, TEACHER_CREDIT, load_corpus
from arud.datasets.sources import Sources
from arud.errors import ArudError
from arud.evaluation.scoring import Scores, create_model_scorer, score_sources
from arud.models.cards import Calibration, DetectorCard, Geometry
from arud.models.storage import DetectorModel, find_model, load_detector_model
from arud.training.recipe import USER_DATA_CREDIT, USER_DATA_LICENCE, DetectorRecipe, TrainingJob
from arud.training.shards import CropSampler, build_shards

CALLS_PER_HOUR = 600  # confidence is the probability of a call on a night with this call rate
_MIN_CALIBRATION_LOGIT = -3  # the very many noise peaks below this would dominate the fit
_MIN_CALIBRATION_PEAKS = 5
_ALL_STATION_RATE_FACTOR = 0.4  # enough to learn the new stations, and to change little else
_DEFAULT_THRESHOLD = 0.5


def train_detector(job: TrainingJob[DetectorRecipe], output_path: Path) -> DetectorModel:
    """Train a detector, and write it with its card and its float weights (`.npz`).

    If the recipe has `all_station_steps`, the model that has not seen the validation and test
    stations is written too, with the suffix `-held-out`.
    """
    recipe = job.recipe
    _validate_job(job)
    base_model = load_detector_model(recipe.start_from) if recipe.start_from else None
    output_path.parent.mkdir(parents=True, exist_ok=True)
    sources = job.user_sources
    if job.corpus_directory:
        sources += load_corpus(job.corpus_directory, "train")
    first_path = output_path
    if job.corpus_directory and recipe.all_station_steps:
        first_path = output_path.with_stem(f"{output_path.stem}-held-out")
    initial_name = recipe.start_from or recipe.first_weights
    model = _fit_model(job, sources, initial_name, first_path, base_model)

    validation = job.user_validation
    if job.corpus_directory and not base_model:
        # Confidences are calibrated for nights.
        validation += load_corpus(job.corpus_directory, "validation").exclude_group(DAYTIME)
    scores = score_sources(create_model_scorer(model), validation)
    if calibration := fit_calibration(scores, model.card.calibration):
        model = replace(model, card=model.card.model_copy(update={"calibration": calibration}))
    elif not base_model:
        print("Too little validation data: confidences are not calibrated.", file=sys.stderr)
    model.save(first_path)
    if not (job.corpus_directory and recipe.all_station_steps):
        return model

    # The test backgrounds stay out, so the shipped model's false alarms can still be measured.
    sources += load_corpus(job.corpus_directory, "validation")
    sources += Sources(load_corpus(job.corpus_directory, "test").clips)
    final_job = replace(job, recipe=_derive_all_station_recipe(recipe))
    final_model = _fit_model(final_job, sources, str(first_path), output_path, model)
    final_card = final_model.card.model_copy(update={"recipe": model.card.recipe})
    final_model = replace(final_model, card=final_card)
    final_model.save(output_path)
    return final_model


def fit_calibration(scores: Scores, calibration: Calibration) -> Calibration | None:
    """Return `calibration` with the slope and offset that minimise the cross-entropy of `scores`.

    Return None if there are too few calls, or too few false peaks in continuous audio.
    """
    call_logits = np.concatenate(
        [scores.clip_matches.call_scores, scores.recording_matches.call_scores]
    )
    call_weight = CALLS_PER_HOUR * scores.hours / max(1, len(call_logits))
    call_logits = call_logits[call_logits > _MIN_CALIBRATION_LOGIT]
    false_logits = scores.recording_matches.false_scores
    false_logits = false_logits[false_logits > _MIN_CALIBRATION_LOGIT]
    if min(len(call_logits), len(false_logits)) < _MIN_CALIBRATION_PEAKS:
        return None

    def compute_cross_entropy(parameters: Array) -> float:
        slope, offset = parameters
        miss_loss = call_weight * np.logaddexp(0, -(slope * call_logits + offset)).sum()
        return float(miss_loss + np.logaddexp(0, slope * false_logits + offset).sum())

    result = scipy.optimize.minimize(compute_cross_entropy, [1, 0], bounds=[(0.2, 3), (-20, 20)])
    slope, offset = result.x.round(3).tolist()
    return calibration.model_copy(update={"slope": slope, "offset": offset})


def _validate_job(job: TrainingJob[DetectorRecipe]) -> None:
    recipe = job.recipe
    if recipe.start_from and recipe.first_weights:
        raise ArudError("give start_from, to fine-tune a model, or first_weights, but not both")
    initial_name = recipe.start_from or recipe.first_weights
    if initial_name:
        initial_card = load_detector_model(initial_name).card
        if initial_card.front_end != recipe.front_end_settings:
            raise ArudError(f"{initial_name} has another front end than this recipe")
    if not (job.corpus_directory or job.has_user_data):
        raise ArudError("nothing to train on: give your own data, or the corpus with --data")


def _derive_all_station_recipe(recipe: DetectorRecipe) -> DetectorRecipe:
    """Return the recipe of the last stage, in which each scene is used as often as in the first."""
    hours = recipe.scenes.hours * recipe.all_station_steps / recipe.steps
    scenes = recipe.scenes.model_copy(update={"hours": hours, "seed": recipe.scenes.seed + 1})
    changes = {
        "steps": recipe.all_station_steps,
        "learning_rate": recipe.learning_rate * _ALL_STATION_RATE_FACTOR,
        "scenes": scenes,
    }
    return recipe.model_copy(update=changes)


def _fit_model(
    job: TrainingJob[DetectorRecipe],
    sources: Sources,
    initial_name: str | None,
    output_path: Path,
    base_model: DetectorModel | None,
) -> DetectorModel:
    """Train one stage, write its float weights beside `output_path`, and export it.

    Args:
        job: The recipe and resources.
        sources: The training data.
        initial_name: The name or path of the model whose weights are the initial ones.
        output_path: The path that the model will have.
        base_model: The model whose calibration and threshold are inherited.
    """
    recipe = job.recipe
    front_end = recipe.front_end_settings
    initial_model = load_detector_model(initial_name) if initial_name else None
    scene_directory = job.work_directory / "scenes"
    shards = build_shards(sources, recipe.scenes, front_end, scene_directory, job.worker_count)

    # TensorFlow takes seconds to load, so mistakes in the data are reported before it does.
    from arud.training.export import count_streaming_scores, export_detector
    from arud.training.fitting import fit_detector
    from arud.training.networks import build_network
    from arud.training.trainer import select_fastest_precision, set_thread_count

    set_thread_count(job.worker_count)
    network = build_network(recipe, select_fastest_precision())
    sampler = CropSampler(shards, network.geometry, recipe.crop_scores)
    original_network = None
    if initial_name:
        initial_weights = find_model(initial_name).with_suffix(".npz")
        network.load_npz(initial_weights)
        if recipe.start_from:
            original_network = build_network(recipe, select_fastest_precision())
            original_network.load_npz(initial_weights)
    else:
        network.set_feature_statistics(*sampler.compute_feature_statistics())
    has_call_clips = any(clip.is_call for clip in sources.clips)
    has_real_calls = has_call_clips or any(recording.calls for recording in sources.recordings)
    initial_id = initial_model.id if initial_model else None
    checkpoint = job.get_checkpoint_path(shards[0].parent.name, initial_id)
    fit_detector(network, sampler, recipe, checkpoint, original_network, has_real_calls)
    network.save_npz(output_path.with_suffix(".npz"))

    float_network = build_network(recipe)
    float_network.load_npz(output_path.with_suffix(".npz"))
    crop_scores = count_streaming_scores(float_network, front_end)
    export_sampler = CropSampler(shards, network.geometry, crop_scores)
    tflite_bytes = export_detector(float_network, front_end, export_sampler)
    card = _build_card(job, sources, tflite_bytes, network.geometry, initial_model, base_model)
    return DetectorModel(card, tflite_bytes)


def _build_card(
    job: TrainingJob[DetectorRecipe],
    sources: Sources,
    tflite_bytes: bytes,
    geometry: Geometry,
    initial_model: DetectorModel | None,
    base_model: DetectorModel | None,
) -> DetectorCard:
    """Return the card of a new model. It inherits the credits and stations of `initial_model`."""
    recipe = job.recipe
    recipe_values = recipe.model_dump()
    stations = {clip.group for clip in sources.clips}
    credits: list[str] = []
    licence = USER_DATA_LICENCE
    if initial_model:
        recipe_values["start_from" if recipe.start_from else "first_weights"] = initial_model.id
        stations.update(initial_model.card.stations)
        credits += initial_model.card.training_data
        licence = initial_model.card.licence
    if job.corpus_directory:
        credits += [*CREDITS, TEACHER_CREDIT]
        licence = LICENCE
    credits.append("Synthetic calls, confusers and speech")
    if job.has_user_data:
        credits.append(USER_DATA_CREDIT)

    calibration = Calibration(low_band_shift=recipe.low_band_shift)
    threshold = _DEFAULT_THRESHOLD
    if base_model:
        calibration = base_model.card.calibration
        threshold = base_model.card.threshold
    return DetectorCard(
        name=recipe.name,
        sha256=hashlib.sha256(tflite_bytes).hexdigest(),
        front_end=recipe.front_end_settings,
        geometry=geometry,
        calibration=calibration,
        threshold=recipe.threshold or threshold,
        licence=licence,
        training_data=tuple(dict.fromkeys(credits)),
        recipe=recipe_values,
        stations=tuple(sorted(stations)),
    )
