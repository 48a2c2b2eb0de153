"""`enable(all_functions=True)` changes nothing but the time."""

import gc
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import config

import xlarun
from support import Counted, assert_same, noise
from xlarun import _race

CALLS = 80

pytestmark = pytest.mark.usefixtures("stopped_clock")


def compare(program):
    """Runs a program without and with `all_functions`, and returns the report on the latter."""
    want = program()
    with xlarun.enable(all_functions=True):
        report = xlarun.explain(program)
    assert_same(report.result, want, slack=10)
    return report


def repeatedly(make, argument=lambda turn: noise(5, seed=turn)):
    """A program that calls a new `tf.function` often enough to go to xlarun, back, and to xlarun again."""

    def program():
        function = tf.function(make())
        return [function(argument(turn)) for turn in range(CALLS)]

    return program


def accumulate():
    total = tf.Variable(tf.zeros(5))
    return lambda x: total.assign_add(x) * 2


def read_a_pipeline():
    batches = iter(tf.data.Dataset.range(10).map(lambda x: tf.cast(x, tf.float32)).repeat().batch(3))
    return lambda x: tf.reduce_sum(next(batches)) * x


def draw_from_a_generator():
    generator = tf.random.Generator.from_seed(1)
    return lambda x: x + generator.uniform([5])


def use_a_table():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)

    def function(x):
        table.insert(tf.argmax(x), table.lookup(tf.argmax(x)) + 1)
        return x * table.lookup(tf.argmin(x))

    return function


def hold_a_lock():
    section, total = tf.CriticalSection(), tf.Variable(0.0)
    return lambda x: section.execute(lambda: total.assign_add(tf.reduce_sum(x * x)))


def differentiate():
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_mean(tf.concat([x, tf.gather(x, [0, 0])], 0) ** 2)
        return tape.gradient(y, x)

    return function


@pytest.mark.parametrize(
    "make",
    [
        accumulate,
        differentiate,
        draw_from_a_generator,
        hold_a_lock,
        read_a_pipeline,
        use_a_table,
        lambda: lambda x: tf.strings.reduce_join(tf.strings.as_string(tf.argsort(x))),
        lambda: lambda x: tf.reduce_sum(tf.boolean_mask(x, x > 0) * 2),
        lambda: lambda x: tf.RaggedTensor.from_row_lengths(x, [2, 3]) * 2,
        lambda: lambda x: tf.numpy_function(np.sort, [x * 2], tf.float32) + 1,
        lambda: lambda x: tf.cond(x[0] > 0, lambda: x[:2] * 2, lambda: x * 3),
        lambda: lambda x: tf.map_fn(tf.sin, x),
        lambda: lambda x: xlarun.jit(tf.sin)(x) + tf.function(tf.cos, jit_compile=True)(x) * 2,
    ],
)
def test_results_are_the_same(make):
    assert any(call.outcome == "compiled" for call in compare(repeatedly(make)).calls)


def test_a_tape_goes_through_a_loop_that_moves_between_engines():
    def program():
        function, slopes = tf.function(lambda x: tf.scan(lambda a, b: tf.tanh(a * b + 1), x)), []
        for x in (noise(4, seed=turn) for turn in range(CALLS)):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            slopes.append(tape.gradient(y, x))
        return slopes

    compare(program)


def test_it_waits_until_each_shape_is_hot():
    function = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([None])])
    with xlarun.enable(all_functions=True):
        with Counted() as counted:
            [function(noise(size)) for size in range(1, 50)]
        assert counted.compiles == 0
        with Counted() as counted:
            [function(noise(50)) for _ in range(8)]
        assert (counted.compiles, counted.runs) == (1, 5)
    with Counted() as counted:
        function(noise(50))
    assert counted.runs == 0


def test_a_value_that_decides_a_shape_may_keep_changing():
    with Counted() as counted:
        compare(repeatedly(lambda: lambda size: tf.range(size) * 2, tf.constant))
    assert counted.compiles == 1


