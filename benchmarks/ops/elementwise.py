"""Arithmetic, special functions, casts and random numbers."""

import tensorflow as tf
from building import Size

from ops.declaring import Ops, gradient, grid, ids


def declare(op: Ops, n: Size) -> None:
    x, long = grid(n), n(300, 100000)
    for unary in (tf.exp, tf.tanh, tf.sin, tf.math.erf, tf.math.softplus, tf.nn.gelu, tf.nn.elu, tf.round):
        op(unary.__name__, unary, x)
    for unary in (tf.atan, tf.asinh, tf.tan, tf.math.log_sigmoid, tf.math.bessel_i0e, tf.nn.silu, tf.sign):
        op(unary.__name__, unary, x)
    for dtype in (tf.float16, tf.bfloat16, tf.float64):
        op(f"sigmoid_{dtype.name}", tf.sigmoid, x, dtype=dtype)
        op(f"scaled_sum_{dtype.name}", lambda a, b: 2 * a + b, x, x, dtype=dtype)
    op("cos_float64", tf.cos, x, dtype=tf.float64)
    op("log_float64", lambda a: tf.math.log(tf.abs(a) + 1), x, dtype=tf.float64)
    op("pow_float64", lambda a, b: tf.abs(a) ** b, x, x, dtype=tf.float64)
    op("add_tiny", tf.add, (n(1, 3),), (n(1, 3),))
    op("add_row", tf.add, x, x[1:])
    op("add_outer", tf.add, (x[0], 1), x[1:])
    op("add_many", lambda *terms: tf.add_n(terms), x, x, x, x, x)
    op("add_three_channels", tf.add, (n(20, 500), n(20, 500), 3), (3,))
    op("divide_column", tf.divide, (long, 5), (long, 1))
    op("pow", lambda a, b: tf.abs(a) ** b, x, x)
    op("atan2", tf.atan2, x, x)
    op("floor_mod", lambda a, b: (9 * a) % (tf.abs(b) + 1), x, x)
    op("lgamma", lambda a: tf.math.lgamma(tf.abs(a) + 1), x)
    op("digamma", lambda a: tf.math.digamma(tf.abs(a) + 1), x)
    op("erfinv", lambda a: tf.math.erfinv(0.9 * tf.tanh(a)), x)
    op("igamma", lambda a, b: tf.math.igamma(tf.abs(a) + 1, tf.abs(b)), (long,), (long,))
    op("betainc", lambda a, b: tf.math.betainc(tf.abs(a) + 1, 2.0, tf.sigmoid(b)), (long,), (long,))
    op("zeta", lambda a, b: tf.math.zeta(tf.abs(a) + 2, tf.abs(b) + 1), (long,), (long,))
    op("where", lambda a, b: tf.where(a > b, a, 2 * b), x, x)
    op("clip", lambda a: tf.clip_by_value(a, -1, 1), x)
    op("polynomial", lambda a: tf.math.polyval([0.1, -0.2, 0.3, 1.0, 2.0], a), x)
    op("gelu_gradient", gradient(tf.nn.gelu), x)
    op("sigmoid_cross_entropy", tf.nn.sigmoid_cross_entropy_with_logits, x, x)
    op("floor_divide_int32", lambda a, b: a // (b + 1), ids(10**6, *x), ids(99, *x))
    op("floor_divide_int64", lambda a, b: a // (b + 1), *[ids(10**6, *x, dtype=tf.int64)] * 2)
    op("modulo_int64", lambda a: tf.cast(a, tf.int64) * 2654435761 % 1000003, ids(10**6, *x))
    op("add_uint8", tf.add, *[ids(256, *x, dtype=tf.uint8)] * 2)
    op("maximum_int16", tf.maximum, *[ids(9999, *x, dtype=tf.int16)] * 2)
    op("xor_shift", lambda a: a ^ tf.bitwise.right_shift(a, 7), ids(10**9, *x))
    op("population_count", lambda a: tf.raw_ops.PopulationCount(x=a), ids(10**9, *x))
    op("logical_and", tf.logical_and, *[ids(2, *x, dtype=tf.bool)] * 2)
    op("cast_to_uint8", lambda a: tf.saturate_cast(64 * a, tf.uint8), x)
    op("cast_from_uint8", lambda a: tf.cast(a, tf.float32) / 255, ids(256, *x, dtype=tf.uint8))
    op("cast_to_int64", lambda a: tf.cast(1000 * a, tf.int64), x)
    op("multiply_complex", tf.multiply, x, x, dtype=tf.complex64)
    op("divide_complex", tf.divide, x, x, dtype=tf.complex128)
    op("abs_complex", tf.abs, x, dtype=tf.complex64)
    op("exp_complex", tf.exp, x, dtype=tf.complex64)
    op("random_uniform", lambda seed: tf.random.stateless_uniform(x, seed, alg="philox"), ids(99, 2))
    op("random_normal", lambda seed: tf.random.stateless_normal(x, seed, alg="philox"), ids(99, 2))
    op("random_truncated", lambda s: tf.random.stateless_truncated_normal(x, s, alg="philox"), ids(99, 2))
    op("dropout", lambda a, s: tf.nn.experimental.stateless_dropout(a, 0.2, s, "philox"), x, ids(99, 2))
