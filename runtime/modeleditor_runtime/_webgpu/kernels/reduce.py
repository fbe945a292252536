"""The reduce family: a tree of passes, so that no thread's loop is long and every thread has work."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..._errors import OutOfMemory
from ..device.batches import ELEMENT_WORK
from ..shaders.elements import ELEMENTS, DType
from ..tracing import Builder, Tensor, View, ceil_div
from ..tracing.builder import MAX_ELEMENTS
from ..tracing.tensors import coalesce

_LONGEST_RUN = 512
"""Elements that one thread combines in sequence. It also bounds a sum's rounding error."""
_SHORTEST_RUN = 16
_ENOUGH_THREADS = {"software": 256, "hardware": 16384}
_TEAM = 64


class Reduction(NamedTuple):
    """WGSL expressions. `combine` must be associative and commutative."""

    state: DType
    """The type of a partial result: any type of 32 bits or more, F32_PAIR and U32_QUAD among them."""
    identity: str
    combine: str
    """Of two states, `a` and `b`."""
    lift: str = "x"
    """The state of one element `x`, whose row-major place among those reduced is `position`."""
    finish: str = "a"
    """The result, from the final state `a` and `u.count`."""

    def parameters(self) -> dict[str, Any]:
        """The fields, as variables of a template."""
        return {**self._asdict(), "state": ELEMENTS[self.state].wgsl}


def reduce(
    b: Builder,
    source: Tensor | View,
    axes: Collection[int],
    reduction: Reduction,
    dtype: DType,
    *,
    keepdims: bool = False,
    tables: Mapping[str, Tensor] | None = None,
    uniforms: Mapping[str, Any] | None = None,
) -> Tensor:
    """`lift` and `finish` may call `load_NAME(output)` on `tables` that have the result's shape."""
    x = source.view()
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape) if keepdims or axis in kept]
    result = b.empty(dtype, shape)
    outputs = result.size
    uniforms = {**(uniforms or {}), "count": math.prod(x.shape[axis] for axis in axes), "outputs": outputs}
    if outputs and uniforms["count"] > MAX_ELEMENTS:
        raise OutOfMemory(f"{b.node}: it would reduce more than {MAX_ELEMENTS:,} elements to one")
    reduced = sorted(axes)
    while outputs:
        kept_sizes, (kept_strides,) = coalesce([x.shape[a] for a in kept], [[x.strides[a] for a in kept]])
        sizes, (strides,) = coalesce([x.shape[a] for a in reduced], [[x.strides[a] for a in reduced]])
        length = math.prod(sizes)
        team = _TEAM if b.hardware and length >= _TEAM and strides[-1] == 1 else 1
        run = min(max(length * outputs // _ENOUGH_THREADS[b.tiles.family], _SHORTEST_RUN), _LONGEST_RUN)
        # A short reduction is not worth a second dispatch.
        pieces = 1 if length <= 256 else ceil_div(length, run * team)
        target = result if pieces == 1 else b.empty(reduction.state, [outputs, pieces])
        b.dispatch(
            "reduce",
            {"x": x.base, **(tables or {})},
            {"y": target},
            {
                **uniforms,
                "offset": x.offset,
                "kept_sizes": kept_sizes,
                "kept_strides": kept_strides,
                "sizes": sizes,
                "strides": strides,
                "length": length,
                "pieces": pieces,
                "piece_length": ceil_div(length, pieces),
            },
            threads=outputs * pieces,
            groups=outputs * pieces if team > 1 else None,
            work=ELEMENT_WORK * outputs * length,
            team=team,
            nested=team == 1 and pieces == 1 and length > 0 and len(sizes) > 1,
            **reduction._replace(finish=reduction.finish if pieces == 1 else "a").parameters(),
        )
        if pieces == 1:
            break
        x, kept, reduced, reduction = target.view(), [0], [1], reduction._replace(lift="x")
    return result
