"""Gathers, scatters, segments and searches."""

import tensorflow as tf
from building import Size

from ops.declaring import Ops, gradient, grid, ids


def declare(op: Ops, n: Size) -> None:
    x, rows, few, many = grid(n), n(500, 50000), n(50, 10000), n(2000, 500000)
    op("one_hot", lambda i: tf.one_hot(i, 100), ids(100, few))
    op("sequence_mask", lambda lengths: tf.sequence_mask(lengths, x[1]), ids(x[1], x[0]))
    op("gather_rows", tf.gather, (rows, 64), ids(rows, few))
    op("gather_points", tf.gather, (rows, 3), ids(rows, many // 3, dtype=tf.int64))
    op("gather_elements", tf.gather, (rows,), ids(rows, many))
    op("gather_columns", lambda a, i: tf.gather(a, i, axis=1), x, ids(x[1], 300))
    op("gather_batched", lambda a, i: tf.gather(a, i, batch_dims=1), x, ids(x[1], x[0], 200))
    op("lookup_uint8", tf.gather, ids(256, 256, dtype=tf.uint8), ids(256, many))
    op("gather_nd", tf.gather_nd, x, ids(min(x), many // 5, 2))
    op("embedding_bag", lambda a, i: tf.reduce_mean(tf.gather(a, i), 1), (rows, 40), ids(rows, few // 10, 30))
    op("embedding_gradient", gradient(tf.gather), (rows // 5, 64), ids(rows // 5, few))
    op("scatter_add", tf.tensor_scatter_nd_add, (rows // 10, 64), ids(rows // 10, few, 1), (few, 64))
    op("scatter_points", lambda i, a: tf.scatter_nd(i, a, x), ids(min(x), many // 5, 2), (many // 5,))
    op("scatter_max", tf.tensor_scatter_nd_max, (rows // 10, 5), ids(rows // 10, few, 1), (few, 5))
    op("segment_sum", lambda a, i: tf.math.unsorted_segment_sum(a, i, 1000), (many,), ids(1000, many))
    op("segment_mean", lambda a, i: tf.math.unsorted_segment_mean(a, i, 300), (rows, 20), ids(300, rows))
    op("segment_max", lambda a, i: tf.math.unsorted_segment_max(a, i, 9), (rows, 32), ids(9, rows))
    op("sorted_segment_sum", lambda a, i: tf.math.segment_sum(a, tf.sort(i)), (few, 32), ids(9, few))
    op("bincount", lambda i: tf.math.bincount(i, minlength=256, maxlength=256), ids(256, many))
    op("histogram", lambda a: tf.histogram_fixed_width(a, [-3.0, 3.0], 50), (many,))
    op("confusion_matrix", lambda i, j: tf.math.confusion_matrix(i, j, 20), ids(20, rows), ids(20, rows))
    op("search_sorted", lambda a, b: tf.searchsorted(tf.sort(a), b), (1000,), (many // 5,))
    op("bucketize", lambda a: tf.raw_ops.Bucketize(input=a, boundaries=[-2, -1, -0.5, 0, 0.5, 1, 2]), x)
    op("boolean_mask", lambda a: tf.reduce_sum(tf.boolean_mask(a, a[:, 0] > 0), 0), x)
