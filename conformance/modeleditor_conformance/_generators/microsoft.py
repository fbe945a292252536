"""onnxruntime's own operators, as published language models use them."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from ._arrays import MODERATE
from ._draft import Draft
from ._registry import generator
from ._types import FLOAT16, FLOAT32, INT32, UINT8
from .attention import HEAD_SIZES, key_length, rotation_tables
from .movement import replaced
from .normalization import EPSILONS, samples
from .quantization import scales

MICROSOFT = "com.microsoft"


def _float_type(case: Draft) -> np.dtype:
    return case.type_among((FLOAT32, FLOAT16))


@generator("Gelu", "FastGelu", "BiasGelu", "QuickGelu", domain=MICROSOFT)
def gelu(case: Draft) -> None:
    dtype, shape = _float_type(case), case.shape(1)
    case.attribute("alpha", 1.0, -0.5)
    biased = case.op_type == "BiasGelu" or case.optional("bias")
    case.emit(case.array(shape, dtype), case.weights(shape[-1:], dtype) if biased else None)


@generator("SimplifiedLayerNormalization", since=14)
def simplified_layer_norm(case: Draft) -> None:
    dtype, shape = _float_type(case), case.shape(1, 4, empty=False)
    axis = case.axis(len(shape)) if case.one_in(3) else -1
    case.attribute("epsilon", *EPSILONS)
    case.emit(samples(case, shape, dtype), case.weights(shape[axis:], dtype), axis=axis, stash_type=1)


@generator("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(case: Draft) -> None:
    dtype, shape = _float_type(case), case.shape(2, 3, empty=False)
    skip = case.pick((shape, shape, (1, *shape[1:]), shape[1:])) if len(shape) == 3 else shape
    case.attribute("epsilon", *EPSILONS)
    case.emit(
        samples(case, shape, dtype),
        case.weights(skip, dtype),
        case.weights(shape[-1:], dtype),
        beta=case.weights(shape[-1:], dtype) if case.optional("beta") else None,
        bias=case.weights(shape[-1:], dtype) if case.flag() else None,
        outputs=[True, False, False, case.flag()],
    )


@generator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(case: Draft) -> None:
    dtype, batch, length, heads = _float_type(case), case.size(3), case.size(17), case.between(1, 4)
    half = case.pick((1, 2, 3, 4, 8, 16))
    rotated = case.attribute("rotary_embedding_dim", 2 * max(half // 2, 1))
    case.attribute("interleaved", 1)
    shape = (batch, length, heads * 2 * half) if case.flag() else (batch, heads, length, 2 * half)
    positions = case.integers((1,), 0, 5) if case.one_in(3) else case.integers((batch, length), 0, 23)
    tables = rotation_tables(case, (24, (rotated or 2 * half) // 2), dtype)
    case.emit(
        case.array(shape, dtype), positions, *tables, num_heads=heads if rotated or case.flag() else None
    )


@generator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(case: Draft) -> None:
    dtype, kv_heads, rotary = _float_type(case), case.between(1, 3), case.flag()
    heads, size = kv_heads * case.between(1, 3), case.pick((16, 32, 64) if rotary else (8, 16, 24, 64))
    stage = case.pick(("prompt", "token", "token", "later prompt"))
    batch = 1 if stage == "later prompt" else case.size(3)
    length = 1 if stage == "token" else case.size(33)
    past = 0 if stage == "prompt" else key_length(case)
    known = np.full(batch, past)
    if stage == "token" and case.flag():  # sequences of different lengths
        known[1:] = case.integers((batch - 1,), 0, past)
    capacity = (
        past + length + case.below(3) if case.one_in(3) else past
    )  # a buffer of fixed size, or a growing one
    caches: list[np.ndarray | None] = [None, None]
    if capacity or case.flag():
        # Zeros beyond each sequence's end, where the result may be a copy or be cleared.
        unused = (np.arange(capacity) >= known[:, None])[:, None, :, None]
        caches = [np.where(unused, 0, case.weights((batch, kv_heads, capacity, size), dtype)) for _ in caches]
    projections = [
        case.weights((batch, length, count * size), dtype) for count in (heads, kv_heads, kv_heads)
    ]
    operands = [np.concatenate(projections, -1), None, None] if case.one_in(3) else projections
    tables = rotation_tables(case, (300, case.pick((size // 2, 8))), dtype) if rotary else ()
    if rotary:
        case.attribute("rotary_interleaved", 1)
    case.attribute("scale", 0.5)
    if case.flag():
        case.attribute("local_window_size", 1, 2, 5)
        case.attribute("softcap", 2.0)
    case.emit(
        *operands,
        *caches,
        (known + length - 1).astype(INT32),
        np.asarray(past + length, INT32),
        *tables,
        head_sink=case.weights((heads,), dtype) if case.one_in(8) else None,
        num_heads=heads,
        kv_num_heads=kv_heads,
        do_rotary=int(rotary),
        outputs=3,
        rank=4,
    )


@generator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(case: Draft) -> None:
    dtype, batch, heads, queries = _float_type(case), case.size(3), case.between(1, 4), case.size(33)
    size = case.pick(HEAD_SIZES)
    past = case.size(9) if case.one_in(4) else 0
    causal = case.attribute("unidirectional", 0, 1)
    keys = key_length(case) if not causal and not past and case.flag() else queries
    value_size = case.pick(HEAD_SIZES) if not past and case.one_in(3) else size
    case.attribute("scale", 0.5)
    padding = None
    if not causal and case.one_in(3):
        lengths = case.integers((batch,), 1, past + keys, INT32)
        padding = lengths if case.flag() else (np.arange(past + keys) < lengths[:, None]).astype(INT32)
    bias_shape = (case.pick((batch, 1)), case.pick((heads, 1)), queries, past + keys)
    case.emit(
        case.weights((batch, queries, heads * size), dtype),
        case.weights((batch, keys, heads * size), dtype),
        case.weights((batch, keys, heads * value_size), dtype),
        case.weights((heads * (2 * size + value_size),), dtype) if case.one_in(3) else None,
        padding,
        case.weights(bias_shape, dtype) if case.flag() else None,
        *(case.weights((batch, heads, past, size), dtype) if past else None for _ in range(2)),
        num_heads=heads,
        outputs=3 if past else 1,
    )


@generator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(case: Draft) -> None:
    dtype, bits, block = _float_type(case), case.pick((4, 4, 4, 8, 2)), case.pick((16, 32, 32, 64, 128))
    blocks, columns = case.between(1, 5), case.size(65)
    inner = blocks * block - case.pick((0, 0, 0, 1, 4, 15))
    zero_points, form = None, case.below(3 if bits == 4 else 2)
    if form == 1:
        zero_points = case.integers((columns, math.ceil(blocks * bits / 8)), 0, 255, UINT8)
    elif form == 2:
        zero_points = case.uniform((columns, blocks), 0, 15, dtype)
    case.emit(
        case.array((*case.shape(1, 2, empty=False, budget=33), inner), dtype, MODERATE),
        case.integers((columns, blocks, block * bits // 8), 0, 255, UINT8),
        scales(case, case.pick(((columns, blocks), (columns * blocks,))), dtype),
        zero_points,
        bias=case.weights((columns,), dtype) if case.one_in(3) else None,
        K=inner,
        N=columns,
        bits=bits,
        block_size=block,
    )


@generator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(case: Draft) -> None:
    dtype, block = _float_type(case), case.pick((16, 32))
    stored = np.dtype(case.pick((np.uint8, ml_dtypes.uint4, ml_dtypes.int4)))
    outer, blocks = case.shape(1, 2, empty=False, budget=12), case.between(1, 3)
    bits, gather_axis, quantize_axis = 4, 0, len(outer)
    if stored == UINT8:  # packed along the last axis
        bits = case.pick((4, 8))
        shape, scale_shape = (*outer, blocks * block * bits // 8), (*outer, blocks)
        zero_shape = (*outer, math.ceil(blocks * bits / 8))
    else:
        gather_axis, quantize_axis = case.below(len(outer) + 1), case.below(len(outer) + 1)
        scale_shape = zero_shape = replaced((*outer, 3), quantize_axis, blocks)
        shape = replaced(scale_shape, quantize_axis, blocks * block - case.pick((0, 0, 5)))
    size = shape[gather_axis]
    case.emit(
        case.array(shape, stored, ("wide",)),
        case.integers(
            case.shape(1, 2, empty=False, budget=9), -size * case.flag(), size - 1, case.type("Tind")
        ),
        scales(case, scale_shape, dtype),
        case.array(zero_shape, stored, ("wide",)) if case.flag() else None,
        bits=bits,
        block_size=block,
        gather_axis=gather_axis,
        quantize_axis=quantize_axis,
    )
