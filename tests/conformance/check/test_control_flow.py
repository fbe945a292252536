"""Faults inside subgraphs, in later sets of inputs, and in a language model's later steps."""

import numpy as np
import onnx
import pytest

import modeleditor as me
from modeleditor_conformance import ConformanceError, check
from modeleditor_conformance._check.feeding.decoding import Decoder
from modeleditor_conformance._check.specimen import Specimen

NESTED = """<ir_version: 10, opset_import: ["": 21]>
g (float[3,4] x, bool flag) => (float[3,4] y) <float[4] w = {1, 2, 3, 4}, int64 n = {6}> {
  [outer] e = Exp(x)
  [choose] y = If(flag) <
    then_branch = a () => (float[3,4] t) {
      [repeat] t = Loop(n, "", e) <body = b (int64 i, bool c, float[3,4] s) => (bool d, float[3,4] u) {
        d = Identity(c) [in_loop] p = Mul(s, w) [squash] u = Sin(p) }> },
    else_branch = c () => (float[3,4] f) {
      [rows] f = Scan(e) <num_scan_inputs = 1,
        body = d (float[4] r) => (float[4] o) { [in_scan] o = Cos(r) }> }>
}"""


def blamed(results):
    (report,) = results.checks
    return report.verdict, None if report.first_wrong is None else report.nodes[report.first_wrong].name


@pytest.mark.parametrize(("fault", "verdict"), [("slightly_off", "wrong"), ("raises", "error")])
@pytest.mark.parametrize(("node", "flag"), [("in_loop", True), ("in_scan", False)])
def test_the_inner_node_is_named_and_is_the_reproducer(fault, verdict, node, flag, planted):
    results = check(onnx.parser.parse_model(NESTED), planted(fault, node), inputs={"flag": flag})
    assert blamed(results) == (verdict, node)
    assert results.findings[0].graph.node_count == 1


def test_each_set_of_inputs_is_judged(planted):
    model, sets = onnx.parser.parse_model(NESTED), [{"flag": True}, {"flag": False}]
    assert blamed(check(model, planted("ruins", "in_scan"), inputs=sets[0])) == ("pass", None)
    results = check(model, planted("ruins", "in_scan"), inputs=sets)
    (report,) = results.checks
    assert (*blamed(results), report.shown_set, report.is_ruined) == ("wrong", "in_scan", "set 2", True)
    assert {node.name: node.scope for node in report.nodes}["in_scan"] == "body of rows"


def write_test_data(folder, flags):
    for number, flag in enumerate(flags):
        (place := folder / f"test_data_set_{number}").mkdir()
        for position, array in enumerate([np.ones((3, 4), np.float32), np.array(flag)]):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), place / f"input_{position}.pb")
        (place / "output_0.pb").write_bytes(b"")


def test_sets_come_from_onnxs_test_data_or_a_folder_of_archives(planted, tmp_path):
    model, target = onnx.parser.parse_model(NESTED), planted("ruins", "in_scan")
    write_test_data(tmp_path, [True, False])
    assert check(model, target, inputs=tmp_path).checks[0].shown_set.endswith("test_data_set_1")
    assert blamed(check(model, target, inputs=tmp_path / "test_data_set_0")) == ("pass", None)
    (archives := tmp_path / "archives").mkdir()
    for name, flag in (("2.npz", True), ("10.npz", False), ("._10.npz", None)):
        np.savez(archives / name, flag=flag)
    assert check(model, target, inputs=archives).checks[0].sets == 2


@pytest.mark.parametrize("name", ["input_0.pb", "in.npz", "in.npy", "input_7.pb"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"\xff not this")
    with pytest.raises(ConformanceError, match=name) as raised:
        check(onnx.parser.parse_model(NESTED), inputs=tmp_path / name)
    assert "pickle" not in str(raised.value)


def decoder():
    """As exporters merge them: one branch for the prompt, and one that reads the cache."""
    model, random = me.Model(opset=21), np.random.default_rng(0)
    op, table = model.op, random.standard_normal((20, 8), np.float32)
    ids, positions = (model.input(name, np.int64, ["batch", "new"]) for name in ("input_ids", "position_ids"))
    mask = model.input("attention_mask", np.int64, ["batch", "total"])
    past = model.input("past_key_values.0.key", np.float32, ["batch", 1, "past", 8])
    new = op.Unsqueeze(op.Gather(table, ids) + op.Unsqueeze(positions.astype(np.float32), [2]) / 20, [1])
    keys = op.If(
        op.Squeeze(model.input("use_cache_branch", bool, [1])),
        then_branch=lambda: op.Concat(op.Tanh(past, name="recall"), new, axis=2),
        else_branch=lambda: op.Identity(new),
    )
    scores = new @ op.Transpose(keys, perm=[0, 1, 3, 2]) * op.Unsqueeze(mask.astype(np.float32), [1, 2])
    model.output(op.Squeeze(op.Softmax(scores, axis=-1) @ keys, [1]) @ table.T.copy(), "logits")
    model.output(keys, "present.0.key", shape=["batch", 1, "total", 8])
    return model


def test_a_fault_that_needs_the_cache_is_found_while_decoding(planted):
    assert blamed(check(decoder(), planted("slightly_off", "recall"), steps=0)) == ("pass", None)
    results = check(decoder(), planted("slightly_off", "recall"))
    assert (*blamed(results), results.checks[0].shown_set) == ("wrong", "recall", "decode step 1")
    assert check(decoder(), planted("raises", "absent"), steps=2).checks[0].sets == 3


def test_a_step_feeds_back_the_cache_and_the_likeliest_token():
    steps = Decoder.of(Specimen(decoder()).graph)
    first = steps.first_feeds({"input_ids": [[3, 4, 5]]}, {}, 0)
    assert (first["past_key_values.0.key"].shape, first["attention_mask"].shape) == ((1, 1, 0, 8), (1, 3))
    outputs = {"logits": np.eye(20, dtype=np.float32)[None, 7:10], "present.0.key": np.ones((1, 1, 3, 8))}
    second = {name: np.asarray(x).tolist() for name, x in steps.next_feeds(first, outputs).items()}
    assert second == {
        "input_ids": [[9]],
        "position_ids": [[3]],
        "attention_mask": [[1] * 4],
        "past_key_values.0.key": outputs["present.0.key"].tolist(),
        "use_cache_branch": [True],
    }


@pytest.mark.parametrize("fill", [-1e4, -1e9, -np.inf])
def test_a_mask_in_the_output_hides_no_fault_of_fusion(fill, planted):
    model = me.Model(opset=21)
    y = model.op.Tanh(model.op.Mul(model.input("x", np.float32, [4, 8]), 3, name="scale"))
    model.output(model.op.Where(np.arange(8) < 2, y, np.float32(fill)), "y")
    assert blamed(check(model, planted("off_while_hidden", "scale"))) == ("wrong", "scale")
