"""A small file costs little to load and to open: what would expand it is refused, or left for the run."""

import collections
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor._inference import engine as _engine
from modeleditor_runtime._operators import kernels

HEADER = 'opset_import: ["": 21, "f": 1]'
MEGABYTE = 2**20


def parse(body, signature="(float[1] x) => (float[] y)", functions=(), **weights):
    model = onnx.parser.parse_model(
        f"<ir_version: 10, {HEADER}> g {signature} {{ {body} }} {' '.join(functions)}"
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()
    )
    return model


def function(name, body, attributes=""):
    return f'<domain: "f", {HEADER}> {name} {attributes} (a) => (r) {{ {body} }}'


def chain(step, count):
    """`step` makes {new} from {old}, from c0 up."""
    return " ".join(step.format(old=f"c{i}", new=f"c{i + 1}", i=i) for i in range(count))


DOUBLE = "{new} = Concat<axis = 0>({old}, {old})"
ONE = np.ones(1, np.float32)


def with_peak(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def operators(session):
    return [entry.op_type for entry in session.placement()]


@pytest.fixture
def folded(monkeypatch):
    """The number of elements that each fold has made."""
    sizes, evaluate = [], kernels.evaluate

    def counting(node, inputs):
        results = evaluate(node, inputs)
        sizes.append(results[0].size)
        return results

    monkeypatch.setattr(kernels, "evaluate", counting)
    return sizes


@pytest.mark.parametrize(
    "reader",
    [
        "y = Neg(x)",
        "unread = ReduceSum(c30) y = Neg(x)",
        "size = Shape(c30) y = Cast<to = 1>(size)",
        "size = Size(c30) y = Cast<to = 1>(size)",
        "y = If(no) <then_branch = t () => (float[] p) { p = Add(x, c30) },"
        " else_branch = e () => (float[] q) { q = Neg(x) }>",
    ],
)
def test_what_nothing_reads_is_not_folded(reader, folded):
    session = rt.InferenceSession(parse(f"{chain(DOUBLE, 30)} {reader}", c0=ONE, no=False))
    assert sum(folded) < 10_000
    assert session.run(None, {"x": ONE})[0].item() in (-1, 2**30)


def test_what_is_over_the_budget_is_left_for_the_run(provider, open_session):
    model = parse(f"{chain(DOUBLE, 24)} top = ReduceMax(c24) y = Add(x, top)", c0=ONE * 3)
    session, peak = with_peak(lambda: rt.InferenceSession(model))
    assert peak < 40 * MEGABYTE and operators(session) == ["Concat", "Concat", "ReduceMax", "Add"]
    assert open_session(model, provider).run(None, {"x": ONE})[0].tolist() == [4]


GROWTH = {
    "many results": (
        chain("f{i} = Expand(one, square) g{i} = Neg(f{i}) {new} = Add({old}, g{i})", 200),
        "y = Neg(c200)",
    ),
    "views of many results": (
        chain(
            "f{i} = Range(zero, million, one) g{i} = Slice(f{i}, first, two) {new} = Add({old}, g{i})", 200
        ),
        "y = Neg(c200)",
    ),
    "strings": (
        's0 = Constant<value_string = "ab">() ' + chain("s{new} = StringConcat(s{old}, s{old})", 30),
        "same = Equal(sc30, sc30) y = Cast<to = 1>(same)",
    ),
    "shape vectors": (
        "s0 = Shape(c0) " + chain("s{new} = Concat<axis = 0>(s{old}, s{old})", 26),
        "y = Cast<to = 1>(sc26)",
    ),
    "padding": (
        "image = Constant<value = float[1, 1, 1] {1}>()",
        "y = MaxPool<kernel_shape = [1], pads = [0, 200000000], strides = [200000000]>(image)",
    ),
    "repeats of nothing": (
        "f = Expand(one, square) r = Constant<value_ints = [200, 0]>()",
        "y = Tile(f, r)",
    ),
    "a table of columns": (
        "tokens = Cast<to = 7>(c0)",
        """y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
        ngram_counts = [0], ngram_indexes = [200000000], pool_int64s = [1]>(tokens)""",
    ),
    "a scale of ones": (
        "s = Mul(wide, wide) v = ReduceMean(s, last) e = Add(v, one) r = Sqrt(e)",
        "y = Div(wide, r)",
    ),
    "a shared weight": (
        "k = Expand(one, filters) b = Expand(one, channels) "
        + chain("v{i} = Conv(i{old}, k) i{new} = BatchNormalization(v{i}, b, b, b, b)", 100),
        "y = Neg(ic100)",
    ),
}


@pytest.mark.parametrize("name", GROWTH)
def test_opening_a_small_file_takes_little_memory(name):
    model = parse(
        " ".join(GROWTH[name]).replace("sc0", "s0"),
        "(float[n] c0, float[1, 200000000] wide, float[1, 1000, 1] ic0) => (float[] y)",
        zero=np.float32(0),
        one=np.float32(1),
        million=np.float32(1e6),
        last=[-1],
        square=[1000, 1000],
        filters=[1000, 1000, 1],
        channels=[1000],
        first=[0],
        two=[2],
    )
    assert with_peak(lambda: rt.InferenceSession(model))[1] < 64 * MEGABYTE


@pytest.mark.parametrize("step", ["{new} = Sin({old})", "{new} = MatMul({old}, {old})"])
def test_the_work_of_folding_is_bounded(step, folded):
    model = parse(f"c0 = ConstantOfShape(square) {chain(step, 500)} y = Add(x, c500)", square=[1000, 1000])
    rt.InferenceSession(model)
    assert sum(folded) <= (35 * 10**6 if "Sin" in step else 10**6)


def test_the_budget_grows_with_the_stored_weights():
    weights = {f"w{i}": np.ones((1024, 1024), np.int8) for i in range(24)}
    layers = chain(
        "d{i} = DequantizeLinear(w{i}, scale) t{i} = Transpose(d{i}) {new} = MatMul({old}, t{i})", 24
    )
    model = parse(layers, "(float[1, 1024] c0) => (float[] c24)", scale=np.float32(0.5), **weights)
    assert operators(rt.InferenceSession(model)) == ["MatMul"] * 24


def test_a_condition_that_needs_a_large_constant_still_picks_the_branch():
    body = """top = ReduceMax(w) high = Greater(top, zero) y = If(high)
        <then_branch = t () => (float[] p) { p = Sin(x) },
        else_branch = e () => (float[] q) { q = Neg(x) }>"""
    assert operators(rt.InferenceSession(parse(body, w=np.ones(10**5, np.float32), zero=ONE * 0))) == ["Sin"]


def levels(body, count, last="r = Neg(a)", attributes=""):
    nested = [function(f"F{i}", body.replace("NEXT", f"f.F{i + 1}"), attributes) for i in range(count)]
    return [*nested, function(f"F{count}", last, attributes)]


CHOICE = "c = Cast<to = 9>(a) r = If<then_branch: graph = @g, else_branch: graph = @g>(c)"
RUNAWAYS = {
    "calls": parse("y = f.F0(x)", functions=levels("h = NEXT(a) r = NEXT(h)", 20)),
    "calls with other shapes": parse(
        "y = f.F0(x)",
        functions=levels(
            "h = NEXT(a) r = NEXT(h)", 30, "z = Constant<value_floats = [1.0]>() r = Concat<axis = 0>(a, z)"
        ),
    ),
    "graphs as arguments": parse(
        "y = f.F0<g = b () => (float[] p) { p = Constant<value_float = 1.0>() }>(x)",
        functions=levels(f"r = NEXT<g = b () => (float[] r) {{ {CHOICE} }}>(a)", 30, CHOICE, "<g>"),
    ),
    "nesting": parse(
        "y = f.F0(x)",
        functions=levels(
            "c = Cast<to = 9>(a) r = If(c) <then_branch = t () => (float[] p) { p = NEXT(a) },"
            " else_branch = e () => (float[] q) { q = Neg(a) }>",
            300,
        ),
    ),
}


@pytest.fixture
def inferred(monkeypatch):
    """How many nodes inference has visited."""
    counts, outputs = collections.Counter(), _engine.Inference.outputs

    def counting(self, node):
        counts["nodes"] += 1
        assert counts["nodes"] < 20_000
        return outputs(self, node)

    monkeypatch.setattr(_engine.Inference, "outputs", counting)
    return counts


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_functions_load_but_are_not_expanded(name, inferred):
    with pytest.raises(rt.InvalidGraph, match=r"functions.* expand to .*limit"):
        rt.InferenceSession(RUNAWAYS[name])
    assert not inferred
    model = me.load(RUNAWAYS[name])
    for expand in (model.check, model.inline_functions):
        with pytest.raises(me.ModelError, match=r"functions.* expand to .*limit"):
            expand()
    assert len(model.to_proto().functions) == len(RUNAWAYS[name].functions)


def test_functions_under_the_limit_run():
    model = parse("y = f.F0(x)", functions=levels("h = NEXT(a) r = NEXT(h)", 8, "r = Add(a, a)"))
    assert rt.InferenceSession(model).run(None, {"x": ONE * 2.0**-140})[0].tolist() == [2.0**116]


def test_calls_that_differ_in_a_tensor_attribute_are_inferred_apart():
    fold = function("Fold", "s = Constant<value: tensor = @to>() r = Reshape(a, s)", "<to>")
    body = "y = f.Fold<to = int64[2] {2, 3}>(x) z = f.Fold<to = int64[2] {3, 2}>(x)"
    model = me.load(parse(body, "(float[6] x) => (float[] y, float[] z)", [fold]))
    assert [value.shape for value in model.outputs] == [(2, 3), (3, 2)]


def test_a_function_may_use_a_graph_argument_twice():
    body = "y = f.Both<g = b () => (float[] p) { p = Neg(x) }>(x)"
    model = parse(body, functions=[function("Both", CHOICE, "<g>")])
    assert rt.InferenceSession(model).run(None, {"x": ONE})[0].tolist() == [-1]
    assert me.load(model).outputs[0].shape == (1,)


def test_an_edit_above_nested_loops_visits_each_a_few_times(inferred):
    model = me.Model()
    x = model.input("x", np.float32, [1])

    def loop(start, depth):
        def body(index, going, state):
            return going, model.op.Concat(loop(state, depth - 1) if depth else state, state, axis=0)

        return model.op.Loop(2, True, start, body=body)

    model.output(loop(x, 24), "y")
    model.replace(x, model.input("z", np.float32, [3]))
    assert model.outputs[0].shape == (None,) and inferred["nodes"] < 20_000


def test_a_rank_cannot_double_without_limit():
    model = parse(chain("{new} = Gather({old}, {old})", 40), "(int64[1, 1] c0) => (int64[] c40)")
    with pytest.raises(rt.InvalidGraph, match=r"Gather.*rank 65; the limit is 64"):
        rt.InferenceSession(model)
    assert me.load(model).outputs[0].shape is None


def test_declared_sizes_do_not_make_inference_allocate():
    body = "c = ConstantOfShape<value = int64[1] {1}, bogus = 1>(count) y = Reshape(x, c) z = Expand(x, long)"
    signature = "(float[1] x, int64[1000000000] long) => (float[] y, float[] z) <int64[1] c>"
    assert with_peak(lambda: me.load(parse(body, signature, count=[10**8])))[1] < MEGABYTE


def test_a_split_into_more_parts_than_outputs_is_refused():
    with pytest.raises(rt.InvalidGraph, match=r"Split.*num_outputs is 2000000000, but it has 2"):
        rt.InferenceSession(parse("y, z = Split<num_outputs = 2000000000>(x)"))


def sparse_sum(count, size):
    model = parse(f"y = Sum(x, {', '.join(f's{i}' for i in range(count))})")
    indices = numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.extend(
        helper.make_sparse_tensor(numpy_helper.from_array(ONE, f"s{i}"), indices, [size])
        for i in range(count)
    )
    return model


def test_sparse_tensors_are_limited_in_total():
    for source in (sparse_sum(8, 2**24), me.load(sparse_sum(8, 2**24))):
        with pytest.raises(rt.InvalidGraph, match=r"sparse tensors.*'s0'.*536,870,912 bytes.*limit"):
            rt.InferenceSession(source)
    assert rt.InferenceSession(sparse_sum(2, 2**24)).run(None, {"x": ONE})[0][:2].tolist() == [3, 1]
