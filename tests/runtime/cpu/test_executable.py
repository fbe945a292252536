import gc
import weakref

import numpy as np
import pytest

from modeleditor_runtime._cpu.executable import CpuExecutable
from modeleditor_runtime._cpu.fast.site import Resources
from modeleditor_runtime._cpu.provider import CpuProvider
from modeleditor_runtime._cpu.steps import Bound
from modeleditor_runtime._errors import Fail, InvalidArgument, OutOfMemory
from modeleditor_runtime._interface.provider import Partition, RunContext


def compile_nodes(nodes, outputs, constants=None, inputs=("x",), **details):
    return CpuProvider({}).compile(
        Partition("p", tuple(nodes), inputs, tuple(outputs), constants or {}, **details)
    )


def run_recording(executable, *inputs):
    executed = []
    outputs = executable.run(inputs, (), RunContext(record=lambda node, *_: executed.append(node.op_type)))
    return outputs, executed


def test_outputs_share_memory_with_nothing(make_node):
    x, weight = np.ones((2, 3)), np.ones(3)
    nodes = [
        make_node("Identity", ["x"], ["same"]),
        make_node("Transpose", ["x"], ["view"]),
        make_node("Identity", ["w"], ["weight"]),
        make_node("Neg", ["x"], ["fresh"]),
        make_node("Flatten", ["fresh"], ["twin"]),
    ]
    executable = compile_nodes(nodes, [node.outputs[0] for node in nodes], {"w": weight})
    arrays = [x, weight, *executable.run([x], (), RunContext())]
    for index, array in enumerate(arrays):
        assert array.flags.writeable and array.flags.c_contiguous
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


def test_a_value_is_released_after_its_last_use(make_node):
    made = []

    def kernel(x):
        alive = sum(reference() is not None for reference in made)
        result = np.array([max(x[0], alive)])
        made.append(weakref.ref(result))
        return result

    nodes = tuple(make_node("Neg", [f"v{index}"], [f"v{index + 1}"]) for index in range(5))
    executable = CpuExecutable(
        Partition("p", nodes, ("v0",), ("v5",), {}), [Bound(kernel)] * 5, Resources(1, True)
    )
    assert executable.run([np.array([0])], (), RunContext()) == [1]


@pytest.fixture
def counting_non_zeros(make_node):
    nodes = [
        make_node("NonZero", ["x"], ["places"]),
        make_node("Shape", ["places"], ["shape"], shape_arithmetic=True),
        make_node("Neg", ["shape"], ["y"], shape_arithmetic=True),
    ]
    return compile_nodes(nodes, ["y"])


def test_shape_arithmetic_runs_once_for_each_signature(counting_non_zeros):
    for length, is_computed in ((3, True), (3, False), (4, True), (3, False)):
        (y,), executed = run_recording(counting_non_zeros, np.ones(length))
        assert (y.tolist(), "Neg" in executed) == ([-1, -length], is_computed)
        y[:] = 0


def test_a_data_dependent_shape_is_not_taken_from_memory(counting_non_zeros):
    for x in ([1, 1, 0], [1, 0, 0], [0, 1, 1]):
        assert run_recording(counting_non_zeros, np.array(x))[0][0].tolist() == [-1, -sum(x)]


def test_old_signatures_are_forgotten(counting_non_zeros):
    for length in range(1, 100):
        run_recording(counting_non_zeros, np.ones(length))
    assert "Neg" in run_recording(counting_non_zeros, np.ones(1))[1]


def test_the_values_of_shape_inputs_belong_to_the_signature(make_node):
    nodes = [make_node("Neg", ["x"], ["y"], shape_arithmetic=True)]
    executable = compile_nodes(nodes, ["y"], shape_inputs=frozenset("x"))
    assert [executable.run([np.array([n])], (), RunContext()) for n in (2, 5)] == [[-2], [-5]]


def test_a_run_can_be_stopped_between_nodes(counting_non_zeros):
    answers = iter([False, True])
    with pytest.raises(Fail, match="stopped"):
        counting_non_zeros.run([np.ones(2)], (), RunContext(should_stop=lambda: next(answers)))


@pytest.mark.filterwarnings("error")
def test_numpy_does_not_warn(make_node):
    executable = compile_nodes([make_node("Log", ["x"], ["y"])], ["y"])
    assert executable.run([np.zeros(1)], (), RunContext()) == [-np.inf]


@pytest.mark.parametrize("op", ["Expand", "Tile"])
def test_an_absurd_size_is_an_error_of_the_runtime(make_node, op):
    executable = compile_nodes([make_node(op, ["x", "size"], ["y"])], ["y"], {"size": np.array([1 << 55])})
    with pytest.raises(OutOfMemory):
        executable.run([np.zeros(1)], (), RunContext())


def test_weights_are_let_go_without_the_garbage_collector(make_node, normal):
    weight = normal(1024, 1024)
    executable = compile_nodes([make_node("MatMul", ["x", "w"], ["y"])], ["y"], {"w": weight})
    executable.run([normal(8, 1024)], (), RunContext())
    reference = weakref.ref(weight)
    gc.disable()
    try:
        del executable, weight
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("options", [{"threads": -1}, {"compiled_kernels": "yes"}, {"pack_weights": 2}])
def test_bad_options_are_named(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        CpuProvider(options)
