"""Changes of element type."""

from __future__ import annotations

import numpy as np

from ..types import BOOL, STRING, bit_width, code, is_float, is_integer, limits
from . import ANY, FINITE, Draft, generator
from .elementwise import map_shape

_INTEGER_TEXT = ("0", "1", "7", "42", "100", "127")
_FLOAT_TEXT = (*_INTEGER_TEXT, "-2.5", "3.14", "1e-5", "1E4", "INF", "-INF", "NaN", "+inf")
# A pair of types gets few cases, and conversions go wrong at the special values.
_CAST_STYLES = (*ANY, *("edges", "huge", "infinite", "nan") * 3)


def _castable(case: Draft, source: np.dtype, target: np.dtype) -> np.ndarray:
    """Data whose conversion is defined."""
    if source == STRING:
        texts = np.array(_FLOAT_TEXT if is_float(target) else _INTEGER_TEXT, object)
        return np.array(texts[case.integers(case.shape(), 0, len(texts) - 1)], object)
    shape = case.shape() if target == STRING else map_shape(case)
    if "e8m0" in target.name and source != BOOL:
        return case.array(shape, source, FINITE, low=2**-6)
    if is_float(source) and is_integer(target):
        low, high = limits(target)
        data = case.array(shape, source, FINITE, low=low, high=high)
        rounded = data.astype(np.float64)  # rounding to the source type may have left the range
        return np.where((rounded < low) | (rounded >= high + 1), np.ones((), source), data)
    has_nan = not is_float(target) or bit_width(target) >= 8
    return case.array(shape, source, _CAST_STYLES if has_nan else FINITE)


@generator("Cast", "CastLike")
def cast(case: Draft) -> None:
    source = case.type("T1")
    allowed = case.allowed_types("T2")
    # A float's digits as text are not defined, nor is text as a truth value or a very narrow number.
    if source == STRING:
        allowed = tuple(
            dtype for dtype in allowed if dtype.kind in "iu" or dtype.name in ("float32", "float64")
        )
    elif source.kind not in "iu":
        allowed = tuple(dtype for dtype in allowed if dtype != STRING)
    target = case.type_among(
        allowed if case.one_in(8) else tuple(dtype for dtype in allowed if dtype != source)
    )
    if "float8" in target.name:
        case.attribute("saturate", 0, 1)
    if "e8m0" in target.name:
        case.attribute("round_mode", "down", "nearest", "up")
    data = _castable(case, source, target)
    if case.op_type == "Cast":
        case.emit(data, to=code(target))
    else:
        case.emit(data, case.weights(case.shape(0, 1, budget=4), target))


@generator("BitCast")
def bit_cast(case: Draft) -> None:
    source = case.type("T1")
    # Most bytes are not a valid bool.
    allowed = (dtype for dtype in case.allowed_types("T2") if dtype != BOOL or source == BOOL)
    target = case.type_among(tuple(dtype for dtype in allowed if bit_width(dtype) == bit_width(source)))
    case.emit(case.array(case.shape(), source), to=code(target))
