"""Elementwise operators."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.element_types import chosen
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, known_dtype, require, widened
from modeleditor._editing.opsets.rules import (
    DOWN,
    UP,
    attributes_became_inputs,
    fits_attribute,
    spelled_below,
    step,
)

attributes_became_inputs("Clip", 11, ("min", 1, None), ("max", 2, None))


def _is_wide_integer(draft: NodeDraft) -> bool:
    """Narrower ones fit in a float32."""
    dtype = draft.inputs[0].dtype
    return dtype is not None and dtype.kind in "iu" and dtype.itemsize >= 4


@spelled_below(12, "Max", "Min")
def _extreme_of_integers(draft: NodeDraft) -> Value | None:
    if not _is_wide_integer(draft) or (draft.target < 9 and draft.dtype.itemsize == 4):
        return None
    comparison = "Greater" if draft.op_type == "Max" else "Less"
    return functools.reduce(lambda a, b: chosen(draft, draft.op(comparison, a, b), a, b), draft.inputs)


@spelled_below(14, "Relu")
def _relu_of_integers(draft: NodeDraft) -> Value | None:
    return draft.op("Max", draft.inputs[0], 0) if _is_wide_integer(draft) else None


@spelled_below(12, "Clip")
def _clip_by_extremes(draft: NodeDraft) -> Value | None:
    # Before opset 12, onnxruntime has no Clip for float64.
    is_new_type = _is_wide_integer(draft) or (draft.inputs[0].dtype == np.float64 and draft.source >= 12)
    bounds = [draft.constant(index) for index in (1, 2) if draft.input(index) is not None]
    if not is_new_type and (draft.target >= 11 or all(b is not None and fits_attribute(b) for b in bounds)):
        return None
    x = draft.inputs[0]
    for extreme, bound in (("Max", draft.input(1)), ("Min", draft.input(2))):
        if bound is not None:
            x = draft.op(extreme, x, bound if bound.shape == () else draft.op("Squeeze", bound))
    return x


@spelled_below(8, "Sum", "Mean")
def _sum_by_adding(draft: NodeDraft) -> Value | None:
    if draft.source < 8 or len({value.shape for value in draft.inputs}) == 1:
        return None
    total = functools.reduce(operator.add, map(widened, draft.inputs))
    return cast(total / len(draft.inputs) if draft.op_type == "Mean" else total, draft.dtype)


@step(DOWN, 8, "Sum", "Mean", "Max", "Min")
def _no_broadcasting(draft: NodeDraft) -> None:
    shapes = {value.shape for value in draft.inputs}
    known = len(shapes) == 1 and None not in (shapes.pop() or ())
    require(known or len(draft.inputs) == 1, "broadcasting needs opset 8")


@spelled_below(12, "Pow")
def _power_in_one_type(draft: NodeDraft) -> Value | None:
    (x, y), known = draft.inputs, draft.constant(1)
    if x.dtype is None or y.dtype is None or (x.dtype == y.dtype and x.dtype.kind == "f"):
        return None
    if x.dtype.kind == "i" and known is not None and known.ndim == 0 and known.item() in range(1, 9):
        return functools.reduce(operator.mul, [x] * int(known))
    require(x.dtype != np.int64, "no float holds every int64")
    with np.errstate(all="ignore"):
        fits = np.can_cast(y.dtype, x.dtype) or (known is not None and (known.astype(x.dtype) == known).all())
    dtype = x.dtype if fits and x.dtype.kind == "f" else np.float64
    return cast(draft.op("Pow", cast(x, dtype), cast(y, dtype)), x.dtype)


@spelled_below(11, "Equal")
def _equal_floats(draft: NodeDraft) -> Value | None:
    a, b = draft.inputs
    if a.dtype is None or a.dtype.kind != "f":
        return None
    return ~((a < b) | (a > b) | draft.op("IsNaN", a) | draft.op("IsNaN", b))


@spelled_below(12, "GreaterOrEqual", "LessOrEqual")
def _ordered_integers(draft: NodeDraft) -> Value | None:
    if draft.dtype.kind not in "iu":
        return None
    return ~draft.op("Less" if draft.op_type == "GreaterOrEqual" else "Greater", *draft.inputs)


@spelled_below(10, "IsInf")
def _beyond_the_largest(draft: NodeDraft) -> Value:
    x = widened(draft.inputs[0])
    positive, negative = (draft.attributes.get(f"detect_{side}", 1) for side in ("positive", "negative"))
    size = abs(x) if positive and negative else -x if negative else x
    return size > (float(np.finfo(known_dtype(x)).max) if positive or negative else math.inf)


@spelled_below(10, "ThresholdedRelu")
def _thresholded(draft: NodeDraft) -> Value:
    x = draft.inputs[0]
    return draft.op("Where", widened(x) > draft.attributes.get("alpha", 1.0), x, 0)


@spelled_below(11, "Round")
def _round_to_even(draft: NodeDraft) -> Value:
    """Adding a number whose last digit is worth 1 rounds so, and larger numbers are whole already."""
    x = widened(draft.inputs[0])
    whole, size = 2.0 ** np.finfo(known_dtype(x)).nmant, abs(x)
    # The Floor changes nothing, but keeps an optimiser from cancelling the two constants.
    rounded = (draft.op("Floor", size + whole) - whole) * draft.op("Sign", x)
    return cast(draft.op("Where", size < whole, rounded, x), draft.dtype)


@spelled_below(28, "Mod")
def _floored_remainder_of_floats(draft: NodeDraft) -> Value | None:
    if draft.attributes.get("fmod") or draft.dtype.kind in "iu":
        return None
    a, b = map(widened, draft.inputs)
    return cast(abs(a % b) * draft.op("Sign", b), draft.dtype)


@spelled_below(10, "Mod")
def _remainder_of_integers(draft: NodeDraft) -> Value | None:
    if draft.dtype.kind not in "iu":
        return None
    a, b = draft.inputs
    remainder = a - draft.op("Div", a, b) * b
    if draft.attributes.get("fmod") or draft.dtype.kind == "u":
        return remainder
    return chosen(draft, ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0)), remainder + b, remainder)


def _near_zero(draft: NodeDraft, x: Value, function: str) -> Value:
    """Near 0, a ratio of two terms with the same rounding error takes that error out of the plain formula."""
    if function == "Log1p":
        rounded = x + 1
        plain, implied = draft.op("Log", rounded), rounded - 1
    else:
        rounded = draft.op("Exp", x)
        plain, implied = rounded - 1, draft.op("Log", rounded)
    corrected = draft.op("Where", abs(x) < 0.5, plain * (x / implied), plain)
    return draft.op("Where", abs(rounded - 1) > 0, corrected, x)


@spelled_below(29, "Log1p", "Expm1")
def _log1p_or_expm1(draft: NodeDraft) -> Value:
    return cast(_near_zero(draft, widened(draft.inputs[0]), draft.op_type), draft.dtype)


@spelled_below(28, "Celu")
def _celu(draft: NodeDraft) -> Value | None:
    """ONNX's body holds only for a positive alpha, overflows, and turns a scalar into a vector."""
    if draft.target >= 12 and draft.inputs[0].dtype != np.float64:
        return None
    x, alpha = widened(draft.inputs[0]), draft.attributes.get("alpha", 1.0)
    below = draft.op("Relu", -x) / -alpha
    # onnxruntime has no Elu for float64.
    if alpha > 0 and x.dtype != np.float64:
        curve = draft.op("Elu", below)
    else:
        curve = _near_zero(draft, below, "Expm1")
    return cast(draft.op("Relu", x) + curve * alpha, draft.dtype)


