"""The recorded faults of onnx.reference. Where one shows, the operator's definition takes its place.

A ruling covers one operator under one condition, and cites that operator's specification. It takes away the
reference's vote against the definition, by which every target is still judged.
Where the specification decides nothing, the operator's bound leaves the result open instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .bounds.order import softmax_axes
from .bounds.resize import is_nearly_on_a_pixel
from .site import Site

Condition = Callable[[Site], object]


@dataclass(frozen=True)
class Ruling:
    operator: str
    applies: Condition
    specification: str
    """Words of the operator's specification."""
    reference: str
    """What onnx.reference does instead."""


def _ruling(operators: str, applies: Condition, specification: str, reference: str) -> list[Ruling]:
    return [Ruling(operator, applies, specification, reference) for operator in operators.split()]


def _has(name: str) -> Condition:
    return lambda site: name in site.node.attributes


def _has_nan(site: Site) -> bool:
    return bool(np.isnan(site.inputs[0].real).any())


def _takes_integers(site: Site) -> bool:
    return not site.inputs[0].is_float


def _flattens_axes(site: Site) -> bool:
    return len(softmax_axes(site)) > 1 or (site.node.version < 13 and "axis" not in site.node.attributes)


def _has_short_sequence(site: Site) -> bool:
    steps = site.inputs[0].value.shape[site.attribute("layout", 0)]
    return site.input(4) is not None and bool((site.inputs[4].value < steps).any())


def _directions_differ(site: Site) -> bool:
    names = ("activations", "activation_alpha", "activation_beta")
    return site.attribute("direction") == "bidirectional" and any(
        len(set(site.attribute(name, ()))) > 1 for name in names
    )


def _is_not_held_by_float64(site: Site) -> bool:
    x = site.inputs[0].value
    return x.dtype.kind == "c" or (x.dtype.kind in "iu" and bool((np.abs(x.astype(float)) >= 2**53).any()))


def _steps_by_one(site: Site) -> bool:
    return all(step == 1 for name in ("strides", "dilations") for step in site.attribute(name, ()))


def _is_padded(site: Site) -> bool:
    return any(site.attribute("pads", ())) or site.attribute("auto_pad").startswith("SAME")


def _mean_dwarfs_spread(site: Site) -> bool:
    x, count = site.inputs[0].value, site.attribute("num_groups")
    if not x.size:
        return False
    groups = x.reshape(len(x), count, -1)
    return bool((np.abs(groups.mean(-1)) > 2 * groups.std(-1)).any())


def _quotient_passes_int32(site: Site) -> bool:
    x, scale = (np.abs(given.real) for given in site.inputs[:2])
    return bool((x / scale.min(initial=np.inf) >= 2**31 - 2**16).any())


def _is_not_plain_words(site: Site) -> bool:
    words = [*site.inputs[0].value.flat, *site.attribute("stopwords", ())]
    return any(not word or " " in word or not word.isascii() for word in words)


def _ignores_case_of_stopwords(site: Site) -> bool:
    unchanged = site.attribute("case_change_action") == "NONE"
    return unchanged and "stopwords" in site.node.attributes and not site.attribute("is_case_sensitive")


