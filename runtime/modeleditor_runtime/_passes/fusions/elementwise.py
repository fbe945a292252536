"""Merges float elementwise nodes into one kernel, or into the product or convolution before them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor.internal import FUSED_TYPES, Matcher, operands, scalar

from ..._interface.fused import DOMAIN, FUSIBLE, ChainStep, encode_steps
from ..rewriter import SessionRewriter

_MAX_STEPS = 16
_MAX_OPERANDS = 4
"""With a product's two factors, a bias and the output, this fits WebGPU's eight storage bindings."""

Operation = tuple[str, Sequence[ir.Value], dict[str, Any]]


def fuse_epilogues(rewriter: SessionRewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for root in reversed(list(match.nodes(*FUSIBLE, "Pow"))):
        chain = _chain(match, root)
        for value in chain_inputs(chain):
            anchor = value.producer()
            if (
                anchor
                and match.accepts(anchor)
                and only_read_by(value, chain)
                and _fuse_anchor(rewriter, anchor, chain, root)
            ):
                break


def fuse_chains(rewriter: SessionRewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for root in reversed(list(match.nodes(*FUSIBLE, "Pow"))):
        chain = _chain(match, root)
        if len(chain) > 1:
            inputs = chain_inputs(chain)
            attributes = {
                "steps": encode_chain(inputs, {node.outputs[0]: step for node, step in chain.items()})
            }
            fused = rewriter.node(
                "Elementwise", inputs, attributes, like=root.outputs, name=root.name, domain=DOMAIN
            )
            rewriter.substitute(root.outputs, [fused], before=root)


def float_operation(match: Matcher, node: ir.Node | None) -> Operation | None:
    if node is None or node.domain or not match.accepts(node) or node.outputs[0].dtype not in FUSED_TYPES:
        return None
    if node.op_type == "Pow":
        base = match.squared(node.outputs[0])
        return None if base is None else ("Mul", [base, base], {})
    if node.op_type not in FUSIBLE:
        return None
    inputs, attributes = (
        operands(node),
        {name: attribute.value for name, attribute in node.attributes.items()},
    )
    if node.op_type == "Clip":
        attributes |= {
            name: scalar(v, beside=inputs[0])
            for name, v in zip(("min", "max"), node.inputs[1:], strict=False)
        }
        is_bounded = attributes.get("min") is not None and attributes.get("max") is not None
        return ("Clip", inputs[:1], attributes) if is_bounded else None
    return node.op_type, inputs, attributes


def _chain(match: Matcher, root: ir.Node) -> dict[ir.Node, Operation]:
    return chain_from(root, lambda node: float_operation(match, node), _MAX_OPERANDS)


def chain_from(
    root: ir.Node,
    operation_of: Callable[[ir.Node | None], Operation | None],
    most_operands: int,
    may_repeat: Callable[[ir.Node], bool] = lambda node: False,
) -> dict[ir.Node, Operation]:
    """The root and the nodes before it that only these read, in an order in which they can run.

    One that `may_repeat` can have other readers too, and then ends the chain on its side.
    """
    operation = operation_of(root)
    chain = {root: operation} if operation else {}
    while len(chain) < _MAX_STEPS:
        for value in chain_inputs(chain):
            node = value.producer()
            operation = operation_of(node)
            if not node or not operation or not (only_read_by(value, chain) or may_repeat(node)):
                continue
            stay = (user for user in value.consumers() if may_repeat(user) and user is not root)
            if all(only_read_by(user.outputs[0], chain) for user in stay):
                grown = {node: operation, **chain}
                if len(chain_inputs(grown)) <= most_operands:
                    chain = grown
                    break
        else:
            break
    return chain


def chain_inputs(chain: dict[ir.Node, Operation]) -> list[ir.Value]:
    return list(
        dict.fromkeys(v for _, values, _ in chain.values() for v in values if v.producer() not in chain)
    )


def only_read_by(value: ir.Value, chain: dict[ir.Node, Operation]) -> bool:
    return not value.is_graph_output() and all(user in chain for user in value.consumers())


def encode_chain(registers: Sequence[ir.Value], operations: dict[ir.Value, Operation]) -> str:
    numbers = {value: number for number, value in enumerate([*registers, *operations])}
    return encode_steps(
        ChainStep(op, tuple(numbers[v] for v in values), attributes)
        for op, values, attributes in operations.values()
    )


def _fuse_anchor(
    rewriter: SessionRewriter, anchor: ir.Node, chain: dict[ir.Node, Operation], root: ir.Node
) -> bool:
    product = anchor.outputs[0]
    # A chain that enlarges its product would repeat its first steps for each copy of an element.
    sizes = zip(*(reversed(list(value.shape or ())) for value in (product, root.outputs[0])), strict=False)
    if any(own == 1 != final for own, final in sizes):
        return False
    extras = [value for value in chain_inputs(chain) if value is not product]
    operations = {node.outputs[0]: operation for node, operation in chain.items()}
    leading: list[ir.Value | None] = list(anchor.inputs[:2])
    given = {name: attribute.value for name, attribute in anchor.attributes.items()}
    attributes: dict[str, Any]
    match anchor.domain, anchor.op_type:
        case "", "Conv":
            op_type, attributes = "FusedConv", dict(anchor.attributes)
            leading.append(anchor.inputs[2] if len(anchor.inputs) > 2 else None)
        case "", "MatMul" if all(v.shape is not None and len(v.shape) > 1 for v in operands(anchor)):
            op_type, attributes = "FusedMatMul", {}
        case "", "Gemm" if given.get("alpha", 1) == given.get("beta", 1) == 1:
            op_type, attributes = (
                "FusedMatMul",
                {"trans_a": given.get("transA", 0), "trans_b": given.get("transB", 0)},
            )
            for addend in operands(anchor)[2:]:
                biased, product = product, ir.Value()
                operations = {biased: ("Add", [product, addend], {}), **operations}
                extras = list(dict.fromkeys([addend, *extras]))
        case domain, "FusedMatMul" if domain == DOMAIN and given["steps"] == encode_steps([]):
            op_type, attributes = "FusedMatMul", given
        case _:
            return False
    attributes = {**attributes, "steps": encode_chain([product, *extras], operations)}
    fused = rewriter.node(
        op_type, [*leading, *extras], attributes, like=root.outputs, name=anchor.name, domain=DOMAIN
    )
    return rewriter.substitute(root.outputs, [fused], before=root)
