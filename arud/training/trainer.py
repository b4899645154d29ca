"""The training loop that all models share: optimisers, a progress bar and checkpoints."""

from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.random import Generator
from tqdm import tqdm

from arud.arrays import Array
from arud.fileio import replace_atomically
from arud.training.networks import Tensor
from arud.training.recipe import BaseRecipe

_CHECKPOINT_INTERVAL_STEPS = 100
_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def select_fastest_precision() -> str:
    """Return a Keras dtype policy. bfloat16 is twice as fast if native, and slow if emulated."""
    cpu_info = Path("/proc/cpuinfo")
    if cpu_info.exists() and "avx512_bf16" in cpu_info.read_text():
        return "mixed_bfloat16"
    return "float32"


def set_thread_count(count: int) -> None:
    """Limit TensorFlow to `count` threads."""
    tf.config.threading.set_intra_op_parallelism_threads(count)
    tf.config.threading.set_inter_op_parallelism_threads(count)


class Trainer:
    """Optimises convolution kernels with Muon and other weights with Adam, by cosine decay."""

    def __init__(self, network: keras.Model, recipe: BaseRecipe) -> None:
        self._network, self._recipe = network, recipe
        warmup_steps = min(300, recipe.steps // 10)
        schedule = keras.optimizers.schedules.CosineDecay(
            0.0,
            recipe.steps - warmup_steps,
            warmup_target=recipe.learning_rate,
            warmup_steps=warmup_steps,
        )
        self._kernels = [weight for weight in network.trainable_variables if weight.ndim == 4]
        self._others = [weight for weight in network.trainable_variables if weight.ndim != 4]
        self._muon = Muon(schedule, weight_decay=0.05)
        self._adam = keras.optimizers.Adam(schedule, beta_2=0.99)
        self._muon.build(self._kernels)
        self._adam.build(self._others)

    def apply_gradients(self, tape: tf.GradientTape, loss: Tensor) -> None:
        """Take one optimisation step on `loss`, with the gradient's norm clipped to 1."""
        kernels, others = self._kernels, self._others
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, kernels + others), 1.0)
        self._muon.apply(gradients[: len(kernels)], kernels)
        self._adam.apply(gradients[len(kernels) :], others)

    def run(
        self,
        run_step: Callable[[Generator], float],
        checkpoint: Path,
        extra_state: Sequence[Array] = (),
        on_round_start: Callable[[], None] = lambda: None,
    ) -> None:
        """Train for the recipe's steps, resuming from `checkpoint` if it exists.

        Args:
            run_step: Draws a batch, calls `apply_gradients` and returns the loss.
            checkpoint: Rewritten after each round of steps.
            extra_state: Arrays that are saved in the checkpoint, and restored in place.
            on_round_start: Called before each round.
        """
        state = [*self._network.weights, *self._muon.variables, *self._adam.variables]
        if checkpoint.exists():
            saved = list(np.load(checkpoint).values())
            for array in extra_state:
                array[:] = saved.pop(0)
            for variable, value in zip(state, saved, strict=True):
                variable.assign(value)
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        completed_steps, steps = int(self._adam.iterations.numpy()), self._recipe.steps
        with tqdm(desc="training", total=steps, initial=completed_steps, mininterval=2) as bar:
            for first_step in range(completed_steps, steps, _CHECKPOINT_INTERVAL_STEPS):
                rng = np.random.default_rng([self._recipe.seed, first_step])
                on_round_start()
                losses = [
                    run_step(rng)
                    for _ in range(min(_CHECKPOINT_INTERVAL_STEPS, steps - first_step))
                ]
                bar.set_postfix(loss=f"{np.mean(losses):.5f}", refresh=False)
                bar.update(len(losses))
                with (
                    replace_atomically(checkpoint) as temporary_path,
                    temporary_path.open("wb") as file,
                ):
                    np.savez(file, *extra_state, *[variable.numpy() for variable in state])


class Muon(keras.optimizers.Optimizer):
    """Muon (Jordan and others, 2024): momentum, with each update made nearly orthogonal.

    Unlike Keras's own implementation, it applies to convolution kernels of any shape.
    """

    def build(self, variables: list[keras.Variable]) -> None:
        """Create a momentum for each variable."""
        super().build(variables)
        self._momenta = [
            self.add_variable_from_reference(variable, "momentum") for variable in variables
        ]

    def update_step(self, gradient: Tensor, variable: keras.Variable, rate: Tensor) -> None:
        """Update one variable, with the learning rate `rate`."""
        momentum = self._momenta[self._get_variable_index(variable)]
        self.assign(momentum, _MOMENTUM * momentum + gradient)
        update = tf.reshape(gradient + _MOMENTUM * momentum, (-1, variable.shape[-1]))
        update /= tf.norm(update) + 1e-9
        a, b, c = _NEWTON_SCHULZ
        for _ in range(5):
            gram = tf.matmul(update, update, transpose_a=True)
            update = a * update + update @ (b * gram + c * gram @ gram)
        adam_scale = 0.2 * max(update.shape) ** 0.5
        self.assign_sub(variable, rate * adam_scale * tf.reshape(update, variable.shape))
