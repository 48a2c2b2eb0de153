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
# What a trial is expected to cost. A function that is split also needs executors from TensorFlow.
_SECONDS_PER_COMPILE = 1e-3
_SECONDS_PER_OP = 5e-5
_SECONDS_PER_EXECUTOR = 0.015
# As `lazy`, but with no warning about many compiles, which the user did not ask for.
_MODE = "_adopted"
_NOT_HOT = "it is not hot yet"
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
    is_paired = False
    """Whether it has run under the op pair."""


class _Candidate:
    """One function of an eager context."""

    def __init__(self, eager: context.Context, name: bytes, budget: Budget) -> None:
        self._eager, self._name, self._budget = eager, name, budget
        self.forms: dict[int, _Form] = {}
        self.objection: str | None = None
        self._form_limit = _MAX_COLD_FORMS
        self._compile_seconds, self._executor_seconds = _SECONDS_PER_COMPILE, 0.0
        self._site: _native.Site | None = None
        self._is_compiled: bool | None = None
        self._pair: str | None = None

    def add_form(self, key: int) -> _Form:
        """Begins to follow a set of shapes. Past a limit, those that were never hot are forgotten."""
        if len(self.forms) >= self._form_limit:
            self.forms = {key: form for key, form in list(self.forms.items()) if form.coverage}
            self._form_limit = len(self.forms) + _MAX_COLD_FORMS
        return self.forms.setdefault(key, _Form(self._budget, self._compile_seconds))

    def prepare(self, form: _Form, inputs: Sequence[Any]) -> str | None:
        """Compiles for these inputs if that is still to do, and returns any reason not to run on xlarun."""
        if form.coverage is not None:
            return form.objection
        start = time.perf_counter()
        try:
            if not (site := self._site or self._survey()):
                return self.objection
            if not form.may_spend(self._compile_seconds):
                return _NOT_HOT
            form.coverage = site.prepare(inputs)
            self._compile_seconds = max(self._compile_seconds, time.perf_counter() - start)
        except tf.errors.OpError as error:
            form.coverage, form.objection = "nothing", error.message
        finally:
            self._budget.add(start - time.perf_counter())
        if form.coverage == "nothing":
            form.objection = form.objection or "none of it compiles"
        return form.objection

    def run(self, form: _Form, inputs: Sequence[Any], output_count: int) -> Any:
        """Runs on xlarun, which the function is prepared for, unless that takes time that is not earned."""
        try:
            if form.coverage == "whole" and self._site and (outputs := self._site.call(inputs)) is not None:
                return outputs or None
            if not (form.is_paired or form.may_spend(self._executor_seconds + 2 * self._compile_seconds)):
                return context.Context.call_function(self._eager, self._name, inputs, output_count)
            form.is_paired, self._pair = True, self._pair or _add_pair(self._eager, self._name)
            return execute.execute(self._pair, output_count, inputs, _WITHOUT_GRAPPLER, self._eager) or None
        except tf.errors.OutOfRangeError as error:
            # Compiled code has eager's class for a bad index of a `TensorArray`. A `tf.function` has not.
            if " in a list with " in error.message:
                raise tf.errors.InvalidArgumentError(None, None, error.message) from None
            raise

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

    def _survey(self) -> _native.Site | None:
        """Estimates what trials will cost and makes the site, unless there is an objection."""
        handle, name = self._eager._handle, self._name.decode()
        if self.is_compiled_anyway():
            self.objection = "it is compiled anyway"
        elif len(self._eager.list_logical_devices()) > 1:
            self.objection = "the process has several devices"
        else:
            self.objection, parameters, functions, ops = _native.survey(handle, name)
            self._compile_seconds = _SECONDS_PER_COMPILE + ops * _SECONDS_PER_OP
            self._executor_seconds = functions * _SECONDS_PER_EXECUTOR
            if not self.objection:
                self._site = _native.Site(handle, name, Settings(_MODE), list(range(parameters)), [])
        return self._site


class Adopter:
    """Stands in for the two methods through which an eager context calls and drops functions."""

    def __init__(self, eager: context.Context) -> None:
        self._eager, self._budget = eager, Budget()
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
        if not (candidate := self._candidates.get(name)):
            candidate = self._candidates.setdefault(name, _Candidate(eager, name, self._budget))
        if not (objection := candidate.objection):
            key = _native.hash_of_shapes(tensor_inputs)
            form = candidate.forms.get(key) or candidate.add_form(key)
            if not form.is_on_xlarun:
                if _explain.listeners and not candidate.is_compiled_anyway():
                    _explain.note_declined(name, _why_on_tensorflow(form))
                start = time.perf_counter()
                outputs = context.Context.call_function(eager, name, tensor_inputs, num_outputs)
                form.record(time.perf_counter() - start)
                return outputs
            if not (
                objection := form.objection
                or _objection_to_now(eager)
                or candidate.prepare(form, tensor_inputs)
            ):
                start = time.perf_counter()
                outputs = candidate.run(form, tensor_inputs, num_outputs)
                form.record(time.perf_counter() - start)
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
        return _NOT_HOT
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
    compile_op.attr["mode"].s = _MODE.encode()
    attributes["Tresults"] = types(signature.output_arg)
    pair.node_def.add(name="xlarun", op="XlaRun", input=[*inputs, "xlarun_compile:key:0"], attr=attributes)
    eager.add_function_def(pair)
    return str(pair.signature.name)
