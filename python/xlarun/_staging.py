"""Traces Python code into a function, and puts that under the op pair, with its gradient."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2
from tensorflow.python.eager import backprop_util
from tensorflow.python.eager.polymorphic_function import atomic_function, concrete_function
from tensorflow.python.eager.polymorphic_function.polymorphic_function import OptionalXlaContext
from tensorflow.python.framework import auto_control_deps_utils, func_graph
from tensorflow.python.framework import ops as graph_ops
from tensorflow.python.ops import default_gradient, handle_data_util
from tensorflow.python.ops.parallel_for import pfor

from xlarun import _generated_ops, _native, ops

# Where `tf.function` keeps the name that an argument has in Python. Messages use it.
_ARGUMENT_NAME = "_user_specified_name"


def require_type(name: str, value: object, kind: type) -> None:
    """Raises `TypeError` for an argument of another type. A number may stand for a truth value."""
    if not isinstance(value, (int, np.bool_) if kind is bool else kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}")


class Settings(NamedTuple):
    """The attributes of `XlaCompile`, in the order that `ops.xla_compile` takes them."""

    mode: str = "strict"
    platform: str = "cpu"
    fallback: bool = True
    options: bytes = b""

    def checked(self) -> "Settings":
        """Returns the settings, or raises `ValueError` for an unknown mode or platform."""
        for name, kind in ("mode", str), ("platform", str), ("fallback", bool):
            require_type(name, getattr(self, name), kind)
        settings = self._replace(fallback=bool(self.fallback))
        _native.check_settings(settings)
        return settings


class Staged(NamedTuple):
    """A traced function under the pair."""

    function: atomic_function.AtomicFunction
    arguments: list[tf.Tensor]
    run: tf.Operation
    result: Any
    """The outputs of `run`, in the structure that the Python code returned."""


def stage(name: str, body: Callable[[], Any], settings: Settings) -> Staged:
    """Traces `body` in an XLA context, and adds to the default graph the pair that runs it."""

    def in_xla_context() -> Any:
        with OptionalXlaContext(True):
            return body()

    graph = func_graph.func_graph_from_py_func(name, in_xla_context, (), {})
    deferred = [closure() for closure in graph.deferred_external_captures]
    arguments = tf.nest.flatten([*graph.external_captures, *deferred], expand_composites=True)
    for argument, parameter in zip(arguments, graph.inputs, strict=True):
        if isinstance(argument, graph_ops.EagerTensor) and argument.dtype != tf.resource:
            parameter.op._set_attr("_xlarun_constant", attr_value_pb2.AttrValue(b=True))
        elif tf.is_symbolic_tensor(argument) and (named := argument.op.node_def.attr.get(_ARGUMENT_NAME)):
            parameter.op._set_attr(_ARGUMENT_NAME, named)
    # Grappler leaves a function with this attribute, and those that it calls, as they are.
    attributes = {"_tf_data_function": True}
    function = atomic_function.from_func_graph(f"__xlarun_{graph.name}_{graph_ops.uid()}", graph, attributes)
    # A process without the op library reports the first op that it does not know, by name alone.
    with tf.control_dependencies(None):
        _generated_ops.xla_compile_needs_import_xlarun_or_libxlarun_so()
    run = _add_pair(function, arguments, settings)
    outputs = iter(run.outputs)
    flat = [None if leaf is None else next(outputs) for leaf in func_graph.flatten(graph.structured_outputs)]
    return Staged(
        function, list(run.inputs)[:-1], run, func_graph.pack_sequence_as(graph.structured_outputs, flat)
    )


def _add_pair(
    function: atomic_function.AtomicFunction, arguments: Sequence[tf.Tensor], settings: Settings
) -> tf.Operation:
    tf.compat.v1.get_default_graph()._add_function_recursive(function)
    outputs = outputs_of(function)
    with tf.control_dependencies(function.call_options.control_captures):
        key, _ = ops.xla_compile(arguments, function.name.decode(), *settings)
    results = ops.xla_run(arguments, key, [output.dtype for output in outputs])
    run = results if isinstance(results, tf.Operation) else results[0].op
    read_only = auto_control_deps_utils.get_read_only_resource_input_indices_graph(function.graph)
    ops.mark_read_only(run, [*read_only, len(arguments)])
    graph_ops.set_int_list_attr(
        run, "_collective_manager_ids", function.call_options.collective_manager_ids_used
    )
    _describe_outputs(run, outputs)
    return run


def outputs_of(function: atomic_function.AtomicFunction) -> list[tf.Tensor]:
    """Taking a gradient adds outputs to a graph, which the functions made from it earlier lack."""
    return list(function.graph.outputs[: len(function.cached_definition.signature.output_arg)])


def _describe_outputs(run: tf.Operation, outputs: Sequence[tf.Tensor]) -> None:
    for result, output in zip(run.outputs, outputs, strict=True):
        result.set_shape(output.shape)
        handle_data_util.copy_handle_data(output, result)


def _find_pair(op: Any) -> tuple[tf.Operation, tf.Operation, atomic_function.AtomicFunction]:
    """A tape passes a stand-in for the op, so it is found through its tensors."""
    key = op.inputs[-1]
    while tf.is_symbolic_tensor(key) and key.op.type == "Identity":
        key = key.op.inputs[0]
    if not tf.is_symbolic_tensor(key) or key.op.type != "XlaCompile":
        raise LookupError("XlaRun has a gradient only in the graph that makes its key. Use xlarun.jit.")
    graph, name = key.graph, key.op.get_attr("function").name
    while graph._get_function(name) is None:
        graph = graph.outer_graph
    return key.op, op.outputs[0].op, graph._get_function(name)


def _settings_of(compile_op: tf.Operation) -> Settings:
    mode, platform, fallback, options = (compile_op.get_attr(name) for name in Settings._fields)
    return Settings(mode.decode(), platform.decode(), fallback, options)


def gradient_functions(function: atomic_function.AtomicFunction, output_count: int) -> tuple[Any, Any]:
    """Returns the function with what its gradient needs as more outputs, and the concrete gradient."""
    graph = function.graph
    if not hasattr(graph, "xlarun_gradients"):
        graph.xlarun_gradients = concrete_function._DelayedRewriteGradientFunctions(function, None)
    with graph.as_default(), OptionalXlaContext(True):
        forward, backward = graph.xlarun_gradients.forward_backward(output_count)
    return forward, backward


def backward_arguments(
    backward: Any, outputs: Sequence[tf.Tensor], results: Sequence[tf.Tensor], gradients: Sequence[Any]
) -> list[tf.Tensor]:
    """Returns what `backward` takes after a forward pass, whose symbolic `outputs` came to be `results`."""
    arguments = [
        default_gradient.zeros_like(result) if gradient is None else tf.convert_to_tensor(gradient)
        for gradient, result, output in zip(gradients, results, outputs, strict=False)
        if backprop_util.IsTrainable(output)
    ]
    computed = {id(output): result for output, result in zip(outputs, results, strict=False)}
    return arguments + [computed.get(id(capture), capture) for capture in backward.captured_inputs]


@tf.RegisterGradient("XlaRun")
def _gradient(op: Any, *gradients: Any) -> list[Any]:
    """Has the pair also return what the backward function needs, and puts that under a pair of its own."""
    compile_op, run, function = _find_pair(op)
    forward, backward = gradient_functions(function, len(gradients))
    if not backward.outputs:
        return [None] * len(op.inputs)

    outputs = outputs_of(forward)
    if added := outputs[len(run.outputs) :]:
        run.graph._add_function_recursive(forward)
        compile_op._set_func_attr("function", forward.name)
        run._set_type_list_attr("Tresults", [output.dtype.as_datatype_enum for output in outputs])
        run._add_outputs(
            [output.dtype.as_datatype_enum for output in added], [output.shape for output in added]
        )
        _describe_outputs(run, outputs)
    arguments = backward_arguments(backward, outputs, run.outputs, gradients)
    backward_run = _add_pair(backward._inference_function, arguments, _settings_of(compile_op))
    return [*backward.function_type.pack_output(backward_run.outputs), None]


tf.no_gradient("XlaCompile")


@pfor.RegisterPFor("XlaCompile_needs_import_xlarun_or_libxlarun_so")
def _vectorize_signpost(_: Any) -> tf.Operation:
    return tf.no_op()


@pfor.RegisterPFor("XlaCompile")
def _vectorize_compile(_: Any) -> list[Any]:
    """The vectorised `XlaRun` needs no key, so these only hold its place."""
    key = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])
    return [pfor.wrap(key, False), pfor.wrap(tf.constant(False), False)]


@pfor.RegisterPFor("XlaRun")
def _vectorize_run(call: Any) -> Any:
    """For `tf.vectorized_map` and Jacobians: vectorises the function, and puts that under a pair."""
    (compile_op, _, function), outer = _find_pair(call.op), call.pfor
    inner = pfor.PFor(
        loop_var=outer.loop_var,
        loop_len=outer.loop_len_vector[0],
        pfor_ops=function.graph.get_operations(),
        fallback_to_while_loop=outer.fallback_to_while_loop,
        all_indices=outer.all_indices,
        all_indices_partitioned=outer.all_indices_partitioned,
        pfor_config=outer.pfor_config,
    )
    if b"__backward_" in function.name:
        # It has a gradient for every input and variable, for each row of the batch. A Jacobian needs
        # few of them, and only outside a pair can TensorFlow prune the rest.
        return pfor._convert_function_call(function, inner, call.inputs[:-1])
    wrapped = []

    def vectorized() -> list[tf.Tensor]:
        wrapped.extend(pfor._convert_function_call(function, inner, call.inputs[:-1]))
        return [output.t for output in wrapped]

    # TensorFlow chooses the ops that stand for the user's, so the user cannot be asked to avoid any.
    staged = stage("vectorized", vectorized, _settings_of(compile_op)._replace(fallback=True))
    return [output._replace(t=result) for output, result in zip(wrapped, staged.result, strict=True)]
