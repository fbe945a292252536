"""Telling whether two values with unknown sizes must have the same ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.graphs import subgraphs
from modeleditor._graph.specs import Spec, conflicts, spec_of
from modeleditor._inference.call import call_of
from modeleditor._inference.engine import Inference, infer_call

_REACH = 32  # nodes


def is_vague(spec: Spec) -> bool:
    return spec.dims is None or None in spec.dims


def same_shape(
    inference: Inference, first: ir.Value, second: ir.Value, rank: Callable[[ir.Node], Any]
) -> bool:
    """Infer the nodes just upstream again, with a name for every unknown size, and compare the results."""
    spec = spec_of(first)
    if first is second or (spec == spec_of(second) and not is_vague(spec)):
        return True
    if conflicts(spec, spec_of(second)) or spec.dims is None or second.shape is None:
        return False
    nearby = list(dict.fromkeys(filter(None, (first.producer(), second.producer()))))
    for node in nearby:
        if len(nearby) < _REACH:
            producers = (value.producer() for value in node.inputs if value and is_vague(spec_of(value)))
            nearby += [p for p in dict.fromkeys(producers) if p is not None and p not in nearby]
    named: dict[ir.Value, Spec] = {}
    numbers = itertools.count()

    def name(value: ir.Value, inferred: Spec | None = None) -> Spec:
        if value not in named:
            # What was declared is the knowledge at stake, so it counts only where nothing is inferred.
            kind, dims = spec_of(value) if inferred is None or inferred.dims is None else inferred
            named[value] = Spec(kind, dims and tuple(f"\0{next(numbers)}" if d is None else d for d in dims))
        return named[value]

    for node in sorted(nearby, key=rank):
        signature = inference.signature(node)
        if signature is None or subgraphs(node):
            continue
        call = call_of(node, signature)._replace(
            inputs=tuple(name(value) if value else None for value in node.inputs)
        )
        try:
            for value, inferred in zip(node.outputs, infer_call(call) or (), strict=False):
                name(value, inferred)
        except ModelError:
            continue
    return name(first) == name(second)
