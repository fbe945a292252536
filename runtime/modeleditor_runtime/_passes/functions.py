"""Expands calls of model-local functions, and operators that ONNX defines by a function body."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from modeleditor.internal import detach, remove_if_unused

from .._errors import InvalidGraph
from .copying import WorkingCopier
from .rewriter import SessionRewriter

_LONGEST_PREFIX = 512
_IDENTITY_OF_CONTAINERS = 16  # the first opset in which it takes both sequences and optionals


def instantiate(
    rewriter: SessionRewriter, call: ir.Node, function: ir.Function, arguments: Sequence[ir.Value | None]
) -> tuple[list[ir.Node], list[ir.Value | None]]:
    """A copy of the function's nodes that reads `arguments`, and its results."""
    if len(arguments) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise InvalidGraph(
            f"node {call.name!r} has {len(arguments)} inputs and {len(call.outputs)} outputs, but function "
            f"{function.name!r} has {len(function.inputs)} and {len(function.outputs)}"
        )
    for domain, version in function.opset_imports.items():
        rewriter.opsets.setdefault(domain, version)
    prefix = f"{call.name}/"[-_LONGEST_PREFIX:]
    copier = WorkingCopier(rewriter.names, prefix, {**function.attributes, **call.attributes})
    copier.values = dict.fromkeys(function.inputs) | dict(zip(function.inputs, arguments, strict=False))
    return copier.nodes(function), [copier.values[output] for output in function.outputs]


def inline(rewriter: SessionRewriter, call: ir.Node, function: ir.Function) -> None:
    splice(rewriter, call, *instantiate(rewriter, call, function, call.inputs))


def inline_branch(rewriter: SessionRewriter, node: ir.Node, branch: ir.Graph) -> None:
    copier = WorkingCopier(rewriter.names)
    nodes = copier.nodes(branch)
    results = [copier.values.get(output, output) for output in branch.outputs]
    # The branch's constants move out of it.
    branch.initializers.clear()
    branch.outputs.clear()
    splice(rewriter, node, nodes, results)


def splice(
    rewriter: SessionRewriter, old: ir.Node, nodes: list[ir.Node], results: Sequence[ir.Value | None]
) -> None:
    """Put `nodes` in the place of `old`, after it, so that a walk over the graph meets them next."""
    assert old.graph is not None
    old.graph.insert_after(old, nodes)
    last = nodes[-1] if nodes else old
    opset = max(rewriter.opsets.get("", 0), _IDENTITY_OF_CONTAINERS)
    for output, result in zip(old.outputs, results, strict=False):
        if output.name and result is not None and not rewriter.redirect(output, result):
            copy = rewriter.node(
                "Identity", [result], like=[output], name=f"{old.name}/Identity", opset=opset
            )
            old.graph.insert_after(last, copy)
            rewriter.redirect(output, copy.outputs[0])
    detach(old)
    remove_if_unused(old)
