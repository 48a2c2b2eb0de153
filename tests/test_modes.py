"""When functions are compiled, how long they are kept, and how a call is stopped."""

import time

import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, noise, run_python
from xlarun import ops

ANY_LENGTH = [tf.TensorSpec([None])]


def test_lazy_compiles_what_is_hot_and_loses_no_update():
    total = tf.Variable(0.0)
    compiled = xlarun.jit(
        lambda x: total.assign_add(tf.reduce_sum(x)), mode="lazy", input_signature=ANY_LENGTH
    )
    with Counted() as counted:
        totals = [float(compiled(tf.ones(2))) for _ in range(5)]
    assert totals == [2, 4, 6, 8, 10]
    assert (counted.compiles, counted.runs, counted.fallbacks) == (1, 3, 2)
    with Counted() as counted:
        for size in range(3, 40):
            compiled(tf.ones(size))
    assert (counted.compiles, counted.fallbacks) == (0, 37)


def test_a_key_says_which_way_it_runs():
    function, x = tf.function(lambda x: x * 3).get_concrete_function(*ANY_LENGTH), noise(4)
    keys = [ops.xla_compile([x], function, mode="lazy") for _ in range(3)]
    assert [bool(successful) for _, successful in keys] == [False, False, True]
    for key, _ in keys:
        assert_same(ops.xla_run([x], key, [tf.float32]), [x * 3])


def test_async_goes_on_while_it_compiles():
    total, calls = tf.Variable(0), 0
    compiled = xlarun.jit(lambda: total.assign_add(1), mode="async")
    with Counted() as counted:
        while compiled.cache_info().hits == 0 and calls < 10_000:
            calls += 1
            assert int(compiled()) == calls
            time.sleep(0.002)
    assert (counted.compiles, counted.runs + counted.fallbacks) == (1, calls)
    assert counted.runs > 0


def test_a_failed_compile_is_remembered():
    compiled = xlarun.jit(lambda x: tf.unique(x)[0], fallback=False)
    for _ in range(4):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Unique"):
            compiled(noise(5))
    assert compiled.cache_info()[:3] == (3, 1, 1)


def test_the_cache_keeps_to_its_budget_and_keys_survive_eviction():
    script = """
        import tensorflow as tf, xlarun
        weights = tf.Variable(tf.ones([256, 256]))
        compiled = xlarun.jit(lambda x: x @ tf.exp(weights), input_signature=[tf.TensorSpec([None, 256])])
        function = tf.function(lambda x: x + 1).get_concrete_function(tf.TensorSpec([]))
        key, _ = xlarun.ops.xla_compile([1.0], function)
        for rows in range(1, 40):
            compiled(tf.ones([rows, 256]))
        info = compiled.cache_info()
        [result] = xlarun.ops.xla_run([1.0], key, [tf.float32])
        print(0 < info.bytes <= 2**21, 0 < info.entries < 10, float(result))
    """
    assert run_python(script, XLARUN_CACHE_BYTES=str(2**21)) == "True True 2.0\n"


def loop_over_text(x):
    for _ in tf.range(5):
        x = tf.strings.to_number(tf.strings.as_string(x * 2))
    return x


def differentiate(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.parametrize(
    ("function", "call", "mode"),
    [
        (lambda x: x + 1, lambda f, x: f(x), "strict"),
        (loop_over_text, lambda f, x: f(x), "strict"),
        (lambda x: x * x, differentiate, "strict"),
        (lambda x: x + 1, lambda f, x: [f(x) for _ in range(25)], "lazy"),
    ],
    ids=["whole", "split", "taped", "lazy"],
)
def test_many_compiles_give_one_warning(capfd, function, call, mode):
    compiled = xlarun.jit(function, mode, input_signature=ANY_LENGTH)
    for size in range(1, 40):
        call(compiled, tf.ones(size))
    [warning] = capfd.readouterr().err.splitlines()
    assert "argument x is f32[16], not f32[15]" in warning
    assert ('use mode="lazy"' in warning) == (mode == "strict")


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        (lambda size: ({"a": tf.ones(size)}, 2), "argument batch['a'] is float32[16], not float32[15]"),
        (lambda size: ({"a": tf.ones(2)}, size), "argument scale is the Python value 16, not"),
    ],
)
def test_many_traces_give_one_warning(capfd, arguments, change):
    compiled = xlarun.jit(lambda batch, scale: batch["a"] * scale)
    for size in range(1, 40):
        compiled(*arguments(size))
    [warning] = capfd.readouterr().err.splitlines()
    assert change in warning
