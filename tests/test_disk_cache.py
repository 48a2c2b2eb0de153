"""`XLARUN_CACHE_DIR`. Starting a process is slow, so each one here checks many things."""

import importlib.metadata
import json
import stat

import pytest

from support import run_python

# Each case is compared with a plain function in its own process, and prints its compiles and disk hits.
PROGRAM = """
    import json, sys, numpy as np, tensorflow as tf, xlarun
    from support import assert_same, noise
    scale, extra_traces = float(sys.argv[1]), int(sys.argv[2])
    for _ in range(extra_traces):
        tf.function(lambda: 1)()

    def trains():
        weights = tf.Variable(noise(8, 8))
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.tanh(x @ weights) * scale)
            return weights.assign_sub(0.1 * tape.gradient(loss, weights))
        return step, [noise(3, 8)], [noise(3, 8, seed=1)]

    def infers():
        weights = tf.Variable(noise(64, 64))
        return lambda x: x @ tf.exp(weights) + np.arange(64, dtype="f"), [noise(9, 64)]

    def loops():
        def body(i, x):
            return i + 1, tf.cond(i % 2 == 0, lambda: x + tf.random.uniform([4], seed=1), lambda: x * 0.5)
        def loop(x):
            return tf.while_loop(lambda i, _: i < 5, body, (0, x), parallel_iterations=1)
        return loop, [noise(4)], [noise(4)]

    def calls_routines_and_rust():
        def fn(x):
            spectrum = tf.abs(tf.signal.rfft(x))
            return tf.sort(x), tf.cumsum(x), spectrum, tf.math.erf(tf.cast(x, tf.float64)), tf.sin(x * 1e30)
        return fn, [noise(16)]

    def needs_values():
        return lambda n: tf.ones([n]) * 2, [tf.constant(2)], [tf.constant(3)]

    def checks():
        return lambda x, i: tf.gather(x, i) + 1, *([noise(3), tf.fill([9], index)] for index in (1, 7))

    def is_split():
        return lambda x: tf.unique(tf.floor(x))[0] * 2, [noise(9)]

    def asserts():
        def fn(x):
            with tf.control_dependencies([tf.Assert(x[0] > 0, ["= 7 is not in [0, 3)", x])]):
                return x + 1
        return fn, [tf.ones(9)], [-tf.ones(9)]

    def borrows_a_kernel():
        return lambda x: tf.linalg.qr(x + 1)[1] * 2, [noise(4, 4)]

    def outcomes(wrap, case):
        tf.random.set_seed(1)
        function, *calls = case()
        wrapped = wrap(function)
        for arguments in calls:
            try:
                yield wrapped(*arguments)
            except tf.errors.InvalidArgumentError as error:
                assert "= 7 is not in [0, 3)" in error.message
                yield None

    counts = {}
    cases = trains, infers, loops, calls_routines_and_rust, needs_values, checks, asserts
    cases += is_split, borrows_a_kernel
    for platform, case in [("cpu", case) for case in cases] + [("plugin", trains), ("plugin", infers)]:
        before = xlarun.stats()
        assert_same([*outcomes(xlarun.jit(platform=platform), case)], [*outcomes(tf.function, case)], 4)
        assert (xlarun.stats().fallbacks > before.fallbacks) == (case in (is_split, borrows_a_kernel))
        counts[f"{case.__name__} on {platform}"] = np.subtract(xlarun.stats(), before)[[0, 3]].tolist()
    assert "exponential" in xlarun.jit(lambda x: tf.exp(x)).compile(noise(2)).hlo_text()
    print(json.dumps(counts))
"""

ADD_ONE = """
    import tensorflow as tf, xlarun
    def add_one(size=1):
        assert xlarun.jit(lambda x: x + 1, fallback=False)(tf.ones(size))[0] == 2
"""


def run_program(folder, scale=1, extra_traces=0, **environment):
    [plugin] = [file.locate() for file in importlib.metadata.files("xla-cpu-pjrt") if file.suffix == ".so"]
    environment |= {"XLARUN_CACHE_DIR": str(folder), "XLARUN_PLUGINS": f"plugin={plugin}"}
    return json.loads(run_python(PROGRAM, scale, extra_traces, **environment))


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A folder that one process has used, and how often each case was compiled there."""
    folder = tmp_path_factory.mktemp("cache") / "new" / "folder"
    counts = run_program(folder)
    assert all(compiles > 0 and hits == 0 for compiles, hits in counts.values())
    return folder, {name: compiles for name, (compiles, _) in counts.items()}


def test_the_folder_and_its_files_are_private(filled):
    folder, _ = filled
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


def test_another_process_compiles_only_what_has_changed(filled):
    folder, compiles = filled
    expected = {name: [count, 0] if "trains" in name else [0, count] for name, count in compiles.items()}
    assert run_program(folder, scale=2, extra_traces=30) == expected


def test_code_for_other_threads_is_not_used(filled):
    folder, compiles = filled
    counts = run_program(folder, TF_NUM_INTRAOP_THREADS="131")
    assert counts == {
        name: [0, count] if "plugin" in name else [count, 0] for name, count in compiles.items()
    }


def test_damage_a_full_disk_and_a_lost_folder_cost_only_a_compile(tmp_path):
    script = """
    import gc, pathlib, resource, shutil, sys
    folder = pathlib.Path(sys.argv[1])
    def count(size=1):
        before = xlarun.stats()
        add_one(size)
        gc.collect()
        print("loaded" if xlarun.stats().disk_hits > before.disk_hits else "compiled", end=" ")
    count(), count()
    [file] = folder.iterdir()
    whole = file.read_bytes()
    for damaged in b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]):
        file.write_bytes(damaged)
        count()
    count()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    count(2)
    assert list(folder.iterdir()) == [file]
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    shutil.rmtree(folder)
    count(), count()
    shutil.rmtree(folder), folder.touch()
    count()
    """
    output = run_python(ADD_ONE + script, tmp_path / "cache", XLARUN_CACHE_DIR=str(tmp_path / "cache"))
    assert [at for at, word in enumerate(output.split()) if word == "loaded"] == [1, 5, 8]


def test_a_folder_that_others_can_write_is_refused_and_a_private_one_is_bounded(tmp_path):
    script = """
    import os, sys
    for mode in 0o777, 0o770, 0o755:
        os.chmod(sys.argv[1], mode)
        try:
            for size in range(1, 30):
                add_one(size)
        except tf.errors.PermissionDeniedError as error:
            print(error.message)
    """
    output = run_python(
        ADD_ONE + script, tmp_path, XLARUN_CACHE_DIR=str(tmp_path), XLARUN_CACHE_DIR_BYTES="40960"
    )
    refusal = f"XLARUN_CACHE_DIR: {tmp_path} cannot hold compiled code, since other users can write to it"
    assert output.splitlines() == [f"{refusal} (its mode is {mode})" for mode in (777, 770)]
    assert 5 <= len(list(tmp_path.iterdir())) <= 10
