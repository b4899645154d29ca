"""Builds, fits and exports the networks of the taxon classifier and the soundscape tagger."""

from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.random import Generator

from arud.arrays import Array
from arud.training.examples import Example
from arud.training.export import CALIBRATION_EXAMPLE_COUNT, convert_to_int8
from arud.training.networks import Tensor
from arud.training.recipe import BaseRecipe
from arud.training.trainer import Trainer, select_fastest_precision, set_thread_count

_LABEL_SMOOTHING = 0.05  # also keeps logits within a fine int8 range


def create_taxa_layers() -> list[keras.Layer]:
    """Return layers for 64 mel bands, which are invariant to shifts in time but not in pitch."""
    return [
        _create_convolution(24, 4, 2),
        _create_convolution(32, 3, 2),
        _create_convolution(64, 3, 2),
        _create_convolution(64, 3),
        _create_convolution(96, (3, 8), padding="valid"),
        keras.layers.GlobalMaxPooling2D(),
        keras.layers.Dropout(0.3),
    ]


def create_tagger_layers() -> list[keras.Layer]:
    """Return layers with the structure of the DCASE 2018 baseline, but other sizes."""
    return [
        _create_convolution(24, 5),
        keras.layers.MaxPooling2D(3, 2, "same"),
        _create_convolution(48, 3),
        keras.layers.MaxPooling2D(3, 2, "same"),
        _create_convolution(96, (3, 5)),
        keras.layers.GlobalMaxPooling2D(),
    ]


def _create_convolution(
    filters: int, kernel: int | tuple[int, int], stride: int = 1, padding: str = "same"
) -> keras.Layer:
    options = {"activation": "relu6", "kernel_initializer": "he_normal"}
    return keras.layers.Conv2D(filters, kernel, stride, padding, **options)


def fit_classifier(
    create_layers: Callable[[], list[keras.Layer]],
    class_count: int,
    draw_example: Callable[[Generator], Example],
    recipe: BaseRecipe,
    checkpoint: Path,
    thread_count: int,
) -> bytes:
    """Train a classifier, and return it as an int8 TFLite model that maps frames to logits."""
    rng = np.random.default_rng(recipe.seed)
    calibration_frames = np.stack(
        [draw_example(rng).frames for _ in range(CALIBRATION_EXAMPLE_COUNT)]
    )

    def build_network(precision: str) -> keras.Model:
        keras.mixed_precision.set_global_policy(precision)
        keras.utils.set_random_seed(recipe.seed)
        shape, scale = calibration_frames.shape[1:], 1 / float(calibration_frames.std())
        standardise = keras.layers.Rescaling(scale, -scale * float(calibration_frames.mean()))
        input_layers = [keras.Input(shape), standardise, keras.layers.Reshape((*shape, 1))]
        return keras.Sequential(
            [*input_layers, *create_layers(), keras.layers.Dense(class_count, dtype="float32")]
        )

    set_thread_count(thread_count)
    network = build_network(select_fastest_precision())
    trainer = Trainer(network, recipe)

    @tf.function(autograph=False)
    def train_on_batch(frames: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        targets = (
            tf.one_hot(labels, class_count) * (1 - _LABEL_SMOOTHING)
            + _LABEL_SMOOTHING / class_count
        )
        with tf.GradientTape() as tape:
            logits = network(frames, training=True)
            losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
            loss = tf.reduce_mean(losses * tf.cast(weights, tf.float32))
        trainer.apply_gradients(tape, loss)
        return loss

    def run_step(rng: Generator) -> float:
        examples = [draw_example(rng) for _ in range(recipe.batch)]
        return float(train_on_batch(*map(np.stack, zip(*examples, strict=True))))

    trainer.run(run_step, checkpoint)
    float_network = build_network("float32")
    float_network.set_weights(network.get_weights())

    def generate_examples() -> Iterator[dict[str, Array]]:
        return ({"frames": frames[None]} for frames in calibration_frames)

    return convert_to_int8(
        float_network, lambda frames: {"logits": float_network(frames)}, generate_examples
    )
