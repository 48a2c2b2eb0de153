"""Interrupts, failed allocations, huge tensors and bad settings."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import cancellation

import xlarun
from support import noise, run_python


def test_ctrl_c_stops_the_main_threads_loop_on_every_path_and_no_other_threads():
    script = """
        import os, signal, threading, time, tensorflow as tf, xlarun
        signal.signal(signal.SIGINT, signal.default_int_handler)
        count_up = lambda step: tf.while_loop(lambda x: x < 10, lambda x: [x + step], [0.0])[0]
        compiled = xlarun.jit(count_up)

        def taped(step):
            with tf.GradientTape():
                return compiled(step)

        def enabled(step, function=tf.function(count_up, jit_compile=True)):
            xlarun.enable()
            return function(step)

        nested = tf.function(lambda step: tf.sin(step) * 0 + compiled(step))
        split = xlarun.jit(lambda step: compiled(tf.unique([step])[0][0]))
        zero = tf.constant(0.0)
        for call in compiled, taped, nested, split, enabled:
            call(tf.constant(1.0))
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call(zero)
            except KeyboardInterrupt:
                print(int(call(tf.constant(3.0))), tf.errors.CancelledError.__name__)

        workers = [threading.Thread(target=call, args=[zero], daemon=True) for call in (compiled, nested)]
        [worker.start() for worker in workers]
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            time.sleep(60)
        except KeyboardInterrupt:
            time.sleep(0.3)
            print([worker.is_alive() for worker in workers], flush=True)
        os._exit(0)
    """
    assert run_python(script) == "12 CancelledError\n" * 5 + "[True, True]\n"


def count_up(step):
    """Never ends if the step is zero."""
    return tf.while_loop(lambda x: x < 10, lambda x: [x + step], [0])[0]


def test_a_sessions_timeout_stops_a_loop():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        step = tf.compat.v1.placeholder(tf.int32, [])
        total = xlarun.jit(count_up, fallback=False)(step)
        assert session.run(total, {step: 1}) == 10
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(total, {step: 0}, tf.compat.v1.RunOptions(timeout_in_ms=100))
        assert session.run(total, {step: 3}) == 12


def test_cancellation_stops_a_loop():
    function = xlarun.jit(count_up, fallback=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    function(tf.constant(1))
    manager = cancellation.CancellationManager()
    threading.Timer(0.1, manager.start_cancel).start()
    with pytest.raises(tf.errors.CancelledError):
        manager.get_cancelable_function(function)(tf.constant(0))
    assert function(tf.constant(3)) == 12


def test_a_routine_that_lacks_memory_raises_and_leaves_variables_alone():
    script = """
        import resource, numpy as np, tensorflow as tf, xlarun
        calls = tf.Variable(0)
        def counted(fn):
            return xlarun.jit(lambda x: (calls.assign_add(1), fn(x)), fallback=False)
        keys, spectrum = tf.zeros(2**24, tf.float64), tf.zeros([2**12, 2**12 + 1], tf.complex64)
        sort = counted(lambda x: tf.math.top_k(x, 2**22)[1][0]).compile(keys)
        transform = counted(lambda x: tf.signal.irfft2d(x)[0, 0]).compile(spectrum)
        plan = counted(lambda x: tf.signal.fft(tf.fill([2**28], x))[0])
        plan.get_concrete_function(one := tf.constant(1, tf.complex64))
        for call, argument, room in (sort, keys, 200), (transform, spectrum, 200), (plan, one, 900):
            mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + room * 2**20, resource.RLIM_INFINITY))
            try:
                call(argument)
            except tf.errors.ResourceExhaustedError:
                print(int(calls))
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        print(int(sort(keys)[0]), int(transform(spectrum)[0]))
    """
    assert run_python(script).split() == ["0", "0", "0", "1", "2"]


def test_a_result_that_cannot_fit_is_an_error():
    function = xlarun.jit(lambda x: tf.fill([2**22, 2**20], x), fallback=False)
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"f32\[4194304,1048576\]"):
        function(tf.constant(1.0))


LARGE = 2**31 + 2**20


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tf.argmax(x), LARGE - 3),
        (lambda x: tf.reduce_sum(tf.cast(x, tf.int64)), 12),
        (lambda x: tf.gather(x, tf.constant([5, LARGE - 3], tf.int64)), [5, 7]),
        (lambda x: tf.reduce_max(tf.reshape(x, [2049, -1]), 1)[::1024], [5, 0, 7]),
        (lambda x: tf.reduce_max(tf.reshape(x, [-1, 1024]), 0)[-4:], [0, 7, 0, 0]),
        (lambda x: tf.transpose(tf.reshape(x, [-1, 1024]))[1021, -2:], [0, 7]),
    ],
)
def test_a_tensor_of_more_than_2_to_the_31_elements(function, expected, large):
    assert xlarun.jit(function, fallback=False)(large).numpy().tolist() == expected


def test_a_result_of_more_than_2_to_the_31_elements(large):
    result = np.from_dlpack(xlarun.jit(lambda x: tf.reverse(x, [0]) + 1, fallback=False)(large))
    assert result[[0, 2, 2**31, -6, -1]].tolist() == [1, 8, 1, 6, 1]


@pytest.fixture(scope="module")
def large():
    """Its pages are never written, but for two, and so take no memory."""
    padded = np.zeros(LARGE + 64, np.int8)
    array = padded[-padded.ctypes.data % 64 :][:LARGE]
    array[[5, -3]] = 5, 7
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def test_compiling_maps_no_page_that_is_writable_and_executable():
    def count(permissions):
        return len(re.findall(rf"^\S+ {permissions}", Path("/proc/self/maps").read_text(), re.MULTILINE))

    before, x = count(".wx"), noise(50)
    compiled = xlarun.jit(lambda x: tf.sort(tf.cumsum(tf.tanh(x))), fallback=False)
    compiled(x)
    assert count(".wx") == before and count(r"r-xp 0+ 00:00 0\s*$") > 0


def test_a_malformed_environment_variable_is_named():
    script = """
        import os, sys, tensorflow as tf, xlarun
        for name, value in [
            ("XLARUN_CACHE_BYTES", "-1"),
            ("XLARUN_CACHE_BYTES", "\\udcff"),
            ("XLARUN_CACHE_DIR_BYTES", "1GB"),
            ("XLARUN_CACHE_DIR", sys.executable),
            ("XLARUN_PLUGINS", "nameless.so"),
            ("XLARUN_PLUGINS", "pathless="),
            ("XLARUN_ISA", "sse"),
            ("XLARUN_PLUGINS", "name=/no/such/file.so"),
        ]:
            os.environ[name] = value
            try:
                xlarun.platforms() if "file.so" in value else xlarun.jit(tf.square)(tf.ones(1))
            except tf.errors.OpError as error:
                print(name in error.message)
            del os.environ[name]
        print(int(xlarun.jit(tf.square)(tf.constant(3))))
    """
    assert run_python(script) == "True\n" * 8 + "9\n"


def test_a_folder_in_the_environment_may_start_with_a_tilde(tmp_path):
    script = "import tensorflow as tf, xlarun; xlarun.jit(tf.square)(tf.ones(1))"
    run_python(script, HOME=str(tmp_path), XLARUN_CACHE_DIR="~/cache")
    assert list((tmp_path / "cache").iterdir())
