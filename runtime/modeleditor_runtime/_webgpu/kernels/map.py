"""The map family: one formula per element, over strided operands. Copies are maps too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..builder import Builder
from ..elements import DType
from ..tensors import Tensor, View, broadcast_shape, coalesce, row_major_strides

Operand = Tensor | View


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
    result = b.empty(dtype, shape)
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
    fault: str | None = None,
) -> None:
    """Fill `target` with `formula`, a WGSL expression that `statements` precede.

    Both may use each operand by its name, `u.NAME` for a uniform, `index` for the element's row-major
    position in `target`, and `load_NAME(i)` for any element of one of the `tables`.
    """
    shape, size = target.shape, target.size
    views = {name: operand.view().broadcast_to(shape) for name, operand in operands.items()}
    views["result"] = target.view()
    if not size:
        return
    sizes, strides = coalesce(shape, [view.strides for view in views.values()])
    in_fours = sizes[-1] % 4 == 0 and target.element.words == 1
    contiguous = list(row_major_strides(sizes))

    uniforms = dict(uniforms or {})
    walks, vec4 = [], []
    for (name, view), steps in zip(views.items(), strides, strict=True):
        walk = "linear" if steps == contiguous else "strided" if any(steps) else "fixed"
        uniforms[f"{name}_offset"] = view.offset
        if walk == "strided":
            uniforms[f"{name}_strides"] = steps
            uniforms["sizes"] = sizes
        aligned = steps[-1] == 1 and view.offset % 4 == 0 and all(step % 4 == 0 for step in steps[:-1])
        if in_fours and aligned and view.element.words == 1:
            vec4.append(name)
        walks.append((name, walk, "vec4" if name in vec4 else "each" if steps[-1] else "once"))

    b.dispatch(
        "map",
        {**{name: views[name].base for name in operands}, **(tables or {})},
        {"result": views["result"].base},
        uniforms,
        threads=size // 4 if in_fours else size,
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
    return elementwise(b, "x", source.dtype, {"x": source})


def dense(b: Builder, source: Operand) -> Tensor:
    """The elements as a contiguous tensor, copied only if they must be."""
    return source if isinstance(source, Tensor) else source.as_tensor() or copy(b, source)


def reshape(b: Builder, source: Operand, shape: Sequence[int]) -> View:
    return source.view().try_reshape(shape) or dense(b, source).reshape(shape).view()
