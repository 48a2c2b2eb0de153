"""Says why a `jit` function is traced again, and so compiled again."""

import inspect
import sys
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.util import nest

_MANY_TRACES = 16
_LONGEST_TEXT = 60

_changes: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def change_before(function: str) -> str | None:
    """Returns how the arguments of the named trace differ from those of the trace before it."""
    return getattr(_changes.get(function), "xlarun_change", None)


class Retraces:
    """The history of one function's traces."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._latest: dict[str, str] | None = None
        self._count = 1

    def note(self, arguments: inspect.BoundArguments, traced: Any) -> None:
        """Notes that these placeholders gave the function `traced`."""
        before, self._latest = self._latest, _describe(arguments)
        if before is None or not (change := _difference(before, self._latest)):
            return
        traced.graph.xlarun_change = change
        _changes[traced.name.decode()] = traced.graph
        self._count += 1
        if self._count == _MANY_TRACES:
            print(
                f"xlarun: {self._name} has been traced {_MANY_TRACES} times, this time because {change}. "
                "Pass changing values as tensors, and pad the inputs to fewer shapes.",
                file=sys.stderr,
            )


def _describe(arguments: inspect.BoundArguments) -> dict[str, str]:
    """Each leaf of the arguments, by the expression that reaches it."""
    described = {}
    for name, value in arguments.arguments.items():
        for path, leaf in nest.flatten_with_tuple_paths(value):
            described[name + "".join(f"[{step!r}]" for step in path)] = _text(leaf)
    return described


def _text(leaf: Any) -> str:
    if isinstance(leaf, tf.Variable):
        return f"the variable {leaf.name}"
    if isinstance(leaf, tf.Tensor):
        return f"{leaf.dtype.name}{leaf.shape.as_list() if leaf.shape.rank is not None else '[...]'}"
    if leaf is None or isinstance(leaf, (int, float, str, bytes)):
        return f"the Python value {leaf!r:.{_LONGEST_TEXT}}"
    if tf.is_tensor(leaf):
        return str(tf.type_spec_from_value(leaf))
    return f"the {type(leaf).__name__} at {id(leaf):#x}"


def _difference(before: dict[str, str], now: dict[str, str]) -> str | None:
    for name in {**now, **before}:
        if (new := now.get(name, "absent")) != (old := before.get(name, "absent")):
            return f"argument {name} is {new}, not {old}"
    return None
