"""How a family of ops states its workloads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from building import Build, Size, floats, integers

Input = tuple[int, ...] | Callable[[], tf.Tensor]
"""The shape of normal floats, or a maker of anything else."""


@dataclass(frozen=True)
class Ops:
    """Adds each op that it is called with to `workloads`."""

    size: Size
    workloads: dict[str, Build]

    def __call__(
        self, name: str, function: Callable[..., Any], *inputs: Input, dtype: tf.DType = tf.float32
    ) -> None:
        def make_inputs() -> tuple[tf.Tensor, ...]:
            return tuple(x() if callable(x) else floats(*x, dtype=dtype) for x in inputs)

        self.workloads[f"{name}/{self.size.name}"] = lambda: (lambda *args: function(*args), make_inputs)


def ids(limit: int, *shape: int, dtype: tf.DType = tf.int32) -> Callable[[], tf.Tensor]:
    return lambda: tf.cast(integers(limit, *shape), dtype)


def gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """With respect to every input that holds floats."""

    def differentiated(*inputs: tf.Tensor) -> list[tf.Tensor]:
        slopes = tf.gradients(tf.nn.l2_loss(function(*inputs)), [x for x in inputs if x.dtype.is_floating])
        return [tf.convert_to_tensor(slope) for slope in slopes]

    return differentiated


def grid(n: Size) -> tuple[int, ...]:
    return n(37, 1001), n(45, 999)


def cube(n: Size) -> tuple[int, ...]:
    return n(7, 61), n(10, 130), n(27, 127)


def feature_maps(n: Size) -> tuple[int, ...]:
    return n(1, 8), n(13, 57), n(13, 57), 48
