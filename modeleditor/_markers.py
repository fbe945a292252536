"""The table of live buffers behind `*/_ORT_MEM_ADDR_/*`. An address is a key here, never a pointer."""

from __future__ import annotations

import dataclasses
import weakref

import numpy as np
import onnx_ir as ir

from modeleditor._storage import stored_bytes

MARKER = "*/_ORT_MEM_ADDR_/*"
MARKERS = (MARKER, "*/_ORT_NATIVE_ENDIAN_MEM_ADDR_/*")
# Shape inference cannot read external data, and the tensors it needs are small.
MIN_REFERENCE_BYTES = 128

_HELD = "modeleditor.live_buffers"


@dataclasses.dataclass(eq=False)
class LiveBuffer:
    data: np.ndarray


_LIVE: weakref.WeakValueDictionary[tuple[int, int], LiveBuffer] = weakref.WeakValueDictionary()


def publish(tensor: ir.TensorProtocol) -> tuple[int, int]:
    """Return the address and length under which the tensor's bytes can be found while it lives."""
    if _HELD not in tensor.meta:
        data = stored_bytes(tensor)
        hold(tensor, _LIVE.setdefault((data.ctypes.data, data.size), LiveBuffer(data)))
    data = tensor.meta[_HELD].data
    return data.ctypes.data, data.size


def hold(tensor: ir.TensorProtocol, buffer: LiveBuffer) -> None:
    tensor.meta[_HELD] = buffer


def find(address: int, length: int) -> LiveBuffer | None:
    return _LIVE.get((address, length))
