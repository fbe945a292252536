"""Float products that onnxruntime's sessions merge with their neighbours, and skl2onnx's distances."""

from __future__ import annotations

from collections.abc import Sequence

from modeleditor._formulas.families import ALL_FLOATS, Ops, Term, cover, formula, require, require_shape

_FLOATS = "float16 float double"
# The parameters of each activation, in the order of FusedConv's list.
_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _parameters_of(activation: str) -> tuple[str, ...]:
    cover(activation in _PARAMETERS, f"the activation {activation!r} is not supported")
    return _PARAMETERS[activation]


def _activated(op: Ops, x: Term, activation: str, given: dict[str, float | None]) -> Term:
    parameters = {name: given.get(name) for name in _parameters_of(activation)}
    if activation == "Clip":
        return op.Clip(x, *parameters.values())
    if activation in ("ScaledTanh", "ParametricSoftplus"):  # ONNX has dropped these two.
        require(None not in parameters.values(), f"{activation} needs an alpha and a beta")
        curve = op.Tanh if activation == "ScaledTanh" else op.Softplus
        return curve(x * parameters["beta"]) * parameters["alpha"]
    return getattr(op, activation)(x, **parameters)


@formula("FusedConv", "X:T W:T B:T? Z:T?", "Y:T", T=_FLOATS)
def conv(
    op: Ops, x: Term, w: Term, bias: Term | None, z: Term | None, *,
    activation: str | None = None, activation_params: Sequence[float] | None = None,
    auto_pad: str = "NOTSET", dilations: Sequence[int] | None = None, group: int = 1,
    kernel_shape: Sequence[int] | None = None, pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Term:  # fmt: skip
    """An activation of Conv(X, W, B) + Z."""
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = op.Conv(x, w, bias, auto_pad=auto_pad, group=group, **window)
    y = y + z if z else y
    if not activation:
        return y
    names, values = _parameters_of(activation), activation_params or ()
    require(len(values) >= len(names), f"{activation} needs {len(names)} activation_params")
    return _activated(op, y, activation, dict(zip(names, values, strict=False)))


@formula("FusedGemm", "A:T B:T C:T?", "Y:T", T=f"{_FLOATS} uint32 uint64 int32 int64")
def gemm(
    op: Ops, a: Term, b: Term, c: Term | None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0, activation: str | None = None,
    activation_alpha: float | None = None, activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Term:  # fmt: skip
    """An activation of Gemm(A, B, C)."""
    y = op.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(op, y, activation, given) if activation else y


def _factor(x: Term, transposed: int, batch_inside: int) -> Term:
    if not (transposed or batch_inside) or x.rank < 2:
        return x
    *batch, rows, columns = (*range(1, x.rank - 1), 0, x.rank - 1) if batch_inside else range(x.rank)
    return x.transpose(*batch, columns, rows) if transposed else x.transpose(*batch, rows, columns)


@formula("FusedMatMul", "A:T B:T", "Y:T", T=ALL_FLOATS)
def matmul(
    op: Ops, a: Term, b: Term, *,
    alpha: float = 1.0, transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0,
) -> Term:  # fmt: skip
    """alpha * MatMul(A, B). transBatch moves a factor's first axis behind its batch, before any trans."""
    left, right = _factor(a, transA, transBatchA), _factor(b, transB, transBatchB)
    return left @ right if alpha == 1 else (left.widened() @ right.widened() * alpha).cast(a.dtype)


@formula("CDist", "A:T B:T", "C:T", T="float double")
def distances(op: Ops, a: Term, b: Term, *, metric: str = "sqeuclidean") -> Term:
    """The Euclidean distance, or its square, from each row of A to each row of B."""
    cover(metric in ("euclidean", "sqeuclidean"), f"the metric {metric!r} is not supported")
    require_shape(a, None, None)
    require_shape(b, None, a.size(1))
    # The differences themselves would take rows * rows * columns of memory.
    norms = op.ReduceSumSquare(a, [1]) + op.ReduceSumSquare(b, [1], keepdims=0)
    squares = op.Relu(op.Gemm(a, b, norms, alpha=-2.0, transB=1))
    return op.Sqrt(squares) if metric == "euclidean" else squares
