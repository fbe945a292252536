"""Refusing an assignment to a view of the model, with the call that makes the change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from modeleditor._errors import ModelError

_Item = TypeVar("_Item")


class ReadOnlyError(ModelError, AttributeError, TypeError):
    """Also what Python raises for an attribute or an item that cannot be assigned."""


class _Refusing:
    advice: str

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ReadOnlyError(self.advice)

    __setitem__ = __delitem__ = _refuse


class _NodeValues(_Refusing, tuple[Any, ...]):
    append = extend = insert = pop = remove = clear = _Refusing._refuse


class NodeInputs(_NodeValues):
    advice = "A node's inputs cannot be changed in place; use model.rewire(node, input, value)"


class NodeOutputs(_NodeValues):
    advice = "A node's outputs cannot be changed in place; use model.replace(value, new) or model.rename()"


class ListView(_Refusing, list[_Item]):
    """A copy, which may be sorted or used as a stack. Assigning an item is taken to mean the model's."""

    def __init__(self, items: Iterable[_Item], advice: str) -> None:
        super().__init__(items)
        self.advice = f"This list is a copy, so the model would not change; use {advice}"


class MappingView(_Refusing, dict[str, Any]):
    def __init__(self, items: Mapping[str, Any], advice: str) -> None:
        super().__init__(items)
        self.advice = advice

    update = pop = popitem = clear = setdefault = __ior__ = _Refusing._refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
