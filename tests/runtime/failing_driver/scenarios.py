"""What must hold when the driver fails. Each runs in a process that uses the failing driver."""

import contextlib
import gc
import itertools
import traceback
from unittest import mock

import numpy as np
import pytest
from small_models import WEIGHTS, X, linear, one_node

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.device import device, guard

from . import LOST, OUT_OF_MEMORY, SILENTLY, calls_made, failing


def session_of(model, options=None, **provider_options):
    return rt.InferenceSession(model, options, [("webgpu", provider_options)], enable_fallback=False)


def on_gpu(array):
    return rt.OrtValue.ortvalue_from_numpy(array, "webgpu")


def a_new_session_works():
    np.testing.assert_array_equal(session_of(linear()).run(["y"], {"x": X})[0], X @ WEIGHTS)


def every_kind_of_allocation():
    """Weights, scratch, uploads of several chunks, a large read-back, and tensors of the user's."""
    x = np.tile(X, (25_000, 1))
    with session_of(linear(), rt.SessionOptions(preferred_output_location={"z": "gpu-buffer"})) as session:
        value = on_gpu(x)
        value.update_inplace(2 * x)
        y, z = session.run(None, {"x": value})
        np.testing.assert_array_equal(y, 2 * x @ WEIGHTS)
        np.testing.assert_array_equal(z.numpy(), y + 1)


def no_room_for_each_buffer_in_turn():
    older = session_of(linear())
    refusals = 0
    for after in itertools.count():
        before = calls_made("vkCreateBuffer")
        try:
            with failing("vkCreateBuffer", OUT_OF_MEMORY, after):
                every_kind_of_allocation()
        except rt.OutOfMemory:
            refusals += 1
        np.testing.assert_array_equal(older.run(["y"], {"x": X})[0], X @ WEIGHTS)
        if refusals <= after and calls_made("vkCreateBuffer") - before <= after:
            break
    assert refusals >= 5


def a_full_device_fails_the_run_and_keeps_nothing():
    session = session_of(one_node("Neg"))
    session.run(None, {"x": [1.0]})
    held = device.open_device(device.Options()).heap.live_bytes
    with failing("vkAllocateMemory", OUT_OF_MEMORY):
        with pytest.raises(rt.OutOfMemory, match="no room for"):
            session.run(None, {"x": np.broadcast_to(np.float32(1), [30_000_000])})
        assert device.open_device(device.Options()).heap.live_bytes <= held
        assert session.run(None, {"x": [2.0]})[0] == -2


def one_refusal_is_met_by_making_room():
    session = session_of(one_node("Neg"))
    with failing("vkCreateBuffer", OUT_OF_MEMORY, times=1):
        assert session.run(None, {"x": [2.0]})[0] == -2


def no_room_for_wgpus_own_objects():
    """wgpu may serve a session from its pools without asking the driver, and then nothing is refused."""
    spared = []
    for call in (
        "vkCreateComputePipelines",
        "vkAllocateDescriptorSets",
        "vkAllocateCommandBuffers",
        "vkCreateDevice",
        "vkAllocateMemory",
    ):
        with mock.patch.object(device, "_ours", {}):
            if call not in ("vkCreateDevice", "vkAllocateMemory"):
                session_of(linear())
            before = calls_made(call)
            with failing(call, OUT_OF_MEMORY), contextlib.suppress(rt.OutOfMemory):
                a_new_session_works()
                assert calls_made(call) == before, f"a refusal of {call} went unnoticed"
                spared.append(call)
            a_new_session_works()
    assert len(spared) <= 1, spared


def _is_lost_in(call):
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [256, 256])
    model.output(x @ x, name="y")  # Long enough to be waited for.
    session, kept, feeds = session_of(model), on_gpu(X), {"x": np.ones((256, 256), np.float32)}
    with failing(call, LOST), pytest.raises(rt.DeviceLost):
        session.run(None, feeds)
    for use in (kept.numpy, lambda: session.run(None, feeds)):
        with pytest.raises(rt.DeviceLost):
            use()
    kept.dispose()
    session.close()
    gc.collect()
    a_new_session_works()


