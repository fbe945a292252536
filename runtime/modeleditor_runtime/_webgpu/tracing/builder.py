"""What an operator emits its dispatches into."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._errors import OutOfMemory, Unsupported
from ..._interface.node import Node
from ..._interface.raw import to_bytes
from ..._interface.seeding import unseeded_stream
from ..._operators.operands import ceil_div
from ..device.batches import ELEMENT_WORK
from ..device.device import Device
from ..device.tiles import Tiles
from ..shaders.elements import BF16, ELEMENTS, F16, U32, U64, DType, packed_size
from ..shaders.shaders import UNIFORM_BYTES, Binding, ShaderKey
from .tensors import Storage, Tensor

MAX_TRIPS = 32768
"""Keep the trips of all loops in one invocation below this: Mesa 22 silently stops at 65,535."""

MAX_ELEMENTS = 2**31 - 1
_MAX_GRID_WIDTH = 65535
_NO_TENSORS: Mapping[str, Tensor] = {}


@dataclass(eq=False, slots=True)
class Dispatch:
    shader: ShaderKey
    storages: list[Storage]
    parts: list[int]
    """For each binding, which part of its storage."""
    uniforms: bytes
    """Padded, so that the next dispatch's may follow."""
    grid: tuple[int, int]
    work: int
    fault: str | None
    """What the kernel's `fault()` means. The plan puts its number in the first uniform."""
    node: Node | None
    counts: tuple[int, int]
    """For profiles: the bytes of its tensors, and its operations."""


