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
    for graph, node in _nodes(model.graph):
        if node.name == name:
            FAULTS[fault](graph, node)
            break
    return rt.InferenceSession(model)


def _nodes(graph):
    for node in graph.node:
        yield graph, node
        for attribute in node.attribute:
            yield from _nodes(attribute.g) if attribute.HasField("g") else ()


def _scale_result(graph, node, factor):
    result = node.output[0]
    node.output[0] = "unscaled"
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), "factor"))
    graph.node.insert(
        list(graph.node).index(node) + 1, helper.make_node("Mul", ["unscaled", "factor"], [result])
    )


def slightly_off(graph, node):
    _scale_result(graph, node, 1.002)


def off_while_hidden(graph, node):
    if node.output[0] not in {output.name for output in graph.output}:
        _scale_result(graph, node, 1.01)


def off_in_long_graphs(graph, node):
    if len(graph.node) > 12:
        off_while_hidden(graph, node)


def ruins(graph, node):
    _scale_result(graph, node, -2)


def raises(graph, node):
    raise RuntimeError("this kernel is broken")


def dies(graph, node):
    os._exit(7)


def declines(graph, node):
    raise NotImplementedError("no such kernel")


FAULTS = {
    f.__name__: f for f in (slightly_off, ruins, off_while_hidden, off_in_long_graphs, raises, dies, declines)
}
