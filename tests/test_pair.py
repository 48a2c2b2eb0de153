"""The two ops, used directly."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, noise, run_python
from xlarun import ops


def concrete(function, *specs):
    return tf.function(function).get_concrete_function(*specs)


def test_a_key_runs_many_times_and_updates_variables():
    total = tf.Variable([0.0, 0.0])
    function = concrete(lambda x: total.assign_add(x) * 2, tf.TensorSpec([2]))
    args = [tf.constant([1.0, 2.0]), *function.captured_inputs]
    with Counted() as counted:
        key, successful = ops.xla_compile(args, function)
        results = [ops.xla_run(args, key, [tf.float32])[0].numpy().tolist() for _ in range(3)]
    assert successful
    assert results == [[2, 4], [4, 8], [6, 12]]
    assert (counted.compiles, counted.runs, counted.fallbacks) == (1, 3, 0)


def test_a_key_outlives_its_function():
    function, x = concrete(lambda x: x + 1, tf.TensorSpec([3])), noise(3)
    key, _ = ops.xla_compile([x], function)
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None
    assert_same(ops.xla_run([x], key, [tf.float32]), [x + 1])


def test_shapes_in_a_graph():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        key, successful = ops.xla_compile([x], concrete(tf.reduce_sum, tf.TensorSpec([None])))
        [y] = ops.xla_run([x], key, [tf.float32])
        assert (key.shape, successful.shape, y.shape.rank) == ([], [], None)
        assert [session.run(y, {x: np.ones(count)}) for count in (2, 5)] == [2, 5]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([np.ones(4, np.float32), 2], r"argument 0 is f32\[4\], not f32\[3\]"),
        ([np.ones(3, np.float64), 2], r"argument 0 is f64\[3\], not f32\[3\]"),
        ([np.ones(3, np.float32), 5], r"argument 1 is .*5.*, not .*2"),
        ([np.ones(3, np.float32)], "there are 1 arguments, not 2"),
    ],
)
def test_arguments_must_match_the_key(args, message):
    function = concrete(
        lambda x, count: tf.tile(x, [count]), tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)
    )
    key, _ = ops.xla_compile([noise(3), 2], function)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"do not match the key: {message}"):
        ops.xla_run(args, key, [tf.float32])


def test_bad_input_is_refused():
    function, x = concrete(lambda x: -x, tf.TensorSpec([3])), noise(3)
    key, _ = ops.xla_compile([x], function)
    for call, message in [
        (lambda: ops.xla_run([x], tf.Variable(1.0).handle, [tf.float32]), "not a key"),
        (lambda: ops.xla_run([x], key, [tf.int32]), "Tresults does not match"),
        (lambda: ops.xla_compile([x], function, mode="eventually"), 'unknown mode "eventually"'),
        (lambda: ops.xla_compile([x], function, platform="abacus"), 'unknown platform "abacus"'),
        (lambda: ops.xla_compile([x, x], function), "takes 1 arguments, not 2"),
        (lambda: ops.xla_compile([tf.range(3)], function), "must be DT_FLOAT, but is s32"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            call()
    with pytest.raises(tf.errors.NotFoundError, match="no_such_function"):
        ops.xla_compile([x], "no_such_function")


@pytest.mark.parametrize("fallback", [False, True])
def test_an_uninitialised_variable_is_refused(fallback):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variable = tf.Variable(3.0)
        doubled = xlarun.jit(lambda: variable * 2, fallback=fallback)()
        with pytest.raises(tf.errors.FailedPreconditionError, match=r"uninitiali[sz]ed"):
            session.run(doubled)
        session.run(variable.initializer)
        assert session.run(doubled) == 6


def test_a_dump_has_each_stage_and_its_time(tmp_path):
    script = """
        import os, tensorflow as tf, xlarun
        xlarun.jit(tf.tanh)(tf.ones(5))
        os.remove(f"/tmp/perf-{os.getpid()}.map")
    """
    run_python(script, XLARUN_DUMP=str(tmp_path))
    [folder] = tmp_path.iterdir()
    assert "tanh" in (folder / "0-lowered.txt").read_text().lower()
    assert (folder / "times.txt").read_text().split()[0] == "lowered"
