"""The oldest IR version that can hold a model, and moving to another.

Metadata on nodes and values came with version 10, but asks for none: older readers skip the field.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.propagation import Propagation
from modeleditor._building.state import State
from modeleditor._editing import grafting
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import (
    FIXED,
    QUANTIZATION,
    TRAINING,
    all_values,
    held_tensors,
    model_nodes,
    node_label,
    root_graphs,
)
from modeleditor._graph.schemas import ir_version_for, ir_version_for_tensor, ir_version_for_value
from modeleditor._graph.specs import dtype_name, spec_of
from modeleditor._graph.storage import SparseTensor

OLDEST_IR_VERSION = 3  # the first with opsets
_Needs = Iterator[tuple[int, str]]  # a version, and what needs it


def _needs_of_functions(model: ir.Model) -> _Needs:
    for function in model.functions.values():
        label = f"the function {function.name!r} (see inline_functions())"
        yield 8, label
        if any(attribute.value is not None for attribute in function.attributes.values()):
            yield 9, f"an attribute's default in {label}"
        if function.overload:
            yield 10, f"the overload of {label}"


def _other_needs(model: ir.Model) -> _Needs:
    for domain, version in model.opset_imports.items():
        yield ir_version_for(version, domain), f"{domain} opset {version} (see convert_opset())".lstrip()
    for value in (value for graph in root_graphs(model) for value in all_values(graph)):
        if version := ir_version_for_value(value):
            yield version, f"the type {spec_of(value)} of {value.name!r}"
        if value.meta.data.get(QUANTIZATION):
            yield 5, f"the quantisation annotation of {value.name!r}"
        if value.is_initializer() and FIXED not in value.meta:
            if value.is_graph_input():
                yield 4, f"the default of the input {value.name!r}"
            elif value.graph is not model.graph:
                yield 4, f"the initializer {value.name!r} in a subgraph"
    for holder, tensor in held_tensors(model):
        kind = "sparse" if isinstance(tensor, SparseTensor) else dtype_name(tensor.dtype)
        yield ir_version_for_tensor(tensor), f"the {kind} tensor {(holder or tensor).name!r}"
    for node in model_nodes(model):
        if node.overload and node.op_identifier() not in model.functions:
            yield 10, f"the overload of {node_label(node)}"
        if node.device_configurations:
            yield 11, f"the device configuration of {node_label(node)}"
    if TRAINING in model.meta:
        yield 7, "the training information"
    if model.device_configurations:
        yield 11, "the device configuration"


def set_ir_version(state: State, version: int) -> None:
    if not isinstance(version, numbers.Integral) or not OLDEST_IR_VERSION <= version <= onnx.IR_VERSION:
        raise ModelError(
            f"The IR version must be from {OLDEST_IR_VERSION} to {onnx.IR_VERSION}, not {version!r}"
        )
    model, version = state.arrange(), int(version)
    if version >= model.ir_version:
        state.require_ir_version(version)
        return
    needed, cause = max(*_other_needs(model), *_needs_of_functions(model), (0, ""), key=lambda need: need[0])
    if needed > version:
        raise ModelError(f"Cannot set the IR version to {version}: {cause} needs {needed}")
    if version < 4:
        for weight in model.graph.initializers.values():
            state.journal.insert(model.graph.inputs, len(model.graph.inputs), weight)
            state.journal.put(weight.meta, FIXED, True)
    state.journal.set(model, "ir_version", version)


def lower_ir_version(builder: Builder, changes: Propagation) -> None:
    """Go as low as the model allows, once its functions are inlined if only they are in the way."""
    state = builder.state
    model = state.arrange()
    lowest = max((version for version, _ in _other_needs(model)), default=OLDEST_IR_VERSION)
    if lowest >= model.ir_version:
        return
    if any(version > lowest for version, _ in _needs_of_functions(model)):
        inline_functions(builder, changes)
        lowest = max(version for version, _ in _other_needs(model))
    set_ir_version(state, lowest)


def inline_functions(builder: Builder, changes: Propagation) -> None:
    """Also drops the imports of the functions' own domains, which an old runtime would not know."""
    model = builder.state.model
    domains = {function.domain for function in model.functions.values()} - {""}
    grafting.inline_functions(builder, changes)
    for domain in (domains & model.opset_imports.keys()) - {node.domain for node in model_nodes(model)}:
        builder.state.journal.delete_in_order(model.opset_imports, domain)
