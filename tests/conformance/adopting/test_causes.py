"""One finding for one cause, with what it needs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import modeleditor as me
from modeleditor_conformance._cases.trial import Trial
from modeleditor_conformance._findings.examining import Subject, examine
from modeleditor_conformance._findings.shrinking.graphs import checked
from modeleditor_conformance._findings.shrinking.types import commoner, retyped
from modeleditor_conformance._findings.study import explain, study, study_of_unrepeatable
from modeleditor_conformance._findings.study.causes import Signs, causes_of, hints_of, with_causes_of_parts
from modeleditor_conformance._targets import open_target
from modeleditor_reports import Finding, read_results
from modeleditor_reports.internal import join_findings


def findings(run, faults, labels, *arguments, status=1, cases=150):
    target = f"limited_runtime:make_session[faults={faults}]"
    run("conformance", "--target", target, "--op", labels, "--cases", cases, *arguments, status=status)
    return sorted(read_results(Path("conformance-report")).findings, key=lambda finding: finding.rank)


def test_a_narrowed_type_is_one_finding_for_all_operators(run):
    (finding,) = findings(run, "narrow", "Abs,Exp,Add")
    assert finding.explanation == "float64 is computed in float32"
    assert set(finding.labels) == {"Abs", "Exp", "Add"} and finding.exotic


def test_one_error_is_one_finding_and_another_is_another(run):
    same, empty = findings(run, "same error empty", "Abs,Neg")
    assert set(same.labels) == set(empty.labels) == {"Abs", "Neg"}
    assert "planner" in same.message and not same.exotic
    assert "only with an empty tensor" in empty.needs and empty.exotic


def test_the_errors_of_one_operator_that_need_the_same_are_one_finding(run):
    (finding,) = findings(run, "assertions", "Abs", cases=60)
    assert {seen.message for seen in finding.sightings} == {
        "RuntimeError: too many axes",
        "RuntimeError: the stride is out of range",
    }


def test_a_narrowed_type_does_not_hide_what_another_fault_needs(run):
    found = findings(run, "twins narrow", "Sin,Cos", cases=100)
    (finding,) = (finding for finding in found if not finding.explanation)
    assert set(finding.labels) == {"Sin", "Cos"} and "large values" in finding.needs[-1]


def test_an_operand_that_is_lost_on_its_way_in_is_one_finding(run):
    (finding,) = findings(run, "scalars", "Exp,Add", cases=100)
    assert set(finding.labels) == {"Exp", "Add"}


def test_quantised_operators_that_slip_alike_are_one_finding(run):
    labels = "com.microsoft.QLinearAdd,com.microsoft.QLinearMul"
    target = "limited_runtime:make_careless_quantiser"
    run("conformance", "--target", target, "--op", labels, "--cases", 60, status=1)
    found = sorted(read_results(Path("conformance-report")).findings, key=lambda finding: finding.causes)
    assert [finding.causes for finding in found] == [
        ["requantisation does not saturate"],
        ["requantisation rounds otherwise"],
    ]


def signs(operators, needs="", verdict="wrong", message="", **others):
    return Signs(
        tuple(operators.split()), verdict, "value", message, frozenset(needs.split()), {}, False, **others
    )


def test_an_error_that_names_its_operator_is_one_for_all_operators():
    first, second, other = (
        set(causes_of(signs(name, verdict="error", message=f"no {name} with a dynamic {what}")))
        for name, what in (("Reshape", "rank"), ("ReduceSum", "rank"), ("Reshape", "type"))
    )
    assert first == second != other


@pytest.mark.parametrize(
    ("first", "second", "are_one"),
    [
        (signs("Unique", "axis"), signs("Unique", "axis large"), True),
        (signs("Unique", "axis"), signs("Unique", "sorted large"), False),
        (signs("Exp"), signs("Exp", "large"), False),
        (signs("Add Erf", pattern="fusion:a"), signs("Div Mul", "constants", pattern="fusion:a"), True),
        (signs("Add Erf", pattern="fusion:a"), signs("Div Mul", "dynamic", pattern="fusion:a"), False),
        (signs("Add", pattern="fusion:a"), signs("Erf", pattern="fusion:a"), False),
    ],
)
def test_needs_of_chance_and_forms_of_a_pattern_do_not_part_findings(first, second, are_one):
    assert set(hints_of(first)).isdisjoint(hints_of(second)) != are_one


@pytest.mark.parametrize(
    ("first", "second"), [("Gelu", "com.microsoft.BiasGelu"), ("Add MatMul", "MatMul Sub")]
)
def test_related_operators_have_one_cause_whatever_their_domain_or_order(first, second):
    assert list(causes_of(signs(first, "large"))) == list(causes_of(signs(second, "large")))


@pytest.mark.parametrize(("symptom", "cause"), [("nan", "part"), ("shape", "whole")])
def test_a_graph_takes_the_cause_of_a_part_that_fails_in_the_same_manner(symptom, cause):
    common = {"target": "t", "label": "graph", "verdict": "wrong", "needs": ["float32"]}
    part = Finding(key="Add+Div:wrong:value", symptom="value", causes=["part"], **common)
    whole = Finding(key=f"Add+Div+Erf:wrong:{symptom}", symptom=symptom, causes=["whole"], **common)
    assert with_causes_of_parts([part, whole])[1].causes == [cause]


@pytest.mark.parametrize(
    ("due", "given", "is_explained"),
    [
        (0.1, np.float32(0.1), True),
        (1e-300, 0, True),
        (1e300, np.finfo(np.float32).max, True),
        (np.inf, np.finfo(np.float32).max, True),
        (np.inf, np.finfo(np.float32).min, False),
        (1, np.finfo(np.float32).min, False),
        (0, 4.6e-310, False),
    ],
)
def test_float32_explains_only_what_it_could_give(run, due, given, is_explained):
    model = me.Model()
    model.output(model.op.Identity(model.input("x", np.float64, [1])))
    with open_target(f"limited_runtime:make_constant[value={float(given)!r}]") as target:
        failure = examine(target, Subject(Trial(model.to_proto(), {"x": np.float64([due])})))
    assert failure.verdict == "wrong"
    assert explain(failure) == ("float64 is computed in float32" if is_explained else "")


def test_a_stray_crash_has_the_same_cause_wherever_the_target_is_installed():
    def causes(folder, function):
        message = f'the process ended with SIGSEGV\n  File "{folder}/engine/api.py", line 2 in {function}'
        crash = Finding(key="Abs:crash:died", target="t", label="Abs", verdict="crash", message=message)
        return study_of_unrepeatable(crash).causes

    assert (
        causes("/home/me/venv", "run")
        == causes("/opt/python3.12", "run")
        != causes("/opt/python3.12", "load")
    )


def test_a_hint_joins_only_what_all_members_share():
    def finding(key, causes, hints):
        return Finding(key=key, target="t", label=key[0], verdict="error", causes=causes, hints=hints)

    wide = [finding("A1", ["wording"], ["A"]), finding("B1", ["wording"], ["B"])]
    joined = join_findings([*wide, finding("A2", ["second"], ["A"]), finding("A3", ["third"], ["A"])])
    assert [sorted(finding.keys) for finding in joined] == [["A1", "B1"], ["A2", "A3"]]


def test_a_shrunk_case_keeps_to_the_types_of_an_onnxruntime_operator():
    model = me.Model(opset=21)
    x, scale, zero = model.input("x", np.uint8, [2]), np.float32(0.5), np.uint8(3)
    model.output(model.domain("com.microsoft").QLinearSigmoid(x, scale, zero, scale, zero), name="y")
    trial = Trial(model.to_proto(), {"x": np.uint8([1, 2])})
    assert not list(commoner(trial, np.dtype(np.uint8)))
    assert checked(retyped(trial, np.dtype(np.uint8), np.dtype(np.int8)))


def test_a_finding_says_what_it_needs_and_ordinary_values_come_first(run):
    first, second = findings(run, "strides narrow", "MaxPool,Abs")
    assert first.needs[0] == "float32, and not float64"
    assert first.needs[1].startswith("opsets 11 to") and first.needs[1].endswith("and not 7 to 10")
    assert first.needs[2:] == ["only with strides > 1"] and second.explanation


def test_a_baseline_keeps_the_cause_and_still_sees_it_spread(run):
    baseline = ("--baseline", "known")
    findings(run, "same error", "Abs", *baseline, "--update-baseline", status=0, cases=50)
    (file,) = Path("known").iterdir()
    (entry,) = json.loads(file.read_text())["findings"]
    known, new = sorted(findings(run, "same error", "Abs,Neg", *baseline, cases=100), key=lambda f: f.status)
    assert (known.labels, known.needs, new.labels) == (["Abs"], entry["study"]["needs"], ["Neg"])


def test_an_explained_fault_that_a_baseline_lists_by_its_operator_stays_known(run):
    baseline = ("--baseline", "known")
    findings(run, "narrow", "Abs", *baseline, "--update-baseline", status=0, cases=100)
    (file,) = Path("known").iterdir()
    file.write_text(
        file.read_text().replace("any:wrong:float64-is-computed-in-float32", "Abs:wrong:value:float64")
    )
    (finding,) = findings(run, "narrow", "Abs", *baseline, status=0, cases=100)
    assert finding.key == "Abs:wrong:value:float64"


def test_shards_join_their_findings_by_cause(run):
    for number in (1, 2):
        findings(run, "narrow", "Abs,Exp", "--shard", f"{number}/2", cases=100)
        Path("conformance-report").rename(f"part{number}")
    run("report", "part1", "part2", "--out", "site", status=1)
    (finding,) = read_results(Path("site")).findings
    assert set(finding.labels) == {"Abs", "Exp"}


PLUGIN = """
import numpy as np
from onnx.defs import OpSchema, register_schema
from modeleditor_conformance.extending import define, generator

