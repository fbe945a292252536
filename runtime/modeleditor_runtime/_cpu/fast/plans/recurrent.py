"""RNN, GRU and LSTM with their usual activations, over sequences of one length."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._operators.operands import Array, ceil_div
from ...._operators.recurrent import recurrent_layer
from ..layout import Layout
from ..native.pixels import recurrence
from ..native.pixels.frame import MOST_SUMS
from ..pixels import POINTWISE, Pixels
from ..site import MULTIPLY_ADDS_PER_UNIT, Plan, Site, planner, replayable
from ..tiling import Tiling

_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_STEP_WORK = 1 << 13  # what NumPy spends on a step of any size


@planner("RNN", since=7)
@planner("GRU", since=7)
@planner("LSTM", since=7)
def plan_recurrence(
    site: Site, x: Layout, w: Layout, r: Layout, bias: Layout | None = None, lengths: Layout | None = None,
    first: Layout | None = None, first_memory: Layout | None = None, *, activations: tuple[str, ...] = (),
    direction: str = "forward", hidden_size: int | None = None, input_forget: int = 0, layout: int = 0,
    linear_before_reset: int = 0,
) -> Plan | None:  # fmt: skip
    op_type, initial = site.node.op_type, [first, first_memory]
    steps, batch, hidden, directions, *_ = recurrent_layer(
        op_type, x, w, r, bias, lengths, initial,
        activations=activations, direction=direction, hidden_size=hidden_size, layout=layout,
    )  # fmt: skip
    ways, gates, work = (
        len(directions),
        recurrence.GATES[op_type],
        steps * batch * r.size // MULTIPLY_ADDS_PER_UNIT,
    )
    is_usual = all([name for name, _ in functions] == _USUAL[op_type] for _, functions in directions)
    if lengths or layout or input_forget or not is_usual or not site.is_worthwhile(work + steps * _STEP_WORK):
        return None
    for state in filter(None, initial):
        state.dense()
    projected = Layout.row_major((steps, batch, ways * gates * hidden))
    wide, tiling = Tiling.of(site, projected.shape[2]), Tiling.of(site, hidden)
    project = Pixels(site, projected, x.dense_rows(), POINTWISE, has_bias=bool(bias)).filtered(wide)
    height = min(tiling.height, ceil_div(batch, ceil_div(site.threads, ways)))
    if height * gates * (hidden + tiling.width) > 8 * MOST_SUMS:
        return None
    sizes = recurrence.Recurrence(steps, batch, hidden, ways, direction == "reverse", *map(bool, initial))
    parameters = [*sizes, *tiling._replace(height=height).strips(site, batch, hidden)]
    resets_last = op_type == "GRU" and bool(linear_before_reset)
    kernel = site.kernel(recurrence.recur, op_type, op_type == "GRU" and not resets_last)
    recur = site.job(kernel, ways * ceil_div(batch, height), parameters, work)
    last = Layout.row_major((ways, batch, hidden))
    allocators = list(map(site.allocator, (Layout.row_major((steps, *last.shape)), last, last, projected)))
    keep = site.keeper("panels", w, r, bias)

    def pack(w: Array, r: Array, bias: Array | None) -> tuple[Array, ...]:
        given, carried = (
            (np.zeros((ways, 2 * gates * hidden), w.dtype) if bias is None else bias)
            .reshape(ways, 2, gates, hidden)
            .swapaxes(0, 1)
        )
        both = given + carried
        if resets_last:
            both[:, -1] = given[:, -1]
        panels = tiling.pack(r.reshape(ways * gates, hidden, 1, hidden))
        return (
            wide.pack(w.reshape(1, -1, 1, w.shape[2])),
            np.ascontiguousarray(both),
            panels,
            carried[:, -1].copy(),
        )

    @replayable
    def run(
        x: Array, w: Array, r: Array, bias: Any = None, _: None = None, first: Any = None, memory: Any = None
    ) -> Any:
        input_panels, biases, panels, last_bias = keep(lambda: pack(w, r, bias))
        *results, sums = (allocate() for allocate in allocators)
        project(sums, x, input_panels, biases)
        recur(*results, sums, panels, last_bias, first, memory)
        return tuple(results[: 2 + (op_type == "LSTM")])

    return run
