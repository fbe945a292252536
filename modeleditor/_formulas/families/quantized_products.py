"""Matrix products with quantised weights. Products of codes are summed exactly, as integers."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from modeleditor._formulas.families import FLOATS, Ops, Term, cover, formula, require, require_shape
from modeleditor._formulas.families.qlinear import BYTES, scalar
from modeleditor._formulas.registry import plain_form

_FP4 = np.array([0, 1, 128, 192, 64, 96, 32, 48]) / 192
_NF4 = np.array([
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
])  # fmt: skip
_CODEBOOKS = (np.concatenate([_FP4, -_FP4]), _NF4)


@formula(
    "QGemm",
    "A:TA a_scale:T a_zero_point:TA B:TB b_scale:T b_zero_point:TB C:TC? y_scale:T? y_zero_point:TYZ?",
    "Y:TY",
    T="float",
    TA=BYTES,
    TB=BYTES,
    TC="int32",
    TYZ=BYTES,
    TY=f"float {BYTES}",
)
def gemm(
    op: Ops, a: Term, a_scale: Term, a_zero: Term, b: Term, b_scale: Term, b_zero: Term, c: Term | None,
    scale: Term | None, zero: Term | None, *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
) -> Term:  # fmt: skip
    """Gemm on quantised matrices. C is in the units of their product. Without y_scale, Y is float."""
    require_shape(a, None, None)
    require_shape(b, None, None)
    require((scale is None) == (zero is None), "y_scale and y_zero_point must be given together")
    left, right = a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b
    sums = op.MatMulInteger(left, right, scalar(a_zero), b_zero)
    y = (sums + c if c else sums).cast(np.float32) * (scalar(a_scale) * alpha * b_scale)
    return op.QuantizeLinear(y, scalar(scale), scalar(zero)) if scale and zero else y


@formula(
    "MatMulIntegerToFloat",
    "A:T1 B:T2 a_scale:T3 b_scale:T3 a_zero_point:T1? b_zero_point:T2? bias:T3?",
    "Y:T3",
    T1=BYTES,
    T2=BYTES,
    T3="float float16",
)
def scaled_product(
    op: Ops, a: Term, b: Term, a_scale: Term, b_scale: Term, a_zero: Term | None, b_zero: Term | None,
    bias: Term | None,
) -> Term:  # fmt: skip
    """MatMulInteger, times both scales, plus a bias."""
    y = op.MatMulInteger(a, b, a_zero, b_zero).cast(np.float32) * (a_scale.widened() * b_scale.widened())
    return (y + bias.widened() if bias else y).cast(a_scale.dtype)


@formula(
    "DynamicQuantizeMatMul", "A:T1 B:T2 b_scale:T1 b_zero_point:T2? bias:T1?", "Y:T1", T1="float", T2=BYTES
)
def dynamic_product(op: Ops, a: Term, b: Term, b_scale: Term, b_zero: Term | None, bias: Term | None) -> Term:
    """DynamicQuantizeLinear of A, and then MatMulIntegerToFloat."""
    codes, a_scale, a_zero = op.DynamicQuantizeLinear(a, outputs=3)
    return scaled_product(op, codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@formula("MatMulBnb4", "A:T1 B:T2 absmax:T1", "Y:T1", T1=FLOATS, T2="uint8")
def codebook_product(
    op: Ops, a: Term, b: Term, absmax: Term, *,
    K: int, N: int, block_size: int, quant_type: int, transB: int = 1, training_mode: int = 0,
) -> Term:  # fmt: skip
    """MatMul with an [N, K] matrix of FP4 (quant_type 0) or NF4 (1) codes, scaled in blocks."""
    require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    cover(quant_type in (0, 1), f"quant_type {quant_type} is not supported")
    require_shape(b, (N * K + 1) // 2)
    require_shape(absmax, blocks := -(-N * K // block_size))
    byte = np.arange(256)
    pairs = _CODEBOOKS[quant_type].astype(np.float32)[np.stack([byte >> 4, byte & 15], 1)]
    levels = op.Gather(pairs, b.cast(np.int32)).reshape(-1).slice(0, 0, N * K)
    peaks = op.Expand(absmax.widened().unsqueeze(1), [blocks, min(block_size, N * K)])
    weights = (levels * peaks.reshape(-1).slice(0, 0, N * K)).cast(a.dtype).reshape(N, K)
    return a @ (weights.transpose(1, 0) if transB else weights)


def fields(op: Ops, packed: Term, bits: int) -> Term:
    """The codes in the bytes of the last axis, low bits first, as floats."""
    cover(bits in (2, 4, 8), f"codes of {bits} bits are not supported")
    shifted = packed.cast(np.int32).unsqueeze(-1) // np.array([2**at for at in range(0, 8, bits)], np.int32)
    return op.Mod(shifted, 2**bits).reshape(*[0] * (packed.rank - 1), -1).cast(np.float32)


@plain_form("MatMulNBits")
def block_product(
    op: Ops, a: Term, b: Term, scales: Term, zeros: Term | None, groups: Term | None, bias: Term | None, *,
    K: int, N: int, block_size: int, bits: int = 4, weight_prepacked: int = 0,
) -> Term:  # fmt: skip
    cover(not weight_prepacked, "the weights are prepacked for a provider")
    blocks = groups.slice(0, 0, K) if groups else op.arange(K) // block_size
    middle: Term | float = 2.0 ** (bits - 1)
    if zeros:
        rows = zeros.reshape(N, -1)
        middle = op.Gather(
            fields(op, rows, bits) if rows.dtype == np.uint8 else rows.widened(), blocks, axis=1
        )
    steps = fields(op, b.reshape(N, -1), bits).slice(1, 0, K) - middle
    y = a.widened() @ (steps * op.Gather(scales.widened().reshape(N, -1), blocks, axis=1)).transpose(1, 0)
    return (y + bias.widened() if bias else y).cast(a.dtype)


def _scaled_product(
    op: Ops, a: Term, weights: Term, scales: Term, block_size: int, bias: Term | None
) -> Term:
    """The weights are [column, depth], and the scales [column, block]."""
    require(block_size > 0, f"block_size must be positive, not {block_size}")
    require_shape(weights, None, a.size(-1))
    require_shape(scales, weights.size(0), (a.size(-1) + (block_size - 1)) // block_size)
    require_shape(bias, weights.size(0))
    y = a @ (weights * op.Gather(scales, op.arange(a.size(-1)) // block_size, axis=1)).transpose(1, 0)
    return y + bias.widened() if bias else y


@formula(
    "MatMulBlockQuantizedFp8Weight",
    "A:T B:T1 b_scale:T2 a_scale:T2? bias:T?",
    "Y:T",
    T="float16 bfloat16",
    T1="float8e4m3fn",
    T2="float",
)
def float8_product(
    op: Ops, a: Term, b: Term, scales: Term, a_scale: Term | None, bias: Term | None, *, block_size: int = 128
) -> Term:
    """A product with float8 weights, scaled in blocks. With a_scale, A is rounded to float8 too."""
    x = a.widened()
    if a_scale:
        x = (x / a_scale.reshape()).cast(b.dtype).cast(np.float32) * a_scale.reshape()
    return _scaled_product(op, x, b.cast(np.float32), scales, block_size, bias).cast(a.dtype)


@formula(
    "MatMulBlockQuantizedFp4Weight",
    "A:T B:T1 weight_scale:T2 weight_scale_2:T3 input_scale:T3? bias:T?",
    "Y:T",
    T="float16 bfloat16",
    T1="uint8",
    T2="uint8",
    T3="float",
)
def float4_product(
    op: Ops, a: Term, b: Term, scales: Term, factor: Term, input_scale: Term | None, bias: Term | None, *,
    block_size: int = 16,
) -> Term:  # fmt: skip
    """A product with float4 weights, scaled in blocks by float8 codes. input_scale has no effect."""

    def decoded(codes: Term, dtype: type, count: int) -> Term:
        return op.Gather(
            np.arange(count, dtype=np.uint8).view(dtype).astype(np.float32), codes.cast(np.int32)
        )

    weights = decoded(fields(op, b, 4), ml_dtypes.float4_e2m1fn, 16)
    scales = decoded(scales, ml_dtypes.float8_e4m3fn, 256) * factor.reshape()
    return _scaled_product(op, a.widened(), weights, scales, block_size, bias).cast(a.dtype)
