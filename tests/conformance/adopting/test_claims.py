from pathlib import Path

import numpy as np
import pytest
from onnx.parser import parse_model

from modeleditor_conformance import ConformanceError
from modeleditor_conformance._claims.files import claims_text, parse_claims, read_claims
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_conformance._generators.registry import operators
from modeleditor_conformance._oracle import expect, judge
from modeleditor_reports import read_results

TARGET = "limited_runtime:make_session"
STRICT = """
types = ["float16", "int32"]
opsets = [13, 17]
ranks = [2, 4]
[features]
empty_tensors = false
dynamic_shapes = false
fed_weights = false
nan_and_infinity = false
[variations]
warmup = false
[operators]
"*" = true
Conv = { without = ["dilations>1", "B", "auto_pad=VALID"] }
"""


def parsed(text):
    return parse_claims(text, "claims.toml", operators())


@pytest.mark.parametrize("label", ["Conv", "Add", "ReduceSum", "Gemm", "graph"])
def test_every_index_has_a_case_inside_the_claims(label):
    claims = parsed(STRICT)
    for index in range(25):
        trial = draw(Origin(0, label, index, False, claims=claims)).trial
        graph = trial.model.graph
        first = (
            trial.operand(graph.node[0].input[0]) if label != "graph" else next(iter(trial.feeds.values()))
        )
        assert first.dtype.name in ("float16", "int32") and 2 <= first.ndim <= 4 and first.size
        assert np.isfinite(first).all() and 13 <= trial.model.opset_import[0].version <= 17
        assert not trial.variation.warmup
        assert not any(size.dim_param for value in graph.input for size in value.type.tensor_type.shape.dim)
        for node in (node for node in graph.node if node.op_type == "Conv"):
            given = {attribute.name: attribute for attribute in node.attribute}
            assert (
                len(node.input) == 2 and node.input[1] not in trial.feeds and trial.variation.storage != "fed"
            )
            assert "dilations" not in given or max(given["dilations"].ints) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("precison = 'tf32'", "'precison' is no setting. Did you mean precision"),
        ("precision = 'bf16'", "precision"),
        ("types = ['float']", "'float' is no type"),
        ("opsets = [17, 13]", "not \\[lowest, highest\\]"),
        ("[features]\nempty = false", "'empty' is no feature"),
        ("[variations]\nfeed = false", "Did you mean fed"),
        ("[operators]\nMatmul = true", "Did you mean MatMul"),
        ("[operators]\nConv = { type = ['float32'] }", "'type' is no limit of Conv"),
        ("[operators]\nConv = { without = ['stride>1'] }", "Did you mean strides"),
        ("[operators]\nai.onnx.ml.Scalar = true", "Did you mean ai.onnx.ml.Scaler"),
        ("version = 2", "format version 2"),
        ("types = [", "claims.toml"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message):
    with pytest.raises(ConformanceError, match=message):
        parsed(text)


def test_a_file_reads_alike_as_windows_saves_it_and_as_it_is_written_back(tmp_path):
    (tmp_path / "c.toml").write_bytes(STRICT.replace("\n", "\r\n").encode("utf-8-sig"))
    text = claims_text(read_claims(tmp_path / "c.toml", operators()))
    assert text == claims_text(parsed(STRICT)) == claims_text(parsed(text))
    assert claims_text(parsed(claims_text(parsed(text), notes={"Conv": 'a\n"b" = 1\x00'}))) == text


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[3].glob("conformance/claims/*.toml")), ids=str)
def test_our_files_of_version_1_open(path):
    assert read_claims(path, operators()).limits_of("Relu")


@pytest.mark.parametrize(
    ("node", "error", "finest"),
    [
        ("Exp(x)", 2e-4, 1),
        ("MatMul(x, x)", 8e-4, 2),
        ("Add(x, x)", 8e-4, 3),
        ("Neg(x)", 8e-4, 3),
        ("Exp(x)", 0.05, 4),
    ],
)
def test_each_precision_allows_only_its_own_loss(node, error, finest):
    model = parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[2,2] x) => (float[2,2] y) {{ y = {node} }}'
    )
    expectation = expect(model, {"x": np.array([[0.3, 1.1], [0.7, 1.9]], np.float32)})
    outputs = [expectation.values[0] * np.float32(1 + error)]
    verdicts = [
        judge(expectation, outputs, claimed=p).verdict for p in ("float32", "approximate", "tf32", "float16")
    ]
    assert verdicts == ["wrong"] * finest + ["pass"] * (4 - finest)


def test_declining_a_claim_is_a_finding_unless_it_is_partial(run):
    search = ("conformance", "--target", TARGET, "--op", "Softmax,Relu", "--cases", 60, "--claims", "c.toml")
    Path("c.toml").write_text("types = ['float32']\n[operators]\nSoftmax = true")
    run(*search, status=1)
    results = read_results(Path("conformance-report"))
    (finding,) = results.findings
    assert "declines what it claims" in finding.message and "only with axis < 0" in finding.needs
    assert list(results.coverage) == ["Softmax"]
    (case,) = Path("conformance-report").glob("findings/*/case.json")
    run("replay", case, "--target", TARGET, status=1)
    Path("c.toml").write_text("types = ['float32']\n[operators]\nSoftmax = { partial = true }")
    run(*search)


def test_a_probed_file_leaves_no_refusal_and_no_false_finding(run):
    target, selection = f"{TARGET}[faults=empty fast]", "Abs,Neg,Exp,Sin,Tanh,Sigmoid,Softmax,Transpose,Relu"
    assert "runs 8 of 9 operators" in run("probe", "--target", target, "--op", selection)
    claims = read_claims(Path("claims.toml"), operators())
    assert claims.precision == "approximate" and not claims.features["empty_tensors"]
    assert set(claims.types) == {"float32", "float64", "int32"}
    assert claims.limits_of("Relu") is None and "axis<0" in claims.limits_of("Softmax").without
    run("conformance", "--target", target, "--op", selection, "--cases", 180, "--claims", "claims.toml")
    (total,) = read_results(Path("conformance-report")).totals().values()
    assert total["pass"] + total["unspecified"] == 160
    assert "exists" in run("probe", "--target", target, status=2)


def test_a_variation_can_be_switched_off(run):
    def features(*arguments):
        run("conformance", "--target", TARGET, "--op", "MatMul", "--cases", 80, *arguments)
        return set(read_results(Path("conformance-report")).coverage["MatMul"].features)

    assert {"storage:fed", "warmup"} <= features()
    assert not {"storage:fed", "warmup"} & features("--without", "fed,warmup")
    assert "Did you mean fed" in run("conformance", "--without", "feed", status=2)


def test_an_entry_that_is_no_longer_claimed_is_dropped(run):
    search = ("conformance", "--target", f"{TARGET}[faults=narrow]", "--op", "Exp", "--cases", 60)
    run(*search, "--baseline", "known", "--update-baseline")
    Path("c.toml").write_text("types = ['float32']")
    assert "0 new, 0 known, 1 fixed" in run(*search, "--baseline", "known", "--claims", "c.toml")


def test_a_pattern_outside_the_claims_leaves_the_run_complete(run):
    Path("c.toml").write_text("types = ['float32']\n[operators]\nAbs = true")
    run("conformance", "--target", TARGET, "--op", "Abs,fusion:embedding", "--cases", 8, "--claims", "c.toml")
    assert list(read_results(Path("conformance-report")).coverage) == ["Abs"]
