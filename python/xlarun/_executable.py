"""Functions that are compiled ahead of time, for one signature."""

import abc
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework.ops import EagerTensor
from tensorflow.python.saved_model import nested_structure_coder

from xlarun import _arrays, _buffers, _native
from xlarun._buffers import Buffer
from xlarun._staging import Settings

_KINDS = "buifc"
"""NumPy's kinds of number. A weak value may become one that is at least as far along, or unsigned."""


class CompiledMemoryStats(NamedTuple):
    """The memory that an executable takes, and that one call of it does."""

    generated_code_size_in_bytes: int
    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    """The outputs that overwrite their arguments."""
    temp_size_in_bytes: int


class Trace(NamedTuple):
    """A concrete function, and how one call reaches the function under its pair."""

    concrete: Any
    passed: Sequence[tf.Tensor]
    order: Sequence[int]
    """For each argument of that function, its position among the passed tensors and then the captured."""


class _Form(NamedTuple):
    """How a call's arguments and result relate to the compiled function's."""

    arguments: Any
    """The nest `(args, kwargs)`, with a spec for each tensor and variable."""
    inputs: list[int]
    """For each argument of the function that a call passes, its position in that nest."""
    result: Any
    """A nest with a spec for each output, or a composite spec for several."""


def _invalid(message: str) -> Exception:
    error: Exception = tf.errors.InvalidArgumentError(None, None, message)
    return error


def _flatten(nest: Any) -> list[Any]:
    """Composite tensors and their specs are taken apart, but variables are not."""
    leaves = tf.nest.flatten(nest)
    return [
        part
        for leaf in leaves
        for part in ([leaf] if isinstance(leaf, tf.Variable) else tf.nest.flatten(leaf, True))
    ]


def _conform(value: Any, expected: Any, position: int) -> Any:
    """Returns a tensor, an array or a native buffer for a leaf, or raises if it was not compiled for."""
    if not isinstance(expected, tf.TensorSpec):
        if not (value is expected or (type(value) is type(expected) and value == expected)):
            raise _invalid(
                f"argument {position} is {value!r}, but the executable was compiled for {expected!r}"
            )
        return value
    if expected.dtype == tf.resource and isinstance(value, tf.Variable):
        return value.handle
    if isinstance(value, Buffer) and tf.as_dtype(value.dtype) == expected.dtype:
        _require_type(value, expected, position)
        return value._array("a call")
    if not isinstance(value, tf.Tensor):
        is_weak = _arrays.scalar_type(value) is not None or (isinstance(value, Buffer) and value.weak_type)
        value = _buffers.host_value(value)
        if is_weak and expected.dtype != tf.resource:
            wanted = _arrays.element_type(expected.dtype)
            kinds = [kind.replace("u", "i").replace("V", "f") for kind in (value.dtype.kind, wanted.kind)]
            value = (
                np.array(value.item(), wanted) if _KINDS.index(kinds[0]) <= _KINDS.index(kinds[1]) else value
            )
        value = value.astype(_arrays.element_type(value.dtype), copy=False)
    _require_type(value, expected, position)
    return value


def _require_type(value: Any, expected: tf.TensorSpec, position: int) -> None:
    dtype, shape = tf.as_dtype(value.dtype), list(value.shape)
    # The spec of a composite tensor leaves some dimensions open, which the compiled code then checks.
    if dtype != expected.dtype or not expected.shape.is_compatible_with(shape):
        raise _invalid(
            f"argument {position} is {dtype.name}{shape}, not {expected.dtype.name}{expected.shape.as_list()}"
        )


def _plain_types(arguments: Any) -> list[tuple[tf.DType, tuple[int, ...], Any]] | None:
    """For a signature of tensors by position, each one's dtype and shape, and its type as a buffer has it."""
    specs, keywords = arguments
    if keywords or not all(type(spec) is tf.TensorSpec and spec.dtype != tf.resource for spec in specs):
        return None
    names = [_arrays.IR_NAMES.get(np.dtype(spec.dtype.as_numpy_dtype)) for spec in specs]
    return [
        (spec.dtype, tuple(spec.shape), (name, list(spec.shape)))
        for spec, name in zip(specs, names, strict=True)
    ]


