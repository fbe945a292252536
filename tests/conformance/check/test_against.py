import numpy as np
import onnx
import pytest
from hazards import HARMLESS, HAZARDS, feeds

import modeleditor_runtime as rt
from modeleditor_conformance import check

NODES = {
    "first": "a = Sin(x)",
    "scale": "b = Mul(a, k)",
    "act": "c = LeakyRelu<alpha = 0.1>(b)",
    "grow": "d = Exp(c)",
    "join": "y = Add(d, mask)",
}


def model(k=1.5, **changes):
    lines = [f"[{name}] {text}" for name, text in (NODES | changes).items() if text]
    head = f"g (float[4,8] x, float[8] mask) => (float[4,8] y) <float k = {{{k}}}>"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {head} {{ {" ".join(lines)} }}')


def compared(edited, original, **options):
    (report,) = check(edited, against=original, **options).checks
    return report, None if report.first_wrong is None else report.nodes[report.first_wrong].name


EDITS = {
    "a weight": ({"k": 3}, "scale", "the weight 'k'"),
    "a weight that makes a node idle": ({"k": 1}, "scale", "the weight 'k'"),
    "an attribute": ({"act": "c = LeakyRelu<alpha = 0.2>(b)"}, "act", "its alpha"),
    "an operator": ({"act": "c = Tanh(b)"}, "act", "Replaced"),
    "new names": (
        {"act": "", "grow": "", "join": "n = Tanh(b) [grow] d = Exp(n) [end] y = Add(d, mask)"},
        "join",
        "Replaced",
    ),
    "an insertion": ({"act": NODES["act"] + "[new] n = Exp(c)", "grow": "d = Exp(n)"}, "new", "Inserted"),
    "a removal": ({"act": "", "grow": "d = Exp(b)"}, None, "LeakyRelu node 'act'"),
    "a rewiring": ({"first": "a = Sin(x) [spare] s = Cos(x)", "grow": "d = Exp(s)"}, "spare", "Replaced"),
    "before a harmless rewrite": (
        {"k": 3, "grow": "n = Neg(c) [flip] e = Exp(n) d = Reciprocal(e)"},
        "scale",
        "weight",
    ),
    "beside swapped operands": ({"act": "c = Tanh(b)", "join": "y = Add(mask, d)"}, "act", "Replaced"),
}


@pytest.mark.parametrize("fill", [0, -1e9])
@pytest.mark.parametrize("edit", EDITS)
def test_the_edit_is_named_and_no_untouched_node(edit, fill):
    changes, node, words = EDITS[edit]
    report, blamed = compared(model(**changes), model(), inputs={"mask": [0] * 5 + [fill] * 3})
    assert (report.verdict, blamed) == ("wrong", node) and words in report.message
    assert [each.name for each in report.nodes if each.verdict == "wrong"] == [node] * bool(node)
    assert "added at" not in report.message


def test_an_edit_is_named_when_every_name_is_new():
    edited = model(act="c = Tanh(b)")
    for node in edited.graph.node:
        node.name = f"{node.name}2"
        for names in (node.input, node.output):
            names[:] = [f"{name}2" if name in "abcd" else name for name in names]
    assert compared(edited, model())[1] == "act2"


def test_an_edit_in_a_branch_is_named():
    edited = HAZARDS["in a branch"].build()
    edited.replace("square", lambda a, b: edited.op.Abs(a, name="edit"))
    assert compared(edited, HAZARDS["in a branch"].build())[1] == "edit"


def test_a_half_copy_that_overflows_is_blamed_on_its_types():
    hazard = HAZARDS["root mean square"]
    report, node = compared(hazard.build(np.float16), hazard.build(), inputs=feeds())
    assert (report.verdict, report.cause, node) == ("imprecise", "overflow", "square")


def quantised(steps):
    copy = HARMLESS.build()
    for name, step in steps.items():
        scale, zero = np.float32(step), np.int8(0)
        copy.insert_before(
            name,
            lambda w, s=scale, z=zero: copy.op.DequantizeLinear(copy.op.QuantizeLinear(w, s, z), s, z),
            input=1,
        )
    return copy


def test_a_quantised_copy_has_its_error_its_ranking_and_a_tolerance():
    copy, original = quantised({"first": 0.004, "last": 0.03}), HARMLESS.build()
    report, _ = compared(copy, original, inputs=feeds(), tolerance=0.1)
    ours, theirs = (output_of(each) for each in (copy, original))
    assert report.verdict == "pass"
    assert report.outputs[0].error == pytest.approx(np.abs(ours - theirs).max() / np.ptp(theirs), 1e-3)
    assert (
        report.message.startswith("Most error is added at MatMul node 'last'") and "'first'" in report.message
    )
    for tolerance in (0.01, None):
        assert compared(copy, original, inputs=feeds(), tolerance=tolerance)[0].verdict == "wrong"


def output_of(model):
    return rt.InferenceSession(model).run(None, feeds())[0]
