"""Recognises GELU, exact or through tanh, however its product is bracketed."""

from __future__ import annotations

import math

import ml_dtypes
import onnx_ir as ir

from modeleditor._rewrites.matching import FUSED_TYPES, Matcher, operands, rule

_CUBIC_COEFFICIENT = 0.044715
_DEEPEST_PRODUCT = 3


@rule("Mul", "Div")
def gelu(match: Matcher, node: ir.Node) -> bool:
    """x/2 * (1 + erf(x/sqrt 2)) or its tanh form, in float32 or float16, with exact constants."""
    if node.outputs[0].dtype not in FUSED_TYPES:
        return False
    factors, coefficient = _product(match, node.outputs[0])
    if len(factors) != 2 or coefficient != 0.5:
        return False
    for x, gate in (factors, factors[::-1]):
        if approximation := _gate_kind(match, gate, x):
            attributes = {"approximate": approximation}
            fused = match.rewriter.node("Gelu", [x], attributes, like=node.outputs, name=node.name, opset=20)
            return match.rewriter.substitute(node.outputs, [fused], before=node)
    return False


def _product(match: Matcher, value: ir.Value, depth: int = 0) -> tuple[list[ir.Value], float]:
    """The value as factors and a constant coefficient. One that is also read elsewhere is one factor."""
    if depth < _DEEPEST_PRODUCT and (not depth or len(value.uses()) == 1):
        for op_type, exponent in (("Mul", 1), ("Div", -1)):
            if (scaled := match.with_scalar(value, op_type)) and scaled[1]:
                factors, coefficient = _product(match, scaled[0], depth + 1)
                return factors, coefficient * scaled[1] ** exponent
        if (power := match.with_scalar(value, "Pow")) and power[1] in (2, 3):
            return [power[0]] * int(power[1]), 1
        if node := match.producer(value, "Mul"):
            (left, a), (right, b) = (_product(match, operand, depth + 1) for operand in operands(node))
            return left + right, a * b
    return [value], 1


def _gate_kind(match: Matcher, gate: ir.Value, x: ir.Value) -> str | None:
    """Gelu's `approximate` attribute, if the gate is 1 + erf(...) or 1 + tanh(...) of x."""
    shifted = match.with_scalar(gate, "Add")
    curve = shifted and shifted[1] == 1 and match.producer(shifted[0], "Erf", "Tanh")
    if not curve:
        return None
    factors, coefficient = _product(match, operands(curve)[0])
    if curve.op_type == "Erf":
        return "none" if factors == [x] and _rounds_to(coefficient, math.sqrt(0.5), x) else None
    total = match.producer(factors[0], "Add")
    if (
        len(factors) != 1
        or total is None
        or x not in total.inputs
        or not _rounds_to(coefficient, math.sqrt(2 / math.pi), x)
    ):
        return None
    cubes = (_product(match, term) for term in operands(total) if term is not x)
    return "tanh" if any(f == [x] * 3 and _rounds_to(c, _CUBIC_COEFFICIENT, x) for f, c in cubes) else None


def _rounds_to(number: float, exact: float, like: ir.Value) -> bool:
    assert like.dtype is not None
    return math.isclose(number, exact, rel_tol=float(ml_dtypes.finfo(like.dtype.numpy()).eps) / 2)
