"""The generators reach each kind of fault that runtimes make, judged by the models themselves."""

import collections
import functools
import math
import random

import numpy as np
import onnx
import pytest

from modeleditor_conformance._generators import labels, sample
from modeleditor_conformance._generators.assembly import assemble
from modeleditor_conformance._generators.choices import Emphasis
from modeleditor_conformance._generators.draft import Draft
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_conformance._generators.registry import find_generator
from modeleditor_conformance._running.profiles import PROFILES


@functools.cache
def drawn(label, count=400):
    return [sample(label, seed, large=False) for seed in range(count)]


def operands(case, position=0):
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer}
    return [(arrays | case.feeds).get(name) for name in case.model.graph.node[position].input]


def attributes(node):
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def first_operands(label, count=400):
    return [operands(case)[0] for case in drawn(label, count)]


def test_lanes_and_tails():
    inner = {array.shape[-1] for array in first_operands("Relu") if array.ndim}
    assert inner >= {*range(1, 10), 15, 16, 17, 31, 32, 33, 63, 64, 65}
    with_tails = {array.dtype.name for array in first_operands("Transpose") if array.size % 4}
    assert with_tails >= {"bool", "int8", "uint8", "float16"}


def test_sizes_of_network_layers():
    assert any(min(operands(case)[1].shape[:2]) >= 64 for case in drawn("Conv", 150))
    assert any(min(operands(case)[1].shape, default=0) >= 256 for case in drawn("MatMul", 150))
    assert any(operands(case)[1].shape[-2] >= 128 for case in drawn("Attention", 60))


def test_float32_is_the_commonest_type():
    counts = collections.Counter(case.dtype for case in drawn("Add"))
    assert counts["float32"] > 0.4 * counts.total()
    assert len(counts) == 12


def test_broadcasting_and_high_ranks():
    pairs = [[array.shape for array in operands(case)] for case in drawn("Add")]
    assert {len(shape) for pair in pairs for shape in pair} == set(range(7))
    for small, big in ((0, 1), (1, 0)):
        assert any(0 < len(pair[small]) < len(pair[big]) for pair in pairs)
        assert any(
            len(pair[small]) == len(pair[big]) > 2 and pair[small][1] == 1 < pair[big][1] for pair in pairs
        )
    assert any(len(set(array.shape)) == 6 for array in first_operands("Transpose"))


def large_cases(label, count, monkeypatch):
    monkeypatch.setattr(Draft, "is_large", lambda self, one_in=0: True)
    numbers = random.Random(0)
    return (assemble(find_generator(label), numbers.randrange, Emphasis(large=True)) for _ in range(count))


def test_more_workgroups_than_one_dimension_holds(monkeypatch):
    sizes = [case.feeds["x0"].size for case in large_cases("Not", 6, monkeypatch)]
    assert min(sizes) > 65_535 * 64
    assert max(sizes) > 65_535 * 256


@pytest.mark.parametrize("label", ["ReduceSum", "Softmax", "MatMul"])
def test_long_reductions(label, monkeypatch):
    assert any(operands(case)[0].shape[-1] > 65_535 for case in large_cases(label, 8, monkeypatch))


def test_large_cases_are_rare_and_optional():
    large = [seed for seed in range(300) if "large" in sample("ArgMax", seed).features]
    assert 1 <= len(large) <= 15
    assert max(array.size for array in first_operands("ArgMax")) < 20_000


@pytest.mark.parametrize("label", ["Concat", "Sum"])
def test_more_inputs_than_storage_bindings(label):
    assert any(len(case.model.graph.node[0].input) > 8 for case in drawn(label, 60))


def test_empty_tensors_and_axes():
    zeros = {array.shape.index(0) for array in first_operands("Transpose") if array.size == 0}
    assert zeros >= {0, 1, 2, 3}
    reductions = [operands(case) for case in drawn("ReduceSum", 200) if case.opset >= 13]
    assert any(len(inputs) == 1 for inputs in reductions)
    assert any(len(inputs) == 2 and inputs[1].size == 0 for inputs in reductions)
    assert any(inputs[0].size == 0 for inputs in reductions)


