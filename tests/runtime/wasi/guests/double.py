"""Loads the model in the file argv[1], runs it on the numbers after it, and prints output y."""

import array
import sys
from pathlib import Path

from wit_world import exports
from wit_world.imports import graph
from wit_world.imports.tensor import Tensor, TensorType


class Run(exports.Run):
    def run(self):
        model, x = Path(sys.argv[1]).read_bytes(), array.array("f", map(float, sys.argv[2:]))
        context = graph.load(
            [model], graph.GraphEncoding.ONNX, graph.ExecutionTarget.CPU
        ).init_execution_context()
        tensor = Tensor([len(x)], TensorType.FP32, x.tobytes())
        if hasattr(context, "set_input"):
            context.set_input("x", tensor)
            context.compute()
            y = context.get_output("y")
        else:
            y = dict(context.compute([("x", tensor)]))["y"]
        print(*array.array("f", y.data()), sep="\n", flush=True)
