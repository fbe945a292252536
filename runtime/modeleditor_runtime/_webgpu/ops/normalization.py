"""Normalisation over batches, images, groups of channels and neighbouring channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._operators.operands import Ints, axis_index, axis_indices, require_one_of, require_rank, require_shape
from ..._operators.requirements import channels_per_group
from ..._operators.windows import sliding_windows
from ..kernels import reductions
from ..kernels.map import Operand, elementwise, on_axis, reshape
from ..kernels.reduce import reduce
from ..kernels.rows import normalize
from ..kernels.windows import reduce_windows
from ..shaders.elements import F32, F32_PAIR, FLOATS
from ..tracing import Builder, Node, Tensor, View, operator


def _per_channel(b: Builder, x: View, name: str, values: View) -> View:
    require_shape(values, name, [x.shape[1] if x.ndim > 1 else 1])
    return on_axis(b, values, 1, x.ndim)


def _moments(b: Builder, x: View, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """In float32: each element's distance from the mean, the mean, and the standard deviation."""
    average = reductions.mean(F32)
    rough = reduce(b, x, axes, average, F32, keepdims=True)
    # Halves, since a difference of two floats can overflow. A second mean removes the first one's error.
    halves = elementwise(b, "scale_by(x, -1) - scale_by(rough, -1)", F32, {"x": x, "rough": rough})
    rest = reduce(b, halves, axes, average, F32, keepdims=True)
    centred = elementwise(b, "x - rest", F32, {"x": halves, "rest": rest})
    spread = reductions.norm(2)._replace(finish="root_of_squares(vec2(a.x / f32(u.count), a.y + 1.0))")
    mean = elementwise(
        b, "select(rough, rough + 2.0 * rest, is_finite(rough))", F32, {"rough": rough, "rest": rest}
    )
    return centred, mean, reduce(b, centred, axes, spread, F32, keepdims=True)


@operator("BatchNormalization", since=7, types=FLOATS)
def batch_normalization(
    b: Builder, x: View, scale: View, bias: View, mean: View, variance: View, *, node: Node,
    epsilon: float = 1e-5, momentum: float = 0.9, spatial: int = 1, training_mode: int = 0,
) -> Tensor | tuple[Tensor, ...]:  # fmt: skip
    require_rank(x, "X", 1)
    given: dict[str, Operand] = {
        name: _per_channel(b, x, name, values) if spatial else reshape(b, values, x.shape[1:])
        for name, values in {"scale": scale, "B": bias, "mean": mean, "variance": variance}.items()
    }
    uniforms = {"epsilon": float(epsilon), "momentum": float(momentum), "share": 1 - float(momentum)}
    # Before opset 14, asking for the statistics is what selects training.
    if not (training_mode or (node.version < 14 and len(node.outputs) > 1)):
        formula = "(x - mean) * (scale / square_root(variance + u.epsilon)) + B"
        return elementwise(b, formula, x.dtype, {"x": x, **given}, uniforms, shape=x.shape)
    centred, batch_mean, deviation = _moments(b, x, (0, *range(2, x.ndim)) if spatial else (0,))
    y = elementwise(
        b,
        "x / (0.5 * root_of_squares(widened)) * scale + B",
        x.dtype,
        {"x": centred, "deviation": deviation, "scale": given["scale"], "B": given["B"]},
        uniforms,
        statements="let widened = merge_squares(square_state(deviation), square_state(sqrt(u.epsilon)));",
    )
    statistics: list[tuple[str, dict[str, Operand]]] = [
        ("old * u.momentum + x * u.share", {"old": given["mean"], "x": batch_mean}),
        ("old * u.momentum + x * (x * u.share)", {"old": given["variance"], "x": deviation}),
        ("x", {"x": batch_mean}),
        ("x * x", {"x": deviation}),
    ]
    wanted = statistics[: len(node.outputs) - 1]
    return y, *(
        elementwise(b, f, mean.dtype, operands, uniforms).reshape(mean.shape) for f, operands in wanted
    )


@operator("InstanceNormalization", since=6, types=FLOATS)
def instance_normalization(b: Builder, x: View, scale: View, bias: View, *, epsilon: float = 1e-5) -> Tensor:
    require_rank(x, "input", 2)
    return normalize(b, x, 2, _per_channel(b, x, "scale", scale), _per_channel(b, x, "B", bias), epsilon)[0]


@operator("GroupNormalization", types=FLOATS)
def group_normalization(
    b: Builder, x: View, scale: View, bias: View, *, node: Node, num_groups: int, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:  # fmt: skip
    members = channels_per_group(x, num_groups)
    groups = reshape(b, x, [x.shape[0], num_groups, members, math.prod(x.shape[2:])])
    # Opset 18 scales each group, and opset 21 each channel.
    shape = [num_groups, members if node.version >= 21 else 1, 1]
    require_shape(scale, "scale", [math.prod(shape)])
    require_shape(bias, "bias", [math.prod(shape)])
    standard = normalize(b, groups, 2, None, None, epsilon, dtype=F32)[0]
    operands: dict[str, Operand] = {
        "x": standard,
        "scale": reshape(b, scale, shape),
        "bias": reshape(b, bias, shape),
    }
    return elementwise(b, "x * scale + bias", x.dtype, operands).reshape(x.shape)


@operator("MeanVarianceNormalization", types=FLOATS)
def mean_variance_normalization(
    b: Builder, x: View, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    centred, _, deviation = _moments(b, x, axis_indices(axes or range(x.ndim), x.ndim))
    formula = "divide_exactly(x, 0.5 * (deviation + u.epsilon))"
    return elementwise(
        b, formula, x.dtype, {"x": centred, "deviation": deviation}, {"epsilon": float(epsilon)}
    )


@operator("LpNormalization", types=FLOATS)
def lp_normalization(b: Builder, x: View, *, axis: int = -1, p: int = 2) -> Tensor:
    require_one_of("p", p, 1, 2)
    # The norm stays a pair, since it may overflow where no quotient does.
    rule, quotient = {
        1: (
            reductions.mean(F32)._replace(lift="sum_state(abs(x))", finish="scaled_sum(a)"),
            "scale_by(divide_exactly(x, a.x), -i32(a.y))",
        ),
        2: (
            reductions.norm(2)._replace(finish="a"),
            "divide_exactly(scale_by(x, -i32(a.y)), square_root(a.x))",
        ),
    }[p]
    norms = reduce(b, x, [axis_index(axis, x.ndim)], rule, F32_PAIR, keepdims=True)
    return elementwise(b, f"select(0.0, {quotient}, nonzero_f32(a.x))", x.dtype, {"x": x, "a": norms})


@operator("LRN", types=FLOATS)
def local_response_normalization(
    b: Builder, x: View, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require_rank(x, "X", 2)
    if size < 1:
        raise ValueError(f"size must be positive, not {size}")
    image = reshape(b, x, [x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    before, after = (min(reach, x.shape[1]) for reach in ((size - 1) // 2, size // 2))
    windows = sliding_windows(
        image.shape[2:], kernel_shape=(before + after + 1, 1), pads=(before, 0, after, 0)
    )
    sums = reduce_windows(b, image, windows, reductions.norm(2)._replace(finish="a"), F32_PAIR)
    return elementwise(
        b,
        "damped(x, sums, u.bias, u.weight, u.beta)",
        x.dtype,
        {"x": x, "sums": sums.reshape(x.shape)},
        {"bias": float(bias), "weight": alpha / size, "beta": float(beta)},
    )
