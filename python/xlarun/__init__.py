"""Compiles TensorFlow functions for the CPU, with eager's answers.

Importing the package loads its ops, which is all that a SavedModel that holds them needs.
"""

# It refuses a TensorFlow that this build does not fit, before anything else relies on one.
from xlarun._library import Stats, library_path, stats  # isort: skip

from xlarun import ops, xla
from xlarun._arrays import Signature
from xlarun._buffers import Buffer, CopyToDeviceStream, device_put, signature
from xlarun._enable import disable, enable
from xlarun._executable import CompiledMemoryStats, Executable
from xlarun._explain import Explanation, explain
from xlarun._jit import CacheInfo, Function, jit
from xlarun._options import CompileOptions
from xlarun._plugins import load_plugin, platforms

__all__ = [
    "Buffer",
    "CacheInfo",
    "CompileOptions",
    "CompiledMemoryStats",
    "CopyToDeviceStream",
    "Executable",
    "Explanation",
    "Function",
    "Signature",
    "Stats",
    "device_put",
    "disable",
    "enable",
    "explain",
    "jit",
    "library_path",
    "load_plugin",
    "ops",
    "platforms",
    "signature",
    "stats",
    "xla",
]
