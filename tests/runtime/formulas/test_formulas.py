"""Every operator that a formula defines, on drawn cases: the oracle judges both providers and onnxruntime.

A file `departures_*.py` beside this one lists where onnxruntime's kernel departs from its own documentation:
`DEPARTURES` maps an operator to a function that gives the reason for a case, or None.
"""

import functools
import runpy
from pathlib import Path

import pytest

import modeleditor as me
import modeleditor_runtime as rt
from modeleditor._formulas.registry import formulas
from modeleditor_conformance import _generators
from modeleditor_conformance._oracle import expect, judge

LABELS = {name: f"{domain}.{name}".lstrip(".") for domain, name in sorted(formulas())}
# These have kernels, and are judged in the same way.
LABELS |= {name: f"com.microsoft.{name}" for name in ("DynamicQuantizeLSTM", "MurmurHash3", "Tokenizer")}
DEPARTURES = {
    name: reason
    for path in Path(__file__).parent.glob("departures_*.py")
    for name, reason in runpy.run_path(str(path))["DEPARTURES"].items()
}
each_operator = pytest.mark.parametrize("op_type", LABELS)
each_depth = pytest.mark.parametrize("count", [16, pytest.param(160, marks=pytest.mark.slow)])


@functools.cache
def cases(op_type, count):
    return [_generators.sample(LABELS[op_type], seed, large=False) for seed in range(count)]


def fault(case, outputs, arithmetic="ieee"):
    expected = expect(case.model, case.feeds)
    assert expected.is_witnessed
    judgement = judge(expected, outputs, arithmetic=arithmetic)
    return (
        None if judgement.verdict in ("pass", "unspecified") else f"{judgement.verdict}: {judgement.message}"
    )


def run_in_onnxruntime(ort, session, case):
    node = case.model.graph.node[0]
    if node.op_type != "SparseAttention":
        return session.run(None, case.feeds)
    # This kernel needs each cache's past and present in one buffer.
    binding = session.io_binding()
    values = {name: ort.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in case.feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output(node.output[0])
    for past, present in zip(node.input[3:5], node.output[1:], strict=True):
        binding.bind_ortvalue_output(present, values[past])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def run(model, feeds, provider):
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with rt.InferenceSession(model, options, [provider]) as session:
        return session.run(None, feeds)


@each_depth
@each_operator
def test_the_cpu_gives_the_witnesses_results_in_the_inferred_shapes(op_type, count):
    for seed, case in enumerate(cases(op_type, count)):
        outputs = run(case.model, case.feeds, "cpu")
        assert not fault(case, outputs), seed
        assert not expect(case.model, case.feeds).is_refused, seed
        for value, found in zip(me.load(case.model).outputs, outputs, strict=True):
            sizes = zip(value.shape, found.shape, strict=True)
            assert all(size == made for size, made in sizes if isinstance(size, int)), seed


@each_depth
@pytest.mark.parametrize("op_type", ["MoE", "QMoE"])
def test_the_compiled_experts_give_them_before_and_after_keeping_their_scales(op_type, count):
    for seed, case in enumerate(cases(op_type, count)[::2]):
        with rt.InferenceSession(case.model, providers=[("cpu", {"compiled_kernels": "always"})]) as session:
            assert [entry.op_type for entry in session.placement()] == [op_type]
            for _ in range(3):
                assert not fault(case, session.run(None, case.feeds)), 2 * seed


@each_depth
@pytest.mark.parametrize("op_type", sorted(LABELS.keys() - {"MurmurHash3", "Tokenizer"}))  # for text
def test_webgpu_gives_them_with_no_fallback(op_type, count):
    for seed, case in enumerate(cases(op_type, count)[::4]):
        if not any(getattr(x, "dtype", None) in ("float64", object) for x in case.feeds.values()):
            assert not fault(case, run(case.model, case.feeds, "webgpu"), "wgsl"), 4 * seed


@each_depth
@each_operator
def test_onnxruntime_gives_them_too(op_type, count):
    ort = pytest.importorskip("onnxruntime")
    kernels = ort.capi._pybind_state.get_all_opkernel_def()
    if not any(
        (f"{kernel.domain}.{kernel.op_name}".lstrip("."), kernel.provider)
        == (LABELS[op_type], "CPUExecutionProvider")
        for kernel in kernels
    ):
        pytest.skip("its CPU provider has no kernel")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    compared = 0
    for seed, case in enumerate(cases(op_type, count)):
        if op_type in DEPARTURES and DEPARTURES[op_type](case):
            continue
        if any(value.dtype.name == "bfloat16" for value in me.load(case.model).outputs):
            continue  # which NumPy cannot pass to it
        try:
            session = ort.InferenceSession(case.model.SerializeToString(), options, ["CPUExecutionProvider"])
        except ort.capi.onnxruntime_pybind11_state.NotImplemented:  # for these types
            continue
        assert not fault(case, run_in_onnxruntime(ort, session, case)), seed
        compared += 1
    assert compared >= count // 8