@pytest.mark.parametrize("label", ["Conv", "MaxPool", "AveragePool"])
def test_windows(label):
    windows = [(attributes(case.model.graph.node[0]), operands(case)) for case in drawn(label, 150)]
    strided = [given for given, _ in windows if max(given.get("strides", [1])) > 1]
    assert {given.get("auto_pad") for given in strided} == {None, b"SAME_UPPER", b"SAME_LOWER", b"VALID"}
    assert any(any(given.get("pads", ())) for given in strided)
    assert label == "Conv" or any(given.get("ceil_mode") for given in strided)
    assert any(given.get("kernel_shape", [0])[0] > inputs[0].shape[2] for given, inputs in windows)


def test_ceil_mode_often_changes_the_shape():
    changed = 0
    for case in drawn("MaxPool", 150):
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for attribute in model.graph.node[0].attribute:
            if attribute.name == "ceil_mode" and not case.warmup_feeds:
                attribute.i = 0
                model.graph.output[0].ClearField("type")
                floored = onnx.shape_inference.infer_shapes(model).graph.output[0]
                changed += floored.type != case.model.graph.output[0].type
    assert changed >= 10


def test_a_bias_of_each_form_and_with_no_products():
    triples = [inputs for case in drawn("Gemm", 200) if len(inputs := operands(case)) == 3]
    assert sum(c.ndim == 2 and c.shape[0] > 1 == c.shape[1] for _, _, c in triples) >= 10
    assert sum(a.size == b.size == 0 < c.size for a, b, c in triples) >= 5


def test_negative_pads():
    assert any(operands(case)[1].min() < 0 for case in drawn("Pad", 60) if case.opset >= 11)


def test_exact_results_before_a_jump():
    found = set()
    for case in drawn("fusion:rounding", 100):
        first, second = (node.op_type for node in case.model.graph.node[:2])
        inputs = [array.astype(np.float64) for array in operands(case)]
        exact = np.sqrt(*inputs) if first == "Sqrt" else np.divide(*inputs)
        found |= {(first, second, float(fraction)) for fraction in np.unique(exact % 1)}
    assert found >= {("Div", "Floor", 0), ("Div", "Cast", 0), ("Div", "Round", 0.5), ("Sqrt", "Ceil", 0)}


def test_overflow_and_cancellation():
    arrays = [array for array in first_operands("Softmax") if array.size > 3 and np.isfinite(array).all()]
    peaks = [float(np.abs(array).max()) for array in arrays if array.dtype == np.float32]
    assert any(100 < peak < 1e4 for peak in peaks)
    assert any(peak > 1e35 for peak in peaks)
    assert any(np.abs(array).max() > 256 for array in arrays if array.dtype == np.float16)
    normalised = [
        array.astype(np.float64) for array in first_operands("LayerNormalization", 100) if array.size > 9
    ]
    assert any(abs(array.mean()) > 500 * array.std() > 0 for array in normalised)


def test_nan_in_each_lane():
    floats = [array for array in first_operands("Relu") if array.dtype == np.float32]
    assert {int(index) % 4 for array in floats for index in np.flatnonzero(np.isnan(array))} == {0, 1, 2, 3}


def test_integers_at_the_edges_of_narrower_types():
    seen = {int(value) for array in first_operands("Add") if array.dtype == np.int64 for value in array.flat}
    assert seen >= {
        sign * 2**bits + step for bits in (24, 31, 32, 53) for sign in (1, -1) for step in (-1, 1)
    }


@pytest.mark.parametrize(("label", "compute"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply)])
def test_integer_arithmetic_never_overflows(label, compute):
    pairs = [operands(case) for case in drawn(label) if "int" in case.dtype]
    assert len(pairs) > 50
    for a, b in pairs:
        assert np.array_equal(compute(a, b), compute(a.astype(object), b.astype(object)))


def test_weights_too_big_to_be_inlined():
    sizes = [len(tensor.raw_data) for case in drawn("Gemm", 40) for tensor in case.model.graph.initializer]
    assert min(sizes) < 128 <= max(sizes)


def test_graphs_have_branches_and_hidden_values():
    graphs = [case.model.graph for case in drawn("graph", 200)]
    counts = collections.Counter(len(graph.node) for graph in graphs)
    assert counts.keys() >= set(range(2, 16))
    assert max(counts) <= 20
    assert counts[1] < 5
    assert sum(len(graph.output) < len(graph.node) for graph in graphs) > 150
    readers = [
        collections.Counter(name for node in graph.node for name in set(node.input)) for graph in graphs
    ]
    assert sum(max(count.values()) > 1 for count in readers) > 80


