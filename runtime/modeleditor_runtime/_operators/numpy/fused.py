"""The operators that fusion passes write, defined by the kernels of their parts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._interface.fused import DOMAIN, decode_steps
from ..._interface.node import Node
from ..kernels import attributes_of, bind, in_float32, operator
from ..operands import Array
from ..windows import conv_windows
from .arithmetic import clip_by_attributes
from .convolution import conv
from .matmul import matmul
from .quantization import conv_integer, matmul_integer

_NEWEST = 1 << 30


@functools.lru_cache(maxsize=4096)
def _bound_steps(text: str) -> list[tuple[Callable[..., Array], tuple[int, ...], set[int]]]:
    """Each step's kernel, its operands, and those that no later step reads."""
    bound = []
    read_later: set[int] = set()
    for op_type, operands, attributes in reversed(decode_steps(text)):
        kernel: Callable[..., Array]
        if op_type == "Clip":
            kernel = functools.partial(clip_by_attributes, **{"min": -np.inf, "max": np.inf, **attributes})
        else:
            node = Node(op_type, "", op_type, _NEWEST, (), ("",), attributes, (), ())
            kernel = bind(node)
        bound.append((kernel, operands, set(operands) - read_later))
        read_later.update(operands)
    return bound[::-1]


@operator("QuantizedElementwise", domain=DOMAIN)
@operator("Elementwise", domain=DOMAIN)
@in_float32
def elementwise(*operands: Array, steps: str = "[]") -> Array:
    registers: list[Any] = list(operands)
    for kernel, sources, finished in _bound_steps(steps):
        registers.append(kernel(*[registers[source] for source in sources]))
        for source in finished:
            registers[source] = None
    return registers[-1]


@operator("FusedMatMul", domain=DOMAIN)
@in_float32
def fused_matmul(
    a: Array, b: Array, *operands: Array, steps: str = "[]", trans_a: int = 0, trans_b: int = 0
) -> Array:
    return elementwise(matmul(a.mT if trans_a else a, b.mT if trans_b else b), *operands, steps=steps)


@operator("FusedConv", domain=DOMAIN)
@in_float32
@attributes_of(conv_windows)
def fused_conv(
    x: Array, w: Array, bias: Array | None = None, *operands: Array, steps: str = "[]", **attributes: Any
) -> Array:
    return elementwise(conv(x, w, bias, **attributes), *operands, steps=steps)


@operator("IntegerMatMul", domain=DOMAIN)
def integer_matmul(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None, *operands: Array, steps: str
) -> Array:
    return elementwise(matmul_integer(a, b, a_zero, b_zero).astype(np.float32), *operands, steps=steps)


@operator("IntegerConv", domain=DOMAIN)
@attributes_of(conv_windows)
def integer_conv(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, *operands: Array,
    steps: str, **attributes: Any,
) -> Array:  # fmt: skip
    sums = conv_integer(x, w, x_zero, w_zero, **attributes)
    return elementwise(sums.astype(np.float32), *operands, steps=steps)
