"""The map family: one formula per element, over strided operands. Copies are maps too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..device.batches import ELEMENT_WORK
from ..shaders.elements import DType
from ..tracing import Builder, Tensor, View
from ..tracing.tensors import broadcast_shape, coalesce, row_major_strides
from .typed import converted

Operand = Tensor | View

_CODE_PER_STEP = 256
"""A formula's work is estimated from the length of its source."""


class Ramp(NamedTuple):
    """A u32 that needs no memory: `offset` plus each coordinate times its stride, aligned at the right."""

    strides: Sequence[int]
    offset: int = 0

    def across(self, rank: int) -> list[int]:
        return [*[0] * (rank - len(self.strides)), *self.strides]


def coordinate(axis: int, rank: int) -> Ramp:
    return Ramp([int(other == axis) for other in range(rank)])


def line_start(x: View, axis: int) -> Ramp:
    """Where in `x.base` the line along `axis` through each element starts."""
    return Ramp([0 if other == axis else stride for other, stride in enumerate(x.strides)], x.offset)


def elementwise(
    b: Builder,
    formula: str,
    dtype: DType,
    operands: Mapping[str, Operand],
    uniforms: Mapping[str, Any] | None = None,
    *,
    shape: Sequence[int] | None = None,
    **options: Any,
) -> Tensor:
    """A new tensor from a WGSL formula over the operands, which broadcast. See `map_into`."""
    if shape is None:
        shape = broadcast_shape(*(operand.shape for operand in operands.values()))
    result = b.result(dtype, shape)
    map_into(b, result, formula, operands, uniforms, **options)
    return result


def map_into(
    b: Builder,
    target: Operand,
    formula: str,
    operands: Mapping[str, Operand],
    uniforms: Mapping[str, Any] | None = None,
    *,
    statements: str = "",
    tables: Mapping[str, Tensor] | None = None,
    ramps: Mapping[str, Ramp] | None = None,
    fault: str | None = None,
    trips: int = 1,
) -> None:
    """Fill `target` with `formula`, a WGSL expression that `statements` precede.

    Both may use each operand and ramp by its name, `u.NAME` for a uniform, `index` for the element's
    row-major position in `target`, and `load_NAME(i)` for any element of one of the `tables`.
    `trips` is how often a loop among the statements goes round.
    """
    shape, size = target.shape, target.size
    views = {name: operand.view().broadcast_to(shape) for name, operand in operands.items()}
    views["result"] = target.view()
    if not size:
        return
    places = {name: Ramp(ramp.across(len(shape)), ramp.offset) for name, ramp in (ramps or {}).items()}
    places |= {name: Ramp(view.strides, view.offset) for name, view in views.items()}
    sizes, strides = coalesce(shape, [place.strides for place in places.values()])
    in_fours = sizes[-1] % 4 == 0 and target.element.words == 1
    contiguous = list(row_major_strides(sizes))

    uniforms = dict(uniforms or {})
    walks, vec4 = [], []
    for (name, (_, offset)), steps in zip(places.items(), strides, strict=True):
        walk = "linear" if steps == contiguous else "strided" if any(steps) else "fixed"
        uniforms[f"{name}_offset"] = offset
        if walk == "strided":
            uniforms[f"{name}_strides"] = steps
            uniforms["sizes"] = sizes
        aligned = steps[-1] == 1 and offset % 4 == 0 and all(step % 4 == 0 for step in steps[:-1])
        if name not in views:
            fetch = "ramp"
        elif in_fours and aligned and views[name].element.words == 1:
            fetch = "vec4"
            vec4.append(name)
        else:
            fetch = "each" if steps[-1] else "once"
        walks.append((name, walk, fetch))

    b.dispatch(
        "map",
        {**{name: views[name].base for name in operands}, **(tables or {})},
        {"result": views["result"].base},
        uniforms,
        threads=size // 4 if in_fours else size,
        work=ELEMENT_WORK * size * trips * (1 + (len(statements) + len(formula)) // _CODE_PER_STEP),
        vec4=vec4,
        fault=fault,
        width=4 if in_fours else 1,
        walks=tuple(walks),
        statements=statements,
        formula=formula,
    )


def copy_into(b: Builder, target: Operand, source: Operand) -> None:
    map_into(b, target, "x", {"x": source})


def copy(b: Builder, source: Operand) -> Tensor:
    """A new tensor that later dispatches may write to."""
    copy_into(b, result := b.empty(source.dtype, source.shape), source)
    return result


def cast(b: Builder, x: Operand, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Operand:
    if x.dtype == dtype:
        return x
    return elementwise(b, converted("x", x.dtype, dtype, saturate, round_mode), dtype, {"x": x})


def dense(b: Builder, source: Operand) -> Tensor:
    """The elements as a contiguous tensor, copied only if they must be."""
    return source if isinstance(source, Tensor) else source.as_tensor() or copy(b, source)


def reshape(b: Builder, source: Operand, shape: Sequence[int]) -> View:
    return source.view().try_reshape(shape) or dense(b, source).reshape(shape).view()


def filled(b: Builder, value: np.ndarray, shape: Sequence[int]) -> View:
    return b.constant(value.reshape(())).view().broadcast_to(shape)


def zeros(b: Builder, dtype: DType, shape: Sequence[int]) -> View:
    return filled(b, np.zeros((), dtype), shape)


def on_axis(b: Builder, vector: Operand, axis: int, rank: int) -> View:
    """A vector, shaped to broadcast along one axis."""
    return reshape(b, vector, [vector.size, *[1] * (rank - axis - 1)])


def move_axis(x: Operand, source: int, destination: int) -> View:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return x.view().transpose(order)


def single(x: Operand, name: str) -> View:
    """A tensor of one element, as a scalar."""
    if x.size != 1:
        raise ValueError(f"{name} must have one element, not {x.size}")
    return View(x.view().base, (), (), x.view().offset)
