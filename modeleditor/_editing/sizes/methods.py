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
        with self._state.journal:
            for name, group in groups.items():
                freeing.free_dimension(self._builder, group, name)
