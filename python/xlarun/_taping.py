"""Records an eager call on a gradient tape, with neither pass going through TensorFlow's executor."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, record

from xlarun import _native, ops
from xlarun._staging import Settings, backward_arguments, gradient_functions, outputs_of


class Taped:
    """The forward and backward passes of one staged function, for gradients of the first order."""

    def __init__(self, function: Any, settings: Settings) -> None:
        self._outputs, self._settings = outputs_of(function), settings
        forward, self._backward = gradient_functions(function, len(self._outputs))
        self._forward_outputs = outputs_of(forward)
        self._forward_site = self._site(forward)
        self._backward_site = self._site(self._backward._inference_function)

    def call(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor] | None:
        """Returns the function's outputs, or `None` if the call must go through the op pair."""
        if (results := self._forward_site.call(inputs)) is None:
            return None

        def backward(*gradients: Any) -> Any:
            return self._run_backward(
                backward_arguments(self._backward, self._forward_outputs, results, gradients)
            )

        outputs = results[: len(self._outputs)]
        record.record_operation("XlaRun", outputs, list(inputs), backward)
        return outputs

    def _site(self, function: Any) -> _native.Site:
        order = list(range(len(function.cached_definition.signature.input_arg)))
        return _native.Site(context.context()._handle, function.name.decode(), self._settings, order, [])

    def _run_backward(self, arguments: list[tf.Tensor]) -> Any:
        backward = self._backward
        if not backward.outputs:
            return backward.structured_outputs
        if not tf.executing_eagerly() or _native.is_recording():
            # A Jacobian is being traced, or another tape has begun since.
            return backward._call_flat(arguments, [])
        if (results := self._backward_site.call(arguments)) is None:
            key, _ = ops.xla_compile(arguments, backward.name.decode(), *self._settings)
            dtypes = [output.dtype for output in outputs_of(backward._inference_function)]
            results = ops.xla_run(arguments, key, dtypes)
        return backward.function_type.pack_output(results)
