"""What there is to test of a label, so that a report can show what a run never reached."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from .draft import _opset_table, _signature
from .registry import find_generator
from .types import type_name

_HIGHEST_RANK = 6


def possible(label: str, drawn_types: Collection[str]) -> dict[str, list[str]]:
    generator, found = find_generator(label), {"rank": [str(rank) for rank in range(_HIGHEST_RANK + 1)]}
    if generator.op_type is None:
        return found
    opsets = sorted(set(_opset_table(generator)))
    signatures = {opset: _signature(generator.op_type, generator.domain, opset) for opset in opsets}
    versions = [list(same) for _, same in itertools.groupby(opsets, lambda opset: signatures[opset].version)]
    found["opset"] = [f"{same[0]}-{same[-1]}" if len(same) > 1 else str(same[0]) for same in versions]
    parameters: dict[str, set[str]] = {}
    for signature in signatures.values():
        for parameter, types in signature.types.items():
            parameters.setdefault(parameter, set()).update(map(type_name, types))
    # A case is filed under one of its type parameters.
    found["type"] = sorted(
        max(parameters.values(), key=lambda types: len(types & set(drawn_types)), default=())
    )
    return found
