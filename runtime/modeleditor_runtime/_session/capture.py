"""Graph capture: plan on the first run, and from then on only replay."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgument, ProviderUnavailable
from .._interface.provider import DeviceTensor, Provider, RunContext
from .._program.program import Program
from .._webgpu.device import forks
from .values import DEVICE, OrtValue, upload


class CapturedGraph:
    """One recording. Each replay rewrites the same outputs: the caller's, or else its own."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._lock = threading.Lock()
        self._shapes: list[tuple[int, ...]] | None = None
        self._own: list[OrtValue] = []
        self._layouts: list[tuple[tuple[int, ...], Any]] = []
        self._recorded: tuple[Program, list[DeviceTensor], Callable[[], None]] | None = None

    def run(
        self,
        program: Program,
        names: Sequence[str],
        inputs: Sequence[Any],
        targets: Mapping[int, OrtValue | str],
        context: RunContext,
    ) -> list[OrtValue]:
        for name, value in zip(program.inputs, inputs, strict=True):
            if not isinstance(value, DeviceTensor):
                raise InvalidArgument(
                    f"graph capture needs input {name!r} in a gpu-buffer, but it is on the CPU"
                )
        if forks.inherited and self._provider.name == "webgpu":
            raise ProviderUnavailable(forks.ADVICE)
        with self._lock:
            if self._shapes is None:
                self._learn_outputs(program, inputs, context)
            for name, value, shape in zip(program.inputs, inputs, self._shapes or (), strict=True):
                if value.shape != shape:
                    raise InvalidArgument(
                        f"input {name!r} has shape {list(value.shape)}, but the graph was captured with "
                        f"{list(shape)}; call release_captured_graph, or use another gpu_graph_id"
                    )
            outputs = [
                self._output(position, name, targets.get(position, DEVICE))
                for position, name in enumerate(names)
            ]
            tensors = [output._content for output in outputs]
            if self._recorded is None or self._recorded[:2] != (program, [*inputs, *tensors]):
                # An input that is also an output is copied last, so nothing may have overwritten it.
                passed = [x.identity for name, x in zip(program.inputs, inputs, strict=True) if name in names]
                for name, tensor in zip(names, tensors, strict=True):
                    if tensor in inputs or tensor.identity in passed:
                        raise InvalidArgument(
                            f"under graph capture, output {name!r} cannot be one of the inputs"
                        )
                self._recorded = (program, [*inputs, *tensors], program.capture(inputs, tensors))
            context.check_stop()
            self._recorded[2]()
            return outputs

    def _learn_outputs(self, program: Program, inputs: Sequence[Any], context: RunContext) -> None:
        results = program.run(inputs, range(len(program.outputs)), context)
        self._own = [
            OrtValue(x if isinstance(x, DeviceTensor) else upload(self._provider, x)) for x in results
        ]
        self._layouts = [(result.shape, result.dtype) for result in results]
        self._shapes = [value.shape for value in inputs]

    def _output(self, position: int, name: str, target: OrtValue | str) -> OrtValue:
        shape, dtype = self._layouts[position]
        if target == DEVICE:
            if self._own[position].location != DEVICE:
                self._own[position] = OrtValue(upload(self._provider, np.zeros(shape, dtype)))
            return self._own[position]
        if isinstance(target, str) or not isinstance(tensor := target._content, DeviceTensor):
            raise InvalidArgument(
                f"graph capture needs output {name!r} in a gpu-buffer, but it is on the CPU"
            )
        if (tensor.shape, tensor.dtype) != (shape, dtype):
            raise InvalidArgument(f"output {name!r} is {dtype}{list(shape)}, and does not fit {target!r}")
        return target
