"""Every way in which an OrtValue or a binding gives or takes memory, and the arguments that describe it."""

import ctypes

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto
from small_models import one_node

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.provider import WebGpuProvider

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
SUB_BYTE = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.float4_e2m1fn]


def raw_bytes(value):
    return ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())


def two_outputs(second):
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [2, 2])
    model.output(-x, name="y")
    model.output(second(model.op, x), name="z")
    return model


@pytest.mark.parametrize("make", [rt.OrtValue.ortvalue_from_numpy, rt.OrtValue.from_dlpack])
@pytest.mark.parametrize(
    "array", [GRID, GRID.T, GRID[::-1], GRID[:, ::2], GRID[1, 2, ...], np.broadcast_to(GRID[0], (2, 4))]
)
def test_an_address_leads_to_row_major_elements(make, array):
    value = make(array)
    assert np.shares_memory(value.numpy(), array)
    assert raw_bytes(value) == array.tobytes()
    assert value.data_ptr() == value.numpy().ctypes.data
    assert np.shares_memory(value.numpy(), array) == array.flags.c_contiguous
    np.testing.assert_array_equal(np.from_dlpack(value), array, strict=True)


@pytest.mark.parametrize("dtype", SUB_BYTE)
def test_raw_memory_packs_sub_byte_elements(open_session, provider, dtype):
    x = (np.arange(15).reshape(3, 5) % 4 - 1).astype(dtype)
    source, expected = (onnx.numpy_helper.from_array(a).raw_data for a in (x, x.T))
    value = rt.OrtValue.ortvalue_from_numpy(x)
    assert raw_bytes(value) == source

    model = me.Model(opset=25)
    model.output(model.op.Transpose(model.input("x", dtype, [3, 5])), name="y")
    session, target = open_session(model, provider), np.full(len(expected) + 1, 255, np.uint8)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, value.element_type(), value.shape(), value.data_ptr())
    binding.bind_output("y", "cpu", 0, dtype, [5, 3], target.ctypes.data)
    session.run_with_iobinding(binding)
    assert target.tobytes() == expected + b"\xff"
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], x.T, strict=True)

    value.update_inplace(np.zeros_like(x))
    session.run_with_iobinding(binding)
    assert not target[:-1].any()
    np.testing.assert_array_equal(rt.OrtValue.from_pinned_buffer(source, dtype, [3, 5]).numpy(), x)


@pytest.mark.parametrize("number", [TensorProto.UINT4, TensorProto.INT2, TensorProto.FLOAT8E5M2])
def test_bytes_are_relabelled_as_onnxruntime_does(number):
    peer = pytest.importorskip("onnxruntime")
    data = np.uint8([0x21, 0x43, 0x65, 0x78])
    ours, theirs = (x.OrtValue.ortvalue_from_numpy_with_onnx_type(data, number) for x in (rt, peer))
    assert (ours.shape(), ours.data_ptr(), raw_bytes(ours)) == (
        theirs.shape(),
        data.ctypes.data,
        raw_bytes(theirs),
    )


def test_unaligned_memory_is_read_and_written(open_session, provider):
    source, target = bytearray(b"\0" + GRID.tobytes()), bytearray(1 + GRID.nbytes)
    session = open_session(one_node("Relu", shape=GRID.shape), provider)
    binding = session.io_binding()
    binding.bind_ortvalue_input(
        "x", rt.OrtValue.from_pinned_buffer(memoryview(source)[1:], np.float32, [3, 4])
    )
    binding.bind_ortvalue_output(
        "y", rt.OrtValue.from_pinned_buffer(memoryview(target)[1:], np.float32, [3, 4])
    )
    session.run_with_iobinding(binding)
    assert target == source


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda V: V.ortvalue_from_numpy(GRID.astype(">f4")), "byte order"),
        (lambda V: V.from_pinned_buffer(bytes(8), ">f4", [2]), "byte order"),
        (lambda V: V.from_pinned_buffer(bytes(8), np.float32, [-1]), "negative"),
        (lambda V: V.from_pinned_buffer(bytes(7), np.float32, [2]), "cannot hold"),
        (lambda V: V.from_pinned_buffer(GRID.T, np.float32, [2]), "cannot hold"),
        (lambda V: V.from_pinned_buffer(bytes(8), "U1", [2]), "string"),
        (lambda V: V.from_pinned_buffer(bytes(8), ml_dtypes.float6_e2m3fn, [2]), "raw memory"),
        (lambda V: V.from_gpu_buffer(1234, np.float32, [2]), "GPUBuffer"),
        (lambda V: V.from_dlpack([1]), "DLPack"),
        (lambda V: V.ortvalue_from_numpy(np.array(["a"])).data_ptr(), "string"),
        (lambda V: V([GRID]).data_ptr(), "not a tensor"),
        (lambda V: V.ortvalue_from_numpy_with_onnx_type(GRID, TensorProto.BFLOAT16), "32 bits"),
        (lambda V: V.ortvalue_from_shape_and_type([2], None), "no NumPy type"),
        (lambda V: V.ortvalue_from_shape_and_type([2], 999), "no NumPy type"),
        (lambda V: V.ortvalue_from_numpy(GRID, "cpu", 1), "device_id is 1"),
        (lambda V: V.ortvalue_from_shape_and_type([2], 1, "cpu", 0, 0x10DE), "vendor_id"),
        (lambda V: V.ortvalue_from_shape_and_type([2], 1, "gpu", 0, 0xFFFE), "vendor_id"),
    ],
)
def test_a_value_refuses_what_it_cannot_honour(misuse, message):
    with pytest.raises(rt.InvalidArgument, match=message):
        misuse(rt.OrtValue)


