"""Converts trained networks to int8 TFLite models."""

import tempfile
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from arud.arrays import Array
from arud.features.context import CONTEXT_SHAPE
from arud.features.settings import FrontEnd
from arud.training.networks import CaCnn, Tensor
from arud.training.shards import CropSampler

CALIBRATION_EXAMPLE_COUNT = 300


def count_streaming_scores(network: CaCnn, front_end: FrontEnd) -> int:
    """Return the scores in a crop that holds one step and the network's memory before it."""
    return (
        front_end.step_frames // network.stride_frames + network.past_scores + network.future_scores
    )


def export_detector(network: CaCnn, front_end: FrontEnd, sampler: CropSampler) -> bytes:
    """Return the streaming form of a detector, which `StreamingNetwork` runs.

    `sampler` must draw crops of `count_streaming_scores`. They set each tensor's int8 range.
    """
    memory_scores = network.past_scores + network.future_scores
    step_frames = front_end.step_frames + network.geometry.overlap_frames
    embed_frames = tf.function(network.embed_frames, autograph=False)

    def generate_examples() -> Iterator[dict[str, Array]]:
        rng = np.random.default_rng(0)
        for _ in range(CALIBRATION_EXAMPLE_COUNT):
            crop = sampler.draw_batch(rng, 1)
            frames = crop.frames.astype(np.float32)
            inputs = {"frames": frames[:, -step_frames:]}
            if network.uses_context:
                inputs["context"] = crop.context[:, -1].astype(np.float32)
            if memory_scores:
                inputs["memory"] = embed_frames(frames).numpy()[:, :memory_scores]
            yield inputs

    def run_step(
        frames: Tensor, context: Tensor = None, memory: Tensor = None
    ) -> dict[str, Tensor]:
        embeddings = network.embed_frames(frames)
        context = tf.zeros((1, *CONTEXT_SHAPE)) if context is None else context
        if memory is None:
            return {"logits": network.compute_logits(embeddings, context[:, None])}
        logits = network.compute_logits(tf.concat([memory, embeddings], axis=1), context[:, None])
        return {"logits": logits, "embeddings": embeddings}

    return convert_to_int8(network, run_step, generate_examples)


def convert_to_int8(
    network: keras.Model,
    run_step: Callable[..., dict[str, Tensor]],
    generate_examples: Callable[[], Iterator[dict[str, Array]]],
) -> bytes:
    """Return `run_step` as a TFLite model. The example inputs set its int8 ranges."""
    shapes = {
        name: tf.TensorSpec(example.shape, name=name)
        for name, example in next(generate_examples()).items()
    }
    module = tf.Module()
    module.weights = [weight.value for weight in network.weights]
    with tempfile.TemporaryDirectory() as directory:
        tf.saved_model.save(
            module,
            directory,
            tf.function(run_step, autograph=False).get_concrete_function(**shapes),
        )
        converter = tf.lite.TFLiteConverter.from_saved_model(directory)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = generate_examples
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        return bytes(converter.convert())
