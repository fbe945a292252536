"""Smaller graphs that compute on the same values as the original."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TypeProto, helper, numpy_helper

import modeleditor as me

from ..._cases.trial import Trial
from ..._cases.variants import copy_model, names_read
from ..examining import Subject


def values_of(subject: Subject) -> dict[str, Any]:
    names = (output.name for output in subject.trial.model.graph.output)
    return {**subject.expectation.intermediates, **dict(zip(names, subject.expectation.values, strict=True))}


def cut(
    trial: Trial, keep: Collection[int], values: Mapping[str, Any], warmup_values: Mapping[str, Any] | None
) -> Trial | None:
    """The nodes at these positions alone. What the others computed for them, `values`, becomes input.

    None if a value on the cut has no type that can be declared.
    """
    graph = trial.model.graph
    positions = sorted(keep)
    nodes = [graph.node[position] for position in positions]
    produced = {name for node in nodes for name in node.output if name}
    read = dict.fromkeys(name for node in nodes for name in names_read(node))
    read_anywhere = {name for node in graph.node for name in names_read(node)}
    outputs = {value.name: value for value in graph.output}

    model = copy_model(trial.model)
    for field in ("node", "input", "output", "initializer", "value_info"):
        model.graph.ClearField(field)
    model.graph.node.extend(nodes)
    model.graph.input.extend(value for value in graph.input if value.name in read)
    model.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in read)
    feeds = {name: value for name, value in trial.feeds.items() if name in read}
    warmup = {name: value for name, value in (trial.warmup_feeds or {}).items() if name in read}

    constants = _constant_names(trial)
    for name in (
        name for node in graph.node for name in node.output if name in read and name not in produced
    ):
        value = values.get(name)
        if name in constants and isinstance(value, np.ndarray):
            model.graph.initializer.append(numpy_helper.from_array(value, name))
            continue
        feeds[name] = value
        warmup[name] = warmup_values.get(name) if warmup_values else value
        if (declared := _type_of(value, warmup[name])) is None:
            return None
        model.graph.input.append(helper.make_value_info(name, declared))

    for node in nodes:
        shown = [
            name for name in node.output if name in outputs or (name in read_anywhere and name not in read)
        ]
        if not shown and not any(name in read for name in node.output):
            shown = [name for name in node.output if name]
        for name in shown:
            if (declared := _type_of(values.get(name), None)) is not None:
                model.graph.output.append(helper.make_value_info(name, declared))
            elif name in outputs:
                model.graph.output.append(outputs[name])
            else:
                return None

    cpu_nodes = tuple(new for new, old in enumerate(positions) if old in trial.variation.cpu_nodes)
    variation = dataclasses.replace(trial.variation, cpu_nodes=cpu_nodes)
    return checked(Trial(model, feeds, variation, warmup if warmup_values else None, trial.earlier))


def without_output(trial: Trial, position: int) -> Trial | None:
    model = copy_model(trial.model)
    del model.graph.output[position]
    return dataclasses.replace(trial, model=model) if model.graph.output else None


def with_operands(trial: Trial, operands: Mapping[str, np.ndarray]) -> Trial | None:
    """The trial with other values for some inputs and weights. Every input's shape becomes fixed."""
    model = copy_model(trial.model)
    feeds = {name: operands.get(name, value) for name, value in trial.feeds.items()}
    for tensor in model.graph.initializer:
        if tensor.name in operands and tensor.name not in feeds:
            tensor.CopyFrom(numpy_helper.from_array(operands[tensor.name], tensor.name))
    if trial.warmup_feeds is not None and all(
        trial.operand(name).shape == array.shape for name, array in operands.items()
    ):
        return dataclasses.replace(trial, model=model, feeds=feeds)
    for value in model.graph.input:
        if value.type.HasField("tensor_type") and value.name in feeds:
            value.type.CopyFrom(
                helper.make_tensor_type_proto(value.type.tensor_type.elem_type, feeds[value.name].shape)
            )
    del model.graph.value_info[:]
    reranked = any(trial.operand(name).ndim != array.ndim for name, array in operands.items())
    for value in model.graph.output:
        if reranked and value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    return checked(dataclasses.replace(trial, model=model, feeds=feeds, warmup_feeds=None))


def checked(trial: Trial) -> Trial | None:
    """The trial with its outputs' shapes filled in, or None if the model is invalid."""
    try:
        inferred = onnx.shape_inference.infer_shapes(trial.model, check_type=True, strict_mode=True)
        if any(node.domain == "com.microsoft" for node in trial.model.graph.node):
            me.load(trial.model).check()  # ONNX lets through whatever it has no schema for.
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, me.ModelError):
        return None
    for known, declared in zip(inferred.graph.output, trial.model.graph.output, strict=True):
        if declared.type.HasField("tensor_type"):
            if not known.type.tensor_type.HasField("shape"):
                return None
            dimensions = known.type.tensor_type.shape.dim
            sizes = [size.dim_value if size.HasField("dim_value") else None for size in dimensions]
            declared.type.CopyFrom(helper.make_tensor_type_proto(declared.type.tensor_type.elem_type, sizes))
    return trial


def _constant_names(trial: Trial) -> set[str]:
    names = {tensor.name for tensor in trial.model.graph.initializer} - trial.feeds.keys()
    for node in trial.model.graph.node:
        if names.issuperset(names_read(node)):
            names.update(node.output)
    return names


def _type_of(value: Any, other: Any) -> TypeProto | None:
    """The type of `value`, with a fixed size wherever `other` has the same one."""
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        element = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value[0].dtype), None)
        return helper.make_sequence_type_proto(element)
    if not isinstance(value, np.ndarray):
        return None
    sizes = other.shape if getattr(other, "ndim", None) == value.ndim else (None,) * value.ndim
    shape = [size if size == again else None for size, again in zip(value.shape, sizes, strict=True)]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
