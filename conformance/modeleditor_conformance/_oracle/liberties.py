"""What a target may lose if it does not mean to be as precise as the model's types."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from .._claims.claims import Precision
from .bounds.functions import FUNCTIONS
from .estimate import Estimate, magnitude, open_where

_PRODUCTS = re.compile("MatMul|Gemm|Conv|Einsum|Attention|RNN|GRU|LSTM|MoE")
_APPROXIMATED = re.compile(
    "Softmax|Norm|LRN|Pow|Div|Sqrt|Reciprocal|Log|L2|Lp|Gelu|GLU|Attention|RNN|GRU|LSTM"
)
_FAST_RELATIVE, _FAST_ABSOLUTE = 2.0**-11, 2.0**-14
_HALF = np.finfo(np.float16)
_HALF_ULPS = 4


def as_read(operand: Estimate, operator: str, precision: Precision) -> Estimate:
    """TF32 has the digits of float16 and the range of float32, and may be reached by truncation."""
    if precision == "float16":
        return _narrowed(operand)
    if precision == "tf32" and _PRODUCTS.search(operator):
        return _loosened(operand, float(_HALF.eps), 0.0)
    return operand


def as_written(result: Estimate, operator: str, precision: Precision, computes: bool) -> Estimate:
    if precision != "float32" and (operator in FUNCTIONS or _APPROXIMATED.search(operator)):
        result = _loosened(result, _FAST_RELATIVE, _FAST_ABSOLUTE)
    return _narrowed(result, _HALF_ULPS if computes else 1) if precision == "float16" else result


def _is_floats(estimate: Estimate) -> bool:
    return estimate.is_float and isinstance(estimate.value, np.ndarray)


def _loosened(estimate: Estimate, relative: float, absolute: float) -> Estimate:
    if not _is_floats(estimate):
        return estimate
    return replace(
        estimate, error=np.asarray(estimate.error + magnitude(estimate.value) * relative + absolute)
    )


def _narrowed(estimate: Estimate, ulps: int = 1) -> Estimate:
    """What float16 holds exactly stays exact, or every scale of a Resize would open its shape."""
    if not _is_floats(estimate):
        return estimate
    size = magnitude(estimate.value)
    is_kept = (size.astype(np.float16) == size) & (size >= _HALF.smallest_normal) | (size == 0)
    if (is_kept := is_kept & (estimate.error == 0)).all():
        return estimate
    loose = _loosened(estimate, ulps * float(_HALF.eps), float(_HALF.smallest_normal)).error
    return replace(
        estimate, error=np.asarray(open_where(size + loose > _HALF.max, np.where(is_kept, 0, loose)))
    )
