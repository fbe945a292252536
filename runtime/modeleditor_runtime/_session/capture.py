"""Graph capture: plan on the first run, and from then on only replay."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InvalidArgument, InvalidValue
from .._interface.provider import DeviceTensor, Provider, RunContext
from .._program.program import Program
from .values.locations import CPU, upload
from .values.ort_value import OrtValue


class CapturedGraph:
    """One recording. Each replay rewrites the same outputs: the caller's, or else its own."""

    def __init__(self, provider: Provider) -> None:
        self._provider, self._location = provider, provider.location or ""
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may have caught one closed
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
            self._require_on_device(f"input {name!r}", getattr(value, "location", CPU))
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._shapes is None:
                self._learn_outputs(program, inputs, context)
            for name, value, shape in zip(program.inputs, inputs, self._shapes or (), strict=True):
                if value.shape != shape:
                    raise InvalidArgument(
                        f"input {name!r} has shape {list(value.shape)}, but the graph was captured with "
                        f"{list(shape)}; call release_captured_graph, or use another gpu_graph_id"
                    )
            outputs = [
                self._output(position, name, targets.get(position, self._location))
                for position, name in enumerate(names)
            ]
            tensors = [output._content for output in outputs]
            if self._recorded is None or self._recorded[:2] != (program, [*inputs, *tensors]):
                self._recorded = (program, [*inputs, *tensors], self._record(program, inputs, tensors))
            context.check_stop()
            self._recorded[2]()
            return outputs

    def _record(
        self, program: Program, inputs: Sequence[DeviceTensor], targets: Sequence[DeviceTensor]
    ) -> Callable[[], None]:
        """An output in memory that is in use, as a cache's past is, is computed aside and copied last."""
        taken = {id(tensor.identity) for tensor in inputs}
        written = []
        for target in targets:
            is_taken = id(target.identity) in taken
            written.append(
                upload(self._provider, np.zeros(target.shape, target.dtype)) if is_taken else target
            )
            taken.add(id(target.identity))
        compute = program.capture(inputs, written)

        def replay() -> None:
            compute()
            for target, result in zip(targets, written, strict=True):
                if result is not target:
                    target.assign(result)

        return replay

    def _require_on_device(self, what: str, location: Any) -> None:
        if location != self._location:
            raise InvalidValue(f"graph capture needs {what} in a {self._location}, but it is in {location}")

    def _learn_outputs(self, program: Program, inputs: Sequence[Any], context: RunContext) -> None:
        results = program.run(inputs, range(len(program.outputs)), context)
        self._own = [
            OrtValue(x if isinstance(x, DeviceTensor) else upload(self._provider, x)) for x in results
        ]
        self._layouts = [(result.shape, result.dtype) for result in results]
        self._shapes = [value.shape for value in inputs]

    def _output(self, position: int, name: str, target: OrtValue | str) -> OrtValue:
        shape, dtype = self._layouts[position]
        if target == self._location:
            if self._own[position].location != self._location:
                self._own[position] = OrtValue(upload(self._provider, np.zeros(shape, dtype)))
            return self._own[position]
        self._require_on_device(f"output {name!r}", getattr(target, "location", target))
        assert isinstance(target, OrtValue)
        tensor = target._content
        if (tensor.shape, tensor.dtype) != (shape, dtype):
            raise InvalidArgument(f"output {name!r} is {dtype}{list(shape)}, and does not fit {target!r}")
        return target
