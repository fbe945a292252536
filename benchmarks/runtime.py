"""Our time beside onnxruntime's, with the same threads or on the same adapter.

Each contender has a process of its own, so that peak memory is its own, and is suspended while the other is
timed, so that idle threads that spin take nothing from it. They take turns; the table gives medians.
"""

from __future__ import annotations

import multiprocessing
import os
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
from rich.console import Console
from rich.table import Table
from speed.workloads import WORKLOADS, Step

TURN_SECONDS = 0.3
PROVIDERS = ("webgpu", "cpu")

PRODUCTS = re.compile("MatMul|Gemm|Conv|Attention")
HARDWARE_TARGET = 0.8
DISAGREES = "THE OUTPUTS DIFFER"

_step: Step
_left_on_cpu: set[str] = set()


def our_opener(provider: str, threads: int) -> Callable[[str], Any]:
    import modeleditor_runtime as rt

    def open_session(path: str) -> Any:
        options = rt.SessionOptions(intra_op_num_threads=threads)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return rt.InferenceSession(path, options, [provider])

    return open_session


def their_opener(provider: str, threads: int) -> Callable[[str], Any]:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    ort.set_default_logger_severity(3)
    devices = []
    if provider == "webgpu":
        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()][:1]
        if not devices:
            raise RuntimeError("onnxruntime's WebGPU plugin found no adapter")

    def open_session(path: str) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        if devices:
            options.add_provider_for_devices(devices, {})
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = ort.InferenceSession(path, options)
        for part in session.get_provider_graph_assignment_info() if devices else ():
            if part.ep_name == "CPUExecutionProvider":
                _left_on_cpu.update(
                    node.op_type for node in part.get_nodes() if PRODUCTS.search(node.op_type)
                )
        return session

    return open_session


def prepare(ours: bool, provider: str, threads: int, name: str, path: str) -> tuple[int, float, np.ndarray]:
    """In the contender's process: its id, the time from import to the first result, and that result."""
    global _step
    workload, start = WORKLOADS[name], time.perf_counter()
    open_session = (our_opener if ours else their_opener)(provider, threads)
    _step = (
        (lambda: workload.start(open_session(path))())
        if workload.includes_load
        else workload.start(open_session(path))
    )
    result = _step()
    return os.getpid(), time.perf_counter() - start, result


def take_turn(clock: str) -> list[float]:
    now, times = getattr(time, clock), []
    while sum(times) < TURN_SECONDS:
        start = now()
        _step()
        times.append(now() - start)
    return times


def left_on_cpu() -> list[str]:
    return sorted(_left_on_cpu)


def peak_mebibytes() -> float:
    status = Path("/proc/self/status")
    # Linux's ru_maxrss is inherited from the parent process; macOS gives its own, in bytes.
    if status.exists():
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def verdict(ratio: float, target: float | None) -> str:
    return f"{target} {'met' if ratio <= target else 'MISSED'}" if target else ""


def measure(
    name: str, path: str, provider: str, threads: int, rounds: int, clock: str, on_hardware: bool
) -> list[str]:
    workload, spawn = WORKLOADS[name], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        pools = (ours, theirs)
        pids, cold, (got, expected) = zip(
            *(pool.submit(prepare, pool is ours, provider, threads, name, path).result() for pool in pools),
            strict=True,
        )
        error = (
            np.abs(got - expected).max() / np.abs(expected).max() if got.shape == expected.shape else np.inf
        )
        if not error <= workload.tolerance:
            return ["", "", "", DISAGREES, f"{error:.0e}"]
        times: tuple[list[float], list[float]] = ([], [])
        for _ in range(rounds):
            for pool, own, other in zip(pools, times, map(psutil.Process, pids[::-1]), strict=True):
                other.suspend()
                try:
                    own += pool.submit(take_turn, clock).result()
                finally:
                    other.resume()
        fallen = theirs.submit(left_on_cpu).result()
        peaks = [pool.submit(peak_mebibytes).result() for pool in pools]
    medians = [statistics.median(own) * 1000 for own in times]
    ratio = medians[0] / medians[1]
    target = workload.targets[PROVIDERS.index(provider)]
    target = HARDWARE_TARGET if on_hardware and target and target < 1 else target
    return [
        *(f"{median:.4g}" for median in medians),
        f"{ratio:.2f}",
        f"none: its {fallen[0]} is on the CPU" if fallen else verdict(ratio, target),
        f"{error:.0e}",
        " / ".join(f"{seconds:.1f}" for seconds in cold),
        " / ".join(f"{peak:.0f}" for peak in peaks),
        f"{peaks[0] / peaks[1]:.2f}",
        verdict(peaks[0] / peaks[1], workload.memory_target),
    ]


@click.command()
@click.option("--only", default="", help="A regular expression for the rows to run.")
@click.option("--provider", "providers", multiple=True, default=PROVIDERS, type=click.Choice(PROVIDERS))
@click.option("--threads", default=psutil.cpu_count(logical=False), show_default=True)
@click.option("--rounds", default=5, show_default=True)
@click.option("--cpu-time", is_flag=True, help="Count process CPU time, for tuning on a busy machine.")
@click.option(
    "--models", type=click.Path(exists=True, path_type=Path), help="Keep built models in this folder."
)
@click.option("--html", type=click.Path(path_type=Path), help="Also write the tables to this page.")
def main(
    only: str,
    providers: list[str],
    threads: int,
    rounds: int,
    cpu_time: bool,
    models: Path | None,
    html: Path | None,
) -> None:
    from modeleditor_runtime.providers import find_provider

    console = Console(width=170, record=True)
    disagreeing: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        for provider in providers:
            device = (
                "{adapter} ({adapter_type})".format(**find_provider("webgpu").devices()[0])
                if provider == "webgpu"
                else f"{threads} threads"
            )
            on_hardware = provider == "webgpu" and not find_provider("webgpu").devices()[0]["software"]
            columns = (
                "Work",
                "Ours, ms",
                "onnxruntime, ms",
                "Ratio",
                "Target",
                "Error",
                "Cold start, s",
                "Peak MiB",
                "Ratio",
                "Target",
            )
            table = Table(*columns, title=f"{provider}: {device}", caption="Pairs are ours / onnxruntime's.")
            for name, workload in WORKLOADS.items():
                if (
                    provider in workload.providers
                    and (on_hardware or not workload.needs_hardware)
                    and re.search(only, name, re.IGNORECASE)
                ):
                    with console.status(f"{name} on {provider}"):
                        path, clock = (
                            workload.model(models or Path(scratch)),
                            "process_time" if cpu_time else "perf_counter",
                        )
                        row = measure(name, path, provider, threads, rounds, clock, on_hardware)
                        table.add_row(name, *row)
                        disagreeing += [f"{name} on {provider}"] * (DISAGREES in row)
            console.print(table)
    if html:
        console.save_html(str(html))
    if disagreeing:
        raise click.ClickException(f"the outputs differ in {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
