"""Lets products and convolutions of quantised tensors sum in integers, and keeps their results in 8 bits."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import Folder, Matcher, constant_array, operands

from ..._interface.fused import DOMAIN
from ..rewriter import PRODUCTS, SessionRewriter
from .elementwise import Operation, chain_from, chain_inputs, encode_chain, float_operation, only_read_by

_CODES = (ir.DataType.UINT8, ir.DataType.INT8)
_MOVES = ("Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_MOST_OPERANDS = 16
_DEEPEST = 2**31 // 255**2  # so that no sum overflows
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-15, 1e15  # products and inverses of these stay normal numbers


def fuse_integers(rewriter: SessionRewriter, graph: ir.Graph) -> None:
    if not rewriter.defers_weights:
        return
    match = Matcher(rewriter, graph)
    for node in list(graph):
        if match.accepts(node) and not node.domain:
            if node.op_type in PRODUCTS:
                _use_integers(match, rewriter, node)
            elif node.op_type in _MOVES:
                _move_codes(match, rewriter, node)
    for root in reversed(list(graph)):
        if root.graph is graph:
            _fuse_chain(match, rewriter, root)


def fold_remaining_weights(rewriter: SessionRewriter) -> None:
    rewriter.defers_weights, folder = False, Folder(rewriter)
    for node in rewriter.deferred:
        if node.graph is not None:
            folder.offer(node, may_wait=False)


def _parameters(node: ir.Node | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The scales and zero points of a conversion between float32 and 8-bit codes."""
    if node is None or len(operands(node)) != 3:
        return None
    if any(given.value for name, given in node.attributes.items() if name not in ("axis", "saturate")):
        return None
    x, scale, zero = operands(node)
    real = x if node.op_type == "QuantizeLinear" else node.outputs[0]
    if zero.dtype not in _CODES or not real.dtype == scale.dtype == ir.DataType.FLOAT:
        return None
    scales, zeros = constant_array(scale), constant_array(zero)
    if scales is None or zeros is None or scales.ndim > 1 or scales.size != zeros.size:
        return None
    return (scales, zeros) if ((scales > _SMALLEST_SCALE) & (scales < _LARGEST_SCALE)).all() else None


def _numbers(node: ir.Node | None) -> tuple[float, int, np.dtype[Any]] | None:
    """The parameters of a conversion that has one scale."""
    found = _parameters(node)
    return (found[0].item(), found[1].item(), found[1].dtype) if found and found[0].size == 1 else None


def _use_integers(match: Matcher, rewriter: SessionRewriter, node: ir.Node) -> None:
    """Spell the node as its integer form, a Cast, a Mul and an Add, which the chains then take in."""
    left, right = (match.producer(value, "DequantizeLinear") for value in node.inputs[:2])
    numbers, parameters = _numbers(left), _parameters(right)
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if not (left and right and numbers and parameters) or (w := constant_array(right.inputs[0])) is None:
        return
    is_conv, (x, weights, *bias) = (
        node.op_type == "Conv",
        (left.inputs[0], right.inputs[0], *operands(node)[2:]),
    )
    if w.ndim < 2 + is_conv or (w.ndim > 2 and not is_conv) or not w.size or given.get("transA"):
        return
    columns, axis = (0 if is_conv or given.get("transB") else 1), right.attributes.get_int("axis", 1)
    if parameters[0].size > 1 and (
        axis not in (columns, columns - w.ndim) or parameters[0].size != w.shape[columns]
    ):
        return
    if (
        math.prod(w.shape) // w.shape[columns] > _DEEPEST
        or not given.get("alpha", 1) == given.get("beta", 1) == 1
    ):
        return
    shape, like = (-1, *(1,) * (w.ndim - 2)), node.outputs
    if is_conv and bias:
        if (shifts := constant_array(bias[0])) is None or shifts.shape != w.shape[:1]:
            return
        bias = [rewriter.constant(shifts.reshape(shape), "bias")]
    if given.get("transB"):
        weights = rewriter.constant(w.T, "weights")
    zeros = rewriter.constant(parameters[1].reshape(-1), "zero_points")
    sums = [ir.Value(name=like[0].name, type=ir.TensorType(ir.DataType.INT32), shape=like[0].shape)]
    op_type, attributes = ("ConvInteger", dict(node.attributes)) if is_conv else ("MatMulInteger", {})
    nodes = [
        rewriter.node(
            op_type, [x, weights, left.inputs[2], zeros], attributes, like=sums, name=node.name, opset=13
        )
    ]
    scales = rewriter.constant((parameters[0] * np.float32(numbers[0])).reshape(shape), "scales")
    for op_type, others in [("Cast", []), ("Mul", [scales]), *(("Add", [value]) for value in bias)]:
        cast = {"to": ir.DataType.FLOAT} if op_type == "Cast" else {}
        name = f"{node.name}/{op_type}"
        nodes.append(rewriter.node(op_type, [nodes[-1].outputs[0], *others], cast, like=like, name=name))
    rewriter.substitute(like, nodes, before=node)


