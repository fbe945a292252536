"""The products that onnxruntime's sessions fuse, from its schemas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .activations import softplus
from .convolution import convolution
from .linear import gemm
from .microsoft import MICROSOFT
from .registry import Array, NotDefined, define, evaluate, is_defined


def activated(x: Array, name: str, **parameters: float) -> Array:
    if name == "Clip":
        return np.minimum(np.maximum(x, parameters["alpha"]), parameters["beta"])
    if name in ("ScaledTanh", "ParametricSoftplus"):
        return parameters["alpha"] * (np.tanh if name == "ScaledTanh" else softplus)(parameters["beta"] * x)
    if not is_defined(name):
        raise NotDefined(f"the activation {name}")
    return evaluate(name, 22, parameters, [x], 1)[0]


@define(MICROSOFT + "FusedConv")
def fused_convolution(
    x: Array, w: Array, bias: Any = None, z: Any = None, *,
    activation: str = "Identity", activation_params: Sequence[float] = (), **window: Any,
) -> Array:  # fmt: skip
    y = convolution(x, w, bias, **window) + (0 if z is None else z)
    return activated(y, activation, **dict(zip(("alpha", "beta"), activation_params, strict=False)))


@define(MICROSOFT + "FusedGemm")
def fused_gemm(
    a: Array, b: Array, c: Any = None, *, activation: str = "Identity", **attributes: Any
) -> Array:
    own = {name.partition("_")[2]: attributes.pop(name) for name in list(attributes) if "_" in name}
    return activated(gemm(a, b, c, **attributes), activation, **own)


@define(MICROSOFT + "FusedMatMul")
def fused_product(
    a: Array, b: Array, *,
    alpha: float = 1.0, transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0,
) -> Array:  # fmt: skip
    a, b = np.moveaxis(a, 0, -2) if transBatchA else a, np.moveaxis(b, 0, -2) if transBatchB else b
    a, b = (x.swapaxes(-1, -2) if flag and x.ndim > 1 else x for x, flag in ((a, transA), (b, transB)))
    return alpha * (a @ b)
