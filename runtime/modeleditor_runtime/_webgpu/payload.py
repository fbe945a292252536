"""The container of a compiled context: a checksum, a JSON header, and aligned blobs that the header names.

| Bytes | Content |
|---|---|
| 8 | `MEWEBGPU` |
| 4 | Format version, little-endian |
| 32 | SHA-256 of all that follows |
| 8 | Length of the header |
| | The header, then the blobs, each starting at a multiple of 64 |
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import CorruptContext, IncompatibleContext

FORMAT_VERSION = 1
_MAGIC = b"MEWEBGPU"
_PREFIX = struct.Struct("<8sI32s")
_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64

Span = Sequence[int]


def stated_checksum(payload: memoryview) -> bytes:
    """The reader holds the contents to it, so they need not be hashed twice."""
    return _prefix(payload)[1]


def _prefix(payload: memoryview) -> tuple[int, bytes]:
    if len(payload) < _PREFIX.size + _LENGTH.size or payload[: len(_MAGIC)] != _MAGIC:
        raise CorruptContext("the payload is not a WebGPU context")
    return _PREFIX.unpack_from(payload)[1:]


class PayloadWriter:
    def __init__(self) -> None:
        self._chunks: list[Any] = []
        self._size = 0
        self._spans: dict[bytes, Span] = {}

    def add(self, data: np.ndarray) -> Span:
        """Returns the blob's offset and length. Equal blobs are stored once."""
        digest = hashlib.sha256(data.data).digest()
        if digest not in self._spans:
            self._spans[digest] = (self._size, data.size)
            padding = bytes(-data.size % _ALIGNMENT)
            self._chunks += [data.data, padding]
            self._size += data.size + len(padding)
        return self._spans[digest]

    def finish(self, header: Any) -> bytes:
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-(_PREFIX.size + _LENGTH.size + len(text)) % _ALIGNMENT)
        body = [_LENGTH.pack(len(text)), text, *self._chunks]
        checksum = hashlib.sha256()
        for chunk in body:
            checksum.update(chunk)
        return b"".join([_PREFIX.pack(_MAGIC, FORMAT_VERSION, checksum.digest()), *body])


class PayloadReader:
    def __init__(self, payload: memoryview) -> None:
        start = _PREFIX.size + _LENGTH.size
        version, checksum = _prefix(payload)
        if version > FORMAT_VERSION:
            raise IncompatibleContext(
                f"the WebGPU context has format {version}; this release reads formats up to {FORMAT_VERSION}"
            )
        if version < 1 or hashlib.sha256(payload[_PREFIX.size :]).digest() != checksum:
            raise CorruptContext("the WebGPU context's checksum does not match: it is truncated or damaged")
        (length,) = _LENGTH.unpack_from(payload, _PREFIX.size)
        self.header = json.loads(bytes(payload[start : start + length]))
        self._blobs = np.frombuffer(payload, np.uint8)[start + length :]

    def blob(self, span: Span) -> np.ndarray:
        """A view of the payload."""
        offset, length = span
        if not 0 <= offset <= offset + length <= self._blobs.size:
            raise ValueError("a blob lies outside the payload")
        return self._blobs[offset : offset + length]
