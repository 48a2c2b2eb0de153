"""Times each way of calling xlarun beside the same way of calling `tf.function` and XLA.

Each way runs a small network, where the cost of the call itself shows, and a large one. Results are checked
against `tf.function`'s. Run it from a checkout, on an otherwise idle machine.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import numpy as np
import tensorflow as tf
from building import floats
from timing import ENGINES, ROUNDS, agree, time_calls

import xlarun

SIZES = {"small": (4, 16), "large": (64, 512)}
"""The batch and the width."""
WARM_UP_CALLS = 8


class Network(tf.Module):
    """Four dense layers, and an input for them."""

    def __init__(self, batch: int, width: int) -> None:
        keras.utils.set_random_seed(0)
        self.weights = [tf.Variable(floats(width, width, scale=width**-0.5)) for _ in range(4)]
        self.biases = [tf.Variable(floats(width, scale=0.1)) for _ in range(4)]
        self.x = tf.reshape(tf.range(batch * width, dtype=tf.float32) / (batch * width), [batch, width])

    def apply(self, x: tf.Tensor) -> tf.Tensor:
        for weights, bias in zip(self.weights, self.biases, strict=True):
            x = tf.tanh(x @ weights + bias)
        return x


class Way(NamedTuple):
    """One engine's form of an interface."""

    call: Callable[[], Any]
    scope: Callable[[], Any] = contextlib.nullcontext
    """Gives a context for the calls to be made in."""
    settling_calls: int = 0
    """How many calls it takes, in each such context, to reach full speed."""
    seconds: Callable[[], float] | None = None
    """Times a call, if that is not done in this process."""


def eagerly(engine: str, network: Network) -> Way:
    function = ENGINES[engine](network.apply)
    return Way(lambda: function(network.x))


def inside_a_function(engine: str, network: Network) -> Way:
    inner = ENGINES[engine](network.apply)
    outer = tf.function(lambda x: inner(x))
    return Way(lambda: outer(network.x))


def under_a_tape(engine: str, network: Network) -> Way:
    function = ENGINES[engine](network.apply)

    def call() -> Any:
        with tf.GradientTape() as tape:
            y = function(network.x)
        return tape.gradient(y, network.trainable_variables)

    return Way(call)


