"""Follows shape arithmetic in terms of `Sizes`."""

from __future__ import annotations

import math
from collections.abc import Callable

import onnx_ir as ir

from modeleditor._graph.specs import Dim, Dims, spec_of
from modeleditor._inference.constants import Elements, elementwise, representable
from modeleditor._rewrites.sizes.algebra import Sizes


def _divide(sizes: Sizes, a: Dim, b: Dim) -> Dim:
    if not sizes.is_positive(b):
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a // b if a >= 0 else None
    exact = sizes.quotient(a, b)
    return (
        sizes.unknown("Div", a, b, least=0 if sizes.least(a) >= 0 else -math.inf) if exact is None else exact
    )


def _remainder(sizes: Sizes, a: Dim, b: Dim) -> Dim:
    if not sizes.is_positive(b) or sizes.least(a) < 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    return sizes.unknown("Mod", a, b) if sizes.quotient(a, b) is None else 0


def _less(sizes: Sizes, a: Dim, b: Dim) -> Dim:
    if sizes.is_positive(sizes.subtract(b, a)) or (isinstance(a, int) and sizes.least(b) > a):
        return 1
    return (
        0 if sizes.least(sizes.subtract(a, b)) >= 0 or (isinstance(b, int) and sizes.least(a) >= b) else None
    )


def _equal(sizes: Sizes, a: Dim, b: Dim) -> Dim:
    if a == b and a is not None:
        return 1
    return 0 if _less(sizes, a, b) or _less(sizes, b, a) else None


def _negated(truth: Dim) -> Dim:
    return None if truth is None else int(not truth)


def minimum(sizes: Sizes, a: Dim, b: Dim) -> Dim:
    for low, high in ((a, b), (b, a)):
        if _less(sizes, high, low) == 0:
            return low
    a, b = sorted((a, b), key=lambda size: (isinstance(size, int), str(size)))
    least = min(sizes.least(a), sizes.least(b))
    return sizes.unknown(
        "Min", a, b, least=least, yields_to=a if sizes.is_positive(b) and least >= 0 else None
    )


def _maximum(sizes: Sizes, a: Dim, b: Dim) -> Dim:
    for low, high in ((a, b), (b, a)):
        if _less(sizes, high, low) == 0:
            return high
    return sizes.unknown("Max", a, b, least=max(sizes.least(a), sizes.least(b)))


_BINARY: dict[str, Callable[[Sizes, Dim, Dim], Dim]] = {
    "Add": Sizes.add,
    "Sub": Sizes.subtract,
    "Mul": Sizes.multiply,
    "Div": _divide,
    "Mod": _remainder,
    "Min": minimum,
    "Max": _maximum,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda sizes, a, b: _less(sizes, b, a),
    "LessOrEqual": lambda sizes, a, b: _negated(_less(sizes, b, a)),
    "GreaterOrEqual": lambda sizes, a, b: _negated(_less(sizes, a, b)),
}


class SizeVectors(Elements):
    """Values are offered in order, so nothing is followed far."""

    most_followed = math.inf

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self._sizes = sizes

    def of(self, value: ir.Value | None, depth: int = 0) -> Dims | None:
        entries = super().of(value, depth) if value and isinstance(value.type, ir.TensorType) else None
        return entries and tuple(map(self._sizes.resolved, entries))

    def follow(self, value: ir.Value, depth: int) -> Dims | None:
        node = value.producer()
        if node is None:
            return super().follow(value, depth)
        if node.domain or any(attribute.value is None for attribute in node.attributes.values()):
            return None
        entries = self._computed(node, value, depth)
        if entries is None:
            return None
        # A narrower type may not hold the size that a symbol stands for.
        is_exact = value.dtype == ir.DataType.INT64
        return tuple(
            representable(e, value.dtype) if is_exact or isinstance(e, int) else None for e in entries
        )

    def _computed(self, node: ir.Node, value: ir.Value, depth: int) -> Dims | None:
        sizes, op_type = self._sizes, node.op_type
        if op_type == "Size" and node.inputs[0] is not None:
            dims = spec_of(node.inputs[0]).dims
            return None if dims is None else (sizes.product(dims),)
        if op_type not in _BINARY and op_type not in ("ReduceProd", "Neg", "Not"):
            return super().follow(value, depth)
        inputs = [self.of(operand, depth + 1) for operand in node.inputs]
        if inputs[0] is None:
            return None
        if op_type == "ReduceProd":
            return None if node.attributes.get_int("noop_with_empty_axes") else (sizes.product(inputs[0]),)
        if op_type not in _BINARY:
            return tuple(sizes.subtract(int(op_type == "Not"), entry) for entry in inputs[0])
        if len(inputs) != 2 or inputs[1] is None:
            return None
        return elementwise(lambda a, b: _BINARY[op_type](sizes, a, b))(inputs, {})
