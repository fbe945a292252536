"""Random draws. A node's stream starts at its seed when the session is made, and goes on from run to run."""

from __future__ import annotations

import numpy as np

from ..._operators.operands import Ints, require_rank, scalar
from ..kernels import reductions
from ..kernels.map import Operand, Ramp, elementwise, filled, single
from ..kernels.rows import softmax
from ..kernels.scan import scan
from ..kernels.sort import bisection
from ..kernels.typed import converted, output_type
from ..shaders.elements import BOOL, F32, F64, FLOATS, REALS, STORABLE, U32
from ..tracing import Builder, Host, Node, Tensor, View, operator


def _draw(b: Builder, node: Node, formula: str, shape: Ints, seed: float | None, **uniforms: float) -> Tensor:
    numbers = {name: float(value) for name, value in uniforms.items()}
    return elementwise(b, formula, output_type(node), {"key": b.random_key(seed)}, numbers, shape=shape)


def _needs_float64(node: Node) -> str | None:
    return None if output_type(node) in FLOATS else f"type {output_type(node)} is not supported"


@operator("RandomNormal", types=FLOATS)
def random_normal(
    b: Builder, *, node: Node, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:  # fmt: skip
    return _draw(b, node, "u.mean + u.scale * random_normal(key, index)", shape, seed, mean=mean, scale=scale)


@operator("RandomNormalLike", declines=_needs_float64)
def random_normal_like(
    b: Builder, x: View, *, node: Node, dtype: int = 0, mean: float = 0.0, scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:  # fmt: skip
    return random_normal(b, node=node, shape=x.shape, mean=mean, scale=scale, seed=seed)


@operator("RandomUniform", types=FLOATS)
def random_uniform(
    b: Builder, *, node: Node, shape: Ints, dtype: int = 1, high: float = 1.0, low: float = 0.0,
    seed: float | None = None,
) -> Tensor:  # fmt: skip
    return _draw(
        b, node, "u.low + u.span * random_uniform(key, index)", shape, seed, low=low, span=high - low
    )


@operator("RandomUniformLike", declines=_needs_float64)
def random_uniform_like(
    b: Builder, x: View, *, node: Node, dtype: int = 0, high: float = 1.0, low: float = 0.0,
    seed: float | None = None,
) -> Tensor:  # fmt: skip
    return random_uniform(b, node=node, shape=x.shape, high=high, low=low, seed=seed)


@operator("Bernoulli", types=REALS)
def bernoulli(b: Builder, chances: View, *, node: Node, dtype: int = 0, seed: float | None = None) -> Tensor:
    hit = f"u32(random_uniform(key, index) < {converted('x', chances.dtype, F32)})"
    result = output_type(node)
    return elementwise(b, converted(hit, BOOL, result), result, {"x": chances, "key": b.random_key(seed)})


@operator("Multinomial", types=REALS - {F64})
def multinomial(
    b: Builder, logits: View, *, node: Node, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    require_rank(logits, "input", 2, 2)
    rows, classes = logits.shape
    if not classes and rows * sample_size:
        raise ValueError("there are no classes to draw from")
    chances = softmax(b, elementwise(b, "x", F32, {"x": logits}).view(), 1)
    search = "let drawn = random_uniform(key, index) * load_totals(line + u.classes - 1u);"
    search += bisection("u.classes - 1u", "load_totals(line + middle) <= drawn")
    return elementwise(
        b,
        converted("low", U32, output_type(node)),
        output_type(node),
        {"key": b.random_key(seed)},
        {"classes": classes},
        shape=[rows, sample_size],
        statements=search,
        tables={"totals": scan(b, chances, 1, reductions.total(F32), F32)},
        ramps={"line": Ramp([classes, 0])},
    )


@operator("Dropout", since=7)
def inference_dropout(b: Builder, x: View, *, node: Node, ratio: float = 0.5) -> tuple[View, View]:
    return x, filled(b, np.ones((), BOOL if node.version >= 10 else x.dtype), x.shape)


def _cannot_train(node: Node) -> str | None:
    if len(node.inputs) < 3:
        return None
    if "seed" in node.attributes:
        return "a seeded training mask follows NumPy's generator, which only the CPU provider has"
    return _needs_float64(node)


@operator("Dropout", since=12, types=STORABLE, declines=_cannot_train)
def dropout(
    b: Builder, x: View, ratio: View | None = None, training: Host | None = None, *, seed: int | None = None
) -> tuple[Operand, Operand]:
    if training is None or not scalar(training, "training_mode"):
        return x, filled(b, np.ones((), BOOL), x.shape)
    ratio = filled(b, np.array(0.5, F32), ()) if ratio is None else single(ratio, "ratio")
    share = f"let share = {converted('ratio', ratio.dtype, F32)};"
    mask = elementwise(
        b,
        "u32(random_uniform(key, index) >= share)",
        BOOL,
        {"ratio": ratio, "key": b.random_key(seed)},
        shape=x.shape,
        statements=share + "if (!less_f32(share, 1.0) || share < 0.0) { fault(); }",
        fault="ratio must be at least 0 and below 1",
    )
    operands: dict[str, Operand] = {"x": x, "ratio": ratio, "mask": mask}
    return elementwise(
        b, "divide_exactly(x * f32(mask), 1.0 - share)", x.dtype, operands, statements=share
    ), mask
