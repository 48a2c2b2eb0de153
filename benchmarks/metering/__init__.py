"""A plugin behind a meter, which shows what xlarun asks of it."""

import ctypes
import subprocess
from pathlib import Path

import tensorflow as tf

import xlarun


class Meter:
    """Registers the platform `name`. Its attributes are the counters in `meter.cc`."""

    def __init__(self, name, plugin_path, folder):
        source, library = Path(__file__).with_name("meter.cc"), Path(folder, "meter.so")
        flags = ["-O1", "-std=c++17", "-shared", "-fPIC", f"-I{tf.sysconfig.get_include()}"]
        plugin = f'-DPLUGIN_PATH="{Path(plugin_path).resolve()}"'
        subprocess.run(["c++", *flags, plugin, source, "-ldl", "-o", library], check=True)
        xlarun.load_plugin(name, library)
        self._library = ctypes.CDLL(str(library))

    def __getattr__(self, counter):
        return ctypes.c_long.in_dll(self._library, counter).value