def unused_gather(index):
    tf.gather([1, 2], index)
    return index * 2


def unused_quotient(divisor):
    return tf.function(lambda divisor: (divisor + 1, 10 // (divisor - 50)))(divisor)[0]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (unused_gather, "skips its unused GatherV2"),
        (unused_quotient, "skips its unused FloorDiv"),
        (lambda _: tf.random.uniform([], seed=1), "seeded random op"),
        (lambda number: tf.strings.as_string(number), "none of it compiles"),
    ],
)
def test_what_would_differ_is_left_alone(function, reason):
    report = compare(repeatedly(lambda: function, lambda turn: tf.constant(turn // 20 * 25)))
    assert not report.calls
    assert reason in repr(report)


def test_op_determinism_and_device_scopes_are_left_alone():
    program = repeatedly(lambda: tf.sin)
    with tf.device("CPU:0"):
        assert "device scope" in repr(compare(program))
    tf.config.experimental.enable_op_determinism()
    try:
        assert not compare(program).calls
    finally:
        config.disable_op_determinism()


def test_a_loop_may_wait_for_another_thread():
    is_ready = tf.Variable(True)
    wait = tf.function(lambda: tf.while_loop(lambda _: ~is_ready.read_value(), lambda n: [n + 1], [0]))
    with xlarun.enable(all_functions=True):
        assert "a loop waits on a variable" in repr(xlarun.explain(lambda: [wait() for _ in range(8)]))
        is_ready.assign(False)
        threading.Timer(0.05, is_ready.assign, [True]).start()
        wait()


def test_errors_are_the_same():
    function = tf.function(lambda x, index: tf.gather(x, index))
    with xlarun.enable(all_functions=True), Counted() as counted:
        [function(noise(3), tf.constant(1)) for _ in range(6)]
        with pytest.raises(tf.errors.InvalidArgumentError, match="indices = 3 is not in"):
            function(noise(3), tf.constant(3))
    assert counted.runs == 4


def test_the_end_of_an_iterator_is_raised():
    batches, total = iter(tf.data.Dataset.range(10)), tf.Variable(0, dtype=tf.int64)
    step = tf.function(lambda: total.assign_add(next(batches) * 2))
    with xlarun.enable(all_functions=True), pytest.raises(tf.errors.OutOfRangeError):
        while True:
            step()
    assert int(total) == 90


def test_summaries_are_written(tmp_path):
    step = tf.Variable(0, dtype=tf.int64)
    log = tf.function(lambda: tf.summary.write("square", step * step, step.assign_add(1)))
    with xlarun.enable(all_functions=True), Counted() as counted:
        with (writer := tf.summary.create_file_writer(str(tmp_path))).as_default():
            [log() for _ in range(10)]
        writer.close()
    [events] = tmp_path.iterdir()
    written = [event for event in tf.compat.v1.train.summary_iterator(str(events)) if event.step]
    squares = [(event.step, int(tf.make_ndarray(event.summary.value[0].tensor))) for event in written]
    assert squares == [(turn + 1, turn * turn) for turn in range(10)]
    assert counted.runs == 7


def test_threads_share_a_function():
    function = tf.function(lambda x: tf.unique(x * 2)[0] + 1)
    with xlarun.enable(all_functions=True), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda turn: int(function(tf.constant([turn, turn]))[0]), range(300)))
    assert results == [2 * turn + 1 for turn in range(300)]


def test_threads_may_end_a_lap_at_once():
    race, interval = _race.Race(_race.Budget(), trial_seconds=1e9), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: [race.record(1.0) for _ in range(50_000)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert race.tensorflow_seconds == 1.0


def test_keras_with_callbacks_and_validation():
    def program():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)]
        model = keras.Sequential([keras.Input([6]), *layers, keras.layers.Dense(1)])
        model.compile("sgd", "mse", metrics=["mae"])
        callbacks = [
            keras.callbacks.LearningRateScheduler(lambda epoch: 0.05 / (epoch + 1)),
            keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True),
        ]
        x, y = noise(90, 6).numpy(), noise(90, 1).numpy()
        fitted = model.fit(x, y, 8, 4, 0, callbacks, validation_split=0.3, shuffle=False)
        return [*map(np.float32, fitted.history.values()), model.predict(x, 8, verbose=0)]

    try:
        assert any(call.outcome == "compiled" for call in compare(program).calls)
    finally:
        tf.random.set_seed(None)


