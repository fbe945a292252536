"""The guest of benchmarks/wasi.py. It times its own calls, and prints the seconds."""

import sys
import time
from pathlib import Path

from wit_world import exports
from wit_world.imports import graph
from wit_world.imports.tensor import Tensor, TensorType


class Run(exports.Run):
    def run(self):
        if sys.argv[1] == "load":
            loaded = graph.load(
                [Path(sys.argv[2]).read_bytes()], graph.GraphEncoding.ONNX, graph.ExecutionTarget.CPU
            )
            ((_, y),) = loaded.init_execution_context().compute(
                [("x", Tensor([1, 4096], TensorType.FP32, bytes(16384)))]
            )
            assert len(y.data()) == 16384
            return
        data = bytes(range(256)) * (int(sys.argv[2]) // 256)
        for _ in range(7):
            start = time.perf_counter()
            with Tensor([len(data)], TensorType.U8, data) as tensor:
                inside = time.perf_counter()
                returned = tensor.data()
                print(inside - start, time.perf_counter() - inside, flush=True)
            assert returned == data