def _packer(result: Any) -> Callable[[list[tf.Tensor]], Any]:
    """Returns what puts the outputs in the nest `result`. `tf.nest` takes longer than a small call."""
    if type(result) is tf.TensorSpec:
        return operator.itemgetter(0)
    if type(result) in (list, tuple) and all(type(spec) is tf.TensorSpec for spec in result):
        return type(result)
    specs = _flatten(result)

    def pack(outputs: list[tf.Tensor]) -> Any:
        remaining = iter(outputs)
        flat = [None if spec is None else next(remaining) for spec in specs]
        return tf.nest.pack_sequence_as(result, flat, expand_composites=True)

    return pack


class Executable(abc.ABC):
    """A function compiled for one signature. `jit(fn).compile(*args)` makes one.

    Call it with arguments nested as those were. In the place of a tensor it takes anything that `device_put`
    does. It returns tensors, never compiles again, and is not recorded by gradient tapes.
    """

    def __init__(self, native: _native.Compiled | _native.Standalone, form: _Form, platform: str) -> None:
        self._native, self._form, self.platform = native, form, platform
        self._expected, self._plain = _flatten(form.arguments), _plain_types(form.arguments)
        self._pack = _packer(form.result)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs it. Raises `tf.errors.InvalidArgumentError` if the arguments are not of its signature."""
        leaves = None if kwargs else self._take_plain(args)
        if leaves is None:
            leaves = self._take(args, kwargs)
        return self._pack(self._run([leaves[position] for position in self._form.inputs]))

    def _take_plain(self, args: tuple[Any, ...]) -> list[Any] | None:
        """What `_take` returns, but sooner, if these are tensors and buffers of just the right types."""
        if self._plain is None or len(args) != len(self._plain):
            return None
        leaves = []
        for value, (dtype, shape, buffer_type) in zip(args, self._plain, strict=True):
            if type(value) is EagerTensor and value.dtype is dtype and value._shape_tuple() == shape:
                leaves.append(value)
            elif (
                type(value) is Buffer
                and (native := value._array("a call")).element_type_and_shape() == buffer_type
            ):
                leaves.append(native)
            else:
                return None
        return leaves

    def _take(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The leaves of a call's arguments, as `_conform` leaves them."""
        try:
            tf.nest.assert_same_structure(self._form.arguments, (args, kwargs), check_types=False)
        except (TypeError, ValueError) as error:
            raise _invalid(f"the executable takes arguments nested as {self._form.arguments}") from error
        if len(leaves := _flatten((args, kwargs))) != len(self._expected):
            raise _invalid(f"the executable takes the arguments {self._form.arguments}")
        pairs = zip(leaves, self._expected, strict=True)
        return [_conform(*pair, position) for position, pair in enumerate(pairs)]

    def hlo_text(self) -> str:
        """Returns the HLO that it computes, in XLA's text form."""
        return self._native.hlo_text()

    def memory_stats(self) -> CompiledMemoryStats:
        """Returns the sizes that its platform reports."""
        return CompiledMemoryStats(*self._native.memory_stats())

    @abc.abstractmethod
    def serialize(self) -> bytes:
        """Returns bytes that hold its HLO, and the present values of its variables and random streams.

        Raises:
            tf.errors.UnimplementedError: It prints, or takes a variable as an argument.
        """

    @staticmethod
    def deserialize(data: bytes) -> "Executable":
        """Compiles what `serialize` returned, on the platform of the same name.

        The result has variables of its own. Damaged bytes raise `tf.errors.InvalidArgumentError`.
        """
        return _Deserialised(_native.Standalone(_buffers.eager_context(), bytes(memoryview(data))))

    @abc.abstractmethod
    def _run(self, inputs: list[Any]) -> list[tf.Tensor]: ...


def _example(leaf: Any) -> Any:
    """What to trace with in the place of a leaf."""
    if isinstance(leaf, tf.TensorSpec):
        return tf.zeros(leaf.shape, leaf.dtype)
    if isinstance(leaf, Buffer | np.ndarray | np.generic):
        array = _buffers.host_value(leaf)
        return tf.constant(array.astype(_arrays.element_type(array.dtype), copy=False))
    # The same tensor passed twice is still two arguments.
    return tf.identity(leaf) if isinstance(leaf, tf.Tensor) else leaf


def _spec(leaf: Any) -> Any:
    if isinstance(leaf, tf.Variable):
        return tf.TensorSpec([], tf.resource)
    return (
        tf.type_spec_from_value(leaf)
        if isinstance(leaf, tf.Tensor | tf.__internal__.CompositeTensor)
        else leaf
    )


