"""Ops that only move elements."""

import tensorflow as tf
from building import Size

from ops.declaring import Ops, cube, feature_maps, grid, ids


def declare(op: Ops, n: Size) -> None:
    x, maps, side = grid(n), feature_maps(n), n(20, 500)
    op("transpose", tf.transpose, x)
    for dtype in (tf.float64, tf.float16, tf.complex64):
        op(f"transpose_{dtype.name}", tf.transpose, x, dtype=dtype)
    op("transpose_uint8", tf.transpose, ids(256, *x, dtype=tf.uint8))
    op("transpose_cube", tf.transpose, cube(n))
    op("transpose_small_matrices", tf.linalg.matrix_transpose, (40 * side, 5, 7))
    op("split_heads", lambda a: tf.transpose(a, [0, 2, 1, 3]), (n(1, 8), n(20, 197), 12, 32))
    op("channels_first", lambda a: tf.transpose(a, [0, 3, 1, 2]), maps)
    op("three_channels_first", lambda a: tf.transpose(a, [2, 0, 1]), (side, side, 3))
    op("three_channels_last", lambda a: tf.transpose(a, [1, 2, 0]), (3, side, side))
    op("swap_channels", lambda a: a[..., ::-1], (side, side, 3))
    op("flip_uint8", tf.image.flip_left_right, ids(256, side, side, 3, dtype=tf.uint8))
    op("stack_last", lambda a, b: tf.stack([a, b], -1), x, x)
    op("stack_many_last", lambda *parts: tf.stack(parts, -1), *[(side, 100)] * 11)
    op("unstack_last", lambda a: tf.unstack(a, axis=-1), (side, side, 4))
    op("concat", lambda a, b: tf.concat([a, b], 1), x, (x[0], 13))
    op("concat_narrow", lambda *parts: tf.concat(parts, 1), *[(20 * side, w) for w in (1, 4, 2, 9, 3, 8)])
    op("split", lambda a: tf.split(a, 3, 1), x)
    op("reverse", lambda a: a[:, ::-1], x)
    op("roll", lambda a, shift: tf.roll(a, shift, 1), x, ids(x[1]))
    op("strided_slice", lambda a: a[::2, 1::3], x)
    op("tile", lambda a: tf.tile(a, [9, 11]), (side // 5, side // 5 + 1))
    op("repeat", lambda a: tf.repeat(a, 3, 1), x)
    op("pad", lambda a: tf.pad(a, [[2, 3], [1, 4]]), x)
    op("mirror_pad", lambda a: tf.pad(a, [[0, 0], [3, 3], [3, 3], [0, 0]], "REFLECT"), maps)
    op("depth_to_space", lambda a: tf.nn.depth_to_space(a, 2), maps)
    op("space_to_depth", lambda a: tf.nn.space_to_depth(a, 2), (2, side, side, 3))
    op("space_to_batch", lambda a: tf.space_to_batch(a, [2, 2], [[0, 1], [0, 1]]), maps)
    op("band_part", lambda a: tf.linalg.band_part(a, -1, 0), x)
    op("diagonal_matrix", tf.linalg.diag, (side, 40))
    op("set_diagonal", tf.linalg.set_diag, (side, 40, 40), (side, 40))
    op("frame", lambda a: tf.signal.frame(a, 400, 160), (4, 200 * side))
    op("overlap_and_add", lambda a: tf.signal.overlap_and_add(a, 160), (4, side, 400))
    op(
        "reverse_sequence",
        lambda a, lengths: tf.reverse_sequence(a, lengths, 1),
        cube(n),
        ids(10, cube(n)[0]),
    )
