"""What the core does for every operator: device limits, segments, buffer reuse and recordings."""

import ml_dtypes
import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.provider import WebGpuProvider

SMALL = {"max_storage_buffer_binding_size": 1 << 16, "max_buffer_size": 1 << 17}


def test_more_workgroups_than_one_dimension_takes(run_graph):
    x = np.arange(64 * 65_535 + 67, dtype=np.int32)
    np.testing.assert_array_equal(run_graph(lambda m, x: x + x, x), 2 * x)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_more_operands_than_bindings(run_graph, dtype):
    def graph(model, total, *others):
        for other in others:
            total = other - total
        return total

    arrays = [np.arange(3 * (1 + i % 2), dtype=dtype).reshape(-1, 3) * i for i in range(12)]
    np.testing.assert_array_equal(run_graph(graph, *arrays, core_only=True), graph(None, *arrays))


@pytest.mark.parametrize("rows", [300, 700], ids=["one buffer", "several buffers"])
def test_tensors_larger_than_a_binding(run_graph, new_device, rows):
    w = np.arange(rows * 64, dtype=np.float32).reshape(rows, 64) % 101
    x, picks = np.ones((1, 64), np.float32), np.array([0, 255, 256, rows - 1])

    def graph(model, w, x, picks):
        return model.op.Gemm(x, w, transB=1), model.op.Gather(w, picks), w + x

    results = run_graph(graph, w, x, picks, weights=[0], device=new_device(**SMALL))
    for got, expected in zip(results, (x @ w.T, w[picks], w + x), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_failed_allocation_frees_what_it_took(run_graph, new_device):
    handle = new_device(**SMALL, max_storage_buffers_per_shader_stage=8)
    device, x = WebGpuProvider({"device": handle}).device, np.ones(4, np.float32)
    with pytest.raises(rt.OutOfMemory, match="more than this device can bind"):
        run_graph(
            lambda m, x, a, b: x * a + b,
            x,
            x,
            np.ones((1 << 16, 4), np.float32),
            weights=[1, 2],
            device=handle,
        )
    assert device.heap.live_bytes == 0
    np.testing.assert_array_equal(run_graph(lambda m, x: x + x, x, device=handle), 2 * x)


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.int8, np.uint16, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4, np.int64]
)
def test_narrow_and_wide_types_keep_their_bytes(run_graph, dtype):
    x = (np.arange(15).reshape(3, 5) - 7).astype(dtype)
    np.testing.assert_array_equal(run_graph(lambda m, x: m.op.Transpose(x), x), x.T, strict=True)


def test_a_computed_shape_ends_a_segment(open_session):
    model = me.Model(opset=21)
    x, rows = model.input("x", np.float32, [12]), model.input("rows", np.int64, [2])
    model.output(model.op.Transpose(model.op.Reshape(x + x, rows + rows)), name="y")
    session, x = open_session(model, "webgpu"), np.arange(12, dtype=np.float32)
    for half in ([1, 3], [3, 1], [1, 3]):
        (y,) = session.run(None, {"x": x, "rows": np.array(half)})
        np.testing.assert_array_equal(y, (2 * x).reshape(2 * np.array(half)).T)


def test_like_nodes_are_told_apart(run_graph):
    def graph(model, a, b):
        op = model.op
        return (
            op.Sub(a, a),
            op.Sub(a, b),
            op.Sub(b, a),
            op.Sub(op.Transpose(a), b),
            op.Gemm(a, b),
            op.Gemm(b, a, transB=1),
        )

    a, b = np.int32([[1, 2], [3, 4]]), np.int32([[50, 60], [70, 90]])
    np.testing.assert_array_equal(run_graph(graph, a, b), [a - a, a - b, b - a, a.T - b, a @ b, b @ a.T])


def test_a_fault_names_its_own_node_and_passes(open_session):
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [3])
    for name in ("first", "second"):
        model.output(
            model.op.Gather(x, model.input(name, np.int64, [1]), name=f"{name} gather"), name=f"{name}_y"
        )
    session, x = open_session(model, "webgpu"), np.float32([5, 6, 7])
    with pytest.raises(rt.InvalidArgument, match=r"second gather.*out of range"):
        session.run(None, {"x": x, "first": np.array([0]), "second": np.array([2**32])})
    assert session.run(None, {"x": x, "first": np.array([0]), "second": np.array([-1])}) == [5, 7]


def test_a_long_chain_reuses_its_buffers(open_session, normal):
    model = me.Model(opset=21)
    x = value = model.input("x", np.float32, ["rows", 256])
    for _ in range(40):
        value = model.op.Softmax(value)
    model.output(value + x, name="y")
    provider = WebGpuProvider({})
    provider.close()
    before = provider.device.heap.live_bytes
    with open_session(model, "webgpu") as session:
        for rows in range(1, 65):
            session.run(None, {"x": normal(rows, 256)})
        assert provider.device.heap.live_bytes - before <= 4 * 64 * 256 * 4