def _typed(spec: Any, value: Any) -> Any:
    """Gives a number, a list or an array the type that an input signature declares."""
    is_plain = isinstance(spec, tf.TensorSpec) and not isinstance(value, tf.TypeSpec | tf.Variable)
    return (
        tf.convert_to_tensor(value.numpy() if isinstance(value, Buffer) else value, spec.dtype)
        if is_plain
        else value
    )


class Compiled(Executable):
    """An executable that shares the variables of the function that it came from."""

    def __init__(
        self,
        trace: Callable[[tuple[Any, ...], dict[str, Any]], Trace],
        call: tuple[tuple[Any, ...], dict[str, Any]],
        declared: Sequence[Any] | None,
        settings: Settings,
    ) -> None:
        if declared and not call[1] and len(call[0]) in (0, len(declared)):
            specs = tuple(declared)
            call = tf.__internal__.nest.map_structure_up_to(specs, _typed, specs, call[0] or specs), {}
        examples = tf.nest.map_structure(_example, call)
        self._concrete, passed, order = trace(*examples)
        leaves = [leaf.handle if isinstance(leaf, tf.Variable) else leaf for leaf in _flatten(examples)]
        positions = {id(leaf): at for at, leaf in enumerate(leaves) if isinstance(leaf, tf.Tensor)}
        if len(positions) != sum(isinstance(leaf, tf.Tensor) for leaf in leaves) or positions.keys() - map(
            id, passed
        ):
            raise TypeError("to compile ahead of time, pass each variable once, in plain nests")
        # What the call does not hold is captured, or is a default.
        sources = [positions.get(id(passed[index])) if index < len(passed) else None for index in order]
        tensors = [*passed, *self._concrete.captured_inputs]
        arguments = [tensors[index] for index in order]
        self._bound = {index: arguments[index] for index, source in enumerate(sources) if source is None}
        inputs = [source for source in sources if source is not None]
        result = tf.nest.map_structure(_spec, self._concrete.structured_outputs)
        name = self._concrete.graph.xlarun_staged.function.name.decode()
        self._compiled = _native.Compiled(
            _buffers.eager_context(), name, settings._replace(mode="strict"), arguments
        )
        self._arguments = [self._bound.get(index) for index in range(len(arguments))]
        self._open = [index for index, source in enumerate(sources) if source is not None]
        self._seeder = context.context().__dict__.get("_rng")
        super().__init__(
            self._compiled, _Form(tf.nest.map_structure(_spec, examples), inputs, result), settings.platform
        )

    def serialize(self) -> bytes:
        """See `Executable.serialize`."""
        try:
            note = nested_structure_coder.encode_structure(tuple(self._form)).SerializeToString(
                deterministic=True
            )
        except nested_structure_coder.NotEncodableError as error:
            raise tf.errors.UnimplementedError(
                None, None, f"the executable cannot be serialised: {error}"
            ) from error
        return self._compiled.serialize(
            _buffers.eager_context(), [*self._bound], [*self._bound.values()], note
        )

    def _run(self, inputs: list[Any]) -> list[tf.Tensor]:
        # `tf.random.set_seed` replaces this.
        if (seeder := context.context().__dict__.get("_rng")) is not self._seeder:
            self._seeder = seeder
            self._compiled.restart_random_streams()
        arguments = self._arguments.copy()
        for index, value in zip(self._open, inputs, strict=True):
            is_ready = type(value) in (EagerTensor, _native.Buffer)
            arguments[index] = value if is_ready else tf.convert_to_tensor(value)
        return self._compiled.call(_buffers.eager_context(), arguments)


class _Deserialised(Executable):
    def __init__(self, standalone: _native.Standalone) -> None:
        form = nested_structure_coder.decode_proto(struct_pb2.StructuredValue.FromString(standalone.note()))
        super().__init__(standalone, _Form(*form), standalone.platform())
        self._standalone = standalone

    def serialize(self) -> bytes:
        return self._standalone.serialize()

    def _run(self, inputs: list[Any]) -> list[tf.Tensor]:
        dense = [x if type(x) is _native.Buffer else _arrays.dense(_arrays.as_array(x)) for x in inputs]
        return self._standalone.call(_buffers.eager_context(), dense)
