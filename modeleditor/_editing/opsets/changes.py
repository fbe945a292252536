"""What each operator version changed beyond adding types, optional inputs or attributes with defaults."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.node_draft import NodeDraft, known_dtype, require
from modeleditor._errors import ModelError
from modeleditor._graph.specs import spec_of
from modeleditor._inference.call import FIRST_DECIDING_INPUT
from modeleditor._inference.constants import constant_attribute

Adjustment = Callable[[NodeDraft], None]
_Table = dict[tuple[str, int], list[Adjustment]]  # each list in running order
UP: _Table = {}  # by the version that the step arrives at
DOWN: _Table = {}  # by the version that the step leaves


def _step(table: _Table, version: int, *operators: str) -> Callable[[Adjustment], Adjustment]:
    def register(step: Adjustment) -> Adjustment:
        for name in operators:
            table.setdefault((name, version), []).append(step)
        return step

    return register


def _attributes_became_inputs(op_type: str, version: int, *moves: tuple[str, int, Any]) -> None:
    """Each move is an attribute, its position as an input, and its type there (None: that of input 0)."""

    @_step(UP, version, op_type)
    def up(draft: NodeDraft) -> None:
        for name, index, dtype in moves:
            if name in draft.attributes:
                with np.errstate(over="ignore"):
                    array = np.array(draft.attributes.pop(name), dtype or known_dtype(draft.inputs[0]))
                draft.put(index, array.reshape(1) if name == "k" else array)

    @_step(DOWN, version, op_type)
    def down(draft: NodeDraft) -> None:
        for name, index, dtype in moves:
            array = draft.take_constant(index, name)
            if array is not None and array.size:
                exact = dtype is not None or np.array_equal(array.astype(np.float32), array, equal_nan=True)
                require(exact, f"its {name!r} would lose precision as an attribute")
                scalar = dtype is None or name in ("k", "ratio", "axis")
                draft.attributes[name] = array.item() if scalar else tuple(array.ravel().tolist())
            elif array is not None:
                require(op_type.startswith("Reduce"), f"its {name!r} is empty")


_REDUCTIONS = {
    name: 13 if name == "ReduceSum" else 18 for name in FIRST_DECIDING_INPUT if name.startswith("Reduce")
}

_attributes_became_inputs("Upsample", 9, ("scales", 1, np.float32))
_attributes_became_inputs("TopK", 10, ("k", 1, np.int64))
_attributes_became_inputs("Slice", 10, ("starts", 1, np.int64), ("ends", 2, np.int64), ("axes", 3, np.int64))
_attributes_became_inputs("Clip", 11, ("min", 1, None), ("max", 2, None))
_attributes_became_inputs("Pad", 11, ("pads", 1, np.int64), ("value", 2, None))
_attributes_became_inputs("Dropout", 12, ("ratio", 1, np.float32))
_attributes_became_inputs("Squeeze", 13, ("axes", 1, np.int64))
_attributes_became_inputs("Unsqueeze", 13, ("axes", 1, np.int64))
_attributes_became_inputs("Split", 13, ("split", 1, np.int64))
_attributes_became_inputs("DFT", 20, ("axis", 2, np.int64))


def _drop_unneeded_noop(draft: NodeDraft) -> None:
    if draft.attributes.get("axes"):
        draft.attributes.pop("noop_with_empty_axes", None)


for _name, _version in _REDUCTIONS.items():
    _attributes_became_inputs(_name, _version, ("axes", 1, np.int64))
    _step(DOWN, _version, _name)(_drop_unneeded_noop)


@_step(DOWN, 10, "Slice")
def _slice_without_steps(draft: NodeDraft) -> None:
    steps = draft.take_constant(4, "steps")
    require(steps is None or (steps == 1).all(), "steps other than 1 need opset 10")


@_step(DOWN, 12, "Dropout")
def _dropout_for_inference(draft: NodeDraft) -> None:
    require(not draft.take_constant(2, "training_mode"), "training mode needs opset 12")
    draft.attributes.pop("seed", None)


@_step(UP, 20, "DFT")
def _dft_old_default(draft: NodeDraft) -> None:
    if draft.input(2) is None:
        draft.put(2, np.array(1, np.int64))


@_step(DOWN, 20, "DFT")
def _dft_new_default(draft: NodeDraft) -> None:
    draft.attributes.setdefault("axis", -2)


@_step(UP, 12, "Dropout")
@_step(DOWN, 12, "Dropout")
@_step(UP, 10, "Dropout")
@_step(DOWN, 10, "Dropout")
def _only_first_output(draft: NodeDraft) -> None:
    require(not draft.uses_output(1), "its further outputs mean something else there")


@_step(UP, 14, "BatchNormalization")
@_step(DOWN, 14, "BatchNormalization")
def _normalization_for_inference(draft: NodeDraft) -> None:
    # Before opset 14, having further outputs is what selects training, whether they are read or not.
    require(not any(v.name for v in draft.node.outputs[1:]), "its further outputs mean something else there")


@_step(DOWN, 11, "If")
def _branches_of_one_shape(draft: NodeDraft) -> None:
    branches = (draft.attributes[name].outputs for name in ("then_branch", "else_branch"))
    for first, second in zip(*(map(spec_of, outputs) for outputs in branches), strict=True):
        sizes = [
            [dim if isinstance(dim, int) else None for dim in spec.dims or ()] for spec in (first, second)
        ]
        require(sizes[0] == sizes[1], f"branches that give {first} and {second} need opset 11")


@_step(DOWN, 11, "Scan")
def _scan_axes_from_the_front(draft: NodeDraft) -> None:
    for name, values in (("scan_input_axes", draft.node.inputs), ("scan_output_axes", draft.node.outputs)):
        axes = list(draft.attributes.get(name, ()))
        for index in (index for index in range(-len(axes), 0) if axes[index] < 0):
            shape = getattr(values[index], "shape", None)
            require(shape is not None, f"its {name} need a rank, which is unknown")
            axes[index] += len(shape or ())
            draft.attributes[name] = tuple(axes)


@_step(DOWN, 11, "Slice")
def _slice_axes_from_the_front(draft: NodeDraft) -> None:
    axes = draft.constant(3)
    if axes is not None and (axes < 0).any():
        draft.inputs[3] = axes % draft.rank


@_step(DOWN, 11, "Gather")
def _indices_from_the_front(draft: NodeDraft) -> None:
    data, indices, axis = draft.inputs[0], draft.constant(1), draft.attributes.get("axis", 0)
    if indices is None or (indices >= 0).all():
        return
    position, behind = axis % draft.rank if axis < 0 else axis, np.asarray(indices < 0, np.int64)
    size = data.shape and data.shape[position]
    if not isinstance(size, int):
        size = draft.op("Gather", draft.op("Shape", data), position)
    draft.inputs[1] = size * behind + indices.astype(np.int64)


def _replace_negative_classes(draft: NodeDraft, replacement: Callable[[Value, Value], Value]) -> None:
    """From opset 11 they count from the back. Before it they select nothing."""
    indices, known = draft.inputs[0], draft.constant(0)
    if known_dtype(indices).kind == "u" or (known is not None and (known >= 0).all()):
        return
    if indices.dtype not in (np.int32, np.int64):
        indices = indices.astype(np.int64)
    depth = draft.op("Reshape", draft.inputs[1].astype(indices.dtype), np.zeros(0, np.int64))
    draft.inputs[0] = draft.op("Where", indices < 0, replacement(indices, depth), indices)


_step(UP, 11, "OneHot")(lambda draft: _replace_negative_classes(draft, lambda _, depth: depth))
_step(DOWN, 11, "OneHot")(lambda draft: _replace_negative_classes(draft, operator.add))


@_step(DOWN, 13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(draft: NodeDraft) -> None:
    require(draft.inputs[1].shape in ((), (1,)), "a scale for each position of an axis needs opset 13")
    draft.attributes.pop("axis", None)


@_step(DOWN, 22, "AveragePool", "MaxPool", "LpPool")
def _no_window_in_the_padding(draft: NodeDraft) -> None:
    get, sizes = draft.attributes.get, (draft.inputs[0].shape or ())[2:]
    if not get("ceil_mode") or get("auto_pad", "NOTSET") != "NOTSET":
        return
    ones, pads = [1] * len(sizes), get("pads", [0] * 2 * len(sizes))
    windows = zip(sizes, get("kernel_shape", ()), get("strides", ones), get("dilations", ones), strict=False)
    for axis, (size, kernel, stride, dilation) in enumerate(windows):
        if isinstance(size, int):
            slack = pads[axis] + size + pads[axis + len(sizes)] - (kernel - 1) * dilation - 1
            last_start = -(-slack // stride) * stride
            require(last_start < pads[axis] + size, "leaving out a window in the padding needs opset 22")


@_step(DOWN, 24, "Attention")
def _mask_for_every_key(draft: NodeDraft) -> None:
    mask, keys, past = (getattr(draft.input(index), "shape", None) or (0, 0) for index in (3, 1, 4))
    if all(isinstance(size, int) for size in (mask[-1], keys[-2], past[-2])):
        require(not 1 < mask[-1] < keys[-2] + past[-2], "a mask that is shorter than the keys needs opset 24")


@_step(DOWN, 29, "Gemm")
def _gemm_of_matrices(draft: NodeDraft) -> None:
    require(draft.rank == 2, "other ranks than 2 need opset 29")
    if draft.attributes.get("beta") == 0:
        del draft.inputs[2:]  # earlier versions may multiply it, and so let its NaNs through


@_step(UP, 9, "Scan")
@_step(DOWN, 9, "Scan")
def _scan_batches(draft: NodeDraft) -> None:
    raise ModelError("Scan has a batch axis before opset 9, and none from then on")


@_step(DOWN, 8, "Sum", "Mean", "Max", "Min")
def _no_broadcasting(draft: NodeDraft) -> None:
    shapes = {value.shape for value in draft.inputs}
    known = len(shapes) == 1 and None not in (shapes.pop() or ())
    require(known or len(draft.inputs) == 1, "broadcasting needs opset 8")


@_step(DOWN, 11, "Gemm")
def _gemm_with_bias(draft: NodeDraft) -> None:
    if draft.input(2) is None:
        draft.put(2, np.zeros(1, draft.inputs[0].dtype))


@_step(DOWN, 12, "Constant")
def _constant_as_tensor(draft: NodeDraft) -> None:
    tensor = constant_attribute(draft.node)
    if tensor is not None and not {"value", "sparse_value"} & draft.attributes.keys():
        draft.attributes = {"value": tensor.numpy()}


@_step(DOWN, 9, "Constant")
def _constant_of_floats_only(draft: NodeDraft) -> None:
    tensor = constant_attribute(draft.node)
    if tensor is not None and not tensor.dtype.is_floating_point():
        draft.op_type, draft.inputs, draft.attributes = "Identity", [tensor.numpy()], {}


@_step(UP, 11, "Scatter")
def _scatter_elements(draft: NodeDraft) -> None:
    draft.op_type = "ScatterElements"


@_step(UP, 10, "Upsample")
def _resize(draft: NodeDraft) -> None:
    draft.op_type = "Resize"


@_step(UP, 11, "Resize")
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


@_step(DOWN, 11, "Resize")
def _resize_by_scales(draft: NodeDraft) -> None:
    attributes, scales = draft.attributes, draft.constant(2)
    mode, rounding = attributes.get("mode", "nearest"), attributes.pop("nearest_mode", None)
    enlarges = scales is not None and (scales >= 1).all()
    require(
        attributes.pop("coordinate_transformation_mode", None) == "asymmetric"
        and (mode == "linear" or (mode == "nearest" and rounding == "floor" and enlarges))
        and draft.input(3) is None,
        "its sizes, mode or coordinate transformation need opset 11",
    )
    del draft.inputs[1]


@_step(UP, 13, "Resize")
def _resize_omits_empty_inputs(draft: NodeDraft) -> None:
    require(
        draft.attributes.get("coordinate_transformation_mode") != "tf_half_pixel_for_nn",
        "its mode was withdrawn",
    )
    for index in (1, 2):
        if draft.input(index) is not None and draft.inputs[index].shape == (0,):
            draft.inputs[index] = None


@_step(DOWN, 13, "Resize")
def _resize_needs_empty_inputs(draft: NodeDraft) -> None:
    for index in (1, 2):
        if draft.input(index) is None:
            draft.put(index, np.zeros(0, np.float32))


def _is_last_axis(draft: NodeDraft, axis: int) -> bool:
    shape = draft.inputs[0].shape
    return axis == -1 or (shape is not None and axis == len(shape) - 1)


@_step(UP, 13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax_over_flattened_axes(draft: NodeDraft) -> None:
    axis, source = draft.attributes.setdefault("axis", 1), draft.inputs[0]
    if not _is_last_axis(draft, axis):
        draft.inputs[0], draft.attributes["axis"] = draft.op("Flatten", source, axis=axis), 1
        draft.finish = lambda result: _reshaped_like(draft, result, source)


def _reshaped_like(draft: NodeDraft, flat: Value, source: Value) -> Value:
    shape = draft.op("Shape", source)
    if draft.builder.state.model.opset_imports[""] >= 14:
        return draft.op("Reshape", flat, shape, allowzero=1)
    first = 1 if draft.node.attributes.get_int("axis", 1) > 0 else 0  # an empty batch stays in front
    if source.shape is not None and all(isinstance(size, int) and size for size in source.shape[first:]):
        return draft.op("Reshape", flat, shape)
    # Reshape cannot be asked for a size of 0 yet, so emptiness moves to an extra axis and Expand restores it.
    stacked = draft.op("Reshape", flat, draft.op("Concat", [-1], draft.op("Max", shape, 1), axis=0))
    return draft.op("Expand", draft.op("ReduceSum", stacked, [0], keepdims=0), shape)


@_step(DOWN, 13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax_over_one_axis(draft: NodeDraft) -> None:
    axis = draft.attributes.setdefault("axis", -1)
    if not _is_last_axis(draft, axis):
        order = list(range(draft.rank))
        order[axis], order[-1] = order[-1], order[axis]
        draft.inputs[0], draft.attributes["axis"] = draft.op("Transpose", draft.inputs[0], perm=order), -1
        draft.finish = lambda result: draft.op("Transpose", result, perm=order)


@_step(DOWN, 14, "Reshape")
def _reshape_without_zeros(draft: NodeDraft) -> None:
    shape = draft.constant(1)
    if shape is not None and shape.all():
        draft.attributes.pop("allowzero", None)


@_step(UP, 16, "RoiAlign")
def _roi_align_unshifted(draft: NodeDraft) -> None:
    draft.attributes["coordinate_transformation_mode"] = "output_half_pixel"


@_step(DOWN, 16, "RoiAlign")
def _roi_align_shifted(draft: NodeDraft) -> None:
    mode = draft.attributes.pop("coordinate_transformation_mode", None)
    require(mode == "output_half_pixel", "half_pixel coordinates need opset 16")


@_step(UP, 18, "Split")
def _split_counts_outputs(draft: NodeDraft) -> None:
    if draft.input(1) is None:
        draft.attributes["num_outputs"] = len(draft.node.outputs)


@_step(DOWN, 18, "Split")
def _split_by_sizes(draft: NodeDraft) -> None:
    count = draft.attributes.pop("num_outputs", None)
    if count is not None:
        size = draft.inputs[0].shape[draft.attributes.get("axis", 0) % draft.rank]
        require(
            isinstance(size, int), "parts of unequal length need opset 18, and this axis has no fixed size"
        )
        part = -(-size // count)
        if size % count:
            draft.put(1, np.diff(np.minimum(np.arange(count + 1, dtype=np.int64) * part, size)))


@_step(UP, 20, "GridSample")
def _grid_sample_new_names(draft: NodeDraft) -> None:
    draft.attributes["mode"] = draft.attributes.get("mode", "bilinear").removeprefix("bi")


@_step(DOWN, 20, "GridSample")
def _grid_sample_old_names(draft: NodeDraft) -> None:
    require(draft.rank == 4, "other ranks than 4 need opset 20")
    mode = draft.attributes.get("mode", "linear")
    draft.attributes["mode"] = mode if mode == "nearest" else f"bi{mode}"


@_step(UP, 21, "GroupNormalization")
def _scale_per_channel(draft: NodeDraft) -> None:
    channels = draft.op("Shape", draft.inputs[0], start=1, end=2)
    shape = draft.op("Concat", [1], draft.op("Div", channels, draft.attributes["num_groups"]), axis=0)
    for index in (1, 2):
        repeated = draft.op("Expand", draft.op("Reshape", draft.inputs[index], [-1, 1]), shape)
        draft.inputs[index] = draft.op("Reshape", repeated, [-1])


@_step(UP, 24, "Cast", "CastLike")
@_step(DOWN, 24, "Cast", "CastLike")
def _infinity_to_fnuz(draft: NodeDraft) -> None:
    target = draft.node.outputs[0].dtype
    changed = target is not None and target.name.endswith("FNUZ") and draft.attributes.get("saturate", 1)
    require(not changed, "opset 24 changes what infinity saturates to in this type")


@_step(DOWN, 28, "Mod")
def _floored_float_remainder(draft: NodeDraft) -> None:
    dtype = draft.node.outputs[0].dtype
    require(
        draft.attributes.get("fmod") or (dtype is not None and dtype.is_integer()),
        "fmod=0 on floats needs opset 28",
    )


@_step(UP, 13, "MeanVarianceNormalization")
@_step(DOWN, 29, "MeanVarianceNormalization")
def _spell_out_default_axes(draft: NodeDraft) -> None:
    # ONNX's checker expands version 13 into a body that it cannot infer without them.
    draft.attributes.setdefault("axes", (0, 2, 3))


_OLD_HAMMING = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


@_step(UP, 29, "HammingWindow")
def _hamming_old_coefficients(draft: NodeDraft) -> None:
    draft.attributes.update(_OLD_HAMMING)


@_step(DOWN, 29, "HammingWindow")
def _hamming_fixed_coefficients(draft: NodeDraft) -> None:
    given = {name: draft.attributes.pop(name, None) for name in _OLD_HAMMING}
    require(given == _OLD_HAMMING, "before opset 29, alpha and beta are always 25/46 and 21/46")


@_step(UP, 2, "LabelEncoder")
@_step(DOWN, 2, "LabelEncoder")
def _label_encoder(draft: NodeDraft) -> None:
    raise ModelError("version 2 of LabelEncoder is a different operator")


def _new_choices(version: int, name: str, choices: tuple[str, ...], *operators: str) -> None:
    @_step(DOWN, version, *operators)
    def down(draft: NodeDraft) -> None:
        require(
            draft.attributes.get(name) not in choices,
            f"{name}={draft.attributes.get(name)!r} needs opset {version}",
        )


_new_choices(18, "reduction", ("max", "min"), "ScatterElements", "ScatterND")
_new_choices(29, "reduction", ("mean",), "ScatterElements", "ScatterND")
_new_choices(19, "mode", ("wrap",), "Pad")
_new_choices(19, "coordinate_transformation_mode", ("half_pixel_symmetric",), "Resize")


def count_axes_from_the_front(draft: NodeDraft) -> None:
    """Negative axes arrived with opset 11."""
    for name in {"axis", "axes"} & draft.attributes.keys():
        axes = np.array(draft.attributes[name], np.int64)
        if (axes < 0).any():
            added = {"Unsqueeze": axes.size, "OneHot": 1}.get(draft.op_type, 0)
            counted = np.where(axes < 0, axes + draft.rank + added, axes)
            draft.attributes[name] = tuple(counted.tolist()) if axes.ndim else counted.item()
