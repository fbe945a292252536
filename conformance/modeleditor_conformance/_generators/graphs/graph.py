"""What graphs of several nodes share: one element type, parameters, near misses and the choice of outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import modeleditor as me

from ..arrays import TAME
from ..choices import Shape
from ..draft import Draft, Generator, Operand
from ..registry import register
from ..types import FLOAT16, FLOAT32, FLOAT64, code

Value = Any  # the editor's

FLOATS = (*[FLOAT32] * 9, FLOAT16, FLOAT16, FLOAT64)
ACTIVATIONS = (
    "Relu",
    "Sigmoid",
    "Tanh",
    "LeakyRelu",
    "Clip",
    "HardSigmoid",
    "Elu",
    "Softplus",
    "SiLU",
    "Gelu",
)


def dims(value: Value) -> Shape:
    return tuple(value.shape)


class Graph:
    def __init__(self, case: Draft, types: Sequence[np.dtype] = FLOATS) -> None:
        self.case = case
        # Before opset 14, CumSum has no float16.
        usable = [dtype for dtype in types if dtype != FLOAT16 or case.opset >= 14]
        self.dtype = case.dtype = case.pick(case.claimed_types(usable))
        self.results: list[Value] = []
        self.node_count = 0
        self._used: set[Value] = set()
        self._ranks: dict[Value, int] = {}
        self._constant_nodes = case.one_in(4)  # as some exporters write numbers

    def op(self, op_type: str, *inputs: Operand, **named: Any) -> Value:
        self.mark_used(*inputs)
        result = self.case.op(op_type, *inputs, **named)
        self.results += result if isinstance(result, tuple) else [result]
        self.node_count += 1
        return result

    def mark_used(self, *operands: Operand) -> None:
        self._used.update(operand for operand in operands if isinstance(operand, me.Value))

    def either_order(self, op_type: str, left: Operand, right: Operand) -> Value:
        return self.op(op_type, right, left) if self.case.flag() else self.op(op_type, left, right)

    def cast(self, x: Value, dtype: np.dtype) -> Value:
        return self.op("Cast", x, to=code(dtype))

    def input(self, shape: Sequence[int], styles: Sequence[str] = (*TAME, "wide")) -> Value:
        return self.case.fed(self.case.array(shape, self.dtype, styles))

    def parameter(self, content: np.ndarray) -> Value:
        """Mostly an initializer, which is what most rewrites need."""
        is_fed = self.case.one_in(8) and self.case.emphasis.limits.allows("fed_weights")
        return self.case.fed(content) if is_fed else self.case.constant(content)

    def weight(self, *shape: int) -> Value:
        return self.parameter(self.case.weights(shape, self.dtype))

    def bias(self, *shape: int) -> Value | None:
        """A weight that is left out half the time."""
        return self.weight(*shape) if self.case.flag() else None

    def number(self, value: float, shape: Shape = ()) -> Value:
        content = np.full(shape, value, self.dtype)
        if not self._constant_nodes:
            return self.case.constant(content)
        self.node_count += 1
        return self.case.op("Constant", value=content)

    def activation(self, x: Value, kind: str | None = None) -> Value:
        kind = kind or self.case.pick(ACTIVATIONS)
        if kind == "SiLU":
            return self.either_order("Mul", x, self.op("Sigmoid", x))
        if kind == "Clip":
            return self.op("Clip", x, *map(self.number, self.case.pick(((0, 6), (-1, 1), (0.5, 2)))))
        if kind == "Gelu" and self.case.opset >= 20:
            return self.op("Gelu", x, approximate=self.case.pick((None, "tanh")))
        if kind in ("LeakyRelu", "HardSigmoid", "Elu"):
            return self.op(kind, x, alpha=self.case.pick((None, 0.25, 1.5)))
        return self.op("Relu" if kind == "Gelu" else kind, x)

    def near_miss(self, *kinds: str) -> str:
        """How this graph differs from the pattern, so that the usual rewrite would be wrong; or ""."""
        kind = self.case.pick((*[""] * (len(kinds) + 1), *kinds))
        if kind:
            self.case.features |= {"near-miss", f"near-miss:{kind}"}
        return kind

    def declare_rank(self, value: Value, rank: int) -> None:
        """For a result whose shape is computed, and so unknown to inference."""
        self._ranks[value] = rank

    def unused(self) -> list[Value]:
        return [value for value in self.results if value not in self._used]

    def finish(self) -> None:
        """Make outputs of the results that nothing reads. Sometimes an intermediate is needed as well."""
        outputs = self.unused()
        inner = [value for value in self.results if value in self._used and value.shape is not None]
        if inner and self.case.one_in(5):
            self.case.features.add("shared-intermediate")
            shared = self.case.pick(inner)
            has_sign = shared.dtype == self.dtype and self.dtype.kind not in "bu"
            outputs.append(self.op("Neg", shared) if has_sign and self.case.flag() else shared)
        for value in outputs:
            self.case.output(value, self._ranks.get(value))


Pattern = Callable[[Graph], object]


def _pattern(
    family: str, name: str, *, since: int = 11, types: Sequence[np.dtype] = FLOATS
) -> Callable[[Pattern], Pattern]:

    def decorate(pattern: Pattern) -> Pattern:
        def draw(case: Draft) -> None:
            graph = Graph(case, types)
            pattern(graph)
            graph.finish()

        register(Generator(f"{family}:{name}", draw, since=since))
        return pattern

    return decorate


fusion = functools.partial(_pattern, "fusion")
"""Registers a function that builds a pattern which runtimes' optimisers rewrite."""
rewrite = functools.partial(_pattern, "rewrite")
"""The same for a pattern that simplifiers rewrite in the file."""
