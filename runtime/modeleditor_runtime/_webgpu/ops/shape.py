"""Operators that change a shape and leave the elements in order. They cost no dispatch."""

from __future__ import annotations

from ..._operators.movement import flattened, reshaped, squeezed, unsqueezed
from ..._operators.operands import Sizes, int_list, int_vector
from ..kernels import map as maps
from ..tracing import Builder, Host, View, operator


@operator("Identity")
def identity(b: Builder, x: View) -> View:
    return x


@operator("Reshape", since=5)
def reshape(b: Builder, x: View, shape: Host, *, allowzero: int = 0) -> View:
    return maps.reshape(b, x, reshaped(x.shape, int_vector(shape, "shape"), allowzero))


@operator("Flatten")
def flatten(b: Builder, x: View, *, axis: int = 1) -> View:
    return maps.reshape(b, x, flattened(x.shape, axis))


@operator("Squeeze")
def squeeze(b: Builder, x: View, axes_input: Host | None = None, *, axes: Sizes = ()) -> View:
    dropped = (axes or None) if axes_input is None else tuple(int_list(axes_input))
    return maps.reshape(b, x, squeezed(x.shape, dropped))


@operator("Unsqueeze")
def unsqueeze(b: Builder, x: View, axes_input: Host | None = None, *, axes: Sizes = ()) -> View:
    added = axes if axes_input is None else tuple(int_list(axes_input))
    return maps.reshape(b, x, unsqueezed(x.shape, added))
