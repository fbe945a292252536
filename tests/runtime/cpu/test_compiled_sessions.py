"""What surrounds the compiled kernels: threads, memory, the disk cache, and the choice to use them."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._cpu.blas import BlasLimit

RELU_SCRIPT = """
import os, sys
import numpy as np, modeleditor as me, modeleditor_runtime as rt
model = me.Model()
model.output(model.op.Relu(model.input("x", np.float32, ["n"])), name="y")
session = rt.InferenceSession(model, providers=[("cpu", {"compiled_kernels": sys.argv[1], "threads": 2})])
def run():
    (y,) = session.run(None, {"x": np.tile(np.float32([-1, 1]), int(sys.argv[2]))})
    return y.sum() == int(sys.argv[2])
assert run()
if hasattr(os, "fork"):
    if not os.fork():
        os._exit(not run())
    assert os.wait()[1] == 0
print("llvmlite" in sys.modules)
"""


def uses_compiler(choice, size, **environment):
    command = [sys.executable, "-c", RELU_SCRIPT, choice, str(size)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip() == "True"


def layers(weights, **options):
    model = me.Model()
    x = model.input("x", weights[0].dtype, ["batch", len(weights[0])])
    for weight in weights:
        x = model.op.Tanh(model.op.MatMul(x, model.initializer(weight)))
    model.output(x, name="y")
    session = rt.InferenceSession(model, providers=[("cpu", options)])
    return lambda x: session.run(None, {"x": x})[0]


def test_small_models_and_those_that_opt_out_never_load_the_compiler():
    assert not uses_compiler("auto", 100)
    assert not uses_compiler("never", 1 << 20)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME")
def test_a_damaged_cache_is_rewritten_and_a_sound_one_is_reused(tmp_path):
    assert uses_compiler("auto", 1 << 20, XDG_CACHE_HOME=str(tmp_path))
    damaged, sound, *_ = (tmp_path / "modeleditor" / "cpu").iterdir()
    original, written = damaged.read_bytes(), sound.stat().st_mtime_ns
    damaged.write_bytes(original[:-40] + bytes(40))
    assert uses_compiler("auto", 1 << 20, XDG_CACHE_HOME=str(tmp_path))
    assert (damaged.read_bytes(), sound.stat().st_mtime_ns) == (original, written)


def test_results_depend_on_neither_threads_nor_packing_nor_other_runs(normal):
    weights = [normal(400, 400) / 20 for _ in range(3)]
    inputs = [normal(batch, 400) for batch in (1, 30, 31, 200)] * 25
    alone = layers(weights, compiled_kernels="always", threads=1, pack_weights=0)
    expected = [alone(x) for x in inputs[:4]] * 25
    np.testing.assert_allclose(expected[1], layers(weights, compiled_kernels="never")(inputs[1]), atol=1e-5)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(layers(weights, compiled_kernels="always", threads=3), inputs))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("pack_weights", [False, True])
def test_weights_are_copied_only_for_a_second_run_and_only_if_allowed(normal, dtype, pack_weights):
    weights = [normal(512, 512).astype(dtype) for _ in range(16)]
    x, size = normal(8, 512).astype(dtype), sum(weight.nbytes for weight in weights)
    layers(weights)(x)
    run, peaks = layers(weights, pack_weights=pack_weights), []
    tracemalloc.start()
    try:
        for _ in range(2):
            run(x)
            peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    assert peaks[0] < size / 3
    assert (peaks[1] > size) == pack_weights


def test_blas_gets_its_threads_back_after_overlapping_runs():
    def counts():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(3, "blas"):
        if counts() != {3}:
            pytest.skip("this BLAS has no adjustable threads")
        first, second = BlasLimit(1), BlasLimit(2)
        first.__enter__()
        with second:
            assert min(counts()) == 1
            first.__exit__()
            assert min(counts()) == 2
        assert counts() == {3}


def test_a_node_with_more_inputs_than_its_planner_takes_runs_by_its_definition():
    model = me.Model()
    x = model.input("x", np.float32, [3])
    model.output(model.op.Max(x, -x, np.float32(2)), name="y")
    session = rt.InferenceSession(model, providers=[("cpu", {"compiled_kernels": "always"})])
    assert session.run(None, {"x": np.float32([-3, 1, 4])})[0].tolist() == [3, 2, 4]
