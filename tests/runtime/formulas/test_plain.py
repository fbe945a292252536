"""onnxruntime's operators, written out as standard ONNX, still give the witness's results."""

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor._formulas.registry import plain_forms
from modeleditor_conformance import _generators, simplify
from modeleditor_conformance._oracle import expect, judge

LABELS = sorted(f"{domain}.{name}".lstrip(".") for domain, name in plain_forms())


@pytest.mark.parametrize("count", [6, pytest.param(45, marks=pytest.mark.slow)])
@pytest.mark.parametrize("label", LABELS)
def test_the_standard_nodes_give_the_witnesses_results(label, count):
    for seed in range(count):
        case = _generators.sample(label, seed, large=False)
        model = me.load(case.model)
        opset = max((14, 17, 25)[seed % 3], model.opset * (model.ir_version > 10))
        if label.endswith(("uantizeLinear", "Fp8Weight")):
            opset = max(opset, 21)  # which has float8, and codes of 4 and 16 bits
        try:
            model.convert_opset(opset)
        except me.ModelError:  # for its types
            opset = model.opset
        model.inline_operators()
        model.check()
        assert [(entry.domain, entry.version) for entry in model.to_proto().opset_import] == [("", opset)]
        outputs = rt.InferenceSession(model, providers=["cpu"]).run(None, case.feeds)
        judgement = judge(expect(case.model, case.feeds), outputs)
        assert judgement.verdict in ("pass", "unspecified"), (seed, judgement.message)


def test_simplify_writes_them_out_in_branches_and_functions_only_when_asked():
    model = me.Model(13)
    x, operators = model.input("x", np.float32, ["n", 3, 8]), model.domain("com.microsoft")
    bias = np.arange(8, dtype=np.float32)
    twice = model.function(lambda y: operators.FastGelu(operators.Gelu(y)), name="Twice")
    y = model.op.If(
        model.input("c", bool, []),
        then_branch=lambda: operators.BiasAdd(x, bias, x),
        else_branch=lambda: twice(x),
    )
    model.output(y, "y")
    assert "com.microsoft.BiasAdd" in simplify(model).after
    done = simplify(model, plain=True)
    assert done.confirmed and done.model.opset == 13
    assert not any("." in name for name in done.after)


def test_what_cannot_be_written_out_is_listed_and_nothing_changes():
    model = me.Model()
    x, operators = model.input("x", np.float32, [2, 2]), model.domain("com.microsoft")
    for _ in range(2):
        x = operators.Inverse(operators.Gelu(x), outputs=[x.type])
    model.output(x, "y")
    before = model.to_proto()
    with pytest.raises(me.ModelError, match=r"standard ONNX:\n  2 Inverse, such as .*no formula defines it$"):
        model.inline_operators()
    assert model.to_proto() == before


def test_a_withdrawn_operator_is_written_out_before_it_may_leave_its_opsets():
    model = me.Model(8)
    x = model.input("x", np.float32, [1, 2, 1, 1])
    model.output(model.op.ImageScaler(x, scale=0.5, bias=[1.0, 2.0]), "y")
    with pytest.raises(me.ModelError, match=r"ImageScaler.*ends with opset 9"):
        model.convert_opset(13)
    model.inline_operators()
    model.convert_opset(13)
    (y,) = rt.InferenceSession(model, providers=["cpu"]).run(
        None, {"x": np.full((1, 2, 1, 1), 4, np.float32)}
    )
    assert y.ravel().tolist() == [3, 4]
