"""Generated cases are valid, repeatable and shrinkable, and there is a generator for every operator."""

import numpy as np
import onnx
import pytest
from hypothesis import Phase, find, given, settings

import modeleditor_runtime as rt
from modeleditor._graph.contrib import contrib_schemas
from modeleditor_conformance._generators import cases, labels, sample
from modeleditor_conformance._generators.assembly import assemble
from modeleditor_conformance._generators.choices import Emphasis
from modeleditor_conformance._generators.registry import find_generator

RANDOM_OPERATORS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# onnxruntime keeps this operator of its own in the default domain, where ONNX's checker does not know it.
UNKNOWN_TO_THE_CHECKER = "SimplifiedLayerNormalization"


def label_of(domain, op_type):
    return f"{domain}.{op_type}" if domain else op_type


def assert_fits(value, declared, symbols):
    if not declared.type.HasField("tensor_type"):
        return
    tensor_type = declared.type.tensor_type
    assert value.dtype == onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
    assert value.ndim == len(tensor_type.shape.dim)
    for size, dim in zip(value.shape, tensor_type.shape.dim, strict=True):
        if dim.HasField("dim_value"):
            assert size == dim.dim_value
        elif dim.dim_param:
            assert size == symbols.setdefault(dim.dim_param, size)


def assert_valid(case):
    if case.label != UNKNOWN_TO_THE_CHECKER:
        onnx.checker.check_model(case.model, full_check=True)
    graph = case.model.graph
    assert graph.output
    session = rt.InferenceSession(case.model, providers=["cpu"])
    for feeds in filter(lambda feeds: feeds is not None, (case.warmup_feeds, case.feeds)):
        values = [*(feeds[declared.name] for declared in graph.input), *session.run(None, feeds)]
        symbols = {}
        for value, declared in zip(values, [*graph.input, *graph.output], strict=True):
            assert_fits(value, declared, symbols)


@pytest.mark.parametrize("label", labels())
def test_cases_pass_the_checker_and_run(label):
    generator = find_generator(label)
    assert_valid(assemble(generator, lambda count: 0, Emphasis()))
    assert_valid(assemble(generator, lambda count: count - 1, Emphasis()))
    for seed in range(5):
        assert_valid(sample(label, seed, large=False))


@pytest.mark.slow
@pytest.mark.parametrize("label", labels())
def test_many_cases_pass_the_checker_and_run(label):
    for seed in range(5, 200):
        assert_valid(sample(label, seed))


def test_every_deterministic_operator_has_a_generator():
    standard = {
        label_of(schema.domain, schema.name)
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain in ("", "ai.onnx.ml", "ai.onnx.preview.training") and schema.name != "Gradient"
    }
    contributed = {label_of(*key) for key in contrib_schemas()} - {"com.microsoft.EPContext"}
    drawn = {label for label in labels() if find_generator(label).op_type}
    assert drawn == (standard - RANDOM_OPERATORS) | contributed


@pytest.mark.parametrize("label", ["Pad", "Resize", "Scan", "ai.onnx.ml.LabelEncoder"])
def test_every_version_is_drawn(label):
    generator = find_generator(label)
    versions = {
        schema.since_version
        for schema in onnx.defs.get_all_schemas_with_history()
        if (schema.domain, schema.name) == (generator.domain, generator.op_type)
    }
    if not generator.domain:
        versions -= set(sorted(version for version in versions if version <= 7)[:-1])
    features = set().union(*(sample(label, seed, large=False).features for seed in range(80)))
    assert {feature for feature in features if feature.startswith("version:")} == {
        f"version:{version}" for version in versions
    }


def test_only_new_operator_versions_get_the_newest_opset():
    assert max(sample("Relu", seed, large=False).opset for seed in range(40)) == 26
    assert sample("Log1p", 0, large=False).opset == 29


def test_the_ir_version_is_the_lowest_that_serves():
    models = {case.opset: case.model for case in (sample("Add", seed, large=False) for seed in range(40))}
    assert {opset: models[opset].ir_version for opset in (7, 13, 14)} == {7: 4, 13: 7, 14: 7}


def test_operands_are_fed_or_stored_but_never_all_stored():
    drawn = [sample("Add", seed, large=False) for seed in range(60)]
    fed = {tuple(name in case.feeds for name in case.model.graph.node[0].input) for case in drawn}
    assert fed == {(True, True), (True, False), (False, True)}


@pytest.mark.parametrize("label", ["Conv", "graph", "fusion:attention", "Loop"])
def test_a_seed_fixes_the_case(label):
    first, second = sample(label, 3), sample(label, 3)
    assert first.model == second.model
    np.testing.assert_equal(first.feeds, second.feeds)


def test_an_unknown_label_names_the_nearest():
    with pytest.raises(ValueError, match=r"no generator for 'Matmul'.*MatMul"):
        cases("Matmul")


@pytest.mark.parametrize("label", ["Relu", "Conv", "graph"])
def test_a_few_hypothesis_examples_are_varied(label):
    shapes = set()

    @settings(max_examples=8)
    @given(cases(label, large=False))
    def record(case):
        assert_valid(case)
        shapes.add(case.feeds["x0"].shape)

    record()
    assert len(shapes) >= 5


def smallest(label, condition):
    return find(
        cases(label, large=False),
        condition,
        settings=settings(max_examples=500, phases=[Phase.generate, Phase.shrink]),
    )


def test_a_graph_shrinks_to_the_node_that_matters():
    case = smallest("graph", lambda case: any(node.op_type == "MatMul" for node in case.model.graph.node))
    assert [node.op_type for node in case.model.graph.node] == ["MatMul"]
    assert sum(array.size for array in case.feeds.values()) <= 2


def test_shapes_attributes_and_values_shrink_together():
    case = smallest("Conv", lambda case: "strided:SAME_LOWER" in case.features)
    assert {attribute.name for attribute in case.model.graph.node[0].attribute} == {"auto_pad", "strides"}
    assert [array.ravel().tolist() for array in case.feeds.values()] == [[1.0], [1.0]]
