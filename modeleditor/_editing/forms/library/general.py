"""Forms of any operator: barriers, explicit attributes, and results that are known."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._editing import grafting
from modeleditor._editing.forms.library import Site, Term, cover, each, edit, form
from modeleditor._editing.forms.tensors import flat, is_float
from modeleditor._graph.specs import spec_of
from modeleditor._inference.call import FIRST_DECIDING_INPUT
from modeleditor._inference.constants import constant_of


def _copied(x: Term, index: Any = 0) -> Term:
    """Optimisers remove Identity, a cast there and back, and arithmetic that does nothing, but not this."""
    return x.op.Gather(x.unsqueeze(0), index, axis=0)


def _data(site: Site, *, constant: bool) -> list[int]:
    """The positions of the inputs that decide no shape."""
    values = site.node.inputs[: FIRST_DECIDING_INPUT.get(site.op_type)]
    return [at for at, value in enumerate(values) if value and (constant_of(value) is not None) == constant]


@form(cost=2)
def barrier_before(site: Site) -> Any:
    """A barrier before it, against fusion."""
    chosen = _data(site, constant=False)
    cover(chosen, "it reads only constants")
    return site.again(*(_copied(x) if at in chosen else x for at, x in enumerate(site.inputs)))


@form(cost=2)
def barrier_after(site: Site) -> Any:
    """A barrier after it, against fusion."""
    return [_copied(y) if y.value.name else None for y in each(site.again())]


@form(cost=6)
def computed_weights(site: Site) -> Any:
    """Its weights arrive as computed values, so that they are not packed or folded."""
    weights, others = _data(site, constant=True), _data(site, constant=False)
    cover(weights and others and is_float(site.inputs[others[0]]), "it has no weights beside floats")
    sample = flat(site.inputs[others[0]]).slice(0, 0, 1)
    zero = site.op.Gather(site.op.Concat(np.zeros(1, sample.dtype), sample, axis=0), 0).cast(np.int32)
    return site.again(*(_copied(x, zero) if at in weights else x for at, x in enumerate(site.inputs)))


@form()
def explicit_attributes(site: Site) -> Any:
    """With its default attributes written out."""
    missing = {name: value for name, value in site.defaults.items() if name not in site.node.attributes}
    if "pads" in site.node.attributes:
        missing.pop("auto_pad", None)
    cover(missing, "it omits none")
    return site.again(**missing)


@form()
def axes_from_the_front(site: Site) -> Any:
    """With its axes counted from the front."""
    cover(site.inputs and site.x and not site.node.domain, "its axes are not of its first input")
    rank = site.x.rank + (site.op_type == "OneHot")
    changes: dict[str, Any] = {}
    if (axis := site.get("axis")) is not None and -rank <= axis < 0 and site.op_type != "Unpack":
        changes["axis"] = axis + rank
    if min(axes := site.get("axes", ()), default=0) < 0:
        changes["axes"] = [axis % rank for axis in axes]
    inputs = list(site.inputs)
    at = site.signature.keyword_input("axes") or site.signature.keyword_input("axis")
    if at and (given := site.known(at)) is not None and (given < 0).any():
        inputs[at] = np.asarray(given % (rank + given.size * (site.op_type == "Unsqueeze")), given.dtype)
    cover(changes or (at and site.input(at) and inputs[at] is not site.inputs[at]), "none is negative")
    return site.again(*inputs, **changes)


@edit()
def empty_result(builder: Builder, node: ir.Node) -> None:
    """A constant, as the result is always empty."""
    wanted = [value for value in node.outputs if value.name]
    shapes = [value.shape if spec_of(value).is_tensor else None for value in wanted]
    cover(all(shape and shape.is_static() and 0 in shape.dims for shape in shapes), "it may have elements")
    with builder.editing() as changes:
        results = list(node.outputs)
        for value in wanted:
            assert value.dtype is not None and value.shape is not None
            empty = builder.operand(np.zeros(value.shape.numpy(), value.dtype.numpy()))
            results[results.index(value)] = builder.identity(empty)
        grafting.substitute(builder, changes, node, results)


@form("SplitToSequence")
def without_ignored_attribute(site: Site) -> Term:
    """Without the attribute that its sizes override."""
    cover(site.input(1) and not site.get("keepdims"), "it has none")
    return site.again(keepdims=None)


@form("ai.onnx.ml.TreeEnsemble")
def transform_apart(site: Site) -> Term:
    """Its scores are transformed by a node of their own."""
    transform = {1: "Softmax", 2: "Sigmoid"}.get(site.get("post_transform"), "")
    cover(transform and site.x.dtype != np.float16, "no operator is its transform")
    return getattr(site.op, transform)(site.again(post_transform=None))
