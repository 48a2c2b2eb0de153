"""Loads the op library, and connects the extension to it."""

import atexit
import mmap
import re
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from xlarun import _native


class Stats(NamedTuple):
    """Counts for the whole process."""

    compiles: int
    runs: int
    """Calls that ran compiled code."""
    fallbacks: int
    """Calls that left any op to TensorFlow."""
    disk_hits: int
    """Executables that came from `XLARUN_CACHE_DIR`, and so were not compiled."""


def library_path() -> str:
    """Returns the op library's file, for `tf.load_op_library` and `TF_LoadLibrary`."""
    return str(Path(__file__).with_name("libxlarun.so"))


def stats() -> Stats:
    """Returns how many compiles, runs, fallbacks and loads from disk the process has made."""
    return Stats(*_native.stats())


def _check_version() -> None:
    with open(library_path(), "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        [built_for] = {
            version.decode() for version in re.findall(rb"xlarun is built for TensorFlow (\d+\.\d+)\.", data)
        }
    if not tf.__version__.startswith(f"{built_for}."):
        raise ImportError(
            f"xlarun is built for TensorFlow {built_for}, but {tf.__version__} is installed. "
            "Rebuild it from its source: pip install --force-reinstall --no-deps --no-cache-dir PATH_OR_URL"
        )


_check_version()
tf.load_op_library(library_path())
_native.connect(
    library_path(), str(Path(tf.sysconfig.get_lib(), "python", "lib_pywrap_tensorflow_common.so"))
)
atexit.register(_native.shut_down)
