"""`wasi_ephemeral_nn`, which core modules import: every argument is an i32, and a failure is a number."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import wasmtime

from .failures import Failure, as_failures
from .graphs import Context, Graph, Service
from .tensors import MOST_AXES

Case = TypeVar("Case")

_MODULE = "wasi_ephemeral_nn"
# These differ from the WIT's: there is no BF16, no ggml and no `security`.
_TYPES = ("FP16", "FP32", "FP64", "U8", "I32", "I64")
_ENCODINGS = ("openvino", "onnx", "tensorflow", "pytorch", "tensorflowlite", "autodetect")
_TARGETS = ("cpu", "gpu", "tpu")
_NUMBERS = {
    "invalid-argument": 1, "security": 1, "invalid-encoding": 2, "missing-memory": 3, "runtime-error": 5,
    "unsupported-operation": 6, "too-large": 7, "not-found": 8,
}  # fmt: skip


class _Call:
    """One call, with the guest's memory."""

    def __init__(self, service: Service, caller: wasmtime.Caller) -> None:
        self._service, self._holdings = service, service.holdings
        memory = caller.get("memory")
        if not isinstance(memory, wasmtime.Memory):
            raise Failure("missing-memory", "the module exports no memory")
        size = memory.data_len(caller)
        buffer: Any = memory.get_buffer_ptr(caller, size) if size else b""
        self._memory = np.frombuffer(buffer, np.uint8)

    def _at(self, address: int, length: int) -> Any:
        if address + length > len(self._memory):
            raise Failure(
                "invalid-argument", f"{length:,} bytes at {address:#x} lie outside the guest's memory"
            )
        return self._memory[address : address + length]

    def _copy(self, address: int, length: int) -> np.ndarray:
        view = self._at(address, length)
        self._holdings.require_room(length)
        return view.copy()

    def _handle_to(self, address: int, make: Callable[[], object]) -> None:
        """The address is checked first, as this form cannot free a handle."""
        result = self._at(address, 4)
        struct.pack_into("<I", result, 0, self._holdings.add(make()))

    def load(self, builders: int, count: int, encoding: int, target: int, graph: int) -> None:
        if count != 1:
            raise Failure("invalid-argument", f"an ONNX model is one builder, not {count}")
        data = self._copy(*struct.unpack("<II", self._at(builders, 8))).tobytes()
        name = _ENCODINGS[encoding] if encoding < len(_ENCODINGS) else f"encoding {encoding}"
        self._handle_to(graph, lambda: self._service.load([data], name, _case(_TARGETS, target, "target")))

    def load_by_name(self, name: int, length: int, graph: int) -> None:
        text = self._copy(name, length).tobytes().decode(errors="replace")
        self._handle_to(graph, lambda: self._service.load_by_name(text))

    def init_execution_context(self, graph: int, context: int) -> None:
        self._handle_to(context, lambda: Context(self._holdings.get(graph, Graph), self._holdings))

    def set_input(self, context: int, index: int, tensor: int) -> None:
        sizes, rank, kind, data, length = struct.unpack("<IIBxxxII", self._at(tensor, 20))
        dimensions = self._at(sizes, 4 * rank)[: 4 * (MOST_AXES + 1)].view("<u4").tolist()
        given = self._service.tensor(dimensions, _case(_TYPES, kind, "tensor type"), self._copy(data, length))
        self._holdings.get(context, Context).set_input(index, given)

    def compute(self, context: int) -> None:
        self._holdings.get(context, Context).compute()

    def get_output(self, context: int, index: int, buffer: int, capacity: int, written: int) -> None:
        data = self._holdings.get(context, Context).output(index).data
        # Also on failure, since the form has no other way to tell an output's size.
        struct.pack_into("<I", self._at(written, 4), 0, min(len(data), 0xFFFFFFFF))
        if len(data) > capacity:
            raise Failure(
                "too-large", f"output {index} takes {len(data):,} bytes, and the buffer {capacity:,}"
            )
        self._at(buffer, len(data))[:] = data


def _case(cases: tuple[Case, ...], number: int, what: str) -> Case:
    if number >= len(cases):
        raise Failure("invalid-argument", f"{number} is no {what}")
    return cases[number]


def define(linker: wasmtime.Linker, service: Service) -> None:
    i32 = wasmtime.ValType.i32
    for name, method in vars(_Call).items():
        if not name.startswith("_"):
            kind = wasmtime.FuncType([i32() for _ in inspect.signature(method).parameters][1:], [i32()])
            linker.define_func(_MODULE, name, kind, _returning_number(service, method), access_caller=True)


def _returning_number(service: Service, method: Callable[..., None]) -> Callable[..., int]:
    def function(caller: wasmtime.Caller, *arguments: int) -> int:
        try:
            with as_failures(method.__name__):
                method(_Call(service, caller), *(argument & 0xFFFFFFFF for argument in arguments))
        except Failure as failure:
            return _NUMBERS[failure.code]
        return 0

    return function
