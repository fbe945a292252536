"""What simplifying keeps of a model, and how it treats bodies, functions and large files."""

import tracemalloc

import numpy as np
import onnx
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_runtime.internal import simplified

X = {"x": np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)}


def operators(graph):
    return [node.op_type for node in graph.node]


def test_the_interface_names_and_annotations_stay(parse, simplify):
    proto = parse(
        """(float[batch,4] x, float[1] unused) => (float[rows,4] y, float[batch,4] inner, float[4] fixed) {
            [first] a = MatMul(x, w) [second] b = Add(a, bias) [third] inner = Relu(b)
            c = Neg(inner) y = Identity(c) fixed = Sqrt(bias)
        }""",
        w=(4, 4),
        bias=(4,),
    ).to_proto()
    proto.doc_string = proto.graph.doc_string = proto.graph.node[0].doc_string = "about"
    proto.graph.output[0].doc_string = "the result"
    for holder in (proto, proto.graph.node[0]):
        holder.metadata_props.add(key="key", value="value")
    result = simplify(me.load(proto))[0].to_proto()
    graph = result.graph
    assert (graph.input, graph.output) == (proto.graph.input, proto.graph.output)
    assert (result.doc_string, graph.doc_string, result.metadata_props) == (
        "about",
        "about",
        proto.metadata_props,
    )
    gemm = graph.node[0]
    assert (gemm.op_type, gemm.name, gemm.doc_string, len(gemm.metadata_props)) == (
        "Gemm",
        "first",
        "about",
        1,
    )
    assert (list(gemm.input), list(gemm.output)) == (["x", "w", "bias"], ["b"])
    assert [onnx.helper.printable_value_info(info) for info in graph.value_info] == ["%b[FLOAT, batchx4]"]


def test_a_weight_that_is_also_rescaled_keeps_its_name(parse, simplify):
    text = "(float[n,4] x) => (float[n,4] y) { a = MatMul(x, w) b = Mul(a, s) y = MatMul(b, w) }"
    result, _ = simplify(parse(text, w=(4, 4), s=(4,)))
    assert [list(node.input) for node in result.to_proto().graph.node] == [["x", "w_1"], ["b", "w"]]


def test_declared_inner_shapes_are_not_trusted(parse, simplify):
    model = parse("(float[n,4] x) => (int64[2] y) <float[1,4] a> { a = Relu(x) y = Shape(a) }")
    result, _ = simplify(model)
    assert rt.InferenceSession(result).run(None, X)[0].tolist() == [2, 4]


def test_what_one_branch_demands_says_nothing_of_the_other(parse, simplify, agrees):
    model = parse(
        """(float[n,k] x, bool c) => (float[?,?] y, int64[2] s) {
            y = If(c) <then_branch = t () => (float[?,?] r) { r = MatMul(x, w) },
                       else_branch = e () => (float[?,?] r) { r = Neg(x) }>
            s = Shape(x)
        }""",
        w=(3, 3),
    )
    assert agrees(model, simplify(model)[0], [X | {"c": np.array(False)}])


def test_inlined_branches_keep_their_names_apart(parse, simplify, agrees):
    branch = "() => (float[n,4] r) {{ k = Constant<value_float = {}>() a = Add({}, k) [act] r = Tanh(a) }}"
    nodes = (
        f"{out} = If(c) <then_branch = t {branch.format(k, x)}, else_branch = e {branch.format(1.0, x)}>"
        for out, k, x in (("h", 2.0, "x"), ("y", 3.0, "h"))
    )
    model = parse(f"(float[n,4] x) => (float[n,4] y) {{ {' '.join(nodes)} }}", c=True)
    result, _ = simplify(model)
    assert operators(result.to_proto().graph) == ["Add", "Tanh"] * 2
    assert agrees(model, result, [X])