@spelled_below(18, "Mish")
def _mish_in_float64(draft: NodeDraft) -> Value | None:
    """onnxruntime has no Softplus for that type."""
    x = draft.inputs[0]
    if x.dtype != np.float64:
        return None
    return x * draft.op("Tanh", draft.op("Relu", x) + _near_zero(draft, draft.op("Exp", -abs(x)), "Log1p"))


def _common_bits(draft: NodeDraft, a: Value, b: Value, width: int) -> Value:
    """Of two int64 that are not negative."""
    powers = 2 ** np.arange(width, dtype=np.int64)
    first, second = (draft.op("Div", draft.op("Unsqueeze", x, axes=[-1]), powers) % 2 for x in (a, b))
    # onnxruntime's ReduceSum would round large integers.
    return draft.op(
        "Squeeze", draft.op("Unsqueeze", first * second, axes=[-2]) @ powers[:, None], axes=[-2, -1]
    )


@spelled_below(18, "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def _bit_by_bit(draft: NodeDraft) -> Value:
    dtype, mask = draft.dtype, draft.constant(1)
    if draft.op_type == "BitwiseAnd" and mask is not None and mask.ndim == 0:
        modulus = int(mask) + 1
        if modulus > 0 and modulus.bit_count() == 1 and modulus <= np.iinfo(dtype).max:
            return draft.inputs[0] % modulus
    a, b = (cast(value, np.int64) for value in draft.inputs)
    if (width := 8 * dtype.itemsize) < 64:
        both = _common_bits(draft, a % 2**width, b % 2**width, width)
    else:
        sign_a, sign_b = ((x < 0).astype(np.int64) for x in (a, b))
        sign_bit = -(2**63)
        both = (
            _common_bits(draft, a - sign_a * sign_bit, b - sign_b * sign_bit, 63) + sign_a * sign_b * sign_bit
        )
    if draft.op_type == "BitwiseAnd":
        return cast(both, dtype)
    return cast((a - both) + (b if draft.op_type == "BitwiseOr" else b - both), dtype)


@spelled_below(18, "BitwiseNot")
def _complement(draft: NodeDraft) -> Value:
    return draft.op("Sub", ~np.zeros((), draft.dtype), draft.inputs[0])


@spelled_below(28, "BitShift")
def _shift_of_signed(draft: NodeDraft) -> Value | None:
    if draft.dtype.kind != "i":
        return None
    (x, amount), width = draft.inputs, 8 * draft.dtype.itemsize
    is_within, places = (amount > -1) & (amount < width), amount.astype(np.uint64) % width
    bits = cast(x, np.int64)
    if draft.attributes.get("direction") == "LEFT":
        shifted = draft.op("BitShift", bits.astype(np.uint64), places, direction="LEFT").astype(np.int64)
        return cast(draft.op("Where", is_within, shifted, 0), draft.dtype)
    # Shifting the complement of a negative number brings in the ones.
    is_negative = bits < 0
    plain = draft.op("Where", is_negative, -1 - bits, bits).astype(np.uint64)
    shifted = draft.op(
        "Where", is_within, draft.op("BitShift", plain, places, direction="RIGHT").astype(np.int64), 0
    )
    return cast(draft.op("Where", is_negative, -1 - shifted, shifted), draft.dtype)


@step(UP, 24, "Cast", "CastLike")
@step(DOWN, 24, "Cast", "CastLike")
def _infinity_to_fnuz(draft: NodeDraft) -> None:
    target = draft.node.outputs[0].dtype
    changed = target is not None and target.name.endswith("FNUZ") and draft.attributes.get("saturate", 1)
    require(not changed, "opset 24 changes what infinity saturates to in this type")


@step(DOWN, 24, "Cast", "CastLike")
@step(DOWN, 19, "Cast", "CastLike", "QuantizeLinear")
def _drop_options_of_float8(draft: NodeDraft) -> None:
    result = draft.node.outputs[0].dtype
    if result is not None and not result.name.startswith("FLOAT8"):
        draft.attributes.pop("saturate", None)
        draft.attributes.pop("round_mode", None)


@spelled_below(15, "CastLike")
def _cast_to_a_known_type(draft: NodeDraft) -> Value:
    return cast(draft.inputs[0], known_dtype(draft.inputs[1]))
