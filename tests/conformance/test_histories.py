"""Random histories of a runtime and its baseline. Every output must agree with a plain model of the truth."""

import dataclasses
import functools
import json
import re
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import jinja2
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from modeleditor_conformance._cases.case import Case
from modeleditor_conformance._cases.trial import Variation
from modeleditor_conformance._cli import main
from modeleditor_conformance._generators.drawing import Drawn, trial_of
from modeleditor_conformance._running import bench, jobs, profiles, suite
from modeleditor_conformance._targets.backend import Outcome, Script

LABELS, SIZES = ("Abs", "Neg"), (1, 2, 3)
# What a behaviour does to a case, by the case's size.
BEHAVIOURS = {
    "right": ("pass", "pass", "pass"),
    "wrong when long": ("pass", "pass", "wrong"),
    "always wrong": ("wrong", "wrong", "wrong"),
    "raises when long": ("pass", "too long", "too long"),
    "raises": ("no library", "no library", "no library"),
    "declines some": ("unsupported", "pass", "pass"),
    "falls back": ("fell_back", "fell_back", "fell_back"),
}
FAILURES = {"wrong", "too long", "no library"}


class Compiled(jinja2.BytecodeCache):
    """Compiling the templates would take most of the time."""

    def __init__(self):
        self.code = {}

    def load_bytecode(self, bucket):
        bucket.code = self.code.get(bucket.key)

    def dump_bytecode(self, bucket):
        self.code[bucket.key] = bucket.code


COMPILED = Compiled()


class Runtime:
    """A target in this process."""

    name, arithmetic, timeout, starts, claims, can_rerun = "fake:make", "ieee", 30, 1, None, True

    def __init__(self):
        self.info, self.behaviours = {}, dict.fromkeys(LABELS, "right")

    def outcome(self, label, size):
        return BEHAVIOURS[self.behaviours[label]][size - 1]

    def attempt(self, trial, seconds):
        label, x = trial.model.graph.node[0].op_type, trial.feeds["x"]
        outcome = self.outcome(label, x.size)
        if outcome in ("pass", "wrong"):
            return Outcome([(x if label == "Abs" else -x) + np.float32(outcome == "wrong")])
        return Outcome(verdict="error" if outcome in FAILURES else outcome, message=outcome)

    def script(self, trial):
        return trial, Script(imports=[], setup=[], opening=[]), None

    def stop(self):
        pass


