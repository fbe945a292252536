"""Long use leaves host and device memory flat."""

import gc

import numpy as np
import psutil
import pytest
from small_models import linear, with_float64_middle

import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.provider import WebGpuProvider

pytestmark = pytest.mark.slow
MEBIBYTE = 2**20
WEIGHTS = np.ones((256, 256), np.float32)


def assert_flat(work, count):
    """A fifth of the work fills the bounded caches; the whole must then add nothing."""
    device, readings = WebGpuProvider({}).device, []
    for steps in (range(count // 5), range(count)):
        for step in steps:
            work(step)
        gc.collect()
        readings.append((psutil.Process().memory_info().rss, device.heap.live_bytes))
    host, on_device = np.subtract(readings[1], readings[0]) / MEBIBYTE
    print(f"growth: {host:.1f} MiB on the host, {on_device:.1f} MiB on the device")
    assert host < 16 and on_device < 4


def test_runs_with_varying_shapes(open_session, provider):
    session, random = open_session(linear(WEIGHTS[:, :8]), provider), np.random.default_rng(0)
    assert_flat(
        lambda _: session.run(None, {"x": np.ones((random.integers(1, 400), 256), np.float32)}), 10_000
    )


def test_sessions_made_and_closed_some_failing(open_session, provider, tmp_path):
    unwritable = {"ep.context_enable": "1", "ep.context_file_path": tmp_path / "c.onnx"}
    (tmp_path / "c_webgpu.bin").mkdir()

    def work(step):
        with open_session(linear(WEIGHTS + step), provider) as session:
            session.run(None, {"x": WEIGHTS[:3]})
        if step % 5 == 0 and provider == "webgpu":
            with pytest.raises(OSError, match="folder"):
                open_session(linear(WEIGHTS + step), provider, unwritable)
        if step % 5 == 1:
            with pytest.raises(rt.FallbackDisabled):
                open_session(with_float64_middle(), "webgpu")

    assert_flat(work, 500)
