"""Runs a partition on a provider that needs fixed shapes, by compiling it for each set of input shapes."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from cachetools import LRUCache

from modeleditor import ModelError
from modeleditor.internal import Inference, as_tensor

from .._errors import EPFail, Error, InvalidArgument, Unsupported
from .._forking import no_fork
from .._graph.lowering import onnx_type_of, value_type
from .._interface.node import Node, ValueType
from .._interface.provider import (
    DeviceTensor,
    Executable,
    Partition,
    Provider,
    RunContext,
    on_host,
    results_of,
)
from .._operators.kernels import evaluate

_SHAPES_KEPT = 16


def compile_partition(provider: Provider, partition: Partition, sources: Sequence[ir.Node]) -> Executable:
    """`sources` are the nodes that the partition's were made from."""
    nodes = partition.nodes
    if provider.fixed_shapes and (
        _read_by_host(provider, nodes) - partition.constants.keys()
        or not _all_fixed(nodes)
        or any(node.shape_arithmetic for node in nodes)
    ):
        return Specialiser(provider, partition, sources)
    return _compiled(provider, partition)


def _compiled(provider: Provider, partition: Partition) -> Executable:
    try:
        executable = provider.compile(partition)
    except Exception as error:
        if not isinstance(error, Error):
            error.add_note(
                f"in provider {provider.name!r}, compiling the partition with {partition.nodes[0]}"
            )
        raise
    if not isinstance(executable, Executable):
        raise EPFail(f"provider {provider.name!r}: compile returned {executable!r}, which is no Executable")
    return executable


@dataclasses.dataclass(eq=False)
class _Stage:
    """The nodes up to the first whose shapes depend on a result of theirs."""

    end: int
    partition: Partition
    executable: Executable | None
    computed: dict[str, np.ndarray]
    """The results of its shape arithmetic."""

    def __post_init__(self) -> None:
        # Not when the cache drops it, as another thread may be running it.
        self.close = weakref.finalize(self, self.executable.close if self.executable else lambda: None)
        self.close.atexit = False


class Specialiser(Executable):
    def __init__(self, provider: Provider, partition: Partition, sources: Sequence[ir.Node]) -> None:
        self._provider, self._partition = provider, partition
        self._attributes = [tuple(source.attributes.values()) for source in sources]
        self._on_host = _read_by_host(provider, partition.nodes)
        self._last_read = {name: at for at, node in enumerate(partition.nodes) for name in node.inputs}
        self._last_read |= dict.fromkeys(partition.outputs, len(partition.nodes))
        self._stages: defaultdict[int, LRUCache[Any, _Stage]] = defaultdict(lambda: LRUCache(_SHAPES_KEPT))
        self._alive: weakref.WeakSet[_Stage] = weakref.WeakSet()
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        outputs = self._partition.outputs
        brought_back = {name for at, name in enumerate(outputs) if at not in keep_on_device} | self._on_host
        values, start = dict(zip(self._partition.inputs, inputs, strict=True)), 0
        while start < len(self._partition.nodes):
            context.check_stop()
            values.update({name: on_host(values[name]) for name in self._on_host.intersection(values)})
            stage = self._stage(start, values)
            values.update((name, array.copy()) for name, array in stage.computed.items())
            if stage.executable is not None:
                reads, makes = stage.partition.inputs, stage.partition.outputs
                staying = {at for at, name in enumerate(makes) if name not in brought_back}
                values.update(
                    results_of(stage.executable, [values[n] for n in reads], staying, context, makes)
                )
            start = stage.end
            values = {name: value for name, value in values.items() if self._last_read[name] >= start}
        return [values[name] for name in outputs]

    def capture(self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor]) -> Callable[[], None]:
        tensors = dict(zip(self._partition.inputs, inputs, strict=True))
        stage = None if self._on_host.intersection(tensors) else self._stage(0, tensors)
        if stage is None or stage.end < len(self._partition.nodes) or not _all_fixed(stage.partition.nodes):
            raise Unsupported("the graph cannot be captured: a shape depends on the contents of a tensor")
        tensors.update(zip(self._partition.outputs, outputs, strict=True))
        reads, makes = (
            [tensors[n] for n in names] for names in (stage.partition.inputs, stage.partition.outputs)
        )
        recorded = stage.executable and stage.executable.capture(reads, makes)

        def replay() -> None:
            if recorded:
                recorded()
            for name, array in stage.computed.items():
                tensors[name].assign(array)

        return replay

    def close(self) -> None:
        for stage in list(self._alive):
            stage.close()
        self._stages.clear()

    def _stage(self, start: int, values: Mapping[str, Any]) -> _Stage:
        key = tuple(
            (getattr(value, "shape", None), value.tobytes() if name in self._on_host else None)
            for name, value in values.items()
        )
        with no_fork, self._lock:
            stages = self._stages[start]
            if key not in stages:
                stages[key] = self._specialise(start, values)
                self._alive.add(stages[key])
            return stages[key]

    def _specialise(self, start: int, values: Mapping[str, Any]) -> _Stage:
        whole = self._partition
        given = {name: np.array(values[name]) for name in self._on_host.intersection(values)}
        computed: dict[str, np.ndarray] = {}
        known = ChainMap(computed, given, whole.constants)  # type: ignore[arg-type]
        types = {name: _type_of(value) for name, value in values.items() if hasattr(value, "shape")}
        nodes, unfixed, end = [], set[str](), start
        for node in whole.nodes[start:]:
            if unfixed.intersection(node.inputs) or _read_by_host(self._provider, [node]) - known.keys():
                break
            constants = {name: known[name] for name in node.inputs if name in known}
            types.update((name, _type_of(array)) for name, array in constants.items())
            input_types = tuple(map(types.get, node.inputs, node.input_types))
            if node.shape_arithmetic:
                computed.update(zip(node.outputs, _evaluated(node, input_types, constants), strict=True))
            else:
                node = dataclasses.replace(node, input_types=input_types, constants=constants)
                nodes.append(_inferred(node, self._attributes[end]))
                if reason := self._provider.decline(nodes[-1]):
                    raise Unsupported(
                        f"provider {self._provider.name!r} declines {node} for these inputs: {reason}"
                    )
                for name, output in zip(node.outputs, nodes[-1].output_types, strict=True):
                    if output is not None:
                        types[name] = output
                        unfixed.update(() if _is_fixed(output) else [name])
            end += 1
        made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
        read = dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in made)
        partition = Partition(
            whole.name,
            tuple(nodes),
            inputs=tuple(name for name in read if name not in known),
            outputs=tuple(name for name in made if self._last_read.get(name, -1) >= end),
            constants={name: known[name] for name in read if name in known},
        )
        wanted = {name: array for name, array in computed.items() if self._last_read.get(name, -1) >= end}
        return _Stage(end, partition, _compiled(self._provider, partition) if nodes else None, wanted)


