"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ..._operators.operands import choose, require_one_of
from ..kernels import reductions
from ..kernels.map import Operand, elementwise, single
from ..kernels.reduce import Reduction
from ..kernels.typed import converted, is_float, suffix, typed
from ..shaders.elements import BOOL, F32, F64, FLOATS, I64, INTEGERS, NUMBERS, REALS, U64, DType
from ..tracing import Builder, Tensor, View, operator

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_OPERANDS_AT_ONCE = 6


def _unary(
    op_type: str, formula: str, types: Collection[DType], result: DType | None = None, since: int = 1
) -> None:
    @operator(op_type, since=since, types=types)
    def apply(b: Builder, x: View) -> Tensor:
        return elementwise(b, typed(formula, x.dtype), x.dtype if result is None else result, {"x": x})


def _binary(op_type: str, formula: str, types: Collection[DType], result: DType | None = None) -> None:
    @operator(op_type, since=7, types=types)
    def apply(b: Builder, x: View, y: View) -> Tensor:
        return elementwise(
            b, typed(formula, x.dtype), x.dtype if result is None else result, {"x": x, "y": y}
        )


for _name, _formula in {
    "Acos": "arccosine(x)",
    "Acosh": "area_cosine(x)",
    "Asin": "arcsine(x)",
    "Asinh": "area_sine(x)",
    "Atan": "arctangent(x)",
    "Atanh": "area_tangent(x)",
    "Ceil": "keep_nan(x, ceil(unflushed(x)))",
    "Cos": "sine_and_cosine(x).y",
    "Cosh": "hyperbolic_cosine(x)",
    "Exp": "exponential(x)",
    "Expm1": "exp_minus_one(x)",
    "Floor": "keep_nan(x, floor(unflushed(x)))",
    "Log": "logarithm(x)",
    "Log1p": "log_one_plus(x)",
    "Reciprocal": "divide_exactly(1.0, x)",
    "Round": "keep_nan(x, round(x))",
    "Sin": "sine_and_cosine(x).x",
    "Sinh": "hyperbolic_sine(x)",
    "Sqrt": "square_root(x)",
    "Tan": "tangent(x)",
    "Tanh": "stable_tanh(x)",
}.items():
    _unary(_name, _formula, FLOATS)

_unary("Abs", "abs_T(x)", REALS)
_unary("Neg", "neg_T(x)", REALS)
_unary("Sign", "select(select(x, one_T(), less_T(zero_T(), x)), neg_T(one_T()), less_T(x, zero_T()))", REALS)
_unary("Not", "x ^ 1u", {BOOL})
_unary("BitwiseNot", "~x", INTEGERS)
_unary("IsNaN", "u32(is_nan_T(x))", REALS, BOOL)

_binary("Add", "add_T(x, y)", NUMBERS)
_binary("Sub", "sub_T(x, y)", NUMBERS)
_binary("Mul", "mul_T(x, y)", NUMBERS)
_binary("Equal", "u32(equal_T(x, y))", REALS, BOOL)
_binary("Less", "u32(less_T(x, y))", REALS, BOOL)
_binary("Greater", "u32(less_T(y, x))", REALS, BOOL)
_binary("LessOrEqual", "u32(less_T(x, y) | equal_T(x, y))", REALS, BOOL)
_binary("GreaterOrEqual", "u32(less_T(y, x) | equal_T(x, y))", REALS, BOOL)
for _name, _formula in {"And": "x & y", "Or": "x | y", "Xor": "x ^ y"}.items():
    _binary(_name, _formula, {BOOL})
    _binary(f"Bitwise{_name}", _formula, INTEGERS)


