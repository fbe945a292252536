"""Fused chains of elementwise steps, as WGSL statements."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ..._fused import decode_steps

# Each formula takes its operands by position and its float attributes, with their defaults, by name.
_FORMULAS: dict[str, tuple[str, dict[str, float]]] = {
    "Abs": ("abs({0})", {}),
    "Add": ("{0} + {1}", {}),
    "Clip": ("clip({0}, {min}, {max})", {"min": -math.inf, "max": math.inf}),
    "Div": ("{0} / {1}", {}),
    "Erf": ("erf({0})", {}),
    "Exp": ("exp({0})", {}),
    "Gelu": ("gelu({0})", {}),
    "Gelu:tanh": ("gelu_tanh({0})", {}),
    "HardSigmoid": ("clip({alpha} * {0} + {beta}, 0.0, 1.0)", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("{0} * clip(({0} + 3.0) / 6.0, 0.0, 1.0)", {}),
    "LeakyRelu": ("select({0}, {alpha} * {0}, {0} < 0.0)", {"alpha": 0.01}),
    "Mul": ("{0} * {1}", {}),
    "Neg": ("-{0}", {}),
    "Reciprocal": ("1.0 / {0}", {}),
    "Relu": ("relu({0})", {}),
    "Sigmoid": ("sigmoid({0})", {}),
    "Sqrt": ("sqrt({0})", {}),
    "Sub": ("{0} - {1}", {}),
    "Tanh": ("stable_tanh({0})", {}),
}


class Chain(NamedTuple):
    """Statements over registers named r0, r1, ..."""

    statements: str
    result: str
    uniforms: dict[str, float]


@functools.lru_cache(maxsize=4096)
def translate(steps: str, registers: int) -> Chain:
    statements, uniforms = [], {}
    for step in decode_steps(steps):
        tanh = step.attributes.get("approximate") == "tanh"
        formula, defaults = _FORMULAS["Gelu:tanh" if tanh else step.op_type]
        names = {name: f"step{registers}_{name}" for name in defaults}
        for name, default in defaults.items():
            given = step.attributes.get(name)
            uniforms[names[name]] = float(default if given is None else given)
        operands = (f"r{int(register)}" for register in step.operands)
        expression = formula.format(*operands, **{name: f"u.{field}" for name, field in names.items()})
        statements.append(f"let r{registers} = {expression};")
        registers += 1
    return Chain("\n  ".join(statements), f"r{registers - 1}", uniforms)
