"""Reads and writes the element types that kernels compute with as float32."""

from __future__ import annotations

from ..emit import BYTE, FLOAT, HALF, INT, INT16, INT32, Pointer, Value

# By NumPy's names. Those that begin with "void" are moved as they are.
STORED = {
    "float32": FLOAT, "float16": HALF, "bfloat16": INT16, "uint8": BYTE, "int8": BYTE, "int32": INT32,
    "void8": BYTE, "void16": INT16, "void32": INT32, "void64": INT,
}  # fmt: skip


def decoded(stored: Value, dtype: str) -> Value:
    if dtype == "bfloat16":
        return (stored.to(INT32, unsigned=True) << 16).bits_as(FLOAT)
    if stored.kind == BYTE and "int" in dtype:
        return stored.to(INT32, dtype == "uint8").to(FLOAT)
    return stored if "void" in dtype else stored.to(FLOAT)


def encoded(value: Value, dtype: str) -> Value:
    """An integer must be whole and in range by now."""
    if dtype == "bfloat16":
        bits = value.bits_as(INT32)
        nearest_even = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
        return value.differs(value).select(0x7FC0, nearest_even).to(INT16)
    return (value.to(INT32) if "int" in dtype else value).to(STORED[dtype])


def load(source: Pointer, dtype: str, mask: Value | None = None) -> Value:
    return decoded(source.load(source.code.lanes, mask), dtype)
