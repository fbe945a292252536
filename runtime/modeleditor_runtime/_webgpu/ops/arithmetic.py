"""Arithmetic on two operands."""

from __future__ import annotations

from ..builder import Builder
from ..elements import NUMBERS
from ..kernels.map import elementwise
from ..registry import operator
from ..tensors import Tensor, View


def _binary(op_type: str, formula: str, wide_formula: str) -> None:
    @operator(op_type, since=7, types=NUMBERS)
    def apply(b: Builder, x: View, y: View) -> Tensor:
        return elementwise(b, wide_formula if x.element.bits == 64 else formula, x.dtype, {"x": x, "y": y})


_binary("Add", "x + y", "add64(x, y)")
_binary("Sub", "x - y", "sub64(x, y)")
_binary("Mul", "x * y", "mul64(x, y)")
