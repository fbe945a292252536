"""onnxruntime's activations, normalisations and quantised operators, from its schemas."""

from __future__ import annotations

from typing import Any

import numpy as np

from .activations import gelu, swish
from .elements import along
from .normalization import layer_normalization, rms_normalization
from .registry import Array, NotDefined, define

MICROSOFT = "com.microsoft."
_EPSILON = float(np.float32(1e-12))


@define(MICROSOFT + "Gelu", MICROSOFT + "BiasGelu", MICROSOFT + "FastGelu")
def biased_gelu(x: Array, bias: Any = None, *, operator: str) -> Array:
    return gelu(x if bias is None else x + bias, approximate="tanh" if "Fast" in operator else "none")


@define(MICROSOFT + "QuickGelu")
def quick_gelu(x: Array, *, alpha: float = float(np.float32(1.702))) -> Array:
    return swish(x, alpha=alpha)


@define(MICROSOFT + "SkipLayerNormalization")
def skip_layer_normalization(
    x: Array, skip: Array, gamma: Array, beta: Any = None, bias: Any = None, *, epsilon: float = _EPSILON
) -> tuple[Array, ...]:
    total = x + skip + (0 if bias is None else bias)
    return *layer_normalization(total, gamma, beta, epsilon=epsilon), total


@define(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Array, skip: Array, gamma: Array, bias: Any = None, *, epsilon: float = _EPSILON
) -> tuple[Array, ...]:
    total = x + skip + (0 if bias is None else bias)
    y, inverse = rms_normalization(total, gamma, epsilon=epsilon)
    return y, np.zeros_like(inverse), inverse, total


def codes_in(packed: Array, bits: int) -> Array:
    """The codes in the bytes of the last axis, low bits first."""
    if 8 % bits:
        raise NotDefined(f"codes of {bits} bits")
    codes = np.stack([packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@define(MICROSOFT + "MatMulNBits")
def product_with_codes(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    if weight_prepacked:
        raise NotDefined("the layout is a provider's own")
    y = np.zeros((*a.shape[:-1], N))
    if b.size:
        block = np.arange(K) // block_size if groups is None else groups[:K]
        zeros = np.full((N, 1), 2 ** (bits - 1)) if zero_points is None else zero_points.reshape(N, -1)
        zeros = (codes_in(zeros, bits) if zeros.dtype == np.uint8 else zeros).astype(np.float64)
        packed, scales = b.reshape(N, -1), scales.reshape(N, -1)
        for start in range(0, N, 256):  # A whole vocabulary's weights would be large as float64.
            rows = slice(start, start + 256)
            zero = zeros[rows] if zero_points is None else zeros[rows].take(block, 1)
            y[..., rows] = a @ ((codes_in(packed[rows], bits)[:, :K] - zero) * scales[rows].take(block, 1)).T
    return y if bias is None else y + bias


@define(MICROSOFT + "GatherBlockQuantized")
def gather_codes(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Any = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    gather_axis, quantize_axis = gather_axis % data.ndim, quantize_axis % data.ndim
    is_packed, size, wanted = data.dtype == np.uint8, data.shape[gather_axis], indices.ravel()
    found = (wanted >= -size) & (wanted < size)
    rows = np.where(found, wanted % size, 0)

    def unpacked(x: Array) -> Array:
        return (codes_in(x, bits) if is_packed else x).astype(np.float64)

    codes = unpacked(data.take(rows, gather_axis))
    positions = [rows if axis == gather_axis else np.arange(n) for axis, n in enumerate(codes.shape)]
    positions[quantize_axis] = positions[quantize_axis] // block_size if block_size else np.zeros(1, int)
    block = np.ix_(*(at if n > 1 else at[:1] * 0 for at, n in zip(positions, scales.shape, strict=True)))
    zero = is_packed * 2 ** (bits - 1) if zero_points is None else unpacked(zero_points)[block]
    y = np.where(along(found, gather_axis, data.ndim), (codes - zero) * scales[block], 0.0)
    return y.reshape(*y.shape[:gather_axis], *indices.shape, *y.shape[gather_axis + 1 :])
