"""Reductions, scans, normalisations and sorts."""

import functools

import tensorflow as tf
from building import Size

from ops.declaring import Ops, cube, feature_maps, gradient, grid, ids


def declare(op: Ops, n: Size) -> None:
    x, long = grid(n), n(300, 300000)
    for reduction in (tf.reduce_sum, tf.reduce_max):
        for axis in (0, 1, 2, None):
            op(f"{reduction.__name__}_axis_{axis}", functools.partial(reduction, axis=axis), cube(n))
    for axis in (0, 1):
        op(f"argmax_axis_{axis}", functools.partial(tf.argmax, axis=axis), x)
        op(f"cumsum_axis_{axis}", functools.partial(tf.cumsum, axis=axis), x)
        op(f"sum_narrow_axis_{axis}", functools.partial(tf.reduce_sum, axis=axis), (long, 3))
    for dtype in (tf.float16, tf.bfloat16, tf.float64):
        op(f"softmax_{dtype.name}", tf.nn.softmax, x, dtype=dtype)
    op("sum_outer_axes", lambda a: tf.reduce_sum(a, [0, 2]), cube(n))
    op("sum_short_rows", lambda a: tf.reduce_sum(a, 1), (long // 10, 24))
    op("sum_int64", lambda a: tf.reduce_sum(a, 1), ids(99, *x, dtype=tf.int64))
    op("sum_complex", lambda a: tf.reduce_sum(a, 0), x, dtype=tf.complex64)
    op("max_uint8", lambda a: tf.reduce_max(a, 1), ids(256, *x, dtype=tf.uint8))
    op("product", lambda a: tf.reduce_prod(1 + 0.01 * a, 1), x)
    op("deviation", lambda a: tf.math.reduce_std(a, 0), x, dtype=tf.float64)
    op("norm", tf.norm, x)
    op("count_nonzero", lambda a: tf.math.count_nonzero(a, 1), ids(3, *x))
    op("any", lambda a: tf.reduce_any(a > 3, 1), x)
    op("argmin_flat", tf.argmin, (3 * long,))
    op("argmax_narrow", lambda a: tf.argmax(a, 1), (long // 3, 21))
    op("cumsum_flat", tf.cumsum, (3 * long,), dtype=tf.float64)
    op("cumprod_reversed", lambda a: tf.math.cumprod(1 + 0.01 * a, 1, exclusive=True, reverse=True), x)
    op("cumulative_logsumexp", lambda a: tf.math.cumulative_logsumexp(a, 1), (x[0], 100))
    op("softmax_narrow", tf.nn.softmax, (long // 3, 10))
    op("softmax_first_axis", lambda a: tf.nn.softmax(a, 0), x)
    op("log_softmax_wide", tf.nn.log_softmax, (n(1, 8), n(3001, 50257)))
    op("logsumexp", lambda a: tf.reduce_logsumexp(a, 1), x)
    op("sparse_cross_entropy", gradient(tf.nn.sparse_softmax_cross_entropy_with_logits), ids(x[1], x[0]), x)
    op("moments", lambda a: tf.nn.moments(a, [0, 1, 2]), feature_maps(n))
    op("l2_normalize", lambda a: tf.math.l2_normalize(a, -1), feature_maps(n))
    op("local_response_norm", tf.nn.local_response_normalization, feature_maps(n))
    op("sort_long", tf.sort, (long,))
    op("sort_short_rows", tf.sort, (long // 10, 9))
    op("sort_columns", lambda a: tf.sort(a, 0), (x[0], 100), dtype=tf.float64)
    op("sort_int32", tf.sort, ids(10**6, long))
    op("argsort", lambda a: tf.argsort(a, stable=True), (n(5, 200), n(100, 1000)))
    op("top_k", lambda a: tf.math.top_k(a, 5), x)
    op("top_k_many", lambda a: tf.math.top_k(a, 200), (n(1, 4), n(2000, 100000)))
    op("in_top_k", lambda labels, a: tf.math.in_top_k(labels, a, 5), ids(x[1], x[0]), x)
