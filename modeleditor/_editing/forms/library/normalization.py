"""Normalisations by their arithmetic. Those of layers and groups are among the older spellings."""

from __future__ import annotations

import functools

import numpy as np

from modeleditor._editing.forms.library import Site, Term, cover, form
from modeleditor._editing.forms.tensors import along, expanded, padded, sizes


@form("InstanceNormalization", widens=True)
def instances_by_arithmetic(site: Site) -> Term:
    """By its arithmetic, with the variance of centred values."""
    op, (x, scale, bias) = site.op, site.inputs
    axes = list(range(2, x.rank))
    cover(axes, "it has no spatial axis")
    centred = x - op.ReduceMean(x, axes)
    deviation = op.Sqrt(op.ReduceMean(centred * centred, axes) + site.get("epsilon"))
    return centred / deviation * along(scale, 1, x.rank) + along(bias, 1, x.rank)


@form("BatchNormalization")
def batches_by_arithmetic(site: Site) -> Term:
    """By its arithmetic."""
    cover(not site.get("training_mode"), "it is training")
    dtype = np.float64 if any(x.dtype == np.float64 for x in site.inputs) else np.float32
    x, *others = (x.cast(dtype) for x in site.inputs)
    scale, bias, mean, variance = (along(vector, 1, x.rank) for vector in others)
    return (x - mean) * (scale / site.op.Sqrt(variance + site.get("epsilon"))) + bias


@form("LayerNormalization RMSNormalization", widens=True)
def scaled_apart(site: Site) -> Term:
    """Its scale and bias are applied by nodes of their own."""
    site.only_first_output()
    x, scale, bias, shape = site.x, site.inputs[1], site.input(2), sizes(site.x)[site.axis() :]
    is_flattened = len(shape) > 1 and any(y and y.rank == 1 for y in (scale, bias))
    cover(not is_flattened and scale.dtype == x.dtype, "its scale may be flattened, or has another type")
    ones = expanded(site.op.constant(1, x.dtype), shape)
    y = site.again(x, ones, *[None] * (len(site.inputs) - 2)) * scale
    return y + bias if bias else y


@form("LRN", widens=True)
def responses_by_arithmetic(site: Site) -> Term:
    """By its arithmetic."""
    x, size = site.x, site.get("size")
    squares = padded(x * x, {1: size // 2}, before={1: (size - 1) // 2})
    total = functools.reduce(site.op.Add, (squares.slice(1, at, x.size(1) + at) for at in range(size)))
    base = total * (site.get("alpha") / size) + site.get("bias")
    return x / site.op.Pow(base, site.op.constant(site.get("beta"), x.dtype))


@form("LpNormalization", widens=True)
def norms_by_arithmetic(site: Site) -> Term:
    """By its arithmetic."""
    op = site.op
    norm = (op.ReduceL1 if site.get("p") == 1 else op.ReduceL2)(site.x, [site.get("axis")])
    return op.Where(op.Equal(norm, 0), 0, site.x / norm)


@form("GlobalAveragePool GlobalMaxPool")
def pool_as_reduction(site: Site) -> Term:
    """A reduction."""
    cover(site.x.rank > 2, "it has no spatial axis")
    reduce = site.op.ReduceMax if site.op_type == "GlobalMaxPool" else site.op.ReduceMean
    return reduce(site.x, list(range(2, site.x.rank)))
