"""Times a big report: merging, rendering, and using its pages in Chromium. The results are synthetic."""

from __future__ import annotations

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from playwright.sync_api import Browser, sync_playwright

import modeleditor_reports as reports
from modeleditor_runtime.internal import find_browser

TARGETS = ["cpu", "webgpu", "reference", "ort-cpu", "ort-webgpu", "web-wasm", "web-webgpu"]
LABELS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
TYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"]
SHARDS = 4
MODEL = """<ir_version: 10, opset_import: ["": 21]>
g (float[4,8] x) => (float[4,8] y) <float w = {2}> { a = Mul(x, w) b = Relu(a) y = Add(b, x) }"""

SEARCH_AND_PAINT = """async (text) => {
    const box = document.querySelector("input[name=q]");
    box.value = text;
    box.dispatchEvent(new Event("input", { bubbles: true }));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""


def make_shard(index: int, cases: int, findings: int) -> reports.Results:
    rng = random.Random(index)
    results = reports.Results(runs=[reports.Run(shard=f"{index + 1}/{SHARDS}")], labels=LABELS)
    for _ in range(cases):
        label, dtype, opset = rng.choice(LABELS), rng.choice(TYPES), rng.choice([13, 18, 21])
        results.record_case(label, [f"rank:{rng.randrange(7)}", rng.choice(["empty", "nan", "broadcast"])])
        for target in TARGETS:
            verdict: reports.Verdict = "pass" if rng.random() < 0.9 else "unsupported"
            results.record_verdict(
                label,
                target,
                verdict,
                dtype=dtype,
                opset=opset,
                reason=f"no {dtype}",
                ratio=rng.random() ** 4,
            )
    model = onnx.parser.parse_model(MODEL)
    x = np.random.default_rng(index).standard_normal((4, 8), np.float32)
    results.findings = [
        reports.Finding(
            key=f"{index}-{number}",
            target=rng.choice(TARGETS),
            label=rng.choice(LABELS),
            verdict="wrong",
            message=f"y[0,{number % 8}] is {rng.random()}, expected {rng.random()}",
            graph=reports.Graph.of(model),
            inputs=[reports.Tensor.of("x", x)],
            outputs=[reports.Comparison.of("y", x, abs(x), 1e-6, x < 0)],
            script="print('a line of the script')\n" * 80,
            files={"model.onnx": model.SerializeToString(), "inputs.npz": rng.randbytes(1000)},
        )
        for number in range(findings)
    ]
    return results


@contextmanager
def timed(name: str) -> Iterator[None]:
    wall, processor = time.perf_counter(), time.process_time()
    yield
    print(f"{name:<16}{time.perf_counter() - wall:6.2f} s  ({time.process_time() - processor:.2f} s of CPU)")


def time_page(browser: Browser, path: Path) -> None:
    """In CPU time of the page's main thread, which other load on the machine disturbs least."""
    page = browser.new_page()
    page.goto(path.with_name("coverage.html").as_uri())  # Loads the fonts, as an open browser has.
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def clock() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    marks = [clock()]
    page.goto(path.as_uri())
    for text in ("", "c", "co", "conv", ""):
        page.evaluate(SEARCH_AND_PAINT, text)
        marks.append(clock())
    load, *searches = np.diff(marks)
    size = path.stat().st_size / 1e6
    print(f"{path.name:<16}{size:6.2f} MB, loads in {load:.0f} ms, slowest search {max(searches):.0f} ms")
    page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000, help="each runs on seven targets")
    parser.add_argument("--findings", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.json") for index in range(SHARDS)]
        for index, path in enumerate(paths):
            shard = make_shard(index, arguments.cases // SHARDS, arguments.findings // SHARDS)
            reports.write_results(shard, path)
        with timed("read and merge"):
            results = reports.merge_results(map(reports.read_results, paths))
        with timed("render"):
            site = reports.render_report(results, Path(folder, "site")).parent
        print(f"{'results.json':<16}{(site / 'results.json').stat().st_size / 1e6:6.2f} MB")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=find_browser(), args=["--disable-gpu"])
            for name in ("index.html", "findings.html", "compare.html", "accuracy.html"):
                time_page(browser, site / name)


if __name__ == "__main__":
    main()
