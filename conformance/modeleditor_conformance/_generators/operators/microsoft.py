"""onnxruntime's own operators, as published language models use them."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ..networks import ATTENTION, EMBEDDINGS, PRODUCTS, TOKENS
from ..types import FLOAT16, FLOAT32, INT32, UINT8
from . import MODERATE, Draft, Shape, generator, replaced
from .attention import HEAD_SIZES, additive_mask, key_length, rotation_tables
from .normalization import EPSILONS, samples
from .quantization import scales

MICROSOFT = "com.microsoft"
_SMALL_FLOATS = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn)


def _float_type(case: Draft) -> np.dtype:
    return case.type_among((FLOAT32, FLOAT16))


@generator("Gelu", "FastGelu", "BiasGelu", "QuickGelu", domain=MICROSOFT)
def gelu(case: Draft) -> None:
    dtype, shape = _float_type(case), case.shape(1, real=TOKENS)
    case.attribute("alpha", 1.0, -0.5)
    biased = case.op_type == "BiasGelu" or case.optional("bias")
    case.emit(case.array(shape, dtype), case.weights(shape[-1:], dtype) if biased else None)


@generator("SimplifiedLayerNormalization", since=14)
def simplified_layer_norm(case: Draft) -> None:
    dtype, shape = _float_type(case), case.shape(1, 4, empty=False, real=TOKENS)
    axis = case.axis(len(shape)) if case.one_in(3) else -1
    case.attribute("epsilon", *EPSILONS)
    case.emit(
        samples(case, shape, dtype),
        case.weights(shape[axis:], dtype),
        axis=axis,
        stash_type=1,
        outputs=1 + case.one_in(4),
    )


@generator("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(case: Draft) -> None:
    dtype, shape = _float_type(case), case.shape(2, 3, empty=False, real=TOKENS)
    skip = case.pick((shape, shape, (1, *shape[1:]), shape[1:])) if len(shape) == 3 else shape
    case.attribute("epsilon", *EPSILONS)
    case.emit(
        samples(case, shape, dtype),
        case.weights(skip, dtype),
        case.weights(shape[-1:], dtype),
        beta=case.weights(shape[-1:], dtype) if case.optional("beta") else None,
        bias=case.weights(shape[-1:], dtype) if case.flag() else None,
        outputs=[True, case.one_in(4), case.one_in(4), case.flag()],
    )


@generator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(case: Draft) -> None:
    dtype, batch, length, heads = _float_type(case), case.size(3), case.size(17), case.between(1, 4)
    half = case.pick((1, 2, 3, 4, 8, 16))
    known = 24
    if layer := case.real(ATTENTION):
        heads, half, length = layer.heads, layer.size // 2, layer.queries
        known += layer.queries + layer.past
    rotated = case.attribute("rotary_embedding_dim", 2 * max(half // 2, 1))
    case.attribute("interleaved", 1)
    case.attribute("is_packed_batching", 0, 1)
    shape = (batch, length, heads * 2 * half) if case.flag() else (batch, heads, length, 2 * half)
    positions = case.integers((1,), 0, 5) if case.one_in(3) else case.integers((batch, length), 0, known - 1)
    tables = rotation_tables(case, (known, (rotated or 2 * half) // 2), dtype)
    case.emit(
        case.array(shape, dtype), positions, *tables, num_heads=heads if rotated or case.flag() else None
    )


def attention_bias(case: Draft, scores: Shape, dtype: np.dtype) -> np.ndarray:
    shape = (case.pick((scores[0], 1)), case.pick((scores[1], 1)), *scores[2:])
    return additive_mask(case, shape, dtype) if case.one_in(3) else case.weights(shape, dtype)


def _rarer_group_query_operands(case: Draft, scores: Shape, size: int, dtype: np.dtype) -> dict[str, Any]:
    """Only calls without any of these reach some of the faster kernels."""
    if case.flag():
        return {}
    case.attribute("softcap", 2.0, -1.0)
    case.attribute("smooth_softmax", 0, 1)
    operands = {
        "attention_bias": attention_bias(case, scores, dtype) if case.flag() else None,
        "head_sink": case.weights(scores[1:2], dtype) if case.one_in(3) else None,
        "qk_output": case.pick((1, 2)) if case.one_in(3) else None,
    }
    if case.one_in(4):
        case.attribute(case.pick(("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")), 0.5)
        operands |= {name: case.weights((size,), dtype) for name in ("q_norm_weight", "k_norm_weight")}
    return operands


def _quantized_caches(case: Draft, shape: Shape) -> tuple[list[Any], dict[str, Any]]:
    bits, kind = case.pick((8, 4)), case.pick(("PER_TENSOR", "PER_CHANNEL"))
    given: dict[str, Any] = {"kv_cache_bit_width": bits, "k_quant_type": kind, "v_quant_type": kind}
    for name in ("k_scale", "v_scale"):
        count = shape[1] * shape[3] if kind == "PER_CHANNEL" else 1
        given[name] = case.uniform((count,), 3 / 2**bits, 9 / 2**bits, FLOAT32)
    stored = (*shape[:3], shape[3] * bits // 8)
    return [
        case.integers(stored, 0, 255, UINT8).view(UINT8 if bits == 4 else np.int8) for _ in range(2)
    ], given


@generator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(case: Draft) -> None:
    dtype, kv_heads, rotary = _float_type(case), case.between(1, 3), case.flag()
    heads, size = kv_heads * case.between(1, 3), case.pick((16, 32, 64) if rotary else (8, 16, 24, 64))
    stage = case.pick(("prompt", "token", "token", "later prompt", "padded chunk"))
    if layer := case.real(ATTENTION):
        stage = "token" if layer.queries == 1 else "later prompt" if layer.past else "prompt"
    shares_cache = stage != "padded chunk" and case.one_in(5)  # another layer's, so there are no new keys
    batch = 1 if stage == "later prompt" else case.size(3)
    length = 1 if stage == "token" else case.size(33)
    past = 0 if stage == "prompt" else key_length(case)
    if layer:
        batch, (heads, kv_heads, size, length, past) = 1 + (stage == "token" and case.one_in(4)), layer
    known, counts, total = np.full(batch, past), np.full(batch, length), past + length
    if stage != "later prompt" and case.flag():  # sequences of different lengths
        (counts if stage == "prompt" else known)[1:] = case.integers((batch - 1,), 1, past or length)
    if stage == "padded chunk":
        counts = case.integers((batch,), 0, length)
    # A buffer of fixed size, or a growing one.
    capacity = total + case.below(3) if shares_cache or case.one_in(3) else past
    caches: list[np.ndarray | None] = [None, None]
    if capacity or case.flag():
        # Zeros beyond each sequence's end, where the result may be a copy or be cleared.
        unused = (np.arange(capacity) >= (known + counts * shares_cache)[:, None])[:, None, :, None]
        caches = [np.where(unused, 0, case.weights((batch, kv_heads, capacity, size), dtype)) for _ in caches]
    fresh = 0 if shares_cache else length
    projections = [case.weights((batch, length, heads * size), dtype)]
    projections += [case.weights((batch, fresh, kv_heads * size), dtype) for _ in caches]
    operands = [np.concatenate(projections, -1), None, None] if fresh and case.one_in(3) else projections
    tables = (
        rotation_tables(case, (max(total, length + 100, 300), case.pick((size // 2, 8))), dtype)
        if rotary
        else ()
    )
    if rotary:
        case.attribute("rotary_interleaved", 1)
    case.attribute("scale", 0.5)
    if stage != "padded chunk" and case.one_in(6):
        case.attributes["causal"] = 0
    elif case.flag():
        case.attribute("local_window_size", *((128, 512) if layer else (1, 2, 5)))
    rarer = _rarer_group_query_operands(case, (batch, heads, length, total), size, dtype)
    position_ids = case.integers((batch, length), 0, 99) if rotary and case.one_in(4) else None
    window = case.attributes.get("local_window_size")
    if window and fresh and case.flag():
        room = window + case.pick((0, 0, 1, 3, 16))
        caches = [case.weights((batch, kv_heads, room, size), dtype) for _ in caches]
        rarer |= {"sliding_window_cache": 1, "attention_bias": None, "qk_output": None}
        position_ids = None
    if caches[0] is not None and case.one_in(6):
        caches, quantization = _quantized_caches(case, caches[0].shape)
        rarer |= quantization
    case.emit(
        *operands,
        *caches,
        (known + counts - 1).astype(INT32),
        np.asarray(total, INT32),
        *tables,
        position_ids=position_ids,
        query_seqlens=counts.astype(INT32) if stage == "padded chunk" else None,
        **rarer,
        num_heads=heads,
        kv_num_heads=kv_heads,
        do_rotary=int(rotary),
        outputs=3 + bool(rarer.get("qk_output")),
        rank=4,
    )


def _key_padding_mask(case: Draft, batch: int, queries: int, keys: int) -> np.ndarray:
    lengths, form = case.integers((batch,), 1, keys, INT32), case.below(4)
    if form == 1:  # with the offsets of packed queries and keys
        return np.concatenate([lengths, *np.outer([queries, keys], np.arange(batch + 1))]).astype(INT32)
    if form == 2:
        return (np.arange(keys) < lengths[:, None]).astype(INT32)
    return case.integers((batch, queries, keys), 0, 1, INT32) | (np.arange(keys) == 0) if form else lengths


@generator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(case: Draft) -> None:
    dtype, batch, heads, queries = _float_type(case), case.size(3), case.between(1, 4), case.size(33)
    size, form = case.pick(HEAD_SIZES), case.pick(("apart",) * 5 + ("cached", "packed", "packed keys"))
    past = case.size(9) if form == "apart" and case.one_in(3) else 0
    causal = case.attribute("unidirectional", 0, 1)
    keys = key_length(case) if not causal and form != "packed" and case.flag() else queries
    value_size = case.pick(HEAD_SIZES) if form == "apart" and not past and case.one_in(3) else size
    if layer := case.real(ATTENTION):
        batch, heads, queries = 1, min(layer.heads, 16), layer.queries
        size = value_size = layer.size
        form = case.pick(("apart", "apart", "apart" if causal else "cached")) if layer.past else form
        past = layer.past if form == "apart" else 0
        keys = queries + layer.past - past
    case.attribute("scale", 0.5)
    padding = _key_padding_mask(case, batch, queries, past + keys) if case.one_in(3) else None
    if padding is not None:
        case.attribute("mask_filter_value", -1.5)
    query = (batch, queries, heads * size)
    shapes: list[Shape | None] = {
        "apart": [query, (batch, keys, heads * size), (batch, keys, heads * value_size)],
        "cached": [query, (batch, heads, keys, size), (batch, heads, keys, size)],
        "packed": [(batch, queries, heads, 3, size), None, None],
        "packed keys": [query, (batch, keys, heads, 2, size), None],
    }[form]  # type: ignore[assignment]
    presents = bool(past) or (form == "apart" and case.one_in(6))
    case.emit(
        *(case.weights(shape, dtype) if shape else None for shape in shapes),
        case.weights((heads * (2 * size + value_size),), dtype) if case.one_in(3) else None,
        padding,
        attention_bias(case, (batch, heads, queries, past + keys), dtype) if case.flag() else None,
        *(case.weights((batch, heads, past, size), dtype) if past else None for _ in range(2)),
        num_heads=heads,
        outputs=[True, presents, presents, case.one_in(6)],
    )


@generator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(case: Draft) -> None:
    dtype, bits, block = _float_type(case), case.pick((4, 4, 4, 8, 2)), case.pick((16, 32, 32, 64, 128))
    blocks, columns = case.between(1, 5), case.size(65)
    inner = blocks * block - case.pick((0, 0, 0, 1, 4, 15))
    rows = case.shape(1, 2, empty=False, budget=33)
    if product := case.real(PRODUCTS):
        rows, inner, columns, blocks = (1, product[0]), *product[1:], math.ceil(product[1] / block)
    zero_points, form = None, case.below(3)
    if form == 1:
        zero_points = case.integers((columns, math.ceil(blocks * bits / 8)), 0, 255, UINT8)
    elif form == 2:
        zero_points = case.uniform((columns, blocks), 0, 2**bits - 1, dtype)
    case.emit(
        case.array((*rows, inner), dtype, MODERATE),
        case.integers((columns, blocks, block * bits // 8), 0, 255, UINT8),
        scales(case, case.pick(((columns, blocks), (columns * blocks,))), dtype),
        zero_points,
        g_idx=case.integers((inner,), 0, blocks - 1, INT32) if case.one_in(8) else None,
        bias=case.weights((columns,), dtype) if case.one_in(3) else None,
        K=inner,
        N=columns,
        bits=bits,
        block_size=block,
    )


@generator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(case: Draft) -> None:
    dtype, block = _float_type(case), case.pick((16, 32))
    stored = np.dtype(case.pick((np.uint8, ml_dtypes.uint4, ml_dtypes.int4) * 2 + _SMALL_FLOATS))
    outer, blocks = case.shape(1, 2, empty=False, budget=12), case.between(1, 3)
    if table := case.real(EMBEDDINGS):
        outer, blocks = table[:1], math.ceil(table[1] / block)
    bits, gather_axis, quantize_axis = 4, 0, len(outer)
    if stored == UINT8:  # packed along the last axis
        bits = case.pick((4, 8, 2))
        shape, scale_shape = (*outer, blocks * block * bits // 8), (*outer, blocks)
        zero_shape = (*outer, math.ceil(blocks * bits / 8))
    else:
        if not table:
            gather_axis, quantize_axis = case.below(len(outer) + 1), case.below(len(outer) + 1)
        scale_shape = zero_shape = replaced((*outer, 3), quantize_axis, blocks)
        shape = replaced(scale_shape, quantize_axis, blocks * block - case.pick((0, 0, 5)))
    if stored == ml_dtypes.float4_e2m1fn:
        case.model.convert_opset(23)  # the first with this type
    is_float = stored.type in _SMALL_FLOATS
    if is_float and case.flag():  # one scale for each row, or for the whole table
        block, scale_shape = 0, replaced(case.pick((scale_shape, (1,) * len(shape))), quantize_axis, 1)
    reach = shape[gather_axis] + case.one_in(4)  # an index out of range gives zeros
    case.emit(
        case.uniform(shape, -6, 6, stored) if is_float else case.array(shape, stored, ("wide",)),
        case.integers(
            case.shape(1, 2, empty=False, budget=9), -reach * case.flag(), reach - 1, case.type("Tind")
        ),
        scales(case, scale_shape, dtype),
        case.array(zero_shape, stored, ("wide",)) if not is_float and case.flag() else None,
        bits=bits,
        block_size=block,
        gather_axis=gather_axis,
        quantize_axis=quantize_axis,
    )
