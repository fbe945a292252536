import numpy as np
import onnx
import pytest
import wgpu
from small_models import WEIGHTS, X, linear, one_node, with_float64_middle

import modeleditor_runtime as rt

CAPTURING = ("webgpu", {"enable_graph_capture": True})


def on_gpu(array):
    return rt.OrtValue.ortvalue_from_numpy(array, "webgpu")


def test_outputs_go_where_preferred_and_feed_another_session(open_session, provider):
    y, z = open_session(linear(), "webgpu", preferred_output_location={"y": "gpu-buffer"}).run(None, {"x": X})
    assert (y.location, y.shape(), y.data_type(), type(z)) == (
        "gpu-buffer",
        [3, 8],
        "tensor(float)",
        np.ndarray,
    )
    (negated,) = open_session(one_node("Neg", shape=["n", 8]), provider).run(None, {"x": y})
    np.testing.assert_array_equal(negated, -X @ WEIGHTS)
    np.testing.assert_array_equal(y.download(), X @ WEIGHTS)
    assert y.location == "cpu"


def test_a_later_run_leaves_a_device_output_alone(open_session):
    session = open_session(one_node("Neg"), "webgpu", preferred_output_location="gpu-buffer")
    results = [session.run(None, {"x": [n]})[0] for n in range(3)]
    session.close()
    assert [result.numpy().item() for result in results] == [0, -1, -2]


def test_an_empty_output_comes_back_on_the_cpu(open_session):
    (y,) = open_session(one_node("Neg"), "webgpu", preferred_output_location="gpu-buffer").run(
        None, {"x": []}
    )
    assert (y.location, y.shape()) == ("cpu", [0])


def test_misuse_is_a_clear_error(open_session):
    with pytest.raises(rt.InvalidArgument, match="string"):
        on_gpu(np.array(["a"]))
    with pytest.raises(rt.InvalidArgument, match="no output 'q'"):
        open_session(linear(), "webgpu", preferred_output_location={"q": "cpu"})
    with on_gpu(X) as x:
        pass
    for use in (x.numpy, lambda: open_session(linear(), "webgpu").run(None, {"x": x})):
        with pytest.raises(rt.InvalidArgument, match="disposed"):
            use()


def test_pinned_buffers_are_used_in_place(open_session, provider):
    source, target = bytearray(8), bytearray(8)
    session = open_session(one_node("Neg"), provider)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", rt.OrtValue.from_pinned_buffer(source, np.float32, [2]))
    binding.bind_ortvalue_output("y", rt.OrtValue.from_pinned_buffer(target, np.float32, [2]))
    source[:] = np.float32([1, 2]).tobytes()
    session.run_with_iobinding(binding)
    assert np.frombuffer(target, np.float32).tolist() == [-1, -2]
    binding.bind_cpu_input("x", np.float32([1, 2, 3]))
    with pytest.raises(rt.InvalidArgument, match=r"'y' is float32\[2\]"):
        session.run_with_iobinding(binding)


def test_binding_by_address(open_session, provider):
    x, y = np.float32([1, 2]), np.zeros(2, np.float32)
    session = open_session(one_node("Neg"), provider)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [2], x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, [2], y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y.tolist() == binding.copy_outputs_to_cpu()[0].tolist() == [-1, -2]


def test_the_users_own_device_and_buffers(open_session):
    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
    source, target = (device.create_buffer_with_data(data=np.float32([1, 2]), usage=usage) for _ in range(2))
    session = open_session(one_node("Neg"), ("webgpu", {"device": device}))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", rt.OrtValue.from_gpu_buffer(source, np.float32, [2]))
    binding.bind_output("y", "webgpu", 0, np.float32, [2], target)
    session.run_with_iobinding(binding)
    binding.get_outputs()[0].dispose()
    assert np.frombuffer(device.queue.read_buffer(target), np.float32).tolist() == [-1, -2]


