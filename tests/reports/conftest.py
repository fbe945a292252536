"""Sample results, and a real Chromium that fails a test on any console error or outside request."""

import os
import shutil
from datetime import UTC, datetime

import numpy as np
import onnx.parser
import pytest

from modeleditor_reports import Check, CheckedNode, Comparison, Finding, Graph, Results, Run, Tensor

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
g (float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}, float[2,3] scaled, float[2,3] leaky> {
    scaled = Mul(x, w)
    leaky = LeakyRelu<alpha = 0.1>(scaled)
    y = Add(leaky, x)
}
"""


def sample_finding(**fields):
    model = onnx.parser.parse_model(MODEL)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    expected = x * np.float32([2, 3, 4])
    actual = expected.copy()
    actual[1, 2] = 20.5
    defaults = {
        "key": "last-lane",
        "target": "gpu",
        "label": "Add",
        "verdict": "wrong",
        "message": "y[1,2] is 20.5, expected 20",
        "dtype": "float32",
        "opset": 21,
        "graph": Graph.of(model),
        "inputs": [Tensor.of("x", x)],
        "outputs": [Comparison.of("y", expected, actual, np.full((2, 3), 1e-5), expected != actual)],
        "variation": {"weights": "memory"},
        "agreement": {"cpu": "pass", "gpu": "wrong"},
        "script": "import onnx\n\nprint(onnx.load('model.onnx').graph.name)\n",
        "files": {"model.onnx": model.SerializeToString()},
    }
    return Finding(**defaults | fields)


def sample_results(day=10):
    results = Results(
        runs=[
            Run(
                command="modeleditor conformance --seed 7", seed=7, started=datetime(2026, 3, day, tzinfo=UTC)
            )
        ],
        targets={"cpu": {"version": "1.0"}, "gpu": {"adapter": "Test Adapter"}},
        labels=["Add", "Conv", "Det", "Relu", "Scan", "Sqrt", "TopK"],
        findings=[
            sample_finding(),
            sample_finding(
                key="pads",
                label="Conv",
                verdict="crash",
                status="known",
                message="segfault",
                agreement={"cpu": "error", "gpu": "crash"},
            ),
            sample_finding(
                key="pads",
                label="Conv",
                target="cpu",
                verdict="error",
                status="known",
                message="bad pads",
                agreement={"cpu": "error", "gpu": "crash"},
            ),
            sample_finding(key="zero", label="Relu", status="fixed", message="lost the sign of zero"),
        ],
    )
    for label, on_cpu, on_gpu in [
        ("Add", "pass", "wrong"),
        ("Conv", "error", "crash"),
        ("Relu", "pass", "pass"),
        ("Det", "pass", "unsupported"),
        ("TopK", "pass", "fell_back"),
        ("Sqrt", "pass", None),
    ]:
        for dtype, opset in [("float32", 13), ("float32", 21), ("float16", 21)]:
            results.record_case(label, ["rank:2", "nan"] if opset == 13 else ["rank:0"])
            for target, verdict in [("cpu", on_cpu), ("gpu", on_gpu)]:
                if verdict == "wrong" and dtype == "float16":
                    verdict = "pass"
                if verdict:
                    ratio = {"pass": 0.25, "wrong": 5e4}.get(verdict)
                    reason = f"why {verdict}"
                    results.record_verdict(
                        label, target, verdict, dtype=dtype, opset=opset, reason=reason, ratio=ratio
                    )
    return results


def sample_check():
    nodes = [
        CheckedNode(
            name=f"layer{index}",
            op_type="Add",
            verdict="pass",
            ratio=0.01 * (index % 9),
            accumulated=0.3,
            provider="gpu",
        )
        for index in range(40)
    ]
    nodes[25].verdict, nodes[25].ratio = "wrong", float("inf")
    nodes[7].provider, nodes[7].fell_back, nodes[7].reason = "cpu", True, "no float64"
    check = Check(
        model="net.onnx", target="gpu", verdict="wrong", nodes=nodes, first_wrong=25, finding="last-lane"
    )
    return Results(runs=[Run()], targets={"gpu": {}}, checks=[check], findings=[sample_finding()])


@pytest.fixture
def make_finding():
    return sample_finding


@pytest.fixture
def make_results():
    return sample_results


@pytest.fixture
def results():
    return sample_results()


@pytest.fixture
def check_results():
    return sample_check()


# Not session-wide: Playwright keeps an event loop running, which other tests' asyncio would trip over.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = os.environ.get("MODELEDITOR_CHROMIUM") or shutil.which("chromium")
    if not executable:
        pytest.skip("needs chromium on PATH, or its path in MODELEDITOR_CHROMIUM")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    problems = []
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], has_touch=True)
    page = context.new_page()
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on(
        "request",
        lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1:")) or problems.append(r.url),
    )
    yield page
    context.close()
    assert not problems
