"""Random ops give the numbers that a plain `tf.function` gives."""

import numpy as np
import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same


def draws(x):
    return [
        tf.random.uniform([5]) + x,
        tf.random.uniform([3], -4, 90, tf.int64, seed=3),
        tf.random.normal([2, 3], dtype=tf.float64),
        tf.random.truncated_normal([7]),
        tf.nn.dropout(tf.ones(9), 0.5),
    ]


def in_control_flow(x):
    def body(i, total):
        return i + 1, total + tf.cond(i % 2 == 0, lambda: tf.random.uniform([2], seed=1), lambda: tf.zeros(2))

    return tf.while_loop(lambda i, _: i < 5, body, (0, tf.zeros(2) + x), parallel_iterations=1)[1]


def around_an_uncompiled_op(x):
    return tf.random.shuffle(tf.random.uniform([5]) + x) + tf.random.normal([5])


@pytest.mark.parametrize("mode", ["strict", "lazy"])
@pytest.mark.parametrize("function", [draws, in_control_flow, around_an_uncompiled_op])
def test_seeded_streams_continue_and_restart(function, mode):
    def sequence(wrap):
        tf.random.set_seed(11)
        wrapped = wrap(function)
        first = [wrapped(tf.constant(1.0)) for _ in range(5)]
        tf.random.set_seed(11)
        return [*first, wrapped(tf.constant(1.0))]

    try:
        assert_same(sequence(xlarun.jit(mode=mode)), sequence(tf.function))
    finally:
        tf.random.set_seed(None)


def in_both_branches(x):
    draw = lambda seed: lambda: tf.random.uniform([3], seed=seed)  # noqa: E731
    return [tf.cond(x > limit, draw(1), draw(2)) for limit in (0, 2)]


def test_the_branches_of_a_conditional_have_streams_of_their_own():
    plain, compiled = tf.function(in_both_branches), xlarun.jit(in_both_branches, fallback=False)
    for x in map(tf.constant, [1, -1, 3, 1]):
        assert_same(compiled(x), plain(x))


@pytest.mark.parametrize("sampler", [tf.identity, tf.random.shuffle])
def test_streams_go_on_when_some_shapes_are_split_differently(sampler):
    def draw(sizes):
        """A long argument cannot decide a shape at compile time, so it splits the function and the loop."""

        def body(i, total):
            width = tf.reduce_sum(tf.random.uniform([sizes[0]]))
            return i + 1, total + width + tf.cond(i > 0, lambda: tf.random.normal([]), lambda: 0.0)

        looped = tf.while_loop(lambda i, _: i < 3, body, (0, 0.0), parallel_iterations=1)[1]
        return sampler(tf.random.uniform([4])), tf.random.uniform([sizes[0]]), looped

    def sequence(wrap):
        tf.random.set_seed(5)
        function = wrap(draw, input_signature=[tf.TensorSpec([None], tf.int32)])
        return [function(tf.fill([length], 3)) for length in (2, 2000, 2, 3000, 2000, 5)]

    try:
        with Counted() as counted:
            assert_same(sequence(xlarun.jit), sequence(tf.function))
        assert counted.fallbacks == (3 if sampler is tf.identity else 6)
    finally:
        tf.random.set_seed(None)


def test_unseeded_ops_differ_from_call_to_call_and_from_each_other():
    tf.random.set_seed(None)
    function = xlarun.jit(lambda: [tf.random.uniform([4]), tf.random.uniform([4])], fallback=False)
    assert len(np.unique([function(), function()])) == 16


def test_generators():
    def sequence(wrap):
        generator = tf.random.Generator.from_seed(5, "philox")
        function = wrap(
            lambda: [generator.normal([3]), generator.uniform([2], 0, 9, tf.int32), generator.make_seeds(2)]
        )
        return [function(), function(), generator.state + 0]

    assert_same(sequence(xlarun.jit(fallback=False)), sequence(tf.function))


def test_a_stream_goes_on_under_a_device_scope_and_a_tape():
    def sequence(wrap):
        tf.random.set_seed(1)
        function = wrap(lambda: tf.random.uniform([]))
        values = [function()]
        for scope in tf.device("/cpu:0"), tf.GradientTape():
            with scope:
                values.append(function())
            values.append(function())
        return values

    try:
        assert_same(sequence(xlarun.jit), sequence(tf.function))
    finally:
        tf.random.set_seed(None)