def test_near_identical_nodes_and_parallel_branches():
    twins = parallel = 0
    for case in drawn("graph", 200):
        nodes = [node for node in case.model.graph.node if node.input]
        siblings = collections.Counter((node.op_type, node.input[0]) for node in nodes)
        twins += max(siblings.values()) > 1
        parallel += any(node.op_type in ("Sum", "Concat") and len(set(node.input)) > 2 for node in nodes)
    assert twins > 15
    assert parallel > 10


@pytest.mark.parametrize("label", ["Add", "Conv", "Reshape", "graph", "fusion:attention"])
def test_a_second_run_with_new_shapes(label):
    symbolic = [case for case in drawn(label, 60) if case.warmup_feeds]
    assert len(symbolic) >= 2
    for case in symbolic:
        assert any(
            dim.dim_param for value in case.model.graph.input for dim in value.type.tensor_type.shape.dim
        )
        assert any(case.feeds[name].shape != array.shape for name, array in case.warmup_feeds.items())


def test_patterns_come_with_near_misses():
    reduced, exposed = set(), 0
    for case in drawn("fusion:rms-norm", 120):
        nodes = list(case.model.graph.node)
        position = next(index for index, node in enumerate(nodes) if node.op_type.startswith("Reduce"))
        axes = attributes(nodes[position]).get("axes") or operands(case, position)[1]
        reduced.add((nodes[position].op_type, int(axes[0])))
        exposed += len(case.model.graph.output) > 1
    assert reduced == {("ReduceMean", -1), ("ReduceMean", -2), ("ReduceSum", -1)}
    assert 0 < exposed < 60


def test_small_cases_stay_small():
    for label in labels():
        case = sample(label, 7, large=False)
        stored = sum(math.prod(tensor.dims) for tensor in case.model.graph.initializer)
        assert (
            stored + sum(np.size(value) for value in case.feeds.values() if isinstance(value, np.ndarray))
            < 500_000
        )


@pytest.mark.parametrize(
    ("label", "feature"),
    [
        ("MaxPool", "extra-window"),
        ("MaxPool", "dropped-window"),
        ("Resize", "rounded-scale"),
        ("Loop", "no-iteration"),
        ("Scan", "no-iteration"),
    ],
)
def test_each_way_of_rounding_a_size_or_not_iterating(label, feature):
    assert sum(feature in case.features for case in drawn(label, 150)) >= 3


def in_ci(label):
    period = PROFILES["ci"].network_period
    origins = (Origin(0, label, index, False, period) for index in range(PROFILES["ci"].cases))
    return (draw(origin).case for origin in origins if origin.emphasis != Emphasis())


@pytest.mark.parametrize(
    ("label", "is_real"),
    [
        ("MatMul", lambda a, b: a.shape[-2:] == (1, 4096)),
        ("MatMul", lambda a, b: b.ndim and b.shape[-1] > 50_000),
        ("Conv", lambda x, w, *_: w.shape == (512, 512, 3, 3)),
        ("Conv", lambda x, w, *_: w.shape[:2] == (960, 1)),
        ("Softmax", lambda x: x.shape[-1] == 151_936),
        ("Gather", lambda table, _: table.ndim == 2 and len(table) > 100_000),
        ("LayerNormalization", lambda x, *_: x.shape[-1] >= 4096),
        ("MaxPool", lambda x: x.shape[1:] == (512, 28, 28)),
    ],
)
def test_ci_has_the_shapes_of_real_models(label, is_real):
    assert any("real-size" in case.features and is_real(*operands(case)) for case in in_ci(label))


def test_ci_has_each_integer_type_with_its_own_edges():
    values = collections.defaultdict(set)
    for case in in_ci("Less"):
        for array in operands(case):
            if array.dtype.kind in "iu":
                values[array.dtype].update(array.ravel().tolist())
    assert len(values) == 8
    for dtype, found in values.items():
        assert {np.iinfo(dtype).min, np.iinfo(dtype).max} <= found
    assert 2**24 + 1 in values[np.dtype(np.int32)] and 2**31 in values[np.dtype(np.uint32)]