def _move_codes(match: Matcher, rewriter: SessionRewriter, node: ir.Node) -> None:
    """Between two conversions that undo each other, a node that only picks elements may pick their codes."""
    before = match.producer(node.inputs[0], "DequantizeLinear")
    after = match.sole_consumer(node.outputs[0], "QuantizeLinear")
    if (
        before
        and after
        and len(node.outputs) == 1
        and _numbers(before)
        and _numbers(before) == _numbers(after)
    ):
        inputs = [before.inputs[0], *node.inputs[1:]]
        moved = rewriter.node(node.op_type, inputs, dict(node.attributes), like=after.outputs, name=node.name)
        moved.meta.update(node.meta)
        rewriter.substitute(after.outputs, [moved], before=after)


def _operation(match: Matcher, node: ir.Node | None) -> Operation | None:
    if node is None or node.domain or not match.accepts(node):
        return None
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        codes = {"output_dtype": int(node.outputs[0].dtype or 0)} if node.op_type == "QuantizeLinear" else {}
        # A parameter of one axis would add that axis to a scalar.
        has_scalars = all(value.shape == () for value in operands(node)[1:]) or operands(node)[0].shape
        return (node.op_type, operands(node), codes) if has_scalars and _numbers(node) else None
    return float_operation(match, node) if node.outputs[0].dtype == ir.DataType.FLOAT else None


def _sums_behind(match: Matcher, value: ir.Value) -> ir.Node | None:
    cast = match.producer(value, "Cast") if value.dtype == ir.DataType.FLOAT else None
    return cast and match.sole_producer(cast.inputs[0], "MatMulInteger", "ConvInteger")


def _following(value: ir.Value, chain: Collection[ir.Node]) -> set[ir.Node]:
    found, waiting = set[ir.Node](), [value]
    while waiting:
        readers = {node for node in waiting.pop().consumers() if node in chain} - found
        found |= readers
        waiting += (node.outputs[0] for node in readers)
    return found


def _fuse_chain(match: Matcher, rewriter: SessionRewriter, root: ir.Node) -> None:
    chain = chain_from(root, lambda node: _operation(match, node), _MOST_OPERANDS, _is_cheap_to_repeat)
    if len(sums := [value for value in chain_inputs(chain) if _sums_behind(match, value)]) > 1:
        # The other products keep what follows from them alone, up to its codes.
        apart = {node for value in sums[1:] for node in _following(value, chain)} - _following(sums[0], chain)
        apart = {node for node in apart if not _is_cheap_to_repeat(node)}
        chain = chain_from(
            root,
            lambda node: None if node in apart else _operation(match, node),
            _MOST_OPERANDS,
            _is_cheap_to_repeat,
        )
    values = chain_inputs(chain)
    # A repeated node may have joined the chain before one of its readers.
    needs = {
        node: [maker for v in chain[node][1] if (maker := v.producer()) and maker in chain] for node in chain
    }
    operations = {node.outputs[0]: chain[node] for node in graphlib.TopologicalSorter(needs).static_order()}
    for value in values:
        if (anchor := _sums_behind(match, value)) and only_read_by(value, chain):
            others = [other for other in values if other is not value]
            inputs = [*[*anchor.inputs, None, None][:4], *others]
            attributes = {**anchor.attributes, "steps": encode_chain([value, *others], operations)}
            op_type, name = "Integer" + anchor.op_type.removesuffix("Integer"), anchor.name
            break
    else:
        if len(chain) < 2 or not any("uantize" in node.op_type for node in chain):
            return
        op_type, name, inputs = "QuantizedElementwise", root.name, [*values]
        attributes = {"steps": encode_chain(values, operations)}
    fused = rewriter.node(op_type, inputs, attributes, like=root.outputs, name=name, domain=DOMAIN)
    rewriter.substitute(root.outputs, [fused], before=root)


def _is_cheap_to_repeat(node: ir.Node) -> bool:
    """Each reader does better to read the codes than their floats."""
    return node.op_type == "DequantizeLinear"
