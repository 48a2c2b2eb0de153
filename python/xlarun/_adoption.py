"""Takes over the plain `tf.function`s that are hot, where that makes them faster."""

import time
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2, function_pb2
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.eager import cancellation, context, execute
from tensorflow.python.framework import config
from tensorflow.python.framework import ops as graph_ops
from tensorflow.python.ops import summary_ops_v2

from xlarun import _explain, _native
from xlarun._race import Budget, Race
from xlarun._staging import Settings

# How many sets of shapes that are not hot yet are remembered for one function.
_MAX_COLD_FORMS = 1024
_BUDGET = Budget()
# Grappler would rewrite the function under a pair, with fused ops that only TensorFlow has kernels for.
_WITHOUT_GRAPPLER = (
    "config_proto",
    config_pb2.ConfigProto(
        allow_soft_placement=True, graph_options={"rewrite_options": {"disable_meta_optimizer": True}}
    ).SerializeToString(),
)


class _Form(Race):
    """One set of shapes."""

    coverage: str | None = None
    """How much of the function is compiled for them, once that has been tried."""
    objection: str | None = None


class _Candidate:
    """One function of an eager context."""

    def __init__(self, eager: context.Context, name: bytes) -> None:
        self._eager, self._name = eager, name
        self.forms: dict[int, _Form] = {}
        self.objection: str | None = None
        self._form_limit = _MAX_COLD_FORMS
        self.compile_seconds = 0.0
        self._sites: tuple[_native.Site, _native.Site] | None = None
        """One that compiles new shapes at once, and one that waits for a new value to recur."""
        self._is_compiled: bool | None = None
        self._pair: str | None = None

    def add_form(self, key: int) -> _Form:
        """Begins to follow a set of shapes. Past a limit, those that were never hot are forgotten."""
        if len(self.forms) >= self._form_limit:
            self.forms = {key: form for key, form in list(self.forms.items()) if form.coverage}
            self._form_limit = len(self.forms) + _MAX_COLD_FORMS
        return self.forms.setdefault(key, _Form(_BUDGET))

    def prepare(self, form: _Form, inputs: Sequence[Any]) -> str | None:
        """Compiles for these inputs if that is still to do, and returns any reason not to run on xlarun."""
        if form.coverage is None:
            start = time.perf_counter()
            try:
                form.coverage = self._compile(inputs)
            except tf.errors.OpError as error:
                form.coverage, form.objection = "nothing", error.message
            self.compile_seconds = time.perf_counter() - start
            _BUDGET.add(-self.compile_seconds)
            if form.coverage == "nothing":
                form.objection = form.objection or self.objection or "none of it compiles"
        return form.objection

    def run(self, form: _Form, inputs: Sequence[Any], output_count: int) -> Any:
        """Runs on xlarun, which the function is prepared for."""
        is_direct = form.coverage == "whole"
        if is_direct and self._sites and (outputs := self._sites[1].call(inputs)) is not None:
            return outputs or None
        self._pair = self._pair or _add_pair(self._eager, self._name)
        return execute.execute(self._pair, output_count, inputs, _WITHOUT_GRAPPLER, self._eager) or None

    def is_compiled_anyway(self) -> bool:
        """Whether it has `jit_compile=True`, or is a trace of `jit`."""
        if self._is_compiled is None:
            function = self._eager.get_function_def(self._name)
            must_compile = function.attr.get("_XlaMustCompile")
            has_pair = any(node.op == "XlaRun" for node in function.node_def)
            self._is_compiled = bool(must_compile and must_compile.b) or has_pair
        return self._is_compiled

    def release(self) -> None:
        """Removes what this added to the context."""
        if self._pair:
            context.Context.remove_function(self._eager, self._pair)

    def _compile(self, inputs: Sequence[Any]) -> str:
        if self._sites is None:
            if objection := self._find_objection():
                self.objection = objection
                return "nothing"
            handle, name, order = self._eager._handle, self._name.decode(), list(range(len(inputs)))
            self._sites = (
                _native.Site(handle, name, Settings(mode="strict"), order, []),
                _native.Site(handle, name, Settings(mode="lazy"), order, []),
            )
        return self._sites[0].prepare(inputs)

    def _find_objection(self) -> str | None:
        if self.is_compiled_anyway():
            return "it is compiled anyway"
        if len(self._eager.list_logical_devices()) > 1:
            return "the process has several devices"
        return _native.objection_to_adopting(self._eager._handle, self._name.decode())


