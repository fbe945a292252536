"""Python's binary operators, with NumPy's meaning."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from modeleditor._building.literals import is_literal, literal_array
from modeleditor._errors import ModelError

if TYPE_CHECKING:
    from modeleditor._building.building import Builder


def binary(builder: Builder, op_type: str, left: Any, right: Any) -> Any:
    op = builder.op
    typed = right if is_literal(left) else left
    dtype = getattr(typed, "dtype", None)
    integer = dtype is not None and np.dtype(dtype).kind in "iu"
    if op_type in ("And", "Or", "Xor") and integer:
        return op(f"Bitwise{op_type}", left, right)
    if op_type == "Div" and integer:
        raise ModelError(
            f"`/` on {dtype} is ambiguous: use `//` to round down, op.Div to round towards zero, or astype()"
        )
    if op_type == "Pow" and dtype is not None and (is_literal(left) or is_literal(right)):
        # Pow's operands have separate type variables, so neither would give a literal its type.
        element = builder.own(typed).dtype
        left, right = (literal_array(side, element) if is_literal(side) else side for side in (left, right))
    if op_type not in ("FloorDiv", "Mod"):
        return op(op_type, left, right)
    with builder.state.journal:
        if integer and op_type == "Mod":
            return op("Mod", left, right)
        # ONNX's Div, and Mod on floats, round towards zero; Python's round down.
        if integer:
            if np.dtype(dtype).kind == "u":
                return op("Div", left, right)
            quotient = op("Div", left, right)
            remainder = op("Sub", left, op("Mul", quotient, right))
        else:
            remainder = op("Mod", left, right, fmod=1)
        divisor = literal_array(right, builder.own(remainder).dtype) if is_literal(right) else right
        overshoots = op(
            "Or",
            op("And", op("Less", remainder, 0), op("Greater", divisor, 0)),
            op("And", op("Greater", remainder, 0), op("Less", divisor, 0)),
        )
        if op_type == "Mod":
            return op("Where", overshoots, op("Add", remainder, divisor), remainder)
        if not integer:
            quotient = op("Round", op("Div", op("Sub", left, remainder), divisor))
        return op("Sub", quotient, op("Cast", overshoots, to=remainder.dtype))
