"""Copies a SavedModel with its signatures under the op pair: `python -m xlarun.convert OLD NEW`."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

from xlarun._jit import jit


def convert(source: str | Path, destination: str | Path, mode: str = "strict") -> None:
    """Writes a copy of the SavedModel in `source` whose signatures run on xlarun.

    Raises:
        FileExistsError: `destination` exists.
        ValueError: The model has no signatures or has reference variables, or `destination` is inside it.
    """
    destination = Path(destination)
    if destination.exists():
        raise FileExistsError(f"{destination} exists")
    if destination.resolve().is_relative_to(Path(source).resolve()):
        raise ValueError(f"{destination} is inside {source}")
    graphs = [graph.graph_def for graph in loader_impl.parse_saved_model(str(source)).meta_graphs]
    if any(node.op in ("Variable", "VariableV2") for graph in graphs for node in graph.node):
        raise ValueError(
            f"{source} has TensorFlow 1's reference variables, whose values a copy would lose. "
            "Export it after tf.compat.v1.enable_resource_variables()."
        )
    model = tf.saved_model.load(str(source))
    if not model.signatures:
        raise ValueError(f"{source} has no signatures")
    signatures = {name: _compiled(signature, mode) for name, signature in model.signatures.items()}
    destination.parent.mkdir(parents=True, exist_ok=True)
    # A failure leaves no half-written model.
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        tf.saved_model.save(model, f"{scratch}/model", signatures)
        if (extras := Path(source, "assets.extra")).is_dir():
            shutil.copytree(extras, f"{scratch}/model/assets.extra")
        os.rename(f"{scratch}/model", destination)


def _compiled(signature: Any, mode: str) -> Any:
    call = tf.autograph.experimental.do_not_convert(lambda **inputs: signature(**inputs))
    return jit(call, mode=mode).get_concrete_function(**signature.structured_input_signature[1])


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(prog="python -m xlarun.convert", description=__doc__)
    parser.add_argument("source")
    parser.add_argument("destination")
    parser.add_argument("--mode", choices=["strict", "lazy", "async"], default="strict")
    try:
        convert(**vars(parser.parse_args()))
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
