"""Reads a provider's options, as Python values or onnxruntime's strings, into the dataclass it declares."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Mapping
from typing import Any

from .._errors import InvalidArgument

_SWITCH = {"0": False, "1": True, "false": False, "true": True}


@functools.cache
def declared_options(settings: type | None) -> dict[str, Any]:
    """Each option's name and type."""
    return {} if settings is None else typing.get_type_hints(settings)


def read_settings(
    provider: str, settings: type, spellings: Mapping[str, str | None], given: Mapping[str, Any]
) -> Any:
    declared, values = declared_options(settings), {}
    for key, value in given.items():
        name = spellings.get(key, key)
        if name is None or value is None:
            continue
        if name not in declared:
            raise InvalidArgument(f"unknown {provider} option {key!r}; the options are {', '.join(declared)}")
        values[name] = read_option(f"{provider} option {key!r}", declared[name], value)
    try:
        return settings(**values)
    except TypeError as error:
        raise InvalidArgument(f"the {provider} options do not fit its Settings dataclass: {error}") from error


def read_option(label: str, kind: Any, value: Any) -> Any:
    """A switch, a choice or a number. A value of any other type is passed on as it is."""
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kind = typing.get_args(kind)[0]
    text = str(value).lower()
    if kind is bool or typing.get_origin(kind) is typing.Literal:
        choices = (
            _SWITCH if kind is bool else {str(choice).lower(): choice for choice in typing.get_args(kind)}
        )
        if text not in choices:
            raise InvalidArgument(f"{label} must be one of {', '.join(choices)}, not {value!r}")
        return choices[text]
    if kind is int and not text.isdecimal():
        raise InvalidArgument(f"{label} must be a whole number from 0, not {value!r}")
    try:
        return kind(value) if kind in (int, float) else value
    except (TypeError, ValueError):
        raise InvalidArgument(f"{label} must be a number, not {value!r}") from None
