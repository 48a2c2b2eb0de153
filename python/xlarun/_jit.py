"""`jit`: a `tf.function` whose every trace is one op pair."""

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, forwardprop_util, lift_to_graph
from tensorflow.python.eager.polymorphic_function import (
    concrete_function,
    eager_function_run,
    function_type_utils,
    polymorphic_function,
    tracing_compilation,
)
from tensorflow.python.framework import ops as graph_ops
from tensorflow.python.ops import control_flow_util, gradients_util, resource_variable_ops
from tensorflow.python.util import tf_decorator

from xlarun import _native
from xlarun._executable import Compiled, Executable, Trace
from xlarun._retraces import Retraces
from xlarun._staging import Settings, stage
from xlarun._taping import Taped


class CacheInfo(NamedTuple):
    """Counts for the executables of one function."""

    hits: int
    misses: int
    entries: int
    bytes: int


def _is_plain_eager(eager: context.Context) -> bool:
    """Whether a call would go straight to the default device, with nothing but tapes watching it."""
    state = eager._thread_local_data
    if (
        not state.is_eager
        or state.device_name
        or state.op_callbacks
        or eager_function_run.RUN_FUNCTIONS_EAGERLY
    ):
        return False
    graph = graph_ops._default_graph_stack._global_default_graph
    return not (graph and graph._thread_local.__dict__.get("_distribution_strategy_stack"))


def _input_order(concrete: Any) -> list[int]:
    """Which of a trace's inputs its pair takes."""
    positions = {id(tensor): index for index, tensor in enumerate(concrete.graph.inputs)}
    return [positions[id(argument)] for argument in concrete.graph.xlarun_staged.arguments]


