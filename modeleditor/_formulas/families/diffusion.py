"""What onnxruntime's optimiser writes for a U-Net. Images have their channels last."""

from __future__ import annotations

from modeleditor._formulas.families import Ops, Term, formula, require_shape

_FLOATS = "float float16"


@formula("BiasAdd", "X:T bias:T skip:T", "Y:T", T=_FLOATS)
def bias_add(op: Ops, x: Term, bias: Term, skip: Term) -> Term:
    """X + bias + skip, where the bias lies along the last axis."""
    require_shape(x, None, None, None)
    require_shape(bias, x.size(2))
    require_shape(skip, x.size(0), x.size(1), x.size(2))
    return (x.widened() + bias.widened() + skip.widened()).cast(x.dtype)
