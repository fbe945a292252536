"""Codes packed into bytes, and the com.microsoft operators whose weights are stored so."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..kernels import MICROSOFT, attributes_of, in_float32, narrow, operator, widen
from ..microsoft import blocks_per_column, decline_matmul_n_bits, gathered_blocks, require_block_indices
from ..operands import Array, choose, on_axis, require_one_of, require_shape, scalar
from .matmul import matmul
from .movement import pad_constant

_DEQUANTIZED_ELEMENTS = 1 << 20  # how many weights are held as floats at once


def _regroup(x: Array, size: int) -> Array:
    """The last axis, filled up with zeros and cut into groups."""
    count = -(-x.shape[-1] // size)
    x = pad_constant(x, [0] * x.ndim, (*x.shape[:-1], count * size))
    return x.reshape(*x.shape[:-1], count, size)


def _join_groups(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _digit_weights(bits: int, radix: int, group_size: int) -> tuple[int, Array, int]:
    """The radix, the weight of each digit in a group, and the bits that a group takes."""
    if bool(bits) == bool(radix or group_size) or not 0 <= bits <= 8:
        raise ValueError("give either bits, from 1 to 8, or both radix and group_size")
    radix, group_size = (1 << bits, 1) if bits else (radix, group_size)
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 1 << 63):
        raise ValueError(f"groups of {group_size} digits in radix {radix} do not fit an int64")
    return radix, radix ** np.arange(group_size), (radix**group_size - 1).bit_length()


@operator("Pack")
def pack(
    x: Array, *, axis: int = -1, bits: int = 0, group_size: int = 0, output_type: int = 2, radix: int = 0
) -> Array:
    radix, weights, width = _digit_weights(bits, radix, group_size)
    word = np.dtype(choose("output_type", output_type, {2: "u1", 12: "<u4"}))
    if x.size and int(x.max()) >= radix:
        raise ValueError(f"the code {x.max()} is not below the radix, {radix}")
    groups = np.ascontiguousarray(_regroup(np.moveaxis(x, axis, -1), len(weights)) @ weights, "<i8")
    stream = np.unpackbits(groups[..., None].view(np.uint8), -1, width, "little")
    stream = _join_groups(_regroup(_join_groups(stream), 8 * word.itemsize))
    return np.moveaxis(np.ascontiguousarray(np.packbits(stream, -1, "little")).view(word), -1, axis)


@operator("Unpack")
def unpack(
    x: Array, count: Array, *, axis: int = -1, bits: int = 0, group_size: int = 0, radix: int = 0
) -> Array:
    radix, weights, width = _digit_weights(bits, radix, group_size)
    length, words = scalar(count, "count"), np.ascontiguousarray(np.moveaxis(x, axis, -1))
    used = -(-length // len(weights)) * width
    if length < 0 or words.shape[-1] != -(-used // (8 * x.itemsize)):
        raise ValueError(f"{length} codes do not make up {words.shape[-1]} words")
    stream = np.unpackbits(words.view(np.uint8), -1, bitorder="little")[..., :used]
    groups = _regroup(stream, width) @ (1 << np.arange(width))
    codes = _join_groups(groups[..., None] // weights % radix)[..., :length]
    return np.moveaxis(codes.astype(np.uint8), -1, axis)


def split_bytes(x: Array, bits: int) -> Array:
    """The fields of each byte along the last axis, the low ones first."""
    require_one_of("bits", bits, 2, 4, 8)
    if bits == 8:
        return x
    return _join_groups(np.stack([(x >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)], -1))


def block_parameters(
    b: Array, scales: Array, zero_points: Array | None, depth: int, columns: int, bits: int, block_size: int
) -> tuple[Array, Array, Array]:
    """MatMulNBits' codes as [column, byte], and its scales and zero points as [column, block]."""
    blocks = blocks_per_column(b, scales, zero_points, depth, columns, bits, block_size)
    if zero_points is None:
        zero_points = np.broadcast_to(np.uint8(1 << bits - 1), (columns, blocks))
    elif zero_points.dtype == np.uint8:
        zero_points = split_bytes(zero_points.reshape(columns, -(-blocks * bits // 8)), bits)[:, :blocks]
    return b.reshape(columns, -1), scales.reshape(columns, blocks), zero_points.reshape(columns, blocks)


@operator("MatMulNBits", domain=MICROSOFT, declines=decline_matmul_n_bits)
@in_float32
def matmul_n_bits(
    a: Array, b: Array, scales: Array, zero_points: Array | None = None, blocks: Array | None = None,
    bias: Array | None = None, *,
    K: int, N: int, block_size: int, bits: int = 4, accuracy_level: int = 0, weight_prepacked: int = 0,
) -> Array:  # fmt: skip
    require_shape(a, "A", (*a.shape[:-1], K))
    y = np.zeros((*a.shape[:-1], N), a.dtype)
    # Empty weights stand for a projection that is left out.
    if b.size:
        codes, scales, zero_points = block_parameters(b, scales, zero_points, K, N, bits, block_size)
        if blocks is None:
            blocks = np.arange(K) // block_size
        require_block_indices(blocks, K)
        blocks = blocks[:K]
        if not 0 <= blocks.min() <= blocks.max() < scales.shape[1]:
            raise IndexError("g_idx names a block that does not exist")
        count = max(_DEQUANTIZED_ELEMENTS // K, 1)
        for part in (slice(start, start + count) for start in range(0, N, count)):
            weights = split_bytes(codes[part], bits)[:, :K].astype(a.dtype)
            weights -= zero_points[part].take(blocks, 1)
            weights *= scales[part].take(blocks, 1)
            y[..., part] = matmul(a, weights.T)
    if bias is not None:
        require_shape(bias, "bias", [N])
        y += bias
    return y


@operator("GatherBlockQuantized", domain=MICROSOFT)
@attributes_of(gathered_blocks)
def gather_block_quantized(
    data: Array, indices: Array, scales: Array, zero_points: Array | None = None, *,
    bits: int = 4, **attributes: Any,
) -> Array:  # fmt: skip
    axis, blocked, block_size, blocks = gathered_blocks(data, scales, zero_points, bits=bits, **attributes)
    packed = data.dtype == np.uint8
    shape = (*data.shape[:-1], data.shape[-1] * (8 // bits if packed else 1))
    inside = (indices >= -shape[axis]) & (indices < shape[axis])
    rows = np.where(inside, indices, 0).ravel() % max(shape[axis], 1)

    def gathered(values: Array, is_packed: bool) -> Array:
        """One value for each gathered element, from one for each block."""
        values = values.take(rows // block_size if axis == blocked else rows, axis)
        values = split_bytes(values, bits) if is_packed else values
        return values if axis == blocked else values.take(np.arange(shape[blocked]) // block_size, blocked)

    codes = data.take(rows, axis)
    y = (split_bytes(codes, bits) if packed else codes).astype(widen(scales[:0]).dtype)
    if zero_points is not None:
        y -= gathered(zero_points, packed).astype(y.dtype)
    elif packed:
        y -= 1 << bits - 1
    y *= widen(gathered(np.broadcast_to(scales, blocks), False))
    y = np.where(on_axis(inside, axis, y.ndim), y, 0)
    return narrow(y.reshape(*shape[:axis], *indices.shape, *shape[axis + 1 :]), scales.dtype)
