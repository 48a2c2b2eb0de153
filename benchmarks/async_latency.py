"""Times each call in a stream of new shapes under `mode="async"`, beside a plain `tf.function`.

A small text encoder gets sequences of lengths that it has not seen, so each call offers the background
thread a compile. The engines take turns, a block of calls each, and each block starts on an idle machine.
"""

import argparse
import os
import sys
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf

import xlarun

WIDTH, DEPTH, BLOCK = 128, 4, 100
LIMIT = 2


def make_encoder():
    layers = [
        [tf.Variable(tf.random.normal([WIDTH, WIDTH], stddev=0.05)) for _ in range(4)] for _ in range(DEPTH)
    ]

    def encode(x):
        for query, key, value, dense in layers:
            x += tf.nn.softmax(tf.matmul(x @ query, x @ key, transpose_b=True)) @ (x @ value)
            x = tf.math.l2_normalize(x + tf.nn.gelu(x @ dense), -1)
        return tf.reduce_mean(x, 1)

    return encode


def wait_until_idle() -> None:
    while True:
        used = time.process_time()
        time.sleep(0.05)
        if time.process_time() - used < 0.005:
            return


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, choices=range(BLOCK, 1001, BLOCK))
    calls = parser.parse_args().calls
    encode, signature = make_encoder(), [tf.TensorSpec([None, None, WIDTH])]
    engines = {
        "tf.function": tf.function(encode, input_signature=signature),
        "async": xlarun.jit(encode, mode="async", input_signature=signature),
    }
    shapes = [(batch, length, WIDTH) for batch in range(1, 9) for length in range(2, 128)]
    np.random.default_rng(0).shuffle(shapes)
    latencies = {name: [] for name in engines}
    for function in engines.values():
        function(tf.zeros([1, 1, WIDTH]))
    for first in range(0, calls, BLOCK):
        inputs = [tf.random.normal(shape) for shape in shapes[first : first + BLOCK]]
        for name, function in engines.items():
            wait_until_idle()
            for x in inputs:
                start = time.perf_counter()
                function(x)
                latencies[name].append((time.perf_counter() - start) * 1e3)

    print(f"{'milliseconds':14}{'median':>8}{'p99':>8}{'worst':>8}")
    for name, times in latencies.items():
        print(f"{name:14}" + "".join(f"{value:8.2f}" for value in np.percentile(times, [50, 99, 100])))
    plain, ours = (np.percentile(times, 99) for times in latencies.values())
    print(f"p99 is {ours / plain:.2f}x tf.function's, beside {xlarun.stats().compiles} compiles.")
    return int(ours > LIMIT * plain)


if __name__ == "__main__":
    sys.exit(main())
