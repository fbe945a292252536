"""Forks and threads."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from small_models import X, linear

import modeleditor_runtime as rt

FORKS = """
import faulthandler, os, sys, threading
import numpy as np, modeleditor as me, modeleditor_runtime as rt

faulthandler.dump_traceback_later(100, exit=True)
dtype = np.float64 if sys.argv[1] == "blas" else np.float32
model = me.Model()
gain = model.input("gain", dtype, [], default=1.0)
model.output(model.op.Erf(model.input("x", dtype, ["n", 512]) @ np.ones((512, 512), dtype)) * gain, "y")
session, feeds, stop = rt.InferenceSession(model), {"x": np.ones((128, 512), dtype)}, threading.Event()

def run_async():
    done, results = threading.Event(), []
    session.run_async(None, feeds, lambda outputs, *_: (results.extend(outputs), done.set()), None)
    done.wait()
    return results

WORK = {
    "compiled": lambda: session.run(None, feeds),
    "blas": lambda: session.run(None, feeds),
    "new sessions": lambda: rt.InferenceSession(model).run(None, {**feeds, "gain": 1.0}),
    "updates": lambda: (session.update_initializer("gain", np.ones((), dtype)), session.run(None, feeds))[1],
    "async": run_async,
}
work = WORK[sys.argv[1]]

def serve():
    while not stop.is_set():
        assert (work()[0] == 1).all()

thread = threading.Thread(target=serve)
thread.start()
for _ in range(12):  # The first forks meet the thread while it imports and compiles.
    if (child := os.fork()) == 0:
        import signal
        signal.alarm(60)
        os._exit(0 if (work()[0] == 1).all() and (session.run(None, feeds)[0] == 1).all() else 1)
    assert os.waitpid(child, 0)[1] == 0
assert thread.is_alive()
stop.set()
thread.join()
"""


@pytest.mark.parametrize("work", ["compiled", "blas", "new sessions", "updates", "async"])
def test_forking_while_another_thread_works(work):
    done = subprocess.run([sys.executable, "-c", FORKS, work], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


IMPATIENT = """
import os, threading
import numpy as np, modeleditor as me, modeleditor_runtime as rt
from modeleditor_runtime import _forking

_forking._LONGEST_WAIT_SECONDS = 0.05
model = me.Model()
model.output(-model.input("x", np.float32, [1]))
inside = threading.Event()

def stuck():
    with _forking.no_fork:
        inside.set()
        threading.Event().wait()

threading.Thread(target=stuck, daemon=True).start()
inside.wait()
if os.fork() == 0:
    rt.InferenceSession(model)
os.wait()
print(rt.InferenceSession(model).run(None, {"x": [1]})[0])
"""


def test_a_child_that_could_hang_raises_instead():
    done = subprocess.run([sys.executable, "-c", IMPATIENT], capture_output=True, text=True, timeout=60)
    assert '"spawn"' in done.stderr and done.stdout == "[-1.]\n"


class Pausing:
    """Run options that hold a run after it has chosen its program."""

    _adapters = ()

    def __init__(self):
        self.reached, self.go_on = threading.Event(), threading.Event()

    @property
    def terminate(self):
        self.reached.set()
        return not self.go_on.wait(60)


@pytest.mark.parametrize("disturbance", ["other inputs", "update", "set_providers", "close"])
def test_a_run_in_flight_keeps_its_program(provider, disturbance):
    model = linear()
    y = model.value("z")
    for number in range(7):
        y = y * model.input(f"gain{number}", np.float32, [], default=1.0)
    model.output(y, "scaled")
    session, pause, results = rt.InferenceSession(model, providers=[provider]), Pausing(), []
    (plain,) = session.run(["scaled"], {"x": X})
    thread = threading.Thread(
        target=lambda: results.extend(session.run(["scaled"], {"x": X, "gain0": 2.0}, pause))
    )
    thread.start()
    assert pause.reached.wait(60)
    if disturbance == "other inputs":
        for number in range(1, 7):
            session.run(None, {"x": X, f"gain{number}": 3.0})
    elif disturbance == "update":
        session.update_initializer("w", np.zeros((4, 8), np.float32))
    else:
        getattr(session, disturbance)()
    pause.go_on.set()
    thread.join()
    np.testing.assert_array_equal(results, [2 * plain])
