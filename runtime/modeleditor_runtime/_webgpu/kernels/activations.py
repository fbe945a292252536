"""The activation functions, which are operators and also the parts of recurrent layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Activation(NamedTuple):
    formula: str
    """Of `x`, with each attribute's name in braces."""
    defaults: Mapping[str, float] = {}


ACTIVATIONS = {
    "Celu": Activation(
        "select(min_f32({alpha} * exp_minus_one(bounded_quotient(x, {alpha})), 0.0), x, x > 0.0)",
        {"alpha": 1.0},
    ),
    "Elu": Activation("select(x, {alpha} * exp_minus_one(x), x < 0.0)", {"alpha": 1.0}),
    "HardSigmoid": Activation(
        "clip(bounded_product({alpha}, x) + {beta}, 0.0, 1.0)", {"alpha": 0.2, "beta": 0.5}
    ),
    "HardSwish": Activation("x * clip(clamp(x + 3.0, 0.0, 6.0) / 6.0, 0.0, 1.0)"),
    "LeakyRelu": Activation("select(x, {alpha} * x, x < 0.0)", {"alpha": 0.01}),
    "Mish": Activation("x * stable_tanh(softplus(x))"),
    "Selu": Activation(
        "{gamma} * select({alpha} * exp_minus_one(x), x, x > 0.0)",
        {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323},
    ),
    "Sigmoid": Activation("sigmoid(x)"),
    "Softplus": Activation("softplus(x)"),
    "Softsign": Activation("divide_exactly(x, 1.0 + abs(x))"),
    "Swish": Activation("x * sigmoid(bounded_product({alpha}, x))", {"alpha": 1.0}),
    "ThresholdedRelu": Activation("select(0.0, x, less_f32({alpha}, x))", {"alpha": 1.0}),
}
