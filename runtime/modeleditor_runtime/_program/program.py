"""A whole graph as a flat list of steps: compiled partitions, control flow and loaded contexts."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import Unsupported
from .._interface.provider import DeviceTensor, Executable, Provider, RunContext, on_host, results_of
from .._interface.sequences import unshared


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    executable: Executable
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    provider: Provider
    on_host: bool
    """Whether it computes in host memory, so that its inputs are best brought there by their producer."""
    summary: str
    """One of its nodes, for messages."""


class Program(Executable):
    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Any],
    ) -> None:
        self.steps, self.inputs, self.outputs = tuple(steps), tuple(inputs), tuple(outputs)
        self._constants = {"": None, **constants}
        device_reads = {name for step in steps if not step.on_host for name in step.inputs}
        self._stay = [{i for i, name in enumerate(step.outputs) if name in device_reads} for step in steps]
        last_use = {name: index for index, step in enumerate(steps) for name in (*step.outputs, *step.inputs)}
        self._release: list[list[str]] = [[] for _ in steps]
        for name in last_use.keys() - {"", *outputs}:
            self._release[last_use[name]].append(name)
        made = {name for step in steps for name in step.outputs}
        self._shared: list[int] = []
        for position, name in enumerate(outputs):
            if name not in made:
                self._shared.append(position)
            made.discard(name)
        reads = collections.Counter([*outputs, *(name for step in steps for name in step.inputs)])
        self._read_once = {name for name in inputs if reads[name] == 1 and name not in outputs}
        # One step on the host that takes and gives just what the program does is the program.
        is_single = len(steps) == 1 and (steps[0].inputs, steps[0].outputs) == (self.inputs, self.outputs)
        self._sole = steps[0].executable.run if is_single and steps[0].on_host else None

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        if self._sole and context.should_stop is None:
            return self._sole(inputs, keep_on_device, context)
        values = dict(self._constants)
        values.update(zip(self.inputs, inputs, strict=True))
        wanted = {self.outputs[position] for position in keep_on_device}
        for step, stay, release in zip(self.steps, self._stay, self._release, strict=True):
            context.check_stop()
            if wanted:
                stay = stay | {i for i, name in enumerate(step.outputs) if name in wanted}
            values.update(
                results_of(step.executable, [values[n] for n in step.inputs], stay, context, step.outputs)
            )
            values[""] = None
            for name in release:
                del values[name]
        outputs = [values[name] for name in self.outputs]
        # An input, a weight or a repeated output: the caller must be free to write to each result.
        for position in self._shared:
            outputs[position] = unshared(outputs[position])
        return [value if i in keep_on_device else on_host(value) for i, value in enumerate(outputs)]

    def overwritable(self, inputs: Sequence[Any], targets: Mapping[int, DeviceTensor]) -> dict[str, str]:
        """For the outputs that are bound, by position, to an input's tensor."""
        names: dict[int, str | None] = {}
        for name, value in zip(self.inputs, inputs, strict=True):
            if isinstance(value, DeviceTensor):
                identity = id(value.identity)
                names[identity] = name if name in self._read_once and identity not in names else None
        tensors = dict(zip(self.inputs, inputs, strict=True))
        return {
            self.outputs[position]: source
            for position, target in targets.items()
            if (source := names.get(id(target.identity))) and tensors[source].shape == target.shape
            if position not in self._shared and tensors[source].dtype == target.dtype
        }

    def capture(self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor]) -> Callable[[], None]:
        if len(self.steps) > 1:
            raise Unsupported(f"the graph runs in {len(self.steps)} parts, and only one can be captured")
        values: dict[str, Any] = {**self._constants, **dict(zip(self.inputs, inputs, strict=True))}
        values.update(
            (n, tensor)
            for i, (n, tensor) in enumerate(zip(self.outputs, outputs, strict=True))
            if i not in self._shared
        )
        replays = [
            step.executable.capture([values[n] for n in step.inputs], [values[n] for n in step.outputs])
            for step in self.steps
        ]
        copies = [(outputs[position], values[self.outputs[position]]) for position in self._shared]

        def replay() -> None:
            for part in replays:
                part()
            for target, source in copies:
                target.assign(source)

        return replay

    def close(self) -> None:
        for step in self.steps:
            step.executable.close()