class ValueNeeded(Exception):
    """Tracing cannot go on until the dispatches so far have produced this tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class Builder:
    def __init__(self, device: Device, tiles: Tiles, answers: Sequence[np.ndarray] = ()) -> None:
        self.device = device
        self.tiles = tiles
        self.node: Node | None = None
        self.dispatches: list[Dispatch] = []
        self.status = self.constant(np.zeros(1, U32))
        """Takes the number of a dispatch that met bad data."""
        self.streams: dict[Node | None, np.random.RandomState] = {}
        """Each random node's source of keys. An executable shares these among its plans."""
        self._answers = iter(answers)

    @property
    def hardware(self) -> bool:
        """Whether to use the kernels shaped for hardware GPUs, which share work within a workgroup."""
        return self.tiles.family == "hardware"

    def empty(self, dtype: Any, shape: Sequence[int]) -> Tensor:
        """A new tensor, which holds garbage until a dispatch writes it."""
        dtype, shape = np.dtype(dtype), tuple(map(int, shape))
        if min(shape, default=0) < 0:
            raise ValueError(f"the result would have shape {list(shape)}")
        count = math.prod(shape)
        if count > MAX_ELEMENTS:
            raise OutOfMemory(f"{self.node}: {list(shape)} has more than {MAX_ELEMENTS:,} elements")
        return Tensor(Storage(4 * count * ELEMENTS[dtype].words), dtype, shape)

    def result(self, dtype: Any, shape: Sequence[int], row: int | None = None) -> Tensor:
        """`empty`, for a kernel that can write rows, by default of the last axis, in aligned fours."""
        tensor, row = self.empty(dtype, shape), shape[-1] if row is None and len(shape) else row
        if self.hardware and tensor.dtype in (F16, BF16) and row and not row % 4:
            tensor.storage.nbytes, tensor.packed = packed_size(tensor.dtype, tensor.size), True
        return tensor

    def constant(self, array: np.ndarray) -> Tensor:
        """A table or a value worked out while tracing."""
        data = to_bytes(array)
        return Tensor(Storage(data.size, data=data), array.dtype, array.shape, packed=True, value=array)

    def random_key(self, seed: float | None) -> Tensor:
        """A uint64 that is new in each run. The node's `seed` fixes the sequence of them."""
        if self.node not in self.streams:
            self.streams[self.node] = (
                unseeded_stream()
                if seed is None
                else np.random.RandomState(np.array([seed], np.float64).view(U32))
            )
        stream = self.streams[self.node]
        storage = Storage(8, data=np.zeros(8, np.uint8), refresh=lambda: stream.randint(0, 256, 8, np.uint8))
        return Tensor(storage, U64, ())

    def read(self, tensor: Tensor) -> np.ndarray:
        """Wait for a computed value that decides a shape. The operator must declare `reads_back=True`."""
        answer = next(self._answers, None)
        if answer is None:
            raise ValueNeeded(tensor)
        return answer

    def dispatch(
        self,
        template: str,
        reads: Mapping[str, Tensor | None],
        writes: Mapping[str, Tensor | None],
        uniforms: Mapping[str, Any],
        *,
        threads: int | None = None,
        groups: int | None = None,
        workgroup_size: int = 64,
        vec4: Collection[str] = (),
        atomics: Mapping[str, Tensor] = _NO_TENSORS,
        fault: str | None = None,
        work: int = 0,
        operations: int = 0,
        **parameters: Any,
    ) -> None:
        """Run `fn run(i)` of a template for each of `threads`, or `fn run(group, lane)` for each of `groups`.

        `parameters` are the template's variables; they must be hashable, and never sizes.
        A kernel that loops gives its whole `work`, as batches.py counts it. If that is more than a batch
        takes, the workgroups are shared among several dispatches. `operations` are only reported.
        """
        count = threads if groups is None else groups
        if not count:
            return
        group_count = ceil_div(count, workgroup_size) if groups is None else count
        work = max(work, ELEMENT_WORK * group_count * workgroup_size * (4 if vec4 else 1))
        uniforms = {**uniforms, "grid_count": count}

        tensors: list[tuple[str, Tensor, Any]] = [(n, t, "read") for n, t in reads.items() if t is not None]
        tensors += [(name, tensor, "write") for name, tensor in writes.items() if tensor is not None]
        tensors += [(name, tensor, "atomic") for name, tensor in atomics.items()]
        if fault is not None:
            tensors.append(("status", self.status, "write"))
            uniforms = {"fault_number": 0, **uniforms}
        bundled = self._bundle(tensors, uniforms)

        bindings, storages = [], []
        part_numbers: list[int] = []
        for name, tensor, access in tensors:
            element = tensor.element
            parts = 0 if name in bundled else self._parts(tensor)
            packed = tensor.packed and element.bits < 32
            in_fours = name in vec4 and parts == 1 and not packed and element.words == 1 and tensor.size >= 4
            assert access == "read" or not packed or name in vec4, f"threads would share the words of {name}"
            if access == "atomic" and parts > 1:
                raise Unsupported(f"{self.node}: its result is larger than one WebGPU binding")
            bindings.append(Binding(name, element, access, packed, name in vec4, in_fours, parts))
            storages += [tensor.storage] * parts
            part_numbers += range(parts)
        signature, data = _encode_uniforms({**uniforms, "grid_first": 0, "grid_width": 0, "grid_size": 0})
        if len(data) > UNIFORM_BYTES:
            raise Unsupported(f"{self.node}: too many operands and axes for one WebGPU kernel")
        static = tuple(parameters.items())
        key = ShaderKey(
            template,
            tuple(bindings),
            signature,
            workgroup_size,
            groups is None,
            self.device.part_size,
            static,
        )
        padding = bytes(-len(data) % self.device.limits["min-uniform-buffer-offset-alignment"])
        moved = sum(storage.nbytes for storage in set(storages))
        counts = moved, operations or work // ELEMENT_WORK
        pieces = min(ceil_div(work, self.device.batch_work), group_count)
        step = ceil_div(group_count, pieces)
        for first in range(0, group_count, step):
            size = min(step, group_count - first)
            height = ceil_div(size, _MAX_GRID_WIDTH)
            grid = ceil_div(size, height), height
            own = data[:-12] + struct.pack("<3I", first, grid[0], size) + padding
            share, own_bytes, own_operations = (whole * size // group_count for whole in (work, *counts))
            self.dispatches.append(
                Dispatch(
                    key,
                    storages,
                    part_numbers,
                    own,
                    grid,
                    share,
                    fault,
                    self.node,
                    (own_bytes, own_operations),
                )
            )

    def to_packed(self, tensor: Tensor) -> Tensor:
        """The tensor in ONNX's byte layout."""
        if tensor.packed or tensor.element.bits >= 32:
            return tensor
        words = self.empty(U32, [ceil_div(packed_size(tensor.dtype, tensor.size), 4)])
        self.dispatch("pack", {"x": tensor}, {"y": words}, {"count": tensor.size}, threads=words.size)
        return Tensor(words.storage, tensor.dtype, tensor.shape, packed=True)

    def duplicate(self, tensor: Tensor) -> Tensor:
        """The same bytes in storage of their own."""
        words = _words(tensor)
        copy = self.empty(U32, words.shape)
        self.dispatch("copy", {"x": words}, {"y": copy}, {"offset": 0}, threads=words.size)
        return Tensor(copy.storage, tensor.dtype, tensor.shape, tensor.packed)

    def reinterpret(self, tensor: Tensor, dtype: DType, shape: Sequence[int]) -> Tensor:
        """The tensor's ONNX bytes, read as another type."""
        return Tensor(self.to_packed(tensor).storage, dtype, tuple(shape), packed=True)

    def _parts(self, tensor: Tensor) -> int:
        return ceil_div(tensor.storage.nbytes, self.device.part_size) or 1

    def _bundle(self, tensors: list[tuple[str, Tensor, Any]], uniforms: dict[str, Any]) -> Collection[str]:
        """If bindings are short, copy the smallest inputs into one buffer. Returns their names."""
        excess = sum(self._parts(tensor) for _, tensor, _ in tensors) - self.device.max_bindings
        if excess <= 0:
            return ()
        inputs = [(name, _words(tensor)) for name, tensor, access in tensors if access == "read"]
        chosen = dict(sorted(inputs, key=lambda item: item[1].size)[: excess + 1])
        bundle = self.empty(U32, [sum(words.size for words in chosen.values())])
        if sum(map(self._parts, chosen.values())) - self._parts(bundle) < excess:
            raise OutOfMemory(
                f"{self.node}: its tensors need more than the device's {self.device.max_bindings} bindings "
                f"of {self.device.part_size:,} bytes"
            )
        offset = 0
        for name in [name for name, _ in inputs if name in chosen]:
            words = chosen[name]
            self.dispatch("copy", {"x": words}, {"y": bundle}, {"offset": offset}, threads=words.size)
            uniforms[f"{name}_in_bundle"] = offset
            offset += words.size
        tensors.append(("bundle", bundle, "read"))
        return chosen


def _words(tensor: Tensor) -> Tensor:
    return Tensor(tensor.storage, U32, (ceil_div(tensor.storage.nbytes, 4),))


def _encode_uniforms(uniforms: Mapping[str, Any]) -> tuple[tuple[tuple[str, str | int], ...], bytes]:
    """A float becomes an f32, an integer a u32 (modulo 2^32), and a list that many u32."""
    signature: list[tuple[str, str | int]] = []
    words = []
    for name, value in uniforms.items():
        if isinstance(value, (int, np.integer)):
            signature.append((name, "u32"))
            words.append(int(value) & 0xFFFFFFFF)
        elif isinstance(value, (float, np.floating)):
            signature.append((name, "f32"))
            with np.errstate(over="ignore"):
                words.append(int(np.float32(value).view(np.uint32)))
        else:
            signature.append((name, len(value)))
            words += [int(item) & 0xFFFFFFFF for item in value]
    return tuple(signature), struct.pack(f"<{len(words)}I", *words)
