"""Attention and its companions."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.indexing import positions
from modeleditor._editing.opsets.families.shapes import END, sliced
from modeleditor._editing.opsets.node_draft import (
    NodeDraft,
    cast,
    fixed_size,
    known_dtype,
    known_shape,
    require,
    widened,
)
from modeleditor._editing.opsets.rules import DOWN, spelled_below, step
from modeleditor._graph.schemas import find_schema, find_signature
from modeleditor._inference.bodies import default_attributes, schema_function


def _options(draft: NodeDraft) -> set[str]:
    """The attributes that differ from their defaults."""
    schema = find_schema(draft.op_type, "", draft.source)
    defaults = {name: attribute.value for name, attribute in default_attributes(schema).items()}
    return {name for name, content in draft.attributes.items() if content != defaults.get(name)}


@spelled_below(29, "CausalConvWithState", "LinearAttention")
@spelled_below(25, "Attention")
def by_its_definition(draft: NodeDraft) -> ir.Function | None:
    """ONNX's body, for a node with an input or an attribute that the target's version lacks."""
    there = find_signature(draft.op_type, "", draft.target)
    if there is None:
        return None
    has_more_inputs = any(value is not None for value in draft.inputs[there.max_inputs :])
    is_newer = has_more_inputs or _options(draft) - there.attribute_types.keys()
    return schema_function(draft.node, draft.source) if is_newer else None


@step(DOWN, 24, "Attention")
def _mask_for_every_key(draft: NodeDraft) -> None:
    mask, keys, past = (getattr(draft.input(index), "shape", None) or (0, 0) for index in (3, 1, 4))
    if all(isinstance(size, int) for size in (mask[-1], keys[-2], past[-2])):
        require(not 1 < mask[-1] < keys[-2] + past[-2], "a mask that is shorter than the keys needs opset 24")


_PLAIN_ATTRIBUTES = {"is_causal", "scale", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode"}


def _is_plain_attention(draft: NodeDraft) -> bool:
    """Whether it has fixed heads, and uses no option beyond masks, a scale and a cache."""
    if _options(draft) - _PLAIN_ATTRIBUTES:
        return False
    if draft.input(6) is not None or any(value.name for value in draft.node.outputs[3:]):
        return False
    shapes, mask = [value.shape or () for value in draft.inputs[:3]], draft.input(3)
    heads = [size for shape in shapes for size in (shape[1::2] if len(shape) == 4 else shape[2:] or [None])]
    if not all(isinstance(size, int) and size for size in heads):
        return False
    if mask is None or draft.source < 24:
        return True
    # From opset 24, a mask that is shorter than the keys is padded.
    length = known_shape(draft.inputs[1])[-2]
    return draft.input(4) is None and length is not None and (mask.shape or ())[-1:] == (length,)


def _in_heads(draft: NodeDraft, x: Value, count: str) -> Value:
    if len(known_shape(x)) == 4:
        return x
    heads = draft.attributes.get(count, 0)
    require(heads > 0, f"it needs {count}")
    split = draft.op("Reshape", x, [0, 0, heads, fixed_size(x, 2) // heads])
    return draft.op("Transpose", split, perm=[0, 2, 1, 3])


def _attention_bias(draft: NodeDraft, query: Value, keys: Value) -> Value | None:
    bias, past = draft.input(3), draft.input(4)
    zero, hidden = np.zeros((), query.dtype), np.full((), -np.inf, query.dtype)
    if bias is not None:
        bias = draft.op("Where", bias, zero, hidden) if bias.dtype == np.bool_ else cast(bias, query.dtype)
    if not draft.attributes.get("is_causal"):
        return bias
    rows = positions(draft, query, 2, 1)
    is_ahead = (rows if past is None else rows + draft.size_of(past, 2)) < positions(draft, keys, 2)
    causal = draft.op("Where", is_ahead, hidden, zero)
    return causal if bias is None else bias + causal


@spelled_below(23, "Attention")
def _plain_attention(draft: NodeDraft) -> list[Value] | None:
    """In a quarter of the nodes of ONNX's body, which also fails on an empty batch."""
    if not _is_plain_attention(draft):
        return None
    query = widened(_in_heads(draft, draft.inputs[0], "q_num_heads"))
    present = [_in_heads(draft, x, "kv_num_heads") for x in draft.inputs[1:3]]
    heads, shared = fixed_size(query, 1), fixed_size(present[0], 1)
    width = heads * fixed_size(present[1], 3)
    require(not heads % shared, "its queries' heads are no multiple of its keys'")
    if draft.input(4) is not None:
        present = [draft.op("Concat", *pair, axis=2) for pair in zip(draft.inputs[4:6], present, strict=True)]
    keys, values = (cast(x, query.dtype) for x in present)
    if 1 < shared < heads:
        owners = np.arange(heads, dtype=np.int64) // (heads // shared)
        keys, values = (draft.op("Gather", x, owners, axis=1) for x in (keys, values))
    scale = draft.attributes.get("scale", fixed_size(query, 3) ** -0.5)
    scores = (query * scale) @ draft.op("Transpose", keys, perm=[0, 1, 3, 2])
    bias = _attention_bias(draft, query, keys)
    weights = draft.op("Softmax", scores if bias is None else scores + bias, axis=3)
    if bias is not None and draft.input(3) is not None:
        # A query that may see no key gives zeros.
        best = draft.op("ReduceMax", bias, axes=None if bias.shape == () else [-1])
        weights = draft.op("Where", best < np.finfo(known_dtype(query)).min, 0, weights)
    result = weights @ values
    if draft.rank == 3:
        result = draft.op("Reshape", draft.op("Transpose", result, perm=[0, 2, 1, 3]), [0, 0, width])
    return [cast(result, draft.dtype), *present]


@spelled_below(23, "RotaryEmbedding")
def _rotary_embedding(draft: NodeDraft) -> Value:
    x, ids, is_flat = widened(draft.inputs[0]), draft.input(3), draft.rank == 3
    width = size = fixed_size(x, -1)
    if is_flat:
        heads = draft.attributes.get("num_heads", 0)
        require(heads > 0, "it needs num_heads")
        size = width // heads
        x = draft.op("Reshape", x, [0, 0, heads, size])
    turned = draft.attributes.get("rotary_embedding_dim") or size
    half = turned // 2

    def angles(table: Value) -> Value:
        rows = widened(table if ids is None else draft.op("Gather", table, ids))
        rows = rows if known_shape(rows)[-1] == half else sliced(draft, rows, -1, 0, half)
        return draft.op("Unsqueeze", rows, axes=[2 if is_flat else 1])

    cos, sin = map(angles, draft.inputs[1:3])
    places = np.arange(turned, dtype=np.int64)
    pairs = places.reshape(half, 2).T if draft.attributes.get("interleaved") else places.reshape(2, half)
    if draft.attributes.get("interleaved"):
        first, second = (draft.op("Gather", x, part.copy(), axis=3) for part in pairs)
    else:
        first, second = sliced(draft, x, 3, 0, half), sliced(draft, x, 3, half, turned)
    rest = [sliced(draft, x, 3, turned, END)] if turned < size else []
    result = draft.op("Concat", cos * first - sin * second, sin * first + cos * second, *rest, axis=3)
    if draft.attributes.get("interleaved"):
        result = draft.op(
            "Gather", result, [*np.argsort(pairs.ravel()).tolist(), *range(turned, size)], axis=3
        )
    return cast(draft.op("Reshape", result, [0, 0, width]) if is_flat else result, draft.dtype)
