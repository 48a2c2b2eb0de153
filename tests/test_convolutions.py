"""Convolutional layers and their gradients at sizes that take faster algorithms, on exact whole numbers."""

import numpy as np
import pytest
import tensorflow as tf

import xlarun


def whole_numbers(random, *shape):
    return random.integers(-2, 3, shape).astype(np.float32)


def check(layer, x, weights):
    def with_gradients(x, weights):
        with tf.GradientTape() as tape:
            tape.watch([x, weights])
            y = layer(x, weights)
        cotangent = tf.reshape(tf.cast(tf.range(tf.size(y)) % 3 - 1, y.dtype), y.shape)
        return y, *tape.gradient(y, [x, weights], cotangent)

    arguments = tf.constant(x), tf.constant(weights)
    compiled = xlarun.jit(with_gradients, fallback=False)
    for got, want in zip(compiled(*arguments), with_gradients(*arguments), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("seed", range(36))
def test_any_border_and_any_part_of_the_output_match_eager(seed):
    random = np.random.default_rng(seed)
    batch, height, width = random.choice([1, 3, 16, 37]), *random.integers(10, 22, 2)
    if seed % 5 == 0:
        batch, width = 1, random.integers(180, 270)
    inputs, outputs = random.choice([32, 33, 48, 64], 2)
    taps = 3, 3
    if seed % 3 == 0:
        taps, inputs, outputs = random.integers(1, 8, 2), inputs + 64, outputs + 64
    border, padding = random.integers(4, size=(2, 2)) * random.integers(2), random.choice(["SAME", "VALID"])
    top, left, step = random.integers(4), random.integers(4), random.integers(1, 3)
    ending = [
        lambda y: y,
        lambda y: y[:, top:, left:-1],
        lambda y: y[:, ::step, ::2, 1:],
        lambda y: tf.nn.max_pool2d(y, 2 + top % 2, 2 + top % 2, "VALID"),
    ][seed % 4]

    def layer(x, weights):
        return ending(
            tf.nn.relu(tf.nn.conv2d(tf.pad(x, [[0, 0], *border, [0, 0]]), weights, 1, str(padding)))
        )

    check(
        layer,
        whole_numbers(random, batch, height, width, inputs),
        whole_numbers(random, *taps, inputs, outputs),
    )


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("row", [4, 12])
def test_a_value_that_is_not_finite_reaches_the_filters_gradient_from_any_row(value, row):
    random = np.random.default_rng(0)
    x = whole_numbers(random, 4, 13, 13, 32)
    x[1, row, 5, 7] = value
    check(lambda x, w: tf.nn.conv2d(x, w, 1, "VALID")[:, :10, :10], x, whole_numbers(random, 3, 3, 32, 32))
