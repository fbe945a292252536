"""Decides which provider runs each node, and why."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from modeleditor.internal import find_schema, is_random

from .._errors import EPFail, Unsupported
from .._interface.lineup import Lineup
from .._interface.node import Node
from .._interface.provider import Provider
from .lowering import lower_node

DECLINED = "declined"
"""Key in `ir.Node.meta`: why the formula that defines the operator does not cover this node."""

_CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})
_SMALL_ELEMENTS = 64


@dataclass(frozen=True)
class NodePlacement:
    """Where a node of the optimised graph runs."""

    node: str
    op_type: str
    provider: str
    reason: str
    fell_back: bool


@dataclass(frozen=True)
class Placed:
    node: Node
    provider: Provider
    reason: str
    fell_back: bool = False

    def summary(self) -> NodePlacement:
        return NodePlacement(
            self.node.name, self.node.op_type, self.provider.name, self.reason, self.fell_back
        )


def is_control_flow(node: ir.Node) -> bool:
    return node.op_type in _CONTROL_FLOW and not node.domain


def is_context(node: ir.Node) -> bool:
    return node.op_type == "EPContext" and node.domain == "com.microsoft"


def place(
    graph: ir.Graph, providers: Lineup, opsets: Mapping[str, int], forced_to_cpu: Collection[str]
) -> dict[ir.Node, Placed]:
    """Place the nodes of a graph and its bodies, EPContext nodes aside."""
    nodes = {node: lower_node(node, opsets) for node in graph.all_nodes() if not is_context(node)}
    cpu = providers.host
    from_shapes = _computable_while_planning(nodes, cpu)
    read_by_host: set[ir.Value | None] = set()
    placed, refused = {}, {}
    # Backwards, so that it is known which values a consumer needs on the host.
    for node, lowered in reversed(nodes.items()):
        if is_control_flow(node):
            placed[node] = Placed(lowered, providers.preferred, "control flow, driven from the host")
            read_by_host.update(node.inputs[: {"If": 1, "Loop": 2}.get(node.op_type, 0)])
        elif lowered.reads_only_shape:
            placed[node] = _as_shape_arithmetic(lowered, cpu)
        elif node in from_shapes and (
            read_by_host.intersection(node.outputs) or (from_shapes[node] and _is_small(lowered))
        ):
            placed[node] = _as_shape_arithmetic(lowered, cpu)
            read_by_host.update(node.inputs)
        else:
            entry = _choose(lowered, providers, forced_to_cpu)
            if isinstance(entry, str):
                refused[lowered] = node.meta.get(DECLINED, entry)
                continue
            placed[node] = entry
            read_by_host.update(
                node.inputs[i] for i in entry.provider.host_inputs(lowered) if i < len(node.inputs)
            )
    if refused:
        raise Unsupported(_refusal(dict(reversed(refused.items()))))
    return {node: placed[node] for node in nodes}


def _refusal(reasons: Mapping[Node, str]) -> str:
    """Every operator that is missing, with the number of its nodes, and the first one's reason."""
    # What follows a missing operator may be declined only because its inputs' types are unknown.
    known = {
        node for node in reasons if not any(kind and kind.kind == "unknown" for kind in node.input_types)
    }
    kinds: dict[str, list[Node]] = {}
    for node in reasons:
        if node in known or not known or not find_schema(node.op_type, node.domain, node.version):
            kinds.setdefault(f"{node.domain}.{node.op_type}".lstrip("."), []).append(node)
    first, total = next(iter(kinds.values()))[0], sum(map(len, kinds.values()))
    if total == 1:
        return f"no provider computes {first}: {reasons[first]}"
    ranked = sorted(kinds.items(), key=lambda item: -len(item[1]))
    lines = [
        f"  {len(nodes)} {name}, such as {nodes[0].name!r}: {reasons[nodes[0]]}" for name, nodes in ranked
    ]
    return "\n".join([f"no provider computes {total} nodes:", *lines])


def _as_shape_arithmetic(node: Node, cpu: Provider) -> Placed:
    return Placed(dataclasses.replace(node, shape_arithmetic=True), cpu, "shape arithmetic")


def _is_small(node: Node) -> bool:
    shapes = [output.shape for output in node.output_types if output is not None]
    return all(
        shape is not None and None not in shape and math.prod(d or 0 for d in shape) <= _SMALL_ELEMENTS
        for shape in shapes
    )


def _computable_while_planning(nodes: Mapping[ir.Node, Node], cpu: Provider) -> dict[ir.Node, bool]:
    """The nodes that read only shapes and constants, each with whether a shape is among them."""
    found: dict[ir.Node, bool] = {}
    for node, lowered in nodes.items():
        sources = [v.producer() for v in node.inputs if v is not None and v.const_value is None]
        if lowered.reads_only_shape:
            found[node] = True
        elif (
            all(source in found for source in sources)
            and all(output is None or output.kind == "tensor" for output in lowered.output_types)
            and not (is_random(node) or is_control_flow(node) or cpu.decline(lowered))
        ):
            found[node] = any(found[source] for source in sources if source is not None)
    return found


def _choose(node: Node, providers: Lineup, forced_to_cpu: Collection[str]) -> Placed | str:
    """The place of a node, or why it has none."""
    forced = node.name in forced_to_cpu
    refusals: list[str] = []
    for provider in [providers.host] if forced else providers:
        reason = provider.decline(node)
        if reason is None:
            why = "forced to the CPU" if forced else "; ".join(refusals) or "claimed"
            return Placed(node, provider, why, fell_back=bool(refusals) and provider is providers.host)
        if not (reason and isinstance(reason, str)):
            raise EPFail(f"provider {provider.name!r}: decline must return None or a reason, not {reason!r}")
        refusals.append(f"{provider.name}: {reason}")
    return "; ".join(refusals)
