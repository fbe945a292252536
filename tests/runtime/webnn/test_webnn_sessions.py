"""The WebNN provider in a real browser: tensors, weights, options, and the browser's life."""

import contextlib
import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime._webnn import browser as browsers
from modeleditor_runtime._webnn import executable

pytestmark = pytest.mark.usefixtures("webnn_browser")

X = np.float32([[1, -2], [3, 4]])
WEIGHT = np.arange(512, dtype=np.float32).reshape(2, 256)
# Notes each call of these methods in the page.
SPY = """() => {
    if (!globalThis.calls) {
        for (const [owner, name] of [
            [MLContext, "readTensor"], [MLContext, "dispatch"], [MLTensor, "destroy"], [MLGraph, "destroy"],
            [MLGraphBuilder, "build"],
        ]) {
            const original = owner.prototype[name];
            owner.prototype[name] = function (...given) {
                calls.push(`${owner.name}.${name}`);
                return original.apply(this, given);
            };
        }
    }
    const noted = globalThis.calls ?? [];
    globalThis.calls = [];
    return noted;
}"""


def model_of(function, *inputs):
    model = me.Model()
    values = [model.input(name, np.float32, ["rows", 2]) for name in inputs or ["x"]]
    model.output(function(model, *values), name="y")
    return model


DOUBLE = model_of(lambda model, x: x * 2)


def weighted(weight=WEIGHT):
    return model_of(lambda model, x: x @ model.initializer(weight, name="w"))


def browser_of(session):
    return session._providers.preferred._context.browser


def calls_since(session):
    """What WebNN has been asked since the last call of this."""
    gc.collect()
    browser_of(session).call("release", [])
    return browser_of(session).on_page(lambda page: page.tab.evaluate(SPY))


def browser_processes():
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * any("WebMachineLearning" in part for part in process.cmdline())
    return found


def assert_gone(processes):
    def lives(process):
        with contextlib.suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 30
    while any(map(lives, processes)):
        assert time.monotonic() < deadline, list(filter(lives, processes))
        time.sleep(0.05)


def test_two_sessions_chain_through_an_ml_tensor_and_nothing_is_read_back(open_session):
    first = open_session(DOUBLE, "webnn", preferred_output_location="ml-tensor")
    second = open_session(weighted(), "WebNNExecutionProvider", preferred_output_location="ml-tensor")
    calls_since(first)
    (middle,) = first.run(None, {"x": X})
    (last,) = second.run(None, {"x": middle})
    calls = calls_since(first)
    assert (middle.location, last.location, last.device_name()) == ("ml-tensor", "ml-tensor", "webnn")
    assert (calls.count("MLContext.dispatch"), calls.count("MLContext.readTensor")) == (2, 0)
    np.testing.assert_array_equal(last.numpy(), X * 2 @ WEIGHT)
    assert calls_since(first) == ["MLContext.readTensor"]
    middle.dispose()
    del last
    assert calls_since(first) == ["MLTensor.destroy"] * 2


def test_a_cache_grows_in_the_browser_from_empty(open_session):
    model = model_of(lambda model, past, x: model.op.Concat(past, x, axis=0), "past", "x")
    session = open_session(model, "webnn", preferred_output_location={"y": "ml-tensor"})
    cache = rt.OrtValue.ortvalue_from_numpy(X[:0], "webnn")
    calls_since(session)
    for row in X:
        (cache,) = session.run(None, {"past": cache, "x": row[None]})
    assert "MLContext.readTensor" not in calls_since(session)
    np.testing.assert_array_equal(cache.numpy(), X)


def test_io_binding_with_one_tensor_in_every_place(open_session):
    session = open_session(model_of(lambda model, a, b: a + b, "a", "b"), "webnn")
    tensor, binding = rt.OrtValue.ortvalue_from_numpy(X, "ml-tensor", session=session), session.io_binding()
    binding.bind_ortvalue_input("a", tensor)
    binding.bind_ortvalue_input("b", tensor)
    binding.bind_ortvalue_output("y", tensor)
    calls_since(session)
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert "MLContext.readTensor" not in calls_since(session)
    binding.synchronize_outputs()
    np.testing.assert_array_equal(tensor.numpy(), X * 4)


def test_a_tensor_of_another_context_or_provider_is_copied(open_session):
    apart = open_session(DOUBLE, ("webnn", {"context": "apart"}), preferred_output_location="ml-tensor")
    (y,) = apart.run(None, {"x": X})
    for provider in ("webnn", "cpu"):
        np.testing.assert_array_equal(open_session(DOUBLE, provider).run(None, {"x": y})[0], X * 4)


