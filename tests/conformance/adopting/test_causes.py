"""One finding for one cause, with what it needs."""

import json
import os
import subprocess
import sys
from pathlib import Path

from modeleditor_reports import read_results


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
