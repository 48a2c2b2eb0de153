"""`CompileOptions`, against the descriptors that are compiled into TensorFlow."""

import functools
import mmap
import pickle
import re
from pathlib import Path

import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

import xlarun

FULL = r"""
argument_layouts { element_type: F32 dimensions: [2, 3] layout { minor_to_major: [0, 1] } }
executable_build_options {
  device_ordinal: -1 num_replicas: 2 num_partitions: 4 fdo_profile: "profile"
  auto_spmd_partitioning_mesh_shape: [2, 2]
  debug_options { xla_dump_to: "folder" } device_assignment { replica_count: 2 }
}
profile_version: 7 serialized_multi_slice_config: "\000slices\377"
env_option_overrides { key: "flag" value { bool_field: false } }
env_option_overrides { key: "ratio" value { double_field: 0.5 } }
target_config { platform_name: "somewhere" }
"""


def embedded_file(name):
    """C++ holds each file's descriptor as bytes that start with its name and end with its syntax."""
    for library in Path(tf.sysconfig.get_lib()).glob("libtensorflow_*.so.2"):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if (start := data.find(b"\n" + bytes([len(name)]) + name.encode() + b"\x12")) >= 0:
                end = re.compile(rb"b\x06proto3|b\x08editionsp..", re.DOTALL).search(data, start).end()
                return descriptor_pb2.FileDescriptorProto.FromString(data[start:end])
    raise LookupError(name)


@functools.cache
def xla_class():
    pool, known = descriptor_pool.DescriptorPool(), descriptor_pool.Default()

    @functools.cache
    def add(name):
        try:
            file = descriptor_pb2.FileDescriptorProto.FromString(known.FindFileByName(name).serialized_pb)
        except KeyError:
            file = embedded_file(name)
        for dependency in file.dependency:
            add(dependency)
        pool.Add(file)

    add("xla/pjrt/proto/compile_options.proto")
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("xla.CompileOptionsProto"))


def test_every_field_survives_a_round_trip_and_an_edit():
    unknown = b"\xc2\x3e\x03new"
    original = xla_class().FromString(text_format.Parse(FULL, xla_class()()).SerializeToString() + unknown)
    options = xlarun.CompileOptions.from_proto(original)
    assert (options.num_partitions, options.serialized_multi_slice_config) == (4, b"\0slices\xff")
    assert options.env_option_overrides == {"flag": False, "ratio": 0.5}
    assert xla_class().FromString(options.to_proto()) == original and unknown in options.to_proto()
    options.num_replicas = original.executable_build_options.num_replicas = 8
    assert xla_class().FromString(pickle.loads(pickle.dumps(options)).to_proto()) == original


def test_named_fields_are_xlas():
    top = {"parameter_is_tupled_arguments": True, "compile_portable_executable": True, "profile_version": 3}
    top["serialized_multi_slice_config"] = b"slices"
    build = {"device_ordinal": 5, "num_replicas": 2, "num_partitions": 3, "use_spmd_partitioning": True}
    overrides = {"a": {"string_field": "x"}, "b": {"bool_field": True}, "c": {"int_field": 0}}
    expected = xla_class()(**top, executable_build_options=build, env_option_overrides=overrides)
    expected.argument_layouts.add(element_type="F32")
    options = xlarun.CompileOptions(
        **top,
        **build,
        env_option_overrides={"a": "x", "b": True, "c": 0},
        argument_layouts=expected.argument_layouts,
    )
    assert xla_class().FromString(options.to_proto()) == expected


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="replicas'"):
        xlarun.CompileOptions(replicas=2)
    with pytest.raises(ValueError, match="not a CompileOptionsProto"):
        xlarun.CompileOptions.from_proto(b"\xff")


@pytest.mark.parametrize("portable", [False, True])
def test_options_reach_the_platform(platform, portable):
    options = xlarun.CompileOptions(compile_portable_executable=portable, num_replicas=0)
    assert xlarun.jit(tf.square, platform=platform, fallback=False, options=options)(tf.constant(3.0)) == 9


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"num_replicas": 2}, "one replica"), ({"env_option_overrides": {"no_such_flag": 1}}, "no_such_flag")],
)
def test_a_plugin_refuses_bad_options(plugin, fields, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        xlarun.jit(tf.square, platform=plugin, options=xlarun.CompileOptions(**fields))(tf.constant(3.0))


def test_a_flag_makes_the_plugin_keep_nan(plugin):
    options = xlarun.CompileOptions(env_option_overrides={"xla_cpu_enable_fast_min_max": False})
    largest = xlarun.jit(tf.reduce_max, platform=plugin, options=options)(
        tf.constant([1.0, float("nan"), 2.0])
    )
    assert tf.math.is_nan(largest)