@pytest.mark.parametrize(
    ("array", "name"), [(np.array(["a"]), "string"), (np.zeros(1), "float64"), (np.int16([1]), "int16")]
)
def test_what_cannot_be_an_ml_tensor_is_refused_by_name(array, name):
    with pytest.raises(rt.Error, match=name):
        rt.OrtValue.ortvalue_from_numpy(array, "webnn")


def test_weights_reach_the_page_once_and_can_be_updated(open_session, monkeypatch):
    sent, call = [], browsers.Browser.call

    def noting(self, name, request, parts=()):
        sent.extend(len(part) for part in parts if len(part) >= WEIGHT.nbytes)
        return call(self, name, request, parts)

    monkeypatch.setattr(browsers.Browser, "call", noting)
    session = open_session(weighted(), "webnn")
    for rows in (1, 2, 3):
        x = np.ones((rows, 2), np.float32)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x @ WEIGHT)
    assert sent == [WEIGHT.nbytes]
    session.update_initializer("w", -WEIGHT)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X @ -WEIGHT)


def test_a_large_partition_keeps_few_graphs_built(open_session, monkeypatch):
    monkeypatch.setattr(executable, "_KEPT_BYTES", 1)
    session = open_session(weighted(), "webnn")
    session.run(None, {"x": X})
    calls_since(session)
    for rows in (1, 3, 2):
        x = np.ones((rows, 2), np.float32)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x @ WEIGHT)
    calls = calls_since(session)
    assert calls.count("MLGraphBuilder.build") - calls.count("MLGraph.destroy") == 1
    session.close()


def test_threads_share_a_session(open_session):
    session = open_session(DOUBLE, "webnn")
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda n: session.run(None, {"x": np.full((n % 3 + 1, 2), n, np.float32)})[0], range(12)
        )
        assert [y.flat[0] for y in results] == list(range(0, 24, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="another browser may have an NPU")
def test_the_device_that_is_really_used_is_reported(open_session):
    npu = ("webnn", {"deviceType": "npu", "power_preference": "low-power"})
    with pytest.raises(rt.ProviderUnavailable, match="on its cpu, and not on the npu"):
        open_session(DOUBLE, npu)
    with pytest.warns(rt.FallbackWarning, match="on its cpu, and not on the npu"):
        session = rt.InferenceSession(DOUBLE, providers=[npu])
    facts = session.describe_providers()["webnn"]
    assert (facts["device"], facts["requested_device"]) == ("cpu", "npu")


@pytest.mark.parametrize("mark", ["--type=renderer", "--no-startup-window"])
def test_a_browser_that_dies_fails_its_sessions_and_the_next_starts_another(open_session, mark):
    browsers.stop_all()
    session = open_session(DOUBLE, "webnn")
    session.run(None, {"x": X})
    processes = browser_processes()
    doomed = [process for process in processes if mark in " ".join(process.cmdline())]
    for process in doomed:
        process.kill()
    assert_gone(doomed)
    if "renderer" not in mark:  # A new session may be the first to notice.
        open_session(DOUBLE, "webnn")
    for _ in range(2):
        with pytest.raises(rt.DeviceLost, match="make a new session"):
            session.run(None, {"x": X})
    assert_gone(processes)
    np.testing.assert_array_equal(open_session(DOUBLE, "webnn").run(None, {"x": X})[0], X * 2)


def test_the_browser_ends_after_its_last_user(open_session, monkeypatch):
    browsers.stop_all()
    monkeypatch.setattr(browsers, "LINGER_SECONDS", 0.0)
    session = open_session(DOUBLE, "webnn", preferred_output_location="ml-tensor")
    (y,), processes = session.run(None, {"x": X}), browser_processes()
    session.close()
    time.sleep(0.6)
    np.testing.assert_array_equal(y.download(), X * 2)
    assert processes
    assert_gone(processes)


def test_a_killed_program_leaves_no_browser():
    code = "import modeleditor_runtime as rt; x = rt.OrtValue.ortvalue_from_numpy([1], 'webnn')"
    code += "; print(); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as program:
        assert program.stdout.readline()
        processes = psutil.Process(program.pid).children(recursive=True)
        program.kill()
    assert processes
    assert_gone(processes)


@pytest.mark.parametrize(
    ("browser", "words"),
    [
        ("nowhere", "is not a program"),
        (sys.executable, "did not start"),
        ("/usr/bin/chromium", "install a current Chrome"),
    ],
)
def test_a_browser_without_webnn_is_a_clear_error(open_session, monkeypatch, browser, words):
    if browser.endswith("chromium") and not os.access(browser, os.X_OK):
        pytest.skip("needs a distribution's Chromium")
    browsers.stop_all()
    monkeypatch.setenv("MODELEDITOR_CHROMIUM", browser)
    with pytest.raises(rt.ProviderUnavailable, match=words):
        open_session(DOUBLE, "webnn")
    assert_gone(browser_processes())
