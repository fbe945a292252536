"""Classification losses."""

from __future__ import annotations

import numpy as np

from ..._operators.operands import require_rank, with_axis
from ..._operators.requirements import require_loss
from ..kernels.map import Operand, Ramp, cast, dense, elementwise, filled
from ..kernels.reduce import reduce
from ..kernels.reductions import mean, total
from ..kernels.rows import softmax
from ..kernels.typed import converted, typed
from ..shaders.elements import F32, F32_PAIR, FLOATS, I32, I64, DType
from ..tracing import Builder, Tensor, View, operator

_TYPES = FLOATS | {I32, I64}


def _loss(
    b: Builder,
    x: View,
    labels: View,
    weights: View | None,
    ignore_index: int | None,
    reduction: str,
    dtype: DType,
) -> Tensor:
    require_loss(x, labels, weights, reduction)
    operands, tables, statements = {"given": labels}, {"x": x.base}, ""
    if ignore_index is not None:
        operands["ignored"] = filled(b, np.array(ignore_index, I64), ())
        statements = (
            f"if (all({converted('given', labels.dtype, I64)} == ignored)) {{ return result_type(); }}"
        )
    statements += typed("let label = checked_index(index_T(given), u.classes);", labels.dtype)
    if weights is not None:
        tables["weights"] = dense(b, weights)
    statements += f"""
      let weight = {"1.0" if weights is None else "load_weights(label)"};
      let loss = -load_x(line + label * u.stride) * weight;"""
    formula, held = ("loss", dtype) if reduction == "none" else ("vec2(loss, weight)", F32_PAIR)
    losses = elementwise(
        b,
        formula,
        held,
        operands,
        {"classes": x.shape[1], "stride": x.strides[1]},
        statements=statements,
        tables=tables,
        ramps={"line": Ramp(with_axis(x.strides, 1), x.offset)},
        fault=f"a target is not one of the {x.shape[1]} classes",
    )
    if reduction == "none":
        return losses
    if reduction == "sum":
        return reduce(b, losses, range(losses.ndim), total(F32, "x.x"), dtype)
    # Either sum may overflow where their quotient does not.
    rules = {
        name: mean(F32)._replace(lift=f"sum_state(x.{part})", finish="scaled_sum(a)")
        for name, part in (("loss", "x"), ("weight", "y"))
    }
    sums = {name: reduce(b, losses, range(losses.ndim), rule, F32_PAIR) for name, rule in rules.items()}
    return elementwise(b, "scale_by(divide_exactly(loss.x, weight.x), i32(loss.y - weight.y))", dtype, sums)


@operator("NegativeLogLikelihoodLoss", types=_TYPES)
def negative_log_likelihood(
    b: Builder, x: View, labels: View, weights: View | None = None, *,
    ignore_index: int | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    return _loss(b, x, labels, weights, ignore_index, reduction, x.dtype)


@operator("SoftmaxCrossEntropyLoss", types=_TYPES)
def softmax_cross_entropy(
    b: Builder, x: View, labels: View, weights: View | None = None, *,
    ignore_index: int | None = None, reduction: str = "mean",
) -> tuple[Tensor, Operand]:  # fmt: skip
    require_rank(x, "scores", 2)
    logs = softmax(b, cast(b, x, F32).view(), 1, logarithm=True)
    return _loss(b, logs.view(), labels, weights, ignore_index, reduction, x.dtype), cast(b, logs, x.dtype)
