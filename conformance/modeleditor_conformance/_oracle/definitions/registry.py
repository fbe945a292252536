"""The table of definitions.

Positional parameters are a node's inputs (None for an omitted one), and keyword-only ones its attributes.
A definition may also ask for `operator`, `version` and `outputs`, the number of them. It never writes to
its inputs. Floats of 16 bits and more arrive as float64, and a bound may pass float64 for any other data.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

Array = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

DEFINITIONS: dict[str, Callable[..., Any]] = {}


class NotDefined(NotImplementedError):
    """The node uses something that its definition does not cover."""


def define(*operators: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        DEFINITIONS.update(dict.fromkeys(operators, function))
        return function

    return register


def is_defined(operator: str) -> bool:
    return operator in DEFINITIONS


def defaults_of(operator: str) -> dict[str, Any]:
    parameters = _signature(DEFINITIONS[operator]).parameters.values() if is_defined(operator) else ()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is not p.empty}


def evaluate(
    operator: str, version: int, attributes: Mapping[str, Any], inputs: Sequence[Any], outputs: int
) -> list[Any]:
    function = DEFINITIONS[operator]
    signature = _signature(function)
    context = {"operator": operator, "version": version, "outputs": outputs}
    keywords = {**attributes, **{name: context[name] for name in context if name in signature.parameters}}
    keywords.pop("consumed_inputs", None)  # A hint of the first versions, about memory.
    try:
        signature.bind(*inputs, **keywords)
    except TypeError as error:
        raise NotDefined(str(error)) from None
    results = function(*inputs, **keywords)
    results = results if isinstance(results, tuple) else (results,)
    if len(results) < outputs:
        raise NotDefined(f"only {len(results)} outputs are defined")
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results[:outputs]]


_signature = functools.cache(inspect.signature)
