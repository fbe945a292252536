"""What onnxruntime's optimiser writes for a U-Net. Images have their channels last."""

from __future__ import annotations

from collections.abc import Sequence

from modeleditor._formulas.families import Ops, Term, formula, require, require_shape

_FLOATS = "float float16"


@formula("BiasAdd", "X:T bias:T skip:T", "Y:T", T=_FLOATS)
def bias_add(op: Ops, x: Term, bias: Term, skip: Term) -> Term:
    """X + bias + skip, where the bias lies along the last axis."""
    require_shape(x, None, None, None)
    require_shape(bias, x.size(2))
    require_shape(skip, x.size(0), x.size(1), x.size(2))
    return (x.widened() + bias.widened() + skip.widened()).cast(x.dtype)


@formula("BiasSplitGelu", "X:T bias:T", "Y:T", T=_FLOATS)
def bias_split_gelu(op: Ops, x: Term, bias: Term) -> Term:
    """The first half of X + bias, times the Gelu of its second half."""
    require_shape(x, None, None, None)
    require_shape(bias, width := x.size(2))
    require(not isinstance(width, int) or width % 2 == 0, f"the last axis has the odd size {width}")
    left, right = op.Split(x.widened() + bias.widened(), [width // 2] * 2, axis=2, outputs=2)
    return (left * op.Gelu(right)).cast(x.dtype)


@formula("GroupNorm", "X:T gamma:M beta:M", "Y:T", T=_FLOATS, M=_FLOATS)
def group_norm(
    op: Ops, x: Term, gamma: Term, beta: Term, *,
    activation: int, groups: int, channels_last: int = 1, epsilon: float = 1e-5,
) -> Term:  # fmt: skip
    """Group normalisation, followed by SiLU if `activation` is 1."""
    require(activation in (0, 1), f"activation must be 0 or 1, not {activation}")
    require(groups > 0, f"groups must be positive, not {groups}")
    require_shape(x, None, None, None, None)
    channels = x.size(3 if channels_last else 1)
    require(
        not isinstance(channels, int) or channels % groups == 0,
        f"{groups} groups do not divide {channels} channels",
    )
    require_shape(gamma, channels)
    require_shape(beta, channels)
    y = x.transpose(0, 3, 1, 2) if channels_last else x
    y = op.GroupNormalization(
        y.widened(), gamma.widened(), beta.widened(), num_groups=groups, epsilon=epsilon
    )
    y = (y * op.Sigmoid(y) if activation else y).cast(x.dtype)
    return y.transpose(0, 2, 3, 1) if channels_last else y


@formula("SkipGroupNorm", "X:T gamma:M beta:M skip:T bias:T?", "Y:T S:T?", T=_FLOATS, M=_FLOATS)
def skip_group_norm(
    op: Ops, x: Term, gamma: Term, beta: Term, skip: Term, bias: Term | None, *,
    activation: int, groups: int, channels_last: int = 1, epsilon: float = 1e-5,
) -> tuple[Term, Term]:  # fmt: skip
    """GroupNorm of X + skip + bias, and that sum. The skip may have one value for each image and channel."""
    require(skip.rank in (2, 4), f"'skip' must have rank 2 or 4, not {skip.rank}")
    require_shape(bias, x.size(3 if channels_last else 1))
    if skip.rank == 2:
        skip = skip.unsqueeze(1, 2) if channels_last else skip.unsqueeze(2, 3)
    total = x.widened() + skip.widened()
    if bias is not None:
        total += (bias if channels_last else bias.unsqueeze(1, 2)).widened()
    y = group_norm(
        op,
        total,
        gamma,
        beta,
        activation=activation,
        groups=groups,
        channels_last=channels_last,
        epsilon=epsilon,
    )
    return y.cast(x.dtype), total.cast(x.dtype)


@formula("NhwcConv", "X:T W:T B:T?", "Y:T", T=f"{_FLOATS} double")
def nhwc_conv(
    op: Ops, x: Term, w: Term, bias: Term | None, *, auto_pad: str = "NOTSET", group: int = 1,
    dilations: Sequence[int] | None = None, kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None, strides: Sequence[int] | None = None,
) -> Term:  # fmt: skip
    """Conv, where the input, the weights and the result have their channels last."""
    require(w.rank > 2, f"'W' must have a rank of 3 or more, not {w.rank}")
    channels_first = (0, w.rank - 1, *range(1, w.rank - 1))
    y = op.Conv(
        x.transpose(*channels_first), w.transpose(*channels_first), bias, auto_pad=auto_pad, group=group,
        dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    return y.transpose(0, *range(2, w.rank), 1)
