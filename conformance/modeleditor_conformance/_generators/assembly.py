"""From a generator and a source of choices to a finished case."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from .._cases.case import Case
from .._cases.variants import tensors_of
from .choices import Emphasis, Source
from .draft import Draft, Generator
from .symbolic import make_symbolic
from .types import is_float, type_name

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4
_INLINED_BYTES = 128
_STORAGE_BINDINGS = 8


def assemble(generator: Generator, source: Source, emphasis: Emphasis) -> Case:
    draft = Draft(generator, source, emphasis)
    symbolic = draft.one_in(4) and emphasis.limits.allows("dynamic_shapes")
    model = _build(generator, draft)
    warmup_feeds = None
    if symbolic and "large" not in draft.features:
        warmup_feeds = _add_symbolic_dimensions(generator, draft, model)
    return Case(
        label=generator.label,
        model=model,
        feeds=draft.feeds,
        warmup_feeds=warmup_feeds,
        features=frozenset(draft.features | set(_features(draft, model, warmup_feeds is not None))),
        dtype=type_name(draft.dtype) if draft.dtype is not None else "",
        opset=draft.opset,
    )


def _build(generator: Generator, draft: Draft) -> onnx.ModelProto:
    with np.errstate(all="ignore"):
        generator.body(draft)
    model = draft.model.to_proto()
    lowest = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(lowest, _FIRST_IR_WITH_PLAIN_INITIALIZERS)
    model.graph.ClearField("value_info")
    return model


def _add_symbolic_dimensions(
    generator: Generator, draft: Draft, model: onnx.ModelProto
) -> dict[str, Any] | None:
    """Repeat the same choices with other sizes. If only shapes change, both sets of feeds are valid."""
    fed = {size for array in tensors_of(list(draft.feeds.values())) for size in array.shape}
    pinned = {size for array in draft.constants if array.dtype != np.int64 for size in array.shape}
    free = [index for index, size in enumerate(draft.sizes) if size in fed and size not in pinned]
    for grown in dict.fromkeys(frozenset(indices) for indices in (free[:2], free[:1], free[-1:]) if indices):
        other = Draft(generator, _replay(draft.history), draft.emphasis, grown)
        other.one_in(4)
        if make_symbolic(model, _build(generator, other)):
            if "no-iteration" in draft.features:
                # What a Loop then stacks has 0 for every size that is not fixed.
                for dimension in model.graph.output[-1].type.tensor_type.shape.dim:
                    dimension.ClearField("dim_param")
            return other.feeds
    return None


def _replay(history: list[int]) -> Source:
    choices = iter(history)
    return lambda count: min(next(choices, 0), count - 1)


def _features(draft: Draft, model: onnx.ModelProto, symbolic: bool) -> Iterator[str]:
    if symbolic:
        yield "symbolic"
    if draft.op_type:
        yield f"version:{draft.version}"
    if any(len(node.input) > _STORAGE_BINDINGS for node in model.graph.node):
        yield "many-inputs"
    if any(array.nbytes >= _INLINED_BYTES for array in draft.constants):
        yield "weights"
    arrays = [*tensors_of(list(draft.feeds.values())), *draft.constants]
    if arrays:
        yield f"rank:{max(array.ndim for array in arrays)}"
    for array in arrays:
        if array.size == 0:
            yield "empty"
        elif array.ndim and array.shape[-1] > 4 and array.shape[-1] % 4:
            yield "tail"
    if draft.features & {"values:nan", "values:infinite"}:
        floats = [array.astype(np.float64) for array in arrays if is_float(array.dtype)]
        if any(np.isnan(array).any() for array in floats):
            yield "nan"
        if any(np.isinf(array).any() for array in floats):
            yield "inf"
