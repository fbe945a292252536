"""`Pattern`: how users spell the parts."""

from __future__ import annotations

import copy
import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.patterns import parts
from modeleditor._editing.patterns.checking import checked
from modeleditor._editing.patterns.parts import Capture
from modeleditor._editing.patterns.search import Tolerance
from modeleditor._errors import ModelError


class Pattern:
    """An operator, or a tuple of them, with patterns for its leading inputs and values for its attributes.

    An input is another `Pattern`, a name that captures the value (a repeated name must capture the same one),
    a `Capture`, a number or list that a constant must equal, a `Value`, None if it must be omitted, `...` for
    anything, or a tuple of alternatives. Two operands of a commutative operator match in either order.

    A keyword is an attribute's value or a `Capture`. As in `model.op`, it may also name an input.
    Methods return a new pattern.
    """

    def __init__(
        self, op_type: str | tuple[str, ...], /, *inputs: Any, domain: str = "", **attributes: Any
    ) -> None:
        op_types = tuple(op_type) if isinstance(op_type, tuple | list) else (op_type,)
        if not op_types or not all(isinstance(name, str) for name in (*op_types, domain)):
            raise ModelError(
                f"A pattern starts with an operator's name, or a tuple of names; got {op_type!r}"
            )
        operator = parts.Operator(
            "" if domain == "ai.onnx" else domain,
            op_types,
            tuple(map(_input, inputs)),
            {name: _keyword(content) for name, content in attributes.items()},
        )
        self._part: parts.Part = checked(operator)
        keywords = {"domain": domain, **attributes} if domain else attributes
        arguments = [*map(repr, (op_type, *inputs)), *(f"{k}={v!r}" for k, v in keywords.items())]
        self._text = f"Pattern({', '.join(arguments)})"

    def named(self, name: str) -> Pattern:
        """Capture the node as `name`."""
        if not isinstance(name, str):
            raise ModelError(f"named() takes a name, not {name!r}")
        return self._then(f"named({name!r})", parts.Qualified(self._part, name=name))

    def where(self, condition: Callable[[Any], Any]) -> Pattern:
        """Fit only where `condition` accepts this pattern's `Match`, whose `node` is this pattern's node."""
        if not callable(condition):
            raise ModelError(f"where() takes a function of the match, not {condition!r}")
        return self._then("where(...)", parts.Qualified(self._part, condition=condition))

    def unshared(self) -> Pattern:
        """Fit only where nothing outside the match needs this pattern's nodes, other than its `node`."""
        return self._then("unshared()", parts.Qualified(self._part, unshared=True))

    def within(self, rtol: float = 0, atol: float = 0) -> Pattern:
        """Let each float in this pattern be off by `atol + rtol * abs(number)`."""
        if not all(isinstance(bound, numbers.Real) and bound >= 0 for bound in (rtol, atol)):
            raise ModelError(f"A tolerance is a number of 0 or more; got {rtol!r} and {atol!r}")
        return self._then(
            f"within({rtol}, {atol})", parts.Qualified(self._part, tolerance=Tolerance(rtol, atol))
        )

    def optional(self) -> Pattern:
        """Fit with this node, or else with its first input in its place."""
        return self._then("optional()", parts.Optional((self._part, self._without_node(self._part))))

    def output(self, index: int) -> Pattern:
        """Stand for this output of the node, not its first."""
        if not isinstance(index, int) or index < 0:
            raise ModelError(f"output() takes a position of 0 or more, not {index!r}")
        return self._then(f"output({index})", _with_output(self._part, index))

    def _without_node(self, part: parts.Part) -> parts.Part:
        if isinstance(part, parts.Qualified):
            # A name or a condition is the absent node's, while these two reach the nodes below it.
            inner = self._without_node(part.part)
            return parts.Qualified(inner, unshared=part.unshared, tolerance=part.tolerance)
        if isinstance(part, parts.Optional):
            return part.options[1]
        if not isinstance(part, parts.Operator) or not part.inputs:
            raise ModelError(f"{self!r} needs a first input, to stand in its place where it is absent")
        return part.inputs[0]

    def _then(self, call: str, part: parts.Part) -> Pattern:
        made = copy.copy(self)
        made._part, made._text = part, f"{self._text}.{call}"
        return made

    def __repr__(self) -> str:
        return self._text


def _with_output(part: parts.Part, index: int) -> parts.Part:
    if isinstance(part, parts.Qualified):
        return dataclasses.replace(part, part=_with_output(part.part, index))
    if not isinstance(part, parts.Operator):
        raise ModelError("Call output() before optional()")
    return checked(dataclasses.replace(part, output=index))


def _as_input(item: Any) -> parts.Part | None:
    if item is ...:
        return parts.Anything()
    if item is None or isinstance(item, Value):
        return parts.Exactly(None if item is None else item._ir)
    if isinstance(item, Pattern):
        return item._part
    if isinstance(item, str | Capture):
        return parts.Captured(Capture(item) if isinstance(item, str) else item)
    if callable(item) and not isinstance(item, type):
        return parts.Captured(Capture(where=item))
    if isinstance(item, tuple):
        # Shapes and attributes read back as tuples, so one of numbers may be a list as well as a choice.
        as_list = [list(item)] if all(isinstance(number, numbers.Number) for number in item) else []
        return parts.Choice(tuple(map(_input, (*as_list, *item))))
    is_list = isinstance(item, list) and all(isinstance(number, numbers.Number) for number in item)
    if is_list or isinstance(item, numbers.Number | np.ndarray | np.generic):
        return parts.Numbers(np.array(item))
    return None


def _input(item: Any) -> parts.Part:
    if (part := _as_input(item)) is None:
        raise ModelError(
            "A pattern's input is a Pattern, a name, a Capture, a number, a list of numbers, a Value, "
            f"None, ... or a tuple of these; got {item!r}"
        )
    return part


def _keyword(content: Any) -> parts.Keyword:
    if isinstance(content, type | np.dtype):
        return parts.Keyword(content, None)
    if callable(content):
        content = Capture(where=content)
    if isinstance(content, tuple) and not all(map(_as_input, content)):
        return parts.Keyword(content, None)
    return parts.Keyword(content, _as_input(content))


def part_of(pattern: Pattern | tuple[Pattern, ...]) -> parts.Part:
    options = pattern if isinstance(pattern, tuple | list) else [pattern]
    if not options or not all(isinstance(option, Pattern) for option in options):
        raise ModelError(f"Expected a Pattern, or a tuple of alternative Patterns; got {pattern!r}")
    return parts.Choice(tuple(option._part for option in options))
