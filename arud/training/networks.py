"""The two context-adaptive CNNs. Both are fully convolutional in time, so they can stream.

`embed_frames` gives one embedding for each score. `compute_logits` needs `past_scores` embeddings
before its first score, and `future_scores` after its last. Weights are stored in the order in which
they are created, so that order must not change.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from arud.domain.bands import BANDS
from arud.errors import ArudError
from arud.features.context import CONTEXT_SHAPE
from arud.models.cards import Geometry
from arud.training.recipe import DetectorRecipe

Tensor = Any
BRANCH_WIDTH = 64  # of both branches' outputs
EXPERT_COUNT = 4
_PRIOR_LOGIT = -4.0  # calls are rare


class ContextAdaptation(keras.layers.Layer):
    """The paper's auxiliary branch, which combines the context with the main branch's `z`.

    `method` selects the formula for the logits:

    none        b + w . z
    threshold   b + w . z + w_aux . z_aux
    weights     b + z_aux . z
    experts     b + sum over k of softmax(b_aux + w_aux . z_aux)[k] * (w . z)[k],
                where each dot product runs over expert k's quarter of the 64 units
    """

    def __init__(self, method: str, outputs: int) -> None:
        super().__init__(dtype="float32")
        self._method, self._outputs = method, outputs
        prior = keras.initializers.Constant(_PRIOR_LOGIT)
        self.bias = self.add_weight((outputs,), prior)
        self.w = self.add_weight(
            (BRANCH_WIDTH, outputs), "glorot_uniform", trainable=method != "weights"
        )
        if method == "none":
            return
        aux_units = BRANCH_WIDTH * (outputs if method == "weights" else 1)
        self.templates = keras.layers.Dense(8, "relu", dtype="float32")  # 8 kernels of 1 by 32
        self.aux = keras.layers.Dense(
            aux_units, "relu", bias_initializer=keras.initializers.Constant(0.1), dtype="float32"
        )
        if method == "threshold":
            self.w_aux = self.add_weight(
                (BRANCH_WIDTH, outputs), keras.initializers.RandomNormal(0, 0.01)
            )
        if method == "experts":
            self.w_aux = self.add_weight((BRANCH_WIDTH, 1), "glorot_uniform")
            self.bias_aux = self.add_weight((EXPERT_COUNT,), "zeros")

    def call(self, z: Tensor, context: Tensor) -> Tensor:
        """Return logits of shape (crops, scores, outputs).

        Args:
            z: Shape (crops, scores, units).
            context: Shape (crops, scores or 1, quantiles, bands).
        """
        if self._method == "none":
            return z @ self.w + self.bias
        z_aux = self.aux(tf.reshape(self.templates(context), (*context.shape[:2], -1)))
        if self._method == "threshold":
            return (z @ self.w + self.bias) + z_aux @ self.w_aux
        if self._method == "weights":
            weights = tf.reshape(z_aux, (*z_aux.shape[:2], self._outputs, BRANCH_WIDTH))
            return tf.reduce_sum(weights * z[:, :, None], axis=-1) + self.bias
        membership = np.tile(
            np.eye(EXPERT_COUNT, dtype=np.float32), (BRANCH_WIDTH // EXPERT_COUNT, 1)
        )
        gates = tf.nn.softmax(z_aux @ (self.w_aux * membership) + self.bias_aux)
        expert_weights = tf.reshape(self.w[:, :, None] * membership[:, None], (BRANCH_WIDTH, -1))
        expert_logits = tf.reshape(z @ expert_weights, (*z.shape[:2], self._outputs, EXPERT_COUNT))
        return tf.reduce_sum(expert_logits * gates[:, :, None], axis=-1) + self.bias


class CaCnn(keras.Model):
    """The base of both networks. `context` is a method of `ContextAdaptation`."""

    stride_frames: int
    receptive_frames: int  # of one embedding
    past_scores = future_scores = 0
    output_bands: tuple[Any, ...]

    def __init__(self, context: str) -> None:
        super().__init__(autocast=False)
        self.uses_context = context != "none"
        self.adaptation = ContextAdaptation(context, len(self.output_bands))
        self.feature_mean = self.add_weight((), "zeros", trainable=False, autocast=False)
        self.feature_scale = self.add_weight((), "ones", trainable=False, autocast=False)

    @property
    def geometry(self) -> Geometry:
        """How frames map to scores, for the model card."""
        overlap = self.receptive_frames - self.stride_frames
        return Geometry(
            stride_frames=self.stride_frames,
            overlap_frames=overlap,
            delay_frames=overlap
            - (self.receptive_frames - 1) / 2
            + self.future_scores * self.stride_frames,
            outputs=self.output_bands,
        )

    def call(self, frames: Tensor, context: Tensor) -> Tensor:
        """Return the logits of crops, with zero embeddings beyond their ends, as in a stream."""
        padding = [(0, 0), (self.past_scores, self.future_scores), (0, 0), (0, 0)]
        return self.compute_logits(tf.pad(self.embed_frames(frames), padding), context)

    def embed_frames(self, frames: Tensor) -> Tensor:
        """Map (crops, frames, bands) to (crops, scores, bands, channels)."""
        return self._embed_image(((frames - self.feature_mean) * self.feature_scale)[..., None])

    def compute_logits(self, embeddings: Tensor, context: Tensor) -> Tensor:
        """Map embeddings and their context to (crops, scores, outputs)."""
        z = self._compute_main_output(embeddings)
        z = tf.cast(tf.reshape(z, (*z.shape[:2], BRANCH_WIDTH)), tf.float32)
        return self.adaptation(z, (context - self.feature_mean) * self.feature_scale / 4)

    def _embed_image(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    def _compute_main_output(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def set_feature_statistics(self, mean: float, deviation: float) -> None:
        """Set the mean and standard deviation by which features are standardised."""
        self.feature_mean.assign(mean)
        self.feature_scale.assign(1 / deviation)

    def save_npz(self, path: Path) -> None:
        """Write the float weights to `path`."""
        np.savez_compressed(path, *self.get_weights())

    def load_npz(self, path: Path) -> None:
        """Read the weights that `save_npz` wrote."""
        try:
            self.set_weights(list(np.load(path).values()))
        except FileNotFoundError:
            raise ArudError(f"{path} is missing; it holds the weights to start from") from None
        except ValueError:
            raise ArudError(f"{path} does not fit this recipe's profile and context") from None


def _create_convolution(
    filters: int, kernel: tuple[int, int], strides: tuple[int, int] = (1, 1)
) -> keras.Layer:
    # A bounded activation keeps int8 steps fine; batch normalisation would halve training speed.
    return keras.layers.Conv2D(
        filters, kernel, strides, activation="relu6", kernel_initializer="he_normal"
    )


def _apply_with_band_padding(layer: keras.Layer, image: Tensor) -> Tensor:
    margin = layer.kernel_size[1] - layer.strides[1]
    return layer(tf.pad(image, [(0, 0), (0, 0), (margin // 2, (margin + 1) // 2), (0, 0)]))


class StreamingCaCnn(CaCnn):
    """Embeds 0.4 s, and compares it with the embeddings of the 2.5 s before and 1.1 s after.

    Frogs, insects and machines repeat themselves at one pitch; a passing migrant seldom does.
    """

    _FOLDED_FRAMES = 4  # frames that the first layer takes as channels
    stride_frames = 4 * _FOLDED_FRAMES
    receptive_frames = 33 * _FOLDED_FRAMES
    past_scores, future_scores = 50, 22
    output_bands = BANDS
    _CONTEXT_RANGES = ((-50, -25), (-24, -7), (7, 22))  # in scores, clear of the call itself

    def __init__(self, context: str) -> None:
        super().__init__(context)
        self.encoder = [
            _create_convolution(24, (3, 3)),
            _create_convolution(32, (3, 3), (2, 2)),
            _create_convolution(48, (3, 3), (2, 1)),
            _create_convolution(64, (3, 3), (1, 2)),
            _create_convolution(64, (5, 1)),
        ]
        self.compare = _create_convolution(64, (1, 1))
        self.across_bands = _create_convolution(32, (1, 3))
        self.summary_layer = _create_convolution(BRANCH_WIDTH, (1, 8))

    def _embed_image(self, image: Tensor) -> Tensor:
        crop_count, frames, bands, _ = image.shape
        cells = tf.reshape(image, (-1, self._FOLDED_FRAMES, bands // 2, 2))
        cells = tf.transpose(cells, (0, 2, 1, 3))
        image = tf.reshape(cells, (crop_count, frames // self._FOLDED_FRAMES, bands // 2, -1))
        for layer in self.encoder:
            image = _apply_with_band_padding(layer, image)
        return image

    def _compute_main_output(self, embeddings: Tensor) -> Tensor:
        scores = embeddings.shape[1] - self.past_scores - self.future_scores

        def slice_scores(first: int, last: int) -> Tensor:
            # tf.slice, because the gradient of `[a:b]` takes a third of the training time.
            size = scores + last - first
            return tf.slice(embeddings, (0, self.past_scores + first, 0, 0), (-1, size, -1, -1))

        views = [slice_scores(0, 0)] + [
            tf.nn.max_pool2d(slice_scores(first, last), (last - first + 1, 1), 1, "VALID")
            for first, last in self._CONTEXT_RANGES
        ]
        compared = self.compare(tf.concat(views, axis=-1))
        return self.summary_layer(_apply_with_band_padding(self.across_bands, compared))


class PaperCaCnn(CaCnn):
    """The published network. Its 104-frame patches are 32 frames apart, to share convolutions."""

    stride_frames = 32
    receptive_frames = 104
    output_bands = ("any",)

    def __init__(self, context: str) -> None:
        super().__init__(context)
        self.stack = [
            keras.layers.Conv2D(24, 5, activation="relu"),
            keras.layers.MaxPooling2D((4, 2)),
            keras.layers.Conv2D(24, 5, activation="relu"),
            keras.layers.MaxPooling2D((4, 2)),
            keras.layers.Conv2D(48, 5, (2, 1), activation="relu"),
            keras.layers.Conv2D(
                BRANCH_WIDTH,
                (1, 25),
                activation="relu",
                kernel_regularizer=keras.regularizers.L2(1e-3),
            ),
        ]

    def _embed_image(self, image: Tensor) -> Tensor:
        for layer in self.stack:
            image = layer(image)
        return image


def build_network(recipe: DetectorRecipe, precision: str = "float32") -> CaCnn:
    """Return the recipe's network with initial weights. `precision` is a Keras dtype policy."""
    keras.mixed_precision.set_global_policy(precision)
    keras.utils.set_random_seed(recipe.seed)
    network = (PaperCaCnn if recipe.profile == "paper" else StreamingCaCnn)(recipe.context)
    bands = recipe.front_end_settings.mel.bands
    network(tf.zeros((1, network.receptive_frames, bands)), tf.zeros((1, 1, *CONTEXT_SHAPE)))
    return network
