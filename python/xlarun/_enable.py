"""Runs on xlarun the functions that other people's code compiles, or does not."""

from tensorflow.python.eager import context

from xlarun import _native
from xlarun._adoption import Adopter
from xlarun._staging import Settings, require_type

_State = tuple[Settings, bool] | None
_state: _State = None
_adopter: Adopter | None = None

# From here on TensorFlow makes kernels that can be switched. Any that it has already must be made again.
_native.intercept(None)
_has_older_kernels = context.context()._initialized and bool(context.context().list_function_names())


class Enabled:
    """What `enable` returns. As a context manager, it restores on exit what was in force before."""

    def __init__(self, before: _State) -> None:
        self._before = before

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self._before)


def enable(all_functions: bool = False, mode: str = "strict", fallback: bool = True) -> Enabled:
    """Runs on xlarun every `jit_compile=True` and `tf.xla.experimental.compile` of the process.

    It applies to functions that have already run, and to graphs that a `Session` holds.

    Args:
        all_functions: Also take every other `tf.function` that is called eagerly, once it is hot, and keep
            it only while that proves faster.
        mode: As for `jit`.
        fallback: As for `jit`. The other functions always fall back.
    """
    require_type("all_functions", all_functions, bool)
    before = _state
    _switch((Settings(mode=mode, fallback=fallback).checked(), all_functions))
    return Enabled(before)


def disable() -> None:
    """Gives back to XLA and to TensorFlow the functions that `enable` took."""
    _switch(None)


def _switch(state: _State) -> None:
    global _state, _adopter, _has_older_kernels
    _state, eager = state, context.context()
    _native.intercept(state[0] if state else None)
    if state and _has_older_kernels:
        _has_older_kernels = False
        eager.clear_kernel_cache()
    adopts = bool(state and state[1])
    if adopts and _adopter is None:
        _adopter = Adopter(eager)
        _adopter.install()
    elif _adopter is not None and not adopts:
        _adopter.uninstall()
        _adopter = None
