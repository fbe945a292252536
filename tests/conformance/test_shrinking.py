import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from modeleditor_conformance import Variation, open_target
from modeleditor_conformance._cases.trial import Trial
from modeleditor_conformance._findings.examining import Subject, _error_symptom, examine
from modeleditor_conformance._findings.findings import finding_for
from modeleditor_conformance._findings.shrinking import Shrinker
from modeleditor_conformance._findings.shrinking.choices import shrink_choices
from modeleditor_conformance._findings.shrinking.tensors import data_operands
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_conformance._targets import Outcome
from modeleditor_runtime._operators import kernels

HERE = Path(__file__).parent
HEADER = '<ir_version: 10, opset_import: ["": 21]>'
GRAPH = onnx.parser.parse_model(f"""{HEADER} g (float[3,7,9] x) => (float[3,7,9] y, float[3,7,9] c) {{
    a = Abs(x) b = Add(a, x) c = Mul(a, a) d = Neg(b) e = Add(d, c) y = Abs(e) }}""")
FEEDS = {"x": np.random.default_rng(0).normal(size=(3, 7, 9)).astype(np.float32)}


@pytest.fixture(scope="module")
def tail():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(HERE)
        with open_target("faulty_targets:Session[fault=tail]") as target:
            yield target


def test_a_graph_shrinks_to_the_faulty_node_and_joins_its_operator(tail):
    finding = finding_for(tail, Trial(GRAPH, FEEDS, Variation(warmup=True, neighbour=True)), "graph")
    assert (finding.key, finding.label, finding.variation) == ("Neg:wrong:value:float", "Neg", {})
    assert [node.op_type for node in finding.graph.nodes] == ["Neg"]
    (operand,) = finding.inputs
    assert operand.shape == [5]
    assert set(operand.values.values()) == {"1.0"}


def test_the_script_fails_on_the_faulty_target_alone(tail, tmp_path):
    script = finding_for(tail, Trial(GRAPH, FEEDS), "graph").script
    assert "modeleditor" not in script
    for text, status in ((script, 1), (script.replace("'tail'", "'none'"), 0)):
        (tmp_path / "reproduce.py").write_text(text)
        run = subprocess.run(
            [sys.executable, tmp_path / "reproduce.py"], cwd=HERE, capture_output=True, text=True
        )
        assert run.returncode == status, run.stderr
        assert ("is 7.0, not -1.0" in run.stderr) == bool(status)


def test_names_stay_text_in_a_script(tail, tmp_path):
    name = "x'''\n\"\\{0}; raise SystemExit(9) # é"
    model = onnx.parser.parse_model(f"{HEADER} g (float[5] x) => (float[5] y) {{ y = Neg(x) }}")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.output[0].name = model.graph.node[0].output[0] = name * 2
    script = finding_for(tail, Trial(model, {name: np.ones(5, np.float32)}), "Neg").script
    (tmp_path / "reproduce.py").write_text(script, "utf-8")
    run = subprocess.run(
        [sys.executable, tmp_path / "reproduce.py"], cwd=HERE, capture_output=True, encoding="utf-8"
    )
    assert "[4] is 7.0, not -1.0" in run.stderr


def test_a_passing_trial_gives_no_finding(tail):
    model = onnx.parser.parse_model(f"{HEADER} g (float[8] x) => (float[8] y) {{ y = Neg(x) }}")
    assert finding_for(tail, Trial(model, {"x": np.ones(8, np.float32)}), "Neg") is None


def test_effort_bounds_the_runs(tail, monkeypatch):
    failure = examine(tail, Subject(Trial(GRAPH, FEEDS)))
    runs, attempt = [], tail.attempt
    monkeypatch.setattr(tail, "attempt", lambda *arguments: runs.append(1) or attempt(*arguments))
    assert Shrinker(tail, failure, effort=5).shrink().size[0] == 1
    assert len(runs) <= 10


def test_generated_failures_shrink_to_the_least_that_fails(tail):
    for index in range(100):
        drawn = draw(Origin(0, "Neg", index, False))
        failure = examine(tail, Subject(dataclasses.replace(drawn.trial, variation=Variation())))
        if failure.failed and failure.size[1] > 50:
            break
    assert failure.size[1] > 50
    assert Shrinker(tail, failure).shrink(drawn).size == (1, 5)


def test_a_fault_in_our_own_kernel_is_not_shrunk_into_an_invalid_case(monkeypatch):
    def refuse(*arguments):
        raise ValueError("broken")

    node = "y = com.microsoft.MultiHeadAttention<num_heads=1>(x, x, x, bias)"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[1,1,1] x, float[3] bias) => (float[1,1,1] y) {{ {node} }}""")
    trial = Trial(model, {"x": np.ones((1, 1, 1), np.float32), "bias": np.ones(3, np.float32)})

    class Refusing:
        timeout, starts, arithmetic, claims = 10, 0, "ieee", None

        def attempt(self, trial, seconds):
            return Outcome(verdict="error", message="broken")

    with monkeypatch.context() as patch:
        patch.setattr(kernels, "evaluate", refuse)
        shrunk = Shrinker(Refusing(), examine(Refusing(), Subject(trial))).shrink()
    assert not Subject(shrunk.trial).expectation.is_refused


def test_choices_shrink_from_the_recorded_ones():
    failing = []

    def still_fails(source):
        numbers = [source(1000) for _ in range(3)]
        return numbers[1] > 100 and not failing.append(numbers)

    shrink_choices([500, 700, 900], still_fails)
    assert (failing[0], min(failing)) == ([500, 700, 900], [0, 101, 0])


def test_an_interruption_leaves_the_shrinker_as_itself():
    calls = iter(range(3))

    def still_fails(source):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return source(1000) + source(1000) > 100

    with pytest.raises(KeyboardInterrupt):
        shrink_choices([500, 700], still_fails)


def test_shapes_and_indices_are_not_simplified():
    model = onnx.parser.parse_model(f"""{HEADER}
        g (float[4] x, int64[1] i, int64[2] s, int64[2] t) => (float[1,1] y)
        {{ a = Gather(x, i) b = Add(s, t) y = Reshape(a, b) }}""")
    feeds = {"x": np.ones(4, np.float32), "i": np.array([2]), "s": np.array([1, 0]), "t": np.array([0, 1])}
    assert list(data_operands(Trial(model, feeds))) == ["x"]


def test_errors_are_grouped_by_their_wording():
    first = _error_symptom("Fail: /src/conv.cc:12 node 'a' [with T = float] needs rank 4, got {1,2}")
    assert first == _error_symptom("Fail: /x/conv.cc:99 node 'b_7' [with T = int8] needs rank 3, got {5}")
    assert first != _error_symptom("Fail: /src/conv.cc:12 node 'a' is out of memory")
