"""Models that several test files use."""

import numpy as np

import modeleditor as me

WEIGHTS = np.arange(1, 33, dtype=np.float32).reshape(4, 8)
X = np.float32([[1, 2, 3, 4], [8, 7, 6, 5], [9, 3, 5, 7]])


def linear(weights=WEIGHTS):
    """y = relu(x w), z = y + 1."""
    model = me.Model(opset=21)
    x = model.input("x", np.float32, ["batch", weights.shape[0]])
    y = model.op.Relu(model.op.MatMul(x, model.initializer(weights, name="w"), name="product"), name="relu")
    model.output(y, name="y")
    model.output(model.op.Add(y, 1.0, name="shift"), name="z")
    return model


def one_node(op_type, dtype=np.float32, shape=("n",), **attributes):
    model = me.Model(opset=21)
    model.output(
        getattr(model.op, op_type)(model.input("x", dtype, shape), name="only", **attributes), name="y"
    )
    return model


def with_float64_middle():
    """WebGPU has no float64 arithmetic, so the middle falls back."""
    model = me.Model(opset=21)
    x = model.op.Neg(model.input("x", np.float32, ["n"]), name="before")
    wide = model.op.Sqrt(model.op.Cast(x, to=11, name="widen"), name="root")
    model.output(model.op.Neg(model.op.Cast(wide, to=1, name="narrow"), name="after"), name="y")
    return model