RULINGS = [
    *_ruling(
        "Attention",
        lambda site: (
            len(site.results) > 3
            and site.attribute("softcap")
            and not site.attribute("qk_matmul_output_mode")
        ),
        "If set to `0`, qk_matmul_output is the output of qk matmul.",
        "In mode 0 it gives the product after the soft cap, as in mode 1.",
    ),
    *_ruling(
        "AveragePool",
        lambda site: site.attribute("ceil_mode") and site.attribute("count_include_pad"),
        "Whether include pad pixels when calculating values for the edges.",
        "It also counts the overhang of the last window, which is neither input nor pad.",
    ),
    *_ruling(
        "AveragePool LpPool",
        _has_nan,
        "on all values of a subset of the input tensor",
        "It pads with NaN, and then leaves every NaN out.",
    ),
    *_ruling(
        "AveragePool LpPool",
        lambda site: site.attribute("ceil_mode") and max(site.attribute("strides", [1])) > 2,
        "Padding for the beginning and ending along each spatial axis",
        "It shares the overhang of the last window between both ends, which shifts every window.",
    ),
    *_ruling(
        "BatchNormalization",
        lambda site: site.node.version < 14 and len(site.results) == 1,
        "Output case #2: Y (test mode)",
        "It mixes the batch's statistics into the given ones.",
    ),
    *_ruling(
        "ConvInteger",
        lambda site: site.input(3) and site.inputs[3].value.size > 1 and site.result.ndim != 4,
        "its number of elements should be equal to the number of output channels",
        "It lines per-channel zero points up for two spatial axes, whatever the rank.",
    ),
    *_ruling(
        "ConvTranspose",
        lambda site: site.attribute("group") > 1 and site.input(2),
        "Optional 1D bias to be added to the convolution, has size of M.",
        "It gives every group the first group's bias.",
    ),
    *_ruling(
        "ConvTranspose",
        lambda site: (
            "output_shape" in site.node.attributes and not site.attribute("auto_pad").startswith("SAME")
        ),
        "If output_shape is specified pads values are ignored.",
        "It derives pads from output_shape only under SAME_UPPER and SAME_LOWER.",
    ),
    *_ruling(
        "Gemm",
        lambda site: _takes_integers(site) and (np.abs(site.result.astype(float)) >= 2**24).any(),
        "Y = alpha * A' * B' + beta * C",
        "It scales integer products in floating point, which rounds the large ones.",
    ),
    *_ruling(
        "GroupNormalization",
        _mean_dwarfs_spread,
        "normalizes the elements to have zero mean and unit variance",
        "It takes the variance as E[x * x] - E[x] ** 2 in float32, which cancels.",
    ),
    *_ruling(
        "GRU LSTM",
        _has("activations"),
        "The activation functions must be one of the activation functions specified above.",
        "It always uses the default activations.",
    ),
    *_ruling(
        "Pad",
        lambda site: site.result.dtype == object and site.input(2) is None,
        "by default it is 0, empty string or False",
        "It pads strings with the number 0.",
    ),
    *_ruling(
        "Resize",
        _is_not_held_by_float64,
        "calculates every value in the output tensor as a weighted average of neighborhood",
        "It computes in float64, which drops imaginary parts and the last bits of large integers.",
    ),
    *_ruling(
        "Resize",
        lambda site: (
            site.attribute("coordinate_transformation_mode") == "half_pixel_symmetric"
            and site.attribute("mode") != "nearest"
            and is_nearly_on_a_pixel(site)
        ),
        "calculates every value in the output tensor as a weighted average of neighborhood",
        "Where a position is a rounding error past a pixel, it pairs the weights with other neighbours.",
    ),
    *_ruling(
        "RNN",
        _directions_differ,
        "One (or two if bidirectional) activation function for input gate.",
        "It uses the forward direction's activation for both.",
    ),
    *_ruling("GRU LSTM RNN", _has("clip"), "is applied to the input of activations", "It ignores clip."),
    *_ruling(
        "GRU LSTM RNN",
        _has_short_sequence,
        "Optional tensor specifying lengths of the sequences in a batch.",
        "It ignores sequence_lens.",
    ),
    *_ruling(
        "Hardmax LogSoftmax Softmax",
        _flattens_axes,
        "input will be coerced into a 2-dimensional tensor",
        "It gives the older versions the meaning and the default axis of version 13.",
    ),
    *_ruling(
        "MaxPool",
        lambda site: _steps_by_one(site) and _is_padded(site),
        "[x1_begin, x2_begin...x1_end, x2_end,...]",
        "With strides of 1 it reads 2-D pads as top, bottom, left, right, and mishandles other ranks.",
    ),
    *_ruling(
        "MaxPool",
        lambda site: _steps_by_one(site) and len(site.results) > 1,
        "The indices are computed as flatten 1-D tensor",
        "With strides of 1 its indices are not positions in the flattened input.",
    ),
    *_ruling(
        "MaxPool",
        lambda site: site.attribute("auto_pad") == "SAME_LOWER",
        "output_spatial_shape[i] = ceil(input_spatial_shape[i] / strides_spatial_shape[i])",
        "Under SAME_LOWER it rounds the size down, and puts the odd pad at the end.",
    ),
    *_ruling(
        "QLinearConv",
        lambda site: site.inputs[4].value.size > 1 and site.result.ndim != 4,
        "its number of elements should be equal to the number of output channels",
        "It lines per-channel scales up for two spatial axes, whatever the rank.",
    ),
    *_ruling(
        "QuantizeLinear",
        _quotient_passes_int32,
        "y = saturate((x / y_scale) + y_zero_point)",
        "It converts to int32 before it saturates.",
    ),
    *_ruling(
        "RoiAlign",
        lambda site: site.node.version < 16,
        "to omit the pixel shift for the input (use this for a backward-compatible behavior)",
        "It applies the half-pixel shift of version 16 to version 10.",
    ),
    *_ruling(
        "SequenceInsert",
        lambda site: site.input(2) and site.inputs[2].value.item() == len(site.inputs[0].value),
        "Accepted range for 'position' is in `[-n, n]`",
        "It takes the position modulo n, so position n inserts at the front.",
    ),
    *_ruling(
        "StringNormalizer",
        _is_not_plain_words,
        'removes elements specified in "stopwords" attribute',
        "It also strips accents, drops empty strings and removes words inside an element.",
    ),
    *_ruling(
        "StringNormalizer",
        _ignores_case_of_stopwords,
        "Whether the identification of stop words in X is case-sensitive. Default is false",
        "It ignores case only when it also changes it.",
    ),
    *_ruling(
        "Unsqueeze",
        lambda site: any(a < 0 or a > b for a, b in itertools.pairwise((*site.attribute("axes", ()), 2**31))),
        "The order of values in `axes` does not matter",
        "Before version 13 it inserts the axes one at a time, in the order given.",
    ),
    *_ruling(
        "ai.onnx.ml.LinearRegressor ai.onnx.ml.SVMClassifier ai.onnx.ml.SVMRegressor ai.onnx.ml.Scaler"
        " ai.onnx.ml.TreeEnsembleRegressor ai.onnx.ml.LinearClassifier",
        _takes_integers,
        "tensor(float)",
        "It computes in the type of the input, although the output is declared as float.",
    ),
    *_ruling(
        "ai.onnx.ml.Normalizer",
        lambda site: site.attribute("norm") == "MAX" and (site.inputs[0].value < 0).any(),
        "Max: Y = X / max(X)",
        "It divides by the largest magnitude.",
    ),
    *_ruling(
        "ai.onnx.ml.TreeEnsemble",
        lambda site: site.attribute("post_transform"),
        "Indicates the transform to apply to the score.",
        "It ignores post_transform.",
    ),
    *_ruling(
        "ai.onnx.ml.TreeEnsemble",
        lambda site: 0 in np.ravel(site.attribute("membership_values", ())),
        "delimited by `NaN`s",
        "It also ends a set at a member that is 0.",
    ),
]


def find_ruling(site: Site) -> Ruling | None:
    return next((r for r in RULINGS if r.operator == site.operator and r.applies(site)), None)