def _read_by_host(provider: Provider, nodes: Sequence[Node]) -> set[str]:
    names = set[str]()
    for node in nodes:
        if not node.shape_arithmetic:
            names.update(name for at, name in enumerate(node.inputs) if at in provider.host_inputs(node))
        elif not node.reads_only_shape:
            names.update(node.inputs)
    return names - {""}


def _all_fixed(nodes: Sequence[Node]) -> bool:
    return all(_is_fixed(known) for node in nodes for known in (*node.input_types, *node.output_types))


def _is_fixed(known: ValueType | None) -> bool:
    return known is None or (known.shape is not None and None not in known.shape)


def _type_of(tensor: np.ndarray | DeviceTensor) -> ValueType:
    return ValueType("tensor", tensor.dtype, tensor.shape)


def _evaluated(node: Node, types: Sequence[Any], constants: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    if node.reads_only_shape:
        return evaluate(node, [np.broadcast_to(np.False_, types[0].shape)])
    return evaluate(node, [constants.get(name) for name in node.inputs])


def _inferred(node: Node, attributes: Sequence[ir.Attr]) -> Node:
    """The node with the output shapes that follow from its inputs."""
    if any(given and given.kind != "tensor" for given in node.input_types):
        return node
    inputs: list[ir.Value | None] = [None] * len(node.inputs)
    for at, (name, given) in enumerate(zip(node.inputs, node.input_types, strict=True)):
        if given is not None and given.dtype is not None and given.shape is not None:
            constant = as_tensor(node.constants[name], name) if name in node.constants else None
            inputs[at] = ir.val(name, onnx_type_of(given.dtype), given.shape, const_value=constant)
    outputs = [ir.Value(name=name) for name in node.outputs]
    try:
        Inference({node.domain: node.version}).node(
            ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, name=node.name)
        )
    except ModelError as error:
        raise InvalidArgument(str(error)) from None
    found = zip(node.output_types, outputs, strict=True)
    return dataclasses.replace(
        node, output_types=tuple(old and (value_type(new) if new.type else old) for old, new in found)
    )
