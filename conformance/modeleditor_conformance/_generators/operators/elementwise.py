"""Operators that map elements to elements, with or without broadcasting."""

from __future__ import annotations

import math

import numpy as np

from ..choices import PAST_DISPATCH_LIMIT
from ..networks import ACTIVATIONS, TOKENS
from ..types import BOOL, bit_width, is_float, is_integer, limits
from . import ANY, FINITE, MODERATE, TAME, Draft, Shape, generator

_DOMAINS = {
    "Acos": (-1, 1),
    "Asin": (-1, 1),
    "Atanh": (-1, 1),
    "Acosh": (1, None),
    "Log": (0, None),
    "Log1p": (-1, None),
    "Sqrt": (0, None),
}
_SLOPES = (0.5, 2.0, 0.1, 1.5, -0.5, 0.0)


def map_shape(case: Draft) -> Shape:
    if case.is_large(200):
        return (case.pick(PAST_DISPATCH_LIMIT),)
    return case.shape(real=ACTIVATIONS)


def _operand_shapes(case: Draft) -> list[Shape]:
    if case.is_large(200):
        rows = case.pick(PAST_DISPATCH_LIMIT) // 2051 + 1
        return [(rows, 1), (2051,)]
    return case.broadcast_shapes(2, real=ACTIVATIONS)


def _negatable(dtype: np.dtype) -> float | None:
    """The lowest value whose negation does not overflow."""
    return max(limits(dtype)[0], -limits(dtype)[1]) if is_integer(dtype) else None


@generator("Abs", "Neg", "Sign", "Relu", "Ceil", "Floor", "Round", "Reciprocal", "Exp", "Expm1", "BitwiseNot")
@generator("Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Not", *_DOMAINS)
@generator("Sigmoid", "Softplus", "Softsign", "HardSwish", "Mish")
def unary(case: Draft) -> None:
    dtype = case.type()
    low, high = _DOMAINS.get(case.op_type, (_negatable(dtype), None))
    if case.op_type in _DOMAINS and case.op_type != "Acosh" and case.one_in(8):
        low = high = None  # NaN is the defined result outside
    case.emit(case.array(map_shape(case), dtype, low=low, high=high))


@generator("Erf")
def erf(case: Draft) -> None:
    dtype = case.type(only=is_float)
    case.emit(case.array(map_shape(case), dtype))


@generator("Elu", "LeakyRelu", "ThresholdedRelu", "Selu", "HardSigmoid", "Swish", "Celu", "Gelu")
def activation(case: Draft) -> None:
    case.attribute("alpha", *(slope for slope in _SLOPES if slope or case.op_type != "Celu"))
    case.attribute("beta", 0.25, 0.0, -1.0)
    case.attribute("gamma", 2.0, 0.5)
    case.attribute("approximate", "tanh", "tanh", "none")
    dtype = case.type()
    case.emit(case.array(map_shape(case), dtype))


