"""A map in which each element sums, or otherwise reduces, terms that a formula computes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..shaders.elements import ELEMENTS, DType
from ..tracing import Builder, Tensor, ceil_div
from .map import Operand, Ramp, coordinate, elementwise
from .reduce import Reduction, reduce

PIECE = 1024
"""Terms that one thread combines. A term may hold a loop of a few dozen trips."""


def accumulate(
    b: Builder,
    rule: Reduction,
    dtype: DType,
    shape: Sequence[int],
    most: int,
    term: str,
    operands: Mapping[str, Operand],
    uniforms: Mapping[str, Any],
    *,
    setup: str = "",
    count: str = "u.most",
    ramps: Mapping[str, Ramp],
    **options: Any,
) -> Tensor:
    """Reduce the terms numbered `tap`, from 0 to `count`, which never exceeds `most`. See `map_into`.

    `term` is statements that declare `x`, or `continue` to leave it out. `setup` precedes the loop.
    """
    pieces = ceil_div(most, PIECE) or 1
    statements = f"""{setup}
      var a: {ELEMENTS[rule.state].wgsl} = {rule.identity};
      let last_tap = min((piece + 1u) * {PIECE}u, {count});
      for (var tap = piece * {PIECE}u; tap < last_tap; tap++) {{
        {term}
        let b = {rule.lift};
        a = {rule.combine};
      }}"""
    partial = elementwise(
        b,
        rule.finish if pieces == 1 else "a",
        dtype if pieces == 1 else rule.state,
        operands,
        {**uniforms, "most": most},
        shape=[pieces, *shape],
        statements=statements,
        trips=min(most, PIECE),
        ramps={**ramps, "piece": coordinate(0, 1 + len(shape)) if pieces > 1 else Ramp([])},
        **options,
    )
    return partial.reshape(shape) if pieces == 1 else reduce(b, partial, [0], rule._replace(lift="x"), dtype)
