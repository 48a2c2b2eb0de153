"""Compiled functions in SavedModels."""

import shutil

import keras
import pytest
import tensorflow as tf

import xlarun
from support import Counted, assert_same, noise, run_python
from xlarun.convert import convert

ROWS = [tf.TensorSpec([None, 3], name="x")]


class Model(tf.Module):
    """A linear model."""

    def __init__(self, wrap):
        self.weights = tf.Variable(tf.ones([3, 1]))
        self.predict = wrap(lambda x: {"y": x @ self.weights}, input_signature=ROWS)


def test_a_saved_model_serves_and_trains_in_a_new_process(tmp_path):
    model = Model(xlarun.jit)
    model.predict(noise(2, 3))
    tf.saved_model.save(model, str(tmp_path), model.predict.get_concrete_function())
    script = """
        import sys, tensorflow as tf, xlarun
        model = tf.saved_model.load(sys.argv[1])
        print([model.signatures["serving_default"](x=tf.ones([rows, 3]))["y"].shape[0] for rows in (1, 5)])
        with tf.GradientTape() as tape:
            y = model.predict(tf.ones([2, 3]))["y"]
        gradient = tape.gradient(y, model.weights).numpy().ravel().tolist()
        print(gradient, xlarun.stats().runs, xlarun.stats().fallbacks)
    """
    assert run_python(script, tmp_path) == "[1, 5]\n[2.0, 2.0, 2.0] 4 0\n"


def test_without_the_library_the_error_says_what_to_load(tmp_path):
    model = Model(xlarun.jit)
    tf.saved_model.save(model, str(tmp_path), model.predict)
    script = """
        import sys, tensorflow as tf
        for load in tf.saved_model.load, lambda path: tf.compat.v1.saved_model.load(session, ["serve"], path):
            try:
                with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                    load(sys.argv[1])
                    session.run("StatefulPartitionedCall:0", {"serving_default_x:0": [[1, 2, 3]]})
            except Exception as error:
                print(error)
    """
    assert run_python(script, tmp_path).count("XlaCompile_needs_import_xlarun_or_libxlarun_so") == 2


def test_methods_are_saved(tmp_path):
    class Counter(tf.Module):
        def __init__(self):
            self.count = tf.Variable(0)

        @xlarun.jit(input_signature=[tf.TensorSpec([], tf.int32)])
        def add(self, step):
            return self.count.assign_add(step)

    counter = Counter()
    counter.add(5)
    tf.saved_model.save(counter, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    with Counted() as counted:
        assert int(loaded.add(2)) == 7
    assert counted.runs == 1


def test_the_converter_leaves_the_original_alone(tmp_path):
    old, new, model = tmp_path / "old", tmp_path / "new", Model(tf.function)
    tf.saved_model.save(model, str(old), {"predict": model.predict})
    before = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    convert(old, new)
    loaded = tf.saved_model.load(str(new))
    with Counted() as counted:
        assert_same(loaded.signatures["predict"](x=noise(4, 3)), model.predict(noise(4, 3)))
    assert (counted.runs, counted.fallbacks) == (1, 0)
    with pytest.raises(FileExistsError):
        convert(new, old)
    assert before == {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}


def test_the_converter_is_a_command_that_keeps_assets_and_tables(tmp_path):
    words, old, new = tmp_path / "words.txt", tmp_path / "old", tmp_path / "new"
    words.write_text("zero\none\ntwo\n")
    model, column = tf.Module(), tf.lookup.TextFileIndex
    source = tf.lookup.TextFileInitializer(
        str(words), tf.string, column.WHOLE_LINE, tf.int64, column.LINE_NUMBER
    )
    model.table, model.rows = tf.lookup.StaticHashTable(source, 0), tf.Variable([1.0, 2.0, 4.0])
    embed = tf.function(lambda text: {"y": tf.gather(model.rows, model.table[text]) * 2})
    tf.saved_model.save(model, str(old), embed.get_concrete_function(tf.TensorSpec([None], tf.string)))
    (old / "assets.extra").mkdir()
    (old / "assets.extra/requests").write_text("for a server")
    run_python("import runpy; runpy.run_module('xlarun.convert', run_name='__main__')", old, new)
    shutil.rmtree(old)
    words.unlink()
    loaded = tf.saved_model.load(str(new))
    with Counted() as counted:
        result = loaded.signatures["serving_default"](text=tf.constant(["two", "one"]))
    assert (result["y"].numpy().tolist(), counted.runs) == ([8.0, 4.0], 1)
    assert (new / "assets.extra/requests").read_text() == "for a server"


def test_the_converter_takes_a_keras_export(tmp_path):
    model = keras.Sequential(
        [keras.Input([3], name="x"), keras.layers.Dense(4, "relu"), keras.layers.Dense(2)]
    )
    model.export(tmp_path / "old", verbose=False)
    convert(tmp_path / "old", tmp_path / "new")
    old, new = (tf.saved_model.load(str(tmp_path / name)) for name in ("old", "new"))
    for name, signature in old.signatures.items():
        assert new.signatures[name].structured_input_signature == signature.structured_input_signature
        with Counted() as counted:
            assert_same(new.signatures[name](x=noise(5, 3)), signature(x=noise(5, 3)))
        assert (counted.runs, counted.fallbacks) == (1, 0)


def export_with_tensorflow_1(folder, use_resource):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        y = x * v1.get_variable("scale", initializer=[1.0, 2.0, 3.0], use_resource=use_resource)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), {"rows": x}, {"scaled": y})