@generator("SwiGLU", "GeGLU")
def gated(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(real=TOKENS)
    case.attribute("alpha", *_SLOPES)
    case.attribute("approximate", "tanh", "none")
    case.emit(case.array(shape, dtype), case.array(shape, dtype, MODERATE))


@generator("Shrink")
def shrink(case: Draft) -> None:
    dtype = case.type()
    threshold = case.attribute("lambd", 1.0, 2.0, 1.5, 0.0)
    # An integer result must be whole and in range.
    case.attribute("bias", *((1.0, 0.5, -2.0) if is_float(dtype) else (float(int(threshold)),)))
    reach = 2**24 if is_integer(dtype) else None
    case.emit(case.array(map_shape(case), dtype, low=reach and -reach, high=reach))


@generator("IsNaN", "IsInf")
def classify(case: Draft) -> None:
    case.attribute("detect_negative", 0, 1)
    case.attribute("detect_positive", 0, 1)
    dtype = case.type("T1")
    case.emit(case.array(map_shape(case), dtype, ("nan", "infinite", "nan", "infinite", "huge", "edges")))


@generator("Add", "Sub", "Mul")
def arithmetic(case: Draft) -> None:
    dtype, (left, right) = case.type(), _operand_shapes(case)
    if is_float(dtype):
        return case.emit(case.array(left, dtype), case.array(right, dtype))
    # Integer overflow is not defined, so the operands share the type's range.
    low, high = map(int, limits(dtype))
    if case.op_type == "Mul":
        factor = 2 ** case.pick((3, bit_width(dtype) // 2, bit_width(dtype) - 4))
        a = case.array(left, dtype, low=-factor, high=factor)
        b = case.array(right, dtype, low=-(high // factor), high=high // factor)
    elif case.op_type == "Sub" and low == 0:
        split = case.pick((8, high // 2 + 1))
        a, b = case.array(left, dtype, low=split), case.array(right, dtype, high=split)
    else:
        share = case.pick((high // 2, high - 100))
        a = case.array(left, dtype, low=-share, high=share)
        b = case.array(right, dtype, low=share - high, high=high - share)
    case.emit(a, b)


@generator("Div", "Mod")
def division(case: Draft) -> None:
    dtype, (left, right) = case.type(), _operand_shapes(case)
    if case.op_type == "Mod":
        floats_only_truncate = is_float(dtype) and case.version < 28
        case.attributes["fmod"] = 1 if floats_only_truncate else case.pick((None, 1, 0, 1))
    divisor = case.array(right, dtype)
    if is_integer(dtype) or not case.one_in(4):
        divisor = np.where(divisor == 0, np.asarray(3, dtype), divisor)
    if is_float(dtype) and left == right and case.one_in(4):
        case.features.add("exact-quotient")
        return case.emit(np.asarray(divisor * case.integers(left, -50, 50, dtype)), divisor)
    case.emit(case.array(left, dtype, low=_negatable(dtype)), divisor)


@generator("Pow")
def power(case: Draft) -> None:
    dtype, (left, right) = case.type(), _operand_shapes(case)
    differs = case.version >= 12 and (case.one_in(3) or dtype not in case.allowed_types("T1"))
    exponent_type = case.type("T1") if differs else dtype
    if is_integer(dtype):
        # At most 2^(bits - 2), which also passes what a float can hold exactly.
        highest = case.pick((3, 2, 5))
        reach = int(2 ** ((bit_width(dtype) - 2) / highest))
        base = case.array(left, dtype, low=-reach, high=reach)
        return case.emit(base, case.integers(right, 0, highest, exponent_type))
    form = case.below(3 if is_float(exponent_type) else 1)
    if form == 0:
        exponent = case.integers(right, max(-3, int(limits(exponent_type)[0])), 5, exponent_type)
    elif form == 1:
        exponent = np.full(right, case.pick((2, 0.5, 3, -1, -0.5, 1, 0)), exponent_type)
    else:
        exponent = case.array(right, exponent_type, TAME)
    case.emit(case.array(left, dtype, low=0 if form and not case.one_in(6) else None), exponent)


@generator("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def comparison(case: Draft) -> None:
    dtype, (left, right) = case.type(), _operand_shapes(case)
    a, b = case.array(left, dtype), case.array(right, dtype)
    if a.size and b.size and case.flag():  # operands of one style, so that many are equal or close
        b = case.rng().choice(a.ravel(), b.size).reshape(right)
    case.emit(a, b)


@generator("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def logical(case: Draft) -> None:
    dtype = case.type()
    case.emit(*(case.array(shape, dtype) for shape in _operand_shapes(case)))


@generator("BitShift")
def bit_shift(case: Draft) -> None:
    dtype, (left, right) = case.type(), _operand_shapes(case)
    low, high = 0, bit_width(dtype) - 1
    if case.version >= 28 and case.one_in(3):
        low, high = max(-2, int(limits(dtype)[0])), high + 40
    shifts = case.integers(right, low, high, dtype)
    case.emit(case.array(left, dtype), shifts, direction=case.pick(("LEFT", "RIGHT")))


@generator("Max", "Min", "Sum", "Mean")
def variadic(case: Draft) -> None:
    dtype, count = case.type(), case.pick((2, 2, 2, 1, 3, 3, 4, 9, 12))
    real = ACTIVATIONS if count < 4 else ()
    shapes = case.broadcast_shapes(count, real=real) if case.version >= 8 else [case.shape()] * count
    case.emit(*(case.array(shape, dtype, ANY if count < 4 else MODERATE) for shape in shapes))


@generator("Where")
def where(case: Draft) -> None:
    dtype, shapes = case.type(), case.broadcast_shapes(3, real=ACTIVATIONS)
    case.emit(case.array(shapes[0], BOOL), case.array(shapes[1], dtype), case.array(shapes[2], dtype))


@generator("PRelu")
def prelu(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(real=ACTIVATIONS)
    reach = math.isqrt(int(limits(dtype)[1])) if is_integer(dtype) else None
    data = case.array(shape, dtype, low=reach and -reach, high=reach)
    case.emit(data, case.weights(case.broadcastable(shape), dtype))


@generator("Clip")
def clip(case: Draft) -> None:
    dtype = case.type()
    data = case.array(map_shape(case), dtype)
    if case.version < 11:
        return case.emit(data, min=case.pick((None, 0.0, -1.5)), max=case.pick((None, 6.0, 0.5)))
    ends = np.sort(case.array((2,), dtype, FINITE))
    if case.version >= 13 and case.one_in(8):
        ends = ends[::-1]
    case.emit(data, *(None if case.one_in(4) else np.asarray(end, dtype) for end in ends))


@generator("Dropout")
def dropout(case: Draft) -> None:
    """Only the deterministic uses: inference, and training with a ratio of 0."""
    data = case.array(case.shape(), case.type())
    if case.version < 12:
        case.attribute("ratio", 0.25, 0.0)
        return case.emit(data)
    training = case.pick((None, False, True))
    ratio = 0.0 if training else case.pick((None, 0.25, 0.0))
    case.attribute("seed", 1)
    case.emit(
        data,
        None if ratio is None else np.asarray(ratio, case.type("T1", lambda dtype: dtype.itemsize > 1)),
        None if training is None else np.asarray(training),
        outputs=case.between(1, 2),
    )
