"""`OrtValue`: a tensor together with where it lives."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from modeleditor.internal import from_dlpack, to_dlpack

from ..._errors import InvalidArgument
from ..._graph.lowering import is_text, onnx_type_of
from ..._interface.catalogue import known_providers
from ..._interface.provider import DeviceTensor, Provider, on_host
from . import host_memory as host
from .devices import OrtDevice, OrtMemoryInfo
from .host_memory import PackedArray, element_type_of, shape_of
from .locations import CPU, GPU_BUFFER, PINNED, HasProviders, device_for, find_owner, location_of, upload
from .sparse import SparseTensor

# DLDeviceType in dlpack.h, with an index.
_DLPACK_HOST, _DLPACK_WEBGPU = (1, 0), (15, 0)


class OrtValue:
    """A value on the `cpu`, in a caller's buffer (`cpu-pinned`), or in a device's memory."""

    def __init__(self, content: Any, location: str = CPU) -> None:
        if isinstance(content, OrtValue):  # onnxruntime's Python class is made from its compiled one.
            content, location = content._held, content._location
        self._held: Any = content
        self._location: str = content.location if isinstance(content, DeviceTensor) else location

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: np.ndarray,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        *,
        session: HasProviders | None = None,
    ) -> Self:
        """Share the array, or for a provider's name upload it to its default device or that of `session`."""
        if isinstance(device_type, OrtDevice):
            device_type, device_id, vendor_id = device_type._place
        array = np.asarray(numpy_obj)
        onnx_type_of(array.dtype)
        if provider := device_for(device_type, session._providers if session else None, device_id, vendor_id):
            return cls(upload(provider, array))._closing(None if session else provider)
        location = location_of(device_type)
        if location == PINNED and is_text(array.dtype):
            raise InvalidArgument("a string tensor cannot be pinned")
        return cls(array, location)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
        *,
        session: HasProviders | None = None,
    ) -> Self:
        """A tensor of zeros, or of empty strings. A `memory_info` names the device in place of the others."""
        if memory_info is not None:
            device_type, device_id, vendor_id = memory_info._place
        dtype, shape = element_type_of(element_type), shape_of(shape)
        blank = np.full(shape, "", object) if is_text(dtype) else np.zeros(shape, dtype)
        return cls.ortvalue_from_numpy(blank, device_type, device_id, vendor_id, session=session)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, onnx_element_type: int) -> Self:
        """The array's memory as another type of the same width, or its first bytes as a narrower one."""
        dtype = element_type_of(onnx_element_type)
        if data.dtype == dtype:
            return cls(data)
        width, wanted = host.bits_of(data.dtype), host.bits_of(dtype)
        if width != max(wanted, 8):
            raise InvalidArgument(f"{data.dtype} has {width} bits, so it cannot be read as {dtype}")
        if wanted < 8:
            return cls(host.over_buffer(np.ascontiguousarray(data).view(np.uint8), dtype, data.shape))
        return cls(data.view(dtype))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        """Share the memory of an object with `__dlpack__`, or of a capsule."""
        try:
            return cls(from_dlpack(data))
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidArgument(f"the {type(data).__name__} gives no DLPack host tensor: {error}") from None

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> Self:
        return cls(sparse_tensor)

    @classmethod
    def from_pinned_buffer(cls, buffer: Any, element_type: Any, shape: Sequence[int]) -> Self:
        """Use the caller's buffer in place, as an input or as a pre-allocated output."""
        return cls(host.over_buffer(buffer, element_type_of(element_type), shape_of(shape)), PINNED)

    @classmethod
    def from_gpu_buffer(
        cls, buffer: Any, element_type: Any, shape: Sequence[int], *, session: HasProviders | None = None
    ) -> Self:
        """Wrap a wgpu storage buffer of the session's device. It stays the caller's to destroy."""
        owner = find_owner(GPU_BUFFER)
        assert owner is not None
        provider = session._providers.owner(GPU_BUFFER) if session else owner.for_buffer(buffer)
        value = cls._over_device_buffer(provider, buffer, element_type, shape)
        return value._closing(None if session else provider)

    def _closing(self, provider: Provider | None) -> Self:
        """A provider that was started for this tensor alone ends with it."""
        if provider is not None:
            weakref.finalize(self._held, provider.close).atexit = False
        return self

    @classmethod
    def _over_device_buffer(
        cls, provider: Provider, buffer: Any, element_type: Any, shape: Sequence[int]
    ) -> Self:
        dtype = element_type_of(element_type)
        host.bits_of(dtype)
        return cls(provider.wrap(buffer, dtype, shape_of(shape)))

    @property
    def _stored(self) -> Any:
        if self._location == "none":
            raise InvalidArgument("the OrtValue has been disposed")
        return self._held

    @property
    def _content(self) -> Any:
        """The value as the providers take it."""
        stored = self._stored
        if isinstance(stored, SparseTensor):
            return stored._dense()
        return stored.unpacked() if isinstance(stored, PackedArray) else stored

    @property
    def _tensor(self) -> np.ndarray | PackedArray | DeviceTensor:
        if not self.is_tensor():
            raise InvalidArgument(f"the OrtValue holds a {type(self._held).__name__}, not a tensor")
        return self._held

    @property
    def _dense_or_sparse(self) -> np.ndarray | PackedArray | DeviceTensor | SparseTensor:
        return self._held if self.is_sparse_tensor() else self._tensor

    def _get_c_value(self) -> Self:
        """Programs reach for onnxruntime's compiled value, above all for its `to_dlpack`."""
        return self

    _ortvalue = property(_get_c_value)

    @property
    def location(self) -> str:
        """ "cpu", "cpu-pinned", a provider's location such as "gpu-buffer", or "none" once disposed."""
        return self._location

    @property
    def gpu_buffer(self) -> Any:
        tensor = self._stored
        if not isinstance(tensor, DeviceTensor):
            raise InvalidArgument(f"the OrtValue is on {self._location}, and has no GPU buffer")
        host.bits_of(tensor.dtype)
        return tensor.buffer

    def numpy(self) -> Any:
        """The contents: shared if NumPy can read them in place, else a copy."""
        return on_host(self._content)

    def download(self) -> Any:
        """Move the value to the CPU, freeing its device memory, and return the array."""
        array = self.numpy()
        if isinstance(self._held, DeviceTensor):
            self.dispose()
            self._held, self._location = array, CPU
        return array

    def dispose(self) -> None:
        if isinstance(self._held, DeviceTensor):
            self._held.dispose()
        self._held, self._location = None, "none"

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        """Overwrite the elements with as many of the same type."""
        source = data._content if isinstance(data, OrtValue) else data
        source, shape = source if isinstance(source, DeviceTensor) else np.asarray(source), self._tensor.shape
        if source.shape != shape and math.prod(source.shape) == math.prod(shape):
            source = on_host(source).reshape(shape)
        self._assign(source, "the OrtValue")

    def _assign(self, source: Any, what: str) -> None:
        if source is self._stored:
            return
        target = self._tensor
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise InvalidArgument(
                f"{what} is {target.dtype}{list(target.shape)}, not {source.dtype}{list(source.shape)}"
            )
        if isinstance(target, DeviceTensor):
            target.assign(source)
        else:
            host.require_writable(target, what)
            target[...] = on_host(source)

    def shape(self) -> list[int]:
        return list(self._dense_or_sparse.shape)

    def element_type(self) -> int:
        return int(onnx_type_of(self._dense_or_sparse.dtype))

    def data_type(self) -> str:
        if self.is_sparse_tensor():
            return self.as_sparse_tensor().data_type()
        tensor = self._content[0] if self.is_tensor_sequence() else self._tensor
        name = _tensor_type_name(tensor.dtype)
        return f"seq({name})" if self.is_tensor_sequence() else name

    def device_name(self) -> str:
        if not isinstance(self._stored, DeviceTensor):
            return CPU
        return next((cls.name for cls in known_providers() if cls.location == self._location), self._location)

    def data_ptr(self) -> int:
        """The address of the elements, row-major and packed. Any other array is replaced by a copy."""
        tensor = self._tensor
        if isinstance(tensor, DeviceTensor):
            raise InvalidArgument(f"a value in {self._location} has no address; use gpu_buffer")
        self._held = host.in_raw_form(tensor)
        return host.memory_of(self._held).ctypes.data

    def tensor_size_in_bytes(self) -> int:
        tensor = self._tensor
        if is_text(tensor.dtype):
            raise InvalidArgument("a string tensor has no raw memory")
        return (math.prod(tensor.shape) * onnx_type_of(tensor.dtype).bitwidth + 7) // 8

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._stored, np.ndarray | PackedArray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._stored, list)

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._stored, SparseTensor)

    def as_sparse_tensor(self) -> SparseTensor:
        if not self.is_sparse_tensor():
            raise InvalidArgument(f"{self!r} holds no sparse tensor")
        return self._held

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and not isinstance(self._stored, np.ndarray):
            raise ValueError("NumPy cannot read this OrtValue without a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        """Shares host memory. A device's is copied for a consumer that asks for it on the CPU."""
        tensor, may_copy = self._stored, options.get("copy") is not False
        if isinstance(tensor, DeviceTensor):
            if not (may_copy and options.get("dl_device") == _DLPACK_HOST):
                raise BufferError(
                    f"DLPack cannot share a {self._location}: ask for device='cpu', or use numpy()"
                )
            tensor = tensor.download()
        if not isinstance(tensor, np.ndarray):
            raise BufferError("only a dense tensor of whole bytes can be exported through DLPack")
        # torch has no negative strides, and a capsule without a version cannot say that it is read-only.
        is_unmarked = not tensor.flags.writeable and (options.get("max_version") or (0,))[0] < 1
        if may_copy and (is_unmarked or min(tensor.strides, default=0) < 0):
            tensor = tensor.copy()
        return to_dlpack(tensor, stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_WEBGPU if isinstance(self._stored, DeviceTensor) else _DLPACK_HOST

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dispose()

    def __repr__(self) -> str:
        if not isinstance(self._held, np.ndarray | PackedArray | DeviceTensor):
            return f"<OrtValue on {self._location}>"
        return f"<OrtValue {self._held.dtype}{list(self._held.shape)} on {self._location}>"


@functools.cache
def _tensor_type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({onnx_type_of(dtype).name.lower()})"
