"""`modeleditor tune`: time each tile choice on this adapter, and remember the fastest."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click
import numpy as np

from .._interface.node import Node, ValueType
from .._interface.provider import Partition, RunContext
from .device.options import FAMILIES
from .device.tiles import CANDIDATES, Tiles, remember, tuning_file

if TYPE_CHECKING:
    from .provider import WebGpuProvider

_ROUNDS = 5
_DEFAULT_SIZE = {"software": 256, "hardware": 1024}
_WORTHWHILE = 0.97
"""A choice replaces the default only if it wins by more than the noise."""


def _workload(provider: WebGpuProvider, size: int) -> Callable[[], np.ndarray]:
    """A matrix product and a 3x3 convolution of about the same cost, summed to little that is read back."""
    random = np.random.default_rng(0)
    channels, side = max(size // 4, 1), max(round((size * 16 / 9) ** 0.5), 3)
    shapes = {
        "a": (size, size),
        "b": (size, size),
        "x": (1, channels, side, side),
        "w": (channels, channels, 3, 3),
    }
    arrays = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    tensor = ValueType("tensor", np.dtype(np.float32))

    def node(op_type: str, inputs: tuple[str, ...], output: str) -> Node:
        return Node(output, "", op_type, 22, inputs, (output,), {}, (tensor,) * len(inputs), (tensor,))

    nodes = (
        node("MatMul", ("a", "b"), "product"),
        node("Conv", ("x", "w"), "image"),
        node("ReduceSum", ("product",), "product_sum"),
        node("ReduceSum", ("image",), "image_sum"),
    )
    executable = provider.compile(Partition("tune", nodes, (), ("product_sum", "image_sum"), arrays))
    return lambda: np.array([total.item() for total in executable.run([], (), RunContext())])


def measure(provider: WebGpuProvider, candidates: Sequence[Tiles], size: int) -> dict[Tiles, float]:
    """Median seconds, taken in turns, of the candidates whose results agree with the first's."""
    runs, expected = {}, None
    for tiles in candidates:
        provider.tiles = tiles
        run = _workload(provider, size)
        result = run()
        expected = result if expected is None else expected
        if np.allclose(result, expected, rtol=1e-4):
            runs[tiles] = run
        else:
            click.echo(f"{tiles}: left out, as this adapter computes it wrongly", err=True)
    times: dict[Tiles, list[float]] = {tiles: [] for tiles in runs}
    for _ in range(_ROUNDS):
        for tiles, run in runs.items():
            start = time.perf_counter()
            run()
            times[tiles].append(time.perf_counter() - start)
    return {tiles: statistics.median(seconds) for tiles, seconds in times.items()}


@click.command()
@click.option(
    "--adapter", type=click.IntRange(0), help="Its index in `modeleditor doctor`. Default: the best."
)
@click.option(
    "--family", type=click.Choice(["auto", *FAMILIES]), default="auto", help="Which kernels to tune."
)
@click.option("--size", type=click.IntRange(32, 4096), help="The side of the matrices to multiply.")
def tune(adapter: int | None, family: str, size: int | None) -> None:
    """Find the fastest WebGPU tile sizes for this adapter. Later sessions use them."""
    from .provider import WebGpuProvider

    provider = WebGpuProvider({"adapter_index": adapter, "kernel_family": family})
    try:
        click.echo(
            "Tuning the {kernel_family} kernels on {adapter} ({adapter_type})".format(**provider.describe())
        )
        candidates = [t for t in CANDIDATES[provider.tiles.family] if t.fits(provider.device.limits)]
        seconds = measure(provider, candidates, size or _DEFAULT_SIZE[provider.tiles.family])
    finally:
        provider.close()
    best = min(seconds, key=lambda tiles: seconds[tiles] * (_WORTHWHILE if tiles is candidates[0] else 1))
    for tiles, taken in seconds.items():
        click.echo(f"{'*' if tiles is best else ' '} {taken * 1000:9.2f} ms  {tiles}")
    remember(provider.device.handle.adapter, best)
    click.echo(f"Saved in {tuning_file()}")
