"""Operators that rearrange elements, and those that make a tensor from a description."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from ..choices import PAST_DISPATCH_LIMIT
from ..networks import ACTIVATIONS, IMAGES, RESIZED, SCORES, TOKENS
from ..types import FLOAT32, INT32, INT64, STRING, code, is_float, is_integer, limits
from . import FINITE, TAME, Draft, generator, replaced


def tensor(case: Draft, low: int = 0, high: int = 6, **options: Any) -> np.ndarray:
    """Data of the operator's type `T`, in a shape drawn with these options."""
    dtype = case.type("T")
    return case.array(case.shape(low, high, **options), dtype)


def _large_matrix(case: Draft) -> np.ndarray | None:
    if not case.is_large(100):
        return None
    case.type_among((FLOAT32,))
    return case.array((case.pick(PAST_DISPATCH_LIMIT) // 2051 + 1, 2051), FLOAT32, ("normal",))


@generator("Identity")
def identity(case: Draft) -> None:
    case.emit(case.array(case.shape(), case.type("V" if case.version >= 14 else "T")))


@generator("Shape", "Size")
def shape_of(case: Draft) -> None:
    case.attribute("start", 1, -1, 2, -2, 0, -9, 9)
    case.attribute("end", 1, -1, 2, 3, 0, -9, 9)
    case.emit(tensor(case, budget=200))


@generator("Reshape")
def reshape(case: Draft) -> None:
    data = tensor(case)
    if data.ndim and data.size and case.one_in(4):  # a form that suits inputs of other sizes too
        kept = case.below(data.ndim)
        return case.emit(data, [0] * kept + [-1], rank=kept + 1)
    target = [1] * case.rank(0 if data.size == 1 else 1, 5)
    for size in data.shape if target else ():
        for factor in (2, size // 2) if size % 2 == 0 and case.flag() else (size,):
            target[case.below(len(target))] *= factor
    literal_zeros = case.attribute("allowzero", 1, 0)
    if not literal_zeros:
        if not data.size:
            target = list(data.shape)
        elif case.flag():
            target = [
                0 if data.shape[axis : axis + 1] == (size,) else size for axis, size in enumerate(target)
            ]
    if target and data.size and case.flag():
        target[case.below(len(target))] = -1
    case.emit(data, target, rank=len(target))


@generator("Flatten")
def flatten(case: Draft) -> None:
    data = tensor(case, 1)
    case.attribute("axis", *range(data.ndim + 1), *(range(-data.ndim, 0) if case.version >= 11 else ()))
    case.emit(data)


@generator("Squeeze")
def squeeze(case: Draft) -> None:
    dtype, shape = case.type(), list(case.shape(1))
    axes = case.axes(len(shape), negative=case.version >= 11)
    axes = axes if case.version >= 11 else sorted(axes)  # as ONNX's inference of version 1 assumes
    for axis in axes:
        shape[axis] = 1
    omitted = case.one_in(4)
    rank = len(shape) - (shape.count(1) if omitted else len(axes))
    case.emit(case.array(shape, dtype), axes=None if omitted else axes, rank=rank)


@generator("Unsqueeze")
def unsqueeze(case: Draft) -> None:
    data, count = tensor(case, 0, 5), case.between(1, 3)
    rank = data.ndim + count
    case.emit(data, axes=case.axes(rank, negative=case.version >= 11, at_least=rank)[:count], rank=rank)


@generator("Transpose")
def transpose(case: Draft) -> None:
    if (data := _large_matrix(case)) is not None:
        return case.emit(data)
    data = tensor(case, real=ACTIVATIONS)
    order = case.permutation(data.ndim) if data.ndim and not case.one_in(6) else None
    case.emit(data, perm=order, rank=data.ndim)


@generator("Concat")
def concat(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(1, budget=400, real=ACTIVATIONS)
    axis = case.axis(len(shape), negative=case.version >= 11)
    if case.is_real:  # a step appended to a cache, or the channels of several branches
        others = case.pick(((1,), (shape[axis],), (-(-shape[axis] // 2),) * 2))
        shapes = [shape, *(replaced(shape, axis, size) for size in others)]
        return case.emit(*(case.array(part, dtype) for part in shapes), axis=axis)
    count = case.pick((2, 2, 2, 1, 3, 3, 4, 7, 8, 9, 17))
    sizes = [0 if case.one_in(10) else case.size(9) for _ in range(min(count - 1, 3))]
    shapes = [shape, *(replaced(shape, axis, sizes[index % 3]) for index in range(count - 1))]
    parts = [case.array(part, dtype) for part in shapes[:4]]
    with case.details():
        parts += [case.array(part, dtype) for part in shapes[4:]]
    case.emit(*parts, axis=axis)


@generator("Split")
def split(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(1, budget=200, real=ACTIVATIONS)
    axis = case.axis(len(shape), negative=case.version >= 11)
    count = case.pick((2, 2, 2, 1, 3, 3, 4, 9))
    sizes = None
    if case.is_real:
        length, count = shape[axis], min(count, shape[axis])
        sizes = [len(part) for part in np.array_split(range(length), count)]
    elif case.flag():
        sizes = [case.pick((1, 2, 3, 4, 5, 0)) for _ in range(count)]
        length = sum(sizes)
    elif case.has("num_outputs"):
        part = case.between(1, 5)
        length = part * count - case.below(min(part, count))  # the last part may be shorter
        case.attributes["num_outputs"] = count
    else:
        length = count * case.pick((1, 2, 3, 4, 5, 0))
    data = case.array(replaced(shape, axis, length), dtype)
    case.emit(data, split=sizes, axis=axis or None, outputs=count, rank=len(shape))


@generator("Slice")
def slice_(case: Draft) -> None:
    data = _large_matrix(case)
    data = tensor(case, 1, real=ACTIVATIONS) if data is None else data
    explicit = case.flag()
    axes = case.axes(data.ndim, negative=case.version >= 11) if explicit else list(range(data.ndim))
    steps = [case.pick((1, 2, -1, 3, -2, -3, 100)) for _ in axes] if case.optional("steps") else None
    index_type = case.type("Tind") if case.version >= 10 else INT64
    far = int(limits(index_type)[1])
    starts, ends = [], []
    for position, axis in enumerate(axes):
        size = data.shape[axis]
        first = case.pick((0, 0, 1, size // 2, -size, -2, -1, -size - 3, -far - 1))
        last = case.pick((size, size, -1, size - 1, (size + 1) // 2, 2, size + 3, far, far, 0))
        if steps and steps[position] < 0:
            # A start before the first element clamps to it by the text, and to nothing by NumPy's rule.
            first, last = max(last, -size), first
        starts.append(first)
        ends.append(last)
    operands: dict[str, Any] = {
        "starts": starts,
        "ends": ends,
        "axes": axes if explicit else None,
        "steps": steps,
    }
    if index_type == INT32:
        operands = {name: values and np.array(values, INT32) for name, values in operands.items()}
    case.emit(data, rank=data.ndim, **operands)


@generator("Expand")
def expand(case: Draft) -> None:
    if case.is_large(100):
        rows = case.pick(PAST_DISPATCH_LIMIT) // 2051 + 1
        return case.emit(
            case.array((2051,), case.type(only=lambda dtype: dtype != STRING)), [rows, 1], rank=2
        )
    dtype, (shape, target) = case.type(), case.broadcast_shapes(2, real=ACTIVATIONS)
    case.emit(case.array(shape, dtype), list(target), rank=max(len(shape), len(target)))


@generator("Tile")
def tile(case: Draft) -> None:
    data = tensor(case, 1, 5, budget=100, real=TOKENS[:4])
    counts = (1, 2) if case.is_real else (1, 1, 2, 2, 3, 3, 1, 2, 4, 0)
    case.emit(data, [case.pick(counts) for _ in data.shape], rank=data.ndim)


@generator("Pad")
def pad(case: Draft) -> None:
    modes = ("reflect", "edge", "constant", *(("wrap",) if case.version >= 19 else ()))
    mode = case.attribute("mode", *modes)
    data = tensor(case, 1, 5, empty=mode == "constant", budget=200, real=IMAGES)
    axes = case.axes(data.ndim) if case.optional("axes") else None
    before, after = [], []
    for axis in axes or range(data.ndim):
        size = data.shape[axis]
        amounts = (0,) if case.is_real and axis % data.ndim < 2 else (0, 0, 1, 1, 2, 3, -1, -2)
        pair = [case.pick(amounts) for _ in range(2)]
        if mode == "reflect":
            pair = [min(amount, size - 1) for amount in pair]
        # Whether cropping comes before or after copying is not defined, so only "edge" mixes the two.
        crops = min(pair) < 0
        left = size + sum(min(amount, 0) for amount in pair)
        if crops and (left < (mode != "constant") or mode in ("reflect", "wrap")):
            pair = [-1, 0] if size > 1 else [0, 0]
        if min(pair) < 0:
            case.features.add("negative-pads")
        before.append(pair[0])
        after.append(pair[1])
    named: dict[str, Any] = {"pads": before + after}
    if mode == "constant" and case.flag():
        named |= (
            {"value": 1.5} if case.has("value") else {"constant_value": case.array((), data.dtype, FINITE)}
        )
    if axes is not None:
        # ONNX's shape inference cannot read constant axes of 32 bits.
        named["axes"] = case.fed(np.array(axes, INT32)) if case.one_in(6) else axes
    case.emit(data, rank=data.ndim, outputs=1, **named)


@generator("CenterCropPad")
def center_crop_pad(case: Draft) -> None:
    dtype = case.type(only=lambda dtype: dtype != STRING)
    data = case.array(case.shape(1, 4, empty=False, budget=300), dtype)
    axes = case.axes(data.ndim) if case.flag() else None
    target = [case.between(1, 7) for _ in axes or data.shape]
    case.emit(data, np.array(target, case.type("Tind")), axes=axes, rank=data.ndim)


@generator("DepthToSpace", "SpaceToDepth")
def blocks(case: Draft) -> None:
    dtype, block = case.type(), case.pick((2, 2, 3, 1, 4))
    batch, channels, height, width = case.shape(4, 4, budget=120, real=RESIZED[:5])
    case.attribute("mode", "CRD", "CRD", "DCR")
    if case.op_type == "DepthToSpace":
        channels *= block * block
    else:
        height, width = height * block, width * block
    case.emit(case.array((batch, channels, height, width), dtype), blocksize=block)


@generator("Trilu")
def triangle(case: Draft) -> None:
    data = tensor(case, 2, 5, real=SCORES)
    case.attribute("upper", 0, 0, 1)
    case.emit(
        data, np.asarray(case.pick((0, 1, -1, 2, -2, 7, -7, 2**32 + 1, -(2**32)))) if case.flag() else None
    )


@generator("ReverseSequence")
def reverse_sequence(case: Draft) -> None:
    data, time_axis = tensor(case, 2, 5, empty=False), case.below(2)
    lengths = case.integers((data.shape[1 - time_axis],), 1, data.shape[time_axis])
    case.emit(data, lengths, time_axis=time_axis or None, batch_axis=0 if time_axis else None)


def _sparse_tensor(case: Draft) -> onnx.SparseTensorProto:
    dtype, shape = case.type_among((FLOAT32, INT32, INT64)), case.shape(1, 3, empty=False, budget=100)
    indices = np.unique(case.integers((case.size(9),), 0, math.prod(shape) - 1))
    values = onnx.numpy_helper.from_array(case.array(indices.shape, dtype))
    if case.flag():
        indices = np.stack(np.unravel_index(indices, shape), -1)
    return onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(indices), shape)


@generator("Constant")
def constant(case: Draft) -> None:
    form = case.pick(
        (
            "value",
            "value",
            "value_float",
            "value_floats",
            "value_int",
            "value_ints",
            "value_strings",
            "sparse_value",
        )
    )
    if form == "sparse_value" and case.has(form):
        return case.emit(sparse_value=_sparse_tensor(case))
    if form == "value" or not case.has(form):
        dtype = case.type(only=is_float if case.version < 9 else None)
        return case.emit(value=case.array(case.shape(), dtype))
    dtype = case.type_among(({"float": FLOAT32, "int": INT64, "string": STRING}[form[6:].rstrip("s")],))
    case.emit(**{form: case.array((case.size(),) if form.endswith("s") else (), dtype).tolist()})


@generator("ConstantOfShape")
def constant_of_shape(case: Draft) -> None:
    value = case.array((1,), case.type_among((FLOAT32,)) if case.one_in(6) else case.type("T2"))
    shape = case.shape()
    case.emit(
        list(shape), value=None if value.dtype == FLOAT32 and case.one_in(4) else value, rank=len(shape)
    )


@generator("EyeLike")
def eye_like(case: Draft) -> None:
    dtype = case.type("T1")
    case.attribute("k", 1, -1, 2, -3, 0, 300)
    result_type = code(case.type("T2")) if case.flag() else None
    case.emit(case.array(case.shape(2, 2), dtype, TAME), dtype=result_type)


@generator("Range")
def range_(case: Draft) -> None:
    dtype = case.type()
    if is_float(dtype) and case.one_in(6):  # tenths, whose rounding decides whether the limit is reached
        first, tenths = case.between(-9, 9), case.pick((1, 3, -1, 5))
        bounds = (first, first + tenths * case.between(1, 12), tenths)
        return case.emit(*(np.asarray(bound / 10, dtype) for bound in bounds), rank=1)
    step = case.pick((1, 2, -1, 3, -3, *((0.5, -0.25) if is_float(dtype) else ())))
    far = [start for start in (2**24 - 3, 2**31 - 2000, 2**32 - 3, 2**53 - 3) if start < limits(dtype)[1]]
    start = case.pick((0, 1, -4, 7, *(far if is_integer(dtype) else ())))
    count = case.size(257 if dtype.itemsize > 2 else 17) * case.pick((1, 1, 1, 1, 1, 1, 0, -1))
    short = math.copysign(0.125, step) if is_float(dtype) else (1 if step > 0 else -1)
    limit = start + step * count - (short if case.flag() else 0)
    case.emit(*(np.asarray(value, dtype) for value in (start, limit, step)), rank=1)
