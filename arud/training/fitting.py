"""Fits a detector's network, with hard-negative mining."""

from pathlib import Path

import tensorflow as tf
from numpy.random import Generator

from arud.training.networks import CaCnn, Tensor
from arud.training.recipe import DetectorRecipe
from arud.training.shards import CropSampler
from arud.training.trainer import Trainer

# Fine-tuning penalises a lower logit for a call most, since a missed call never reaches review.
_CALL_DECREASE_WEIGHT, _NOISE_INCREASE_WEIGHT = 3.0, 0.5
_HARMLESS_LOGIT = -7.0  # an increase that stays below this is not penalised
_LOGIT_RANGE = 11.0  # beyond this, int8 resolution would be spent on certainties


def compute_score_losses(logits: Tensor, is_call: Tensor, is_clear: Tensor) -> Tensor:
    """Return the cross-entropy of each score: (crops, scores, outputs) to (crops, scores).

    A call's centre is inexact, so a neighbouring score may detect it.
    """
    local_max = tf.nn.max_pool1d(logits, 3, 1, "SAME")
    miss_losses = 0.8 * tf.nn.softplus(-local_max) + 0.2 * tf.nn.softplus(-logits)
    losses = tf.where(is_call, miss_losses, tf.where(is_clear, tf.nn.softplus(logits), 0.0))
    return tf.reduce_sum(losses, axis=-1)


def fit_detector(
    network: CaCnn,
    sampler: CropSampler,
    recipe: DetectorRecipe,
    checkpoint: Path,
    original: CaCnn | None = None,
    has_real_calls: bool = True,
) -> None:
    """Train `network` in place for the recipe's steps.

    Args:
        network: The network to train.
        sampler: The source of batches.
        recipe: The optimisation settings.
        checkpoint: The file from which training resumes, if it exists.
        original: When fine-tuning, the unchanged network. The loss penalises a logit below its
            logit for a call, or above its logit for any other sound.
        has_real_calls: If False, fine-tuning does not use the synthetic calls as positives: with
            no real backgrounds to balance them, they would only raise every logit.
    """
    trainer = Trainer(network, recipe)

    @tf.function(autograph=False)
    def train_on_batch(
        frames: Tensor, context: Tensor, is_call: Tensor, is_clear: Tensor
    ) -> Tensor:
        inputs = (tf.cast(frames, tf.float32), tf.cast(context, tf.float32))
        original_logits = original(*inputs) if original else None
        with tf.GradientTape() as tape:
            logits = network(*inputs)
            is_positive = is_call & (has_real_calls or not original)
            losses = compute_score_losses(logits, is_positive, is_clear)
            if original:
                decrease = tf.where(is_call, tf.nn.relu(original_logits - logits), 0.0)
                increase = tf.nn.relu(logits - tf.maximum(original_logits, _HARMLESS_LOGIT))
                increase = tf.where(is_clear | (not has_real_calls), increase, 0.0)
                losses += tf.reduce_sum(
                    _CALL_DECREASE_WEIGHT * decrease + _NOISE_INCREASE_WEIGHT * increase, axis=-1
                )
            excess = tf.square(tf.nn.relu(tf.abs(logits) - _LOGIT_RANGE))
            scaled_loss = 30 * (tf.reduce_mean(losses) + 1e-4 * tf.reduce_mean(excess))
            loss = scaled_loss + sum(network.losses)
        trainer.apply_gradients(tape, loss)
        return losses, tf.reduce_max(tf.where(is_clear, tf.nn.softplus(logits), 0.0), axis=-1)

    def run_step(rng: Generator) -> float:
        batch = sampler.draw_batch(rng, recipe.batch, recipe.hard_share)
        losses, false_alarm_losses = train_on_batch(
            batch.frames, batch.context, batch.is_call, batch.is_clear
        )
        sampler.record_losses(batch, false_alarm_losses.numpy())
        return float(losses.numpy()[round(recipe.batch * recipe.hard_share) :].mean())

    trainer.run(run_step, checkpoint, [sampler.false_alarm_losses], sampler.update_hard_negatives)