Parameter = OpSchema.FormalParameter
schema = OpSchema("Twice", "org.example", 1, inputs=[Parameter("X", "T")], outputs=[Parameter("Y", "T")],
                  type_constraints=[("T", ["tensor(float)"], "")])
schema.set_type_and_shape_inference_function(lambda node: node.set_output_type(0, node.get_input_type(0)))
register_schema(schema)

@define("org.example.Twice")
def twice(x):
    return 2 * x

@generator("Twice", domain="org.example")
def draw_twice(case):
    case.emit(case.array(case.shape(), case.type()))

class Session:
    def __init__(self, model): pass
    def run(self, names, feeds):
        (x,) = feeds.values()
        return [np.asarray(x * np.float32(2 if x.ndim < 3 else 3))]
"""


def test_a_package_adds_an_operator_through_an_entry_point(tmp_path):
    (tmp_path / "twice.py").write_text(PLUGIN)
    (info := tmp_path / "twice-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: twice\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[modeleditor.generators]\ntwice = twice\n")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    arguments = [
        "conformance",
        "--target",
        "twice:Session",
        "--op",
        "Twice",
        "--cases",
        "30",
        "--workers",
        "1",
    ]
    command = [sys.executable, "-m", "modeleditor_conformance", *arguments]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    assert done.returncode == 1, done
    results = read_results(tmp_path / "conformance-report")
    (finding,) = results.findings
    assert finding.label == "org.example.Twice" and finding.inputs[0].shape == [1, 1, 1]
    assert results.totals()["twice:Session"]["pass"] > 5


def test_a_wrong_shape_is_traced_to_integers_that_lost_their_high_half(run):
    model = me.Model()
    model.output(model.op.NonZero(model.input("x", np.int64, [1])))
    with open_target("limited_runtime:make_narrow_reader") as target:
        failure = examine(target, Subject(Trial(model.to_proto(), {"x": np.int64([2**32])})))
        assert (failure.symptom, study(target, failure).causes) == (
            "shape",
            ("integers are computed in int32",),
        )
