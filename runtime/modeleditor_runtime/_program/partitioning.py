"""Cuts a placed graph into steps and has the providers compile them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from modeleditor.internal import constant_array, reads

from .._graph.lowering import value_type
from .._graph.placement import Placed, is_control_flow
from .._interface.lineup import Lineup
from .._interface.provider import Executable, Partition, Provider
from .._passes.analysis import BODY_SHAPES
from .control_flow import BodyTypes, ControlFlow
from .program import Program, Step
from .scheduling import Task, schedule
from .specialising import compile_partition


def build_program(
    graph: ir.Graph,
    placed: Mapping[ir.Node, Placed],
    providers: Lineup,
    contexts: Mapping[ir.Node, tuple[Provider, Executable]],
    name_prefix: str,
) -> tuple[Program, dict[Step, list[ir.Node]]]:
    """The program, and the nodes that each of its partitions stands for."""
    with contextlib.ExitStack() as on_failure:
        builder = _Builder(placed, providers, contexts, name_prefix, on_failure)
        program = builder.program(graph, [])
        on_failure.pop_all()
    return program, builder.members


def _names(values: Iterable[ir.Value | None]) -> tuple[str, ...]:
    return tuple(value.name or "" if value else "" for value in values)


def _constants(values: Iterable[ir.Value | None]) -> dict[str, np.ndarray]:
    return {v.name: array for v in values if v and v.name and (array := constant_array(v)) is not None}


@dataclasses.dataclass
class _Builder:
    placed: Mapping[ir.Node, Placed]
    providers: Lineup
    contexts: Mapping[ir.Node, tuple[Provider, Executable]]
    name_prefix: str
    on_failure: contextlib.ExitStack
    counter: Iterator[int] = dataclasses.field(default_factory=itertools.count)
    members: dict[Step, list[ir.Node]] = dataclasses.field(default_factory=dict)

    def program(self, graph: ir.Graph, outer: Sequence[ir.Value]) -> Program:
        steps = []
        constants = _constants(graph.outputs)
        listed = list(graph)
        positions: dict[ir.Node | None, int] = {node: position for position, node in enumerate(listed)}
        for provider, members in schedule([self._task(node, positions) for node in listed], self.providers):
            nodes = [listed[position] for position in members]
            if provider is not None:
                steps.append(self._partition(provider, nodes))
                self.members[steps[-1]] = nodes
                continue
            (node,) = nodes
            constants.update(_constants(node.inputs))
            steps.append(self._context(node) if node in self.contexts else self._control_flow(node))
        return Program(steps, _names([*graph.inputs, *outer]), _names(graph.outputs), constants)

    def _task(self, node: ir.Node, positions: Mapping[ir.Node | None, int]) -> Task:
        stands_alone = node in self.contexts or is_control_flow(node)
        needs = [positions[producer] for v in reads(node) if (producer := v.producer()) in positions]
        if stands_alone:
            return Task(None, False, needs)
        return Task(self.placed[node].provider, self.placed[node].node.shape_arithmetic, needs)

    def _partition(self, provider: Provider, nodes: list[ir.Node]) -> Step:
        members = set(nodes)
        read = dict.fromkeys(v for node in nodes for v in node.inputs if v and v.producer() not in members)
        inputs = [value for value in read if value.const_value is None]
        outputs = [
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output() or not members.issuperset(value.consumers())
        ]
        sources = {value: self.placed.get(value.producer()) for value in inputs}  # type: ignore[arg-type]
        partition = Partition(
            name=f"{self.name_prefix}{provider.name}_{next(self.counter)}",
            nodes=tuple(self.placed[node].node for node in nodes),
            inputs=_names(inputs),
            outputs=_names(outputs),
            constants=_constants(read),
            shape_inputs=frozenset(
                _names(v for v, source in sources.items() if source and source.node.shape_arithmetic)
            ),
        )
        executable = compile_partition(provider, partition, nodes)
        self.on_failure.callback(executable.close)
        is_cpu = provider is self.providers.host
        first = min(partition.nodes, key=lambda node: node.shape_arithmetic)
        return Step(
            partition.name, executable, partition.inputs, partition.outputs, provider, is_cpu, str(first)
        )

    def _context(self, node: ir.Node) -> Step:
        provider, executable = self.contexts[node]
        return Step(
            node.name or "",
            executable,
            _names(node.inputs),
            _names(node.outputs),
            provider,
            False,
            f"EPContext node {node.name!r}",
        )

    def _control_flow(self, node: ir.Node) -> Step:
        entry = self.placed[node]
        inside = reads(node)[sum(value is not None for value in node.inputs) :]
        outer = list(dict.fromkeys(value for value in inside if value.const_value is None))
        graphs = {name: value for name, value in entry.node.attributes.items() if isinstance(value, ir.Graph)}
        attributes = {name: value for name, value in entry.node.attributes.items() if name not in graphs}
        executable = ControlFlow(
            dataclasses.replace(entry.node, attributes=attributes),
            {name: self.program(graph, outer) for name, graph in graphs.items()},
            _body_types(next(iter(graphs.values()))),
        )
        is_cpu = entry.provider is self.providers.host
        inputs = entry.node.inputs + _names(outer)
        return Step(
            entry.node.name, executable, inputs, entry.node.outputs, entry.provider, is_cpu, str(entry.node)
        )


def _body_types(body: ir.Graph) -> BodyTypes:
    shapes = body.meta.get(BODY_SHAPES) or ([None] * len(body.inputs), [None] * len(body.outputs))
    inputs, outputs = (
        [value_type(ir.Value(type=value.type, shape=shape)) for value, shape in zip(*pair, strict=True)]
        for pair in zip((body.inputs, body.outputs), shapes, strict=True)
    )
    return BodyTypes(inputs, outputs, any(node.op_type == "Loop" for node in body.all_nodes()))
