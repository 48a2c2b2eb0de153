"""Loading the op library."""

import shutil
from pathlib import Path

import tensorflow as tf

import xlarun
from support import run_python


def test_the_library_works_without_the_package():
    script = """
        import sys, tensorflow as tf
        library = tf.load_op_library(sys.argv[1])
        x = tf.constant([1.0, 2.0])
        function = tf.function(lambda x: x * x + 1).get_concrete_function(x)
        key, successful = library.xla_compile([x], function=function)
        [y] = library.xla_run([x], key, Tresults=[tf.float32])
        print(bool(successful), y.numpy().tolist(), "xlarun" in sys.modules)
    """
    assert run_python(script, xlarun.library_path()) == "True [2.0, 5.0] False\n"


def test_a_build_for_another_tensorflow_is_an_import_error(tmp_path):
    shutil.copytree(Path(xlarun.__file__).parent, tmp_path / "xlarun", copy_function=shutil.copyfile)
    library, minor = tmp_path / "xlarun/libxlarun.so", tf.__version__.rsplit(".", 1)[0]
    library.write_bytes(library.read_bytes().replace(f"TensorFlow {minor}.".encode(), b"TensorFlow 2.19."))
    script = """
        try:
            import xlarun
        except ImportError as error:
            print(error)
    """
    message = run_python(script, PYTHONPATH=str(tmp_path))
    assert f"built for TensorFlow 2.19, but {tf.__version__} is installed" in message
    assert "pip install" in message
