"""`repair` and its command."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.parser import parse_model

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import NotRepairable, ResultsChanged, open_target, repair
from modeleditor_conformance._cli import main
from modeleditor_conformance._mending.repairing import repairing, search
from modeleditor_conformance._mending.repairing.comparing import compare

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    file = tmp_path_factory.mktemp("faults") / "faults.json"
    file.write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANTED_FAULTS", str(file))
        patch.chdir(Path(__file__).parent)
        with open_target("repair_faults:target") as target:
            yield file, target


@pytest.fixture
def faulty(worker, monkeypatch):
    monkeypatch.setattr(search, "MOST_RUNS", 40)  # so that a hopeless search ends soon

    def plant(**faults):
        worker[0].write_text(json.dumps(faults))
        return worker[1]

    return plant


def parsed(body, functions="", signature="(float[n,4] x) => (float[n,4] y)", opset=21):
    return parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> g {signature} {body} {functions}'
    )


def assert_right(target, original, done, x=X):
    done.model.check()
    (expected,) = rt.InferenceSession(original).run(None, {"x": x})
    (actual,) = target.run(done.model.to_proto(), {"x": x}).outputs
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def run(*arguments):
    return CliRunner().invoke(main, ["repair", *map(str, arguments)])


@pytest.mark.parametrize("fault", ["wrong", "raises", "declines"])
def test_like_nodes_are_repaired_with_two_checks(faulty, fault):
    model = me.Model()
    y = x = model.input("x", np.float32, ["n", 4])
    for index in range(4):
        y = model.op.Sub(model.op.Sin(y), x, name=f"sub{index}")
    model.output(y, "y")
    before, steps, target = model.to_proto(), [], faulty(Sub=fault)
    done = repair(model, target, progress=steps.append)
    assert [change.node for change in done.changes] == ["sub0", "sub1", "sub2", "sub3"]
    assert sum(step.endswith("running the model") for step in steps) == 2
    assert model.to_proto() == before and done.confirmed and not done.left
    assert_right(target, model, done)


def test_the_interface_names_notes_and_weights_stay(faulty):
    proto = parsed("{ h = MatMul(x, w)  [last] y = Softplus(h) }", opset=13)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype=np.float32), "w"))
    proto.doc_string, proto.graph.output[0].doc_string, proto.graph.node[1].doc_string = "a", "b", "c"
    proto.metadata_props.add(key="licence", value="none")
    model = me.load(proto)
    done = repair(model, faulty(Softplus="wrong"))
    result = done.model.to_proto()
    for part in ("opset_import", "metadata_props", "doc_string", "ir_version"):
        assert getattr(result, part) == getattr(proto, part)
    assert (result.graph.input, result.graph.output) == (proto.graph.input, proto.graph.output)
    assert result.graph.node[0] == model.to_proto().graph.node[0]
    assert [node.doc_string for node in result.graph.node if node.name == "last"] == ["c"]
    assert np.shares_memory(done.model.value("w").numpy(), model.value("w").numpy())


def test_a_declared_size_is_not_built_in(faulty):
    model = parsed(
        "<float[1,4] h> { h = Sin(x)  y = Tile(h, r) }", signature="(float[n,4] x) => (float[m,4] y)"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 1]), "r"))
    target = faulty(Tile="raises")
    done = repair(model, target)
    assert_right(target, model, done)


def test_a_form_that_the_target_fuses_back_gets_a_barrier(faulty):
    model = parsed("{ t = Transpose(x)  g = Gemm(x, t, b)  y = MatMul(g, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1, np.float32), "b"))
    target = faulty(Gemm="raises", Mul="raises", MatMul="restored")  # Gemm's own body has a Mul
    done = repair(model, target)
    assert [change.forms for change in done.changes] == [("as_matmul", "barrier_after")]
    assert_right(target, model, done)


def test_a_default_may_still_be_overridden(faulty):
    model = me.Model()
    x, power = model.input("x", np.float32, ["n", 4]), model.input("p", np.float32, [], default=2.0)
    model.output(model.op.Pow(x, power), "y")
    with pytest.raises(NotRepairable) as refusal:
        repair(model, faulty(Pow="raises"))
    assert refusal.value.tried and "power_by_products" not in refusal.value.tried


def test_every_set_of_inputs_and_every_target_counts(faulty):
    """Only the second set takes the branch, and only the second target gets it wrong."""
    model, target = parsed(BODIES["If"].replace("Sub(x, x)", "Mul(x, x)")), faulty(Mul="wrong")
    done = repair(model, ["cpu", target], inputs=[{"x": X}, {"x": X - 50}])
    assert [change.op_type for change in done.changes] == ["Mul"]
    assert_right(target, model, done, X - 50)


def test_a_node_of_a_form_is_repaired_in_turn(faulty):
    model, target = parsed("{ y = Sigmoid(x) }"), faulty(Sigmoid="wrong", Abs="declines")
    done = repair(model, target)
    assert [change.forms for change in done.changes] == [("sigmoid_by_exp", "by_comparison")]
    assert_right(target, model, done)


def test_a_form_must_keep_the_bounds_of_the_original(faulty):
    """Each node of a form would be only slightly off, where Reciprocal is grossly so."""
    with pytest.raises(NotRepairable) as refusal:
        repair(parsed("{ [r] y = Reciprocal(x) }"), faulty(Reciprocal="raises", Div="sloppy"))
    assert refusal.value.node == "r" and "as_division" in refusal.value.tried


def test_a_faulty_fusion_gets_a_barrier(faulty):
    model = parsed("{ a = Sin(x)  b = Tanh(a)  c = Cos(b)  d = Sin(c)  y = Tanh(d) }")
    target = faulty(Sin="fused")
    done = repair(model, target)
    assert len(done.changes) == 2
    assert_right(target, model, done)


@pytest.mark.slow
def test_a_fault_that_needs_the_whole_model(faulty):
    chain = "  ".join(f"h{index + 1} = Neg(h{index})" for index in range(46))
    model, target = parsed(f"{{ h0 = Neg(x)  {chain}  s = Sub(h46, x)  y = Neg(s) }}"), faulty(Sub="crowded")
    done = repair(model, target)
    assert [change.op_type for change in done.changes] == ["Sub"]
    assert_right(target, model, done)


BODIES = {
    "If": """{ s = ReduceSum<keepdims=0>(x)  k = Constant<value_float=-99.0>()  c = Greater(s, k)
        y = If(c) <then_branch = a () => (float[n,4] t) { u = Sin(x)  t = Sub(u, x) },
                   else_branch = b () => (float[n,4] t) { t = Sub(x, x) }> }""",
    "Loop": """{ k = Constant<value_int=3>()  go = Constant<value = bool {1}>()
        y = Loop(k, go, x) <body = a (int64 i, bool c, float[n,4] h) => (bool d, float[n,4] t)
            { d = Identity(c)  u = Sin(h)  t = Sub(u, x) }> }""",
    "Scan": """{ y = Scan(x) <num_scan_inputs = 1, body = a (float[4] h) => (float[4] t)
        { u = Sin(h)  t = Sub(u, h) }> }""",
}


@pytest.mark.parametrize("fault", ["wrong", "declines"])
@pytest.mark.parametrize("operator", BODIES)
def test_a_node_in_a_body_is_repaired(faulty, operator, fault):
    model, target = parsed(BODIES[operator]), faulty(Sub=fault)
    done = repair(model, target)
    assert {change.op_type for change in done.changes} == {"Sub"}
    assert done.model.find(operator)
    assert_right(target, model, done)


def test_only_the_calls_that_hold_a_repaired_node_are_inlined(faulty):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = f"""{header} Inner (a) => (b) {{ s = Sin(a)  b = Sub(s, a) }}
        {header} Outer (a) => (b) {{ b = local.Inner(a) }}  {header} Sound (a) => (b) {{ b = Cos(a) }}"""
    model = parsed("{ h = local.Outer(x)  k = local.Sound(h)  y = local.Inner(k) }", functions)
    target = faulty(Sub="wrong")
    done = repair(model, target)
    assert len(done.changes) == 2
    assert [function.name for function in done.model.to_proto().functions] == ["Sound"]
    assert_right(target, model, done)


def test_fallback_is_repaired_where_it_can_be_and_else_listed(faulty):
    model = parsed("{ [sin] h = Sin(x)  [sub] y = Sub(h, x) }")
    done = repair(model, faulty(Sub="falls back"))
    assert [(change.node, change.fault) for change in done.changes] == [
        ("sub", "repair_faults:target: fell back")
    ]
    assert not done.left
    done = repair(model, faulty(Sin="falls back"))
    assert not done.changes and "it has no kernel" in done.left[0]


def test_a_result_with_another_meaning_is_refused():
    original, other = (me.load(parsed(f"{{ y = {name}(x) }}")) for name in ("Abs", "Relu"))
    for x in (X, abs(X)):  # The second hides the difference, which other inputs must show.
        with pytest.raises(ResultsChanged, match="output 'y' differs"):
            compare(original, other, [{"x": x}], 0)


@pytest.fixture
def source(tmp_path):
    model = me.Model()
    x = model.input("x", np.float32, ["n", 4])
    model.output(
        model.op.Sub(model.op.Sin(x @ np.ones((4, 300), np.float32), name="sin"), 1, name="sub"), "y"
    )
    model.save(tmp_path / "m.onnx", external_data=True)
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    ("faults", "status", "words"),
    [
        ({}, 0, "Already right on repair_faults:target; nothing was changed"),
        ({"Sub": "wrong"}, 0, "Changed Sub node 'sub' (repair_faults:target: wrong): By a product with -1"),
        ({"Sin": "raises"}, 1, "error at Sin node 'sin'"),
    ],
)
def test_the_command(faulty, source, faults, status, words, monkeypatch):
    target = faulty(**faults)
    monkeypatch.setattr(repairing, "open_targets", lambda *_: [target])  # to spare a worker's start
    files, out = {file: file.read_bytes() for file in source.parent.iterdir()}, source.with_name("out.onnx")
    result = run(source, "--target", "repair_faults:target", "--out", out)
    assert result.exit_code == status and words in result.output, result.output
    assert all(file.read_bytes() == content for file, content in files.items())
    assert out.exists() == (status == 0)
    if not faults:
        assert me.load(out).to_proto() == me.load(source).to_proto()


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "soft.onnx", "hard.onnx"])
def test_the_users_files_are_no_destination(source, name):
    source.with_name("soft.onnx").symlink_to(source)
    source.with_name("hard.onnx").hardlink_to(source)
    result = run(source, "--target", "cpu", "--out", source.with_name(name))
    assert result.exit_code == 2 and "choose another --out" in result.output


def test_the_new_weights_may_not_replace_the_old(source):
    renamed = source.rename(source.with_name("original.onnx"))
    result = run(renamed, "--target", "cpu", "--out", source)
    assert result.exit_code == 2 and "m.onnx.data belongs to" in result.output
