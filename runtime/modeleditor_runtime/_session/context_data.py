"""Compiled payloads that pass through the caller's functions in place of files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from .._errors import InvalidArgument, MissingContext
from .._graph.placement import is_context
from .._options import SessionOptions


@dataclass(frozen=True)
class OrtEpContextData:
    _data: bytes

    @property
    def size(self) -> int:
        return len(self._data)

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        return self._data[_span(offset, self.size - offset if length is None else length, self.size)]


class OrtEpContextDataBuffer:
    def __init__(self, max_size: int) -> None:
        self.max_size, self.is_allocated, self._data = max_size, False, bytearray()

    @property
    def size(self) -> int:
        return len(self._data)

    def allocate(self, size: int) -> None:
        if self.is_allocated or not 0 <= size <= self.max_size:
            raise InvalidArgument(
                f"allocate is called once, for at most {self.max_size} bytes; this asks {size}"
            )
        self._data, self.is_allocated = bytearray(size), True

    def write(self, data: Any, offset: int = 0) -> None:
        view = memoryview(data).cast("B")
        self._data[_span(offset, len(view), self.size)] = view


def _span(offset: int, length: int, size: int) -> slice:
    if not 0 <= offset <= offset + length <= size:
        raise InvalidArgument(f"{length} bytes at offset {offset} are not within the payload's {size}")
    return slice(offset, offset + length)


def fetch_context_data(model: ir.Model, options: SessionOptions) -> None:
    """Mount what the options' read function gives for each payload that is not embedded."""
    if options._context_reader is None:
        return
    read, max_size = options._context_reader
    for node in filter(is_context, model.graph.all_nodes()):
        cache = node.attributes.get("ep_cache_context")
        if cache is not None and not node.attributes.get_int("embed_mode", 1):
            name = cache.value if isinstance(cache.value, str) else cache.value.decode(errors="replace")
            read(name, buffer := OrtEpContextDataBuffer(max_size))
            if not buffer.is_allocated:
                raise MissingContext(f"the read function allocated nothing for {name!r}")
            options.mount_external_data(name, buffer._data)
