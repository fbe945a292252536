"""`OrtValue`: a tensor together with where it lives."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import onnx_ir as ir

from ._errors import InvalidArgument
from ._lowering import numpy_type
from ._provider import DeviceTensor, Provider, on_host
from ._providers import provider_class

if TYPE_CHECKING:
    from ._session import InferenceSession

CPU, PINNED, DEVICE = LOCATIONS = ("cpu", "cpu-pinned", "gpu-buffer")
_DEVICE_TYPES = {"webgpu": DEVICE, "gpu": DEVICE}


def location_of(device_type: str) -> str:
    location = _DEVICE_TYPES.get(device_type.lower(), device_type.lower())
    if location not in LOCATIONS:
        raise InvalidArgument(f"{device_type!r} is no tensor location; use one of {', '.join(LOCATIONS)}")
    return location


def element_type_of(given: Any) -> np.dtype[Any]:
    """A NumPy type, from one or from ONNX's number for it."""
    return np.dtype(numpy_type(ir.DataType(given)) if isinstance(given, int) else given)


def onnx_type_of(dtype: np.dtype[Any]) -> ir.DataType:
    return ir.DataType.STRING if dtype.kind in "OUST" else ir.DataType.from_numpy(dtype)


def upload(provider: Provider, array: np.ndarray) -> DeviceTensor:
    if array.dtype.kind in "OUST":
        raise InvalidArgument("a string tensor cannot live on the GPU")
    return provider.upload(array)


def _device_provider(session: InferenceSession | None, **options: Any) -> Provider:
    return provider_class("webgpu")(options) if session is None else session._runner.providers.started[0]


class OrtValue:
    """A value on the `cpu`, in a caller's buffer (`cpu-pinned`), or in a `gpu-buffer`."""

    def __init__(self, content: Any, location: str = CPU) -> None:
        self._held = content
        self._location = DEVICE if isinstance(content, DeviceTensor) else location

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: np.ndarray,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        *,
        session: InferenceSession | None = None,
    ) -> Self:
        """Share the array, or for "webgpu" upload it to the default device or that of `session`."""
        array, location = np.asarray(numpy_obj), location_of(device_type)
        if location == DEVICE:
            return cls(
                upload(
                    _device_provider(session, **({"adapter_index": device_id} if device_id else {})), array
                )
            )
        if location == PINNED and array.dtype.kind in "OUST":
            raise InvalidArgument("a string tensor cannot be pinned")
        return cls(array, location)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        *,
        session: InferenceSession | None = None,
    ) -> Self:
        """A tensor of zeros."""
        zeros = np.zeros(shape, element_type_of(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id, session=session)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, onnx_element_type: int) -> Self:
        return cls(data.view(element_type_of(onnx_element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        return cls(np.from_dlpack(data))

    @classmethod
    def from_pinned_buffer(cls, buffer: Any, element_type: Any, shape: Sequence[int]) -> Self:
        """Use the caller's buffer in place, as an input or as a pre-allocated output."""
        dtype = element_type_of(element_type)
        try:
            return cls(np.frombuffer(buffer, dtype, math.prod(shape)).reshape(shape), PINNED)
        except ValueError as error:
            raise InvalidArgument(f"the buffer cannot hold {dtype}{list(shape)}: {error}") from None

    @classmethod
    def from_gpu_buffer(
        cls, buffer: Any, element_type: Any, shape: Sequence[int], *, session: InferenceSession | None = None
    ) -> Self:
        """Wrap a wgpu storage buffer of the session's device. It stays the caller's to destroy."""
        dtype = element_type_of(element_type)
        if dtype.kind in "OUST":
            raise InvalidArgument("a string tensor cannot live on the GPU")
        provider = _device_provider(session, device=buffer._device)
        return cls(provider.wrap(buffer, dtype, tuple(shape)))

    @classmethod
    def _at_address(cls, address: int, element_type: Any, shape: Sequence[int]) -> Self:
        dtype = element_type_of(element_type)
        if not address and 0 not in shape:
            raise InvalidArgument("the buffer's address is null")
        size = math.prod(shape) * dtype.itemsize
        memory = (ctypes.c_byte * size).from_address(address)
        return cls.from_pinned_buffer(memory, dtype, shape)

    @property
    def _content(self) -> Any:
        if self._location == "none":
            raise InvalidArgument("the OrtValue has been disposed")
        return self._held

    @property
    def location(self) -> str:
        """ "cpu", "cpu-pinned", "gpu-buffer", or "none" once disposed."""
        return self._location

    @property
    def gpu_buffer(self) -> Any:
        if not isinstance(self._content, DeviceTensor):
            raise InvalidArgument(f"the OrtValue is on {self._location}, and has no GPU buffer")
        return self._content.buffer

    def numpy(self) -> Any:
        """The contents: shared if on the host, else a copy."""
        return on_host(self._content)

    def download(self) -> Any:
        """Move the value to the CPU, freeing its device memory, and return the array."""
        array = self.numpy()
        if self._location == DEVICE:
            self.dispose()
            self._held, self._location = array, CPU
        return array

    def dispose(self) -> None:
        if isinstance(self._held, DeviceTensor):
            self._held.dispose()
        self._held, self._location = None, "none"

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        self._assign(data._content if isinstance(data, OrtValue) else np.asarray(data), "the OrtValue")

    def _assign(self, source: Any, what: str) -> None:
        target = self._content
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise InvalidArgument(
                f"{what} is {target.dtype}{list(target.shape)}, not {source.dtype}{list(source.shape)}"
            )
        if isinstance(target, DeviceTensor):
            target.assign(source)
        elif target.flags.writeable:
            target[...] = on_host(source)
        else:
            raise InvalidArgument(f"{what} is read-only")

    def shape(self) -> list[int]:
        return list(self._content.shape)

    def element_type(self) -> int:
        return int(onnx_type_of(self._content.dtype))

    def data_type(self) -> str:
        tensor = self._content[0] if self.is_tensor_sequence() else self._content
        name = _tensor_type_name(tensor.dtype)
        return f"seq({name})" if self.is_tensor_sequence() else name

    def device_name(self) -> str:
        return "webgpu" if isinstance(self._content, DeviceTensor) else "cpu"

    def data_ptr(self) -> int:
        if isinstance(self._content, DeviceTensor):
            raise InvalidArgument("a GPU buffer has no address; use gpu_buffer")
        return self._content.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return math.ceil(math.prod(self._content.shape) * onnx_type_of(self._content.dtype).itemsize)

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dispose()

    def __repr__(self) -> str:
        if not isinstance(self._held, np.ndarray | DeviceTensor):
            return f"<OrtValue on {self._location}>"
        return f"<OrtValue {self._held.dtype}{list(self._held.shape)} on {self._location}>"


@functools.cache
def _tensor_type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({onnx_type_of(dtype).name.lower()})"
