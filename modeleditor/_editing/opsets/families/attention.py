"""Attention and its companions."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.shapes import END, sliced
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, fixed_size, known_shape, require, widened
from modeleditor._editing.opsets.rules import DOWN, spelled_below, step
from modeleditor._graph.schemas import find_signature
from modeleditor._inference.bodies import default_attributes, schema_function


@spelled_below(29, "CausalConvWithState", "LinearAttention")
@spelled_below(25, "Attention")
def by_its_definition(draft: NodeDraft) -> ir.Function | None:
    """ONNX's body, for a node with an input or an attribute that the target's version lacks."""
    here, there = (find_signature(draft.op_type, "", version) for version in (draft.source, draft.target))
    if here is None or there is None:
        return None
    defaults = {name: attribute.value for name, attribute in default_attributes(here.schema).items()}
    is_newer = any(value is not None for value in draft.inputs[there.max_inputs :]) or any(
        name not in there.attribute_types and content != defaults.get(name)
        for name, content in draft.attributes.items()
    )
    return schema_function(draft.node, draft.source) if is_newer else None


@step(DOWN, 24, "Attention")
def _mask_for_every_key(draft: NodeDraft) -> None:
    mask, keys, past = (getattr(draft.input(index), "shape", None) or (0, 0) for index in (3, 1, 4))
    if all(isinstance(size, int) for size in (mask[-1], keys[-2], past[-2])):
        require(not 1 < mask[-1] < keys[-2] + past[-2], "a mask that is shorter than the keys needs opset 24")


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
