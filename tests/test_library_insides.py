"""What we use of other libraries without their promise. Each test names the one file that does."""

import ctypes
import inspect
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from modeleditor_runtime._cpu.fast.native import tasks
from modeleditor_runtime._webgpu.device import native
from modeleditor_runtime._webgpu.device.adapters import choose_adapter
from modeleditor_runtime._webgpu.device.options import Options

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("pattern", "file"),
    [
        (r"wgpu\.backends|\._internal\b|_the_instance|buffer\._device|\"_device\"", "native.py"),
        (r"hypothesis\.internal", "choices.py"),
        (r"dsession|nodemanager", "distribution.py"),
        (r"__basicsize__|map\(id, arrays", "tasks.py"),
        (r"RequestHandlerClass", "viewing.py"),
    ],
)
def test_one_file_knows_them(pattern, file):
    packages = ("modeleditor", "runtime", "conformance", "reports")
    sources = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    assert [path.name for path in sources if re.search(pattern, path.read_text("utf-8"))] == [file]


def test_wgpu_has_the_names_that_native_py_uses():
    from wgpu.backends.wgpu_native import _api

    source = inspect.getsource(native)
    names = {f"lib.{name}" for name in re.findall(r"\b(?:wgpu[A-Z]|WGPU\w+_)\w+", source)}
    names |= {*re.findall(r"\b_?api\.([\w.]+)", source), *re.findall(r"libf\.\w+", source)}
    assert {"lib.wgpuDevicePoll", "libf.wgpuBufferUnmap", "get_wgpu_instance"} <= names
    for name in sorted(names):
        assert attrgetter(name)(_api) is not None, name


def test_wgpus_objects_are_as_native_py_takes_them():
    from wgpu.backends.wgpu_native import _api

    device = choose_adapter(Options()).request_device_sync()
    buffer = device.create_buffer(size=4, usage="COPY_DST")
    assert native.device_of(buffer) is device, "GPUBuffer._device"
    assert native.has_loaded_drivers(), "_helpers._the_instance"
    for thing, c_type in ((device, "WGPUDevice"), (device.queue, "WGPUQueue"), (buffer, "WGPUBuffer")):
        assert _api.ffi.typeof(thing._internal) is _api.ffi.typeof(c_type)
    assert list(inspect.signature(_api.GPUBindGroup).parameters) == ["label", "internal", "device"]


def test_wgpus_finalisers_release_only_through_what_native_py_disables(monkeypatch):
    from wgpu.backends.wgpu_native import _api

    owners = (_api.GPUObjectBase, _api.GPUAdapter, _api.GPUDevice)
    buffer = choose_adapter(Options()).request_device_sync().create_buffer(size=4, usage="COPY_DST")
    with monkeypatch.context() as patch:
        for owner in owners:
            patch.setattr(owner, "_release", vars(owner)["_release"])
        native.disable_finalisers()
        buffer.__del__()
        assert buffer._internal is not None
    buffer.__del__()
    assert buffer._internal is None


def test_numpy_keeps_an_arrays_address_where_tasks_py_reads_it():
    whole = np.zeros((4, 6), np.float32)
    arrays = [whole, whole[1:, ::-2].T, np.frombuffer(b"bytes", np.uint8, offset=1)]
    structs = np.frombuffer(tasks.array_row(arrays), np.int64).tolist()
    found = [ctypes.c_int64.from_address(struct + 8 * tasks._DATA_FIELD).value for struct in structs]
    assert found == [array.ctypes.data for array in arrays]


def test_hypothesis_has_what_choices_py_replaces():
    """It would stay silent about these. The names that are imported or called fail by themselves."""
    from modeleditor_conformance._findings.shrinking import choices

    runner = choices.ConjectureRunner(lambda data: None, settings=choices._SETTINGS)
    assert runner.provider is choices.HypothesisProvider
    assert "self._maybe_draw_constant(" in inspect.getsource(choices.HypothesisProvider.draw_integer)


def test_xdist_has_what_distribution_py_sets(pytestconfig):
    from xdist.dsession import DSession
    from xdist.workermanage import NodeManager

    assert "if self.shouldstop" in inspect.getsource(DSession.pytest_runtestloop)
    assert DSession(pytestconfig).nodemanager is None
    manager = NodeManager(pytestconfig, ["socket=never-opened"])
    assert manager.specs[0].chdir == "pyexecnetcache"
    assert Path(pytest.__file__).parent in manager.roots