def a_lost_device_raises():
    for call in ("vkQueueSubmit", "vkWaitSemaphores", "vkGetSemaphoreCounterValue"):
        _is_lost_in(call)


def polling_notices_a_loss_where_an_abort_cannot_be_survived():
    def lost_while_waiting(self, *arguments):
        with failing("vkGetSemaphoreCounterValue", LOST):
            return real(self, *arguments)

    real, session = device.Native.map, session_of(linear())
    with mock.patch.object(guard, "SURVIVES_ABORTS", False):
        waits = calls_made("vkWaitSemaphores")
        long_run(session_of(chain()), rt.RunOptions())
        with mock.patch.object(device.Native, "map", lost_while_waiting), pytest.raises(rt.DeviceLost):
            session.run(None, {"x": X})
        assert calls_made("vkWaitSemaphores") == waits
    a_new_session_works()


def chain():
    """Three batches of small dispatches."""
    model = me.Model(opset=21)
    x = model.input("x", np.float32, [4])
    for _ in range(520):
        x = model.op.Softmax(x)
    model.output(x, name="y")
    return model


def long_run(session, run_options=None):
    np.testing.assert_allclose(session.run(None, {"x": X[0]}, run_options)[0], 0.25, rtol=1e-6)


def batches_are_not_waited_for():
    session = session_of(chain())
    long_run(session)
    submits, waits = calls_made("vkQueueSubmit"), calls_made("vkWaitSemaphores")
    long_run(session)
    assert calls_made("vkQueueSubmit") - submits == 3
    assert calls_made("vkWaitSemaphores") - waits <= 1


def each_discarded_batch_is_noticed():
    model = chain()
    for after in range(3):
        session = session_of(model)
        long_run(session)  # What stays in the buffers is the right answer, and still no proof.
        with failing("vkQueueSubmit", SILENTLY, after, 1), pytest.raises(rt.DeviceLost, match="discarded"):
            long_run(session)
    a_new_session_works()


def discarded_work_is_noticed_wherever_the_result_goes():
    def left_on_the_device(**provider_options):
        session = session_of(one_node("Neg", shape=X.shape), **provider_options)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", on_gpu(X))
        binding.bind_output("y", "webgpu")
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return lambda: session.run_with_iobinding(binding), binding

    for call, options, look in [
        ("vkQueueSubmit", {}, rt.IOBinding.copy_outputs_to_cpu),
        ("vkCmdDispatch", {}, rt.IOBinding.synchronize_outputs),
        ("vkQueueSubmit", {"enable_graph_capture": True}, rt.IOBinding.copy_outputs_to_cpu),
    ]:
        run, binding = left_on_the_device(**options)
        with failing(call, SILENTLY):
            run()
        run()
        with pytest.raises(rt.DeviceLost, match="discarded"):
            look(binding)

    value = on_gpu(X)
    value.numpy()
    with failing("vkCmdCopyBuffer", SILENTLY), pytest.raises(rt.DeviceLost, match="discarded"):
        value.numpy()


def lose_the_device_unnoticed():
    session_of(linear(), rt.SessionOptions(preferred_output_location="gpu-buffer")).run(None, {"x": X})
    for call in ("vkWaitSemaphores", "vkGetSemaphoreCounterValue"):
        _until_exit.enter_context(failing(call, LOST))


_until_exit = contextlib.ExitStack()
ALL = [
    no_room_for_each_buffer_in_turn,
    a_full_device_fails_the_run_and_keeps_nothing,
    one_refusal_is_met_by_making_room,
    no_room_for_wgpus_own_objects,
    a_lost_device_raises,
    polling_notices_a_loss_where_an_abort_cannot_be_survived,
    batches_are_not_waited_for,
    each_discarded_batch_is_noticed,
    discarded_work_is_noticed_wherever_the_result_goes,
]


def run(scenario):
    """Returns the traceback of a failure, as pytest's own exceptions cannot be pickled."""
    try:
        scenario()
    except BaseException:
        return traceback.format_exc()
    return None
