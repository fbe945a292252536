"""One partition at one set of shapes, as an MLGraph."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgument
from ..providers import Executable, Partition, RunContext, on_host, to_bytes
from . import algebra
from .context import Built, Context, Recipe, as_result
from .graph import Graph, Operand, descriptor, in_order
from .lowering import lower_partition
from .tensors import MLTensor
from .weights import Weights

_KEPT_BYTES = 1 << 30
_LEAST_KEPT = 2


class Shelf:
    """Each MLGraph has its own copy of the weights, so a large partition keeps only its latest few built."""

    def __init__(self) -> None:
        self._built: weakref.WeakKeyDictionary[Compiled, Built] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def built(self, compiled: Compiled) -> Built:
        with self._lock:
            built = self._built.pop(compiled, None)
            room = max(_KEPT_BYTES // max(compiled.weight_bytes, 1), _LEAST_KEPT)
            for oldest in list(self._built)[: 1 - room]:
                del self._built[oldest]
            built = self._built[compiled] = built or Built(compiled.context, compiled.recipe)
            return built

    def drop(self, compiled: Compiled) -> None:
        self._built.pop(compiled, None)


class Compiled(Executable):
    def __init__(self, context: Context, partition: Partition, weights: Weights, shelf: Shelf) -> None:
        self.context, self._shelf, self._node = context, shelf, partition.nodes[0]
        self._positions = {name: at for at, name in enumerate(partition.inputs)}
        graph = Graph(context)
        self._results = lower_partition(graph, partition)
        self._messages = [message for _, message in graph.checks]
        outputs: dict[Operand, None] = {}
        for x in self._results:
            if x.size:
                outputs[x if x.method and x not in outputs else as_result(x)] = None
        if graph.checks:
            outputs[algebra.concat([algebra.reshape(flag, (1,)) for flag, _ in graph.checks], 0)] = None
        self._outputs = list(outputs)
        constants = [x for x in in_order(self._outputs) if x.array is not None]
        self._kept = kept = weights.keep(constants)
        self.weight_bytes = sum(x.size * x.dtype.itemsize for x in constants)
        self.recipe = Recipe.of(
            self._outputs, lambda x: {"weight": kept[x.origin].number} if x.origin in kept else None
        )
        if self._outputs:
            shelf.built(self)

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        start = time.perf_counter_ns()
        results: list[Any] = [
            None if not x.size or at not in keep_on_device else MLTensor(self.context, x.dtype, x.shape)
            for at, x in enumerate(self._results)
        ]
        targets = [result for result, x in zip(results, self._results, strict=True) if x.size]
        data = self._dispatch(inputs, targets + [None] * bool(self._messages)) if targets else bytearray()
        offset = 0
        for at, x in enumerate(self._results):
            if results[at] is None:
                part = np.frombuffer(data, x.dtype, x.size, offset).reshape(x.shape)
                results[at] = part if part.nbytes == len(data) else part.copy()
                offset += part.nbytes
        for is_set, message in zip(data[offset:], self._messages, strict=False):
            if is_set:
                raise InvalidArgument(message)
        if context.record is not None:
            context.record(
                self._node, "webnn", start, time.perf_counter_ns() - start, {"bytes_read": len(data)}
            )
        return results

    def _dispatch(self, inputs: Sequence[Any], targets: Sequence[MLTensor | None]) -> bytearray:
        built, ports, parts = self._shelf.built(self), [], []
        bound: set[MLTensor] = set()
        for operand in self.recipe.inputs:
            value = inputs[self._positions[operand.name or ""]]
            if isinstance(value, MLTensor) and value.context is self.context:
                # A dispatch takes each tensor once.
                value = MLTensor.holding(self.context, value) if value in bound else value
                bound.add(value)
                ports.append(value.port)
            else:
                ports.append({"descriptor": descriptor(operand)})
                parts.append(to_bytes(np.asarray(on_host(value), operand.dtype)))
        outputs = [
            {"descriptor": descriptor(operand)} if target is None else target.port
            for operand, target in zip(self._outputs, targets, strict=True)
        ]
        return self.context.call("run", {"graph": built.number, "inputs": ports, "outputs": outputs}, parts)

    def close(self) -> None:
        self._shelf.drop(self)
        self._kept = {}


class Failing(Executable):
    """For operands that do not fit. They may be in a branch that is never taken."""

    def __init__(self, error: InvalidArgument) -> None:
        self._message = str(error)

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        raise InvalidArgument(self._message)
