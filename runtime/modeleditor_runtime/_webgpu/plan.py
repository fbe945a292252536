"""A traced segment, flattened: buffers assigned by liveness, pipelines resolved, ready to encode."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidArgument
from .._provider import RunContext
from .builder import Builder, Dispatch
from .device import Pipeline
from .device_tensor import GpuTensor
from .elements import DType, from_bytes, packed_size, to_bytes
from .memory import Arena, Memory, round_up
from .native import encode_dispatches
from .profiling import Timer
from .shaders import ShaderKey
from .tensors import Shape, Storage, Tensor

_DISPATCHES_BETWEEN_STOP_CHECKS = 64


class _Step(NamedTuple):
    dispatch: Dispatch
    pipeline: Pipeline
    uniform_offset: int


@dataclass(slots=True)
class _Result:
    storage: Storage
    dtype: DType
    shape: Shape
    on_device: bool

    @property
    def nbytes(self) -> int:
        return packed_size(self.dtype, math.prod(self.shape))


class Plan:
    def __init__(
        self,
        builder: Builder,
        results: Sequence[Tensor | np.ndarray],
        inputs_on_device: Collection[int],
        keep_on_device: Collection[int],
        find_pipeline: Callable[[ShaderKey], Pipeline],
    ) -> None:
        self._device = device = builder.device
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
            if position in keep_on_device:
                if not result.storage.is_scratch or result.storage in exported:
                    result = builder.duplicate(result)
                exported.add(result.storage)
            self.results.append(
                _Result(result.storage, result.dtype, result.shape, position in keep_on_device)
            )
        self._downloads = [r for r in self.results if isinstance(r, _Result) and not r.on_device]
        if self._faults:
            self._downloads.append(_Result(builder.status.storage, builder.status.dtype, (), False))

        last_use = {storage: index for index, d in enumerate(builder.dispatches) for storage, _ in d.bound}
        last_use.update((result.storage, len(builder.dispatches)) for result in self._downloads)
        self._weights = {storage: storage.memory for storage in last_use if storage.memory is not None}
        self._borrowed = [
            (storage, storage.input_index)
            for storage in last_use
            if storage.input_index is not None and storage.input_index in inputs_on_device
        ]
        for storage in (*self._weights, *exported, *(storage for storage, _ in self._borrowed)):
            last_use.pop(storage, None)
        self._uploads = [storage for storage in last_use if not storage.is_scratch]
        self._slots, self._slot_sizes = _assign_slots(builder.dispatches, last_use, self._uploads)

        alignment = device.limits["min-uniform-buffer-offset-alignment"]
        uniforms = bytearray()
        self._steps = []
        fault_numbers = itertools.count(1)
        # Recorded dispatches share their keys, which are slow to hash.
        shaders = {id(d.shader): d.shader for d in builder.dispatches}
        pipelines = {identity: find_pipeline(shader) for identity, shader in shaders.items()}
        for d in builder.dispatches:
            self._steps.append(_Step(d, pipelines[id(d.shader)], len(uniforms)))
            data = next(fault_numbers).to_bytes(4, "little") + d.uniforms[4:] if d.fault else d.uniforms
            uniforms += data.ljust(round_up(len(data), alignment), b"\0")
        self._uniforms = bytes(uniforms)

    def run(
        self,
        arena: Arena,
        inputs: Sequence[Any],
        context: RunContext,
        targets: Mapping[int, GpuTensor] | None = None,
    ) -> list[Any]:
        """Results that stay on the device go into `targets`, by position, or else into new tensors."""
        device = self._device
        arena.reserve(self._slot_sizes)
        memories: dict[Storage, Memory] = {
            storage: arena.slots[slot] for storage, slot in self._slots.items()
        }
        memories.update(self._weights)
        for storage, index in self._borrowed:
            memories[storage] = inputs[index].memory
        outputs: dict[_Result | int, Any] = {}
        for position, result in enumerate(self.results):
            if isinstance(result, np.ndarray):
                outputs[position] = result.copy()
            elif result.on_device:
                outputs[position] = (targets or {}).get(position) or GpuTensor(
                    device.pool.take(result.nbytes), result.dtype, result.shape
                )
                memories[result.storage] = outputs[position].memory

        encoder = device.handle.create_command_encoder()
        for storage in self._uploads:
            fed = storage.input_index
            data = storage.data if storage.refresh is None else storage.refresh()
            if data is not None:
                memories[storage].write(data)
            elif fed is not None:
                memories[storage].write(to_bytes(inputs[fed]))
        device.load_uniforms(self._uniforms)
        if context.record is not None:
            self._run_profiled(memories, context)
        elif context.should_stop is not None:
            encoder = self._encode_stoppable(encoder, memories, context)
        else:
            self._encode(encoder.begin_compute_pass(), self._steps, memories)
        fetched = device.submit_and_read(encoder, [(memories[r.storage], r.nbytes) for r in self._downloads])

        arrays = [
            from_bytes(data, r.dtype, r.shape) for r, data in zip(self._downloads, fetched, strict=True)
        ]
        if self._faults and (fault := int(arrays.pop())):
            raise InvalidArgument("{}: {}".format(*self._faults[fault - 1]))
        downloaded = iter(arrays)
        return [outputs[i] if i in outputs else next(downloaded) for i in range(len(self.results))]

    def _encode(self, compute: Any, steps: Sequence[_Step], memories: Mapping[Storage, Memory]) -> None:
        commands = []
        for dispatch, pipeline, offset in steps:
            parts = [memories[storage].parts[part] for storage, part in dispatch.bound]
            bind_group = self._device.bind_group((pipeline.layout, *parts))
            commands.append((pipeline.handle, bind_group, offset, dispatch.grid))
        encode_dispatches(compute, commands)

    def _encode_stoppable(self, encoder: Any, memories: Mapping[Storage, Memory], context: RunContext) -> Any:
        """Submitted work cannot be recalled, so a run that may be stopped is submitted in batches."""
        for start in range(0, len(self._steps), _DISPATCHES_BETWEEN_STOP_CHECKS):
            if start:
                self._device.submit(encoder)
                self._device.wait()
                context.check_stop()
                encoder = self._device.handle.create_command_encoder()
            batch = self._steps[start : start + _DISPATCHES_BETWEEN_STOP_CHECKS]
            self._encode(encoder.begin_compute_pass(), batch, memories)
        return encoder

    def _run_profiled(self, memories: Mapping[Storage, Memory], context: RunContext) -> None:
        timer = Timer(self._device)
        spans = timer.measure(lambda compute, step: self._encode(compute, [step], memories), self._steps)
        for (d, _, _), (start, duration) in zip(self._steps, spans, strict=True):
            if d.node is not None and context.record is not None:
                details = {"kernel": d.shader.template, "workgroups": math.prod(d.grid), "clock": timer.clock}
                context.record(d.node, "webgpu", start, duration, details)
        context.check_stop()


def _assign_slots(
    dispatches: Sequence[Dispatch], last_use: Mapping[Storage, int], uploads: Sequence[Storage]
) -> tuple[dict[Storage, int], list[int]]:
    """Give storages whose lives do not overlap the same slot. Slots are numbered from the largest."""
    slots: dict[Storage, int] = {}
    sizes: list[int] = []
    free: list[tuple[int, int]] = []

    def place(storage: Storage) -> None:
        if free:
            # The tightest fit, or else the slot that has least to grow.
            _, slot = free.pop(min(bisect.bisect_left(free, (storage.nbytes, 0)), len(free) - 1))
            sizes[slot] = max(sizes[slot], storage.nbytes)
        else:
            slot = len(sizes)
            sizes.append(storage.nbytes)
        slots[storage] = slot

    for storage in uploads:
        place(storage)
    for index, dispatch in enumerate(dispatches):
        used = dict.fromkeys(storage for storage, _ in dispatch.bound if storage in last_use)
        for storage in used:
            if storage not in slots:
                place(storage)
        for storage in used:
            if last_use[storage] == index:
                bisect.insort(free, (sizes[slots[storage]], slots[storage]))
    order = sorted(range(len(sizes)), key=lambda slot: -sizes[slot])
    rank = {slot: position for position, slot in enumerate(order)}
    return {storage: rank[slot] for storage, slot in slots.items()}, [sizes[slot] for slot in order]
