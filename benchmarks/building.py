"""What the suites build their workloads from."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

Workload = tuple[Callable[..., Any], Callable[[], tuple[Any, ...]]]
"""A function, and a maker of fresh arguments for it."""
Build = Callable[[], Workload]


@dataclass(frozen=True)
class Size:
    """Called with a small and a large figure, it picks its own."""

    name: str

    def __call__(self, small: int, large: int) -> int:
        return small if self.name == "small" else large


SIZES = Size("small"), Size("large")


def suite(*builds: Build) -> dict[str, Build]:
    return {build.__name__: build for build in builds}


def in_both_sizes(*builds: Callable[[Size], Workload]) -> dict[str, Build]:
    return {f"{build.__name__}/{n.name}": functools.partial(build, n) for build in builds for n in SIZES}


def floats(*shape: int, dtype: tf.DType = tf.float32, scale: float = 1.0) -> tf.Tensor:
    values = scale * np.random.standard_normal(shape)
    return tf.cast(tf.constant(values + 1j * np.flip(values) if dtype.is_complex else values), dtype)


def integers(limit: int, *shape: int) -> tf.Tensor:
    return tf.constant(np.random.randint(limit, size=shape), tf.int32)


def predict(model: keras.Model) -> Callable[..., Any]:
    return lambda x: model(x, training=False)


def train(
    model: keras.Model, optimizer: keras.Optimizer, loss: keras.Loss | None = None
) -> Callable[..., Any]:
    """One step, by default of classification from logits."""
    objective = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer.build(model.trainable_variables)

    def step(inputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            value = objective(targets, model(inputs, training=True))
        optimizer.apply(tape.gradient(value, model.trainable_variables), model.trainable_variables)
        return value

    return step


def transformer(x: Any, depth: int, heads: int, causal: bool = False) -> Any:
    """Pre-norm blocks."""
    width = x.shape[-1]
    for _ in range(depth):
        normed = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(heads, width // heads)(normed, normed, use_causal_mask=causal)
        x += layers.Dense(width)(layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x)))
    return x


def repeat(times: int, step: Callable[..., tuple[Any, ...]], *state: Any) -> Any:
    """Applies `step` to the turn's number and the state, in a loop that is not unrolled."""
    return tf.while_loop(
        lambda turn, *_: turn < times, lambda turn, *rest: (turn + 1, *step(turn, *rest)), (0, *state)
    )[1:]
