"""Values in the location "ml-tensor"."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import InvalidArgument, Unsupported
from ..providers import DeviceTensor, on_host, to_bytes
from .context import Context
from .graph import DType, Shape, descriptor, storage_refusal

LOCATION = "ml-tensor"


class MLTensor(DeviceTensor):
    """The page makes it when it is first written. An empty one, which WebNN lacks, never gets there."""

    location = LOCATION

    def __init__(self, context: Context, dtype: DType, shape: Shape) -> None:
        if reason := storage_refusal(context.limits, dtype, shape):
            raise Unsupported(f"a {dtype.name}{list(shape)} cannot live in {LOCATION}: {reason}")
        self.context, self.dtype, self.shape = context, dtype, shape
        self._number, self._release = context.browser.hold(self)
        self._is_disposed = False

    @classmethod
    def holding(cls, context: Context, source: np.ndarray | DeviceTensor) -> MLTensor:
        tensor = cls(context, source.dtype.newbyteorder("="), source.shape)
        tensor.assign(source)
        return tensor

    @property
    def buffer(self) -> MLTensor:
        return self

    @property
    def port(self) -> dict[str, Any]:
        """How a request names it."""
        if self._is_disposed:
            raise InvalidArgument(f"the {LOCATION} has been disposed")
        return {"id": self._number, "descriptor": descriptor(self)}

    def wait(self) -> None:
        self.context.call("wait", {})

    def download(self) -> np.ndarray:
        data = bytearray() if 0 in self.shape else self.context.call("read", self.port)
        return np.frombuffer(data, self.dtype).reshape(self.shape)

    def assign(self, source: np.ndarray | DeviceTensor) -> None:
        if source is self or 0 in self.shape:
            return
        if isinstance(source, MLTensor) and source.context is self.context:
            copier = self.context.copier(self.dtype, self.shape)
            self.context.call(
                "run", {"graph": copier.number, "inputs": [source.port], "outputs": [self.port]}
            )
        else:
            self.context.call("write", self.port, [to_bytes(np.asarray(on_host(source), self.dtype))])

    def dispose(self) -> None:
        self._is_disposed = True
        self._release()
