import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import gc, os, signal, sys, threading
import numpy as np, pytest
import modeleditor_runtime as rt
from small_models import one_node

X = np.float32([1, 2])

def session(provider, **keywords):
    return rt.InferenceSession(one_node("Neg"), providers=[provider], **keywords)

def in_child(check):
    if not os.fork():
        signal.alarm(60)
        check()
        sys.exit(7)  # With finalisers and exit handlers.
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7

def works(provider="webgpu"):
    assert session(provider, enable_fallback=False).run(None, {"x": X})[0].tolist() == [-1, -2]

def is_refused():
    binding = plain.io_binding()
    binding.bind_ortvalue_input("x", value)
    for use in (
        works,
        value.numpy,
        binding.synchronize_inputs,
        lambda: value.update_inplace(X),
        lambda: rt.OrtValue.ortvalue_from_numpy(X, "webgpu"),
        lambda: plain.run(None, {"x": X}),
        lambda: captured.run(None, {"x": value}),
    ):
        with pytest.raises(rt.ProviderUnavailable, match="spawn"):
            use()
    with pytest.warns(rt.FallbackWarning, match="spawn"):
        assert session("webgpu").get_providers() == ["CPUExecutionProvider"]
    assert rt.get_available_providers() == ["CPUExecutionProvider"]
    works("auto")
    value.dispose(), plain.close(), captured.close(), gc.collect()

in_child(works)
plain, captured = session("webgpu"), session(("webgpu", {"enable_graph_capture": True}))
value = rt.OrtValue.ortvalue_from_numpy(X, "webgpu")
captured.run(None, {"x": value})

holding, forked = threading.Event(), threading.Event()

def hold_every_lock():
    from modeleditor_runtime._webgpu.device.device import _opening
    with _opening, captured._runner.captured[0]._locks[os.getpid()], value._content.device.exclusive():
        holding.set()
        forked.wait()

threading.Thread(target=hold_every_lock, daemon=True).start()
holding.wait()
in_child(is_refused)
forked.set()
assert plain.run(None, {"x": value})[0].tolist() == [-1, -2]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_works_or_is_refused_at_once():
    folder = Path(__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=folder, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
