"""Batches, the order of copies, waiting, and the thread that submits."""

import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from small_models import one_node

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu import provider as provider_module
from modeleditor_runtime._webgpu.device import bind_groups
from modeleditor_runtime._webgpu.device import device as device_module
from modeleditor_runtime._webgpu.device.batches import cut_batches
from modeleditor_runtime._webgpu.device.native import Native
from modeleditor_runtime._webgpu.device.tiles import CANDIDATES
from modeleditor_runtime._webgpu.provider import WebGpuProvider

X = np.float32([1, 2])


@pytest.fixture
def submissions(monkeypatch):
    """The launches of each, without the tally's."""
    seen, real = [], Native.submit

    def submit(self, before, cleared, launches, *rest):
        seen.append(launches[:-1])
        return real(self, before, cleared, launches, *rest)

    monkeypatch.setattr(Native, "submit", submit)
    return seen


def on_gpu(array):
    return rt.OrtValue.ortvalue_from_numpy(array, "webgpu")


def test_batches_are_cut_by_work_and_by_count():
    works = [3, 3, 3, 20, 1, 1]
    assert [works[batch] for batch in cut_batches(works, 8)] == [[3, 3], [3], [20], [1, 1]]
    assert [len(range(600)[batch]) for batch in cut_batches([0] * 600, 8)] == [256, 256, 88]


@pytest.mark.parametrize(
    ("graph", "shapes"),
    [
        (lambda m, a, b: a @ b, [(70, 300), (300, 70)]),
        (lambda m, x: m.op.Softmax(x), [(130, 300)]),
        (lambda m, x: m.op.ReduceSum(x, [1]), [(300, 200)]),
        (lambda m, x: m.op.MaxPool(x, kernel_shape=[9, 9]), [(1, 2, 30, 30)]),
        (lambda m, q, k: m.op.Attention(q, k, k), [(1, 2, 70, 8), (1, 2, 200, 8)]),
    ],
    ids=["product", "rows", "reduce", "window", "attention"],
)
def test_one_long_kernel_is_spread_over_batches(
    run_graph, normal, submissions, monkeypatch, family, graph, shapes
):
    arrays = [normal(*shape) for shape in shapes]
    whole = run_graph(graph, *arrays, kernel_family=family)
    assert len(submissions) == 1
    monkeypatch.setattr(WebGpuProvider({}).device, "batch_work", 1 << 19)
    np.testing.assert_array_equal(run_graph(graph, *arrays, kernel_family=family), whole)
    assert len(submissions) >= 3


def test_terminate_stops_a_run_between_batches(open_session, submissions, monkeypatch):
    class StopsSoon(rt.RunOptions):
        terminate = property(lambda _: len(submissions) >= 3, lambda *_: None)

    monkeypatch.setattr(WebGpuProvider({}).device, "batch_work", 1)
    session, x = open_session(one_node("Neg"), "webgpu"), np.ones(64 * 4 * 10, np.float32)
    with pytest.raises(rt.Fail, match="terminate"):
        session.run(None, {"x": x}, StopsSoon())
    assert len(submissions) == 3
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_synchronizing_waits_for_the_device(open_session, side):
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [256, 256])
    model.output(x @ x, name="y")
    session, device = open_session(model, "webgpu"), WebGpuProvider({}).device
    binding, value = session.io_binding(), on_gpu(np.ones((256, 256), np.float32))
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "webgpu")
    session.run_with_iobinding(binding)
    getattr(binding, f"synchronize_{side}")()
    native = device.native
    assert native._lib.wgpuDevicePoll(device.handle._internal, False, native._ffi.NULL), "the queue is empty"


def test_copies_keep_their_order_and_their_buffers():
    first, second, large = on_gpu(X), on_gpu(X), np.arange(5_000_000, dtype=np.float32)
    first.update_inplace(2 * X)
    second.update_inplace(first)
    first.update_inplace(3 * X)
    first.dispose()
    WebGpuProvider({}).close()
    np.testing.assert_array_equal(on_gpu(large).numpy(), large)
    np.testing.assert_array_equal(second.numpy(), 2 * X)


