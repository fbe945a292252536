"""Time from opening a session to its first result in a new process, with and without a compiled context."""

import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
from rich import print
from rich.table import Table
from speed.workloads import WORKLOADS

import modeleditor_runtime as rt


def first_result(name: str, path: str) -> float:
    rt.get_available_providers()  # Starting wgpu costs the same either way.
    start = time.perf_counter()
    session = rt.InferenceSession(path, providers=["webgpu"])
    opened = time.perf_counter()
    step = WORKLOADS[name].start(session)
    ready = time.perf_counter()
    step()
    return opened - start + time.perf_counter() - ready


def in_new_process(name: str, path: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(first_result, name, path).result()


@click.command()
@click.option("--rounds", default=3, show_default=True)
def main(rounds: int) -> None:
    table = Table("First result on WebGPU", "From ONNX, s", "From the context, s", "Ratio")
    for name in ("MiniLM 1x16", "ResNet-50"):
        with tempfile.TemporaryDirectory() as folder:
            paths = (WORKLOADS[name].model(Path(folder)), f"{folder}/compiled.onnx")
            options = rt.SessionOptions()
            options.add_session_config_entry("ep.context_enable", "1")
            options.add_session_config_entry("ep.context_file_path", paths[1])
            rt.InferenceSession(paths[0], options, ["webgpu"]).close()
            times = [[in_new_process(name, path) for path in paths] for _ in range(rounds)]
        plain, compiled = map(statistics.median, zip(*times, strict=True))
        table.add_row(name, f"{plain:.2f}", f"{compiled:.2f}", f"{compiled / plain:.2f}")
    print(table)


if __name__ == "__main__":
    main()
