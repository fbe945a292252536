"""The table of live buffers behind `*/_ORT_MEM_ADDR_/*`. An address is a key here, never a pointer."""

from __future__ import annotations

import dataclasses
import secrets
import weakref

import numpy as np
import onnx_ir as ir

from modeleditor._graph.guards import Guard, guard_for
from modeleditor._graph.storage import guard_of, require_unchanged, stored_bytes

MARKER = "*/_ORT_MEM_ADDR_/*"
MARKERS = (MARKER, "*/_ORT_NATIVE_ENDIAN_MEM_ADDR_/*")
# Shape inference cannot read external data, and the tensors it needs are small.
MIN_REFERENCE_BYTES = 128
# A freed address soon serves another array, so a marked tensor's metadata also says which buffer is meant.
STAMP = "modeleditor.buffer"

_HELD = "modeleditor.live_buffers"


@dataclasses.dataclass(eq=False)
class LiveBuffer:
    data: np.ndarray
    guard: Guard | None
    stamp: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))


_LIVE: weakref.WeakValueDictionary[tuple[int, int], LiveBuffer] = weakref.WeakValueDictionary()


def publish(tensor: ir.TensorProtocol) -> LiveBuffer:
    """Enter the tensor's bytes in the table for as long as it lives."""
    require_unchanged(tensor)
    if _HELD not in tensor.meta:
        data = stored_bytes(tensor)
        live = _LIVE.get(key := (data.ctypes.data, data.size))
        if live is None or (live.guard is not None and live.guard.is_broken()):
            live = _LIVE[key] = LiveBuffer(data, guard_of(tensor) or guard_for(data))
        hold(tensor, live)
    return tensor.meta[_HELD]


def hold(tensor: ir.TensorProtocol, buffer: LiveBuffer) -> None:
    tensor.meta[_HELD] = buffer


def find(address: int, length: int, stamp: str | None) -> LiveBuffer | None:
    live = _LIVE.get((address, length))
    return live if live is not None and stamp in (None, live.stamp) else None
