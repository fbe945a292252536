"""Providers written from the public interface alone, for a device that needs fixed shapes."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from modeleditor_runtime import providers as p

EVENTS = Counter()
OPERATORS = p.Registry()


class ToyTensor(p.DeviceTensor):
    location = "toy-memory"

    def __init__(self, buffer, dtype, shape):
        self._buffer, self.dtype, self.shape = buffer, dtype, shape

    @classmethod
    def of(cls, array):
        return cls(bytearray(p.to_bytes(array)), array.dtype, array.shape)

    @property
    def buffer(self):
        return self._buffer

    def peek(self):
        return p.from_bytes(np.frombuffer(self._buffer, np.uint8), self.dtype, self.shape).copy()

    def download(self):
        EVENTS["download"] += 1
        return self.peek()

    def assign(self, source):
        self._buffer[:] = p.to_bytes(read(source)).tobytes()

    def dispose(self):
        self._buffer = None


def read(value):
    return value.peek() if isinstance(value, ToyTensor) else p.on_host(value)


@OPERATORS.operator("Conv", declines=lambda node: "groups" if node.attributes.get("group", 1) > 1 else None)
def conv(x, w, bias=None, **attributes):
    windows = p.conv_windows(x.shape, w.shape, **attributes)
    y = np.zeros((len(x), *windows.output, len(w)))
    padded = windows.pad(x).astype(np.float64)
    for tap, positions in zip(np.ndindex(*windows.kernel), windows.taps(), strict=True):
        y += np.moveaxis(padded[..., *positions], 1, -1) @ w[..., *tap].astype(np.float64).T
    return np.moveaxis(y if bias is None else y + bias, -1, 1).astype(x.dtype)


@OPERATORS.operator("Reshape", since=5)
def reshape(x, shape, *, allowzero=0, node):
    return x.reshape(node.output_types[0].shape)


def unless_square(node):
    exponent = node.constants.get(node.inputs[1])
    return None if exponent is not None and exponent.tolist() == 2 else "the exponent is not the constant 2"


@OPERATORS.operator("Pow", since=7, declines=unless_square)
def square(x, exponent):
    return x * x


@OPERATORS.operator("Add", since=7)
def add(a, b):
    return a + b


class Plan(p.Executable):
    def __init__(self, partition, compute):
        EVENTS["compile"] += 1
        self.partition, self.compute = partition, compute

    def run(self, inputs, keep_on_device, context):
        values = {"": None, **self.partition.constants}
        values.update(zip(self.partition.inputs, map(read, inputs), strict=True))
        for node in self.partition.nodes:
            assert not node.shape_arithmetic
            operands = [values[name] for name in node.inputs]
            assert [x.shape for x in operands if x is not None] == [t.shape for t in node.input_types if t]
            values.update(
                (n, y) for n, y in zip(node.outputs, self.compute(node, operands), strict=True) if n
            )
        results = [np.array(values[name]) for name in self.partition.outputs]
        return [ToyTensor.of(y) if at in keep_on_device else y for at, y in enumerate(results)]

    def capture(self, inputs, outputs):
        def replay():
            for target, result in zip(outputs, self.run(inputs, (), p.RunContext()), strict=True):
                target.assign(result)

        return replay

    def close(self):
        EVENTS["close"] += 1


@p.register_provider
class Toy(p.Provider):
    name, onnxruntime_name = "toy", "ToyExecutionProvider"
    location = ToyTensor.location
    fixed_shapes = True

    @dataclass
    class Settings:
        fault: Literal["none", "stale_upload"] = "none"
        threads: int = 0

    def decline(self, node):
        on_device = [t for at, t in enumerate(node.input_types) if t and at not in self.host_inputs(node)]
        return OPERATORS.decline(node) or (None if all(t.dtype == "f" for t in on_device) else "not float32")

    def compile(self, partition):
        return Plan(partition, self.compute)

    def compute(self, node, operands):
        return [np.asarray(OPERATORS.find(node).bind(node)(*operands))]

    def upload(self, array):
        return ToyTensor.of(np.zeros_like(array) if self.settings.fault == "stale_upload" else array)

    def wrap(self, buffer, dtype, shape):
        return ToyTensor(buffer, dtype, shape)


@p.register_provider
class Omnivore(Toy):
    """Evaluates on the host all that the CPU computes on numeric tensors."""

    name = onnxruntime_name = "omnivore"

    def decline(self, node):
        types = filter(None, (*node.input_types, *node.output_types))
        if not all(t.kind == "tensor" and t.dtype is not None and t.dtype != "O" for t in types):
            return "only numeric tensors"
        return p.find_provider("cpu")({}).decline(node)

    def compute(self, node, operands):
        with np.errstate(all="ignore"):
            return p.evaluate(node, operands)
