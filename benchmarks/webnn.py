"""Our WebNN provider beside onnxruntime-web's, in one browser, and how far each is from our CPU's.

Both are driven from Python in the same way, so each time includes the trip to the page and back.
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import numpy as np
from rich import print
from rich.table import Table
from speed.workloads import WORKLOADS

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance._cases.trial import Variation
from modeleditor_conformance._targets.catalogue import parse_spec, start_backend

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from webnn_browser import pinned_browser


def timed(step: Any) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


@click.command()
@click.option("--rounds", default=15, show_default=True)
def main(rounds: int) -> None:
    if "MODELEDITOR_CHROMIUM" not in os.environ:
        os.environ["MODELEDITOR_CHROMIUM"] = str(pinned_browser())
    table = Table("Model", "Target", "First result, s", "Run, ms", "Nodes that fell back", "Off the CPU's by")
    plain = Variation()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        backends = {name: start_backend(parse_spec(name)) for name in ("webnn", "web-webnn")}
        for backend in backends.values():
            stack.callback(backend.shut_down)
            print(backend.describe())
        for name in ("MiniLM 1x128", "ResNet-50"):
            workload = WORKLOADS[name]
            model = me.load(workload.model(Path(folder))).to_proto()
            expected = workload.start(rt.InferenceSession(model, providers=["cpu"]))()
            steps, facts = {}, {}
            for target, backend in backends.items():
                start = time.perf_counter()
                session = backend.open(model, plain, Path(folder))
                runner = SimpleNamespace(run=lambda _, feeds, b=backend, s=session: b.run(s, feeds, plain))
                steps[target] = workload.start(runner)
                error = np.abs(steps[target]() - expected).max() / np.abs(expected).max()
                fallen = sum(node.fell_back for node in backend.placement(session, model, plain))
                facts[target] = f"{time.perf_counter() - start:.1f}", str(fallen), f"{error:.0e}"
            times = zip(*([*map(timed, steps.values())] for _ in range(rounds)), strict=True)
            for (target, (first, *rest)), seconds in zip(facts.items(), times, strict=True):
                table.add_row(name, target, first, f"{statistics.median(seconds) * 1000:.0f}", *rest)
    print(table)


if __name__ == "__main__":
    main()
