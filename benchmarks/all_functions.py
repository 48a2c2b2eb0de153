"""Times whole programs, tracing included, with and without `enable(all_functions=True)`.

Most of them have little to gain, and are here to show what trying costs.
"""

import argparse
import contextlib
import os
import tempfile
import time
from collections.abc import Callable

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import numpy as np
import tensorflow as tf
from building import floats

import xlarun

ROWS = [tf.TensorSpec([None, 32])]


def layers(x: tf.Tensor) -> tf.Tensor:
    for _ in range(6):
        x = tf.nn.softmax(x @ tf.ones([32, 32])) + x
    return x


def repeat(calls: int, function: Callable[..., object], *args: object) -> None:
    traced = tf.function(function)
    for _ in range(calls):
        traced(*args)


def tiny_function() -> None:
    repeat(2000, lambda x: x + 1, tf.ones(2))


def many_functions_called_five_times() -> None:
    for _ in range(12):
        repeat(5, lambda x: layers(x), tf.ones([4, 32]))


def shapes_that_never_recur() -> None:
    function = tf.function(layers, ROWS)
    for rows in range(1, 600):
        function(tf.ones([rows, 32]))


def shapes_that_recur_five_times() -> None:
    function = tf.function(layers, ROWS)
    for call in range(1000):
        function(tf.ones([call // 5 + 1, 32]))


def values_that_decide_shapes() -> None:
    function = tf.function(lambda size: layers(tf.ones([size, 32])))
    for call in range(1000):
        function(tf.constant(call % 200 + 1))


def shapes_that_depend_on_data() -> None:
    function, x = tf.function(lambda x, limit: layers(tf.boolean_mask(x, x[:, 0] > limit))), floats(300, 32)
    for limit in np.random.standard_normal(1000).astype(np.float32):
        function(x, tf.constant(limit))


def strings_only() -> None:
    repeat(2000, lambda text: tf.strings.upper(text) + "!", tf.constant(["one", "two"]))


def strings_between_small_sums() -> None:
    def function(x: tf.Tensor) -> tf.Tensor:
        for _ in range(8):
            x = tf.strings.to_number(tf.strings.as_string(x)) + 1
        return x

    repeat(1500, function, tf.ones(4))


def a_loop_of_table_lookups() -> None:
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [2, 1]), 1)

    def function(count: tf.Tensor) -> tf.Tensor:
        while count < 200:
            count += table[count % 3]
        return count

    repeat(600, function, tf.constant(0))


def a_slow_pipeline() -> None:
    batches = iter(tf.data.Dataset.range(1 << 30).map(lambda n: tf.cast(n, tf.float32)).batch(64))
    repeat(300, lambda: tf.reduce_sum(next(batches)))


def seeded_random_ops() -> None:
    repeat(2000, lambda: tf.random.uniform([64], seed=1) * 2)


def summaries() -> None:
    step = tf.Variable(0, dtype=tf.int64)
    with tempfile.TemporaryDirectory() as folder, tf.summary.create_file_writer(folder).as_default():
        repeat(1500, lambda: tf.summary.write("square", step * step, step.assign_add(1)))


def a_factorisation() -> None:
    repeat(200, lambda x: tf.linalg.svd(x * 2, compute_uv=False) + 1, floats(96, 96))


def keras_with_callbacks() -> None:
    model = keras.Sequential([keras.Input([32]), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    x, callbacks = (
        floats(1000, 32).numpy(),
        [keras.callbacks.ReduceLROnPlateau(), keras.callbacks.TerminateOnNaN()],
    )
    model.fit(x, x[:, :1], epochs=5, validation_split=0.2, callbacks=callbacks, verbose=0)


PROGRAMS = [
    *(tiny_function, many_functions_called_five_times, shapes_that_never_recur, shapes_that_recur_five_times),
    *(values_that_decide_shapes, shapes_that_depend_on_data, strings_only, strings_between_small_sums),
    *(a_loop_of_table_lookups, a_slow_pipeline, seeded_random_ops, summaries, a_factorisation),
    keras_with_callbacks,
]


def seconds(program: Callable[[], None], is_enabled: bool) -> float:
    start = time.perf_counter()
    with xlarun.enable(all_functions=True) if is_enabled else contextlib.nullcontext():
        program()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the programs whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=15, help="medians of this many pairs of runs are shown")
    options = parser.parse_args()
    print(f"{'seconds':36}{'without':>10}{'with':>10}{'ratio':>10}")
    for program in PROGRAMS:
        if any(part in program.__name__ for part in options.names or [""]):
            pairs = np.array([[seconds(program, on) for on in (False, True)] for _ in range(options.rounds)])
            (plain, enabled), ratio = np.median(pairs, axis=0), np.median(pairs[:, 1] / pairs[:, 0])
            print(f"{program.__name__:36}{plain:10.3f}{enabled:10.3f}{ratio:10.2f}")


if __name__ == "__main__":
    main()
