"""`module:callable` targets for the tests: a few operators in NumPy, with the fault that `fault` names."""

import contextlib
import ctypes
import os
import time
from pathlib import Path

import numpy as np
from onnx import numpy_helper

KERNELS = {"Abs": np.abs, "Neg": np.negative, "Add": np.add, "Mul": np.multiply}
shapes_seen = []


class Session:
    def __init__(self, model, fault="none"):
        for node in model.graph.node:
            if node.op_type not in KERNELS:
                raise NotImplementedError(f"no {node.op_type} here")
        self.graph, self.fault = model.graph, fault
        self.fell_back = "the device is busy" if fault == "fallback" else None
        self.returned = None

    def run(self, names, feeds):
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.graph.initializer} | feeds
        for node in self.graph.node:
            operands = [values[name] for name in node.input]
            values[node.output[0]] = result = np.array(KERNELS[node.op_type](*operands), order="C")
            if node.op_type == "Neg":
                self.misbehave(operands[0], result)
        outputs = [values[output.name] for output in self.graph.output]
        if self.fault == "reused-output":
            self.returned = self.returned or outputs
            self.returned[0][...] = outputs[0]
            return self.returned
        return outputs

    def misbehave(self, x, y):
        if self.fault == "tail" and y.size > 4 and y.size % 4:
            y.reshape(-1)[-1] = 7
        elif self.fault == "two types" and y.dtype == np.float64:
            with np.errstate(all="ignore"):
                y *= 1 + 1e-9
        elif self.fault == "two types" and y.dtype == np.float16:
            y[...] = 7
        elif self.fault == "slight or gross" and y.dtype == np.float32:
            with np.errstate(all="ignore"):
                y *= np.float32(1.5 if y.size > 4 else 1.001)
        elif self.fault.startswith("vectors") and y.dtype == np.float32:
            if y.ndim == 1 or (self.fault == "vectors and long" and y.size > 1000):
                y[...] = 7
        elif self.fault.startswith("heading") and x.ndim == len(self.fault) % 2:
            raise ValueError(f"Exception from core.cpp:107:\n{self.fault}")
        elif self.fault == "flaky":
            shapes_seen.append(x.shape)
            if len(shapes_seen) % 3 == 0 and y.dtype == np.float32:
                y[...] = 7
        elif self.fault == "in-place":
            x[...] = y
        elif self.fault == "history":
            shapes_seen.append(x.shape)
            if x.ndim == 1 and any(len(shape) == 3 for shape in shapes_seen):
                y[...] = 7
        elif self.fault.startswith("crash while there is no "):
            with contextlib.suppress(FileExistsError):
                Path(self.fault.partition(" no ")[2]).touch(exist_ok=False)
                ctypes.string_at(0)
        elif self.fault == "noisy":
            os.write(1, b"printed by a driver\n")
        elif x.ndim > 1 and self.fault == "segfault":
            ctypes.string_at(0)
        elif x.ndim > 1 and self.fault == "hang":
            time.sleep(600)
        elif x.ndim > 1 and self.fault == "raise":
            raise ValueError(f"'{x.dtype}' tensor of shape {x.shape} is <b>too deep</b>")


def from_environment(model):
    """One target whose fault can be mended between runs."""
    return Session(model, os.environ.get("PLANTED_FAULT", "none"))


not_callable = 3
