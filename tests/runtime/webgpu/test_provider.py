import gc
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import wgpu
from click.testing import CliRunner

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance._cli import main
from modeleditor_runtime._webgpu.device import adapters, device, tiles
from modeleditor_runtime._webgpu.device.options import Options
from modeleditor_runtime._webgpu.provider import WebGpuProvider

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def squaring():
    model = me.Model(opset=21)
    x = model.input("x", np.float32, ["rows", 3])
    model.output(model.op.MatMul(x, model.op.Transpose(x), name="square"), name="y")
    return model


def test_onnxruntimes_spellings_and_strings():
    given = {"ep.webgpuexecutionprovider.powerPreference": "low-power", "deviceId": "0", "core_only": "1"}
    expected = Options(power_preference="low-power", adapter_index=0, core_only=True)
    session = rt.InferenceSession(squaring(), providers=[("webgpu", {**given, "preferredLayout": "NHWC"})])
    assert session._providers.preferred.settings == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel_famly": "auto"}, "unknown webgpu option 'kernel_famly'"),
        ({"core_only": "perhaps"}, "'core_only' must be one of"),
        ({"adapter_index": -1}, "whole number"),
        ({"device": "cuda"}, "must be a wgpu.GPUDevice"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rt.InvalidArgument, match=message):
        WebGpuProvider(options)


def test_no_adapter_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(adapters, "_adapters", tuple)
    monkeypatch.setattr(adapters.sys, "platform", "linux")
    with pytest.raises(rt.ProviderUnavailable, match="apt install mesa-vulkan-drivers"):
        WebGpuProvider({})


def test_core_only_really_limits_the_device():
    handle = WebGpuProvider({"core_only": True}).device.handle
    assert handle.limits["max-storage-buffers-per-shader-stage"] == 8
    assert not handle.features & {"subgroup", "shader-f16", "shader-int64"}


def test_a_lost_device_is_a_typed_error_and_is_replaced(open_session, monkeypatch):
    monkeypatch.setattr(device, "_ours", {})
    session, kept = open_session(squaring(), "webgpu"), WebGpuProvider({}).upload(X)
    session.run(None, {"x": X})
    kept.device.handle.destroy()
    with pytest.raises(rt.DeviceLost):
        session.run(None, {"x": X})
    with pytest.raises(rt.DeviceLost):
        kept.download()
    session.close()
    np.testing.assert_array_equal(open_session(squaring(), "webgpu").run(None, {"x": X})[0], X @ X.T)


def test_sessions_leave_nothing_in_wgpu(open_session):
    def native_objects_after(sessions):
        for _ in range(sessions):
            with open_session(squaring(), "webgpu") as session:
                session.run(None, {"x": X})
        gc.collect()
        return wgpu.diagnostics.wgpu_native_counts.get_dict()["total"]["count"]

    settled = native_objects_after(3)
    assert native_objects_after(20) <= settled


def test_another_devices_buffer_is_refused(new_device):
    buffer = new_device().create_buffer(size=24, usage="STORAGE|COPY_SRC")
    with pytest.raises(rt.InvalidArgument, match="another device"):
        WebGpuProvider({}).wrap(buffer, np.float32, [2, 3])


def test_threads_with_their_own_shapes(open_session):
    session = open_session(squaring(), "webgpu")

    def square(rows):
        x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
        return np.array_equal(session.run(None, {"x": x})[0], x @ x.T)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(square, [*range(2, 9)] * 20))


@pytest.mark.parametrize("core_only", [False, True])
def test_profiles_time_each_kernel(tmp_path, core_only):
    options = rt.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session = rt.InferenceSession(squaring(), options, [("webgpu", {"core_only": core_only})])
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X @ X.T)
    (event,) = (e for e in json.loads(Path(session.end_profiling()).read_bytes()) if e["cat"] == "Node")
    has_clock = "timestamp-query" in WebGpuProvider({"core_only": core_only}).describe()["features"]
    assert event["args"]["clock"] == ("gpu" if has_clock else "host")
    assert event["args"]["kernel"].startswith("product") and event["dur"] > 0


def test_tune_remembers_its_choice(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles.platformdirs, "user_cache_path", lambda name: tmp_path)
    only = tiles.Tiles("software", 4, 4, 1, 4)
    default = tiles.CANDIDATES["software"][0]
    monkeypatch.setitem(tiles.CANDIDATES, "software", [only])
    result = CliRunner().invoke(main, ["tune", "--family", "software", "--size", "40"])
    assert result.exit_code == 0, result.output
    monkeypatch.setitem(tiles.CANDIDATES, "software", [default, only])
    assert WebGpuProvider({"kernel_family": "software"}).tiles == only
    tiles.tuning_file().write_text("{")
    with pytest.warns(UserWarning, match="modeleditor tune"):
        assert WebGpuProvider({"kernel_family": "software"}).tiles == default
