"""Builds the op library and the extension with Cargo, for the TensorFlow that is installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
DEFAULT_TENSORFLOW = "tensorflow-cpu==2.22.*"

FIND_TENSORFLOW = """
import importlib.metadata as metadata
for name in metadata.packages_distributions().get("tensorflow", [])[:1]:
    print(name, "==", ".".join(metadata.version(name).split(".")[:2]), ".*", sep="")
"""

# The environment as it is without pip's build isolation, which hides what the user has installed.
USER_ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
INSTALLED_TENSORFLOW = subprocess.check_output(
    [sys.executable, "-c", FIND_TENSORFLOW], env=USER_ENVIRONMENT, text=True
).strip()

TENSORFLOW = INSTALLED_TENSORFLOW or DEFAULT_TENSORFLOW
# A wheel's name says what it fits too, as in xlarun-0.1.0-2.22_tensorflow_cpu-cp311-cp311-linux_x86_64.whl.
DISTRIBUTION, VERSION = TENSORFLOW.removesuffix(".*").split("==")
BUILD_TAG = f"{VERSION}_{DISTRIBUTION}".replace("-", "_")


class BuildWithCargo(build_ext):
    """Puts the op library, its Python wrappers and the extension in the package."""

    def run(self) -> None:
        """Builds them, in the source tree if `--inplace` is given."""
        environment = {
            **(USER_ENVIRONMENT if INSTALLED_TENSORFLOW else os.environ),
            "PYO3_PYTHON": sys.executable,
        }
        if shutil.which("cargo") is None:
            sys.exit("xlarun is built with Rust, but cargo is not in PATH.")
        command = ["cargo", "build", "--release", "-p", "xlarun", "-p", "xlarun-native"]
        messages = subprocess.check_output(
            [*command, "--message-format=json-render-diagnostics"], cwd=ROOT, env=environment, text=True
        )
        built = {
            Path(file).name: file
            for line in messages.splitlines()
            for file in json.loads(line).get("filenames", [])
        }

        extension = Path(self.get_ext_fullpath("xlarun._native"))
        library, wrappers = extension.with_name("libxlarun.so"), extension.with_name("_generated_ops.py")
        extension.parent.mkdir(parents=True, exist_ok=True)
        for source, target in [(built["libxlarun.so"], library), (built["lib_native.so"], extension)]:
            # A process that has the old file mapped must keep it.
            target.unlink(missing_ok=True)
            shutil.copy(source, target)
        is_current = wrappers.exists() and wrappers.stat().st_mtime >= (ROOT / "ops/mod.rs").stat().st_mtime
        if not (self.inplace and is_current):
            generate = [sys.executable, ROOT / "python/generate_wrappers.py", library, wrappers]
            subprocess.check_call(generate, env=environment)


setup(
    ext_modules=[Extension("xlarun._native", [])],
    cmdclass={"build_ext": BuildWithCargo},
    setup_requires=[] if INSTALLED_TENSORFLOW else [DEFAULT_TENSORFLOW],
    install_requires=[TENSORFLOW],
    options={"bdist_wheel": {"build_number": BUILD_TAG}},
)
