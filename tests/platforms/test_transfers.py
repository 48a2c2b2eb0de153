"""What crosses between the host and a plugin's device."""

import numpy as np
import pytest
import tensorflow as tf
from metering import Meter

import xlarun

ONES = np.ones([4, 600], np.float32)


@pytest.fixture(scope="module")
def meter(plugin_path, tmp_path_factory):
    return Meter("metered", plugin_path, tmp_path_factory.mktemp("meter"))


def transfers(meter, call, *args):
    """The call's result, and its uploads and downloads."""
    before = meter.uploads, meter.downloads
    return call(*args), (meter.uploads - before[0], meter.downloads - before[1])


def both_forms(executable):
    return executable, xlarun.Executable.deserialize(executable.serialize())


def test_unchanged_variables_stay_on_the_device(meter):
    """TensorFlow borrows from its own copy of an array if that is aligned, as some of so many will be."""
    weights = [tf.Variable(np.ones([4 * size, 600], np.float32)) for size in range(1, 31)]
    function = xlarun.jit(
        lambda x: x + tf.add_n([w[:4] for w in weights]), platform="metered", fallback=False
    )
    assert [transfers(meter, function, ONES)[1] for _ in range(3)] == [(31, 1), (1, 1), (1, 1)]


def test_a_buffer_on_the_platform_stays_there(meter):
    buffer = xlarun.device_put(2 * ONES, "metered")
    flat = xlarun.jit(lambda x, y: x * y, platform="metered").compile(ONES, ONES)
    nested = xlarun.jit(lambda pair: pair["x"] * pair["y"], platform="metered").compile(
        {"x": ONES, "y": ONES}
    )
    for executable in both_forms(flat):
        for other, uploads, product in (buffer, 0, 4), (ONES, 1, 2), (xlarun.device_put(ONES), 1, 2):
            result, counts = transfers(meter, executable, buffer, other)
            assert counts == (uploads, 1) and np.all(result == product)
    for executable in both_forms(nested):
        result, counts = transfers(meter, executable, {"x": buffer, "y": buffer})
        assert counts == (0, 1) and np.all(result == 4)


@pytest.mark.parametrize("home", ["cpu", "plugin"])
def test_buffers_that_the_host_must_read_or_that_are_elsewhere(platform, plugin, home):
    compiled = xlarun.jit(lambda x, size: (x, x[:size] + 1), platform=platform).compile(ONES, np.int32(2))
    x, two, three = (xlarun.device_put(value, home) for value in (ONES, np.int32(2), np.int32(3)))
    for executable in both_forms(compiled):
        same, rows = executable(x, two)
        np.testing.assert_array_equal(same, ONES)
        np.testing.assert_array_equal(rows, 2 * ONES[:2])
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"\{2\}"):
            executable(x, three)
    x.delete()
    with pytest.raises(tf.errors.FailedPreconditionError, match="deleted"):
        compiled(x, two)


def test_every_executable_counts_its_runs(platform):
    for executable in both_forms(xlarun.jit(tf.square, platform=platform).compile(ONES)):
        before = xlarun.stats()
        executable(ONES)
        assert xlarun.stats() == before._replace(runs=before.runs + 1)