def test_a_captured_graph_sees_new_contents_tensors_and_weights(open_session):
    session, x = open_session(linear(), CAPTURING), on_gpu(X)
    for factor in (1, 2, 3):
        x.update_inplace(factor * X)
        (y,) = session.run(["y"], {"x": x})
        assert y.location == "gpu-buffer"
        np.testing.assert_array_equal(y.numpy(), factor * X @ WEIGHTS)
    y.dispose()
    session.update_initializer("w", 2 * WEIGHTS)
    np.testing.assert_array_equal(session.run(["y"], {"x": on_gpu(X)})[0].numpy(), 2 * X @ WEIGHTS)


def test_capture_refuses_what_it_cannot_replay(open_session):
    session = open_session(linear(), CAPTURING)
    with pytest.raises(rt.InvalidArgument, match="input 'x' in a gpu-buffer"):
        session.run(None, {"x": X})
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", on_gpu(X))
    binding.bind_output("y", "cpu")
    with pytest.raises(rt.InvalidArgument, match="output 'y' in a gpu-buffer"):
        session.run_with_iobinding(binding)
    session.run(None, {"x": on_gpu(X)})
    with pytest.raises(rt.InvalidArgument, match=r"captured with \[3, 4\]"):
        session.run(None, {"x": on_gpu(X[:1])})
    session.release_captured_graph()
    assert session.run(None, {"x": on_gpu(X[:1])})[0].shape() == [1, 8]
    with pytest.raises(rt.Fail, match=r"'root'.*on the host"):
        rt.InferenceSession(with_float64_middle(), providers=[CAPTURING])
    with pytest.raises(rt.Error, match="captur"):
        open_session(one_node("NonZero"), CAPTURING).run(None, {"x": on_gpu(np.float32([1, 0]))})


DECODER = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (float[1,1,16] q, float[1,1,8,16] k, float[1,1,8,16] v, int32[1] last) => (y, k2, v2) <int32 total = {8}> {
  y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(q, q, q, k, v, last, total) }"""


def bound(session, inputs, outputs):
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in outputs.items():
        binding.bind_ortvalue_output(name, value)
    return binding


def test_a_captured_decoder_keeps_past_and_present_in_one_buffer(open_session):
    model = onnx.parser.parse_model(DECODER)
    session, plain = open_session(model, CAPTURING, verify=True), open_session(model)
    queries = np.random.default_rng(0).standard_normal((6, 1, 1, 16), np.float32)
    k = v = np.zeros((1, 1, 8, 16), np.float32)
    inputs = {"q": on_gpu(queries[0]), "k": on_gpu(k), "v": on_gpu(v), "last": on_gpu(np.int32([0]))}
    outputs = {"y": on_gpu(queries[0]), "k2": inputs["k"], "v2": inputs["v"]}
    binding = bound(session, inputs, outputs)
    for step, q in enumerate(queries):
        inputs["q"].update_inplace(q)
        inputs["last"].update_inplace(np.int32([step]))
        session.run_with_iobinding(binding)
        y, k, v = plain.run(None, {"q": q, "k": k, "v": v, "last": np.int32([step])})
        for actual, expected in zip(binding.copy_outputs_to_cpu(), (y, k, v), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_array_equal(inputs["k"].numpy()[0, 0, :6], queries[:, 0, 0])


def test_captured_outputs_may_overwrite_inputs_that_are_outputs_too(open_session):
    text = (
        '<ir_version: 10, opset_import: ["": 21]> g (int32[1] a, int32[1] b) => (b, sum) { sum = Add(a, b) }'
    )
    session = open_session(onnx.parser.parse_model(text), CAPTURING, verify=True)
    a, b = on_gpu(np.int32([1])), on_gpu(np.int32([1]))
    binding = bound(session, {"a": a, "b": b}, {"b": a, "sum": b})
    for pair in [(1, 2), (2, 3), (3, 5), (5, 8)]:
        session.run_with_iobinding(binding)
        assert (a.numpy().item(), b.numpy().item()) == pair
