"""Reads a serialised model around the main graph's large weights.

Protobuf would copy each weight into the message, and reading it from there would copy it again.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import numpy as np
import onnx

MAX_PROTO_BYTES = 2**31 - 1

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LARGE_BYTES = 1 << 16
_LONGEST_LOCATION = 4096
# An external data entry or an EPContext attribute, up to the length of its text.
_BEFORE_LOCATION = re.compile(rb'\n(?:\x08location\x12|\x10ep_cache_context")')

Weights = dict[int, np.ndarray]
"""The bytes of `raw_data`, by the initializer's position."""


class _Unusual(Exception):
    """Damaged or oddly encoded. Protobuf itself reads it, or says what is wrong."""


def starts_like_a_model(data: bytes | memoryview) -> bool:
    """Protobuf writes the IR version first. Its tag is a control code, with which no text begins."""
    return data[:1] == bytes([onnx.ModelProto.IR_VERSION_FIELD_NUMBER << 3])


def locations_in(data: memoryview) -> set[str]:
    """The files that a model names, found without parsing it or reading its weights."""
    rest, found = memoryview(detach_weights(data)[0]), set()
    for match in _BEFORE_LOCATION.finditer(rest):
        with contextlib.suppress(_Unusual, UnicodeDecodeError):
            size, start = _varint(rest, match.end())
            if 0 < size <= _LONGEST_LOCATION and "\0" not in (
                text := str(rest[start : start + size], "utf-8")
            ):
                found.add(text)
    return found


def detach_weights(data: memoryview) -> tuple[bytes | memoryview, Weights]:
    """The model with each large `raw_data` emptied, and views of what those held."""
    if len(data) < _LARGE_BYTES:
        return data, {}
    try:
        fields = list(_fields(data))
        graphs = [content for number, _, content in fields if number == _GRAPH and content is not None]
        if len(graphs) != 1:
            raise _Unusual
        graph, weights = _without_weights(graphs[0])
    except _Unusual:
        return data, {}
    return b"".join(
        _delimited(_GRAPH, graph) if content is graphs[0] else whole for _, whole, content in fields
    ), weights


def _without_weights(graph: memoryview) -> tuple[bytes, Weights]:
    pieces: list[bytes | memoryview] = []
    weights: Weights = {}
    position = -1
    for number, whole, tensor in _fields(graph):
        pieces.append(whole)
        if number != _INITIALIZER or tensor is None:
            continue
        position += 1
        fields = list(_fields(tensor, limit=1000)) if len(tensor) >= _LARGE_BYTES else []
        raw = [content for number, _, content in fields if number == _RAW_DATA and content is not None]
        if len(raw) == 1:
            weights[position] = np.frombuffer(raw[0], np.uint8)
            rest = b"".join(
                _delimited(_RAW_DATA, b"") if content is raw[0] else field for _, field, content in fields
            )
            pieces[-1] = _delimited(_INITIALIZER, rest)
    return b"".join(pieces), weights


def _fields(
    message: memoryview, limit: int = 1_000_000
) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, its whole encoding, and its content if it is length-delimited."""
    end = 0
    for _ in range(limit):
        start, content = end, None
        if start == len(message):
            return
        tag, end = _varint(message, start)
        if tag & 7 == _DELIMITED:
            size, end = _varint(message, end)
            content, end = message[end : end + size], end + size
        elif tag & 7 == _VARINT:
            _, end = _varint(message, end)
        else:
            end += _FIXED_SIZES.get(tag & 7, len(message))
        if end > len(message) or not tag >> 3:
            raise _Unusual
        yield tag >> 3, message[start:end], content
    raise _Unusual


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise _Unusual


def _delimited(number: int, content: bytes) -> bytes:
    header, size = bytearray([number << 3 | _DELIMITED]), len(content)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + content
