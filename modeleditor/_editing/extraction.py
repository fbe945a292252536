"""Cutting a part out of a model."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import onnx_ir as ir

from modeleditor._building.state import State
from modeleditor._editing.wiring import called_functions
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import (
    FIXED,
    QUANTIZATION,
    Copier,
    copy_function,
    node_label,
    reads,
    with_header,
)

_SHOWN_STEPS = 4  # at each end of a path


def extract(state: State, inputs: Sequence[ir.Value] | None, outputs: Sequence[ir.Value]) -> ir.Model:
    if not outputs:
        raise ModelError("extract() needs at least one output")
    for role, values in (("inputs", inputs or ()), ("outputs", outputs)):
        if len(set(values)) != len(values):
            raise ModelError(f"A value is listed twice among the {role}")
        for value in values:
            if value.type is None:
                raise ModelError(f"The type of {value.name!r} is unknown, so the model cannot be cut there")
    model = state.arrange()
    given = set(inputs or ())
    nodes, sources = needed(outputs, given)
    for value in (*(inputs or ()), *outputs):
        holders = (state.owners.get(graph) for graph in state.scopes(value.graph))
        if holder := next((node for node in holders if node in nodes), None):
            raise ModelError(
                f"The model cannot be cut at {value.name!r}: it needs all of {node_label(holder)}"
            )
    sources.sort(key=state.ranks.__getitem__)
    unfed = [value for value in sources if value.const_value is None]
    if unfed and inputs is not None:
        names = ", ".join(repr(value.name) for value in unfed[:8])
        if len(unfed) > 8:
            names += f" and {len(unfed) - 8} more"
        paths = "".join(f"\n  {path}" for path in _shortest_paths(unfed[:8], outputs, given))
        raise ModelError(f"The outputs also depend on {names}; add to the inputs, or cut elsewhere:{paths}")
    weights = [value for value in sources if value.const_value is not None]
    overridable = [value for value in weights if value.is_graph_input() and FIXED not in value.meta]

    copier = Copier()
    new_inputs = [copier.value(value) for value in (*(unfed if inputs is None else inputs), *overridable)]
    kept_defaults = [
        value for value in inputs or () if value.is_graph_input() and value.const_value is not None
    ]
    for value in given.difference(kept_defaults):
        copier.value(value).const_value = None
    copies = [_copy_node(copier, node, given, state) for node in sorted(nodes, key=state.order_key)]
    graph = ir.Graph(
        new_inputs,
        [copier.value(value) for value in outputs],
        nodes=copies,
        initializers=[copier.value(value) for value in (*kept_defaults, *weights)],
        name=model.graph.name,
        opset_imports=dict(model.opset_imports),
    )
    _require_distinct_names(graph)
    kept = {value.name for value in copier.values.values()}
    for value in copier.values.values():
        value.meta.pop(FIXED, None)
        if not kept.issuperset(value.meta.get(QUANTIZATION, {}).values()):
            del value.meta[QUANTIZATION]
    part = with_header(model, graph, [copy_function(f) for f in called_functions(model, copies).values()])
    part.ir_version = max(part.ir_version, 4)
    # A value that becomes an input now comes before subgraphs that use its name.
    State(part).keep_names_apart()
    return part


def needed(outputs: Sequence[ir.Value], given: set[ir.Value]) -> tuple[set[ir.Node], list[ir.Value]]:
    """The nodes between the given values and the outputs, and the inputs and initializers they read."""
    nodes: set[ir.Node] = set()
    sources: dict[ir.Value, None] = {}
    pending = list(outputs)
    while pending:
        value = pending.pop()
        producer = value.producer()
        if value in given or producer in nodes:
            continue
        if producer is None:
            sources[value] = None
        else:
            nodes.add(producer)
            pending += reads(producer)
    return nodes, list(sources)


def _shortest_paths(
    starts: Sequence[ir.Value], outputs: Sequence[ir.Value], given: set[ir.Value]
) -> list[str]:
    """For each start, the values by which it reaches an output without passing a given one."""
    leads_to: dict[ir.Value, ir.Value | None] = dict.fromkeys(outputs)
    pending = deque(outputs)
    visited: set[ir.Node] = set()
    while pending:
        value = pending.popleft()
        if value in given or (producer := value.producer()) is None or producer in visited:
            continue
        visited.add(producer)
        for source in reads(producer):
            if source not in leads_to:
                leads_to[source] = value
                pending.append(source)
    paths = []
    for value in starts:
        steps = [repr(value.name)]
        while (following := leads_to[value]) is not None:
            value, node = following, following.producer()
            assert node is not None
            steps.append(f"{value.name!r} ({node_label(node) if node.name else node.op_type})")
        if len(steps) > 2 * _SHOWN_STEPS + 1:
            steps[_SHOWN_STEPS:-_SHOWN_STEPS] = [f"... {len(steps) - 2 * _SHOWN_STEPS} more ..."]
        paths.append(" -> ".join(steps) if len(steps) > 1 else f"{steps[0]} is itself an output")
    return paths


def _copy_node(copier: Copier, node: ir.Node, given: set[ir.Value], state: State) -> ir.Node:
    """A node may be needed for one output while another of its outputs becomes an input."""
    cut = {value: copier.values.pop(value) for value in node.outputs if value in given}
    copied = copier.node(node)
    for value in cut:
        name = f"{value.name}_unused"
        while name in state.values.items:
            name += "_"
        copier.values[value].name = name
    copier.values.update(cut)
    return copied


def _require_distinct_names(graph: ir.Graph) -> None:
    seen: dict[str | None, ir.Value] = {}
    for value in (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)):
        if value.name and seen.setdefault(value.name, value) is not value:
            raise ModelError(f"The part would hold two values named {value.name!r}; rename one first")
