"""The WebGPU operator table, and what an operator's signature and traits declare.

| Trait | Meaning |
|---|---|
| `types` | The element types allowed in device inputs and in outputs. Default: all that can be stored. |
| `reads_back` | The operator calls `Builder.read`. |
| `packs` | Input position -> `Packer`, applied when that input is a weight. |
| `updates` | Output position -> input position. With `in_place=True` it may update and give those. |
| `same_for` | Position of a host integer -> from the node and its operands, the values for one plan. |
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Literal

from ..._interface.node import Node
from ..._interface.registry import Kernel, Registry
from ..shaders.elements import STORABLE

REGISTRY = Registry(
    "modeleditor_runtime._webgpu.ops", ["types", "reads_back", "packs", "updates", "same_for"]
)
operator = REGISTRY.operator

Form = Literal["host", "view", "tensor"]


@functools.cache
def _declared_forms(function: Callable[..., object]) -> tuple[Form, ...]:
    forms: list[Form] = []
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            names = re.findall(r"\w+", str(parameter.annotation))
            forms.append("host" if "Host" in names else "view" if "View" in names else "tensor")
    return tuple(forms)


def input_forms(kernel: Kernel, node: Node) -> list[Form]:
    """The form in which the operator takes each input. A variadic parameter covers the rest."""
    forms = _declared_forms(kernel.function)
    return [forms[min(position, len(forms) - 1)] for position in range(len(node.inputs))]


def decline(node: Node) -> str | None:
    kernel = REGISTRY.find(node)
    if kernel is None:
        return REGISTRY.decline(node)
    variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in kernel.parameters)
    if not variadic and len(node.inputs) > len(_declared_forms(kernel.function)):
        return f"input {len(node.inputs) - 1} is not supported"
    allowed = kernel.traits.get("types", STORABLE)
    inputs = zip(node.inputs, node.input_types, input_forms(kernel, node), strict=True)
    on_device = [(name, value_type) for name, value_type, form in inputs if form != "host"]
    for name, value_type in (*on_device, *zip(node.outputs, node.output_types, strict=True)):
        if not name:
            continue
        if value_type is None or value_type.kind == "unknown" or value_type.dtype is None:
            return f"the type of {name!r} is unknown"
        if value_type.kind != "tensor":
            return f"{value_type.kind} values are not supported"
        if value_type.dtype not in allowed:
            return f"type {'string' if value_type.dtype.kind == 'O' else value_type.dtype} is not supported"
    return "attribute 'in_place' is not supported" if "in_place" in node.attributes else kernel.decline(node)
