"""`IOBinding`: inputs and outputs named once, for many runs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import InvalidArgument
from ._values import DEVICE, OrtValue, location_of

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str | None] = {}
        """A pre-allocated value, a location, or None for the session's preferred one."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._session._runner.signature.check_one(name, ortvalue)
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: Any,
    ) -> None:
        """Bind host memory by its address, which must stay valid, or for "webgpu" a wgpu buffer."""
        self.bind_ortvalue_input(name, self._wrap(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str | None = None,
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: Any = None,
    ) -> None:
        """Have each run allocate the output on that device, or with `buffer_ptr` write it there."""
        self._session._runner.signature.positions([name])
        if buffer_ptr is None:
            self._outputs[name] = device_type and location_of(device_type)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r}: a buffer needs its element_type and shape")
        else:
            self._outputs[name] = self._wrap(device_type or "cpu", element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._session._runner.signature.positions([name])
        self._outputs[name] = ortvalue

    def _wrap(self, device_type: str, element_type: Any, shape: Sequence[int], buffer: Any) -> OrtValue:
        if location_of(device_type) == DEVICE:
            return OrtValue.from_gpu_buffer(buffer, element_type, shape, session=self._session)
        return OrtValue._at_address(buffer, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.numpy() if value.location == DEVICE else copy.deepcopy(value.numpy())
            for value in self._results
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Nothing to wait for: uploads, runs and downloads share one ordered queue."""

    def synchronize_outputs(self) -> None:
        """Nothing to wait for: uploads, runs and downloads share one ordered queue."""
