import ml_dtypes
import numpy as np
import pytest

import modeleditor_runtime as rt

GRID = np.arange(6).reshape(2, 3)
TYPES = [np.bool_, np.uint8, np.int64, np.float16, np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
EXPORTS = [
    lambda value: value,
    lambda value: value.to_dlpack(),
    lambda value: value._ortvalue.to_dlpack(),
    lambda value: value.__dlpack__(max_version=(1, 0)),
]


@pytest.mark.parametrize("dtype", TYPES)
def test_objects_and_capsules_share_writable_memory(dtype):
    array = GRID.astype(dtype).T
    for export in EXPORTS:
        found = rt.OrtValue.from_dlpack(export(rt.OrtValue.from_dlpack(array))).numpy()
        np.testing.assert_array_equal(found, array, strict=True)
        assert np.shares_memory(found, array) and found.flags.writeable


@pytest.mark.parametrize("dtype", TYPES)
def test_both_ways_with_torch(dtype):
    torch = pytest.importorskip("torch")
    array = GRID.astype(dtype)
    tensor = torch.tensor(GRID).to(getattr(torch, array.dtype.name))
    for source in (tensor, torch.to_dlpack(tensor)):
        value = rt.OrtValue.from_dlpack(source)
        np.testing.assert_array_equal(value.numpy(), array, strict=True)
        for export in EXPORTS:
            back = torch.from_dlpack(export(value))
            assert (back.dtype, back.shape, back.data_ptr()) == (
                tensor.dtype,
                tensor.shape,
                tensor.data_ptr(),
            )
    assert torch.from_dlpack(rt.OrtValue.ortvalue_from_numpy(GRID[::-1])).tolist() == GRID[::-1].tolist()


@pytest.mark.parametrize("dtype", [np.bool_, np.float32])
def test_both_ways_with_onnxruntime(dtype):
    ort, array = pytest.importorskip("onnxruntime"), GRID.astype(dtype)
    theirs = ort.OrtValue.from_dlpack(rt.OrtValue.ortvalue_from_numpy(array))
    np.testing.assert_array_equal(rt.OrtValue.from_dlpack(theirs).numpy(), array, strict=True)


def test_read_only_memory_is_never_written():
    value = rt.OrtValue.from_pinned_buffer(source := bytes(4), np.uint8, [4])
    assert not rt.OrtValue.from_dlpack(value).numpy().flags.writeable
    rt.OrtValue.from_dlpack(value.to_dlpack()).update_inplace(np.ones(4, np.uint8))
    assert not any(source)


def test_a_capsule_serves_once():
    rt.OrtValue.from_dlpack(capsule := GRID.__dlpack__())
    with pytest.raises(rt.InvalidArgument, match="unused"):
        rt.OrtValue.from_dlpack(capsule)


def test_a_device_tensor_is_copied_only_on_request():
    value = rt.OrtValue.ortvalue_from_numpy(GRID, "webgpu")
    np.testing.assert_array_equal(np.from_dlpack(value, device="cpu"), GRID)
    for options in ({}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError, match="gpu-buffer"):
            np.from_dlpack(value, **options)
