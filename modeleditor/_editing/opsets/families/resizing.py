"""Resize and Upsample."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.padding import on_every_axis
from modeleditor._editing.opsets.node_draft import NodeDraft, fixed_size, known_dtype, known_shape, require
from modeleditor._editing.opsets.rules import (
    DOWN,
    UP,
    attributes_became_inputs,
    new_choices,
    spelled_below,
    step,
)

_COORDINATES = "coordinate_transformation_mode"

attributes_became_inputs("Upsample", 9, ("scales", 1, np.float32))
new_choices(19, _COORDINATES, ("half_pixel_symmetric",), "Resize")


def _is_given(draft: NodeDraft, index: int) -> bool:
    return draft.input(index) is not None and draft.inputs[index].shape != (0,)


def _axes(draft: NodeDraft) -> Sequence[int]:
    return draft.attributes.get("axes") or range(draft.rank)


def _ratios(draft: NodeDraft) -> list[Fraction] | None:
    """For each of its axes, the new size over the old one, if that is known."""
    sizes, scales = draft.constant(3), draft.constant(2)
    if not _is_given(draft, 3):
        return (
            None if scales is None or not np.isfinite(scales).all() else list(map(Fraction, scales.tolist()))
        )
    held = [known_shape(draft.inputs[0])[axis] for axis in _axes(draft)]
    if sizes is None or not all(isinstance(size, int) and size for size in held):
        return None
    return list(map(Fraction, sizes.tolist(), held))


@spelled_below(19, "Resize")
def _symmetric_without_a_fraction(draft: NodeDraft) -> Value | None:
    """The offset of half_pixel_symmetric makes up for a size that was rounded."""
    if draft.attributes.get(_COORDINATES) != "half_pixel_symmetric":
        return None
    if _is_given(draft, 3):
        is_whole = draft.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    else:
        ratios, shape = _ratios(draft), known_shape(draft.inputs[0])
        held = [shape[axis] if isinstance(shape[axis], int) else 1 for axis in _axes(draft)]
        is_whole = ratios is not None and all(
            size.denominator == 1 for size in map(operator.mul, ratios, held)
        )
    return draft.rebuilt(**{_COORDINATES: "half_pixel"}) if is_whole else None


@spelled_below(18, "Resize")
def _kept_aspect_ratio(draft: NodeDraft) -> Value | None:
    policy = draft.attributes.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return None
    if _is_given(draft, 3):
        ratios = _ratios(draft) or []
        require(ratios, "keeping the aspect ratio of sizes that are not fixed needs opset 18")
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        held = [fixed_size(draft.inputs[0], axis) for axis in _axes(draft)]
        sizes = [math.floor(ratio * size + Fraction(1, 2)) for size in held]
        if sizes == [ratio * size for size in held]:
            draft.inputs[3] = sizes
        else:
            # Coordinates follow the ratio and not the rounded sizes, as they do with scales.
            mode = draft.attributes.get(_COORDINATES, "half_pixel")
            is_same = mode in ("half_pixel", "asymmetric") and _gives(np.float32(ratio), held, sizes)
            require(is_same, "rounding the sizes that keep its aspect ratio needs opset 18")
            draft.inputs[2:] = [np.full(len(held), float(ratio), np.float32)]
    return draft.rebuilt(keep_aspect_ratio_policy=None)


def _gives(scales: Any, held: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether scales lead to these sizes, in whichever precision a runtime multiplies."""
    return all(
        (np.floor(scales * np.array(held, dtype)) == sizes).all() for dtype in (np.float32, np.float64)
    )


@spelled_below(18, "Resize")
def _needless_antialiasing(draft: NodeDraft) -> Value | None:
    if not draft.attributes.get("antialias"):
        return None
    mode, ratios = draft.attributes.get("mode", "nearest"), _ratios(draft)
    is_needless = mode == "nearest" or (mode == "linear" and ratios and min(ratios) >= 1)
    return draft.rebuilt(antialias=None) if is_needless else None


