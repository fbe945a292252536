"""Operator tables in which a function's signature is its declaration.

Positional parameters are the inputs (`None` for an omitted one) and keyword-only parameters the attributes.
A keyword-only parameter named `node` receives the `Node`, for its version, outputs and types.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import pkgutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from .node import Node

Function = TypeVar("Function", bound=Callable[..., Any])
Refusal = Callable[[Node], str | None]


@dataclass(frozen=True)
class Kernel:
    domain: str
    op_type: str
    since: int
    function: Callable[..., Any]
    declines: Refusal | None
    traits: dict[str, Any]
    """Whatever else the provider wants declared, such as the element types."""

    @functools.cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @functools.cached_property
    def _keywords(self) -> dict[str, inspect.Parameter]:
        return {p.name: p for p in self.parameters if p.kind is p.KEYWORD_ONLY}

    @functools.cached_property
    def _most_inputs(self) -> float:
        """Without positional parameters, the function makes the kernel from the attributes."""
        kinds = [p.kind for p in self.parameters if p.kind < p.KEYWORD_ONLY]
        return len(kinds) if kinds and inspect.Parameter.VAR_POSITIONAL not in kinds else math.inf

    def decline(self, node: Node) -> str | None:
        if len(node.inputs) > self._most_inputs:
            named = self.declines(node) if self.declines else None
            return named or f"input {len(node.inputs) - 1} is not supported"
        keywords = self._keywords
        if not any(p.kind is p.VAR_KEYWORD for p in self.parameters):
            for name in node.attributes:
                if name not in keywords:
                    return f"attribute {name!r} is not supported"
        for name, parameter in keywords.items():
            if parameter.default is parameter.empty and name != "node" and name not in node.attributes:
                return f"required attribute {name!r} is missing"
        return self.declines(node) if self.declines else None

    def bind(self, node: Node) -> Callable[..., Any]:
        """The function with the node's attributes applied, waiting for its inputs."""
        keywords = {**node.attributes, "node": node} if "node" in self._keywords else node.attributes
        return functools.partial(self.function, **keywords) if keywords else self.function


class Registry:
    """One provider's kernels. With a `package`, every module in it is imported when one is first needed."""

    def __init__(self, package: str = "", traits: Collection[str] = ()) -> None:
        """`traits` are the further keywords that `operator` takes."""
        self._package, self._traits = package, traits
        self._kernels: dict[tuple[str, str], dict[int, Kernel]] = {}
        self._loaded = not package

    def operator(
        self,
        op_type: str,
        *,
        since: int = 1,
        domain: str = "",
        declines: Refusal | None = None,
        **traits: Any,
    ) -> Callable[[Function], Function]:
        """Declare the kernel that serves from opset `since` until the next declaration."""
        for name in traits.keys() - self._traits:
            raise TypeError(f"operator() takes since, domain and declines, and no {name!r}")

        def register(function: Function) -> Function:
            versions = self._kernels.setdefault((domain, op_type), {})
            if since in versions:
                raise ValueError(f"{op_type} since opset {since} is declared twice")
            versions[since] = Kernel(domain, op_type, since, function, declines, traits)
            return function

        return register

    def find(self, node: Node) -> Kernel | None:
        self._load()
        versions = self._kernels.get((node.domain, node.op_type), {})
        return versions.get(max((since for since in versions if since <= node.version), default=0))

    def decline(self, node: Node) -> str | None:
        kernel = self.find(node)
        if kernel is None:
            return f"no kernel for {node.domain or 'ai.onnx'}::{node.op_type} version {node.version}"
        return kernel.decline(node)

    def __iter__(self) -> Iterator[Kernel]:
        self._load()
        for key in sorted(self._kernels):
            yield from (kernel for _, kernel in sorted(self._kernels[key].items()))

    def _load(self) -> None:
        if not self._loaded:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._loaded = True