def test_a_buffer_that_the_user_holds_is_never_behind():
    value = on_gpu(X)
    buffer = value.gpu_buffer
    for expected in (X, 2 * X):
        assert buffer._device.queue.read_buffer(buffer, 0, 8) == expected.tobytes()
        value.update_inplace(2 * X)


def test_a_destroyed_buffer_of_the_users_spoils_nothing_else(open_session):
    session, kept = open_session(one_node("Neg"), "webgpu"), on_gpu(X)
    buffer = WebGpuProvider({}).device.handle.create_buffer(size=8, usage="STORAGE|COPY_SRC|COPY_DST")
    value = rt.OrtValue.from_gpu_buffer(buffer, np.float32, [2], session=session)
    buffer.destroy()
    for use in (value.numpy, lambda: value.update_inplace(X), lambda: session.run(None, {"x": value})):
        with pytest.raises(rt.InvalidArgument, match="destroyed"):
            use()
    np.testing.assert_array_equal(session.run(None, {"x": kept})[0], -X)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_during_the_wait_ends_the_run_and_not_the_session(open_session, monkeypatch):
    def interrupted(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.05)
        real(*arguments)

    real, session = Native.map, open_session(one_node("Neg"), "webgpu")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Native, "map", interrupted)
        session.run(None, {"x": X})
    signal.signal(signal.SIGINT, before)
    np.testing.assert_array_equal(session.run(None, {"x": 2 * X})[0], -2 * X)


def test_a_finaliser_may_close_a_session_during_anothers_run(open_session, monkeypatch):
    def closing(*arguments):
        other.close()
        real(*arguments)

    real, device = Native.map, WebGpuProvider({}).device
    session, other = (open_session(one_node("Neg"), "webgpu") for _ in range(2))
    for each in (session, other):
        each.run(None, {"x": X})
    held = device.heap.live_bytes
    monkeypatch.setattr(Native, "map", closing)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], -X)
    assert device.heap.live_bytes < held


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such handler")
def test_another_threads_abort_still_ends_the_process():
    program = """
import ctypes, resource, runpy, sys, threading
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
guard = runpy.run_path(sys.argv[1])["Guard"]()
other = threading.Thread(target=ctypes.CDLL(None).abort)
guard.call(lambda: (other.start(), other.join()))
"""
    path = device_module.__file__.replace("device.py", "guard.py")
    assert subprocess.run([sys.executable, "-c", program, path], timeout=60).returncode == -signal.SIGABRT


@pytest.mark.parametrize("room", [16384, 8192])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_every_tile_choice_fits_workgroup_memory(run_graph, monkeypatch, dtype, room):
    def measure(self, key, source=None):
        counts = re.findall(r"var<workgroup> \w+: array<Four, (\d+)>", device_module.render(key))
        assert 0 < sum(map(int, counts)) * 4 * np.dtype(dtype).itemsize <= room
        raise StopIteration  # Compiling them all would take long.

    monkeypatch.setitem(WebGpuProvider({}).device.limits, "max-compute-workgroup-storage-size", room)
    monkeypatch.setattr(device_module.Device, "pipeline", measure)
    for tiles in CANDIDATES["hardware"]:
        monkeypatch.setattr(provider_module, "tiles_for", lambda adapter, family, tiles=tiles: tiles)
        with pytest.raises(StopIteration):
            run_graph(lambda m, x: x @ x, np.ones((64, 64), dtype))


def test_a_plan_may_need_more_bind_groups_than_are_cached(new_device, monkeypatch):
    monkeypatch.setattr(bind_groups, "_MAX_BIND_GROUPS", 2)
    handle, model = new_device(), me.Model(opset=21)
    y = model.input("x", np.float32, ["n", 2])
    for factor in range(1, 6):
        y = y @ model.initializer(np.eye(2, dtype=np.float32) * factor)
    model.output(y, name="y")
    groups = (provider := WebGpuProvider({"device": handle})).device.bind_groups
    with rt.InferenceSession(model, providers=[("webgpu", {"device": handle})]) as session:
        for rows in (1, 1, 500, 1):
            x = np.tile(X, (rows, 1))
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], 120 * x)
            assert len(groups) == 2
    assert not provider.device.bind_groups