def story(result, out):
    """What each output says, as the exit status that goes with it."""
    tests = ElementTree.parse(out / "junit.xml")
    colour = re.findall(r'<rect[^>]*fill="(#\w{6})"', (out / "badge.svg").read_text())[-1]
    tone = re.search(r'class="headline (\w+)"', (out / "index.html").read_text("utf-8"))[1]

    def of_words(text):
        if re.search(r"^(## )?\d+ new findings? on", text, re.M):
            return 1
        return 2 if re.search("results are incomplete|Nothing was tested", text) else 0

    return {
        "exit": result.exit_code,
        "console": of_words(result.stdout),
        "summary": of_words((out / "summary.md").read_text("utf-8")),
        "page": ["good", "bad", "warn"].index(tone),
        "badge": ["#17753c", "#b42318", "#8a5a00"].index(colour),
        "junit": 1 if tests.findall(".//failure") else 2 if tests.findall(".//error") else 0,
    }


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.runtime, self.interrupt = Path(tempfile.mkdtemp()), Runtime(), False
        (self.folder / "known").mkdir()
        self.entries = {}  # (label, failure) -> the size of its stored case
        self.passed = set()  # (label, size)
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(bench, "open_target", lambda *_, **__: self.runtime)
        self.patch.setattr(jobs, "draw", self.draw)
        self.patch.setattr(suite, "labels", lambda: list(LABELS))
        self.patch.setattr(
            jinja2, "Environment", functools.partial(jinja2.Environment, bytecode_cache=COMPILED)
        )
        self.patch.setitem(
            profiles.PROFILES, "quick", dataclasses.replace(profiles.PROFILES["quick"], effort=0)
        )

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.folder)

    def draw(self, origin):
        if self.interrupt and origin.label == "Neg":
            raise KeyboardInterrupt
        size = SIZES[origin.index]
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21]> g (float[{size}] x) => (float[{size}] y) '
            f"{{ y = {origin.label}(x) }}"
        )
        x = np.full(size, origin.seed + 1, np.float32)
        case = Case(origin.label, model, {"x": x}, dtype="float32", opset=21)
        return Drawn(origin, case, (), trial_of(case, Variation()))

    def command(self, name, *arguments):
        out = self.folder / name
        result = CliRunner().invoke(main, [*map(str, arguments), "--out", str(out)])
        return result, out

    def run(self, name, *more):
        fixed = ("--target", "fake:make", "--op", "Abs,Neg", "--cases", 6, "--workers", 1)
        return self.command(name, "conformance", *fixed, "--baseline", self.folder / "known", *more)

    def baseline(self):
        return b"".join(path.read_bytes() for path in (self.folder / "known").iterdir())

    def cases(self, labels=LABELS):
        return {(label, size): self.runtime.outcome(label, size) for label in labels for size in SIZES}

    def has_news(self, labels=LABELS):
        replayed = {
            (label, size): self.runtime.outcome(label, size) for (label, _), size in self.entries.items()
        }
        seen = self.cases(labels) | replayed
        unlisted = any(o in FAILURES and (label, o) not in self.entries for (label, _), o in seen.items())
        return unlisted or any(o != "pass" and case in self.passed for case, o in self.cases(labels).items())

    def status(self):
        is_judged = any(outcome in {"pass", *FAILURES} for outcome in self.cases().values())
        return 1 if self.has_news() else 0 if is_judged else 2

    @staticmethod
    def agree(run, status):
        assert set(story(*run).values()) == {status}, (story(*run), run[0].output)

    @initialize(first=st.sampled_from(list(BEHAVIOURS)), second=st.sampled_from(list(BEHAVIOURS)))
    def start(self, first, second):
        self.runtime.behaviours = dict(zip(LABELS, (first, second), strict=True))
        self.accept()

    @rule(label=st.sampled_from(LABELS), behaviour=st.sampled_from(list(BEHAVIOURS)), seed=st.integers(0, 1))
    def change_and_test(self, label, behaviour, seed):
        self.runtime.behaviours[label] = behaviour
        self.agree(self.run("whole", "--seed", seed), self.status())

    @rule()
    def accept(self):
        before = self.baseline()
        run, cases = self.run("whole", "--update-baseline"), self.cases()
        if not {"pass", *FAILURES} & {*cases.values()}:
            self.agree(run, self.status())
            assert self.baseline() == before
            return
        failing = {}
        for (label, size), outcome in cases.items():
            if outcome in FAILURES:
                failing.setdefault((label, outcome), size)
        kept = {
            key: size for key, size in self.entries.items() if cases[key[0], size] != "pass" or key in failing
        }
        stored = json.loads(self.baseline())["findings"]
        assert len(stored) == len(failing | kept)
        self.entries = {
            (entry["label"], entry["message"] if entry["verdict"] == "error" else "wrong"): (
                entry["case"]["inputs"]["x"]["shape"][0]
            )
            for entry in stored
        }
        assert self.entries.keys() == (failing | kept).keys() and self.entries.items() >= kept.items()
        self.passed = {case for case, outcome in cases.items() if outcome == "pass"}
        self.agree(run, self.status())
        self.agree(self.command("site", "report", run[1]), self.status())

    @rule(update=st.booleans())
    def interrupted(self, update):
        before = self.baseline()
        self.interrupt = True
        run = self.run("whole", *["--update-baseline"] * update)
        self.interrupt = False
        self.agree(run, 1 if self.has_news(["Abs"]) else 2)
        assert self.baseline() == before

    @rule(mishap=st.sampled_from(["none", "missing", "again", "other seed"]))
    def in_shards(self, mishap):
        first = self.run("first", "--shard", "1/2")
        if first[0].exit_code != 2:
            self.agree(first, int(self.has_news(["Abs"])))
        parts = [first[1]]
        if mishap != "missing":
            parts.append(self.run("second", "--shard", "2/2", "--seed", int(mishap == "other seed"))[1])
        if mishap == "again":
            result, _ = self.command("site", "report", *parts, self.run("third", "--shard", "1/2")[1])
            assert result.exit_code == 2 and "counted twice" in result.output
            return
        news = self.has_news(["Abs"] if mishap == "missing" else LABELS)
        self.agree(self.command("site", "report", *parts), self.status() if mishap == "none" else 2 - news)


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=12, stateful_step_count=6)
