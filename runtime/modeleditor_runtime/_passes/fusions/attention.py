"""Recognises multi-head attention as exporters spell it out, from the split into heads to their merge."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from modeleditor.internal import Matcher, entries_of, operands, permutation

from ..rewriter import SessionRewriter

_HEADS_FIRST = [0, 2, 1, 3]
_HEADS_FIRST_TRANSPOSED = [0, 2, 3, 1]


def fuse_attention(rewriter: SessionRewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for merge in match.nodes("Reshape"):
        transpose = match.sole_producer(merge.inputs[0], "Transpose")
        if transpose is None or permutation(transpose) != _HEADS_FIRST or not _merges_heads(merge):
            continue
        weighting = match.sole_producer(transpose.inputs[0], "MatMul")
        softmax = weighting and match.sole_producer(weighting.inputs[0], "Softmax")
        if (
            weighting
            and softmax
            and softmax.attributes.get_int("axis", -1 if rewriter.lower(softmax).version >= 13 else 1)
            in (-1, 3)
        ):
            _fuse(rewriter, match, merge, operands(weighting)[1], softmax)


def _fuse(
    rewriter: SessionRewriter, match: Matcher, merge: ir.Node, values: ir.Value, softmax: ir.Node
) -> None:
    logits = operands(softmax)[0]
    addition = match.sole_producer(logits, "Add")
    readings = [operands(addition), operands(addition)[::-1]] if addition else [[logits]]
    for scaled, *mask in readings:
        scores, scale = _unscaled(match, scaled)
        product = match.sole_producer(scores, "MatMul")
        if product is None:
            continue
        (queries, query_scale), (keys, key_scale) = (
            _unscaled(match, operand) for operand in operands(product)
        )
        scale *= query_scale * key_scale
        splits = [
            _heads(match, queries, _HEADS_FIRST),
            _heads(match, keys, _HEADS_FIRST_TRANSPOSED),
            _heads(match, values, _HEADS_FIRST),
        ]
        found = [split for split in splits if split is not None]
        # A scale of zero would mean the default.
        if len(found) < 3 or not 1e-30 < scale < 1e30 or not all(_mask_fits(m, scores) for m in mask):
            return
        sources, counts = zip(*found, strict=True)
        q, k, v = (entries_of(source.shape) for source in sources)
        if len(set(counts)) > 1 or not (q[0] == k[0] == v[0] and k[1] == v[1] and q[2] == k[2]):
            return
        nodes = [_to_rank_four(rewriter, m, softmax.name) for m in mask if len(m.shape or ()) < 4]
        bias = [node.outputs[0] for node in nodes] or mask
        fused = rewriter.node(
            "MultiHeadAttention",
            [*sources, None, None, *bias],
            {"num_heads": counts[0], "scale": scale},
            like=merge.outputs,
            name=softmax.name,
            domain="com.microsoft",
        )
        rewriter.substitute(merge.outputs, [*nodes, fused], before=merge)
        return


def _unscaled(match: Matcher, value: ir.Value) -> tuple[ir.Value, float]:
    if product := match.with_scalar(value, "Mul"):
        return product
    quotient = match.with_scalar(value, "Div")
    return (quotient[0], 1 / quotient[1]) if quotient and quotient[1] else (value, 1.0)


def _regroups(flat: ir.Value, split: ir.Value) -> bool:
    """Whether the shapes are [batch, sequence, heads * size] and [batch, sequence, heads, size]."""
    if flat.shape is None or split.shape is None or (len(flat.shape), len(split.shape)) != (3, 4):
        return False
    three, four = entries_of(flat.shape), entries_of(split.shape)
    sizes = [size for size in four[2:] if isinstance(size, int) and size]
    return len(sizes) == 2 and math.prod(sizes) == three[2] and three[0] == four[0]


def _merges_heads(reshape: ir.Node) -> bool:
    return _regroups(reshape.outputs[0], operands(reshape)[0])


def _heads(match: Matcher, value: ir.Value, order: list[int]) -> tuple[ir.Value, int] | None:
    """The [batch, sequence, hidden] tensor that was split into this value, and the number of heads."""
    transpose = match.producer(value, "Transpose")
    reshape = transpose and permutation(transpose) == order and match.producer(transpose.inputs[0], "Reshape")
    if not reshape or not _regroups(operands(reshape)[0], reshape.outputs[0]):
        return None
    return operands(reshape)[0], reshape.outputs[0].shape[2]  # type: ignore[index,return-value]


def _mask_fits(mask: ir.Value, scores: ir.Value) -> bool:
    if mask.shape is None or scores.shape is None or not 1 <= len(mask.shape) <= 4:
        return False
    pairs = list(zip(reversed(entries_of(mask.shape)), reversed(entries_of(scores.shape)), strict=False))
    spans_keys = pairs[0][0] != 1 or pairs[0][1] == 1
    return spans_keys and all(own == 1 or size != 1 for own, size in pairs)


def _to_rank_four(rewriter: SessionRewriter, mask: ir.Value, name: str | None) -> ir.Node:
    assert mask.shape is not None
    missing = 4 - len(mask.shape)
    result = ir.Value(name=mask.name, type=mask.type, shape=ir.Shape([*[1] * missing, *mask.shape]))
    axes = rewriter.constant(np.arange(missing, dtype=np.int64), "axes")
    return rewriter.node("Unsqueeze", [mask, axes], like=[result], name=f"{name}/mask", opset=13)
