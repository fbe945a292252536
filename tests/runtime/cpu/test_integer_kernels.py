"""Quantised graphs run in integers, and give what their float form does but for rounding."""

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt

RANDOM = np.random.default_rng(0)


class Quantised:
    def __init__(self, dtype):
        self.model, self.dtype = me.Model(opset=21), dtype
        self.op = self.model.op

    def rounded(self, x, scale=0.25):
        parameters = np.float32(scale), np.array(7, self.dtype)
        return self.op.DequantizeLinear(self.op.QuantizeLinear(x, *parameters), *parameters)

    def weights(self, *shape, axis=0):
        scales, zeros = (
            np.float32(0.5) ** np.float32(RANDOM.integers(8, 10, shape[axis])),
            np.zeros(shape[axis], np.int8),
        )
        return self.op.DequantizeLinear(
            RANDOM.integers(-127, 128, shape).astype(np.int8), scales, zeros, axis=axis
        )

    def compare(self, y, x, kernels="always"):
        """Gives the operators that ran. Scales that are powers of two leave nothing to round."""
        self.model.output(y, name="y")
        session = rt.InferenceSession(self.model, providers=[("cpu", {"compiled_kernels": kernels})])
        plain = rt.InferenceSession(self.model, rt.SessionOptions(rt.GraphOptimizationLevel.ORT_DISABLE_ALL))
        (expected,) = plain.run(None, {"x": x})
        assert len(np.unique(expected)) > 3
        for _ in range(6):
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected, strict=True)
        return [entry.op_type for entry in session.placement()]


@pytest.mark.parametrize("kernels", ["always", "never"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_residual_network_stays_in_bytes(normal, dtype, kernels):
    net = Quantised(dtype)
    op, x = net.op, net.rounded(net.model.input("x", np.float32, [2, 3, 8, 8]))
    bias = op.DequantizeLinear(np.arange(-8, 8, dtype=np.int32), np.float32(0.125))
    x = net.rounded(op.Relu(op.Conv(x, net.weights(16, 3, 3, 3), bias, pads=[1] * 4)))
    x = net.rounded(op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    x = net.rounded(x + net.rounded(op.Conv(x, net.weights(16, 1, 3, 3), group=16, pads=[1] * 4)))
    x = net.rounded(
        net.rounded(op.Conv(x, net.weights(9, 16, 1, 1))) + net.rounded(op.Conv(x, net.weights(9, 16, 1, 1)))
    )
    y = op.Gemm(net.rounded(op.Flatten(x)), net.weights(5, 144), np.float32([1, 2, 3, 4, 5]), transB=1)
    ran = net.compare(y, 4 * normal(2, 3, 8, 8), kernels)
    assert ran == [
        "QuantizeLinear",
        "IntegerConv",
        "MaxPool",
        *["IntegerConv"] * 3,
        "Flatten",
        "IntegerMatMul",
    ]


def test_scales_along_the_depth_keep_the_float_product(normal):
    net = Quantised(np.uint8)
    y = net.rounded(net.model.input("x", np.float32, [4, 6])) @ net.weights(6, 6, axis=0)
    assert net.compare(y, normal(4, 6)) == ["QuantizedElementwise", "MatMul"]


def test_pooling_between_unlike_scales_is_not_done_on_codes(normal):
    net = Quantised(np.uint8)
    pooled = net.op.MaxPool(net.rounded(net.model.input("x", np.float32, [1, 9, 8])), kernel_shape=[2])
    assert net.compare(net.rounded(pooled, 0.5), normal(1, 9, 8)).count("QuantizedElementwise") == 2


def test_a_sum_that_could_pass_int32_stays_in_floats():
    net, depth = Quantised(np.uint8), 70000
    w = net.op.DequantizeLinear(np.full((depth, 2), -128, np.int8), np.float32(1), np.int8(0))
    x = np.float32([[248], [128], [64], [32]]).repeat(depth, 1)
    assert "IntegerMatMul" not in net.compare(
        net.rounded(net.model.input("x", np.float32, [4, depth]), 1) @ w, x
    )


def test_a_dynamically_quantised_product_takes_its_scales_in(normal):
    net = Quantised(np.uint8)
    codes, scale, zero = net.op.DynamicQuantizeLinear(net.model.input("x", np.float32, [2, 7, 30]))
    sums = net.op.MatMulInteger(
        codes, RANDOM.integers(256, size=(30, 20)).astype(np.uint8), zero, np.uint8(100)
    )
    y = net.op.Relu(net.op.Cast(sums, to=1) * (scale * normal(20)) + normal(20))
    assert net.compare(y, normal(2, 7, 30)) == ["DynamicQuantizeLinear", "IntegerMatMul"]
