"""Times a whole Keras `fit` of a small convolutional model, tracing and compiling included.

xlarun's only change to the program is `enable(all_functions=True)`. Each run has a process of its own.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import numpy as np
from keras import layers

import xlarun

ENGINES = ("tf.function", "XLA", "xlarun")


def fit(engine: str, count: int, epochs: int) -> tuple[float, float]:
    """The seconds that `fit` takes, and its last loss."""
    random = np.random.default_rng(0)
    labels = random.integers(10, size=count)
    images = random.random((count, 28, 28, 1), np.float32)
    images[np.arange(count), 2 * labels] += 0.1
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(images.shape[1:])])
    for width in (32, 64):
        model.add(layers.Conv2D(width, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    for layer in (layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, "softmax")):
        model.add(layer)
    model.compile(
        "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=engine == "XLA"
    )
    start = time.perf_counter()
    with xlarun.enable(all_functions=True) if engine == "xlarun" else contextlib.nullcontext():
        history = model.fit(images, labels, batch_size=128, epochs=epochs, validation_split=0.1, verbose=0)
    return time.perf_counter() - start, history.history["loss"][-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=60000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the median of this many runs is shown")
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        jobs = [(engine, options.images, options.epochs) for engine in ENGINES]
        rounds = [[pool.apply(fit, job) for job in jobs] for _ in range(options.rounds)]
    graph, xla, ours = (
        statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True)
    )
    losses = [loss for _, loss in rounds[0]]
    for engine, seconds, loss in zip(ENGINES, (graph, xla, ours), losses, strict=True):
        print(f"{engine:12}{seconds:8.2f} s, loss {loss:.4f}")
    print(f"xlarun takes {ours / min(graph, xla):.2f} of the faster TensorFlow engine's time.")
    return 0 if abs(losses[2] - losses[0]) < 0.02 * losses[0] else 1


if __name__ == "__main__":
    sys.exit(main())
