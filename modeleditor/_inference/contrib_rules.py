"""Output types and shapes of the operators in `contrib`."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.specs import Dim, Dims, Spec, as_data_type
from modeleditor._inference.call import Call, require_equal


def _ranked(call: Call, index: int, *ranks: int) -> Dims | None:
    dims = call.dims(index)
    if dims is not None and len(dims) not in ranks:
        name = call.signature.input(index).name
        raise ModelError(f"{name!r} must have rank {' or '.join(map(str, ranks))}, not {len(dims)}")
    return dims


def _positive(call: Call, name: str, default: int | None = None) -> int:
    value = call.attribute(name, default)
    if value <= 0:
        raise ModelError(f"{name} must be positive, not {value}")
    return value


def _times(dim: Dim, factor: Dim) -> Dim:
    return dim * factor if isinstance(dim, int) and isinstance(factor, int) else None


def _head_size(hidden: Dim, heads: int) -> Dim:
    if not isinstance(hidden, int):
        return None
    if hidden % heads:
        raise ModelError(f"the hidden size {hidden} is not a multiple of {heads} heads")
    return hidden // heads


def _require_along_last_axis(call: Call, *indices: int) -> None:
    data = call.dims(0)
    for index in indices:
        if (vector := _ranked(call, index, 1)) and data:
            require_equal(data[-1], vector[0], f"the last axis and {call.signature.input(index).name!r}")


def _activation(call: Call) -> list[Spec]:
    _require_along_last_axis(call, 1)
    return [Spec(call.kind(0), call.dims(0))]


def _rotary_embedding(call: Call) -> list[Spec]:
    for cos, sin in zip(_ranked(call, 2, 2) or (), _ranked(call, 3, 2) or (), strict=False):
        require_equal(cos, sin, "the sizes of cos_cache and sin_cache")
    return [Spec(call.kind(0), _ranked(call, 0, 2, 3, 4))]


def _skip_normalization(call: Call) -> list[Spec]:
    dims, skip = _ranked(call, 0, 2, 3), _ranked(call, 1, 2, 3)
    _require_along_last_axis(call, 2, 3, 4)
    if dims and skip:
        require_equal(dims[-1], skip[-1], "the hidden sizes of input and skip")
    statistic = Spec(ir.DataType.FLOAT, dims and (*dims[:-1], 1))
    return [Spec(call.kind(0), dims), statistic, statistic, Spec(call.kind(0), dims)]


def _simplified_normalization(call: Call) -> list[Spec]:
    dims = reduced = call.dims(0)
    if dims is not None:
        axis = call.axis("axis", -1, len(dims))
        reduced = (*dims[:axis], *(1,) * (len(dims) - axis))
    return [Spec(call.kind(1), dims), Spec(as_data_type(call.attribute("stash_type", 1)), reduced)]


def _group_query_attention(call: Call) -> list[Spec]:
    heads, kv_heads = _positive(call, "num_heads"), _positive(call, "kv_num_heads")
    if heads % kv_heads:
        raise ModelError(f"num_heads={heads} is not a multiple of kv_num_heads={kv_heads}")
    batch, length, hidden = _ranked(call, 0, 3) or (None,) * 3
    packed = call.input(1) is None
    head = _head_size(hidden, heads + 2 * kv_heads if packed else heads)
    for index in (1, 2):
        if dims := _ranked(call, index, 3):
            require_equal(
                dims[2], _times(head, kv_heads), "the key or value size and kv_num_heads * head size"
            )
    # The cache either grows or is a buffer of fixed length, which only the run decides.
    caches = []
    for index in (3, 4):
        past = _ranked(call, index, 4)
        if past:
            require_equal(past[1], kv_heads, "the cache's heads and kv_num_heads")
        stored = past[3] if past and call.attribute("kv_cache_bit_width") else head
        caches.append(Spec(call.kind(index) or call.kind(0), (batch, kv_heads, None, stored)))
    output = Spec(call.kind(0), (batch, length, _times(head, heads) if packed else hidden))
    return [output, *caches, Spec(call.kind(0), (batch, heads, length, None))]


def _multi_head_attention(call: Call) -> list[Spec]:
    heads, dtype = _positive(call, "num_heads"), call.kind(0)
    query = _ranked(call, 0, 3, 5) or (None,) * 3
    key, value = _ranked(call, 1, 3, 4, 5), _ranked(call, 2, 3, 4)
    head = query[4] if len(query) == 5 else _head_size(query[2], heads)
    value_head = head if call.input(2) is None else None
    if value:
        value_head = value[3] if len(value) == 4 else _head_size(value[2], heads)
    if key and len(key) == len(query) == 3:
        require_equal(query[2], key[2], "the hidden sizes of query and key")
    total = query[1] if call.input(1) is None else key[2 if len(key) == 4 else 1] if key else None
    if call.input(6) is not None:
        past = (_ranked(call, 6, 4) or (None,) * 4)[2]
        grows = call.input(8) is None and isinstance(past, int) and isinstance(total, int)
        total = past + total if grows else None  # type: ignore[operator]
    batch, length = query[:2]
    return [
        Spec(dtype, (batch, length, _times(value_head, heads))),
        Spec(dtype, (batch, heads, total, head)),
        Spec(dtype, (batch, heads, total, value_head)),
        Spec(dtype, (batch, heads, length, total)),
    ]


def _matmul_nbits(call: Call) -> list[Spec]:
    depth, width = _positive(call, "K"), _positive(call, "N")
    _positive(call, "block_size")
    dims = call.dims(0)
    if dims == ():
        raise ModelError("'A' cannot be a scalar")
    if dims:
        require_equal(dims[-1], depth, "the last axis of A and K")
    if bias := _ranked(call, 5, 1):
        require_equal(bias[0], width, "the size of bias and N")
    return [Spec(call.kind(0), dims and (*dims[:-1], width))]


def _gather_block_quantized(call: Call) -> list[Spec]:
    data, indices = call.dims(0), call.dims(1)
    if data is None or indices is None:
        return [Spec(call.kind(2))]
    axis = call.axis("gather_axis", 0, len(data))
    call.axis("quantize_axis", 1, len(data))
    _ranked(call, 2, len(data))
    if call.kind(0) == ir.DataType.UINT8:
        data = (*data[:-1], _times(data[-1], 8 // _positive(call, "bits", 4)))
    return [Spec(call.kind(2), (*data[:axis], *indices, *data[axis + 1 :]))]


def _quantized_lstm(call: Call) -> list[Spec]:
    steps, batch, width = _ranked(call, 0, 3) or (None,) * 3
    require_equal(width, (_ranked(call, 1, 3) or (None,) * 3)[1], "the input sizes of X and W")
    hidden = call.attribute("hidden_size") or (_ranked(call, 2, 3) or (None,) * 3)[1]
    state = (2 if call.attribute("direction") == "bidirectional" else 1, batch, hidden)
    return [Spec(call.kind(0), dims) for dims in ((steps, *state), state, state)]


def _tokenizer(call: Call) -> list[Spec]:
    dims = _ranked(call, 0, 1, 2)
    return [Spec(call.kind(0), dims and (*dims, None))]


def _murmur_hash(call: Call) -> list[Spec]:
    return [Spec(ir.DataType.UINT32 if call.attribute("positive", 1) else ir.DataType.INT32, call.dims(0))]


CONTRIB_RULES: dict[str, Callable[[Call], list[Spec]]] = {
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu"), _activation),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_normalization),
    "SimplifiedLayerNormalization": _simplified_normalization,
    "RotaryEmbedding": _rotary_embedding,
    "GroupQueryAttention": _group_query_attention,
    "MultiHeadAttention": _multi_head_attention,
    "DynamicQuantizeLSTM": _quantized_lstm,
    "Tokenizer": _tokenizer,
    "MurmurHash3": _murmur_hash,
    "MatMulNBits": _matmul_nbits,
    "GatherBlockQuantized": _gather_block_quantized,
}
