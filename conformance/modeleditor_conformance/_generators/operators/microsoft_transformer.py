"""What onnxruntime's optimiser writes for a transformer."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..types import FLOAT32, INT32
from . import Draft, Shape, generator
from .microsoft import MICROSOFT, attention_bias
from .normalization import EPSILONS, samples
from .quantization import codes, scales

_HEAD_SIZES = (2, 4, 6, 8, 16, 32)


def _projection(case: Draft, rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """Weights that keep their input's size."""
    return (case.weights((rows, columns), FLOAT32) / rows**0.5).astype(dtype)


def _mask_index(case: Draft, batch: int, queries: int, keys: int, causal: bool) -> np.ndarray | None:
    """Each query keeps a key: beside the default penalty, float32 has only three digits left for a score."""
    if case.one_in(4):
        return None
    is_mild = case.attribute("mask_filter_value", -1.5, -3e38) == -1.5
    ends, form = case.integers((batch,), 1, keys, INT32), case.below(5 if causal else 6)
    if form == 1:
        starts = case.integers((batch,), 0, keys - queries if causal and not is_mild else keys, INT32)
        return np.concatenate([ends, np.minimum(starts, ends - 1)])
    if form == 2:  # with the offsets of packed queries and keys
        return np.concatenate([ends, *np.outer([queries, keys], np.arange(batch + 1))]).astype(INT32)
    longest = keys + case.below(3)
    shape = {3: (batch, keys), 4: (batch, queries, keys), 5: (batch, 1, longest, longest)}.get(form)
    return case.integers(shape, 0, 1, INT32) | (np.arange(shape[-1]) == 0) if shape else ends


def _projected_sizes(case: Draft, heads: int, size: int) -> int:
    """The columns of the joined weights, where the values' heads may have another size."""
    sizes = [heads * size] * 2 + [heads * case.pick(_HEAD_SIZES)]
    return sum(case.attribute("qkv_hidden_sizes", sizes) or [heads * size] * 3)


