"""Working out the small operands that exporters compute, and that older opsets take as attributes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._graph.sizes import onnx_slice
from modeleditor._graph.specs import Dims
from modeleditor._inference.constants import MAX_CONSTANT_SIZE, Elements, all_known, constant_of

_MAX_DEPTH = 64


class LiteralElements(Elements):
    """Takes no size from a shape, which may only be declared."""

    def follow(self, value: ir.Value, depth: int) -> Dims | None:
        node = value.producer()
        return (
            None if node is not None and node.op_type in ("Shape", "Size") else super().follow(value, depth)
        )


class Evaluation:
    """Takes nodes in the form of any opset, as a model under conversion holds several."""

    def __init__(self, *, reads_sizes: bool) -> None:
        self._elements = Elements() if reads_sizes else LiteralElements()
        self._seen: dict[ir.Value, np.ndarray | None] = {}

    def of(self, value: ir.Value, depth: int = 0) -> np.ndarray | None:
        if value not in self._seen:
            self._seen[value] = self._compute(value, depth) if depth < _MAX_DEPTH else None
        return self._seen[value]

    def _compute(self, value: ir.Value, depth: int) -> np.ndarray | None:
        if (tensor := constant_of(value)) is not None:
            return tensor.numpy() if tensor.size <= MAX_CONSTANT_SIZE else None
        node = value.producer()
        if node is None or node.domain or not value.dtype or value.dtype.numpy().kind not in "biuf":
            return None
        dtype, elements = value.dtype.numpy(), self._elements.of(value)
        if all_known(elements):
            return np.array(elements, dtype).reshape([-1] if value.shape else [])
        if node.op_type not in _OPERATORS:
            return None
        inputs = []
        for operand in node.inputs[:1] if node.op_type == "CastLike" else node.inputs:
            array = None if operand is None else self.of(operand, depth + 1)
            if operand is not None and (array is None or array.dtype.kind not in "biuf"):
                return None
            inputs.append(array)
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        try:
            with np.errstate(all="raise"):
                result = np.asarray(_OPERATORS[node.op_type](*inputs, **attributes)).astype(dtype)
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return None  # what a faulty node does is for the runtime to say
        return result if result.size <= MAX_CONSTANT_SIZE else None


def _small(shape: Any) -> list[int]:
    sizes = [int(size) for size in shape]
    if math.prod(sizes) > MAX_CONSTANT_SIZE:
        raise OverflowError
    return sizes


def _reshape(data: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> np.ndarray:
    return data.reshape([size if size or allowzero else data.shape[axis] for axis, size in enumerate(shape)])


def _slice(data: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> np.ndarray:
    key = [slice(None)] * data.ndim
    for index, axis in enumerate(range(len(starts)) if axes is None else axes):
        stride = 1 if steps is None else int(steps[index])
        key[axis] = onnx_slice(data.shape[axis], int(starts[index]), int(ends[index]), stride)
    return data[tuple(key)]


def _range(start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> np.ndarray:
    steps = range(
        start.item(), limit.item(), delta.item()
    )  # of integers only: runtimes round floats differently
    _small([len(steps)])
    return np.array(steps)


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Identity", "Cast", "CastLike"), lambda data, **_: data),
    "Reshape": _reshape,
    "Slice": _slice,
    "Range": _range,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda data, indices, axis=0: np.take(data, indices, axis),
    "Transpose": lambda data, perm=None: np.transpose(data, perm),
    "Squeeze": lambda data, axes=None: np.squeeze(data, None if axes is None else tuple(np.ravel(axes))),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, tuple(np.ravel(axes))),
    "Expand": lambda data, shape: np.broadcast_to(
        data, _small(np.broadcast_shapes(data.shape, tuple(shape)))
    ),
    "ConstantOfShape": lambda shape, value=None: np.full(_small(shape), value.numpy().item() if value else 0),
    "Size": np.size,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Sqrt": np.sqrt,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Where": np.where,
}
