"""Compiled code under `tf.distribute` and in `tf.data`."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

import xlarun
from distributed_training import REPLICAS, STEPS
from support import Counted, assert_same, noise, run_python

TRAINING = Path(__file__).with_name("distributed_training.py").read_text()


def check(output, local_replicas):
    """Each way of training gives TensorFlow's numbers, and leaves nothing but collectives uncompiled."""
    outcomes = json.loads(output)
    for name, parts in ("loop", 6), ("sparse", 2):
        outcome, want = outcomes.pop(name), outcomes.pop(f"{name} on tensorflow")["numbers"]
        assert_same(np.float32(outcome["numbers"]), np.float32(want))
        assert outcome["compiled_runs"] >= parts * STEPS
    want = outcomes.pop("tensorflow")["numbers"]
    for outcome in outcomes.values():
        assert_same(np.float32(outcome["numbers"]), np.float32(want))
    whole = outcomes.pop("whole step")
    assert whole["refused"] == ["CollectiveReduceV2"]
    assert whole["compiled_runs"] >= 2 * STEPS
    for outcome in outcomes.values():
        assert (outcome["compiled_runs"], outcome["refused"]) == (STEPS * local_replicas, [])


def test_a_mirrored_strategy():
    check(run_python(TRAINING), REPLICAS)


def test_two_workers():
    with contextlib.ExitStack() as stack:
        ports = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)
        ]
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda worker: run_python(TRAINING, worker, *ports), range(2)))
    for output in outputs:
        check(output, 1)


def test_a_parallel_map_with_variables_and_changing_shapes():
    weights, calls = tf.Variable(noise(3, 2)), tf.Variable(0)

    def function(number):
        calls.assign_add(1)
        rows = tf.ones([number % 4 + 1, 3]) * tf.cast(number, tf.float32)
        return tf.strings.as_string(number), tf.nn.softmax(rows @ weights)

    want = list(tf.data.Dataset.range(200).map(function))
    compiled = xlarun.jit(lambda rows: tf.nn.softmax(rows @ weights))
    with Counted() as counted:
        assert_same(list(tf.data.Dataset.range(200).map(xlarun.jit(function), num_parallel_calls=4)), want)
    assert (counted.runs, int(calls)) == (200, 400)

    rows = tf.data.Dataset.range(200).map(lambda n: tf.ones([n % 4 + 1, 3]) * tf.cast(n, tf.float32))
    with Counted() as counted:
        got = list(rows.map(compiled, num_parallel_calls=tf.data.AUTOTUNE))
    assert_same(got, [scores for _, scores in want])
    assert (counted.compiles, counted.runs, counted.fallbacks) == (4, 200, 0)
