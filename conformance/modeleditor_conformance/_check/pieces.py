"""One model on one target: runs pieces of it, and judges them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from .._cases.trial import Trial
from .._oracle import Expectation, Judgement, judge
from .._oracle.estimate import Estimate, element_type, magnitude
from .._oracle.expectation import expect_nodes
from .._targets import Outcome, Target
from .allowances import Noise, excess, gaps
from .ideal import random_values
from .meaning import Meaning
from .specimen import name_of

Slack = Callable[[ir.Value, np.ndarray], Any]

# A run is suspect where it is this many times further from the ideal than a run whose nodes all passed.
_SUSPICION = 16


@dataclass
class Pieces:
    meaning: Meaning
    target: Target
    drift: dict[str, Noise] = field(default_factory=dict)
    """How far each value was from the ideal when every node's result was exposed and judged."""

    def __post_init__(self) -> None:
        self.specimen, self.ideal = self.meaning.specimen, self.meaning.shelf
        self._random = random_values(self.specimen)

    def ideal_value(self, value: ir.Value) -> Any:
        name = name_of(value)
        return self.specimen.feeds[name] if name in self.specimen.feeds else self.ideal[name]

    def piece(
        self,
        nodes: Sequence[ir.Node],
        outputs: Sequence[ir.Value],
        value_of: Callable[[ir.Value], Any] | None = None,
    ) -> Trial:
        return self.specimen.piece(nodes, outputs, value_of or self.ideal_value, self.ideal.layouts)

    def run(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> Outcome:
        """Run these nodes on ideal inputs. The outcome has outputs, or a verdict on why not."""
        outcome = self.target.attempt(self.piece(nodes, outputs))
        if outcome.outputs is not None and len(outcome.outputs) != len(outputs):
            return Outcome(None, "wrong", f"expected {len(outputs)} outputs, got {len(outcome.outputs)}")
        return outcome

    def tolerance(self, value: ir.Value) -> Any:
        """How far rounding alone is likely to carry each element from the ideal."""
        if not self.specimen.is_computed(value):
            return 0.0
        if value.name in self._random:
            return np.inf
        return _SUSPICION * self.drift.get(name_of(value), Noise()).allowance(self.ideal_value(value))

    def strays(self, values: Sequence[ir.Value], outputs: Sequence[Any]) -> bool:
        return any(
            excess(gaps(self.ideal_value(value), output), self.tolerance(value)) > 1
            or element_type(output) != element_type(self.ideal_value(value))
            for value, output in zip(values, outputs, strict=False)
            if self.specimen.is_computed(value)
        )

    def judge(
        self,
        nodes: Sequence[ir.Node],
        inputs: Mapping[ir.Value, Any],
        outputs: Mapping[ir.Value, Any],
        *,
        slack: Slack | None = None,
    ) -> Judgement:
        expectation = self.expect(nodes, inputs, list(outputs), slack)
        return judge(expectation, list(outputs.values()), arithmetic=self.target.arithmetic)

    def expect(
        self,
        nodes: Sequence[ir.Node],
        inputs: Mapping[ir.Value, Any],
        outputs: Sequence[ir.Value],
        slack: Slack | None = None,
    ) -> Expectation:
        """What the nodes must give for these inputs, each of which may have been off by its `slack`."""
        given = {value: Estimate.exactly(data) for value, data in inputs.items()}
        for value, estimate in given.items():
            if self.specimen.is_computed(value):
                estimate.computed = True
                if slack and isinstance(estimate.value, np.ndarray):
                    error = self._with_overflows_undone(value, estimate, slack(value, inputs[value]))
                    estimate.error = np.broadcast_to(error, estimate.value.shape) if np.any(error) else 0.0
        reads = dict.fromkeys(value for node in nodes for value in self.specimen.reads[node])
        constants = [value.producer() for value in reads if self.specimen.is_weight(value)]
        group = [*filter(None, constants), *nodes]
        return expect_nodes(group, given, outputs, self.specimen.opsets, in_graph=True, disputable=False)

    def _with_overflows_undone(self, value: ir.Value, estimate: Estimate, error: Any) -> Any:
        """A target that works in a wider type has the number where an infinity was exposed."""
        wide = self.meaning.unrounded(value)
        if wide is None or wide.shape != estimate.value.shape:
            return error
        overflowed = np.isinf(estimate.value) & np.isfinite(wide)
        estimate.value = np.where(overflowed, wide, estimate.value)
        return np.where(overflowed, self.meaning.tolerance * magnitude(wide), error)
