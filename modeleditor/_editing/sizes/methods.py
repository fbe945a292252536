"""The methods of `Model` that fix, free and rename dimensions."""

from __future__ import annotations

from collections.abc import Mapping

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.state import State, require_text
from modeleditor._editing import interface
from modeleditor._editing.sizes import freeing, names
from modeleditor._editing.sizes.search import Axis
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import fed_inputs
from modeleditor._graph.specs import spec_of
from modeleditor._graph.types import as_dim


def _dimension_name(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise ModelError(f"A dimension's name is a non-empty string, not {name!r}")
    if name.isdecimal():
        raise ModelError(f"{name!r} is a size, not a name; fix_dimension() gives a dimension a size")
    return require_text(name)


class Resizable:
    _state: State
    _builder: Builder

    def fix_dimension(self, name: str, size: int) -> None:
        """Give a named dimension one size, wherever it appears."""
        fixed = as_dim(size)
        if not isinstance(fixed, int):
            raise ModelError(f"A fixed dimension is a size of 0 or more, not {size!r}")
        with self._builder.editing() as changes:
            names.fix_dimension(self._state, changes, name, fixed)

    def rename_dimension(self, old: str, new: str) -> None:
        """Give a dimension another name wherever it appears, also in expressions such as `4*s18`."""
        with self._state.journal:
            names.rename_dimension(self._state, old, _dimension_name(new))

    def free_dimension(self, value: Value | str, axis: int, name: str) -> None:
        """Let one axis of an input take any size, under a name. What has the old size is rewritten."""
        self.free_dimensions({(value, axis): name})

    def free_dimensions(self, axes: Mapping[tuple[Value | str, int], str]) -> None:
        """Free several axes, given as `{(input, axis): name}`. Those of one name are one dimension."""
        groups: dict[str, list[Axis]] = {}
        chosen: dict[Axis, str] = {}
        for (reference, axis), name in axes.items():
            value = self._builder.value(reference)
            interface.position_among(fed_inputs(self._state.graph), value, "inputs")
            rank = len(spec_of(value).dims or ())
            if not -rank <= axis < rank:
                raise ModelError(f"The axis {axis} is out of range for {Value(self._builder, value)!r}")
            if chosen.setdefault((value, axis % rank), _dimension_name(name)) != name:
                raise ModelError(f"The axis {axis} of {value.name!r} is given two names")
        for key, name in chosen.items():
            groups.setdefault(name, []).append(key)
        # A rewritten batch takes the -1 of a Reshape, which a length may need. So sizes of 1 come last.
        order = sorted(groups.items(), key=lambda item: all(freeing.dim_of(axis) == 1 for axis in item[1]))
        try:
            self._free_in_turn(order)
        except ModelError as error:
            if len(order) == 1:
                raise
            try:
                self._free_in_turn(order[::-1])
            except ModelError:
                raise error from None

    def _free_in_turn(self, groups: list[tuple[str, list[Axis]]]) -> None:
        with self._state.journal:
            for name, group in groups:
                freeing.free_dimension(self._builder, group, name)
