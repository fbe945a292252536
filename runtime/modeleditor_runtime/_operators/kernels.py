"""The table of NumPy kernels, how one is called, and the precision in which it computes.

A kernel never writes to its inputs, though it may return one or a view of one. It returns its output, or a
tuple of outputs, of which those that the node does not ask for are dropped. It raises `ValueError` or
`IndexError` for bad operands, and goes by the arrays it gets, not by the node's declared types.

A kernel declared with `prepared=True` takes the attributes alone and returns the function that takes the
inputs. That is for tables built once, and for state that lasts from run to run.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import ml_dtypes
import numpy as np

from .._errors import Error, InvalidArgument, InvalidGraph, OutOfMemory, RuntimeException, Unsupported
from .._interface.node import Node
from .._interface.registry import Function, Registry
from .operands import Array, Ints

REGISTRY = Registry(f"{__package__}.numpy", ["prepared"])
operator = REGISTRY.operator

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
HALF_TYPES = frozenset({np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)})


def attributes_of(reader: Callable[..., Any]) -> Callable[[Function], Function]:
    """For a kernel that hands its `**attributes` to `reader`: declares that one's keywords as its own."""

    def declare(kernel: Function) -> Function:
        own = {
            p.name: p for p in inspect.signature(kernel).parameters.values() if p.kind is not p.VAR_KEYWORD
        }
        handed = inspect.signature(reader).parameters.values()
        added = [p for p in handed if p.kind is p.KEYWORD_ONLY and p.name not in own]
        vars(kernel)["__signature__"] = inspect.Signature([*own.values(), *added])
        return kernel

    return declare


def widen(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in HALF_TYPES else x


def narrow(x: Array | np.generic, dtype: np.dtype[Any]) -> Array:
    return np.asarray(x).astype(dtype, copy=False)


def in_float32(kernel: Function, as_given: Ints = ()) -> Function:
    """Where the first input is of a half type, compute in float32 and round once, at the end.

    The kernel widens the inputs at `as_given` itself, a part at a time.
    """

    @functools.wraps(kernel)
    def widened(*inputs: Any, **attributes: Any) -> Any:
        dtype = inputs[0].dtype
        if dtype not in HALF_TYPES:
            return kernel(*inputs, **attributes)
        operands = (x if x is None or at in as_given else widen(x) for at, x in enumerate(inputs))
        result = kernel(*operands, **attributes)
        if isinstance(result, tuple):
            return tuple(narrow(y, dtype) if y is not None and y.dtype.kind == "f" else y for y in result)
        return narrow(result, dtype)

    return cast(Function, widened)


def bind(node: Node) -> Callable[..., Any]:
    """The node's kernel, waiting for its inputs."""
    kernel = REGISTRY.find(node)
    if kernel is None or kernel.decline(node):
        raise Unsupported(f"{node}: {REGISTRY.decline(node)}")
    if not kernel.traits.get("prepared"):
        return kernel.bind(node)
    try:
        return kernel.bind(node)()
    except (ValueError, IndexError, KeyError) as error:
        raise InvalidGraph(f"{node}: {error}") from error


def evaluate(node: Node, inputs: Sequence[Any]) -> list[Any]:
    """The node's outputs by the plain NumPy definition. They may be views of the inputs."""
    function = bind(node)
    try:
        with np.errstate(all="ignore"):
            return as_outputs(function(*inputs), len(node.outputs))
    except Exception as error:
        raise failure(node, inputs, error) from error


def as_outputs(result: Any, count: int) -> list[Any]:
    results = result if isinstance(result, tuple) else (result,)
    if len(results) < count:
        raise ValueError(f"the node has {count} outputs, but these operands give {len(results)}")
    # NumPy turns 0-d results into scalars.
    return [np.asarray(value) if isinstance(value, np.generic) else value for value in results[:count]]


def failure(node: Node, inputs: Sequence[Any], error: Exception) -> Error:
    """The runtime's own exception for what a kernel raised."""
    kind: type[Error] = RuntimeException
    if isinstance(error, Error):
        kind = type(error)
    elif isinstance(error, MemoryError):
        kind = OutOfMemory
    elif isinstance(error, ValueError | IndexError | TypeError | OverflowError):
        kind = InvalidArgument
    return kind(f"{node} with inputs ({', '.join(map(_describe, inputs))}): {str(error).strip()}")


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{'string' if value.dtype == object else value.dtype}{list(value.shape)}"
    if isinstance(value, Sequence | dict):
        return f"{'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"
    return "none" if value is None else type(value).__name__
