"""Tensors with a row for each true element of a mask compile once, whatever the count."""

import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, noise

LABELS = tf.constant([0, 2, 1, 1, 0, 2])
TARGETS = tf.one_hot(LABELS, 3)
MASKS = [[0] * 6, [0, 0, 1, 0, 0, 0], [1, 0, 0, 1, 1, 0], [1] * 6]


def with_gradient(function):
    def differentiated(x, mask):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x, mask)
        return value, tf.convert_to_tensor(tape.gradient(value, x))

    return differentiated


def masked_loss(x, mask):
    labels = tf.where(mask, LABELS, -100)
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[mask], x[mask]))


COMPILED = {
    "last_position": lambda x, mask: tf.reduce_max(tf.where(mask)),
    "coordinates": lambda x, mask: tf.reduce_sum(tf.where(mask[:, None] & (x > 0)), 0),
    "counts": lambda x, mask: (tf.shape(x[mask]), tf.size(x[mask]), tf.size(LABELS[mask]), tf.rank(x[mask])),
    "extremes": lambda x, mask: (
        tf.reduce_min(x[mask], 0),
        tf.reduce_all(x[mask] > -1),
        tf.reduce_prod(x[mask]),
    ),
    "hidden_nan": lambda x, mask: tf.reduce_sum(tf.sqrt(x[(x > 0) & mask[:, None]])),
    "accuracy": lambda x, mask: tf.reduce_mean(
        tf.cast(tf.argmax(x[mask], 1, tf.int32) == LABELS[mask], tf.float32)
    ),
    "column": lambda x, mask: tf.reduce_sum(tf.nn.softmax(x[mask])[:, 1] * tf.one_hot(LABELS[mask], 3)[:, 0]),
    "scatter_back": lambda x, mask: tf.scatter_nd(
        tf.where(mask), tf.gather_nd(x, tf.where(mask)) + 1, [6, 3]
    ),
    "loss_gradient": with_gradient(masked_loss),
    "sigmoid_loss_gradient": with_gradient(
        lambda x, mask: tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(TARGETS[mask], x[mask]))
    ),
    "softmax_loss_gradient": with_gradient(
        lambda x, mask: tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(TARGETS[mask], x[mask]))
    ),
    "broadcast_gradient": with_gradient(lambda x, mask: tf.reduce_sum(tf.square(x[mask] * x[0] - x[1, 1]))),
    "row_gradient": with_gradient(lambda x, mask: tf.reduce_sum(tf.tanh(tf.reduce_mean(x[mask], 1)))),
}

LEFT_TO_TENSORFLOW = {
    "returned": lambda x, mask: x[mask] * 2,
    "first_row": lambda x, mask: tf.reduce_sum(x[mask][:1]),
    "running_sum": lambda x, mask: tf.reduce_sum(tf.cumsum(x[mask])),
    "pairs": lambda x, mask: tf.reduce_sum(LABELS[mask] * LABELS[mask][:, None]),
    "regrouped": lambda x, mask: tf.reduce_sum(tf.reshape(x[mask], [3, -1]), 1),
    "positions": lambda x, mask: tf.reduce_sum(tf.range(tf.size(LABELS[mask])) * LABELS[mask]),
    "two_masks": lambda x, mask: tf.reduce_sum(x[mask] * x[mask[::-1]]),
    "from_a_branch": lambda x, mask: tf.reduce_sum(tf.cond(mask[0], lambda: x[mask], lambda: x[~mask])),
    "clamped_count": lambda x, mask: tf.reduce_sum(tf.fill([tf.maximum(tf.size(LABELS[mask]), 2)], x[0, 0])),
}


def compare(function):
    compiled, x = xlarun.jit(function), noise(6, 3)
    with Counted() as counted:
        for mask in tf.cast(MASKS, tf.bool):
            assert_same(compiled(x, mask), function(x, mask))
    return counted


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_whole(name):
    counted = compare(COMPILED[name])
    assert (counted.compiles, counted.fallbacks) == (1, 0)


@pytest.mark.parametrize("name", LEFT_TO_TENSORFLOW)
def test_other_uses_are_still_right(name):
    assert compare(LEFT_TO_TENSORFLOW[name]).fallbacks == len(MASKS)


def test_only_real_rows_fail_a_check():
    compiled = xlarun.jit(lambda ids, mask: tf.reduce_sum(tf.gather(LABELS, ids[mask])), fallback=False)
    assert compiled(tf.constant([1, 99]), tf.constant([True, False])) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="99"):
        compiled(tf.constant([1, 99]), tf.constant([True, True]))
