"""A traced segment, flattened: buffers assigned by liveness, pipelines resolved, ready to encode."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._errors import InvalidArgument
from ..._interface.provider import RunContext
from ..._interface.raw import from_bytes, to_bytes
from ..device.batches import cut_batches
from ..device.bind_groups import Part
from ..device.device import Pipeline
from ..device.device_tensor import GpuTensor
from ..device.memory import Arena, Memory
from ..device.native import Launch
from ..device.profiling import Timer
from ..shaders.elements import DType, packed_size
from ..shaders.shaders import ShaderKey
from ..tracing.builder import Builder
from ..tracing.tensors import Shape, Storage, Tensor
from .slots import SlotAssigner


@dataclass(slots=True)
class _Result:
    storage: Storage
    dtype: DType
    shape: Shape
    on_device: bool
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.nbytes = packed_size(self.dtype, math.prod(self.shape))


class Plan:
    def __init__(
        self,
        builder: Builder,
        results: Sequence[Tensor | np.ndarray],
        inputs_on_device: Collection[int],
        keep_on_device: Collection[int],
        find_pipeline: Callable[[ShaderKey], Pipeline],
        assigner: SlotAssigner,
        in_place: Collection[int],
    ) -> None:
        """The results `in_place` may be inputs, into which they were written."""
        self._device = builder.device
        self._faults = [(d.node, d.fault) for d in builder.dispatches if d.fault]
        self.results: list[_Result | np.ndarray] = []
        exported: set[Storage] = set()
        for position, result in enumerate(results):
            if isinstance(result, Tensor) and result.size == 0:
                result = np.empty(result.shape, result.dtype)
            if isinstance(result, np.ndarray):
                self.results.append(result)
                continue
            result = builder.to_packed(result)
            if position in keep_on_device and not (
                position in in_place and result.storage.input_index is not None
            ):
                if not result.storage.is_scratch or result.storage in exported:
                    result = builder.duplicate(result)
                exported.add(result.storage)
            self.results.append(
                _Result(result.storage, result.dtype, result.shape, position in keep_on_device)
            )
        self._downloads = [r for r in self.results if isinstance(r, _Result) and not r.on_device]
        if self._faults:
            self._downloads.append(_Result(builder.status.storage, builder.status.dtype, (), False))

        self._dispatches = dispatches = builder.dispatches
        self._batches = cut_batches([d.work for d in dispatches], self._device.batch_work)
        used = [storage for d in dispatches for storage in d.storages]
        times = [index for index, d in enumerate(dispatches) for _ in d.storages]
        used += [result.storage for result in self._downloads]
        times += [len(dispatches)] * len(self._downloads)
        first_use = dict(zip(reversed(used), reversed(times), strict=True))
        last_use = dict(zip(used, times, strict=True))
        self._weights: dict[Storage, Memory] = {}
        self._borrowed: list[tuple[Storage, int]] = []
        self._uploads: list[Storage] = []
        self._scratch: list[Storage] = []
        for storage in last_use:
            if storage.memory is not None:
                self._weights[storage] = storage.memory
            elif storage.input_index is not None and storage.input_index in inputs_on_device:
                self._borrowed.append((storage, storage.input_index))
            elif storage not in exported:
                self._scratch.append(storage)
                if not storage.is_scratch:
                    self._uploads.append(storage)
                    first_use[storage] = -1
        self._slots, self._slot_sizes = assigner.assign(
            [first_use[storage] for storage in self._scratch],
            [last_use[storage] for storage in self._scratch],
            [storage.nbytes for storage in self._scratch],
        )

        # Recorded dispatches share their keys, which are slow to hash.
        shaders = {id(d.shader): d.shader for d in dispatches}
        pipelines = {identity: find_pipeline(shader) for identity, shader in shaders.items()}
        self._pipelines = [pipelines[id(d.shader)] for d in dispatches]
        fault_numbers = itertools.count(1)
        uniforms = [
            next(fault_numbers).to_bytes(4, "little") + d.uniforms[4:] if d.fault else d.uniforms
            for d in dispatches
        ]
        self._uniform_offsets = [0, *itertools.accumulate(map(len, uniforms))][:-1]
        self._uniforms = b"".join(uniforms)
        self._repeats = not exported
        self._bound: tuple[dict[Storage, Memory], list[list[Launch]]] | None = None
        self._bound_in = -1
        self._bound_to: list[Memory] = []

    def run(
        self,
        arena: Arena,
        inputs: Sequence[Any],
        context: RunContext,
        targets: Mapping[int, GpuTensor] | None = None,
    ) -> list[Any]:
        """Results that stay on the device go into `targets`, by position, or else into new tensors."""
        device = self._device
        # A plan that makes no new tensor is bound to the same memory run after run.
        borrowed = [inputs[index].memory for _, index in self._borrowed]
        bound = (
            self._bound if (self._bound_in, self._bound_to) == (device.bind_groups.epoch, borrowed) else None
        )
        memories = self._memories(arena, borrowed) if bound is None else bound[0]
        outputs: dict[_Result | int, Any] = {}
        for position, result in enumerate(self.results):
            if isinstance(result, np.ndarray):
                outputs[position] = result.copy()
            elif result.on_device and result.storage.input_index is not None:
                outputs[position] = inputs[result.storage.input_index]
            elif result.on_device:
                outputs[position] = (targets or {}).get(position) or GpuTensor.empty(
                    device, result.dtype, result.shape
                )
                memories[result.storage] = outputs[position].memory

        for storage in self._uploads:
            fed = storage.input_index
            data = storage.data if storage.refresh is None else storage.refresh()
            if data is not None:
                memories[storage].write(data)
            elif fed is not None:
                memories[storage].write(to_bytes(inputs[fed]))
        device.load_uniforms(self._uniforms)
        if bound is None or self._bound_in != device.bind_groups.epoch:
            bound = memories, self._launches(memories)
            if self._repeats:
                self._bound, self._bound_in, self._bound_to = bound, device.bind_groups.epoch, borrowed
        batches = bound[1]
        if context.record is not None:
            self._run_profiled(batches, context)
            batches = [[]]
        fetched, reads = [], []
        for result in self._downloads:
            fetched.append(np.empty(result.nbytes, np.uint8))
            reads += memories[result.storage].places(fetched[-1])
        if reads or batches[0]:
            device.queue.run(batches, reads, context.should_stop and context.check_stop)

        arrays = [
            from_bytes(data, r.dtype, r.shape) for r, data in zip(self._downloads, fetched, strict=True)
        ]
        if self._faults and (fault := int(arrays.pop())):
            raise InvalidArgument("{}: {}".format(*self._faults[fault - 1]))
        downloaded = iter(arrays)
        return [outputs[i] if i in outputs else next(downloaded) for i in range(len(self.results))]

    def _memories(self, arena: Arena, borrowed: Sequence[Memory]) -> dict[Storage, Memory]:
        arena.reserve(self._slot_sizes)
        memories = dict(zip(self._scratch, map(arena.slots.__getitem__, self._slots), strict=True))
        memories.update(self._weights)
        memories.update(zip((storage for storage, _ in self._borrowed), borrowed, strict=True))
        return memories

    def _launches(self, memories: Mapping[Storage, Memory]) -> list[list[Launch]]:
        """Batch by batch."""

        def part_of(storage: Storage, part: int) -> Part:
            return memories[storage].parts[part]

        bind_groups = self._device.bind_groups
        launches: list[Launch] = [
            (
                pipeline.handle,
                bind_groups[pipeline.layout, *map(part_of, d.storages, d.parts)],
                offset,
                d.grid,
            )
            for d, pipeline, offset in zip(
                self._dispatches, self._pipelines, self._uniform_offsets, strict=True
            )
        ]
        return [launches[batch] for batch in self._batches]

    def _run_profiled(self, batches: Sequence[Sequence[Launch]], context: RunContext) -> None:
        timer = Timer(self._device)
        spans = []
        for batch in batches:
            spans += timer.measure(batch)
            context.check_stop()
        for d, (start, duration) in zip(self._dispatches, spans, strict=True):
            if d.node is not None and context.record is not None:
                details = {"kernel": d.shader.template, "workgroups": math.prod(d.grid), "clock": timer.clock}
                details["bytes"], details["operations"] = d.counts
                context.record(d.node, "webgpu", start, duration, details)
