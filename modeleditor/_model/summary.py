"""Facts about a model, for its repr and for `modeleditor inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import onnx_ir as ir
from rich.filesize import decimal

from modeleditor._files.saving import weight_bytes
from modeleditor._graph.graphs import fed_inputs, operator_name, walk
from modeleditor._graph.specs import spec_of
from modeleditor._terminal import printable

_SHOWN = 6


def operator_counts(model: ir.Model) -> Counter[str]:
    return Counter(map(operator_name, walk(model.graph)))


def opsets_text(model: ir.Model) -> str:
    return ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in model.opset_imports.items())


def _some(items: Sequence[str]) -> str:
    more = f", and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return printable(", ".join(items[:_SHOWN])) + more or "none"


def brief(model: ir.Model) -> str:
    counts = operator_counts(model)
    operators = _some([f"{count} {name}" for name, count in counts.most_common()])
    return (
        f"Model({model.graph.name!r}, {printable(opsets_text(model))})\n"
        f"  inputs:  {_some([f'{value.name}: {spec_of(value)}' for value in fed_inputs(model.graph)])}\n"
        f"  outputs: {_some([f'{value.name}: {spec_of(value)}' for value in model.graph.outputs])}\n"
        f"  nodes:   {f'{counts.total()} ({operators})' if counts else 'none'}\n"
        f"  weights: {decimal(weight_bytes(model))}"
    )
