"""Loops, branches and lists compile whole."""

import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, check, noise


def test_nested_loops_and_branches():
    def function(x, count):
        for i in tf.range(count):
            for j in tf.range(3):
                if (i + j) % 2 == 0:
                    x += tf.cast(j, tf.float32)
                else:
                    x *= 0.5
            if x[0] > 4:
                break
        return x

    check(function, noise(5), tf.constant(9))


@pytest.mark.parametrize("index", [-1, 0, 1, 5])
def test_switch_case(index):
    check(
        lambda i, x: tf.switch_case(i, [lambda: x, lambda: x * 2, lambda: tf.ones(3)]),
        tf.constant(index),
        noise(3),
    )


@pytest.mark.parametrize("turns", [0, 3])
def test_variables_in_loops_branches_and_conditions(turns):
    def outcome(wrap):
        tests, total, odd = tf.Variable(0), tf.Variable([0.0, 1.0]), tf.Variable(0)

        def body(i):
            total.assign(total * 2 + 1)
            tf.cond(i % 2 == 1, lambda: odd.assign_add(i), lambda: odd + 0)
            return [i + 1]

        loop = wrap(lambda limit: tf.while_loop(lambda i: tests.assign_add(1) <= limit, body, [0]))
        return tf.nest.flatten(loop(tf.constant(turns))), [variable + 0 for variable in (tests, total, odd)]

    assert_same(outcome(xlarun.jit(fallback=False)), outcome(tf.function))


def test_scan_map_and_fold():
    check(lambda x: tf.scan(lambda a, b: a * 0.5 + b, x, reverse=True), noise(6, 2))
    check(lambda x: tf.map_fn(lambda row: tf.map_fn(tf.sin, row), x), noise(3, 4))
    check(lambda x: tf.foldl(tf.maximum, x), noise(6, 2))
    assert xlarun.jit(lambda x: tf.map_fn(tf.abs, x), fallback=False)(noise(0, 2)).shape == [0, 2]


def test_a_list_learns_its_element_shape_in_a_loop():
    def function(x):
        rows = tf.TensorArray(tf.float32, 4)
        for i in tf.range(3):
            if i != 1:
                rows = rows.write(i, x * tf.cast(i + 1, tf.float32))
        return rows.stack()

    check(function, noise(2, 3))


def test_indices_that_a_counter_bounds_need_no_check():
    def function(x, limit):
        return tf.while_loop(lambda i, _: i < limit, lambda i, total: (i + 1, total + x[i]), (0, 0.0))[1]

    check(lambda x: function(x, 4), noise(4))
    for refused in (lambda x: function(x, 5), lambda x: function(x, tf.cast(x[0] * 0, tf.int32) + 5)):
        with pytest.raises(
            tf.errors.InvalidArgumentError, match="slice index 4 of dimension 0 out of bounds"
        ):
            xlarun.jit(refused, fallback=False)(noise(4))


def test_a_counter_that_wraps_around():
    def function(x):
        start = tf.constant(100, tf.int8)
        return tf.while_loop(lambda i, _: i < 125, lambda i, y: (i + 21, y + 1), (start, x))

    check(function, tf.constant(0))


def test_an_argument_that_sets_a_shape_is_compiled_in():
    compiled = xlarun.jit(lambda x, size: tf.reshape(x, [size, -1]) + 1, fallback=False)
    with Counted() as counted:
        shapes = [compiled(noise(12), tf.constant(size)).shape for size in (2, 3, 2, 3, 4)]
    assert (shapes, counted.compiles) == ([[2, 6], [3, 4], [2, 6], [3, 4], [4, 3]], 3)


def test_nesting_has_a_limit():
    graph = tf.function(lambda x: x + 1).get_concrete_function(tf.TensorSpec([]))
    for _ in range(210):
        graph = tf.function(lambda x, inner=graph: inner(x), autograph=False).get_concrete_function(
            tf.TensorSpec([])
        )
    with pytest.raises(tf.errors.InvalidArgumentError, match="nested more than 200 deep"):
        xlarun.ops.xla_compile([1.0], graph, fallback=False)


def test_ctc_loss_whose_loops_are_tensorflow_1_functions():
    labels = tf.constant([[1, 2, 2], [3, 1, 0]])
    check(lambda x: tf.nn.ctc_loss(labels, x, [3, 2], [7, 6], blank_index=0), noise(7, 2, 4), fallback=True)