@operator("IsInf", types=REALS)
def is_inf(b: Builder, x: View, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    formula = typed("u32(is_inf_T(x) & (select(u.positive, u.negative, less_T(x, zero_T())) != 0u))", x.dtype)
    return elementwise(b, formula, BOOL, {"x": x}, {"negative": detect_negative, "positive": detect_positive})


def _divide(b: Builder, formula: str, x: View, y: View, statements: str = "") -> Tensor:
    fault = None if is_float(x.dtype) else "integer division by zero"
    if fault:
        statements = "if (!nonzero_T(y)) { fault(); return y; }" + statements
    formula, statements = typed(formula, x.dtype), typed(statements, x.dtype)
    return elementwise(b, formula, x.dtype, {"x": x, "y": y}, statements=statements, fault=fault)


@operator("Div", since=7, types=NUMBERS)
def divide(b: Builder, x: View, y: View) -> Tensor:
    return _divide(b, "div_T(x, y)", x, y)


@operator("Mod", types=NUMBERS)
def modulo(b: Builder, x: View, y: View, *, fmod: int = 0) -> Tensor:
    floored = (
        "select(rest, add_T(rest, y), nonzero_T(rest) & (less_T(rest, zero_T()) != less_T(y, zero_T())))"
    )
    if is_float(x.dtype):
        floored = f"copy_sign({floored}, y)"
    return _divide(b, choose("fmod", fmod, {0: floored, 1: "rest"}), x, y, "let rest = rem_T(x, y);")


@operator("Pow", since=7, types=NUMBERS)
def power(b: Builder, x: View, y: View) -> Tensor:
    base, exponent = converted("x", x.dtype, F32), converted("y", y.dtype, F32)
    whole = converted("y", y.dtype, I64)
    if is_float(x.dtype):
        known = y.base.value
        if known is not None and known.size == 1 and known.item() == 2:
            formula = "x * x"
        else:
            formula = (
                "power(x, y)"
                if is_float(y.dtype)
                else f"power_with_parity(x, {exponent}, (({whole}).x & 1u) != 0u)"
            )
    else:
        formula = f"power64({converted('x', x.dtype, I64)}, {whole}, {typed('less_T(y, zero_T())', y.dtype)})"
        if is_float(y.dtype):
            formula = f"select(i64_from_f32(power({base}, y)), {formula}, is_whole(y) & (abs(y) < 1e18))"
        formula = converted(formula, I64, x.dtype)
    return elementwise(b, formula, x.dtype, {"x": x, "y": y})


@operator("BitShift", types=INTEGERS)
def bit_shift(b: Builder, x: View, y: View, *, direction: str) -> Tensor:
    require_one_of("direction", direction, "LEFT", "RIGHT")
    signed = suffix(x.dtype).startswith("i")
    shift = "shift_left64" if direction == "LEFT" else "shift_right_signed64" if signed else "shift_right64"
    # A negative count becomes a large one, which shifts every bit out.
    shifted = f"{shift}({converted('x', x.dtype, U64)}, {typed('u32(index_T(y))', y.dtype)})"
    return elementwise(b, converted(shifted, U64, x.dtype), x.dtype, {"x": x, "y": y})


def _fold(b: Builder, operands: Sequence[View], rule: Reduction) -> Tensor:
    """Combine any number of operands, a few to a dispatch, and round only at the end."""
    partial: dict[str, Operand] = {}
    for start in range(0, len(operands), _OPERANDS_AT_ONCE):
        named = {f"x{index}": x for index, x in enumerate(operands[start : start + _OPERANDS_AT_ONCE])}
        first, *others = named
        statements = f"var a = partial; {{ let x = {first}; let b = {rule.lift}; a = {rule.combine}; }}"
        if not partial:
            statements = f"var x = {first}; var a = {rule.lift};"
        statements += "".join(
            f"{{ let x = {name}; let b = {rule.lift}; a = {rule.combine}; }}" for name in others
        )
        last = start + _OPERANDS_AT_ONCE >= len(operands)
        formula, dtype = (rule.finish, operands[0].dtype) if last else ("a", rule.state)
        result = elementwise(
            b, formula, dtype, partial | named, {"count": len(operands)}, statements=statements
        )
        partial = {"partial": result}
    return result


def _variadic(op_type: str, rule: Callable[[DType], Reduction], types: Collection[DType]) -> None:
    @operator(op_type, types=types)
    def apply(b: Builder, *operands: View) -> Tensor:
        return _fold(b, operands, rule(operands[0].dtype))


_variadic("Max", reductions.largest, NUMBERS | {F64})
_variadic("Min", reductions.smallest, NUMBERS | {F64})
_variadic("Sum", reductions.total, NUMBERS)
_variadic("Mean", reductions.mean, FLOATS)


@operator("Clip", since=6, types=FLOATS)
def clip_by_attributes(
    b: Builder, x: View, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX
) -> Tensor:
    bounds = {"low": float(min), "high": float(max)}
    return elementwise(b, "min_f32(max_f32(x, u.low), u.high)", x.dtype, {"x": x}, bounds)


@operator("Clip", since=11, types=REALS)
def clip(b: Builder, x: View, low: View | None = None, high: View | None = None) -> Tensor:
    formula, operands = "x", {"x": x}
    for name, bound, function in (("low", low, "max_T"), ("high", high, "min_T")):
        if bound is not None:
            formula, operands[name] = f"{function}({formula}, {name})", single(bound, "a bound")
    return elementwise(b, typed(formula, x.dtype), x.dtype, operands)


@operator("Where")
def where(b: Builder, condition: View, x: View, y: View) -> Tensor:
    return elementwise(b, "select(y, x, condition != 0u)", x.dtype, {"condition": condition, "x": x, "y": y})
