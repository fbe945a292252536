"""An MLContext in the page: what it supports, and the graphs that it has built."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache

from .._browser.page import WebError
from .._errors import EPFail, Unsupported
from ..providers import to_bytes
from .browser import Browser
from .graph import FLOAT32, DType, Graph, Operand, Shape, call_step, descriptor, in_order

# What `build()` makes of any other method hangs on types and ranks, not on sizes.
_WINDOWED = ("conv2d", "convTranspose2d", "averagePool2d", "maxPool2d")
_opening = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """A graph as the page takes it."""

    steps: list[dict[str, Any]]
    outputs: list[int]
    parts: list[np.ndarray]
    inputs: list[Operand]
    """Those that an output needs. `dispatch` takes no others."""

    @classmethod
    def of(cls, outputs: Sequence[Operand], source: Callable[[Operand], Mapping[str, Any] | None]) -> Recipe:
        """`source` says where in the page a constant is. With None it travels along."""
        numbers = {operand: at for at, operand in enumerate(in_order(outputs))}
        recipe = cls([], [numbers[operand] for operand in outputs], [], [])
        for operand in numbers:
            step: Mapping[str, Any] | None
            if operand.method is not None:
                step = call_step(operand, numbers)
            elif operand.array is None:
                step = {"input": len(recipe.inputs)}
                recipe.inputs.append(operand)
            elif (step := source(operand)) is None:
                step = {"part": len(recipe.parts)}
                recipe.parts.append(to_bytes(operand.array))
            recipe.steps.append({"descriptor": descriptor(operand), **step})
        return recipe


class Built:
    """An MLGraph. It is destroyed with the last reference, as another thread may be running it."""

    def __init__(self, context: Context, recipe: Recipe, *, keeps_open: bool = True) -> None:
        self.number, _ = context.browser.hold(self, keeps_open=keeps_open)
        try:
            context.build(recipe, self.number)
        except WebError as error:
            raise Unsupported(f"WebNN does not build the graph: {error}") from None


class Context:
    def __init__(self, browser: Browser, options: Mapping[str, Any]) -> None:
        self.browser = browser
        self.number, _ = browser.hold(self, keeps_open=False)
        self.devices: frozenset[str] = frozenset()
        """Where the browser says that its graphs run."""
        self._lock = threading.Lock()
        self._verdicts: LRUCache[str, str | None] = LRUCache(4096)
        self._copies: LRUCache[tuple[DType, Shape], Built] = LRUCache(64)
        self.limits, _ = browser.call("open", {"id": self.number, "options": options})
        x = Graph(self).input("x", FLOAT32, (4, 4))
        self._try(Operand(x.graph, FLOAT32, x.shape, method="matmul", arguments={"a": x, "b": x}))

    @classmethod
    def shared(cls, browser: Browser, name: str, options: Mapping[str, Any]) -> Context:
        key = (name, *options.values())
        with _opening:
            return browser.contexts.get(key) or browser.contexts.setdefault(key, cls(browser, options))

    def call(self, name: str, request: Mapping[str, Any], parts: Sequence[Any] = ()) -> bytearray:
        try:
            return self.browser.call(name, {"context": self.number, **request}, parts)[1]
        except WebError as error:
            raise EPFail(f"WebNN failed to {name}: {error}") from None

    def build(self, recipe: Recipe, number: int | None) -> None:
        request = {"id": number, "context": self.number, "steps": recipe.steps, "outputs": recipe.outputs}
        devices, _ = self.browser.call(
            "build", {**request, "lengths": [*map(len, recipe.parts)]}, recipe.parts
        )
        self.devices |= set(devices)

    def refusal(self, result: Operand) -> str | None:
        """The limits do not tell all, so each kind of call is built once by itself."""
        exact, rough = (_signature(result, sizes) for sizes in (True, result.method in _WINDOWED))
        with self._lock:
            for key in (rough, exact):
                if key in self._verdicts:
                    return self._verdicts[key]
        try:
            self._try(result)
            key, reason = rough, None
        except WebError as error:
            key, reason = exact, f"WebNN does not build this {result.method}: {error}"
        with self._lock:
            self._verdicts[key] = reason
        return reason

    def _try(self, result: Operand) -> None:
        """Build one call. Its computed operands become inputs, and its weights zeros."""

        def cut_off(given: Any) -> Any:
            if isinstance(given, list):
                return list(map(cut_off, given))
            is_computed = isinstance(given, Operand) and given.array is None
            return result.graph.input("", given.dtype, given.shape) if is_computed else given

        alone = Operand(result.graph, result.dtype, result.shape, method=result.method)
        alone.arguments = {name: cut_off(given) for name, given in result.arguments.items()}
        alone.options = {name: cut_off(given) for name, given in result.options.items()}
        self.build(Recipe.of([alone], lambda x: None if x.is_small else {}), None)

    def copier(self, dtype: DType, shape: Shape) -> Built:
        """The graph that copies such a tensor. WebNN has no other way."""
        with self._lock:
            built = self._copies.get((dtype, shape))
        if built is None:
            copy = as_result(Graph(self).input("x", dtype, shape))
            built = Built(self, Recipe.of([copy], lambda x: None), keeps_open=False)
            with self._lock:
                self._copies[dtype, shape] = built
        return built


def as_result(x: Operand) -> Operand:
    """An output must come from a call of its own. Of all methods, `reshape` takes the most types."""
    return x.graph.call("reshape", {"input": x, "newShape": x.shape}, x.shape)


def _signature(result: Operand, with_sizes: bool) -> str:
    operands = [
        (role, x.dtype.name, x.shape if with_sizes else x.rank, x.array is None)
        for role, x in result.sources()
    ]
    settings = {
        name: value
        for name, value in {**result.arguments, **result.options}.items()
        if isinstance(value, str | bool) or (with_sizes and not isinstance(value, Operand | list))
    }
    return json.dumps([result.method, with_sizes, operands, settings])
