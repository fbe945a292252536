"""The two kinds of rule that `families/` holds.

A *step* adjusts one node to the next or previous version of its operator, and builds at the target opset.
A *spelling* replaces a node that uses something newer than the target. It builds at the source opset, and
what it builds is converted in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from modeleditor._editing.opsets.node_draft import NodeDraft, known_dtype, require

Step = Callable[[NodeDraft], None]
# Gives the node's output, its outputs or a function to inline; or None if the node can stay.
Spelling = Callable[[NodeDraft], Any]
_Steps = dict[tuple[str, int], list[Step]]  # each list in running order
UP: _Steps = {}  # by the version that the step arrives at
DOWN: _Steps = {}  # by the version that the step leaves
SPELLINGS: dict[str, list[tuple[int, Spelling]]] = {}  # each list with the newest version first


def step(table: _Steps, version: int, *operators: str) -> Callable[[Step], Step]:
    def register(change: Step) -> Step:
        for name in operators:
            table.setdefault((name, version), []).append(change)
        return change

    return register


def spelled_below(version: int, *operators: str) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        for name in operators:
            SPELLINGS.setdefault(name, []).append((version, spelling))
            SPELLINGS[name].sort(key=lambda entry: -entry[0])
        return spelling

    return register


def attributes_became_inputs(op_type: str, version: int, *moves: tuple[str, int, Any]) -> None:
    """Each move is an attribute, its position as an input, and its type there (None: that of input 0)."""

    @step(UP, version, op_type)
    def up(draft: NodeDraft) -> None:
        for name, index, dtype in moves:
            if name in draft.attributes:
                with np.errstate(over="ignore"):
                    array = np.array(draft.attributes.pop(name), dtype or known_dtype(draft.inputs[0]))
                draft.put(index, array.reshape(1) if name == "k" else array)

    @step(DOWN, version, op_type)
    def down(draft: NodeDraft) -> None:
        for name, index, dtype in moves:
            array = draft.take_constant(index, name)
            if array is not None and array.size:
                require(dtype or fits_attribute(array), f"its {name!r} would lose precision as an attribute")
                scalar = dtype is None or name in ("k", "ratio", "axis")
                draft.attributes[name] = array.item() if scalar else tuple(array.ravel().tolist())
            elif array is not None:
                require(op_type.startswith("Reduce"), f"its {name!r} is empty")


def fits_attribute(array: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(np.float32), array, equal_nan=True)


def new_choices(version: int, name: str, choices: tuple[str, ...], *operators: str) -> None:
    @step(DOWN, version, *operators)
    def down(draft: NodeDraft) -> None:
        chosen = draft.attributes.get(name)
        require(chosen not in choices, f"{name}={chosen!r} needs opset {version}")
