"""Small float32 models that a plain conversion to float16 ruins, each between two dense layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import modeleditor as me

ROWS, WIDTH = 16, 128


class Hazard(NamedTuple):
    cause: str
    node: str
    """The one that `check` should name."""
    core: Callable[[Any, me.Value], me.Value]
    """From the operators and about standard normal values, to others of about that size."""

    def build(self, dtype: Any = np.float32) -> me.Model:
        """With another `dtype`, as a plain converter leaves it: float32 only at the inputs and outputs."""
        model, random = me.Model(opset=21), np.random.default_rng(0)

        def dense(x: me.Value, name: str) -> me.Value:
            weights = random.standard_normal((WIDTH, WIDTH)) / np.sqrt(WIDTH)
            return model.op.MatMul(x, model.initializer(weights.astype(dtype), f"{name}.weight"), name=name)

        x = model.input("x", np.float32, ["rows", WIDTH])
        y = dense(self.core(model.op, dense(x if dtype == np.float32 else x.astype(dtype), "first")), "last")
        model.output(y if dtype == np.float32 else y.astype(np.float32), "y")
        return model


def feeds(seed: int = 0, scale: float = 1.0) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(seed).standard_normal((ROWS, WIDTH), np.float32) * np.float32(scale)}


def _root_mean_square(op: Any, x: me.Value) -> me.Value:
    return x / op.Sqrt(op.ReduceMean(op.Mul(x, x, name="square"), [-1]))


def _attention(op: Any, x: me.Value) -> me.Value:
    scores = op.MatMul(x * 40, op.Transpose(x * 40), name="scores") / 200 / 200
    return op.Softmax(scores, axis=-1) @ x


def _spelt_softmax(op: Any, x: me.Value) -> me.Value:
    powers = op.Exp(x * 0.5 + 12, name="power")
    return powers / op.ReduceSum(powers, [-1]) * 100


def _total(op: Any, x: me.Value) -> me.Value:
    sizes = op.Abs(x) * 1000
    return sizes / op.ReduceSum(sizes, [-1], name="total") * 100


def _log_of_softmax(op: Any, x: me.Value) -> me.Value:
    return op.Log(op.Softmax(x * 5, axis=-1, name="chances")) / 10


def _likelihood(op: Any, x: me.Value) -> me.Value:
    chances = op.Reshape(op.Sigmoid(x) * 0.5, [0, -1, 16])
    return x + op.ReduceMean(op.Log(op.ReduceProd(chances, [2], keepdims=0, name="product")), [1]) / 20


def _variance(op: Any, x: me.Value) -> me.Value:
    shifted = x + 60
    mean = op.ReduceMean(shifted, [-1])
    return x / op.Sqrt(op.Sub(op.ReduceMean(shifted * shifted, [-1]), mean * mean, name="variance"))


def _offset(op: Any, x: me.Value) -> me.Value:
    return op.Sub(x + 2000, 2000, name="difference")


def _positions(op: Any, x: me.Value) -> me.Value:
    places = op.Unsqueeze(op.Range(0, op.Squeeze(op.Shape(x, end=1)), 1) + 3000, [1])
    rates = (1.02 ** -np.arange(WIDTH)).astype(np.float16).astype(x.dtype)  # which so survive conversion
    return x * op.Cos(op.Cast(places, to=x.dtype, name="places") * rates)


def _phase(op: Any, x: me.Value) -> me.Value:
    return op.Sin(op.Add(x, 900, name="angle"))


def _in_a_branch(op: Any, x: me.Value) -> me.Value:
    is_filled = op.Size(x) > 0
    return op.If(is_filled, then_branch=lambda: _root_mean_square(op, x * 400), else_branch=lambda: -x)


def _running_total(op: Any, x: me.Value) -> me.Value:
    def body(iteration: me.Value, going: me.Value, total: me.Value) -> tuple[me.Value, me.Value]:
        return going, op.Add(total, step, name="accumulate")

    step = x / 2000
    return op.Loop(200, True, x * 0 + 8, body=body) * 10 - 80


HAZARDS = {
    "root mean square": Hazard("overflow", "square", lambda op, x: _root_mean_square(op, x * 400)),
    "attention scores": Hazard("overflow", "scores", _attention),
    "softmax, spelt out": Hazard("overflow", "power", _spelt_softmax),
    "a long sum": Hazard("overflow", "total", _total),
    "in a branch": Hazard("overflow", "square", _in_a_branch),
    "a tiny norm": Hazard("underflow", "square", lambda op, x: _root_mean_square(op, x / 8192)),
    "log of softmax": Hazard("underflow", "chances", _log_of_softmax),
    "a likelihood": Hazard("underflow", "product", _likelihood),
    "variance by moments": Hazard("cancellation", "variance", _variance),
    "a large offset": Hazard("cancellation", "difference", _offset),
    "far positions": Hazard("lost digits", "places", _positions),
    "a large phase": Hazard("lost digits", "angle", _phase),
    "a running total": Hazard("lost digits", "accumulate", _running_total),
}
HARMLESS = Hazard("", "", lambda op, x: op.LayerNormalization(op.Gelu(x) + x, np.ones(WIDTH, x.dtype)))
