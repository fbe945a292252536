"""Simplifying beside onnxslim, from file to file, on real exports.

Exits with 1 if any export is left with more nodes or gives other outputs in onnxruntime, or if the total time
is longer. The time is this process's CPU time, and the tools take turns on each file.
"""

from __future__ import annotations

import contextlib
import gc
import io
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import exports
import numpy as np
import onnx
import onnxruntime
import onnxslim
from rich.console import Console
from rich.table import Table

import modeleditor as me
from modeleditor_runtime.internal import simplified

TOLERANCE = 1e-4  # of an output's largest value
BATCHES = (1, 3)


def ours(source: Path, target: Path) -> None:
    simplified(me.load(source))[0].save(target)


def theirs(source: Path, target: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        onnxslim.slim(str(source), str(target))


def timed(tool: Callable[[Path, Path], None], source: Path, target: Path) -> float:
    gc.collect()
    start = time.process_time()
    tool(source, target)
    return time.process_time() - start


def node_count(path: Path) -> int:
    return len(me.load(path).find())


def outputs(path: Path, name: str, batches: tuple[int, ...]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return [output for batch in batches for output in session.run(None, exports.feeds(name, batch))]


def difference(expected: list[np.ndarray], found: list[np.ndarray]) -> float:
    if [array.shape for array in expected] != [array.shape for array in found]:
        return np.inf
    return float(
        np.max([np.abs(a - b).max() / np.abs(a).max() for a, b in zip(expected, found, strict=True)])
    )


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(exports.MODELS)))
def main(names: tuple[str, ...]) -> None:
    table = Table("Export", "Nodes", "Ours", "onnxslim", "Ours, s", "onnxslim, s", "Difference", "Met")
    rows, misses = [], 0
    for name, exporter, dynamic in itertools.product(
        names or exports.MODELS, exports.EXPORTERS, (False, True)
    ):
        if (name, exporter) in exports.UNEXPORTABLE:
            continue
        source, batches = exports.export(name, exporter, dynamic=dynamic), BATCHES if dynamic else (1,)
        with tempfile.TemporaryDirectory() as folder:
            own, peer = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
            times = timed(ours, source, own), timed(theirs, source, peer)
            counts = [node_count(path) for path in (source, own, peer)]
            onnx.checker.check_model(own, full_check=True)
            error = difference(outputs(source, name, batches), outputs(own, name, batches))
        met = counts[1] <= counts[2] and error <= TOLERANCE
        misses += not met
        rows.append([*counts, *times])
        table.add_row(source.stem, *map(str, counts), *(f"{t:.2f}" for t in times), f"{error:.0e}", str(met))
    *nodes, own_time, peer_time = np.sum(rows, axis=0)
    is_faster = bool(own_time <= peer_time)
    totals = [*(f"{count:.0f}" for count in nodes), f"{own_time:.1f}", f"{peer_time:.1f}"]
    table.add_section()
    table.add_row(f"All {len(rows)}, in CPU time", *totals, "", str(is_faster and not misses))
    Console(width=120).print(table)
    sys.exit(int(misses > 0 or not is_faster))


if __name__ == "__main__":
    main()
