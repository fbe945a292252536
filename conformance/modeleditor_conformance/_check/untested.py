"""What a verdict does not cover."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor.internal import node_label

UNTESTED = "NOT checked: "
_MOST_NAMED = 4


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def made_up(graph: ir.Graph, given: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
    """A line about the inputs that any of these sets leaves out, or none."""
    required = [value.name for value in graph.inputs if value.const_value is None]
    lacking = {name: sum(name not in arrays for _, arrays in given) for name in required}
    names = [
        repr(name) + f" (in {count} of {len(given)} sets)" * (count < len(given))
        for name, count in lacking.items()
        if count
    ]
    return [f"real values of {some(names)}, which were made up"] if names else []


def never_ran(graph: ir.Graph, entered: Container[ir.Graph]) -> list[str]:
    """A line about the branches and bodies that no run entered, or none."""

    def missed(outer: ir.Graph) -> Iterator[str]:
        for node in outer:
            for name, attribute in node.attributes.items():
                if attribute.type == ir.AttributeType.GRAPH:
                    body = attribute.value
                    yield from missed(body) if body in entered else [f"{name} of {node_label(node)}"]

    return [f"{some(names)}, which never ran on these inputs"] if (names := list(missed(graph))) else []
