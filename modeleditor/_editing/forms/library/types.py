"""The same operator in another type, which holds every value of the node's own."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._editing.forms.library import Site, Term, cover, form
from modeleditor._editing.forms.tensors import is_integer
from modeleditor._graph.specs import spec_of

# For these the type is the point, or its rounding decides something.
_TYPED = {
    *("BitCast", "Cast", "CastLike", "EyeLike", "MurmurHash3", "Pack", "Range", "Shape", "Size", "Unpack"),
    *("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "QuantizeLinear"),
    *("Bernoulli", "Dropout", "Multinomial", "RandomNormalLike", "RandomUniformLike"),
}
_MOVING = (
    "CenterCropPad Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad"
    " Reshape ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where"
)
_ORDERING = "ArgMax ArgMin Clip Equal Greater GreaterOrEqual Less LessOrEqual Max MaxPool Min Relu Sign TopK"
# Cutting a wider result down wraps around as these do.
_WRAPPING = "Abs Add BitwiseAnd BitwiseOr BitwiseXor CumSum Div MatMul Mod Mul Neg ReduceSum Sub"


def _floats_in(site: Site, narrow: tuple[str, ...], wide: Any) -> Any:
    cover(site.op_type not in _TYPED, "its type decides its result")
    cover(all(spec_of(value).is_tensor for value in site.node.outputs if value.name), "it gives no tensor")
    inputs = list(site.inputs)
    for index, x in enumerate(inputs):
        if x and x.dtype.name in narrow and len(site.signature.input(index).types) > 1:
            inputs[index] = x.cast(wide)
    cover(any(new is not old for new, old in zip(inputs, site.inputs, strict=True)), "nothing is narrower")
    changes: dict[str, Any] = {
        name: ir.tensor(attribute.value.numpy().astype(wide))
        for name, attribute in site.node.attributes.items()
        if attribute.type is ir.AttributeType.TENSOR and attribute.value.dtype.numpy().name in narrow
    }
    if site.op_type == "DequantizeLinear" and site.get("output_dtype"):
        changes["output_dtype"] = None
    return site.again(*inputs, **changes)


@form()
def in_float32(site: Site) -> Any:
    """Computed in float32."""
    return _floats_in(site, ("float16", "bfloat16"), np.float32)


@form(cost=6)
def in_float64(site: Site) -> Any:
    """Computed in float64."""
    return _floats_in(site, ("float16", "bfloat16", "float32"), np.float64)


def _data_in(site: Site, dtype: Any) -> Any:
    first = int(site.op_type == "Where")
    own, variable = site.inputs[first].dtype, site.signature.input(first).variable
    cover(
        own.kind in "biu" and own != dtype and np.can_cast(own, dtype), "that type does not hold its values"
    )
    cover(own.itemsize < 8, "no type is wider")
    return site.again(
        *(
            x.cast(dtype) if x and site.signature.input(index).variable == variable else x
            for index, x in enumerate(site.inputs)
        )
    )


@form(f"{_MOVING} {_ORDERING} {_WRAPPING}", ways=("int32", "int64"))
def in_wider_integers(site: Site, dtype: str) -> Any:
    """Computed in wider integers."""
    return _data_in(site, dtype)


@form(f"{_MOVING} {_ORDERING}", ways=("float32", "float64"), cost=1)
def in_floats(site: Site, dtype: str) -> Any:
    """Its integers pass through it as floats."""
    return _data_in(site, dtype)


@form("ReduceMax ReduceMin")
def flags_as_numbers(site: Site) -> Term:
    """Its flags are reduced as numbers."""
    cover(site.x.dtype == np.bool_, "it reduces no flags")
    return site.again(site.x.cast(np.float32)) > 0


@form()
def indices_in_int64(site: Site) -> Any:
    """With its indices in int64."""
    is_index = [
        x and x.dtype == np.int32 and site.signature.input(index).types == {"tensor(int32)", "tensor(int64)"}
        for index, x in enumerate(site.inputs)
    ]
    cover(any(is_index), "it has no indices in int32")
    return site.again(
        *(x.cast(np.int64) if flag else x for x, flag in zip(site.inputs, is_index, strict=True))
    )


@form("Gather GatherElements ScatterElements")
def indices_in_int32(site: Site) -> Term:
    """With its indices in int32."""
    size = site.x.shape[site.axis()]
    cover(site.inputs[1].dtype == np.int64 and size is not None and size < 2**31, "they may not fit")
    return site.again(site.x, site.inputs[1].cast(np.int32))


@form("Cast", ways=("int32", "int64", "float32", "float64"))
def cast_in_two_steps(site: Site, between: str) -> Term:
    """Cast by way of a type that holds every value."""
    x, to = site.x, site.result.dtype
    cover(between not in (x.dtype.name, to.name) and x.dtype.itemsize < 8, "that is no other way")
    cover(np.can_cast(x.dtype, between) and to.kind in "biuf", "that type does not hold its values")
    cover("int" in between or not is_integer(site.result) or x.dtype.kind == "f", "floats do not wrap around")
    return site.again(x.cast(between))


@form("Cast")
def cast_of_flags(site: Site) -> Term:
    """A comparison or a choice in place of the cast."""
    x, to = site.x, site.result.dtype
    cover((x.dtype.kind == "b") != (to.kind == "b") and {x.dtype.kind, to.kind} <= set("biuf"), "no flags")
    return ~site.op.Equal(x, 0) if to.kind == "b" else site.op.Where(x, np.ones((), to), np.zeros((), to))


@form("CastLike")
def cast_to_named_type(site: Site) -> Term:
    """A Cast that names its type."""
    return site.op.Cast(site.x, to=int(site.inputs[1].value.dtype), **site.node.attributes)
