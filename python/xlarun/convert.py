"""Copies a SavedModel with its signatures under the op pair: `python -m xlarun.convert OLD NEW`."""

import argparse
import copy
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model import fingerprinting_utils, loader_impl

from xlarun._jit import jit


def convert(source: str | Path, destination: str | Path, mode: str = "strict") -> None:
    """Writes a copy of the SavedModel in `source` whose signatures run on xlarun.

    Raises:
        FileExistsError: `destination` exists.
        ValueError: The model has no signatures, several graphs or reference variables, or `destination` is
            inside it.
    """
    destination = Path(destination)
    if destination.exists():
        raise FileExistsError(f"{destination} exists")
    if destination.resolve().is_relative_to(Path(source).resolve()):
        raise ValueError(f"{destination} is inside {source}")
    original, *others = loader_impl.parse_saved_model(str(source)).meta_graphs
    if others:
        raise ValueError(f"{source} has several graphs. Export the one that is served on its own.")
    if any(node.op in ("Variable", "VariableV2") for node in original.graph_def.node):
        raise ValueError(
            f"{source} has TensorFlow 1's reference variables, whose values a copy would lose. "
            "Export it after tf.compat.v1.enable_resource_variables()."
        )
    model = tf.saved_model.load(str(source))
    if not model.signatures:
        raise ValueError(f"{source} has no signatures")
    signatures = {
        name: _compiled(signature, original.signature_def[name], mode)
        for name, signature in model.signatures.items()
    }
    destination.parent.mkdir(parents=True, exist_ok=True)
    # A failure leaves no half-written model.
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        tf.saved_model.save(model, f"{scratch}/model", signatures)
        _describe_as(original, Path(scratch, "model"))
        if (extras := Path(source, "assets.extra")).is_dir():
            shutil.copytree(extras, f"{scratch}/model/assets.extra")
        os.rename(f"{scratch}/model", destination)


def _tensors(definition: Any) -> Iterator[tuple[str, Any, str]]:
    """For each tensor that is fed: its key once loaded, and the message and the field that name it."""
    for key, info in definition.inputs.items():
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                yield f"{key}_{part}", info.coo_sparse, f"{part}_tensor_name"
        elif info.HasField("composite_tensor"):
            for index, component in enumerate(info.composite_tensor.components):
                yield f"{key}_component_{index}", component, "name"
        else:
            yield key, info, "name"


def _saved_names(definition: Any) -> dict[str, str]:
    """The name to save each key under. TensorFlow 2 takes only those that can name ops, in any case."""
    keys = sorted(key for key, _, _ in _tensors(definition))
    usable = {key.lower() for key in keys if re.fullmatch(r"[A-Za-z0-9.][\w./-]*(?<!/)", key, re.ASCII)}
    return {key: key if len(usable) == len(keys) else f"input_{index}" for index, key in enumerate(keys)}


def _compiled(signature: Any, definition: Any, mode: str) -> Any:
    """An input is saved under the name of its spec, which for TensorFlow 1 is not its key."""
    specs, names = signature.structured_input_signature[1], _saved_names(definition)
    named = [tf.TensorSpec.from_spec(spec, names.get(key, spec.name)) for key, spec in specs.items()]
    call = tf.autograph.experimental.do_not_convert(
        lambda *inputs: signature(**dict(zip(specs, inputs, strict=True)))
    )
    return jit(call, mode=mode).get_concrete_function(*named)


def _describe_as(original: Any, folder: Path) -> None:
    """Restores what servers read of a graph and `tf.saved_model.save` does not keep."""
    saved = loader_impl.parse_saved_model(str(folder))
    [graph] = saved.meta_graphs
    graph.meta_info_def.tags[:] = original.meta_info_def.tags
    for name in set(graph.signature_def) & set(original.signature_def):
        new, restored = graph.signature_def[name], copy.deepcopy(original.signature_def[name])
        names = _saved_names(restored)
        for key, message, field in _tensors(restored):
            setattr(message, field, new.inputs[names[key]].name)
        restored.ClearField("outputs")
        restored.outputs.MergeFrom(new.outputs)
        new.CopyFrom(restored)
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
    fingerprinting_utils.write_fingerprint(str(folder))


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(prog="python -m xlarun.convert", description=__doc__)
    parser.add_argument("source")
    parser.add_argument("destination")
    parser.add_argument("--mode", choices=["strict", "lazy", "async"], default="strict")
    try:
        convert(**vars(parser.parse_args()))
    except (OSError, ValueError, tf.errors.OpError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
