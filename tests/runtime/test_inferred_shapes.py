"""An inferred shape is the shape that the kernel makes, or it is unknown.

MODELEDITOR_SHAPE_CASES and MODELEDITOR_SHAPE_SEED set the number of cases and the seed.
"""

import collections
import copy
import os
import random
import re
from typing import ClassVar

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import shape_cases

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor._files.loading import read_ir
from modeleditor._graph.graphs import all_values, subgraphs
from modeleditor._graph.schemas import find_signature
from modeleditor._graph.specs import Spec, conflicts, spec_of, type_string
from modeleditor._graph.storage import as_tensor
from modeleditor._inference import corrections as _corrections
from modeleditor._inference import engine as _engine
from modeleditor._inference.call import call_of
from modeleditor_runtime import _passes
from modeleditor_runtime._interface import catalogue as _providers
from modeleditor_runtime._interface.lineup import Lineup
from modeleditor_runtime._operators import kernels
from modeleditor_runtime._passes.rewriter import SessionRewriter
from modeleditor_runtime.providers import Executable, Provider, register_provider

CASES = int(os.environ.get("MODELEDITOR_SHAPE_CASES", 800))
SEED = int(os.environ.get("MODELEDITOR_SHAPE_SEED", 0))


def shapes_in(content):
    """That of a tensor, or those of a sequence's items."""
    if isinstance(content, list):
        return {shape for item in content for shape in shapes_in(item)}
    return {content.shape} if isinstance(content, np.ndarray) else set()


class Recording(Executable):
    """Runs the plain kernels, and notes every shape that each value takes, in bodies too."""

    seen: ClassVar = collections.defaultdict(set)

    def __init__(self, partition):
        self.partition = partition

    def run(self, inputs, keep_on_device, context):
        values = {
            "": None,
            **self.partition.constants,
            **dict(zip(self.partition.inputs, inputs, strict=True)),
        }
        for node in self.partition.nodes:
            results = kernels.evaluate(node, [values[name] for name in node.inputs])
            values.update(pair for pair in zip(node.outputs, results, strict=True) if pair[0])
        for name, content in values.items():
            self.seen[name] |= shapes_in(content)
        return [values[name] for name in self.partition.outputs]


class Recorder(Provider):
    name = "recorder"
    onnxruntime_name = "RecorderExecutionProvider"
    evaluates_shapes = True

    def decline(self, node):
        return kernels.REGISTRY.decline(node)

    def compile(self, partition):
        return Recording(partition)


def run_plainly(model, feeds):
    """The main graph's results by name, and the shapes of all values."""
    exposed = copy.deepcopy(model)
    listed = {value.name for value in model.graph.output} | {""}
    made = [name for node in model.graph.node for name in node.output if name not in listed]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
    options = rt.SessionOptions(graph_optimization_level=rt.GraphOptimizationLevel.ORT_DISABLE_ALL)
    Recording.seen.clear()
    results = rt.InferenceSession(exposed, options, ["recorder"]).run(None, feeds)
    named = dict(zip((value.name for value in exposed.graph.output), results, strict=True))
    return named, Recording.seen | {name: shapes_in(content) for name, content in (feeds | named).items()}


def contradictions(who, graph, shapes, counts):
    """One name is one size. A name that only a body has may be another in each iteration."""
    sizes = {}
    for value in dict.fromkeys([*graph.inputs, *graph.outputs, *all_values(graph)]):
        dims = spec_of(value).dims
        for shape in shapes.get(value.name, ()) if dims is not None else ():
            counts["shapes"] += 1
            counts["names"] += sum(isinstance(dim, str) for dim in dims)
            counts["in bodies"] += value.graph not in (graph, None)
            counts["empty"] += 0 in shape
            meaning = sizes.setdefault if value.graph is graph else sizes.get
            if len(dims) != len(shape) or any(
                dim is not None and size != (meaning(dim, size) if isinstance(dim, str) else dim)
                for dim, size in zip(dims, shape, strict=True)
            ):
                yield f"{who} has {dims} for {value.name!r}, which is {shape}; names are {sizes}"


def vaguer_calls(call):
    """The call with one thing withheld at a time: a size, a rank, an operand's elements, or one of these."""
    for index, spec in enumerate(call.inputs[:9]):
        dims = spec.dims if spec is not None and spec.is_tensor and spec.dims else ()
        others = tuple(entry for entry in call.elements if entry[0] != index)
        for axis, size in enumerate(dims):
            for vague in [(*dims[:axis], str(size), *dims[axis + 1 :])] + [None] * (axis == 0):
                inputs = (*call.inputs[:index], spec._replace(dims=vague), *call.inputs[index + 1 :])
                yield call._replace(inputs=inputs, elements=others)
        if known := call.known(index):
            yield call._replace(elements=others)
            for position, element in enumerate(known[:6] if type(known[0]) is int else ()):
                name = str(element) if element >= 0 else None
                yield call._replace(
                    elements=(*others, (index, (*known[:position], name, *known[position + 1 :])))
                )


def with_sizes_named(call):
    known = dict(call.elements)
    inputs = [
        spec._replace(dims=tuple(map(str, spec.dims))) if spec and spec.dims and index not in known else spec
        for index, spec in enumerate(call.inputs)
    ]
    return call._replace(inputs=tuple(inputs))