def test_the_converter_refuses_reference_variables(tmp_path):
    export_with_tensorflow_1(tmp_path / "old", use_resource=False)
    with pytest.raises(ValueError, match="reference variables"):
        convert(tmp_path / "old", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_the_converter_takes_a_model_of_tensorflow_1(tmp_path):
    export_with_tensorflow_1(tmp_path / "old", use_resource=True)
    convert(tmp_path / "old", tmp_path / "new")
    loaded = tf.saved_model.load(str(tmp_path / "new"))
    with Counted() as counted:
        result = loaded.signatures["serving_default"](rows=noise(2, 3))
    assert_same(result, {"scaled": noise(2, 3) * [1.0, 2.0, 3.0]})
    assert (counted.runs, counted.fallbacks) == (1, 0)


def test_the_converter_keeps_what_a_server_reads(tmp_path):
    v1, tags = tf.compat.v1, ["serve", "tuned"]
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None])
        inputs, outputs = ({key: v1.saved_model.build_tensor_info(y)} for key, y in [("In/X", x), ("Y", -x)])
        signature = v1.saved_model.build_signature_def(
            inputs, outputs, "regress", {"In/X": tf.constant([1.0])}
        )
        builder = v1.saved_model.Builder(str(tmp_path / "old"))
        builder.add_meta_graph_and_variables(session, tags, {"negate": signature})
        builder.save()
    convert(tmp_path / "old", tmp_path / "new")
    with tf.Graph().as_default(), v1.Session() as session, Counted() as counted:
        new = v1.saved_model.load(session, tags, str(tmp_path / "new")).signature_def["negate"]
        assert session.run(new.outputs["Y"].name, {new.inputs["In/X"].name: [2.0]}) == [-2.0]
    assert (new.method_name, list(new.defaults), counted.runs) == ("regress", ["In/X"], 1)


@pytest.mark.parametrize("keys", [("a", "b"), ("input:0", "my input"), ("X", "x")])
def test_the_converter_keeps_any_key_and_a_sparse_input(tmp_path, keys):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        dense, sparse = v1.placeholder(tf.float32, [2, 1]), v1.sparse_placeholder(tf.float32, [None, 2])
        inputs, y = (
            dict(zip(keys, [dense, sparse], strict=True)),
            tf.sparse.sparse_dense_matmul(sparse, dense),
        )
        v1.saved_model.simple_save(session, str(tmp_path / "old"), inputs, {"y:0": y})
    convert(tmp_path / "old", tmp_path / "new")
    with tf.Graph().as_default(), v1.Session() as session, Counted() as counted:
        new = v1.saved_model.load(session, ["serve"], str(tmp_path / "new")).signature_def["serving_default"]
        dense, sparse = (v1.saved_model.get_tensor_from_tensor_info(new.inputs[key]) for key in keys)
        feeds = {dense: [[2.0], [3.0]], sparse: v1.SparseTensorValue([[0, 1]], [5.0], [1, 2])}
        assert session.run(new.outputs["y:0"].name, feeds) == [[15.0]]
    assert (set(new.inputs), counted.runs) == (set(keys), 1)


def test_the_converter_writes_nothing_in_the_original(tmp_path):
    model = Model(tf.function)
    tf.saved_model.save(model, str(tmp_path), model.predict)
    with pytest.raises(ValueError, match="is inside"):
        convert(tmp_path, tmp_path / "assets" / "new")
