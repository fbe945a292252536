"""Whole numbers keep float32 sums exact, so these compare for equality."""

import math

import numpy as np
import pytest

from modeleditor_runtime._webgpu import provider as provider_module
from modeleditor_runtime._webgpu.device.tiles import CANDIDATES
from modeleditor_runtime._webgpu.kernels.products import conv, product
from modeleditor_runtime._webgpu.plans import executable


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def matmul(model, a, b):
    return model.op.MatMul(a, b)


@pytest.mark.parametrize(
    ("left", "right", "weights"),
    [
        ((2, 1, 67, 35), (3, 35, 69), ()),
        ((2, 33, 36), (36, 70), (1,)),
        ((1, 131), (131, 45), (1,)),
        ((9, 1100), (1100, 5), ()),
        ((7,), (2, 7, 3), ()),
        ((3, 0), (0, 2), ()),
        ((2, 300_001), (300_001,), ()),
    ],
    ids=[
        "ragged tiles",
        "packed",
        "matrix-vector",
        "few tiles",
        "vector",
        "empty sum",
        "past Mesa 22's loop limit",
    ],
)
def test_matmul(run_graph, family, left, right, weights):
    a, b = whole(*left), whole(*right)
    np.testing.assert_array_equal(
        run_graph(matmul, a, b, weights=weights, kernel_family=family), a @ b, strict=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("tiles", [tiles for each in CANDIDATES.values() for tiles in each], ids=str)
def test_every_tile_choice(run_graph, agrees_with_cpu, monkeypatch, tiles):
    monkeypatch.setattr(provider_module, "tiles_for", lambda adapter, family: tiles)
    a, b = whole(131, 44), whole(44, 133)
    np.testing.assert_array_equal(run_graph(matmul, a, b, core_only=True), a @ b)
    agrees_with_cpu(lambda m, x, w: m.op.Conv(x, w), whole(1, 9, 13, 14), whole(70, 9, 2, 3), tolerance=0)


def test_int64_keeps_all_bits(run_graph):
    a, b = whole(3, 5, dtype=np.int64) * (2**40 + 1), whole(5, 2, dtype=np.int64) * 1001
    c = np.array([2**62, -1])
    got = run_graph(lambda m, *x: m.op.Gemm(*x, alpha=-3.0, beta=1.0), a, b, c)
    np.testing.assert_array_equal(got, -3 * (a @ b) + c)


def test_float16_is_summed_in_float32(run_graph):
    a, b = np.ones((1, 4096), np.float16), np.ones((4096, 32), np.float16)
    assert (run_graph(matmul, a, b, weights=[1]) == 4096).all()


def test_one_weight_packed_two_ways_and_read_plainly(run_graph):
    def graph(model, x, w):
        return model.op.Gemm(x, w), model.op.Gemm(x, w, transB=1), x + w

    x, w = whole(1, 40), np.arange(1600, dtype=np.float32).reshape(40, 40)
    for got, expected in zip(run_graph(graph, x, w, weights=[1]), (x @ w, x @ w.T, x + w), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("rows", [1, 5], ids=["fits", "larger than the product"])
def test_fused_operands(run_graph, rows):
    a, b, c = whole(1, 6), whole(6, 7), whole(rows, 7)
    got = run_graph(lambda m, a, b, c: m.op.Relu(a @ b + c) * c, a, b, c)
    np.testing.assert_array_equal(got, np.maximum(a @ b + c, 0) * c)


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        (
            (2, 18, 9, 11),
            (38, 9, 3, 2),
            {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]},
        ),
        ((1, 5, 6, 7), (5, 1, 3, 3), {"group": 5, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ],
    ids=["grouped", "depthwise"],
)
def test_conv(agrees_with_cpu, family, image, kernel, attributes):
    arrays = whole(*image), whole(*kernel), whole(kernel[0])
    agrees_with_cpu(
        lambda m, *x: m.op.Conv(*x, **attributes), *arrays, weights=[1], tolerance=0, kernel_family=family
    )


def test_windows_with_more_taps_than_a_loop_may_have(agrees_with_cpu, monkeypatch):
    monkeypatch.setattr(product, "MAX_TRIPS", 64)
    monkeypatch.setattr(conv, "MAX_TRIPS", 4)
    x, w, bias = whole(1, 2, 6, 7), whole(2, 2, 3, 4), whole(2) + 9
    agrees_with_cpu(lambda m, *a: (m.op.Conv(*a), m.op.ConvTranspose(*a)), x, w, bias, tolerance=0)


@pytest.mark.parametrize(("bits", "rows"), [(4, 1), (2, 3), (8, 11)])
def test_quantised_weights_with_a_partial_block(agrees_with_cpu, family, bits, rows):
    inner, columns, blocks = 16 * 17 + 5, 35, 18
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (columns, blocks, 2 * bits), np.uint8)
    zeros = random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)

    def graph(model, *inputs):
        return model.domain("com.microsoft").MatMulNBits(
            *inputs, K=inner, N=columns, bits=bits, block_size=16
        )

    arrays = whole(rows, inner), codes, whole(columns, blocks), zeros
    agrees_with_cpu(graph, *arrays, weights=[1, 2, 3], tolerance=0, kernel_family=family)


@pytest.fixture
def dispatched(monkeypatch):
    """The dispatches of the plans that a test makes."""
    seen, make = [], executable.Plan
    monkeypatch.setattr(executable, "Plan", lambda b, *rest: seen.extend(b.dispatches) or make(b, *rest))
    return seen


@pytest.mark.parametrize(
    "sizes", [(1, 576, 576), (1, 576, 192), (16, 384, 384), (3, 1030, 37), (40, 3000, 130)]
)
def test_small_products_fill_a_gpu(agrees_with_cpu, dispatched, normal, sizes):
    rows, depth, columns = sizes
    inputs = normal(rows, depth), normal(depth, columns), normal(columns)
    agrees_with_cpu(
        lambda m, a, b, c: m.op.Relu(a @ b + c), *inputs, weights=[1, 2], kernel_family="hardware"
    )
    assert math.prod(dispatched[0].grid) >= (128 if columns > 130 else 64)


def test_half_types_take_half_the_bytes_on_hardware(agrees_with_cpu, dispatched, normal):
    def graph(m, x, w, each):
        spread = m.op.Conv(m.op.Relu(m.op.Conv(x, w)), each, group=8, pads=[1] * 4)
        return spread + m.op.Transpose(spread, perm=[0, 1, 3, 2])

    inputs = (normal(*shape).astype(np.float16) for shape in ((1, 8, 12, 12), (8, 8, 1, 1), (8, 1, 3, 3)))
    agrees_with_cpu(graph, *inputs, weights=[1, 2], tolerance=2e-3, kernel_family="hardware")
    assert [d.storages[-1].nbytes for d in dispatched] == [2 * 8 * 12 * 12] * 3


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ((2, 3, 9, 11), (3, 3), {"pads": [1, 0, 2, 1]}),
        ((1, 2, 13, 8), (5, 2), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 5, 37), (7,), {"pads": [9, 0]}),
    ],
)
def test_depthwise_convolutions(agrees_with_cpu, dispatched, family, normal, image, kernel, attributes):
    def graph(m, x, w, bias, gate):
        return m.op.Conv(x, w, bias, group=image[1], **attributes) * gate

    inputs = (
        normal(*image),
        normal(image[1], 1, *kernel),
        normal(image[1]),
        normal(*image[:2], *[1] * len(kernel)),
    )
    agrees_with_cpu(graph, *inputs, weights=[1], kernel_family=family)
    assert [d.shader.template for d in dispatched] == ["product/depthwise"]
