"""`IOBinding`: inputs and outputs named once, for many runs."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from .._errors import InvalidArgument, InvalidValue
from .._graph.lowering import onnx_type_of
from .._interface.provider import DeviceTensor
from .runner import Runner
from .values import host_memory as host
from .values.devices import OrtDevice
from .values.locations import PINNED, HasProviders, device_for, location_of
from .values.ort_value import OrtValue
from .values.vector import OrtValueVector


class _Session(HasProviders, Protocol):
    @property
    def _runner(self) -> Runner: ...


class IOBinding:
    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str | None] = {}
        """A pre-allocated value, a location, or None for the session's preferred one."""
        self._expected: dict[str, tuple[np.dtype[Any] | None, Sequence[Any] | None]] = {}
        """The type and the shape that were given for outputs that each run allocates."""
        self._checked = False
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
        """Bind host memory by its address, which must stay valid, or a device's own buffer."""
        self.bind_ortvalue_input(name, self._wrap(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str | None = None,
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: Any = None,
    ) -> None:
        """Have each run allocate the output on that device, or with `buffer_ptr` write it there.

        An output that is allocated must have any type and shape given. Sizes that are no number match all.
        """
        if buffer_ptr is None:
            providers = self._session._providers
            device_for(device_type or "cpu", providers, device_id)
            dtype = None if element_type is None else host.element_type_of(element_type)
            self._bind_output(name, device_type and location_of(device_type, providers))
            if dtype is not None or shape is not None:
                self._expected[name] = dtype, None if shape is None else tuple(shape)
        elif element_type is None or shape is None:
            raise InvalidValue(f"output {name!r}: a buffer needs its element_type and shape")
        else:
            value = self._wrap(device_type or "cpu", device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise InvalidArgument(f"output {name!r} takes an OrtValue, not a {type(ortvalue).__name__}")
        if not isinstance(tensor := ortvalue._tensor, DeviceTensor):
            host.require_writable(tensor, f"the value bound to output {name!r}")
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, target: OrtValue | str | None) -> None:
        self._session._runner.signature.positions([name])
        self._outputs[name], self._checked = target, False
        self._expected.pop(name, None)

    def _wrap(
        self, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer: Any
    ) -> OrtValue:
        if provider := device_for(device_type, self._session._providers, device_id):
            return OrtValue._over_device_buffer(provider, buffer, element_type, shape)
        tensor = host.at_address(buffer, host.element_type_of(element_type), host.shape_of(shape))
        return OrtValue(tensor, PINNED)

    def _begin_run(self) -> None:
        self._results = []
        # Not when they are bound, as two outputs may be exchanging their values.
        if not self._checked:
            _require_apart({name: x._tensor for name, x in self._outputs.items() if isinstance(x, OrtValue)})
            self._checked = True

    def _end_run(self, results: list[OrtValue]) -> None:
        for name, result in zip(self._outputs, results, strict=False):
            if name in self._expected:
                _require_match(name, result, *self._expected[name])
        self._results = results

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound. Before it, the values bound."""
        bound = (
            target if isinstance(target, OrtValue) else OrtValue(None) for target in self._outputs.values()
        )
        return list(self._results or bound)

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.numpy() if isinstance(value._held, DeviceTensor) else copy.deepcopy(value.numpy())
            for value in self._results
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._expected.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Return when the bound inputs' devices have finished the uploads and runs that produce them."""
        _wait_for(self._inputs.values())

    def synchronize_outputs(self) -> None:
        """Return when the outputs' devices have finished the last run. Raises if any of it was lost."""
        _wait_for([*self._outputs.values(), *self._results])


class SessionIOBinding(IOBinding):
    """The binding of onnxruntime's compiled layer, which names a device by an `OrtDevice`."""

    def bind_input(self, name: str, source: Any, *buffer: Any) -> None:
        """From an array, or from a device followed by an element type, a shape and an address."""
        if isinstance(source, OrtDevice):
            super().bind_input(name, source._place.device_type, source.device_id(), *buffer)
        else:
            self.bind_cpu_input(name, source)

    def bind_output(self, name: str, device: OrtDevice, *buffer: Any) -> None:  # type: ignore[override]
        super().bind_output(name, device._place.device_type, device.device_id(), *buffer)


def _wait_for(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, OrtValue) and isinstance(value._held, DeviceTensor):
            value._content.wait()


def _require_match(
    name: str, result: OrtValue, dtype: np.dtype[Any] | None, shape: Sequence[Any] | None
) -> None:
    tensor = result._tensor
    if dtype is not None and onnx_type_of(dtype) != result.element_type():
        raise InvalidArgument(f"output {name!r} is {tensor.dtype}, but was bound as {dtype}")
    if shape is not None and (
        len(shape) != len(tensor.shape)
        or any(
            isinstance(given, int | np.integer) and given not in (-1, size)
            for given, size in zip(shape, tensor.shape, strict=True)
        )
    ):
        raise InvalidArgument(
            f"output {name!r} has shape {list(tensor.shape)}, but was bound as {list(shape)}"
        )


def _require_apart(tensors: dict[str, Any]) -> None:
    """One of two outputs in the same memory would be lost."""
    spans = []
    owners: dict[int, str] = {}
    for name, tensor in tensors.items():
        if not isinstance(tensor, DeviceTensor):
            spans.append((*np.lib.array_utils.byte_bounds(host.memory_of(tensor)), name))
        elif (other := owners.setdefault(id(tensor.identity), name)) != name:
            raise InvalidArgument(f"outputs {other!r} and {name!r} are bound to the same memory")
    spans.sort()
    for index, (_, end, name) in enumerate(spans, 1):
        for start, _, other in spans[index:]:
            if start >= end:
                break
            if np.shares_memory(host.memory_of(tensors[name]), host.memory_of(tensors[other])):
                raise InvalidArgument(f"outputs {name!r} and {other!r} are bound to the same memory")
