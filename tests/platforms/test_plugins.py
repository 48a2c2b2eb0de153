"""Loading plugins, and running functions on one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import xlarun

FAKE_PLUGIN = """
#include <stddef.h>
#include "xla/pjrt/c/pjrt_c_api.h"

static void destroy(PJRT_Error_Destroy_Args*) {}
// An error is the arguments of the call that failed, which is the creation of a client. It repeats an option.
static void message(PJRT_Error_Message_Args* args) {
  auto* option = reinterpret_cast<const PJRT_Client_Create_Args*>(args->error)->create_options;
  args->message = option->string_value, args->message_size = option->value_size;
}
static PJRT_Error* code(PJRT_Error_GetCode_Args* args) {
  args->code = PJRT_Error_Code_UNAVAILABLE;
  return nullptr;
}
static PJRT_Error* fail(void* args) { return static_cast<PJRT_Error*>(args); }

extern "C" const PJRT_Api* GetPjrtApi() {
  static PJRT_Api api = {sizeof api, nullptr, {0, nullptr, PJRT_API_MAJOR, PJRT_API_MINOR}};
  for (void** slot = (void**)&api.PJRT_Error_Destroy; slot < (void**)(&api + 1); ++slot) *slot = (void*)fail;
  api.PJRT_Error_Destroy = destroy, api.PJRT_Error_Message = message, api.PJRT_Error_GetCode = code;
  api.PJRT_Plugin_Initialize = [](PJRT_Plugin_Initialize_Args*) -> PJRT_Error* { return nullptr; };
  FAULT;
  return &api;
}
"""

UNFIT = tf.errors.FailedPreconditionError


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        ("FAULT= -DGetPjrtApi=Other", UNFIT, "lacks the symbol GetPjrtApi"),
        ("FAULT=return(nullptr)", UNFIT, "no table"),
        ("FAULT=api.pjrt_api_version.major_version=9", UNFIT, "incompatible PJRT version 9"),
        ("FAULT=api.pjrt_api_version.minor_version=1", UNFIT, r"incompatible PJRT version 0\.1"),
        ("FAULT=api.PJRT_Client_Compile=nullptr", UNFIT, "lacks PJRT_Client_Compile$"),
        (
            "FAULT=api.struct_size=offsetof(PJRT_Api,PJRT_Buffer_ReadyEvent)",
            UNFIT,
            "lacks PJRT_Buffer_ReadyEvent",
        ),
        ("FAULT=", tf.errors.UnavailableError, "out of order"),
    ],
)
def test_a_broken_plugin_is_refused_and_registers_nothing(tmp_path, define, error, message):
    library = tmp_path / "broken.so"
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", f"-I{tf.sysconfig.get_include()}", "-o", library]
    subprocess.run([*command, *f"-D{define}".split()], input=FAKE_PLUGIN, text=True, check=True)
    with pytest.raises(error, match=message):
        xlarun.load_plugin("broken", library, {"excuse": "out of order"})
    assert "broken" not in xlarun.platforms()


def test_bad_files_names_and_options_are_refused(tmp_path, plugin, plugin_path):
    text = tmp_path / "text.so"
    with pytest.raises(tf.errors.NotFoundError, match=r"text\.so"):
        xlarun.load_plugin("other", text)
    text.write_text("not a library")
    with pytest.raises(UNFIT, match="cannot be loaded"):
        xlarun.load_plugin("other", text)
    with pytest.raises(tf.errors.AlreadyExistsError, match="already loaded"):
        xlarun.load_plugin(plugin, text)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cpu"):
        xlarun.load_plugin("cpu", plugin_path)
    with pytest.raises(ValueError, match=f"unknown platform.*{plugin}"):
        xlarun.jit(tf.square, platform="other")


def test_many_threads_register_a_plugin_once(plugin_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: xlarun.load_plugin("raced", plugin_path, {"cpu_device_count": 2}), range(8)))
    assert xlarun.platforms()[0] == "cpu" and xlarun.platforms().count("raced") == 1
    assert xlarun.jit(tf.square, platform="raced", fallback=False)(tf.constant(3)) == 9


def test_the_environment_lists_plugins(plugin_path):
    script = "import xlarun; print(xlarun.device_put(2, 'listed').numpy(), xlarun.platforms())"
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "XLARUN_PLUGINS": f"listed={plugin_path}",
    }
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        == "2 ['cpu', 'listed']\n"
    )


def test_variables_are_seen_as_they_change(plugin):
    weights, count = tf.Variable(tf.ones([40, 40])), tf.Variable(0)
    function = xlarun.jit(lambda x: (x @ weights, count.assign_add(1)), platform=plugin, fallback=False)
    for step in range(1, 7):
        product, calls = function(tf.ones([1, 40]))
        assert (product[0, 0], calls, count) == (40 * ((step + 1) // 2), step, step)
        if step % 2 == 0:
            weights.assign_add(tf.ones([40, 40]))


def test_a_failed_check_in_a_loop_stops_later_updates(plugin):
    total = tf.Variable(0.0)

    def fn(table, count):
        for index in tf.range(count):
            total.assign_add(tf.gather(table, index))

    with pytest.raises(tf.errors.InvalidArgumentError):
        xlarun.jit(fn, platform=plugin, fallback=False)(tf.constant([1.0, 2.0]), tf.constant(5))
    assert total == 3


@pytest.mark.parametrize("dtype", [tf.float16, tf.float32, tf.float64])
def test_seeded_random_numbers_are_a_plain_functions(plugin, dtype):
    def draw():
        samplers = tf.random.uniform, tf.random.normal, tf.random.truncated_normal
        return [sampler([5, 7], dtype=dtype, seed=3) for sampler in samplers]

    tf.random.set_seed(2)
    compiled, plain = xlarun.jit(draw, platform=plugin, fallback=False), tf.function(draw)
    for _ in range(2):
        got, expected = compiled(), plain()
        np.testing.assert_array_equal(got[0], expected[0])
        np.testing.assert_allclose(got[1:], expected[1:], atol=8 * np.finfo(dtype.as_numpy_dtype).eps)


def test_the_ops_and_xla_compile_take_a_platform(plugin):
    x = tf.constant([1.0, 2.0])
    key, compiled = xlarun.ops.xla_compile(
        [x], tf.function(tf.square).get_concrete_function(x), platform=plugin
    )
    assert compiled and xlarun.ops.xla_run([x], key, [tf.float32])[0].numpy().tolist() == [1, 4]
    assert xlarun.xla.compile(tf.square, [x], platform=plugin)[0].numpy().tolist() == [1, 4]


@pytest.mark.parametrize("end", [1.0, 3.0, 6.0, 7.3])
def test_a_symmetric_range_is_quantised_to_eagers_levels(plugin, end):
    def quantise(x, high):
        return (
            tf.quantization.fake_quant_with_min_max_args(x, -end, end),
            tf.quantization.fake_quant_with_min_max_vars(x, -high, high),
        )

    x, high = tf.constant([-10.0, 10.0]), tf.constant(end)
    got = xlarun.jit(quantise, platform=plugin, fallback=False)(x, high)
    np.testing.assert_allclose(got, quantise(x, high), rtol=1e-6)
