"""Stores the features of training scenes in half-hour shards, and draws batches from them."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from arud.arrays import Array
from arud.datasets.sources import Sources
from arud.domain.bands import BANDS, get_band
from arud.features.context import CONTEXT_SHAPE
from arud.features.settings import FrontEnd
from arud.features.stream import compute_feature_steps, count_lead_frames
from arud.fileio import replace_atomically
from arud.models.cards import Geometry
from arud.synthesis.signals import RATE_HZ
from arud.training.recipe import SceneRecipe, hash_text
from arud.training.scenes import Scene, SceneGenerator

# A frame's label in each band. Frames near a call are neither positive nor negative.
NO_CALL, NEAR_CALL, CALL_CENTRE = 0, 1, 2
_NEAR_CALL_S = 0.16
_SHARD_STEPS = 1800
_MAX_RECORDED_LOSS = 3.0  # keeps a few wrong labels from dominating the hard negatives


def build_shards(
    sources: Sources, recipe: SceneRecipe, front_end: FrontEnd, directory: Path, worker_count: int
) -> list[Path]:
    """Return the paths of the recipe's shards, generating those that `directory` lacks."""
    step_s = front_end.step_frames / front_end.mel.frames_per_s
    total_steps = max(60, round(recipe.hours * 3600 / step_s))
    steps = min(total_steps, _SHARD_STEPS)
    identity = repr((sources, recipe.model_dump(exclude={"hours"}), front_end, steps))
    directory = directory / hash_text(identity)
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{shard_index}.npy" for shard_index in range(round(total_steps / steps))]
    missing = [path for path in paths if not path.exists()]
    write_shard = partial(_write_shard, sources, recipe, front_end, steps)
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool:
        list(
            tqdm(
                pool.map(write_shard, missing), "scenes", len(missing), unit="shard", mininterval=2
            )
        )
    return paths


def _write_shard(
    sources: Sources, recipe: SceneRecipe, front_end: FrontEnd, steps: int, path: Path
) -> None:
    rng = np.random.default_rng([recipe.seed, int(path.stem)])
    generator = SceneGenerator(sources, recipe)
    with replace_atomically(path) as temporary_path:
        shard = np.lib.format.open_memmap(
            temporary_path, "w+", _get_step_dtype(front_end), (steps,)
        )
        filled = 0
        while filled < steps:
            scene = _compute_step_records(generator.generate_scene(rng), front_end)[
                : steps - filled
            ]
            shard[filled : filled + len(scene)] = scene
            filled += len(scene) + int(rng.random() < 0.3)  # silence, as after the end of a file
        shard.flush()


def _get_step_dtype(front_end: FrontEnd) -> np.dtype:
    return np.dtype(
        [
            ("features", np.float16, (front_end.step_frames, front_end.mel.bands)),
            ("context", np.float16, CONTEXT_SHAPE),
            ("labels", np.int8, (front_end.step_frames, len(BANDS))),
        ]
    )


def _compute_step_records(scene: Scene, front_end: FrontEnd) -> Array:
    steps = list(compute_feature_steps([scene.samples], RATE_HZ, front_end))
    frames_per_s = front_end.mel.frames_per_s
    near_frames = round(_NEAR_CALL_S * frames_per_s)
    labels = np.full((len(steps) * front_end.step_frames, len(BANDS)), NO_CALL, np.int8)
    for call in scene.calls:
        frame = max(0, count_lead_frames(front_end) + round(call.time_s * frames_per_s))
        band = slice(None) if call.freq_hz is None else BANDS.index(get_band(call.freq_hz))
        nearby_labels = labels[max(0, frame - near_frames) : frame + near_frames + 1, band]
        nearby_labels[:] = np.maximum(nearby_labels, NEAR_CALL)
        if not call.is_doubtful:
            labels[frame : frame + 1, band] = CALL_CENTRE
    records = np.zeros(len(steps), _get_step_dtype(front_end))
    records["features"] = [step.features for step in steps]
    records["context"] = [step.context for step in steps]
    records["labels"] = labels.reshape(records["labels"].shape)
    return records


