"""The three things that can evaluate a node: its definition, onnx.reference and the runtime's kernel."""

from __future__ import annotations

import contextlib
import dataclasses
import locale
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from modeleditor.internal import FORMULA_OPSETS, Inference, constant_attribute, find_schema, has_formula
from modeleditor_runtime.internal import kernels, lower_node

from . import definitions
from .estimate import map_tensors
from .operation import Operation, array_of, declared_type

Evaluator = Callable[[Operation, Sequence[Any]], list[Any]]


def by_definition(node: Operation, inputs: Sequence[Any]) -> list[Any]:
    return definitions.evaluate(node.operator, node.version, node.attributes, inputs, len(node.outputs))


def by_reference(node: Operation, inputs: Sequence[Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    proto = ir.serde.serialize_node(node.source)
    proto.input[:] = ["" if given is None else f"input {i}" for i, given in enumerate(node.source.inputs)]
    # Copies, since some of the reference's operators write into their inputs.
    feeds = {name: map_tensors(np.copy, x) for name, x in zip(proto.input, inputs, strict=False) if name}
    with warnings.catch_warnings(), contextlib.ExitStack() as restore:
        # Its StringNormalizer sets the locale of the whole process.
        restore.callback(locale.setlocale, locale.LC_ALL, locale.setlocale(locale.LC_ALL))
        warnings.simplefilter("ignore")
        evaluator = ReferenceEvaluator(onnx.GraphProto(node=[proto]), opsets=dict(node.opsets))
        results: Any = evaluator.run(None, feeds, intermediate=True)
    if node.op_type == "Optional":  # It holds an optional as a list of one.
        return results[proto.output[0]]
    return [results[name] for name in proto.output[: len(node.outputs)]]


def by_kernel(node: Operation, inputs: Sequence[Any]) -> list[Any]:
    lowered = lower_node(node.source, node.opsets)
    schema = find_schema(node.op_type, node.domain, node.version)
    if schema and has_formula(schema) and kernels.REGISTRY.decline(lowered):
        return _by_formula(node, inputs)
    if node.op_type != lowered.op_type:
        lowered = dataclasses.replace(lowered, op_type=node.op_type, version=node.version)
    return kernels.evaluate(dataclasses.replace(lowered, attributes=node.attributes), inputs)


def _by_formula(node: Operation, inputs: Sequence[Any]) -> list[Any]:
    """By the kernels of the operators that the runtime puts in the node's place."""
    body = Inference(node.opsets).formula_body(node.source)
    known: dict[ir.Value | None, Any] = {
        value: np.asarray(x, declared_type(value))
        for value, x in zip(body.inputs, inputs, strict=False)
        if x is not None
    }
    for inner in body:
        if inner.op_type == "Constant" and (tensor := constant_attribute(inner)) is not None:
            results = [array_of(tensor)]
        else:
            results = by_kernel(Operation.of(inner, FORMULA_OPSETS), list(map(known.get, inner.inputs)))
        known.update(zip(inner.outputs, results, strict=False))
    return [known.get(value) for value in body.outputs[: len(node.outputs)]]
