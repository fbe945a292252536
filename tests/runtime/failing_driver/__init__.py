"""Builds and steers driver.c, a Vulkan driver that fails on demand."""

import contextlib
import ctypes
import json
import os
import subprocess
from pathlib import Path

OUT_OF_MEMORY, LOST, SILENTLY = -2, -4, 0


def real_manifest():
    named = os.environ.get("VK_DRIVER_FILES", "").split(os.pathsep)[0]
    return Path(named) if named else next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)


def build(folder):
    """Returns the environment that makes a new process use it."""
    library, manifest = folder / "driver.so", folder / "driver.json"
    source = Path(__file__).with_name("driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    content = json.loads(real_manifest().read_text())
    real, content["ICD"]["library_path"] = content["ICD"]["library_path"], str(library)
    manifest.write_text(json.dumps(content))
    return {
        "VK_DRIVER_FILES": str(manifest),
        "REAL_DRIVER": str(real_manifest().parent / real) if "/" in real else real,
        "FAILING_DRIVER": str(library),
        "RUST_BACKTRACE": "0",
    }


class _Fault(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("made", "first", "end", "result"))


def _fault(call):
    return _Fault.in_dll(ctypes.CDLL(os.environ["FAILING_DRIVER"]), f"fault_{call}")


def calls_made(call):
    return _fault(call).made


@contextlib.contextmanager
def failing(call, result, after=0, times=2**40):
    fault = _fault(call)
    fault.first, fault.result = fault.made + after, result
    fault.end = fault.first + times
    try:
        yield
    finally:
        fault.end = 0
