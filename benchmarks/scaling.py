"""Measures how the time and the memory of a compile grow with the graph, one process for each size.

Each model is compiled at a base size and at ten times that, and is not run. The time is the CPU's, over all
threads, and leaves out tracing. The memory is the most that the compile adds to the process.
"""

import argparse
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import tensorflow as tf

import xlarun

FACTOR = 10


def weight(*shape):
    return tf.Variable(tf.random.normal(shape, stddev=0.05))


def normalise(x, axes, gain, bias):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, bias, gain, 1e-5)


def residual_network(scale):
    """As many convolutions as ResNet-50 has at scale 1. Widths differ, so that few kernels are shared."""
    widths = [16 + block * 37 % 180 for block in range(18 * scale)]
    blocks = [
        [
            (weight(size, size, inner, outer), *(weight(outer) for _ in range(4)))
            for size, inner, outer in shapes
        ]
        for shapes in ([(1, 64, width), (3, width, width), (1, width, 64)] for width in widths)
    ]

    def infer(x):
        for block in blocks:
            y = x
            for filters, mean, variance, bias, gain in block:
                y = tf.nn.conv2d(y, filters, 1, "SAME")
                y = tf.nn.relu(tf.nn.batch_normalization(y, mean, variance, bias, gain, 1e-5))
            x += y
        return x

    return infer, tf.TensorSpec([1, 28, 28, 64])


def transformer_step(scale):
    """A step of Adam on six encoder blocks at scale 1."""
    shapes = [(64, 64)] * 4 + [(64, 128), (128, 64)] + [(64,)] * 4
    blocks = [[weight(*shape) for shape in shapes] for _ in range(6 * scale)]
    weights = tf.nest.flatten(blocks)
    moments = [(weight(*w.shape), weight(*w.shape)) for w in weights]

    def step(x):
        with tf.GradientTape() as tape:
            for query, key, value, out, up, down, *norms in blocks:
                q, k, v = (tf.reshape(x @ w, [8, 32, 4, 16]) for w in (query, key, value))
                scores = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", q, k))
                mixed = tf.reshape(tf.einsum("bhqk,bkhd->bqhd", scores, v), x.shape)
                x = normalise(x + mixed @ out, [2], *norms[:2])
                x = normalise(x + tf.nn.gelu(x @ up) @ down, [2], *norms[2:])
            loss = tf.reduce_mean(x * x)
        for w, (m, v), gradient in zip(weights, moments, tape.gradient(loss, weights), strict=True):
            first, second = m.assign_add(0.1 * (gradient - m)), v.assign_add(0.01 * (gradient * gradient - v))
            w.assign_sub(1e-3 * first / (tf.sqrt(second) + 1e-7))
        return loss

    return step, tf.TensorSpec([8, 32, 64])


def loops_and_checks(scale):
    """A chain of forty loops at scale 1, each with a branch, a checked lookup and a random draw."""
    table, total = weight(50, 16), weight(16)

    def body(i, x):
        x = tf.cond(x[0] > 0, lambda: x * 0.5, lambda: x + tf.gather(table, tf.cast(x[1], tf.int32)))
        return i + 1, x + tf.random.uniform([16])

    def chain(x):
        for _ in range(40 * scale):
            x = total.assign_add(tf.while_loop(lambda i, _: i < 9, body, (0, x))[1])
        return x

    return chain, tf.TensorSpec([16])


MODELS = {model.__name__: model for model in (residual_network, transformer_step, loops_and_checks)}


def status_mib(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name: str, scale: int) -> tuple[int, float, float]:
    """The ops in the trace, seconds and MiB."""
    xlarun.jit(lambda x: x + 1)(tf.ones(2))
    function, spec = MODELS[name](scale)
    compiled = xlarun.jit(function, fallback=False)
    library = compiled.get_concrete_function(spec).graph.as_graph_def().library
    ops = sum(len(each.node_def) for each in library.function)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    resident, start = status_mib("VmRSS"), time.process_time()
    compiled.compile(spec)
    return ops, time.process_time() - start, status_mib("VmHWM") - resident


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=f"any of {', '.join(MODELS)}")
    print(f"{'':20}{'ops':>16}{'seconds':>24}{'MiB':>20}")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in parser.parse_args().names:
            ops, seconds, sizes = zip(*pool.map(measure, [name] * 2, [1, FACTOR]), strict=True)
            times = f"{seconds[0]:9.3f}{seconds[1]:8.3f}{seconds[1] / seconds[0]:6.1f}x"
            memory = f"{sizes[0]:7.0f}{sizes[1]:6.0f}{sizes[1] / sizes[0]:6.1f}x"
            print(f"{name:20}{ops[0]:8}{ops[1]:8}{times}{memory}", flush=True)


if __name__ == "__main__":
    main()
