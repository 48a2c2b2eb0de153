"""Compiled code calls TensorFlow's kernel for an op with no lowering whose shapes are known."""

import numpy as np
import pytest
import tensorflow as tf

import xlarun
from support import Counted, check, noise

RATIO = [1, 1.5, 1.5, 1]
FUNCTIONS = {
    "svd": tf.linalg.svd,
    "singular_values": lambda x: tf.linalg.svd(x, compute_uv=False),
    "complex_qr": lambda x: tf.linalg.qr(tf.complex(x, x[::-1])),
    "of_a_slice": lambda x: tf.linalg.eigh(x[1:, 1:])[0] * 2,
    "empty": lambda x: tf.linalg.qr(x[:0]),
    "histogram": lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 4) + 1,
    "fractional_max_pool": lambda x: tf.nn.fractional_max_pool(x[None, :, :, None], RATIO, seed=3),
    "fractional_avg_pool": lambda x: tf.nn.fractional_avg_pool(x[None, :, :, None], RATIO, seed=3),
    "resize_area": lambda x: tf.image.resize(x[None, :, :, None], [3, 2], "area"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_eagers(name):
    check(FUNCTIONS[name], noise(5, 5), fallback=True)


def test_a_loop_stays_whole_and_the_op_is_reported():
    def subspace(a):
        basis = tf.eye(5, 2)
        for _ in tf.range(20):
            basis = tf.linalg.qr(a @ basis).q
        return basis

    a = tf.linalg.diag([9.0, 5, 1, 1, 1]) + 0.1 * noise(5, 5)
    with Counted() as counted:
        compiled = check(lambda a: tf.function(subspace)(a), a, fallback=True)
    assert (counted.compiles, counted.runs, counted.fallbacks) == (1, 2, 2)
    (call,) = xlarun.explain(compiled, a).calls
    assert call.outcome == "partly compiled"
    assert f"Qr at {__file__}" in call.refusals[0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="Qr"):
        xlarun.jit(subspace, fallback=False)(a)


def test_a_kernels_error_is_raised_and_later_updates_are_not_applied():
    before, after = tf.Variable(0.0), tf.Variable(0.0)

    @xlarun.jit
    def solve(a):
        before.assign_add(1.0)
        inverse = tf.linalg.inv(a)
        after.assign_add(1.0)
        return inverse

    with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
        solve(tf.zeros([60, 60]))
    np.testing.assert_array_equal(solve(tf.eye(60)), np.eye(60))
    assert (before.numpy(), after.numpy()) == (2, 1)


def test_a_size_that_is_an_argument_specialises_the_code():
    compiled, x = xlarun.jit(lambda x, bins: tf.histogram_fixed_width(x, [-1.0, 1.0], bins)), noise(50)
    for bins in (3, 5, 3):
        want = tf.histogram_fixed_width(x, [-1.0, 1.0], bins)
        np.testing.assert_array_equal(compiled(x, tf.constant(bins)), want)


@pytest.mark.parametrize("op", [tf.raw_ops.InplaceAdd, tf.raw_ops.InplaceSub, tf.raw_ops.InplaceUpdate])
def test_an_op_that_works_in_place_changes_only_its_own_tensor(op):
    def change_copies(x):
        sine = tf.sin(x)
        copies = [tf.raw_ops.DeepCopy(x=original) for original in (x, sine, tf.ones([4, 3]))]
        copies.append(tf.raw_ops.Empty(shape=[4, 3], dtype=tf.float32, init=True))
        return [op(x=copy, i=[1], v=x[:1]) * sine for copy in copies]

    x = noise(4, 3)
    before = np.array(x)
    check(change_copies, x, fallback=True)
    np.testing.assert_array_equal(x, before)


def test_a_returned_string_is_reported_by_the_op_that_made_it():
    (call, *_) = xlarun.explain(xlarun.jit(lambda x: tf.strings.as_string(x * 2)), noise(3)).calls
    assert [refusal.split()[0] for refusal in call.refusals] == ["AsString"]
