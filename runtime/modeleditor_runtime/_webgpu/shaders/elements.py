"""How each element type is held in buffers and in shader variables.

Weights, inputs and outputs are *packed*: ONNX's byte layout. An intermediate narrower than 32 bits takes a
whole word per element, already decoded, so that threads never share a word that they write. On
hardware, a kernel whose threads each write four neighbours leaves float16 and bfloat16 packed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

DType = np.dtype[Any]
Category = Literal["float", "signed", "unsigned", "bool", "int64", "uint64", "opaque"]


@dataclass(frozen=True, eq=False)
class Element:
    category: Category
    wgsl: str
    """The type of a value in a shader."""
    bits: int
    decode: str = ""
    """For a narrow type: the value, from `bits`, a u32 whose higher bits are zero."""
    encode: str = ""
    """For a narrow type: the bits, from `value`. Higher bits may hold anything."""

    @property
    def words(self) -> int:
        """Words per element, when not packed."""
        return max(1, self.bits // 32)


def _signed(bits: int) -> Element:
    return Element("signed", "i32", bits, f"(i32(bits << {32 - bits}u) >> {32 - bits}u)", "u32(value)")


def _unsigned(bits: int) -> Element:
    return Element("unsigned", "u32", bits, "bits", "value")


def _small_float(bits: int, family: str, *layout: int) -> Element:
    arguments = "".join(f", {number}u" for number in layout)
    return Element(
        "float", "f32", bits, f"decode_{family}(bits{arguments})", f"encode_{family}(value{arguments})"
    )


F32, F16, BF16, F64 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.float64))
I8, I16, I32, I64 = map(np.dtype, (np.int8, np.int16, np.int32, np.int64))
U8, U16, U32, U64 = map(np.dtype, (np.uint8, np.uint16, np.uint32, np.uint64))
I4, U4, I2, U2 = map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2))
BOOL = np.dtype(np.bool_)
E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
# Scratch types, for the state that one dispatch leaves to the next.
F32_PAIR, U32_QUAD = np.dtype(np.complex64), np.dtype("V16")

# The 6-bit types take a byte each, as they do in NumPy.
_SMALL_FLOATS: dict[DType, Element] = {
    np.dtype(ml_dtypes.float8_e4m3fn): _small_float(8, "e4m3"),
    np.dtype(ml_dtypes.float8_e4m3fnuz): _small_float(8, "fnuz", 3, 8),
    np.dtype(ml_dtypes.float8_e5m2): Element(
        "float", "f32", 8, "decode_f16(bits << 8u)", "encode_e5m2(value)"
    ),
    np.dtype(ml_dtypes.float8_e5m2fnuz): _small_float(8, "fnuz", 2, 16),
    E8M0: Element("float", "f32", 8, "decode_e8m0(bits)", "bitcast<u32>(value) >> 23u"),
    np.dtype(ml_dtypes.float6_e2m3fn): _small_float(8, "finite", 6, 3, 1),
    np.dtype(ml_dtypes.float6_e3m2fn): _small_float(8, "finite", 6, 2, 3),
    np.dtype(ml_dtypes.float4_e2m1fn): _small_float(4, "finite", 4, 1, 1),
}

ELEMENTS: dict[DType, Element] = {
    **_SMALL_FLOATS,
    F32: Element("float", "f32", 32),
    F16: Element("float", "f32", 16, "decode_f16(bits)", "encode_f16(value)"),
    BF16: Element("float", "f32", 16, "bitcast<f32>(bits << 16u)", "encode_bf16(value)"),
    I2: _signed(2),
    I4: _signed(4),
    I8: _signed(8),
    I16: _signed(16),
    I32: Element("signed", "i32", 32),
    I64: Element("int64", "vec2<u32>", 64),
    U2: _unsigned(2),
    U4: _unsigned(4),
    U8: _unsigned(8),
    U16: _unsigned(16),
    U32: Element("unsigned", "u32", 32),
    U64: Element("uint64", "vec2<u32>", 64),
    BOOL: Element("bool", "u32", 8, "min(bits, 1u)", "value"),
    F64: Element("opaque", "vec2<u32>", 64),
    F32_PAIR: Element("opaque", "vec2<f32>", 64),
    U32_QUAD: Element("opaque", "vec4<u32>", 128),
}

FLOATS = frozenset({F32, F16, BF16})
INTEGERS = frozenset({I8, I16, I32, I64, U8, U16, U32, U64})
NUMBERS = FLOATS | INTEGERS
STORABLE = frozenset(ELEMENTS) - {U32_QUAD}
"""What can be moved about. float64 is among them, although no shader does arithmetic on it."""
REALS = STORABLE - {F32_PAIR}
"""What can be compared and converted."""


def packed_size(dtype: DType, count: int) -> int:
    return (count * ELEMENTS[dtype].bits + 7) // 8