def test_the_adapters_own_numbers_are_taken():
    numbers = WebGpuProvider({}).device_numbers()
    assert rt.OrtValue.ortvalue_from_numpy(GRID, "gpu", **numbers).location == "gpu-buffer"


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        (lambda b: b.bind_input("x", "cpu", 2, np.float32, [2], GRID.ctypes.data), "device_id is 2"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [2], 0), "null"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [2], GRID), "address"),
        (lambda b: b.bind_input("x", "webgpu", 0, np.float32, [2], GRID.ctypes.data), "GPUBuffer"),
        (lambda b: b.bind_output("y", "webgpu", 7), "device_id is 7"),
        (lambda b: b.bind_output("y", element_type=np.float16), "bound as float16"),
        (lambda b: b.bind_output("y", "webgpu", shape=[3]), r"bound as \[3\]"),
        (lambda b: b.bind_ortvalue_output("y", GRID), "takes an OrtValue"),
        (
            lambda b: b.bind_ortvalue_output("y", rt.OrtValue.from_pinned_buffer(bytes(8), 1, [2])),
            "read-only",
        ),
        (
            lambda b: b.bind_ortvalue_output(
                "y", rt.OrtValue(np.lib.stride_tricks.as_strided(GRID, [2], [0]))
            ),
            "share memory",
        ),
    ],
)
def test_a_binding_refuses_what_it_cannot_honour(open_session, bind, message):
    session = open_session(one_node("Neg"), "webgpu")
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1, 2]))
    binding.bind_output("y", "cpu", 0, np.float32, ["n"])
    session.run_with_iobinding(binding)
    with pytest.raises(rt.InvalidArgument, match=message):
        bind(binding)
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("location", ["cpu", "webgpu"])
@pytest.mark.parametrize(
    "second",
    [
        lambda op, x: op.Identity(x),
        lambda op, x: op.Transpose(op.Transpose(x)),
        lambda op, x: op.Reshape(x, [2, 2]),
        lambda op, x: op.Slice(x, [0], [2]),
        lambda op, x: op.Expand(x, [1, 2]),
    ],
)
def test_an_output_may_overwrite_an_input(open_session, provider, location, second):
    session = open_session(
        two_outputs(second), provider, graph_optimization_level=rt.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    x, z = (rt.OrtValue.ortvalue_from_numpy(GRID[:2, :2].copy(), location) for _ in range(2))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", x)
    binding.bind_ortvalue_output("z", z)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([x.numpy(), z.numpy()], [-GRID[:2, :2], GRID[:2, :2]])
    binding.bind_ortvalue_output("z", x)
    with pytest.raises(rt.InvalidArgument, match="same memory"):
        session.run_with_iobinding(binding)


def test_outputs_may_interleave_but_not_overlap(open_session):
    session, both = open_session(two_outputs(lambda op, x: x + x)), np.zeros((2, 4), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.ones((2, 2), np.float32))
    binding.bind_ortvalue_output("y", rt.OrtValue.ortvalue_from_numpy(both[:, :2]))
    binding.bind_ortvalue_output("z", rt.OrtValue.ortvalue_from_numpy(both[:, 2:]))
    session.run_with_iobinding(binding)
    assert both.tolist() == [[-1, -1, 2, 2]] * 2
    binding.bind_ortvalue_output("z", rt.OrtValue.ortvalue_from_numpy(both[:, 1:3]))
    with pytest.raises(rt.InvalidArgument, match="same memory"):
        session.run_with_iobinding(binding)
