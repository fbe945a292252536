"""Operators that move elements without changing them. The errors move the same way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..estimate import OPEN, distance, open_where
from ..site import Site
from .registry import bound, in_declared_type

# The inputs that hold data. The others say where it goes.
_DATA_INPUTS: dict[str, Sequence[int] | None] = {
    **dict.fromkeys(
        (
            "CenterCropPad", "Compress", "ConcatFromSequence", "Crop", "DepthToSpace", "Expand", "Flatten",
            "Gather", "GatherElements", "GatherND", "Identity", "Optional", "OptionalGetElement",
            "Reshape", "ReverseSequence", "SequenceAt", "SequenceErase", "Slice", "SpaceToDepth", "Split",
            "SplitToSequence", "Squeeze", "Tile", "Transpose", "Unsqueeze",
            "ai.onnx.ml.ArrayFeatureExtractor", "ai.onnx.ml.ZipMap",
        ),
        (0,),
    ),
    "Concat": None,
    "SequenceConstruct": None,
    "SequenceInsert": (0, 1),
    "TensorScatter": (0, 1),
    "ConstantOfShape": (),
    "SequenceEmpty": (),
}  # fmt: skip


def moved(site: Site, data_inputs: Sequence[int] | None, **attributes: Any) -> tuple[Any, ...]:
    data = site.given(data_inputs)
    if not site.exact_apart_from(data):
        site.shape_open = True
        site.undefined = "rounding decides an index or a shape"
    if site.is_exact or site.shape_open:
        return (0.0,) * len(site.results)
    return tuple(site.run({index: given.dense_error() for index, given in data.items()}, **attributes))


@bound(*_DATA_INPUTS, computes=False)
def move(site: Site) -> Any:
    return moved(site, _DATA_INPUTS[site.operator])


@bound("Trilu", computes=False)
def triangle(site: Site) -> Any:
    errors = moved(site, (0,))
    if site.result.dtype != object or site.shape_open:
        return errors
    # The rest is "set to zero", and nothing says which string that is.
    return open_where(~site.run({0: np.ones(site.result.shape, bool)})[0], errors[0])


@bound("Shape", "Size", "SequenceLength", "OptionalHasElement", "EyeLike", computes=False)
def shape_only(site: Site) -> float:
    return 0.0


@bound("Pad", computes=False)
def pad(site: Site) -> Any:
    if "value" not in site.node.attributes:
        return moved(site, (0, 2))
    filler = np.array(site.attribute("value"))
    rounding = float(distance(filler, filler.astype(site.dtypes[0])))
    return site.run({0: site.inputs[0].dense_error()}, value=rounding)[0]


@bound("Where", computes=False)
def where(site: Site) -> Any:
    if site.is_exact:
        return 0.0
    condition, x, y = site.inputs
    either = np.where(condition.error > 0, distance(x.value, y.value) + x.error + y.error, 0.0)
    return np.maximum(np.where(condition.value, x.error, y.error), either)


@bound("Dropout", computes=False)
def dropout(site: Site) -> Any:
    training = site.input(2)
    if training is not None and training.value.item() and (site.input(1) is None or site.inputs[1].value):
        return OPEN
    # Before version 12, nothing says what the mask holds outside training.
    return site.inputs[0].error, 0.0 if site.node.version >= 12 else OPEN


@bound("OneHot", computes=False)
def one_hot(site: Site) -> Any:
    indices = site.inputs[0].real
    if not np.isfinite(indices).all() or (site.node.version < 11 and (indices < 0).any()):
        return OPEN
    return moved(site, (2,))


@bound("MaxUnpool", computes=False)
def max_unpool(site: Site) -> Any:
    indices = site.inputs[1].value
    return moved(site, (0,)) if np.unique(indices).size == indices.size else OPEN


@bound("NonZero")
def non_zero(site: Site) -> float:
    (x,) = site.inputs
    site.shape_open = not x.is_exact and bool(((x.error > 0) & ~(np.abs(x.real) > x.error)).any())
    return 0.0


@bound("Unique")
def unique(site: Site) -> float:
    (x,) = site.inputs
    site.shape_open = not x.is_exact or (x.is_float and bool(np.isnan(x.value).any()))
    return 0.0


@bound("BitCast", computes=False, substitutes=in_declared_type(0))
def bit_cast(site: Site) -> Any:
    (x,) = site.inputs
    if not x.is_float:
        return open_where(x.error > 0)
    # A NaN's payload and a computed zero's sign are not promised.
    return open_where((x.error > 0) | np.isnan(x.value) | ((x.value == 0) & x.computed))


@bound("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(site: Site) -> float:
    return OPEN
