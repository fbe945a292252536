"""Experimental operators that ONNX has withdrawn. Old converters wrote them, and onnxruntime runs them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modeleditor._formulas.families import Ops, Term, formula, require, require_shape

_FLOATS = "float16 float double"


@formula("Affine", "X:T", "Y:T", domain="", T=_FLOATS)
def affine(op: Ops, x: Term, *, alpha: float = 1.0, beta: float = 0.0) -> Term:
    """alpha * X + beta."""
    return (x.widened() * alpha + beta).cast(x.dtype)


@formula("ScaledTanh", "input:T", "output:T", domain="", T=_FLOATS)
def scaled_tanh(op: Ops, x: Term, *, alpha: float, beta: float) -> Term:
    """alpha * Tanh(beta * input)."""
    return (op.Tanh(x.widened() * beta) * alpha).cast(x.dtype)


@formula("ParametricSoftplus", "X:T", "Y:T", domain="", T=_FLOATS)
def parametric_softplus(op: Ops, x: Term, *, alpha: float, beta: float) -> Term:
    """alpha * Softplus(beta * X)."""
    return (op.Softplus(x.widened() * beta) * alpha).cast(x.dtype)


@formula("ImageScaler", "input:T", "output:T", domain="", T=_FLOATS)
def image_scaler(op: Ops, x: Term, *, bias: Sequence[float], scale: float = 1.0) -> Term:
    """scale * input, plus a bias for each channel."""
    require_shape(x, None, len(bias), None, None)
    wide = x.widened()
    return (wide * scale + op.constant([[[value]] for value in bias], wide.dtype)).cast(x.dtype)


@formula("Crop", "input:T", "output:T", domain="", T=_FLOATS)
def crop(op: Ops, x: Term, *, border: Sequence[int], scale: Sequence[int] | None = None) -> Term:
    """Cuts off the left, top, right and bottom borders. A scale is the height and width to keep."""
    require_shape(x, None, None, None, None)
    require(len(border) == 4 and min(border) >= 0, f"border must be four widths, not {list(border)}")
    require(not scale or (len(scale) == 2 and min(scale) >= 0), "scale must be a height and a width")
    left, top, right, bottom = border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        size = x.size(axis)
        if isinstance(size, int):
            end = before + scale[axis - 2] if scale else size - after
            require(before <= end <= size, f"the crop does not fit the {size} elements of axis {axis}")
            x = x.slice(axis, before, end)
        elif scale:  # unlike Slice, these two fail if the image is too small
            x = op.Gather(x, np.arange(before, before + scale[axis - 2]), axis=axis)
        else:
            x = op.Pad(x, [-width * (at == axis) for width in (before, after) for at in range(4)])
    return x
