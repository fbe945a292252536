"""The methods of `Model` that fix, free and rename dimensions."""

from __future__ import annotations

from collections.abc import Mapping

from modeleditor._building.building import Builder
from modeleditor._building.handles import Value
from modeleditor._building.state import State, require_text
from modeleditor._editing import interface
from modeleditor._editing.sizes import names
from modeleditor._errors import ModelError
from modeleditor._graph.specs import Spec, spec_of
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
        """Let one axis of an input take any size, under a name."""
        self.free_dimensions({(value, axis): name})

    def free_dimensions(self, axes: Mapping[tuple[Value | str, int], str]) -> None:
        """Free several axes, given as `{(input, axis): name}`. Those of one name are one dimension."""
        with self._state.journal:
            for (reference, axis), name in axes.items():
                value = self._builder.value(reference)
                kind, dims = spec_of(value)
                if dims is None or not -len(dims) <= axis < len(dims):
                    raise ModelError(f"The axis {axis} is out of range for {Value(self._builder, value)!r}")
                freed = tuple(name if at == axis % len(dims) else dim for at, dim in enumerate(dims))
                with self._builder.editing() as changes:
                    interface.retype_input(self._builder, changes, value, Spec(kind, freed), cast=False)
