"""`explain`, and TensorFlow's profiler."""

import keras
import pytest
import tensorflow as tf

import xlarun
from support import assert_same, noise


def test_it_says_what_was_compiled_and_what_was_not():
    def function(x):
        return tf.unique(x * 2)[0]

    whole, split = xlarun.jit(tf.sin, input_signature=[tf.TensorSpec([None])]), xlarun.jit(function)
    report = xlarun.explain(lambda: [whole(noise(2)), whole(noise(2)), whole(noise(3)), split(noise(3))][0])
    assert_same(report.result, tf.sin(noise(2)))
    assert [(call.outcome, call.calls) for call in report.calls] == [
        ("compiled", 2),
        ("compiled", 1),
        ("partly compiled", 1),
        ("compiled", 1),
    ]
    assert "\nsin(f32[3])\n" in repr(report)
    assert "compiled again because argument x is f32[3], not f32[2]" in repr(report)
    assert f"left to TensorFlow: Unique at {__file__}:{function.__code__.co_firstlineno + 1}" in repr(report)
    assert "Nothing ran" in repr(xlarun.explain(abs, -1))


def test_it_says_why_a_function_was_traced_again():
    compiled = xlarun.jit(lambda x, training: x * training)
    calls = [(noise(2), 1), (noise(3), 1), (noise(3), 0)]
    assert [call.change for call in xlarun.explain(lambda: [compiled(*call) for call in calls]).calls] == [
        None,
        "argument x is float32[3], not float32[2]",
        "argument training is the Python value 0, not the Python value 1",
    ]


def test_it_runs_keras_fit():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=True)
    with xlarun.enable():
        report = xlarun.explain(model.fit, noise(10, 3), noise(10, 1), batch_size=4, verbose=0)
    assert len(report.result.history["loss"]) == 1
    assert [(call.outcome, call.calls) for call in report.calls] == [("compiled", 2), ("compiled", 1)]
    assert "is f32[2,3], not f32[4,3]" in repr(report)


def test_each_report_has_its_own_calls_even_after_an_error():
    first, second = xlarun.jit(tf.sin), xlarun.jit(tf.cos)
    with pytest.raises(ZeroDivisionError):
        xlarun.explain(lambda: [first(noise(2)), 1 / 0])
    outer = xlarun.explain(lambda: [first(noise(2)), xlarun.explain(second, noise(2))][1])
    assert [call.calls for call in outer.calls] == [1, 1]
    assert [call.title() for call in outer.result.calls] == ["cos(f32[2])"]


def test_names_stay_text_in_html():
    compiled = xlarun.jit(lambda batch: tf.nest.flatten(batch)[0] + 1)
    page = xlarun.explain(lambda: [compiled({"<b>&": noise(size)}) for size in (2, 3)])._repr_html_()
    assert "&lt;lambda&gt;" in page
    assert "&lt;b&gt;&amp;" in page
    assert "<lambda>" not in page
    assert "<b>" not in page


def test_calls_show_in_the_profiler(tmp_path):
    with tf.profiler.experimental.Profile(str(tmp_path)):
        xlarun.jit(tf.cos)(noise(2))
    [trace] = tmp_path.rglob("*.xplane.pb")
    assert all(name in trace.read_bytes() for name in (b"XlaCompile __xlarun_cos", b"XlaRun __xlarun_cos"))


def test_kernels_are_timed_under_the_users_layer_names():
    layers = [keras.layers.Dense(700, "relu", name="wide"), keras.layers.Dense(3, name="head")]
    model = keras.Sequential([keras.Input([600]), *layers], name="net")
    report = xlarun.explain(xlarun.jit(lambda x: model(x)), tf.ones([64, 600]))
    (call,) = report.calls
    assert {name.split("/")[1].split("_")[0] for name in call.kernel_seconds} == {"wide", "head"}
    assert 0 < sum(call.kernel_seconds.values()) <= call.run_seconds
    assert "/wide" in repr(report) and "/wide" in report._repr_html_()


def test_it_names_the_passes_of_a_taped_call():
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = xlarun.jit(tf.sin)(x)
        return tape.gradient(y, x)

    titles = [call.title().split("(")[0] for call in xlarun.explain(slope, noise(3)).calls]
    assert titles == ["the forward pass of sin", "the backward pass of sin"]
