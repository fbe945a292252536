"""A compiled partition: its weights, its segments and their cached plans."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import cachetools
import numpy as np

from ..._errors import Error, Fail, InvalidArgument, OutOfMemory, Unsupported
from ..._interface.node import Node
from ..._interface.provider import DeviceTensor, Executable, RunContext, on_host
from ..device.device import Device, Pipeline
from ..device.device_tensor import GpuTensor
from ..device.memory import Arena
from ..device.tiles import Tiles
from ..shaders.shaders import ShaderKey, key_digest, render
from ..tracing.builder import Builder, ValueNeeded
from ..tracing.weights import Weights
from .plan import Plan
from .segments import Segment, Trace, cut
from .slots import SlotAssigner

_PLANS_PER_SEGMENT = 16
_SAMPLE_SIZES = ((1, 1), (1, 32), (1, 33), (2, 32))
"""For an input's first axis, and for its others."""


class _Planned(NamedTuple):
    plan: Plan
    is_complete: bool
    ranges: Mapping[int, Container[Any]]


class GpuExecutable(Executable):
    def __init__(
        self,
        device: Device,
        tiles: Tiles,
        arena: Arena,
        weights: Weights,
        nodes: Sequence[Node],
        inputs: Sequence[str],
        outputs: Sequence[str],
        saved_shaders: Mapping[str, str],
    ) -> None:
        self._saved_shaders = saved_shaders
        self._sources: dict[ShaderKey, str | None] = {}
        self._device, self._tiles, self._arena = device, tiles, arena
        self.weights, self.nodes, self.inputs, self.outputs = weights, nodes, inputs, outputs
        self._closed = False
        self._random_streams: dict[Node | None, np.random.RandomState] = {}
        self._segments = cut(nodes, weights.values, outputs)
        self._plans = {
            segment: cachetools.LRUCache[Any, _Planned](_PLANS_PER_SEGMENT) for segment in self._segments
        }
        self._traces = {segment: Trace() for segment in self._segments}
        self._assigners = {segment: SlotAssigner() for segment in self._segments}
        self._last_reader = {name: segment for segment in self._segments for name in segment.inputs}
        self._wanted_on_host = {name for segment in self._segments for name in segment.host_inputs}

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        # Another device's tensors are fetched first, so that no thread holds two devices at once.
        values = {
            name: value if self._is_ours(value) else np.asarray(on_host(value))
            for name, value in zip(self.inputs, inputs, strict=True)
        }
        kept = {self.outputs[position] for position in keep_on_device}
        with self._device.exclusive():
            self._check_open()
            for segment in self._segments:
                context.check_stop()
                operands = [
                    on_host(values[n]) if n in segment.host_inputs else values[n] for n in segment.inputs
                ]
                staying = tuple(
                    position
                    for position, name in enumerate(segment.outputs)
                    if name in kept or (name in self._last_reader and name not in self._wanted_on_host)
                )
                results = self._run_segment(
                    segment, operands, staying, self._in_place(segment, values, context), context
                )
                values.update(zip(segment.outputs, results, strict=True))
                for name in segment.inputs:
                    if self._last_reader[name] is segment and name not in self.outputs:
                        del values[name]
            return [values[name] if name in kept else on_host(values[name]) for name in self.outputs]

    def _in_place(self, segment: Segment, values: Mapping[str, Any], context: RunContext) -> tuple[int, ...]:
        """The calls whose outputs are bound to the very tensors that they alone read."""
        if len(self._segments) > 1 or not context.overwritable:
            return ()
        bound = context.overwritable.items()
        return tuple(
            position
            for position, pairs in segment.updates.items()
            if pairs.items() <= bound and all(isinstance(values[name], GpuTensor) for name in pairs.values())
        )

    def _run_segment(
        self, segment: Segment, operands: Sequence[Any], staying: tuple[int, ...], in_place: tuple[int, ...],
        context: RunContext,
    ) -> list[Any]:  # fmt: skip
        answers: list[np.ndarray] = []
        while True:
            plan, complete = self._plan(segment, operands, staying, answers, in_place)
            try:
                results = plan.run(self._arena, operands, context)
            except OutOfMemory:
                # What was reserved for a run that cannot happen would keep the device full.
                self._arena.free()
                raise
            if complete:
                return results
            answers.extend(results)

    def _plan(
        self,
        segment: Segment,
        operands: Sequence[Any],
        staying: tuple[int, ...],
        answers: list[np.ndarray],
        in_place: tuple[int, ...] = (),
    ) -> tuple[Plan, bool]:
        """The plan, and whether it is complete. An incomplete one computes the next value to read back."""
        signature = tuple(
            (value.dtype, value.shape, value.tobytes() if name in segment.exact_inputs else type(value))
            for name, value in zip(segment.inputs, operands, strict=True)
        )
        key = signature, staying, in_place, tuple(answer.tobytes() for answer in answers)
        plans = self._plans[segment]
        found = plans.get(key)
        if found is None or not all(operands[at].item() in span for at, span in found.ranges.items()):
            if self._traces[segment].in_place != in_place:
                self._traces[segment] = Trace(in_place=in_place)
            builder = Builder(self._device, self._tiles, answers)
            builder.streams = self._random_streams
            on_device = {index for index, value in enumerate(operands) if isinstance(value, GpuTensor)}
            try:
                results = segment.trace(builder, self.weights.values, operands, self._traces[segment])
                complete = True
            except ValueNeeded as needed:
                results, staying, complete = [needed.tensor], (), False
            overwritten = {name for position in in_place for name in segment.updates[position]}
            plan = Plan(
                builder, results, on_device, set(staying), self._pipeline, self._assigners[segment],
                {position for position, name in enumerate(segment.outputs) if name in overwritten},
            )  # fmt: skip
            found = plans[key] = _Planned(plan, complete, segment.ranges(self._traces[segment], operands))
        return found.plan, found.is_complete

    def _pipeline(self, key: ShaderKey) -> Pipeline:
        if not self._saved_shaders:
            return self._device.pipeline(key)
        if key not in self._sources:
            self._sources[key] = self._saved_shaders.get(key_digest(key))
        return self._device.pipeline(key, self._sources[key])

    def likely_shaders(self) -> dict[str, str]:
        """Sources, by the digest of their keys, for the declared shapes with a few sizes for unknown axes."""
        types = {
            name: t for node in self.nodes for name, t in zip(node.inputs, node.input_types, strict=True)
        }
        keys: dict[ShaderKey, None] = {}
        for segment, (first, others) in itertools.product(self._segments, _SAMPLE_SIZES):
            declared = [types[name] for name in segment.inputs]
            if segment.host_inputs or not all(
                t and t.dtype is not None and t.shape is not None for t in declared
            ):
                continue
            operands = [
                SimpleNamespace(
                    dtype=t.dtype,
                    shape=tuple(
                        (others if i else first) if n is None else n for i, n in enumerate(t.shape or ())
                    ),
                )
                for t in declared
                if t
            ]
            builder = Builder(self._device, self._tiles)
            # The model need not accept a guessed size; what was traced until then still serves.
            with contextlib.suppress(Error, ValueNeeded):
                segment.trace(builder, self.weights.values, operands, Trace())
            keys.update((dispatch.shader, None) for dispatch in builder.dispatches)
        return {key_digest(key): render(key) for key in keys}

    def capture(self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor]) -> Callable[[], None]:
        if self._wanted_on_host or any(segment.reads_back for segment in self._segments):
            names = ", ".join(map(repr, sorted(self._wanted_on_host))) or "a computed value"
            raise Unsupported(f"the graph cannot be captured: a shape depends on the contents of {names}")
        tensors: dict[str, Any] = dict(zip((*self.inputs, *self.outputs), (*inputs, *outputs), strict=True))
        for name, tensor in tensors.items():
            if not self._is_ours(tensor):
                raise InvalidArgument(f"graph capture needs {name!r} on the session's own device")
        (segment,) = self._segments
        operands = [tensors[name] for name in segment.inputs]
        targets = [tensors[name] for name in segment.outputs]
        with self._device.exclusive():
            self._check_open()
            plan, _ = self._plan(segment, operands, tuple(range(len(targets))), [])
            for position, (result, target) in enumerate(zip(plan.results, targets, strict=True)):
                if (result.dtype, result.shape) != (target.dtype, target.shape):
                    raise InvalidArgument(
                        f"output {segment.outputs[position]!r} is {result.dtype}{list(result.shape)}, "
                        f"but is bound to {target.dtype}{list(target.shape)}"
                    )
        context, written = RunContext(), dict(enumerate(targets))

        def replay() -> None:
            with self._device.exclusive():
                self._check_open()
                results = plan.run(self._arena, operands, context, written)
                for result, target in zip(results, targets, strict=True):
                    if result is not target:
                        target.assign(result)

        return replay

    def close(self) -> None:
        self._device.release(self._free)

    def _free(self) -> None:
        self._closed = True
        self._plans.clear()
        self._traces.clear()
        self.weights.free()

    def _check_open(self) -> None:
        if self._closed:
            raise Fail("the session is closed")

    def _is_ours(self, value: Any) -> bool:
        return isinstance(value, GpuTensor) and value.device is self._device