def test_it_keeps_nothing_of_a_function_that_is_gone():
    gc.collect()
    before = set(context.context().list_function_names())
    with xlarun.enable(all_functions=True):
        repeatedly(lambda: lambda x: tf.unique(x * 2)[0])()
        gc.collect()
        assert set(context.context().list_function_names()) <= before


def test_many_hot_shapes_give_no_warning(capfd):
    function = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([None])])
    with xlarun.enable(all_functions=True), Counted() as counted:
        [function(tf.ones(size)) for size in range(1, 21) for _ in range(5)]
    assert (counted.compiles, capfd.readouterr().err) == (20, "")


def test_a_tensor_array_raises_as_in_a_tf_function():
    function = tf.function(lambda x, index: tf.TensorArray(tf.float32, 3).unstack(x).read(index))
    with xlarun.enable(all_functions=True), Counted() as counted:
        for _ in range(6):
            with pytest.raises(tf.errors.InvalidArgumentError, match="element 3 in a list with 3"):
                function(noise(3), tf.constant(3))
            function(noise(3), tf.constant(1))
    assert counted.runs > 1


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(_race, "time", clock)
    return clock


def simulate(calls, on_tensorflow, on_xlarun, clock, compile_seconds=0.0, tracing_seconds=0.0):
    """The time at which each call of a race ends, given each engine's seconds for a call."""
    budget, ends = _race.Budget(), []
    race = _race.Race(budget, compile_seconds)
    clock.now += tracing_seconds
    for call in range(calls):
        if race.is_on_xlarun:
            budget.add(-compile_seconds)
            clock.now, compile_seconds = clock.now + compile_seconds, 0.0
        seconds = (on_xlarun if race.is_on_xlarun else on_tensorflow)(call)
        clock.now += seconds
        race.record(seconds)
        ends.append(clock.now)
    return np.array(ends)


@pytest.mark.parametrize("compile_seconds", [0.001, 0.03, 0.5])
def test_a_trial_in_vain_costs_little_whenever_the_program_ends(clock, compile_seconds):
    ends = simulate(40000, lambda _: 0.001, lambda _: 0.002, clock, compile_seconds, tracing_seconds=0.2)
    plain = 0.2 + 0.001 * np.arange(1, 40001)
    assert ends[-1] > plain[-1] + compile_seconds
    assert max(ends / plain) < 1.05


def test_the_time_of_tracing_pays_for_an_early_trial(clock):
    ends = simulate(5, lambda _: 0.013, lambda _: 0.005, clock, 0.02, tracing_seconds=0.7)
    assert ends[4] - ends[3] == pytest.approx(0.005)


@pytest.mark.parametrize(
    ("on_tensorflow", "on_xlarun"),
    [
        (lambda _: 0.01, lambda _: 0.002),
        (lambda _: 0.01, lambda _: 0.011),
        (lambda _: 0.01, lambda _: 0.1),
        (lambda _: 0.01, lambda call: 0.002 if call < 500 else 0.03),
        (lambda call: 0.1 if call < 3 else 0.01, lambda _: 0.02),
        (lambda _: 0.01, lambda call: 0.1 if call == 5 else 0.005),
    ],
    ids=["faster", "slower", "far slower", "slows down", "slow start", "one hiccup"],
)
def test_a_race_takes_little_longer_than_the_faster_engine(clock, on_tensorflow, on_xlarun):
    best = sum(min(on_tensorflow(call), on_xlarun(call)) for call in range(2000))
    assert simulate(2000, on_tensorflow, on_xlarun, clock)[-1] < 1.05 * best
