"""Runs a service's worst day, checks every result, and watches resident memory.

Four threads call shared functions in every mode, with changing shapes, under a small cache budget. Weights
are replaced under them, some calls fail, and short-lived functions come and go. All numbers are small
integers, so results are exact, and a stale or torn weight shows.
"""

import argparse
import gc
import itertools
import os
import statistics
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("XLARUN_CACHE_BYTES", str(8 << 20))

import numpy as np
import tensorflow as tf

import xlarun

THREADS, WIDTH, MAX_ROWS, SAMPLES = 4, 96, 400, 20
VERSIONS = 1000
MAX_GROWTH = 0.02
"""Of resident memory, from the third quarter of the run to the fourth."""
MATRIX = [tf.TensorSpec([None, WIDTH])]


class Service:
    """The functions, and what their results should be."""

    def __init__(self) -> None:
        self.base = np.random.default_rng(0).integers(-2, 3, [WIDTH, WIDTH]).astype(np.float32)
        self.weights, self.total = tf.Variable(self.base), tf.Variable(0, dtype=tf.int64)
        self.started = self.finished = 0
        """How many updates of the weights have started, and have finished."""
        self.update_lock = threading.Lock()
        self.predictors = [
            xlarun.jit(self._predict, mode=mode, input_signature=MATRIX)
            for mode in ("strict", "lazy", "async")
        ]
        self.record = xlarun.jit(self._record, input_signature=[tf.TensorSpec([None], tf.int32)])
        self.distinct = xlarun.jit(lambda x: tf.sort(tf.unique(x[:, 0] * 2)[0]) + 1, input_signature=MATRIX)
        self.store = xlarun.jit(lambda version: self.weights.assign(self.base * version)[0, 0])

    def _predict(self, x):
        return tf.nn.relu(x @ self.weights)

    def _record(self, indices):
        return self.total.assign_add(tf.reduce_sum(tf.gather(tf.range(10, dtype=tf.int64), indices)))

    def predict(self, rng) -> int:
        x, earliest = batch(rng), self.finished
        got = self.predictors[rng.integers(3)](tf.constant(x)).numpy()
        unit = np.maximum(x @ self.base, 0)
        possible = (unit * (1 + update % VERSIONS) for update in range(earliest, self.started + 1))
        assert any(np.array_equal(got, want) for want in possible), "the weights are stale or torn"
        return 0

    def update(self, rng) -> int:
        with self.update_lock:
            self.started += 1
            version = 1.0 + self.started % VERSIONS
            self.store(tf.constant(version)) if rng.integers(2) else self.weights.assign(self.base * version)
            self.finished += 1
        return 0

    def count(self, rng) -> int:
        """Returns what the call added to the total."""
        indices = rng.integers(10, size=rng.integers(9, MAX_ROWS), dtype=np.int32)
        indices[-1] += 10 * (must_fail := rng.integers(4) == 0)
        try:
            self.record(tf.constant(indices))
        except tf.errors.InvalidArgumentError:
            assert must_fail, "a good call failed"
            return 0
        assert not must_fail, "a bad index passed"
        return int(indices.sum())

    def split(self, rng) -> int:
        x = batch(rng)
        np.testing.assert_array_equal(self.distinct(tf.constant(x)), np.unique(x[:, 0] * 2) + 1)
        return 0

    def visit(self, rng) -> int:
        x, own = batch(rng), tf.Variable(self.base)
        np.testing.assert_array_equal(xlarun.jit(lambda x: x @ own)(tf.constant(x)), x @ self.base)
        return 0


def batch(rng):
    """Half of all batches have one of a few sizes."""
    rows = rng.integers(1, 5 if rng.integers(2) else MAX_ROWS)
    return rng.integers(-2, 3, [rows, WIDTH]).astype(np.float32)


def work(service: Service, seed: int, stop: threading.Event, calls) -> int:
    rng, added = np.random.default_rng(seed), 0
    actions = [service.predict, service.count, service.split, service.update, service.visit]
    while not stop.is_set():
        added += actions[rng.choice(5, p=[0.7, 0.18, 0.1, 0.015, 0.005])](rng)
        next(calls)
    return added


def resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    service, stop, calls, sizes = Service(), threading.Event(), itertools.count(), []
    start = time.monotonic()
    with ThreadPoolExecutor(THREADS) as pool:
        workers = [pool.submit(work, service, seed, stop, calls) for seed in range(THREADS)]
        try:
            while len(sizes) < SAMPLES and not wait(workers, minutes * 60 / SAMPLES, FIRST_EXCEPTION).done:
                sizes.append(resident_mib())
                elapsed = (time.monotonic() - start) / 60
                print(
                    f"{elapsed:5.1f} min {sizes[-1]:8.1f} MiB {next(calls):10} calls  {xlarun.stats()}",
                    flush=True,
                )
        finally:
            stop.set()
    assert sum(worker.result() for worker in workers) == service.total, "an update was lost or doubled"
    quarter = SAMPLES // 4
    growth = statistics.mean(sizes[-quarter:]) / statistics.mean(sizes[-2 * quarter : -quarter]) - 1
    print(f"No wrong result. Memory changed by {growth:+.2%} from the third quarter to the fourth.")
    return int(growth > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
