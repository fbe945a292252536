"""A WebNN graph in the making, as steps that the page replays on an MLGraphBuilder."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

Shape = tuple[int, ...]
DType = np.dtype[Any]
BOOL, UINT8, INT32, INT64 = map(np.dtype, (np.bool_, np.uint8, np.int32, np.int64))
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)

TYPES = ("float32", "float16", "int64", "uint64", "int32", "uint32", "int8", "uint8")
# Where a method lacks a type, one that holds all its values will do. A cast back wraps, as in ONNX.
_WIDER = {"float16": "float32", "uint8": "int32", "int8": "int32", "int32": "int64", "uint32": "int64"}
_NOT_DATA = ("indices", "condition")


class Declined(Exception):
    """The context cannot compute this."""


class Support(Protocol):
    limits: Mapping[str, Any]

    def refusal(self, result: Operand) -> str | None:
        """Why `build()` rejects the call that gives this operand."""


def type_name(dtype: DType) -> str:
    return "uint8" if dtype == BOOL else "string" if dtype.kind in "OSU" else dtype.name


def descriptor(tensor: Any) -> dict[str, Any]:
    return {"dataType": type_name(tensor.dtype), "shape": list(tensor.shape)}


def storage_refusal(
    limits: Mapping[str, Any], dtype: DType, shape: Sequence[int | None] | None
) -> str | None:
    """Why no tensor of the context can be such."""
    name, allowed = type_name(dtype), limits["input"]
    if name not in allowed["dataTypes"]:
        return f"this WebNN context has no {name} tensors"
    if name not in TYPES:
        return f"{name} tensors are outside WebNN's specification"
    if len(shape or ()) > (most := allowed["rankRange"]["max"]):
        return f"this WebNN context has no tensors above rank {most}"
    if math.prod(size or 0 for size in shape or ()) * dtype.itemsize > (
        most := limits["maxTensorByteLength"]
    ):
        return f"this WebNN context has no tensors above {most:,} bytes"
    return None


@dataclass(frozen=True)
class Origin:
    """Which of the session's weights a constant is, and how it was transposed."""

    identity: int
    weight: np.ndarray = field(compare=False)
    """Held, so that its identity stays its own."""
    transposes: tuple[tuple[Shape, Shape], ...] = ()


@dataclass(eq=False, slots=True)
class Operand:
    """An input, a constant, or the result of a call. One without elements is none of these."""

    graph: Graph
    dtype: DType
    shape: Shape
    name: str | None = None
    array: np.ndarray | None = None
    """A constant's elements, in the shape in which they came."""
    origin: Origin | None = None
    method: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_small(self) -> bool:
        """Such a constant travels with each graph that reads it."""
        return self.size * self.dtype.itemsize <= 256

    def sources(self) -> Iterator[tuple[str, Operand]]:
        for name, given in {**self.arguments, **self.options}.items():
            for item in given if isinstance(given, list) else [given]:
                if isinstance(item, Operand):
                    yield name, item


class Graph:
    def __init__(self, support: Support) -> None:
        self._support = support
        self.checks: list[tuple[Operand, str]] = []
        """Flags that a run sets where ONNX has an error and WebNN a result, each with the message."""

    def input(self, name: str, dtype: DType, shape: Shape) -> Operand:
        return Operand(self, dtype, shape, name=name)

    def constant(self, value: Any, dtype: Any = None) -> Operand:
        with np.errstate(all="ignore"):
            array = np.asarray(value) if dtype is None else np.asarray(value).astype(dtype)
        return Operand(self, array.dtype, array.shape, array=array)

    def weight(self, array: np.ndarray) -> Operand:
        return Operand(self, array.dtype, array.shape, array=array, origin=Origin(id(array), array))

    def highest_rank(self, method: str) -> int:
        return min(limit["rankRange"]["max"] for limit in self._limits(method).values())

    def call(
        self,
        method: str,
        arguments: Mapping[str, Any],
        shape: Sequence[int],
        dtype: Any = None,
        **options: Any,
    ) -> Operand:
        """`arguments` are the method's, in order and under the specification's names."""
        options = {name: value for name, value in options.items() if value is not None}
        result = Operand(self, BOOL, tuple(shape), method=method, arguments=arguments, options=options)
        role, first = next(source for source in result.sources() if source[0] not in _NOT_DATA)
        result.dtype = first.dtype if dtype is None else np.dtype(dtype)
        if not result.size:
            return Operand(self, result.dtype, result.shape)
        name = type_name(first.dtype)
        while name in _WIDER and name not in self._limits(method)[role]["dataTypes"]:
            name = _WIDER[name]
        if (
            name != type_name(first.dtype)
            and name in self._limits(method)[role]["dataTypes"]
            and method != "cast"
        ):
            wide = [_retyped(given, first.dtype, np.dtype(name)) for given in (arguments, options)]
            return cast(self.call(method, wide[0], shape, dtype, **wide[1]), result.dtype)
        if reason := self._beyond_limits(result) or self._support.refusal(result):
            raise Declined(reason)
        return result

    def _limits(self, method: str) -> Mapping[str, Any]:
        if method not in self._support.limits:
            raise Declined(f"this WebNN context has no {method}")
        return self._support.limits[method]

    def _beyond_limits(self, result: Operand) -> str | None:
        limits = self._limits(result.method or "")
        for role, operand in (*result.sources(), ("output", result)):
            name, ranks = type_name(operand.dtype), limits[role]["rankRange"]
            if name not in limits[role]["dataTypes"]:
                return f"WebNN's {result.method} has no {name} {role} in this context"
            if not ranks["min"] <= operand.rank <= ranks["max"]:
                return f"WebNN's {result.method} has no {role} of rank {operand.rank} in this context"
            if not operand.size:
                return f"WebNN's {result.method} takes no empty {role}"
            if reason := storage_refusal(self._support.limits, operand.dtype, operand.shape):
                return reason
        if any(isinstance(value, float) and not math.isfinite(value) for value in result.options.values()):
            return f"WebNN's {result.method} takes only finite options"
        return None


def cast(x: Operand, dtype: Any) -> Operand:
    """WebNN's, so a number other than 0 or 1 makes no truth value."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if x.array is not None and x.size <= 1:
        return x.graph.constant(x.array.reshape(x.shape), dtype)
    if type_name(x.dtype) == type_name(dtype):
        return x.graph.call("identity", {"input": x}, x.shape, dtype)
    return x.graph.call("cast", {"input": x, "dataType": type_name(dtype)}, x.shape, dtype)


def _retyped(given: Mapping[str, Any], old: DType, new: DType) -> dict[str, Any]:
    def change(item: Any) -> Any:
        return cast(item, new) if isinstance(item, Operand) and item.dtype == old else item

    return {name: item if name in _NOT_DATA else _each(item, change) for name, item in given.items()}


def _each(given: Any, function: Callable[[Any], Any]) -> Any:
    return list(map(function, given)) if isinstance(given, list) else function(given)


def in_order(outputs: Sequence[Operand]) -> list[Operand]:
    """What the outputs need, each after its sources. An unrolled loop is too deep for recursion."""
    done: dict[Operand, None] = {}
    pending = list(outputs)
    while pending:
        if missing := [source for _, source in pending[-1].sources() if source not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)


def call_step(result: Operand, numbers: Mapping[Operand, int]) -> dict[str, Any]:
    def written(item: Any) -> Any:
        return {"operand": numbers[item]} if isinstance(item, Operand) else item

    options = {name: _each(value, written) for name, value in result.options.items()}
    arguments = [*(_each(value, written) for value in result.arguments.values()), options]
    return {"method": result.method, "arguments": arguments}