@spelled_below(18, "Resize")
def _resize_of_some_axes(draft: NodeDraft) -> Value | None:
    if not (axes := draft.attributes.get("axes")):
        return None
    rank = draft.rank
    if _is_given(draft, 1):
        whole = np.repeat([0, 1], rank).astype(known_dtype(draft.inputs[1]))
        draft.inputs[1] = on_every_axis(draft, draft.inputs[1], axes, whole, runs=2)
    if _is_given(draft, 2):
        draft.inputs[2] = on_every_axis(draft, draft.inputs[2], axes, np.ones(rank, np.float32))
    if _is_given(draft, 3):
        draft.inputs[3] = on_every_axis(draft, draft.inputs[3], axes, draft.shape_of(draft.inputs[0]))
    return draft.rebuilt(axes=None)


@step(UP, 13, "Resize")
def _resize_omits_empty_inputs(draft: NodeDraft) -> None:
    require(
        draft.attributes.get("coordinate_transformation_mode") != "tf_half_pixel_for_nn",
        "its mode was withdrawn",
    )
    for index in (1, 2):
        if draft.input(index) is not None and draft.inputs[index].shape == (0,):
            draft.inputs[index] = None


@step(DOWN, 13, "Resize")
def _resize_needs_empty_inputs(draft: NodeDraft) -> None:
    for index in (1, 2):
        if draft.input(index) is None:
            draft.put(index, np.zeros(0, np.float32))


@step(UP, 11, "Resize")
def _resize_asymmetric(draft: NodeDraft) -> None:
    draft.attributes["coordinate_transformation_mode"] = "asymmetric"
    if draft.attributes.get("mode", "nearest") == "nearest":
        # Resize-10 leaves the rounding open; onnxruntime rounds down when it enlarges and up when it shrinks.
        scales = draft.constant(1)
        enlarges = draft.node.op_type == "Upsample" or (scales is not None and (scales >= 1).all())
        require(
            enlarges or (scales is not None and (scales <= 1).all()), "its rounding depends on its scales"
        )
        draft.attributes["nearest_mode"] = "floor" if enlarges else "ceil"
    draft.inputs.insert(1, np.zeros(0, np.float32))


@step(DOWN, 11, "Resize")
def _resize_by_scales(draft: NodeDraft) -> None:
    attributes, ratios = draft.attributes, _ratios(draft) or []
    if _is_given(draft, 3):
        require(ratios, "its sizes need opset 11, unless they and the input's are fixed")
        scales, held = np.array(ratios, np.float32), known_shape(draft.inputs[0])
        require(_gives(scales, held, list(map(operator.mul, ratios, held))), "no scales give its sizes")
        draft.inputs[2:] = [scales]
    mode = attributes.get("mode", "nearest")
    coordinates = attributes.pop(_COORDINATES, "half_pixel")
    rounding = attributes.pop("nearest_mode", "round_prefer_floor")
    if (
        mode == "nearest"
        and coordinates in ("half_pixel", "pytorch_half_pixel")
        and rounding.startswith("round")
    ):
        is_same = bool(ratios) and all(ratio.denominator == 1 for ratio in ratios)  # each element is repeated
    else:
        is_floor = mode == "nearest" and rounding == "floor" and min(ratios, default=0) >= 1
        is_same = coordinates == "asymmetric" and (mode == "linear" or is_floor)
    require(is_same, "its mode or coordinate transformation needs opset 11")
    del draft.inputs[1], draft.inputs[2:]


@step(UP, 10, "Upsample")
def _resize(draft: NodeDraft) -> None:
    draft.op_type = "Resize"


@step(DOWN, 10, "Resize")
def _upsample(draft: NodeDraft) -> None:
    scales = draft.constant(1)
    require(scales is not None and (scales >= 1).all(), "scales that may be below 1 need opset 10")
    draft.op_type = "Upsample"
