"""Inputs on which XLA's lowering of an op gives another answer than eager."""

from math import inf, nan

import pytest
import tensorflow as tf

import xlarun
from support import check


def image(*pixels):
    return tf.reshape(tf.constant(pixels, tf.float32), [1, 2, 2, 1])


def fake_quantised(quantise):
    def with_gradients(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = quantise(*inputs)
        return y, tape.gradient(y, inputs)

    return with_gradients


def pool(x):
    return tf.nn.max_pool2d(x, 2, 1, "VALID")


def patches(x):
    return tf.image.extract_patches(x, [1, 2, 2, 1], [1] * 4, [1] * 4, "SAME")


CASES = {
    "unset range": (fake_quantised(tf.quantization.fake_quant_with_min_max_vars), [0.5, -2.0], 0.0, 0.0),
    "one unset channel": (
        fake_quantised(tf.quantization.fake_quant_with_min_max_vars_per_channel),
        [[0.5, -2.0], [3.0, 0.25]],
        [0.0, -1.0],
        [0.0, 1.0],
    ),
    "patches with an infinity": (patches, image(1, -inf, 3, 2)),
    "pooling a NaN": (pool, image(1, nan, 3, 2)),
    "pooling minus infinity": (pool, image(-inf, -inf, -inf, -inf)),
    "rank among non-finite scores": (lambda x: tf.math.in_top_k([0, 0], x, 1), [[1, -inf, 0], [1, 0, nan]]),
    "beta with no successes": (tf.math.betainc, [0.0, 1.0], [1.0, 1.0], [0.5, 0.5]),
    "gamma of infinite shape": (tf.math.igamma, [inf, 1.0], [1.0, 1.0]),
    "solve with a NaN": (tf.linalg.solve, [[1, 2], [nan, 1]], [[1.0], [2.0]]),
    "determinant with a NaN": (tf.linalg.slogdet, [[nan, 2], [2, 1]]),
    "singular determinant": (tf.linalg.slogdet, [[1.0, 2], [2, 4]]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_value_is_eagers(name):
    function, *arguments = CASES[name]
    check(function, *map(tf.constant, arguments))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.unravel_index(tf.cast(-x, tf.int32), [2, 3]),
        lambda x: tf.quantization.quantize_and_dequantize_v2(x, 3 * x[0], x[0], range_given=True),
    ],
)
def test_the_error_is_eagers(function):
    for each in function, xlarun.jit(function, fallback=False):
        with pytest.raises(tf.errors.InvalidArgumentError):
            each(tf.ones([1]))


@pytest.mark.parametrize("dtype", [tf.int8, tf.int32, tf.int64])
def test_floor_division_by_a_constant_power_of_two(dtype):
    x = tf.constant([dtype.min, -9, -8, -1, 0, 7, 8, dtype.max], dtype)
    check(lambda x: [(x // divisor, x % divisor) for divisor in (1, 8, 64, -8)], x)


ODD = tf.constant([0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.5, 1e4, 1e30, inf, -inf, nan])
PAIRS = [tf.reshape(axis, [-1]) for axis in tf.meshgrid(ODD, ODD)]
PIXELS = tf.reshape(tf.stack([*PAIRS, PAIRS[0][::-1]], -1), [1, 12, 12, 3])
ON_ODD_VALUES = {
    "igamma": (tf.math.igamma, *PAIRS),
    "igammac_float64": (tf.math.igammac, *tf.cast(PAIRS, tf.float64)),
    "zeta": (tf.math.zeta, *PAIRS),
    "polygamma": (tf.math.polygamma, *PAIRS),
    "betainc": (lambda a, x: tf.math.betainc(a, 2.0, x), *PAIRS),
    "acosh_on_its_cut": (tf.acosh, tf.complex(*PAIRS)),
    "running_logsumexp": (tf.math.cumulative_logsumexp, tf.stack(PAIRS)),
    "rgb_to_hsv": (tf.image.rgb_to_hsv, PIXELS),
    "hue": (lambda x: tf.image.adjust_hue(x, 0.3), PIXELS),
    "local_response": (lambda x: tf.nn.lrn(x, 1), PIXELS),
    "max_pool_3d": (lambda x: tf.nn.max_pool3d(x[None], [1, 2, 2], 1, "SAME"), PIXELS),
    "max_pool_of_channels": (lambda x: tf.nn.max_pool(x, [1, 1, 1, 3], [1, 1, 1, 3], "VALID"), PIXELS),
    "scatter_max": (lambda x, y: tf.tensor_scatter_nd_max(x, tf.range(144)[:, None], y), *PAIRS),
}


@pytest.mark.parametrize("name", ON_ODD_VALUES)
def test_values_outside_an_ops_ordinary_domain(name):
    check(*ON_ODD_VALUES[name], fallback=True)


def test_the_sum_of_a_float16_mean_overflows():
    x = tf.constant([[60000, 60000], [-60000, -60000], [30000, 30000]], tf.float16)
    means = check(lambda x: tf.reduce_mean(x, 1), x)(x)
    assert means.numpy().tolist() == [inf, -inf, 30000]
    check(lambda x: tf.reduce_mean(x[x > 40000]), x)
