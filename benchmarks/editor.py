"""The editor beside its peers: building, editing, and getting weights to a first result.

Each measurement runs in a fresh process, so that no cache or freed memory helps the next one.
"""

from __future__ import annotations

import multiprocessing
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import psutil
from rich.console import Console
from rich.table import Table

import modeleditor as me

Clock = Callable[[], float]
WIDTH = 8192  # a square float32 matrix of this size is a quarter of a GiB
MIB = 2**20


def add_layers(op: Any, value: Any, weight: Any, bias: Any, count: int, names: tuple[str, ...]) -> list[Any]:
    matmul, add, relu, mul = (getattr(op, name) for name in names)
    values = [value]
    for _ in range(count // 4):
        values.append(mul(relu(add(matmul(values[-1], weight), bias)), values[-1]))
    return values


def build_ours(count: int) -> tuple[me.Model, list[me.Value]]:
    model = me.Model(21)
    x = model.input("x", np.float32, ["batch", 16])
    weight, bias = (model.initializer(np.ones(shape, np.float32)) for shape in ((16, 16), 16))
    values = add_layers(model.op, x, weight, bias, count, ("MatMul", "Add", "Relu", "Mul"))
    model.output(values[-1], "y")
    return model, values


def time_build(clock: Clock, count: int) -> float:
    start = clock()
    build_ours(count)
    return clock() - start


def time_spox(clock: Clock, count: int) -> float:
    import spox
    import spox.opset.ai.onnx.v21 as op

    start = clock()
    x = spox.argument(spox.Tensor(np.float32, ("batch", 16)))
    weight, bias = (op.const(np.ones(shape, np.float32)) for shape in ((16, 16), 16))
    add_layers(op, x, weight, bias, count, ("matmul", "add", "relu", "mul"))
    return clock() - start


def time_edits(clock: Clock, count: int) -> float:
    """The median time to insert a node, replace it, rename its result and remove it again."""
    model, values = build_ours(count)
    times = []
    for value in values[1 : -1 : max(1, len(values) // 200)]:
        start = clock()
        model.replace(model.insert_after(value, model.op.Abs).producer, lambda v: model.op.Neg(v, name="new"))
        model.rename(model.node("new").output, "renamed")
        model.remove("new")
        times.append(clock() - start)
    return statistics.median(times)


def measured(clock: Clock, work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the peak growth of resident memory in bytes."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = clock()
    try:
        kept = work()
        seconds = clock() - start
        samples.append(process.memory_info().rss)
    finally:
        done.set()
        watcher.join()
    del kept
    return seconds, max(samples) - samples[0]


def matmul_chain(weights: list[np.ndarray]) -> me.Model:
    model = me.Model(21)
    value = model.input("x", np.float32, [1, WIDTH])
    for index, weight in enumerate(weights):
        value = model.op.MatMul(value, model.initializer(weight, f"w{index}"), name=f"layer{index}")
    model.output(value, "y")
    return model


def averaging_weights(count: int) -> list[np.ndarray]:
    return [np.full((WIDTH, WIDTH), 1 / WIDTH, np.float32) for _ in range(count)]


def first_result(clock: Clock, ours: bool) -> tuple[float, float]:
    import onnxruntime

    import modeleditor_runtime as rt

    weights, x = averaging_weights(4), np.ones((1, WIDTH), np.float32)

    def peer_session() -> Any:
        helper, names = onnx.helper, ["x", "h1", "h2", "h3", "y"]
        graph = helper.make_graph(
            [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(4)],
            "main",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, x.shape)],
            [onnx.numpy_helper.from_array(weight, f"w{i}") for i, weight in enumerate(weights)],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    def work() -> object:
        session = rt.InferenceSession(matmul_chain(weights), providers=["cpu"]) if ours else peer_session()
        np.testing.assert_allclose(session.run(None, {"x": x})[0], x, rtol=1e-4)
        return session

    return measured(clock, work)


def load_and_edit(clock: Clock, path: Path) -> tuple[float, float]:
    def work() -> object:
        model = me.load(path)
        model.insert_after("layer1", model.op.Relu)
        return model, model.extract(outputs=[model.node("layer9").output])

    return measured(clock, work)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@click.command()
@click.option("--cpu-time", is_flag=True, help="Count process CPU time, for tuning on a busy machine.")
@click.option(
    "--rounds", default=3, show_default=True, help="The best of this many runs of each build counts."
)
@click.option(
    "--weights/--no-weights", default=True, help="The rows that need 6 GiB of memory and 3 of disk."
)
def main(cpu_time: bool, rounds: int, weights: bool) -> None:
    clock = time.process_time if cpu_time else time.perf_counter
    table = Table("Measurement", "Ours", "Against", "Ratio", "Target", "Met", title="The editor")

    def row(label: str, ours: str, against: str, ratio: str, target: str, met: bool) -> None:
        table.add_row(label, ours, against, ratio, target, "[green]yes" if met else "[red]no")

    def best(function: Callable[..., float], count: int) -> float:
        return min(apart(function, clock, count) for _ in range(rounds))

    small, large, spox = best(time_build, 10_000), best(time_build, 100_000), best(time_spox, 10_000)
    row(
        "Build 10,000 nodes",
        f"{small:.2f} s",
        f"spox {spox:.2f} s",
        f"{spox / small:.1f}x faster",
        "5x",
        spox >= 5 * small,
    )
    row(
        "Build 100,000 nodes",
        f"{large:.2f} s",
        "10,000 nodes",
        f"{large / small:.1f}x as long",
        "13x",
        large <= 13 * small,
    )
    few, many = apart(time_edits, clock, 1_000), apart(time_edits, clock, 100_000)
    against = f"1,000 nodes {few * 1e3:.2f} ms"
    row(
        "4 edits in 100,000 nodes",
        f"{many * 1e3:.2f} ms",
        against,
        f"{many / few:.1f}x as long",
        "2x",
        many <= 2 * few,
    )
    if weights:
        (seconds, memory), (peer_seconds, peer_memory) = (
            apart(first_result, clock, side) for side in (True, False)
        )
        against, faster = f"onnx.helper + onnxruntime {peer_seconds:.1f} s", peer_seconds / seconds
        row(
            "1 GiB to a first result",
            f"{seconds:.2f} s",
            against,
            f"{faster:.0f}x faster",
            "10x",
            faster >= 10,
        )
        row(
            "  extra memory",
            f"{memory / MIB:.0f} MiB",
            f"{peer_memory / MIB:.0f} MiB",
            "",
            "102 MiB",
            memory < 2**30 / 10,
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "big.onnx")
            matmul_chain(averaging_weights(1) * 12).save(path)
            seconds, memory = apart(load_and_edit, clock, path)
        ours = f"{seconds * 1e3:.0f} ms, {memory / MIB:.1f} MiB"
        row("Load, edit and cut 3 GiB", ours, "", "", "200 MiB", memory < 200 * MIB)
    Console().print(table)


if __name__ == "__main__":
    main()
