"""A default run reaches the compiled CPU kernels and both families of WebGPU kernels."""

import onnx.parser
import pytest

from modeleditor_conformance import Variation
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_conformance._targets.backends.runtime import RuntimeBackend

MODEL = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 21]> g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }'
)
BOTH = Variation(compiled_kernels="always", kernel_family="hardware")


def test_every_choice_is_drawn():
    variations = [draw(Origin(0, "MatMul", index, False)).trial.variation for index in range(20)]
    assert {variation.compiled_kernels for variation in variations} == {"auto", "always"}
    assert {variation.kernel_family for variation in variations} == {"auto", "software", "hardware"}


@pytest.mark.parametrize(
    ("provider", "brackets", "options"),
    [
        ("cpu", {}, {"compiled_kernels": "always"}),
        ("cpu", {"compiled_kernels": "never"}, {"compiled_kernels": "never"}),
        ("webgpu", {}, {"kernel_family": "hardware"}),
        ("webgpu", {"kernel_family": "auto"}, {"kernel_family": "auto"}),
    ],
)
def test_a_provider_takes_its_own_choice_unless_the_brackets_make_it(
    provider, brackets, options, monkeypatch
):
    monkeypatch.delenv("MODELEDITOR_TARGET_THREADS", raising=False)
    backend = RuntimeBackend(provider, brackets)
    applied = backend.applicable(MODEL, BOTH)
    assert applied.changes() == ({} if brackets else options)
    assert backend.providers(applied) == [(provider, options)]
    assert repr(options) in backend.script(MODEL, applied).opening[-1]
