"""The edits that `simplify` makes, in the order in which they help each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modeleditor import Model, ModelError
from modeleditor_runtime.internal import SIMPLIFY_RULES, simplified

from .._errors import ConformanceError

Axis = tuple[str, int]
"""An input's name, and one of its axes."""

FOLDING = frozenset({"dead_code", "constant_folding"})
"""Safe before freeing. Others may rely on a size, as in dropping a Transpose that moves an axis of 1."""


def require_known(names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            raise ConformanceError(f"there is no {kind} {name!r}; choose from {list(known)}")


def dimension_names(model: Model) -> list[str]:
    dims = (dim for value in (*model.inputs, *model.outputs) for dim in value.shape or ())
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def value_names(model: Model, texts: Sequence[str]) -> list[str]:
    """A text is one name or, if no value has that name, several between commas."""
    known = {value.name for value in model.find_values()} if texts else set()
    parts = ([text] if text in known else filter(None, map(str.strip, text.split(","))) for text in texts)
    names = list(dict.fromkeys(name for part in parts for name in part))
    for name in names:
        try:
            model.value(name)
        except ModelError as error:
            outputs = [value.name for value in model.outputs]
            raise ConformanceError(f"{error} (the model's outputs are {outputs})") from None
    return names


def with_interface(
    original: Model, renames: Mapping[str, str], dims: Mapping[str, int], outputs: Sequence[str]
) -> Model:
    """A copy with these dimensions and outputs. `dims` may go by the old names or the new."""
    known = dimension_names(original)
    require_known(renames, known, "dimension")
    require_known(dims, dict.fromkeys([*known, *renames.values()]), "dimension")
    if chained := [new for old, new in renames.items() if new != old and new in renames]:
        raise ConformanceError(f"dimension {chained[0]!r} is both a new name and one that is renamed")
    model = original.copy()
    for old, new in renames.items():
        model.rename_dimension(old, new)
    sizes: dict[str, int] = {}
    for name, size in dims.items():
        if sizes.setdefault(renames.get(name, name), size) != size:
            raise ConformanceError(f"dimension {name!r} is given two sizes, under its old name and its new")
    for name, size in sizes.items():
        model.fix_dimension(name, size)
    return model.extract(outputs=outputs) if outputs else model


@dataclass(frozen=True)
class Recipe:
    start: Model
    free: Mapping[Axis, str]
    opset: int | None
    plain: bool = False

    def __post_init__(self) -> None:
        require_known((name for name, _ in self.free), [value.name for value in self.start.inputs], "input")
        for name, axis in self.free:
            shape = self.start.value(name).shape
            if shape is None or not -len(shape) <= axis < len(shape):
                raise ConformanceError(f"input {name!r} has no axis {axis}: its shape is {shape}")

    def follow(self, skip: Collection[str]) -> tuple[Model, Counter[str]]:
        """Freeing and conversion come first, so that the rules see the final sizes and operators.

        Where either is refused, it gets another try on a model with fewer nodes and more constants.
        """
        fired: Counter[str] = Counter()

        def reduced(model: Model, without: Collection[str]) -> Model:
            result, counts = simplified(model, skip=without)
            fired.update(counts)
            return result

        model = self.start
        if self.plain:
            model = model.copy()
            if self.opset is not None and self.opset > (model.opset or 0):
                model.convert_opset(self.opset)  # which may have what a formula needs
            model.inline_operators()
        axes: Mapping[Any, str] = self.free
        if axes:
            model = model.copy()
            try:
                model.free_dimensions(axes)
            except ModelError:
                model = reduced(model, {*SIMPLIFY_RULES} - FOLDING | {*skip})
                model.free_dimensions(axes)
        if self.opset is not None and self.opset != model.opset:
            model = model.copy()
            try:
                model.convert_opset(self.opset)
            except ModelError:
                model = reduced(model, skip)
                model.convert_opset(self.opset)
        return reduced(model, skip), fired
