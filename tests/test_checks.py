"""What eager refuses, compiled code refuses, and a failed call leaves variables as eager would."""

import pytest
import tensorflow as tf

import xlarun
from support import noise

jit = xlarun.jit(fallback=False)


def message_of(function, *args):
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        function(*args)
    return raised.value.message


@pytest.mark.parametrize(
    ("function", "argument", "text"),
    [
        (lambda i: tf.gather(tf.ones([4, 2]), i), [[1, 2], [9, 3]], "indices[1,0] = 9 is not in [0, 4)"),
        (
            lambda i: tf.gather_nd(tf.ones([4, 2]), i),
            [[1, 2]],
            "indices[0] = [1, 2] does not index into param shape [4,2]",
        ),
        (lambda i: tf.scatter_nd(i, [1.0], [3]), [[3]], "indices[0] = [3] does not index into shape [3]"),
        (lambda i: tf.math.unsorted_segment_sum([1.0], i, 2), [2], "segment_ids[0] = 2 is"),
        (
            lambda i: tf.nn.sparse_softmax_cross_entropy_with_logits(i, tf.ones([2, 3])),
            [0, 3],
            "label value of 3",
        ),
        (lambda i: 7 // i, [1, 0], "Integer division by zero"),
        (lambda x: tf.debugging.check_numerics(1 / x, "ratio"), [0.0], "ratio : Tensor had Inf values"),
        (lambda x: tf.linalg.inv(x), [[0.0]], "Input is not invertible."),
        (lambda x: tf.debugging.assert_positive(x, message="mass"), [2.0, -1.5], "-1.5"),
    ],
)
def test_messages_are_eagers_even_if_nothing_uses_the_value(function, argument, text):
    def unused(x):
        function(x)
        return x

    assert text in message_of(function, tf.constant(argument))
    assert text in message_of(jit(unused), tf.constant(argument))


@pytest.mark.parametrize(
    ("function", "argument", "error"),
    [
        (lambda i: tf.TensorArray(tf.int32, 2).unstack([1, 2]).read(i), 2, tf.errors.OutOfRangeError),
        (lambda i: tf.TensorArray(tf.int32, 2).unstack([1, 2]).read(i), -1, tf.errors.OutOfRangeError),
        (lambda i: tf.TensorArray(tf.int32, 2).write(i, 1).stack(), 2, tf.errors.OutOfRangeError),
        (lambda i: tf.truncatediv(7, i), 0, tf.errors.InternalError),
        (lambda i: tf.truncatemod(7, i), 0, tf.errors.InternalError),
    ],
)
def test_other_classes_of_error_are_eagers(function, argument, error):
    for each in (function, jit(function)):
        with pytest.raises(error):
            each(tf.constant(argument))


def test_the_first_failure_is_reported():
    @jit
    def function(x):
        tf.debugging.assert_less(x, 5.0, message="first")
        tf.debugging.assert_less(x, 3.0, message="second")

    assert "first" in message_of(function, tf.constant(9.0))
    assert "second" in message_of(function, tf.constant(4.0))


def test_only_updates_before_a_failed_check_apply():
    before, after, rows, part = (tf.Variable(tf.zeros(3)) for _ in range(4))

    @jit
    def function(index):
        before.assign_add(tf.ones(3))
        tf.gather(tf.ones(2), index)
        after.assign(tf.ones(3))
        rows.scatter_add(tf.IndexedSlices(tf.ones(1), [1]))
        part[1:].assign(tf.ones(2))

    message_of(function, tf.constant(2))
    assert [float(tf.reduce_sum(variable)) for variable in (before, after, rows, part)] == [3, 0, 0, 0]
    function(tf.constant(1))
    assert [float(tf.reduce_sum(variable)) for variable in (before, after, rows, part)] == [6, 3, 1, 2]


def test_a_failure_ends_loops_where_it_happens():
    early, late, last = (tf.Variable(0) for _ in range(3))

    @jit
    def function(limit):
        i = 0
        while tf.constant(True):
            early.assign_add(1)
            if i > 1:
                tf.debugging.assert_less(i, limit)
            late.assign_add(1)
            i += 1
        while limit > 0:
            last.assign_add(1)

    message_of(function, tf.constant(4))
    assert [int(variable) for variable in (early, late, last)] == [5, 4, 0]


def test_a_branch_that_is_not_taken_does_not_fail():
    function = jit(lambda d: tf.cond(d != 0, lambda: 12 // d, lambda: -1))
    assert [int(function(tf.constant(d))) for d in (0, 4)] == [-1, 3]


def test_print(capfd):
    @jit
    def function(x):
        for i in tf.range(3):
            tf.print("turn", i, {"x": x})
            tf.debugging.assert_less(i, 1)

    message_of(function, tf.constant([1.5, 2]))
    assert capfd.readouterr().err == "turn 0 {'x': [1.5 2]}\nturn 1 {'x': [1.5 2]}\n"


def test_shapes_that_do_not_fit_at_run_time():
    for fallback in (False, True):
        function = xlarun.jit(tf.matmul, fallback=fallback, input_signature=[tf.TensorSpec([None, None])] * 2)
        assert "size-incompatible" in message_of(function, noise(2, 3), noise(2, 3))


def test_a_failed_allocation_is_an_error():
    function = jit(lambda x, size: tf.cumsum(tf.fill([size, size], x))[-1, :2])
    with pytest.raises(tf.errors.ResourceExhaustedError):
        function(tf.constant(1.0), tf.constant(2**23))
    assert function(tf.constant(1.0), tf.constant(2)).numpy().tolist() == [2, 2]
