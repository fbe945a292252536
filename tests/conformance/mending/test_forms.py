"""Every form gives results within the bounds of the node that it replaces, on generated cases."""

import functools
import os
import random

import onnx
import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor.internal import Survey, all_forms, name_nodes
from modeleditor_conformance._generators import labels, sample
from modeleditor_conformance._mending.original import Runner
from modeleditor_conformance._oracle import expect, judge

SEED = int(os.environ.get("MODELEDITOR_TEST_SEED", 0))
OPERATORS = [label for label in labels() if label[0].isupper() or "." in label]
# For the forms of any operator, so that the quick test need not search all of them.
LIKELY = {
    "axes_from_the_front": "Softmax",
    "computed_weights": "MatMul",
    "empty_result": "Abs",
    "function_body": "HardSwish",
    "indices_in_int64": "Gather",
    "standard_operators": "com.microsoft.BiasGelu",
}


def with_free_sizes(proto):
    """The inputs keep only their ranks, but for vectors of integers, whose length may be a rank."""
    free = onnx.ModelProto()
    free.CopyFrom(proto)
    for value in free.graph.input:
        tensor = value.type.tensor_type
        if len(tensor.shape.dim) > 1 or tensor.elem_type not in (
            onnx.TensorProto.INT64,
            onnx.TensorProto.INT32,
        ):
            for dim in tensor.shape.dim:
                dim.Clear()
    return free


class Drawn:
    def __init__(self, label, seed):
        self.case = case = sample(label, seed, large=False)
        self.model = me.load(with_free_sizes(case.model) if seed % 2 else case.model)
        name_nodes(self.model)
        self.survey = Survey(self.model)
        self.node = [node for node in self.survey.graph if node.op_type == label.rpartition(".")[2]][-1]
        self.patch = self.survey.patch(self.node)

    @functools.cached_property
    def expectation(self):
        return expect(self.case.model, self.case.feeds)

    @functools.cached_property
    def runs(self):
        """A few operators of onnxruntime's need fixed sizes."""
        try:
            Runner(self.model)
        except rt.Unsupported:
            return False
        return True

    def fires(self, form):
        """Whether the form applies. If it does, it must be right."""
        if form not in self.patch.forms() or (patch := self.patch.in_form(form)) is None:
            return False
        if self.expectation.undefined or not self.runs:
            return False
        changed = self.model.copy()
        patch.put(changed, self.node.name)
        changed.check()
        assert changed.opsets.items() >= self.model.opsets.items()
        assert [value.name for value in changed.outputs] == [value.name for value in self.model.outputs]
        judgement = judge(self.expectation, list(Runner(changed).run(self.case.feeds).values()))
        assert judgement.verdict != "wrong", f"{form.name} on {self.case}: {judgement.message}"
        return True


@pytest.mark.parametrize("name", all_forms())
def test_a_form_fires_and_is_equivalent(name):
    form = all_forms()[name]
    operators = sorted(form.operators & set(OPERATORS)) or [LIKELY.get(name, "Gemm")]
    choose = random.Random(f"{SEED}/{name}").choice
    assert any(Drawn(choose(operators), SEED + seed).fires(form) for seed in range(400))


@pytest.mark.slow
@pytest.mark.parametrize("label", OPERATORS)
def test_all_forms_of_an_operator_are_equivalent(label):
    for seed in range(int(os.environ.get("MODELEDITOR_TEST_CASES", 40))):
        drawn = Drawn(label, SEED + seed)
        for form in drawn.patch.forms():
            drawn.fires(form)
