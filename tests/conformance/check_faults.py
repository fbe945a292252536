"""A target for the tests of `check`: the CPU provider, with one fault planted at one node."""

import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import modeleditor_runtime as rt


def target(model):
    """Reads "fault node" from a file, so that one worker process serves every test."""
    fault, name = Path(os.environ["PLANTED_FAULT"]).read_text().split()
    for node in model.graph.node:
        if node.op_type == "Twice":  # An operator that the oracle does not know.
            node.domain, node.op_type = "", "Add"
            node.input.append(node.input[0])
    for node in model.graph.node:
        if node.name == name:
            FAULTS[fault](model, node)
            break
    return rt.InferenceSession(model)


def _scale_result(model, node, factor):
    result = node.output[0]
    node.output[0] = "unscaled"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), "factor"))
    position = list(model.graph.node).index(node)
    model.graph.node.insert(position + 1, helper.make_node("Mul", ["unscaled", "factor"], [result]))


def slightly_off(model, node):
    _scale_result(model, node, 1.002)


def off_while_hidden(model, node):
    if node.output[0] not in {output.name for output in model.graph.output}:
        _scale_result(model, node, 1.01)


def off_in_long_graphs(model, node):
    if len(model.graph.node) > 12:
        off_while_hidden(model, node)


def raises(model, node):
    raise RuntimeError("this kernel is broken")


def dies(model, node):
    os._exit(7)


def declines(model, node):
    raise NotImplementedError("no such kernel")


FAULTS = {f.__name__: f for f in (slightly_off, off_while_hidden, off_in_long_graphs, raises, dies, declines)}