@generator("Attention", "QAttention", domain=MICROSOFT)
def attention(case: Draft) -> None:
    is_quantized = case.op_type == "QAttention"
    dtype, batch, length = case.type("T3" if is_quantized else "T"), case.size(3), case.size(33)
    heads, size, depth = case.between(1, 4), case.pick(_HEAD_SIZES), case.size(33)
    past, presents = case.pick(((0, False), (0, False), (0, True), (case.size(9), True)))
    columns = 3 * heads * size if presents else _projected_sizes(case, heads, size)
    causal = case.attribute("unidirectional", 0, 1)
    case.attribute("scale", 0.5)
    if case.one_in(5):
        case.attributes["do_rotary"] = 1
        case.attribute("rotary_embedding_dim", 2 * max(size // 4, 1))
    common: dict[str, Any] = {
        "mask_index": _mask_index(case, batch, length, past + length, causal),
        "past": case.weights((2, batch, heads, past, size), dtype) if past else None,
        "num_heads": heads,
        "outputs": 1 + presents,
    }
    if not is_quantized:
        return case.emit(
            case.weights((batch, length, depth), dtype),
            _projection(case, depth, columns, dtype),
            None if case.one_in(8) else case.weights((columns,), dtype),
            attention_bias=attention_bias(case, (batch, heads, length, past + length), dtype)
            if case.flag()
            else None,
            **common,
        )
    x_type, weight_type, each = case.type("T1"), case.type("T2"), case.pick(((), (columns,)))
    return case.emit(
        codes(case, (batch, length, depth), x_type),
        codes(case, (depth, columns), weight_type),
        case.weights((columns,), dtype),
        case.uniform((), 0.005, 0.02, dtype),
        case.uniform(each, 0.005 / depth**0.5, 0.02 / depth**0.5, dtype),
        input_zero_point=codes(case, (), x_type) if case.flag() else None,
        weight_zero_point=codes(case, each, weight_type) if case.flag() else None,
        **common,
    )


@generator("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(case: Draft) -> None:
    dtype, batch, length, width = case.type(), case.size(3), case.size(17), case.size(65)
    words, positions, has_segments = case.size(65), length + case.below(3), case.flag()
    case.attribute("epsilon", *EPSILONS)
    ids = case.integers((batch, length), 0, words - 1, INT32)
    segments = case.integers((batch, length), 0, 1, INT32) if has_segments else None
    mask = (np.arange(length) < case.integers((batch, 1), 0, length)).astype(INT32) if case.flag() else None
    shapes: list[Shape | None] = [(words, width), (positions, width), (2, width) if has_segments else None]
    shapes += [(width,)] * 2
    if case.op_type == "QEmbedLayerNormalization":
        stored = case.type("T2")
        return case.emit(
            ids,
            segments,
            *(codes(case, shape, stored) if shape else None for shape in shapes),
            mask,
            *(scales(case, (), dtype) if shape else None for shape in shapes),
            *(codes(case, (), stored) if shape else None for shape in shapes),
            outputs=2,
        )
    case.attribute("mask_index_type", 1)
    return case.emit(
        ids,
        segments,
        *(case.weights(shape, dtype) if shape else None for shape in shapes),
        mask,
        case.integers((case.pick((batch, 1)), length), 0, positions - 1, INT32) if case.one_in(3) else None,
        outputs=case.pick((2, 2, 3, 1)),
    )


@generator("RelativePositionBias", domain=MICROSOFT)
def relative_position_bias(case: Draft) -> None:
    buckets, longest = case.pick(((32, 128), (32, 128), (8, 16), (5, 7), (16, 20)))
    case.attribute("is_bidirectional", 0, 1)
    length = np.full(case.pick(((), (1,))), case.size(70), np.int64)
    case.emit(case.weights((buckets, case.between(1, 4)), case.type()), length, length, max_distance=longest)


def _packing(case: Draft) -> tuple[np.ndarray, np.ndarray, int]:
    """token_offset, cumulative_sequence_length and the number of tokens."""
    batch, length = case.size(3), case.size(17)
    counts = case.integers((batch,), 1, length)
    offsets = np.argsort(np.arange(length) >= counts[:, None], None, "stable").reshape(batch, length)
    return offsets.astype(INT32), np.cumsum([0, *counts], dtype=INT32), int(counts.sum())


@generator("GatedRelativePositionBias", domain=MICROSOFT)
def gated_relative_position_bias(case: Draft) -> None:
    dtype, heads, size, gates = case.type(), case.between(1, 4), case.pick(_HEAD_SIZES), case.pick((2, 8))
    (offsets, _, tokens), is_packed = _packing(case), case.one_in(4)
    length = offsets.shape[1]
    case.emit(
        case.weights((tokens, heads * size) if is_packed else (*offsets.shape, heads * size), dtype),
        case.weights((heads * size,), dtype),
        case.weights((1, heads, length, length), dtype),
        _projection(case, size, gates, dtype),
        case.weights((gates,), dtype),
        case.weights((1, heads, 1, 1), dtype),
        offsets if is_packed else None,
        num_heads=heads,
    )


@generator("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(case: Draft) -> None:
    dtype, shape, columns = case.type(), case.shape(2, 3, empty=False), case.size(65)
    bias = case.weights((columns,), dtype) if case.flag() else None
    case.emit(case.weights(shape, dtype), _projection(case, shape[-1], columns, dtype), bias)


@generator("RemovePadding", domain=MICROSOFT)
def remove_padding(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(3, 3, empty=False)
    case.emit(samples(case, shape, dtype), case.integers(shape[:1], 0, shape[1], INT32), outputs=4)


@generator("RestorePadding", domain=MICROSOFT)
def restore_padding(case: Draft) -> None:
    dtype, (offsets, _, tokens) = case.type(), _packing(case)
    case.emit(samples(case, (tokens, case.size(33)), dtype), offsets)


@generator("PackedAttention", "PackedMultiHeadAttention", domain=MICROSOFT)
def packed_attention(case: Draft) -> None:
    dtype, heads, size, (offsets, starts, tokens) = (
        case.type(),
        case.between(1, 4),
        case.pick(_HEAD_SIZES),
        _packing(case),
    )
    batch, length = offsets.shape
    columns = _projected_sizes(case, heads, size)
    case.attribute("scale", 0.5)
    case.attribute("mask_filter_value", -1.5)
    operands: list[np.ndarray | None]
    if case.op_type == "PackedAttention":
        depth = case.size(33)
        operands = [case.weights((tokens, depth), dtype), _projection(case, depth, columns, dtype)]
    elif case.one_in(3):
        operands = [case.weights((tokens, heads, 3, size), dtype), None, None]
    else:
        operands = [case.weights((tokens, heads * size), dtype) for _ in range(3)]
    case.emit(
        *operands,
        case.weights((columns,), dtype) if len(operands) == 2 or case.flag() else None,
        offsets,
        starts,
        case.weights((case.pick((batch, 1)), case.pick((heads, 1)), length, length), dtype)
        if case.flag()
        else None,
        num_heads=heads,
    )
