"""Targets for the tests of `repair`: the CPU provider, with faults planted by operator."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper

import modeleditor_runtime as rt


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def target(model):
    """Reads the faults from a file, so that one worker process serves every test."""
    faults = json.loads(Path(os.environ["PLANTED_FAULTS"]).read_text())
    size = len(model.graph.node)
    for graph in list(graphs(model.graph)):
        for node in list(graph.node):
            fault = faults.get(node.op_type)
            readers = [other.op_type for other in graph.node if node.output[0] in other.input]
            is_hidden = node.output[0] not in {output.name for output in graph.output}
            if fault == "raises":
                raise RuntimeError("this kernel is broken")
            if fault == "declines":
                raise NotImplementedError("no such kernel")
            if fault == "wrong" or (fault == "fused" and is_hidden and readers == ["Tanh"]):
                scale_result(graph, node, 1.25)
            if fault == "restored" and is_hidden and readers == ["Add"]:
                raise RuntimeError("the fused kernel is broken")
            if fault == "sloppy":
                scale_result(graph, node, 1.00002)
            if fault == "crowded" and is_hidden and size > 45:
                scale_result(graph, node, 1.25)
    fell_back = any(faults.get(node.op_type) == "falls back" for node in model.graph.node)
    return SimpleNamespace(run=rt.InferenceSession(model).run, fell_back=fell_back and "it has no kernel")


def scale_result(graph, node, factor):
    result, position = node.output[0], list(graph.node).index(node)
    node.output[0] = f"{result} unscaled"
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), f"{result} factor"))
    graph.node.insert(position + 1, helper.make_node("Mul", [node.output[0], f"{result} factor"], [result]))