class Adopter:
    """Stands in for the two methods through which an eager context calls and drops functions."""

    def __init__(self, eager: context.Context) -> None:
        self._eager = eager
        self._candidates: dict[bytes, _Candidate] = {}

    def install(self) -> None:
        """Shadows the context's methods."""
        self._eager.call_function, self._eager.remove_function = self._call, self._remove

    def uninstall(self) -> None:
        """Undoes `install`."""
        del self._eager.call_function, self._eager.remove_function
        while self._candidates:
            self._candidates.popitem()[1].release()

    def _remove(self, name: str | bytes) -> None:
        if candidate := self._candidates.pop(tf.compat.as_bytes(name), None):
            candidate.release()
        context.Context.remove_function(self._eager, name)

    def _call(self, name: bytes, tensor_inputs: Sequence[Any], num_outputs: int) -> Any:
        eager = self._eager
        candidate = self._candidates.get(name) or self._candidates.setdefault(name, _Candidate(eager, name))
        if not (objection := candidate.objection):
            key = _native.hash_of_shapes(tensor_inputs)
            form = candidate.forms.get(key) or candidate.add_form(key)
            if not form.is_on_xlarun:
                if _explain.listeners and not candidate.is_compiled_anyway():
                    _explain.note_declined(name, _why_on_tensorflow(form))
                start = time.perf_counter()
                outputs = context.Context.call_function(eager, name, tensor_inputs, num_outputs)
                form.record(time.perf_counter() - start, candidate.compile_seconds)
                return outputs
            if not (
                objection := form.objection
                or _objection_to_now(eager)
                or candidate.prepare(form, tensor_inputs)
            ):
                start = time.perf_counter()
                outputs = candidate.run(form, tensor_inputs, num_outputs)
                form.record(time.perf_counter() - start, candidate.compile_seconds)
                return outputs
        if _explain.listeners and not candidate.is_compiled_anyway():
            _explain.note_declined(name, objection)
        return context.Context.call_function(eager, name, tensor_inputs, num_outputs)


def _objection_to_now(eager: context.Context) -> str | None:
    """Why no function may move to xlarun, as things stand on this thread."""
    state = eager._thread_local_data
    if state.device_name:
        return "it is called in a device scope"
    if state.op_callbacks or summary_ops_v2._current_trace_context or cancellation.context() is not None:
        return "TensorFlow is tracing its calls, or may cancel them"
    if config.is_op_determinism_enabled():
        return "op determinism is on, and a choice by timing would change the rounding from run to run"
    return None


def _why_on_tensorflow(form: _Form) -> str:
    if form.xlarun_seconds is None:
        return "it is not hot yet"
    return "xlarun was no faster" if form.is_lost else "TensorFlow is timed again now and then"


def _add_pair(eager: context.Context, name: bytes) -> str:
    """Adds to the context a function that runs the named one under the op pair, and returns its name."""
    signature = eager.get_function_def(name).signature
    pair = function_pb2.FunctionDef(signature=signature, control_ret={"xlarun": "xlarun"})
    pair.signature.name += f"_paired_{graph_ops.uid()}"
    pair.signature.is_stateful = True
    pair.signature.control_output[:] = ["xlarun"]
    for index, output in enumerate(signature.output_arg):
        pair.ret[output.name] = f"xlarun:results:{index}"

    def types(arguments: Sequence[Any]) -> attr_value_pb2.AttrValue:
        return attr_value_pb2.AttrValue(list={"type": [argument.type for argument in arguments]})

    inputs = [argument.name for argument in signature.input_arg]
    attributes = {"Targs": types(signature.input_arg)}
    compile_op = pair.node_def.add(name="xlarun_compile", op="XlaCompile", input=inputs, attr=attributes)
    compile_op.attr["function"].func.name = name
    compile_op.attr["mode"].s = b"lazy"
    attributes["Tresults"] = types(signature.output_arg)
    pair.node_def.add(name="xlarun", op="XlaRun", input=[*inputs, "xlarun_compile:key:0"], attr=attributes)
    eager.add_function_def(pair)
    return str(pair.signature.name)
