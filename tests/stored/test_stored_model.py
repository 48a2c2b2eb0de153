"""SavedModels that earlier versions wrote, which every later one must open. Never write them again.

The second has the op that names the library. Each has the variables `weights`, `bias` and `steps`,
and three `jit` functions of a batch of any size:

- `predict`, the default signature, is `tanh(x @ weights + bias)`;
- `train` takes a step of 0.1 down the gradient of the sum of that, and counts it;
- `label` is lazy and compiles only in part: it gives the index of each row's greatest score, as a string.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, noise

SAMPLES = sorted(Path(__file__).parent.glob("saved_model_*"))
WEIGHTS, BIAS = np.float32([[1, -1], [0.5, 2], [-2, 0.25]]), np.float32([0.5, -0.5])


def predicted(x):
    return np.tanh(np.asarray(x) @ WEIGHTS + BIAS)


def gradients(x):
    slopes = 1 - predicted(x) ** 2
    return [np.asarray(x).T @ slopes, slopes.sum(0)]


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def sample(request):
    return request.param


@pytest.fixture
def model(sample):
    return tf.saved_model.load(str(sample))


def test_it_serves_any_batch_size(model):
    with Counted() as counted:
        for x in (noise(1, 3), noise(7, 3), noise(0, 3)):
            assert_same(model.signatures["serving_default"](x=x)["output_0"], predicted(x))
    assert (counted.runs, counted.fallbacks) == (3, 0)


def test_a_tape_goes_through_it(model):
    with Counted() as counted:
        with tf.GradientTape() as tape:
            y = model.predict(noise(4, 3))
        assert_same(tape.gradient(y, [model.weights, model.bias]), gradients(noise(4, 3)))
    assert (counted.runs, counted.fallbacks) == (2, 0)


def test_its_training_step_updates_its_variables(model):
    with Counted() as counted:
        assert int(model.train(noise(4, 3))) == 1
    want = [old - 0.1 * slope for old, slope in zip([WEIGHTS, BIAS], gradients(noise(4, 3)), strict=True)]
    assert_same([model.weights, model.bias], want)
    assert (counted.runs, counted.fallbacks) == (1, 0)


def test_its_lazy_function_compiles_in_part(model):
    with Counted() as counted:
        for _ in range(3):
            assert model.label(tf.eye(3)).numpy().tolist() == [b"0", b"1", b"1"]
    assert (counted.runs, counted.fallbacks) == (1, 3)


def client(sample, *arguments):
    """Runs examples/client on the sample."""
    command = [
        "cargo",
        "run",
        "--quiet",
        "--release",
        "-p",
        "xlarun-client",
        "--",
        xlarun.library_path(),
        sample,
    ]
    environment = {**os.environ, "PYO3_PYTHON": sys.executable}
    return subprocess.run(
        [*command, *arguments], cwd=sample, env=environment, capture_output=True, text=True, timeout=600
    )


def test_a_client_without_python_serves_it(sample):
    served = client(sample, "serving_default_x:0", "StatefulPartitionedCall:0", "4,3", "2")
    assert served.returncode == 0, served.stderr
    printed = {
        name: json.loads(value) for name, value in (line.split(": ") for line in served.stdout.splitlines())
    }
    got = np.float32(printed["values"]).reshape(printed["shape"])
    assert_same(got, predicted(np.arange(12, dtype=np.float32).reshape(4, 3) / 12))
    assert "microseconds a call" in printed

    refused = client(sample, "serving_default_x:0", "StatefulPartitionedCall:0", "4,2")
    assert refused.returncode == 1
    assert "MatMul" in refused.stderr