def exact_call(node, signature, contents):
    operands = []
    for value in node.inputs:
        content = value and contents.get(value.name)
        if isinstance(content, np.ndarray) and spec_of(value).is_tensor:
            value = ir.Value(name=value.name, const_value=as_tensor(content))
        elif value is not None and value.const_value is None:
            value = ir.Value(name=value.name, type=value.type)
        operands.append(value)
    outputs = [ir.Value(name=value.name) for value in node.outputs]
    return call_of(
        ir.Node(node.domain, node.op_type, operands, node.attributes.values(), outputs=outputs), signature
    )


def partial_knowledge_faults(model, contents, counts):
    """A name here spells the size that it stands for."""
    inference = _engine.Inference(model.opset_imports)
    for node in model.graph if len(model.graph) <= 3 else ():
        signature = inference.signature(node)
        if signature is None or subgraphs(node) or node.op_type == "Constant":
            continue
        call = exact_call(node, signature, contents)
        for vaguer in {*vaguer_calls(call), *vaguer_calls(with_sizes_named(call))}:
            try:
                specs = _engine.infer_call(vaguer) or ()
            except me.ModelError:
                continue
            counts["vaguer calls"] += 1
            for value, (_, dims) in zip(node.outputs, specs, strict=False):
                for shape in shapes_in(contents.get(value.name)) if dims is not None else ():
                    if conflicts(Spec(None, shape), Spec(None, tuple(d and int(d) for d in dims))):
                        yield f"{value.name!r} is {shape}, but {dims} from {vaguer.inputs}, {vaguer.elements}"


def optimised_faults(model, feeds, results, tensors):
    """The session's outputs, and a Shape of each value, which it may fold."""
    asking = copy.deepcopy(model)
    asking.graph.node.extend(onnx.helper.make_node("Shape", [name], [f"shape of {name}"]) for name in tensors)
    asking.graph.output.extend(onnx.ValueInfoProto(name=f"shape of {name}") for name in tensors)
    answers = rt.InferenceSession(asking, providers=["cpu"]).run(None, feeds)
    for value, answer in zip(asking.graph.output, answers, strict=True):
        name = value.name.removeprefix("shape of ")
        found = shapes_in(answer) if name == value.name else {tuple(answer.tolist())}
        if found != shapes_in(results[name]):
            yield f"the optimised session has {found} for {value.name!r}, not {shapes_in(results[name])}"


def faults(model, feeds, must_run, counts):
    try:
        results, shapes = run_plainly(model, feeds)
    except rt.Error:
        if must_run:
            raise
        counts["refused"] += 1
        return
    counts["cases"] += 1
    edited = me.load(model)
    loaded = edited._state.model
    yield from contradictions("the editor", loaded.graph, shapes, counts)
    yield from partial_knowledge_faults(loaded, feeds | results, counts)
    cpu = Lineup(["cpu"], None, threads=0, may_fall_back=False)
    rewriter = SessionRewriter(read_ir(model), feeds, cpu, ())
    _passes.run_passes(rewriter, ["constant_folding"], fuse_in_bodies=True)
    yield from contradictions("the runtime", rewriter.model.graph, shapes, counts)
    measurable = find_signature("Shape", "", loaded.opset_imports[""]).inputs[0].types
    made = [value for node in loaded.graph for value in node.outputs if value.name]
    tensors = [value.name for value in made if type_string(spec_of(value).kind) in measurable]
    yield from optimised_faults(model, feeds, results, tensors)


def outline(model):
    """The model as text, with long lists of numbers cut short."""
    return re.sub(r"(\{[^{}()]{60})[^{}()]*\}", r"\1...}", onnx.printer.to_text(model))


def search(kinds, cases, seed):
    """Draws until that many cases have run."""
    counts, found, index = collections.Counter(), [], 0
    while counts["cases"] < cases:
        kind = kinds[index % len(kinds)]
        model, feeds, must_run = shape_cases.draw(random.Random(f"{seed}/{index}"), kind)
        try:
            fault = next(faults(model, feeds, must_run, counts), None)
        except Exception as error:
            fault = repr(error)
        if fault:
            fed = {name: shapes_in(content) for name, content in feeds.items()}
            found.append(f"case {index} of {kind}: {fault}\nfed {fed}\n{outline(model)}")
        index += 1
        assert index < 10 * cases, found[:3]
    return counts, found


@pytest.fixture(autouse=True)
def recorder(monkeypatch):
    monkeypatch.setattr(_providers, "_registered", dict(_providers._registered))
    register_provider(Recorder)


def test_inferred_shapes_are_those_that_the_kernels_make():
    counts, found = search(shape_cases.KINDS, CASES, SEED)
    print(f"seed {SEED}: {dict(counts)}")
    assert not found, f"{len(found)} faults:\n" + "\n\n".join(found[:10])
    assert min(counts[kind] for kind in ("names", "in bodies", "empty")) > CASES // 10


@pytest.mark.parametrize("op_type", ["MaxPool", "ConvTranspose", "Resize", "Range"])
def test_the_cases_reach_the_sizes_that_onnx_has_wrong(op_type, monkeypatch):
    monkeypatch.delitem(_corrections._RULES, op_type)
    monkeypatch.setattr(_engine, "infer_call", _engine.infer_call.__wrapped__)
    assert any(search([op_type], 20, seed)[1] for seed in range(20))