def test_a_loop_is_simplified_inside_whatever_shape_it_declares(parse, simplify, agrees):
    model = parse(
        """(float[2,4] x) => (float[?,4] y, int64[?,2] sizes, float[?] roots) {
            y, sizes, roots = Loop(three, , x) <body = b (int64 i, bool go, float[?,4] v) =>
                (bool on, float[?,4] next, int64[2] size, float root) {
                on = Identity(go) same = Identity(v) next = Concat<axis = 0>(same, x)
                size = Shape(v) root = Sqrt(four)
            }>
        }""",
        three=3,
        four=np.float32(4),
    )
    result, _ = simplify(model)
    body = result.to_proto().graph.node[0].attribute[0].g
    assert operators(body) == ["Constant", "Identity", "Concat", "Shape"]
    assert agrees(model, result, [X])


def test_a_function_is_simplified_for_all_its_calls(parse, simplify):
    header = '<domain: "local", opset_import: ["": 20]>'
    model = parse(
        f"""(float[2,4] x) => (float[2,4] y, double[4,2] z) {{
            y = local.F<slope = 0.5>(x) t = Transpose(x) d = Cast<to = 11>(t) z = local.G(d)
        }}
        {header} F <slope> (a) => (b) {{
            c = Constant<value_float = 4.0>() r = Sqrt(c) same = Identity(a) m = Mul(same, r)
            g = local.G(m) b = LeakyRelu<alpha: float = @slope>(g)
        }}
        {header} G (float[2,4] a) => (b) {{
            s = Shape(a) f = Cast<to = 1>(a) n = CastLike(f, a) b = Expand(n, s)
        }}
        {header} Uncalled (a) => (b) {{ b = Neg(a) }}""".replace("20]> F", '20, "local": 1]> F')
    )
    result, _ = simplify(model)
    assert [operators(function) for function in result.to_proto().functions] == [
        ["Constant", "Mul", "G", "LeakyRelu"],
        ["Shape", "Cast", "CastLike", "Expand"],
    ]
    session = rt.InferenceSession(result)
    for got, wanted in zip(session.run(None, X), rt.InferenceSession(model).run(None, X), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_an_old_file_lists_its_new_weights_as_inputs(parse, simplify, agrees):
    text = "(float[2,4] x, float[4] w) => (float[2,4] y) { c = Sqrt(w) y = Add(x, c) }"
    model = parse(text, opset=8, ir_version=3, w=(4,))
    result, _ = simplify(model)
    assert [value.name for value in result.to_proto().graph.input] == ["x", "c"]
    assert [value.name for value in result.inputs] == ["x"]
    assert agrees(model, result, [X])


def test_a_sparse_weight_stays_sparse():
    model = me.Model()
    weight = model.sparse_initializer(np.float32([1]), np.array([5]), [4, 4], "w")
    model.output(model.input("x", np.float32, [4, 4]) + model.op.Neg(weight), "y")
    graph = simplified(model)[0].to_proto().graph
    assert (len(graph.sparse_initializer), len(graph.initializer)) == (1, 0)


def test_an_unknown_operator_keeps_its_declared_shape(parse, simplify):
    text = (
        "(float[n,4] x) => (float[n,4] y) <float[n,4] a> { a = local.Own(x) b = local.Own(x) y = Add(a, b) }"
    )
    graph = simplify(parse(text))[0].to_proto().graph
    assert operators(graph) == ["Own", "Own", "Add"]
    assert [onnx.helper.printable_value_info(info) for info in graph.value_info] == ["%a[FLOAT, nx4]"]


def test_a_size_that_onnx_gets_wrong_is_not_declared(parse, simplify):
    pool = "MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>"
    result, _ = simplify(parse(f"(float[1,1,2] x) => (float[1,1,?] y) {{ a = {pool}(x) y = Neg(a) }}"))
    assert result.nodes[0].outputs[0].shape == (1, 1, 1)


def test_many_small_folds_do_not_add_up_to_a_large_file(simplify):
    model = me.Model()
    y = model.input("x", np.float32, [256, 256])
    for step in range(40):
        y = model.op.Max(y, model.op.Expand(np.float32(step), [256, 256]))
    model.output(y * model.op.Sqrt(np.float32(4)), "y")
    result, fired = simplify(model)
    assert fired["constant_folding"] == 1
    assert result.to_proto().ByteSize() < 20_000


def test_weights_past_2_gb_are_neither_copied_nor_read(tmp_path):
    """The file is sparse, and its weights differ in their first element."""
    psutil = pytest.importorskip("psutil")
    side, count = 8192, 9
    size = side * side * 4
    with (tmp_path / "weights").open("wb") as file:
        for index in range(count):
            file.seek(index * size)
            file.write(np.float32(index).tobytes())
        file.truncate(count * size)
    layers = " ".join(f"t{i} = Transpose(w{i}) v{i + 1} = MatMul(v{i}, t{i})" for i in range(count))
    signature = f"(float[1,1,{side}] v0) => (float[1,1,{side}] v{count})"
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> main {signature} {{ {layers} }}'
    )
    for index in range(count):
        weight = proto.graph.initializer.add(
            name=f"w{index}", data_type=1, dims=[side, side], data_location=1
        )
        for key, value in {"location": "weights", "offset": index * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
    model, before = me.load(proto, base_dir=tmp_path), psutil.Process().memory_info().rss
    tracemalloc.start()
    result, _ = simplified(model)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [node.op_type for node in result.nodes] == ["MatMul"] * count
    assert allocated < size / 8
    assert psutil.Process().memory_info().rss - before < size


def test_a_misspelt_rule_is_refused():
    with pytest.raises(me.ModelError, match="no rule 'gelus'; there are: dead_code"):
        simplified(me.Model(), skip=["gelus"])


@pytest.fixture
def foldable(parse):
    return parse(
        "(float[n,4] x) => (float[n,400] y) { t = Transpose(w) a = MatMul(x, t) y = Relu(a) }", w=(400, 4)
    )


def save_from_session(source, path, level=99, **entries):
    options = rt.SessionOptions(graph_optimization_level=level, optimized_model_filepath=path)
    for key, value in entries.items():
        options.add_session_config_entry(f"session.{key}", value)
    options.add_free_dimension_override_by_name("n", 2)
    return rt.InferenceSession(source, options)


@pytest.mark.parametrize(
    ("level", "entries", "left"),
    [
        (0, {}, ["Transpose", "MatMul", "Relu"]),
        (99, {}, ["MatMul", "Relu"]),
        (1, {"disabled_passes": "constant_folding"}, ["Gemm", "Relu"]),
        (1, {"optimized_model_external_initializers_file_name": "weights.bin"}, ["MatMul", "Relu"]),
    ],
)
def test_a_session_saves_a_portable_model(foldable, tmp_path, run, level, entries, left):
    session = save_from_session(foldable, path := tmp_path / "optimized.onnx", level, **entries)
    assert operators(onnx.load(path).graph) == left
    assert me.load(path).inputs[0].shape == (2, 4)
    assert (tmp_path / "weights.bin").exists() == ("weights.bin" in entries.values())
    np.testing.assert_allclose(run(path, **X)[0], session.run(None, X)[0], atol=1e-6)


def test_a_session_may_save_over_its_own_source(foldable, tmp_path):
    foldable.save(path := tmp_path / "model.onnx", external_data=True)
    expected = rt.InferenceSession(foldable).run(None, X)[0]
    np.testing.assert_allclose(save_from_session(path, path).run(None, X)[0], expected, atol=1e-6)
    np.testing.assert_allclose(rt.InferenceSession(path).run(None, X)[0], expected, atol=1e-6)


def test_a_session_names_the_file_that_it_cannot_save(foldable, tmp_path):
    with pytest.raises(rt.Fail, match=r"cannot be saved to .*model\.ort"):
        save_from_session(foldable, tmp_path / "model.ort")
