"""Which function draws which label."""

from __future__ import annotations

import difflib
import functools
import importlib
import pkgutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from .._errors import ConformanceError
from .draft import Draft, Generator

ENTRY_POINT_GROUP = "modeleditor.generators"
Body = Callable[[Draft], object]

_GENERATORS: dict[str, Generator] = {}


def register(entry: Generator) -> None:
    if entry.label in _GENERATORS:
        raise ValueError(f"{entry.label} has two generators")
    _GENERATORS[entry.label] = entry


def generator(
    *op_types: str, domain: str = "", since: int = 7, until: int | None = None
) -> Callable[[Body], Body]:
    """Register a function that draws one node of any of these operators."""

    def decorate(body: Body) -> Body:
        for op_type in op_types:
            register(
                Generator(f"{domain}.{op_type}" if domain else op_type, body, op_type, domain, since, until)
            )
        return body

    return decorate


@functools.cache
def _load() -> dict[str, Generator]:
    for folder in ("operators", "graphs", "rewrites"):
        for module in pkgutil.iter_modules([str(Path(__file__).with_name(folder))]):
            importlib.import_module(f"{__package__}.{folder}.{module.name}")
    for plugin in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            plugin.load()
        except Exception as error:
            raise ConformanceError(f"the generators of {plugin.value} cannot be loaded: {error!r}") from None
    return _GENERATORS


def operators() -> list[str]:
    """The labels that are one operator each."""
    return sorted(label for label, entry in _load().items() if entry.op_type)


def labels() -> list[str]:
    """Every label, sorted."""
    return sorted(_load())


def find_generator(label: str) -> Generator:
    generators = _load()
    if label not in generators:
        similar = difflib.get_close_matches(label, generators)
        hint = f" Did you mean {' or '.join(similar)}?" if similar else ""
        raise ValueError(f"There is no generator for {label!r}.{hint}")
    return generators[label]
