"""`simplify` and its command: options, files, and what it says that it verified."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor_conformance import ConformanceError, simplify
from modeleditor_conformance._cli import main


def network(batch="s18", name="x", opset=21):
    model, random = me.Model(opset), np.random.default_rng(0)
    x = model.input(name, np.float32, [batch, 32])
    w = model.initializer(random.standard_normal((32, 32), np.float32), name="w")
    hidden = model.op.Relu(model.op.Identity(x) @ w)
    model.rename(hidden, "hidden")
    model.output(model.op.Tanh(model.op.Identity(hidden) * 0.1), "y")
    return model


def run(*arguments):
    return CliRunner().invoke(main, ["simplify", *map(str, arguments)])


@pytest.fixture
def source(tmp_path):
    network().save(tmp_path / "m.onnx", external_data=True)
    return tmp_path / "m.onnx"


def test_the_command_prints_the_facts_and_keeps_external_data(source, tmp_path):
    out = tmp_path / "out.onnx"
    result = run(source, "--out", out)
    assert result.exit_code == 0, result.output
    rows = {line.split()[0]: line.split()[1:] for line in result.output.splitlines()}
    assert rows["Identity"] == ["2", "0"]
    assert rows["Nodes"] == ["6", str(len(me.load(out).nodes))]
    assert rows["Bytes"] == [f"{sum(f.stat().st_size for f in tmp_path.glob(g)):,}" for g in ("m.*", "out.*")]
    assert "Verified: output 'y'" in result.output
    assert "s18 = 1; s18 = 2" in result.output
    assert (tmp_path / "out.onnx.data").stat().st_size >= 32 * 32 * 4
    onnx.checker.check_model(out, full_check=True)


def test_the_model_may_be_replaced_but_not_its_data(source):
    feeds = {"x": np.ones((1, 32), np.float32)}
    expected = rt.InferenceSession(network()).run(None, feeds)
    refused = run(source, "--out", f"{source}.data")
    assert (refused.exit_code, "holds the weights" in refused.output) == (2, True)
    assert run(source, "--out", source).exit_code == 0
    assert not me.load(source).find("Identity")
    np.testing.assert_allclose(rt.InferenceSession(source).run(None, feeds), expected, atol=1e-6)


def test_options_combine(source, tmp_path):
    options = "--rename-dim s18=batch --dim batch=4 --outputs hidden,y --opset 13"
    result = run(source, "--out", tmp_path / "out.onnx", *options.split())
    assert "Verified: outputs 'hidden', 'y'" in result.output
    model = me.load(tmp_path / "out.onnx")
    assert (model.opset, [(v.name, v.shape) for v in model.outputs]) == (
        13,
        [("hidden", (4, 32)), ("y", (4, 32))],
    )


def test_names_may_hold_the_options_separators(tmp_path):
    model = network(1, name="a:0=b:1")
    model.rename("hidden", "p,q")
    model.save(tmp_path / "m.onnx")
    result = run(
        tmp_path / "m.onnx", "--out", tmp_path / "m.onnx", "--free", "a:0=b:1:-2=n", "--outputs", "p,q"
    )
    assert "Verified: output 'p,q' with n = 2 and 3" in result.output
    assert me.load(tmp_path / "m.onnx").inputs[0].shape == ("n", 32)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ("--dim s81=1", "['s18']"),
        ("--rename-dim s81=batch", "['s18']"),
        ("--rename-dim s18=n --dim s18=1 --dim n=2", "two sizes"),
        ("--free X:0=n", "['x']"),
        ("--free x:2=n", "no axis 2"),
        ("--free x=n", "INPUT:AXIS=NAME"),
        ("--outputs hiden", "'hidden'"),
        ("--skip folding", "'constant_folding'"),
        ("--opset 999", "999"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(source, tmp_path, options, hint):
    result = run(source, "--out", tmp_path / "out.onnx", *options.split())
    assert (result.exit_code, hint in result.output, "Traceback" in result.output) == (2, True, False), (
        result.output
    )
    assert not (tmp_path / "out.onnx").exists()


def test_without_verification_it_claims_none(source, tmp_path):
    result = run(source, "--out", tmp_path / "out.onnx", "--no-verify", "--skip", "identity_removal")
    assert "NOT checked" in result.output
    assert "verified" not in result.output.lower()


def test_a_given_model_is_left_alone_and_shares_its_weights():
    model = network()
    before = model.to_proto()
    done = simplify(model, dims={"s18": 2}, opset=13, outputs="hidden")
    assert model.to_proto() == before
    assert done.verified and done.rules["identity_removal"]
    assert np.shares_memory(done.model.value("w").numpy(), model.value("w").numpy())


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "my": 1]> {graph}')


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("z = RandomNormalLike(x)", "random draw"),
        (
            "t = Constant<value=bool{1}>() r = Constant<value=float{0.5}>() z = Dropout(x, r, t)",
            "random draw",
        ),
        ("z = my.Mystery(x)", "cannot run my.Mystery"),
        ("a = Abs(x) b = Neg(a) z = Sqrt(b)", "NaN or constant"),
        ("a = Abs(x) b = Neg(a) z = Relu(b)", "NaN or constant"),
    ],
)
def test_an_output_that_cannot_be_verified_is_named(nodes, reason):
    done = simplify(parsed(f"g (float[8] x) => (float[8] y, float[8] z) {{ y = Tanh(x) {nodes} }}"))
    assert not done.verified
    (gap,), (confirmed,) = done.unverified, done.confirmed
    assert gap.startswith("output 'z'") and reason in gap
    assert confirmed.startswith("output 'y' as")


def test_refused_inputs_are_asked_for():
    model = parsed(
        "g (float[6] x, int64[2] target) => (float[?,?] y) { y = Reshape<allowzero=1>(x, target) }"
    )
    done = simplify(model)
    assert not done.confirmed and "--inputs" in done.unverified[0]
    assert simplify(model, inputs={"target": [2, 3]}).verified
    with pytest.raises(ConformanceError, match="refuses the given inputs"):
        simplify(model, inputs={"target": [2, 2]})


def test_sizes_are_found_that_the_original_accepts():
    equal = simplify(parsed("g (float[1,a] x, float[1,b] w) => (float[1,a] y) { y = Add(x, w) }"))
    assert equal.verified and "a = 23, b = 23" in equal.confirmed[0]
    traced = simplify(parsed("g (float[n] x) => (float[2,5] y) <int64[2] s = {2, 5}> { y = Reshape(x, s) }"))
    assert not traced.verified
    traced = simplify(
        parsed("g (float[n] x) => (float[1,10] y) <int64[2] s = {1, 10}> { y = Reshape(x, s) }")
    )
    assert "n = 10" in traced.confirmed[0] and "sizes other than n = 10" in traced.unverified[0]


@pytest.mark.parametrize("total", ["total_sequence_length", "past_sequence_length + 1"])
def test_a_decoders_mask_covers_its_cache_and_its_tokens(total):
    model = me.Model()
    tokens = model.input("input_ids", np.int64, ["batch", "sequence_length"])
    mask = model.input("attention_mask", np.float32, ["batch", total])
    past = model.input("past_key_values.0.key", np.float32, ["batch", "past_sequence_length", 1])
    keys = model.op.Concat(past[:, :, 0], tokens.astype(np.float32), axis=1)
    model.output(keys * mask, "y")
    done = simplify(model)
    assert done.verified
    assert "sequence_length = 23" in done.confirmed[0]