def _call_pair(concrete: Any, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Has TensorFlow run a trace eagerly, and returns its flat outputs."""
    return list(concrete._inference_function.call_flat(*tensors, *concrete.captured_inputs) or [])


def _has_seeded_ops(function: Any) -> bool:
    """Whether a random op has a stream, which belongs to its kernel and must be the same on every path."""
    pending, seen = [function], set()
    while pending:
        if (function := pending.pop()).name not in seen:
            seen.add(function.name)
            pending += getattr(function, "children", ())  # A `Defun` lists its callees with its caller's.
            for node in function.cached_definition.node_def:
                if "seed2" in node.attr and (node.attr["seed"].i or node.attr["seed2"].i):
                    return True
    return False


def _with_tensors(concrete: Any, bound: inspect.BoundArguments) -> tuple[Any, list[tf.Tensor]]:
    function_type = concrete.function_type
    return concrete, function_type.unpack_inputs(function_type.bind(*bound.args, **bound.kwargs))


class Function(polymorphic_function.Function):
    """What `jit` returns. It is a `tf.function`, and can be used and saved wherever one can."""

    # AutoGraph leaves an object with this attribute as it is.
    autograph_info__ = None

    def __init__(self, *args: Any, settings: Settings | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings = settings or Settings()
        self._retraces = Retraces(self._name)
        self._shortcuts: _native.Shortcuts | None = None
        self._sites: dict[bytes, _native.Site | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_shortcuts": None, "_sites": {}}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        method = super().__get__(instance, owner)
        if isinstance(method, Function):
            method._settings = self._settings
        return method

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the function, tracing and compiling it first if these arguments need that."""
        eager = context._context or context.context()
        if not _is_plain_eager(eager):
            if (
                not eager.executing_eagerly()
                and not self._run_functions_eagerly
                and control_flow_util.GraphOrParentsInXlaContext(graph_ops.get_default_graph())
            ):
                return self._call_inline(args, kwargs)
            return super().__call__(*args, **kwargs)
        if _native.is_recording():
            return self._call_on_tape(eager, args, kwargs)
        if (
            self._shortcuts is not None
            and (result := self._shortcuts.call(args, kwargs)) is not NotImplemented
        ):
            return result
        return self._call_directly(eager, args, kwargs)

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """Compiles the function whole for these arguments, without running it.

        A `tf.TensorSpec` or a `Buffer` can stand for a tensor. Raises as `fallback=False` does if an op
        cannot be compiled. With an input signature, the arguments may be left out.
        """

        def trace(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
            concrete, tensors = self._trace(args, kwargs)
            return Trace(concrete, tensors, _input_order(concrete))

        with tf.init_scope():
            return Compiled(trace, (args, kwargs), self.input_signature, self._settings)

    def cache_info(self) -> CacheInfo:
        """Returns the lookups of this function's executables, and how many are cached and their size."""
        context.ensure_initialized()
        names = []
        for concrete in self._function_cache.values():
            function = concrete.graph.xlarun_staged.function
            gradients = getattr(function.graph, "xlarun_gradients", None)
            derived = tf.nest.flatten(list(gradients._cached_function_pairs.values())) if gradients else []
            names += [each.name.decode() for each in (function, *derived)]
        return CacheInfo(*_native.cache_info(context.context()._handle, names))

    def _generate_tracing_options(self, fn: Callable[..., Any], scope_type: Any) -> Any:
        options = super()._generate_tracing_options(fn, scope_type)
        body, name, settings, retraces = options.python_function, self._name, self._settings, self._retraces
        signature = self._function_type

        def staged(*args: Any, **kwargs: Any) -> Any:
            graph = graph_ops.get_default_graph()
            graph.xlarun_staged = stage(name, lambda: body(*args, **kwargs), settings)
            retraces.note(signature.bind(*args, **kwargs), graph.xlarun_staged.function)
            return graph.xlarun_staged.result

        return dataclasses.replace(options, python_function=staged)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[tf.Tensor]]:
        """The trace for a call, and the tensors that the call passes to it."""
        bound = function_type_utils.canonicalize_function_inputs(
            args, kwargs, self._function_type, self._default_values
        )
        with self._lock:
            if self._variable_creation_config is None:
                initializers: list[Any] = []
                self._initialize(bound.args, bound.kwargs, add_initializers_to=initializers)
                try:
                    self._initialize_uninitialized_variables(initializers)
                except lift_to_graph.UnliftableError:
                    # They depend on the arguments. The first trace initialises them as it runs.
                    return _with_tensors(self._concrete_variable_creation_fn, bound)
            had_variables = bool(self._created_variables)
            config = self._no_variable_creation_config if had_variables else self._variable_creation_config
            concrete = tracing_compilation.trace_function(bound.args, bound.kwargs, config)
        if self._created_variables and not had_variables:
            raise ValueError(
                "Creating variables on a non-first call to a function decorated with tf.function."
            )
        return _with_tensors(concrete, bound)

    def _call_inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Adds a plain call of the traced code to a function that will itself be compiled."""
        concrete, tensors = self._trace(args, kwargs)
        inputs, graph = [*tensors, *concrete.captured_inputs], concrete.graph
        if not hasattr(graph, "xlarun_inline"):
            graph.xlarun_inline = concrete_function.ConcreteFunction(graph.xlarun_staged.function)
        outputs = graph.xlarun_inline._call_flat([inputs[index] for index in _input_order(concrete)], [])
        return concrete.function_type.pack_output(
            [output for output in tf.nest.flatten(outputs, expand_composites=True) if output is not None]
        )

    def _call_on_tape(self, eager: context.Context, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Leaves higher orders and forward mode to TensorFlow, which differentiates the pair."""
        concrete, tensors = self._trace(args, kwargs)
        graph, captured = concrete.graph, concrete.captured_inputs
        for variable in graph.variables:
            resource_variable_ops.variable_accessed(variable)
        inputs = [*tensors, *captured]
        order = gradients_util.PossibleTapeGradientTypes(inputs)
        if (
            order == gradients_util.POSSIBLE_GRADIENT_TYPES_FIRST_ORDER
            and not forwardprop_util.pack_tangents(inputs).tangents
            and self._site(eager, concrete)
        ):
            if not hasattr(graph, "xlarun_taped"):
                graph.xlarun_taped = Taped(graph.xlarun_staged.function, self._settings)
            if (
                outputs := graph.xlarun_taped.call([inputs[at] for at in _input_order(concrete)])
            ) is not None:
                return concrete.function_type.pack_output(outputs)
        return concrete._call_flat(tensors, captured)

    def _call_directly(self, eager: context.Context, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a call, without dispatching an op if it can, and teaches the extension to repeat it."""
        concrete, tensors = self._trace(args, kwargs)
        # TensorFlow drops a trace when a variable that was passed to it goes.
        site, through_pair = (
            self._site(eager, concrete),
            functools.partial(_call_pair, weakref.proxy(concrete)),
        )
        if site is None or (outputs := site.call(tensors)) is None:
            outputs = through_pair(tensors)
        pack = concrete.function_type.pack_output
        result = pack(outputs)
        if any(type(leaf) is np.ndarray for leaf in tf.nest.flatten((args, kwargs))):
            # The extension finds the call's tensors among its arguments, which must therefore hold them.
            args, kwargs = tf.nest.map_structure(
                lambda leaf: tf.constant(leaf) if type(leaf) is np.ndarray else leaf, (args, kwargs)
            )
            try:
                tensors = self._trace(args, kwargs)[1]
            except (TypeError, ValueError):  # The input signature gave an array another type.
                return result
        if self._shortcuts is None:
            self._shortcuts = _native.Shortcuts(
                eager._handle, np.ndarray, resource_variable_ops.ResourceVariable
            )
        if concrete is not self._concrete_variable_creation_fn or not self._created_variables:
            self._shortcuts.learn(args, kwargs, site, through_pair, tensors, outputs, result, pack)
        return result

    def _site(self, eager: context.Context, concrete: Any) -> _native.Site | None:
        """`None` for a trace that needs TensorFlow for its captures, its outputs or its random streams."""
        if concrete.name not in self._sites:
            graph, site = concrete.graph, None
            has_handles = any(output.dtype in (tf.resource, tf.variant) for output in graph.outputs)
            has_hidden_inputs = graph.deferred_external_captures or graph.function_captures.control
            if not (has_handles or has_hidden_inputs or _has_seeded_ops(graph.xlarun_staged.function)):
                name = graph.xlarun_staged.function.name.decode()
                site = _native.Site(
                    eager._handle, name, self._settings, _input_order(concrete), concrete.captured_inputs
                )
            self._sites.setdefault(concrete.name, site)
        return self._sites[concrete.name]


@overload
def jit(
    fn: Callable[..., Any],
    mode: str = ...,
    platform: str = ...,
    fallback: bool = ...,
    input_signature: Sequence[Any] | None = ...,
    options: Any = ...,
) -> Function: ...


@overload
def jit(
    *,
    mode: str = ...,
    platform: str = ...,
    fallback: bool = ...,
    input_signature: Sequence[Any] | None = ...,
    options: Any = ...,
) -> Callable[[Callable[..., Any]], Function]: ...


def jit(
    fn: Callable[..., Any] | None = None,
    mode: str = "strict",
    platform: str = "cpu",
    fallback: bool = True,
    input_signature: Sequence[Any] | None = None,
    options: Any = None,
) -> Any:
    """Compiles a function or a method. Use it as you would `tf.function`, whose rules of tracing it has.

    Args:
        fn: What to compile. If it is left out, the result is a decorator.
        mode: When to compile a new signature: `strict` now, `lazy` once it has proved hot, `async` in the
            background. Until then TensorFlow's executor runs it.
        platform: What compiles and runs it.
        fallback: Whether ops that cannot be compiled are left to TensorFlow. If not, a call raises
            `tf.errors.InvalidArgumentError`, naming each such op and its source line.
        input_signature: As for `tf.function`.
        options: Compile options for the platform: anything with a `to_proto()`.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The mode or the platform is unknown.
    """
    if options is not None and not hasattr(options, "to_proto"):
        raise TypeError(f"options must be xlarun.CompileOptions, not {options!r}")
    serialised = b"" if options is None else options.to_proto()
    settings = Settings(mode, platform, fallback, serialised).checked()
    if fn is None:
        return functools.partial(
            jit,
            mode=mode,
            platform=platform,
            fallback=fallback,
            input_signature=input_signature,
            options=options,
        )
    function = Function(
        fn, getattr(fn, "__name__", "function"), input_signature=input_signature, settings=settings
    )
    return tf_decorator.make_decorator(target=fn, decorator_name="xlarun.jit", decorator_func=function)
