"""`enable`, on code that does not know of xlarun."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, noise, run_python


def runs_of(function, *args):
    with Counted() as counted:
        function(*args)
    return counted.runs


def test_it_takes_functions_that_have_run_and_gives_them_back():
    function, x = (
        tf.function(lambda x: tf.gather(x, tf.argmax(x) + 1), jit_compile=True),
        tf.constant([1.0, 2.0]),
    )
    assert runs_of(function, x) == 0
    with xlarun.enable():
        assert runs_of(function, -x) == 1
        assert runs_of(tf.function(lambda x: function(x) + function(x * 2)), -x) == 2
        assert runs_of(tf.function(tf.abs), x) == 0
        with pytest.raises(tf.errors.InvalidArgumentError, match="indices = 2 is not in"):
            function(x)
    assert runs_of(function, x) == 0
    xlarun.enable()
    xlarun.disable()
    assert runs_of(function, x) == 0


def test_it_takes_gradients_sessions_and_experimental_compile():
    function, x = tf.function(lambda x: x * x, jit_compile=True), noise(3)
    with xlarun.enable(), Counted() as counted:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        assert_same(tape.gradient(y, x), 2 * x)
        assert_same(tf.xla.experimental.compile(lambda x: x + 1, [x]), [x + 1])
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            fed = tf.compat.v1.placeholder(tf.float32, [])
            assert session.run(function(fed), {fed: 3}) == 9
    assert counted.runs == 4


def test_it_falls_back_where_xla_refuses():
    function = tf.function(lambda x: tf.strings.length(tf.strings.as_string(x * 50)) + 1, jit_compile=True)
    with xlarun.enable():
        assert function(tf.constant([1, 2])).numpy().tolist() == [3, 4]
    with pytest.raises(tf.errors.InvalidArgumentError, match="unsupported operations"):
        function(tf.constant([1, 2]))


def fit(jit_compile):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input([6]), keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(3)]
    )
    model.compile(
        "adam",
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        jit_compile=jit_compile,
    )
    try:
        return np.float32(
            model.fit(
                noise(100, 6), np.arange(100) % 3, batch_size=8, epochs=2, verbose=0, shuffle=False
            ).history["loss"]
        )
    finally:
        tf.random.set_seed(None)


@pytest.mark.usefixtures("stopped_clock")
@pytest.mark.parametrize("jit_compile", [False, True])
def test_keras_fit(jit_compile):
    with xlarun.enable(all_functions=not jit_compile), Counted() as counted:
        losses = fit(jit_compile)
    assert_same(losses, fit(False), slack=5)
    assert counted.runs >= (26 if jit_compile else 1)


def test_switching_restarts_no_random_stream():
    def draws(switch):
        draw, drawn = tf.function(lambda: tf.random.uniform([], seed=1)), []
        for _ in range(3):
            with switch():
                drawn.append(float(draw()))
        return drawn

    assert draws(lambda: xlarun.enable(all_functions=True)) == draws(contextlib.nullcontext)


def test_it_takes_what_a_session_and_an_iterator_already_hold():
    function = tf.function(lambda x: x * x, jit_compile=True)
    with tf.Graph().as_default() as graph:
        fed = tf.compat.v1.placeholder(tf.float32, [])
        square = function(fed)
    options = tf.data.Options()
    options.autotune.enabled = False
    squares = iter(tf.data.Dataset.range(10).map(function).with_options(options))
    with contextlib.closing(tf.compat.v1.Session(graph=graph)) as session:
        for call in (lambda: session.run(square, {fed: 3}), lambda: next(squares)):
            assert runs_of(call) == 0
            with xlarun.enable():
                assert runs_of(call) == 1
            assert runs_of(call) == 0


def test_it_takes_what_ran_before_the_import():
    script = """
        import tensorflow as tf
        function = tf.function(lambda x: x + 1, jit_compile=True)
        function(tf.ones(2))
        import xlarun
        xlarun.enable()
        print(function(tf.ones(2)).numpy(), xlarun.stats().runs)
    """
    assert run_python(script) == "[2. 2.] 1\n"


def test_it_takes_a_loaded_model(tmp_path):
    model = tf.Module()
    model.scale = tf.Variable(3.0)
    model.call = tf.function(lambda x: x * model.scale, [tf.TensorSpec([None])], jit_compile=True)
    tf.saved_model.save(model, str(tmp_path), model.call)
    loaded = tf.saved_model.load(str(tmp_path))
    with xlarun.enable(), Counted() as counted:
        assert_same(loaded.call(noise(2)), 3 * noise(2))
        assert_same(loaded.signatures["serving_default"](x=noise(4))["output_0"], 3 * noise(4))
    assert counted.runs == 2


def test_its_settings_apply_and_nest():
    function, x = tf.function(lambda x: tf.unique(x)[0] + 1, jit_compile=True), tf.constant([1, 1])
    with xlarun.enable():
        with xlarun.enable(fallback=False), pytest.raises(tf.errors.InvalidArgumentError, match="Unique at"):
            function(x)
        assert runs_of(function, x) == 1
    with xlarun.enable(mode="lazy"):
        double = tf.function(lambda x: x * 2, jit_compile=True)
        assert [runs_of(double, x) for _ in range(4)] == [0, 0, 1, 1]
