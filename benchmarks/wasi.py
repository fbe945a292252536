"""What the wasi-nn host costs a component: loading a model from bytes, and passing tensors."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rich import print
from rich.table import Table

import modeleditor as me

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from wasm_guest.build import componentize

COMMAND = [sys.executable, "-m", "modeleditor_conformance", "wasm"]
DIRECT = """
import sys, numpy, modeleditor_runtime as rt
rt.InferenceSession(open(sys.argv[1], "rb").read()).run(None, {"x": numpy.zeros((1, 4096), "f")})
"""


def cost(*command: object) -> tuple[float, float]:
    """The seconds and the peak MiB of a whole process."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command))).pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(folder: Path) -> None:
    guest = componentize(Path(__file__).with_name("speed") / "wasi_guest.py", folder / "guest.wasm")
    model = me.Model()
    weight = np.random.default_rng(0).random((4096, 4096), np.float32)
    model.output(model.input("x", np.float32, [1, 4096]) @ model.initializer(weight), name="y")
    (folder / "m.onnx").write_bytes(model.to_proto().SerializeToString())
    del model, weight

    loading = [*COMMAND, guest, "load", "/in/m.onnx", "--read-only", f"{folder}::/in"]
    table = Table("A 64 MiB model, from start to result", "Seconds", "Peak MiB", "Target")
    rows = {
        "A guest, compiled for the first time": (loading, 1, ""),
        "A guest whose compilation is cached": (loading, 3, "5 s, 1,024 MiB"),
        "A direct session on the bytes": ([sys.executable, "-c", DIRECT, folder / "m.onnx"], 3, ""),
    }
    for name, (command, rounds, target) in rows.items():
        seconds, peak = np.median([cost(*command) for _ in range(rounds)], axis=0)
        table.add_row(name, f"{seconds:.1f}", f"{peak:,.0f}", target)
    print(table)

    table = Table("A tensor of", "Into the host, MB/s", "Into the guest, MB/s", "Target")
    for size in (1 << 20, 8 << 20, 64 << 20):
        lines = subprocess.check_output([*COMMAND, guest, "cross", str(size)], text=True).splitlines()
        seconds = zip(*(map(float, line.split()) for line in lines), strict=True)
        table.add_row(
            f"{size >> 20} MiB", *(f"{size / statistics.median(way) / 1e6:,.0f}" for way in seconds), "200"
        )
    print(table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        main(Path(scratch))
