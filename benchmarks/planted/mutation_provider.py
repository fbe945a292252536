"""Providers with one planted fault each, chosen by the option `fault`. With "none" they are sound."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from mutation_faults import FAULTS, Call, Fault

from modeleditor_runtime._interface.fused import DOMAIN
from modeleditor_runtime._operators.kernels import REGISTRY, evaluate
from modeleditor_runtime._webgpu.provider import WebGpuProvider
from modeleditor_runtime.providers import Executable, Node, Partition, Provider, RunContext, on_host


class Interpreter(Provider):
    """Runs the NumPy kernels one by one, and lets the fault answer in their place."""

    name = onnxruntime_name = "mutant"

    def decline(self, node: Node) -> str | None:
        return "fused operators would bypass the fault" if node.domain == DOMAIN else REGISTRY.decline(node)

    def compile(self, partition: Partition) -> Executable:
        return _Interpretation(partition, FAULTS.get(self.options["fault"]))


class _Interpretation(Executable):
    def __init__(self, partition: Partition, fault: Fault | None) -> None:
        self.partition = partition
        self.fault = fault
        self.memory: dict[Any, Any] = {}

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        partition, fault = self.partition, self.fault
        values = {
            "": None,
            **partition.constants,
            **dict(zip(partition.inputs, map(on_host, inputs), strict=True)),
        }
        calls: dict[str, Call] = {}
        for node in partition.nodes:
            operands = [values[name] for name in node.inputs]
            outputs = evaluate(node, operands)
            call = Call(node, operands, outputs, partition, values, calls, self.memory)
            if fault and fault.kernel and node.op_type in fault.operators and not node.shape_arithmetic:
                outputs = _with_fault(fault, call)
            values.update((name, value) for name, value in zip(node.outputs, outputs, strict=True) if name)
            calls.update(dict.fromkeys(node.outputs, dataclasses.replace(call, outputs=outputs)))
        shared = self.memory.get("returned", {})
        return [shared[name] if name in shared else _own(values[name]) for name in partition.outputs]


def _with_fault(fault: Fault, call: Call) -> list[Any]:
    assert fault.kernel
    try:
        with np.errstate(all="ignore"):
            first = fault.kernel(call)
            return (
                call.outputs
                if first is None
                else [np.asarray(first).astype(call.y.dtype, copy=False), *call.outputs[1:]]
            )
    except Exception:
        # A slip in a fault's own code must not count as that fault being found.
        return call.outputs


def _own(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


class Shaders(WebGpuProvider):
    """The real WebGPU provider, with the fault's WGSL in place of one library function."""

    name = onnxruntime_name = "mutant-webgpu"

    def __init__(self, options: Mapping[str, Any]) -> None:
        from modeleditor_runtime._webgpu.shaders.shaders import _library

        options = dict(options)
        if fault := FAULTS.get(options.pop("fault")):
            name = fault.wgsl.removeprefix("fn ").partition("(")[0]
            if name not in _library():
                raise ValueError(f"the WGSL library no longer has a function {name}")
            _library()[name] = fault.wgsl
        super().__init__(options)