@dataclass(frozen=True)
class Batch:
    """Crops of features with their labels. The comments give the axes."""

    frames: Array  # crop, frame, band
    context: Array  # crop, score, quantile, band
    is_call: Array  # crop, score, output: the one score nearest each call
    is_clear: Array  # the same shape: no call is near
    steps: Array  # crop, score: the shard step that each score lies in


class CropSampler:
    """Draws random crops of `crop_scores` scores, with extra weight on recent false alarms."""

    def __init__(self, shards: list[Path], geometry: Geometry, crop_scores: int) -> None:
        self._shards = [np.asarray(np.load(path, mmap_mode="r")) for path in shards]
        self._geometry = geometry
        self._scores = crop_scores
        self._shard_steps, self._step_frames = self._shards[0]["features"].shape[:2]
        self.false_alarm_losses = np.zeros(len(shards) * self._shard_steps, np.float32)
        self._cumulative_losses = np.zeros(1)

    def compute_feature_statistics(self) -> tuple[float, float]:
        """Return the mean and standard deviation of the features in the first ten minutes."""
        features = self._shards[0]["features"][:600].astype(np.float32)
        return float(features.mean()), float(features.std())

    def update_hard_negatives(self) -> None:
        """Make the losses recorded so far the weights with which hard negatives are drawn."""
        self._cumulative_losses = np.cumsum(self.false_alarm_losses, dtype=np.float64)

    def record_losses(self, batch: Batch, losses: Array) -> None:
        """Store the false-alarm loss of each score of `batch`; shape (crops, scores)."""
        self.false_alarm_losses[batch.steps] = 0
        np.maximum.at(self.false_alarm_losses, batch.steps, np.minimum(losses, _MAX_RECORDED_LOSS))

    def draw_batch(self, rng: Generator, size: int, hard_fraction: float = 0) -> Batch:
        """Return `size` crops, of which `hard_fraction` are drawn by their false-alarm loss."""
        steps = rng.integers(len(self.false_alarm_losses), size=size)
        if total := self._cumulative_losses[-1]:
            hard_count = round(size * hard_fraction)
            steps[:hard_count] = np.searchsorted(
                self._cumulative_losses, rng.random(hard_count) * total
            )
        crops = [self._draw_crop(rng, step) for step in steps.tolist()]
        return Batch(
            frames=np.stack([crop.frames for crop in crops]),
            context=np.stack([crop.context for crop in crops]),
            is_call=np.stack([crop.is_call for crop in crops]),
            is_clear=np.stack([crop.is_clear for crop in crops]),
            steps=np.stack([crop.steps for crop in crops]),
        )

    def _draw_crop(self, rng: Generator, step: int) -> Batch:
        """Return one crop around `step`, without the first axis."""
        stride, overlap = self._geometry.stride_frames, self._geometry.overlap_frames
        size, step_frames = self._scores * stride + overlap, self._step_frames
        shard_index, step = divmod(step, self._shard_steps)
        start = round((step + rng.random()) * step_frames - rng.uniform(0.25, 0.8) * size)
        start = min(max(start, 0), self._shard_steps * step_frames - size)
        first, start = divmod(start, step_frames)
        records = self._shards[shard_index][first : first + (start + size - 1) // step_frames + 1]
        frames = np.concatenate(records["features"])[start : start + size]

        # Each score is labelled by the `stride` frames at the centre of its receptive field.
        middle = start + overlap // 2
        labels = np.concatenate(records["labels"])[middle : middle + self._scores * stride]
        labels = labels.reshape(self._scores, stride, -1).max(axis=1)
        if len(self._geometry.outputs) == 1:
            labels = labels.max(axis=1, keepdims=True)
        steps = (middle + np.arange(self._scores) * stride) // step_frames
        context = records["context"][steps]
        global_steps = shard_index * self._shard_steps + first + steps
        return Batch(
            frames=frames,
            context=context,
            is_call=labels == CALL_CENTRE,
            is_clear=labels == NO_CALL,
            steps=global_steps,
        )
