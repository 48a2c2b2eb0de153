"""Measures what xlarun adds to a call on a plugin: `python benchmarks/plugin_overhead.py PLUGIN.so`.

A meter between the two adds up the time inside the plugin's functions. All the rest of a call from Python,
part of the meter's own cost included, is counted as xlarun's.
"""

import os
import statistics
import sys
import tempfile
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import tensorflow as tf
from metering import Meter

import xlarun

LIMIT_MICROSECONDS = 50
ROUNDS = 9
CALLS = 100


def cases():
    """Yields a name, a callable and its argument."""
    x, count = tf.ones([16]), tf.Variable(0)
    weights = [tf.Variable(tf.ones([16])) for _ in range(300)]
    jit = xlarun.jit(platform="plugin", fallback=False)
    yield "one tensor in and out", jit(lambda x: x + 1), x
    yield "and 1 updated variable", jit(lambda x: (x + 1, count.assign_add(1))), x
    yield "and 50 unchanged variables", jit(lambda x: x + tf.add_n(weights[:50])), x
    yield "and 300 unchanged variables", jit(lambda x: x + tf.add_n(weights)), x
    yield "and 50 updated variables", jit(lambda x: [w.assign_add(x) for w in weights[:50]][0] + 1), x  # noqa: RUF015
    executable, buffer = jit(lambda x: x + 1).compile(x), xlarun.device_put(x, "plugin")
    yield "an Executable, on a tensor", executable, x
    yield "an Executable, on a Buffer", executable, buffer
    yield "a deserialised one, on a Buffer", xlarun.Executable.deserialize(executable.serialize()), buffer


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        meter = Meter("plugin", sys.argv[1], folder)
    print(f"{'microseconds a call':34}{'plugin':>8}{'xlarun':>8}{'PJRT calls':>12}")
    worst = 0.0
    for name, function, argument in cases():
        function(argument)
        own, added, calls = [], [], meter.calls
        for _ in range(ROUNDS):
            inside, start = meter.nanoseconds, time.perf_counter_ns()
            for _ in range(CALLS):
                function(argument)
            whole = (time.perf_counter_ns() - start) / CALLS / 1e3
            own.append((meter.nanoseconds - inside) / CALLS / 1e3)
            added.append(whole - own[-1])
        worst, each = max(worst, statistics.median(added)), (meter.calls - calls) // (ROUNDS * CALLS)
        print(f"{name:34}{statistics.median(own):8.1f}{statistics.median(added):8.1f}{each:12}")
    return int(worst > LIMIT_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
