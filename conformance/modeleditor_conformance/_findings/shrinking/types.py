"""The same one-node trial in a commoner element type, which tells a fault of one type from a fault of all."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import ModelProto, TypeProto, helper, numpy_helper

from modeleditor.internal import find_schema

from ..._cases.trial import Feeds, Trial
from ..._cases.variants import copy_model, is_float
from .graphs import checked

_FLOATS = tuple(map(np.dtype, ("float32", "float16", "float64")))
_INTEGERS = tuple(map(np.dtype, ("int32", "int64", "uint32", "uint8", "int8")))


def commoner(trial: Trial, dtype: np.dtype[Any]) -> Iterator[Trial]:
    """The valid trials with `dtype` replaced by a type that comes before it in its family, in order."""
    family = _FLOATS if is_float(dtype) else _INTEGERS if "int" in dtype.name else ()
    for other in itertools.takewhile(lambda candidate: candidate != dtype, family):
        if valid := checked(retyped(trial, dtype, other)):
            yield valid


def retyped(trial: Trial, old: np.dtype[Any], new: np.dtype[Any]) -> Trial:
    model = copy_model(trial.model)
    kept = _indices(model) if old == np.int64 else set()

    def cast(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cast, value))
        with np.errstate(all="ignore"):
            return value.astype(new) if isinstance(value, np.ndarray) and value.dtype == old else value

    def cast_all(feeds: Feeds) -> Feeds:
        return {name: value if name in kept else cast(value) for name, value in feeds.items()}

    for tensor in model.graph.initializer:
        if tensor.name not in kept:
            tensor.CopyFrom(numpy_helper.from_array(cast(numpy_helper.to_array(tensor)), tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        declared = _tensor_type(value.type)
        if value.name not in kept and declared.elem_type == helper.np_dtype_to_tensor_dtype(old):
            declared.elem_type = helper.np_dtype_to_tensor_dtype(new)
    warmup = trial.warmup_feeds and cast_all(trial.warmup_feeds)
    return dataclasses.replace(trial, model=model, feeds=cast_all(trial.feeds), warmup_feeds=warmup)


def _tensor_type(declared: TypeProto) -> TypeProto.Tensor:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _tensor_type(getattr(declared, kind).elem_type)
    return declared.tensor_type


def _indices(model: ModelProto) -> set[str]:
    """The operands and results that can be nothing but indices or sizes."""
    opsets, found = {entry.domain: entry.version for entry in model.opset_import}, set()
    for node in model.graph.node:
        if (schema := find_schema(node.op_type, node.domain, opsets[node.domain])) and schema.inputs:
            formals = (
                *zip(node.input, schema.inputs, strict=False),
                *zip(node.output, schema.outputs, strict=False),
            )
            data = schema.inputs[0].type_str
            found |= {name for name, formal in formals if formal.type_str != data and len(formal.types) <= 2}
    return found
