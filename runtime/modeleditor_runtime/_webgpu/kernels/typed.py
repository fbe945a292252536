"""Formulas that serve every kind of number, and conversions between element types."""

from __future__ import annotations

import re

import ml_dtypes
import numpy as np

from ..._interface.node import Node
from ..shaders.elements import BOOL, E8M0, ELEMENTS, F32, F64, I32, I64, U32, U64, DType

_SUFFIXES = {
    "float": "f32",
    "signed": "i32",
    "unsigned": "u32",
    "bool": "u32",
    "int64": "i64",
    "uint64": "u64",
}
_COMPUTING_TYPES = {"f32": F32, "i32": I32, "u32": U32, "i64": I64, "u64": U64, "f64": F64}
_E8M0_THRESHOLDS = {"up": 1, "nearest": 1 << 22, "down": 1 << 23}


def suffix(dtype: DType) -> str:
    return "f64" if dtype == F64 else _SUFFIXES[ELEMENTS[dtype].category]


def typed(formula: str, dtype: DType) -> str:
    """Point each call of the form `add_T(` to that function of library/typed.wgsl for `dtype`."""
    return re.sub(r"_T\(", f"_{suffix(dtype)}(", formula)


def computing_type(dtype: DType) -> DType:
    """The type of 32 or 64 bits in which a shader holds `dtype`."""
    return _COMPUTING_TYPES[suffix(dtype)]


def is_float(dtype: DType) -> bool:
    return suffix(dtype).startswith("f")


def output_type(node: Node) -> DType:
    """The type of the first output, which is known of every node that the provider claims."""
    value_type = node.output_types[0]
    assert value_type is not None and value_type.dtype is not None
    return value_type.dtype


def decline_interpolation(dtype: DType) -> str | None:
    """Why weighted sums of this type cannot be taken in f32, or None if they can."""
    if dtype == F32 or ELEMENTS[dtype].bits <= 16:
        return None
    return f"interpolating type {dtype} needs more digits than float32 has"


def literal(value: float, dtype: DType) -> str:
    """A constant that follows from the type. Any other belongs in a uniform, or it costs a shader."""
    words = np.array([value], computing_type(dtype)).view(np.uint32).tolist()
    if len(words) == 2:
        return f"vec2({words[0]}u, {words[1]}u)"
    return f"bitcast<{ELEMENTS[dtype].wgsl}>({words[0]}u)"


def limits(dtype: DType) -> tuple[float, float]:
    """The identities of the maximum and of the minimum."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (0, 1) if dtype == BOOL else (int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max))


def converted(value: str, source: DType, target: DType, saturate: int = 1, round_mode: str = "up") -> str:
    """ONNX's Cast of an expression. Storing it as `target` does the last rounding, or wraps it."""
    if source == target:
        return value
    if target == BOOL:
        return typed(f"u32(nonzero_T({value}))", source)
    have, want = suffix(source), suffix(target)
    if want == "f32":
        return _into_range(_to_f32(value, source, target), target, saturate, round_mode)
    if have[1:] == want[1:] == "32" and have != "f32":
        return f"{want}({value})"
    if is_float(source) and ELEMENTS[target].bits < 8:
        # ONNX leaves values out of range undefined, but its examples make them zero for these types.
        low, high = limits(target)
        return f"{want}(i32(zero_outside({_to_f32(value, source, target)}, {low}.0, {high}.0)))"
    value, have = _widened(value, have)
    if want == "f64":
        return f"f64_from_{have}({value})"
    if is_float(source):
        value = f"i64_from_{have}({value})"
    return value if want[1:] == "64" else f"{want}(({value}).x)"


def _widened(value: str, have: str) -> tuple[str, str]:
    if have == "i32":
        return f"i64_from_i32({value})", "i64"
    return (f"vec2({value}, 0u)", "u64") if have == "u32" else (value, have)


def _to_f32(value: str, source: DType, target: DType) -> str:
    have = suffix(source)
    if have == "f32":
        return value
    if ELEMENTS[source].bits <= (32 if target == F32 else 16):
        return f"f32({value})"
    value, have = _widened(value, have)
    return f"f32_from_{have}({value}, {str(target != F32).lower()})"


def _into_range(value: str, target: DType, saturate: int, round_mode: str) -> str:
    if target == E8M0:
        if round_mode not in _E8M0_THRESHOLDS:
            raise ValueError(f"round_mode {round_mode!r} is unknown")
        return f"round_to_e8m0({value}, {_E8M0_THRESHOLDS[round_mode]}u, {str(bool(saturate)).lower()})"
    if saturate and ELEMENTS[target].bits == 8:
        largest = float(ml_dtypes.finfo(target).max)
        return f"min_f32(max_f32({value}, {-largest}), {largest})"
    return value
