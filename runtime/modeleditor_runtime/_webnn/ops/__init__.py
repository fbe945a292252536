"""The lowerings: each takes a node's inputs as operands, and gives its outputs.

One raises `ValueError` for operands that do not fit, and `Declined` for what the context cannot compute. An
input that decides a shape is a constant; the trait `sample` stands in for its elements at placement.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from ...providers import Node, Registry
from ..algebra import convert, widened
from ..graph import FLOAT16, FLOAT32, Operand

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATORS = Registry(__name__, ["sample"])
operator = OPERATORS.operator


def value(x: Operand | None) -> Any:
    """The elements of an input that the host reads."""
    return None if x is None else np.empty(x.shape, x.dtype) if x.array is None else x.array.reshape(x.shape)


def only_floats(node: Node) -> str | None:
    dtype = node.input_types[0] and node.input_types[0].dtype
    return None if dtype is None or dtype.kind == "f" else f"WebNN has no {node.op_type} of {dtype}"


def in_float32(lowering: Function) -> Function:
    """For a formula of several steps: float16 is rounded once, at the end."""

    @functools.wraps(lowering)
    def wide(*inputs: Any, **attributes: Any) -> Any:
        if inputs[0].dtype != FLOAT16:
            return lowering(*inputs, **attributes)
        result = lowering(*(x and widened(x) for x in inputs), **attributes)
        results = [result] if isinstance(result, Operand) else result
        narrow = [convert(y, FLOAT16) if y.dtype == FLOAT32 else y for y in results]
        return narrow[0] if isinstance(result, Operand) else narrow

    return cast(Function, wide)