def jacobian(engine: str, network: Network) -> Way:
    function, row = ENGINES[engine](network.apply), network.x[:1]

    @tf.function
    def outer(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.jacobian(y, x)

    return Way(lambda: outer(row))


def vectorized_map(engine: str, network: Network) -> Way:
    function = ENGINES[engine](network.apply)
    outer = tf.function(lambda x: tf.vectorized_map(function, x[:, None]))
    return Way(lambda: outer(network.x))


def partly_compiled(engine: str, network: Network) -> Way | None:
    def function(x: tf.Tensor) -> tf.Tensor:
        return network.apply(x) * tf.strings.to_number(tf.strings.as_string(tf.reduce_max(x)))

    compiled = ENGINES[engine](function)
    return None if engine == "xla" else Way(lambda: compiled(network.x))


def seeded_random(engine: str, network: Network) -> Way:
    # The noise is too small to matter, since XLA draws other numbers.
    function = ENGINES[engine](lambda x: network.apply(x + 1e-6 * tf.random.uniform(x.shape, seed=1)))
    return Way(lambda: function(network.x))


def session(engine: str, network: Network) -> Way:
    compile = {"graph": lambda f, inputs: [f(*inputs)], "xla": tf.xla.experimental.compile}
    x = network.x.numpy()
    with tf.Graph().as_default():
        copy, fed = Network(*x.shape), tf.compat.v1.placeholder(tf.float32, x.shape)
        [y], runner = compile.get(engine, xlarun.xla.compile)(copy.apply, [fed]), tf.compat.v1.Session()
        runner.run(tf.compat.v1.global_variables_initializer())
    run = runner.make_callable(y, [fed])
    return Way(lambda: run(x))


def raw_ops(engine: str, network: Network) -> Way:
    function = ENGINES["graph" if engine == "xlarun" else engine](network.apply)
    concrete = function.get_concrete_function(network.x)
    if engine != "xlarun":
        return Way(lambda: concrete(network.x))
    args = [network.x, *concrete.captured_inputs]
    return Way(lambda: xlarun.ops.xla_run(args, xlarun.ops.xla_compile(args, concrete)[0], [tf.float32]))


def executable(engine: str, network: Network) -> Way:
    function = ENGINES[engine](network.apply)
    compiled = (function.compile if engine == "xlarun" else function.get_concrete_function)(network.x)
    return Way(lambda: compiled(network.x))


def device_put(engine: str, network: Network) -> Way:
    array, put = network.x.numpy(), xlarun.device_put if engine == "xlarun" else tf.constant
    return Way(lambda: put(array))


def enabled(engine: str, **options: bool) -> Callable[[], Any]:
    return (lambda: xlarun.enable(**options)) if engine == "xlarun" else contextlib.nullcontext


def enable(engine: str, network: Network) -> Way:
    return eagerly("graph" if engine == "graph" else "xla", network)._replace(scope=enabled(engine))


def all_functions(engine: str, network: Network) -> Way:
    way = eagerly("xla" if engine == "xla" else "graph", network)
    return way._replace(scope=enabled(engine, all_functions=True), settling_calls=400)


def keras_model(engine: str, network: Network) -> tuple[keras.Model, tf.data.Dataset]:
    width = network.x.shape[1]
    model = keras.Sequential([keras.Input([width]), *(keras.layers.Dense(width, "tanh") for _ in range(4))])
    model.compile("sgd", "mse", jit_compile=engine != "graph")
    return model, tf.data.Dataset.from_tensors((network.x, -network.x)).repeat(20)


def keras_fit(engine: str, network: Network) -> Way:
    model, batches = keras_model(engine, network)
    return Way(lambda: model.fit(batches, verbose=0, shuffle=False).history["loss"], enabled(engine))


def keras_predict(engine: str, network: Network) -> Way:
    model, batches = keras_model(engine, network)
    return Way(lambda: model.predict(batches, verbose=0), enabled(engine))


def saved(engine: str, network: Network) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    network.serve = ENGINES[engine](
        network.apply, input_signature=[tf.TensorSpec([None, network.x.shape[1]])]
    )
    tf.saved_model.save(network, folder.name, network.serve)
    return folder


def loaded_model(engine: str, network: Network) -> Way:
    with saved(engine, network) as folder:
        model = tf.saved_model.load(folder)
    return Way(lambda: model.signatures["serving_default"](x=network.x))


def client(engine: str, network: Network) -> Way:
    folder, shape = saved(engine, network), ",".join(map(str, network.x.shape))

    def run(repeats: int) -> dict[str, Any]:
        command = ["cargo", "run", "--quiet", "--release", "-p", "xlarun-client", "--", xlarun.library_path()]
        command += [folder.name, "serving_default_x:0", "StatefulPartitionedCall:0", shape, str(repeats)]
        environment = {**os.environ, "PYO3_PYTHON": sys.executable}
        output = subprocess.run(
            command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True, check=True
        )
        return {key: json.loads(value) for key, value in (x.split(": ") for x in output.stdout.splitlines())}

    return Way(lambda: run(0)["values"], seconds=lambda: run(200)["microseconds a call"] / 1e6)


INTERFACES = [
    *(eagerly, inside_a_function, under_a_tape, jacobian, vectorized_map, partly_compiled, seeded_random),
    *(session, raw_ops, executable, device_put, enable, all_functions, keras_fit, keras_predict),
    *(loaded_model, client),
]


def measure(interface: Callable[..., Way | None], size: str, seconds: float) -> tuple[list[float], bool]:
    """Each engine's seconds for a call, and whether xlarun's result is `tf.function`'s."""
    ways = {engine: way for engine in ENGINES if (way := interface(engine, Network(*SIZES[size])))}
    results, rounds = {}, {engine: [] for engine in ENGINES}
    for engine, way in ways.items():
        with way.scope():
            result = [way.call() for _ in range(1 if way.seconds else WARM_UP_CALLS)][-1]
        results[engine] = tf.constant(np.concatenate([np.ravel(x) for x in tf.nest.flatten(result)]))
    for _ in range(ROUNDS):
        for engine, way in ways.items():
            with way.scope():
                for _ in range(way.settling_calls):
                    way.call()
                rounds[engine].append(
                    way.seconds() if way.seconds else time_calls(way.call, [()], seconds / ROUNDS)
                )
    medians = [statistics.median(times or [np.inf]) for times in rounds.values()]
    return medians, agree(results["graph"], results["xlarun"])


def import_seconds() -> list[float]:
    """The time to import TensorFlow, and then xlarun."""
    script = "import time\nfor name in 'tensorflow', 'xlarun':\n start = time.time(); __import__(name)\n"
    output = subprocess.check_output(
        [sys.executable, "-c", script + " print(time.time() - start)"], text=True
    )
    return [float(line) for line in output.split()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the interfaces whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=0.3, help="time spent on each engine and row")
    options = parser.parse_args()
    parts, speedups, wrong = options.names or [""], [], 0

    print(f"{'microseconds a call':26}{'tf.function':>12}{'XLA':>12}{'xlarun':>12}{'speed-up':>10}")
    for interface in (each for each in INTERFACES if any(part in each.__name__ for part in parts)):
        for size in SIZES:
            (graph, xla, ours), agrees = measure(interface, size, options.seconds)
            speedups.append(min(graph, xla) / ours)
            wrong += not agrees
            times = "".join(f"{seconds * 1e6:12.1f}" for seconds in (graph, xla, ours))
            print(f"{interface.__name__:20}{size:6}{times}{speedups[-1]:9.2f}x{'' if agrees else '  WRONG'}")
    if speedups:
        print(
            f"\n{statistics.geometric_mean(speedups):.2f}x (geometric mean), {min(speedups):.2f}x at worst."
        )
    if any(part in "import" for part in parts):
        print("Importing TensorFlow takes {:.3f} s, and xlarun {:.3f} s more.".format(*import_seconds()))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
