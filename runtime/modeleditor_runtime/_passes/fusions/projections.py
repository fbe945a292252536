"""Merges products of one tensor with several weight matrices, such as query, key and value, into one."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor.internal import Matcher, constant_array, operands, other_operand

from ..rewriter import SessionRewriter

# Merging copies the weights, and only small products gain from it.
_MAX_GROUP_BYTES = 4 << 20
_MAX_TOTAL_BYTES = 64 << 20


def merge_projections(rewriter: SessionRewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    groups: dict[tuple[ir.Value, int], list[tuple[ir.Node, np.ndarray]]] = {}
    for node in match.nodes("MatMul"):
        x, weights = operands(node)[0], constant_array(node.inputs[1])
        if weights is not None and weights.ndim == 2 and weights.size:
            groups.setdefault((x, len(weights)), []).append((node, weights))
    for group in groups.values():
        size = sum(weights.nbytes for _, weights in group)
        if len(group) > 1 and size <= min(_MAX_TOTAL_BYTES - rewriter.merged_bytes, _MAX_GROUP_BYTES):
            rewriter.merged_bytes += size
            _merge(rewriter, match, [node for node, _ in group], [weights for _, weights in group])


def _merge(
    rewriter: SessionRewriter, match: Matcher, products: list[ir.Node], matrices: list[np.ndarray]
) -> None:
    first, widths = products[0], [matrix.shape[1] for matrix in matrices]
    results = [node.outputs[0] for node in products]
    shape = results[0].shape and ir.Shape([*results[0].shape[:-1], sum(widths)])
    whole = [ir.Value(name=results[0].name, type=results[0].type, shape=shape)]
    weights = rewriter.constant(np.concatenate(matrices, axis=1), operands(first)[1].name)
    nodes = [rewriter.node("MatMul", [first.inputs[0], weights], like=whole, name=first.name)]
    biased = [
        found
        for result, width in zip(results, widths, strict=True)
        if (found := _biased(match, result, width))
    ]
    if len(biased) == len(products):
        results = [result for result, _ in biased]
        bias = rewriter.constant(np.concatenate([vector for _, vector in biased]), "bias")
        nodes.append(rewriter.node("Add", [nodes[0].outputs[0], bias], like=whole, name=f"{first.name}/bias"))
    sizes = rewriter.constant(np.array(widths, np.int64), "split")
    nodes.append(
        rewriter.node(
            "Split",
            [nodes[-1].outputs[0], sizes],
            {"axis": -1},
            like=results,
            name=f"{first.name}/split",
            opset=13,
        )
    )
    rewriter.substitute(results, nodes, before=first)


def _biased(match: Matcher, product: ir.Value, width: int) -> tuple[ir.Value, np.ndarray] | None:
    addition = match.sole_consumer(product, "Add")
    bias = constant_array(other_operand(addition, product)) if addition else None
    return (addition.outputs[0], bias) if addition and bias is not None and bias.shape == (width,) else None
