"""Variables are updated in place, and what is derived from them is never stale."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import xlarun
from support import Counted, assert_same, noise, run_python


def address(variable):
    return np.asarray(memoryview(variable.value())).ctypes.data


def after_a_gather(variable, value):
    tf.gather(variable, [0])
    variable.assign_add(value)


WRITES = {
    "assign": lambda variable, value: variable.assign(value),
    "assign_add": lambda variable, value: variable.assign_add(value),
    "slice": lambda variable, value: variable[1].assign(value[1]),
    "copy_on_read": after_a_gather,
    "compiled": lambda variable, value: xlarun.jit(variable.assign_add)(value),
}


@pytest.mark.parametrize("write", WRITES)
def test_weights_are_never_stale(write):
    weights, x = tf.Variable(noise(64, 64)), noise(8, 64)
    compiled = xlarun.jit(lambda x: x @ tf.exp(weights * 0.1))
    for step in range(8):
        WRITES[write](weights, noise(64, 64, seed=step + 1))
        WRITES[write](weights, noise(64, 64, seed=step + 20))
        assert_same(compiled(x), x @ tf.exp(weights * 0.1), slack=5)


def test_a_variable_that_shares_an_array_which_its_caller_keeps_is_never_stale():
    arrays = [np.zeros([64, 64 + extra], np.float32) for extra in range(40)]
    array = min(arrays, key=lambda array: array.ctypes.data % 64)
    weights, x = tf.Variable(array), noise(8, 64)
    tf.raw_ops.AssignVariableOp(resource=weights.handle, value=array)
    function = xlarun.jit(lambda x: x @ tf.exp(weights), fallback=False)
    for _ in range(3):
        array += 1
        assert_same(function(x), x @ tf.exp(weights))


def test_borrowed_memory_is_never_stale():
    spare = np.zeros(64 * 64 + 16, np.float32)
    array = spare[-spare.ctypes.data % 64 // 4 :][: 64 * 64].reshape(64, 64)
    captured, x = tf.experimental.dlpack.from_dlpack(array.__dlpack__()), noise(8, 64)
    compiled = xlarun.jit(lambda x: x @ tf.exp(captured))
    for step in range(3):
        array[:] = step
        assert_same(compiled(x), x @ tf.exp(captured), slack=5)


def test_only_a_variable_that_keeps_changing_costs_one_more_compile():
    weights, x = tf.Variable(noise(64, 64)), noise(8, 64)
    compiled = xlarun.jit(lambda x: x @ tf.exp(weights))
    for calls_between_writes, compiles in [(20, 1), (1, 1), (1, 0)]:
        with Counted() as counted:
            for _ in range(8):
                weights.assign(weights * 0.5)
                for _ in range(calls_between_writes):
                    compiled(x)
        assert counted.compiles == compiles


def test_updates_are_in_place_unless_the_buffer_is_shared():
    total = tf.Variable(tf.zeros(1000))
    bump = xlarun.jit(lambda: total.assign_add(tf.ones(1000))[0])
    bump()
    before = address(total)
    bump()
    assert address(total) == before
    held = total.value()
    bump()
    assert (float(held[0]), float(total[0])) == (2, 3)


def test_one_variable_passed_twice():
    def outcome(wrap):
        a, b, c = tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0]), tf.Variable([5.0, 6.0])

        @wrap
        def function(p, q):
            p.assign_add(q[::-1])
            b.assign(q * 2 + p)
            return p + q

        return [function(*pair) for pair in [(a, c), (a, a), (a, b), (b, b), (b, a)]], a + 0, b + 0

    assert_same(outcome(xlarun.jit), outcome(lambda function: function))


def test_a_variable_may_change_shape():
    store = tf.Variable([1.0], shape=[None])
    double = xlarun.jit(lambda: store.assign(tf.concat([store, store + 1], 0)), fallback=False)
    assert [double().numpy().tolist() for _ in range(2)] == [[1, 2], [1, 2, 2, 3]]


def test_threads_lose_no_update_and_compile_once():
    first, second = tf.Variable(tf.zeros(1000)), tf.Variable(tf.zeros(1000))
    bump = xlarun.jit(lambda p, q: [p.assign_add(tf.ones(1000))[0], q.assign_add(tf.ones(1000))[0]])
    with Counted() as counted, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: bump(first, second) if i % 2 else bump(second, first), range(2000)))
    assert (set(first.numpy()), set(second.numpy()), counted.compiles) == ({2000}, {2000}, 1)


def test_a_dropped_variable_is_let_go():
    script = """
        import gc, os, tensorflow as tf, xlarun
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        compiled = xlarun.jit(lambda x, weights: x @ tf.exp(weights))
        # As in tf.function, a trace keeps the variable that it was made with.
        compiled.get_concrete_function(tf.ones([4, 4096]), tf.Variable(tf.zeros([4096, 4096])))
        weights = tf.Variable(tf.zeros([4096, 4096]))
        compiled(tf.ones([4, 4096]), weights)
        before = resident()
        del weights
        gc.collect()
        print((before - resident()) // 2**20)
    """
    assert int(run_python(script)) >= 60


def test_a_dropped_function_is_let_go():
    compiled = xlarun.jit(lambda x: x + 1)
    compiled(noise(2))
    names = [trace.graph.xlarun_staged.function.name.decode() for trace in compiled._function_cache.values()]
    handle = context.context()._handle
    assert xlarun._native.cache_info(handle, names)[2] == 1
    del compiled
    gc.collect()
    assert xlarun._native.cache_info(handle, names)[2] == 0
