"""Sessions leave the user's process as they found it."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import ctypes, gc, inspect, locale, logging, os, random, signal, sys, threading, warnings
import cffi.cparser, numpy as np, scipy.special, sympy, threadpoolctl, wgpu.backends.wgpu_native as wgpu

def c_handler(number):
    action = (ctypes.c_void_p * 64)()
    ctypes.CDLL(None).sigaction(number, None, action)
    return action[0]

def functions(owners):
    return {(id(o), name): id(f) for o in owners for name, f in vars(o).items() if inspect.isroutine(f)}

def state():
    ffi, classes = wgpu._api.ffi, [c for c in vars(wgpu._api).values() if isinstance(c, type)]
    return {
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), gc.callbacks.copy()),
        "signal handlers": {number: c_handler(number) for number in signal.valid_signals()},
        "wgpu": functions([wgpu._api, wgpu._helpers, *classes]),
        "cffi": functions([cffi.FFI, cffi.cparser.Parser, ffi, ffi._parser]),
        "BLAS threads": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "environment": (dict(os.environ), os.getcwd(), locale.setlocale(locale.LC_ALL)),
        "warnings": (warnings.filters.copy(), warnings.showwarning, np.geterr()),
        "logging": (logging.root.level, logging.root.handlers.copy()),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval()),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook),
        "random numbers": (random.getstate(), np.random.get_state()[1].tobytes()),
    }

switches = []
gc.disable = lambda: switches.append("the collector was paused")
threadpoolctl.threadpool_limits(3)
before = state()

import modeleditor_runtime as rt
from small_models import X, linear

for provider in [("cpu", {"threads": 1}), ("cpu", {"compiled_kernels": "always"}), "webgpu"]:
    with rt.InferenceSession(linear(), providers=[provider], enable_fallback=False) as session:
        session.run(None, {"x": X})
        changed = [name for name, now in state().items() if now != before[name]]
        assert not changed, (provider, changed)
assert state() == before
assert not switches, switches
"""


@pytest.mark.skipif(sys.platform == "win32", reason="reads signal handlers through libc")
def test_making_and_running_sessions_changes_nothing_else():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
