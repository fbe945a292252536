"""The rules that every provider takes from `_operators`, where ONNX forbids what an array library allows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import modeleditor_runtime as rt
from modeleditor_runtime._errors import InvalidArgument
from modeleditor_runtime._interface.node import Node
from modeleditor_runtime._operators import kernels, movement, windows
from modeleditor_runtime._webgpu.tracing.registry import REGISTRY as WEBGPU


def ones(*shape):
    return np.ones(shape, np.float32)


def run(provider, op_type, inputs, attributes):
    """The model declares no shapes, so that the provider is the first to see them."""
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs) if x is not None}
    names = [f"x{index}" if x is not None else "" for index, x in enumerate(inputs)]
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for n, x in feeds.items()
    ]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(
        [helper.make_node(op_type, names, ["y"], **attributes)], "g", declared, [result]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])
    options = rt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(provider != "cpu")))
    with rt.InferenceSession(model.SerializeToString(), options, providers=[provider]) as session:
        return session.run(None, feeds)[0]


IMAGE, FILTERS, HEADS = ones(1, 1, 4), ones(2, 1, 2), ones(1, 1, 2, 2)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Conv", [IMAGE, FILTERS], {"pads": [-1, 0]}, "pads must be 2 numbers of at least 0"),
        ("Conv", [IMAGE, ones(1, 1, 5)], {}, "a window of 5 does not fit"),
        ("Conv", [IMAGE, FILTERS, ones(1, 2)], {}, r"B has shape \[1, 2\]"),
        ("ConvTranspose", [IMAGE, ones(1, 2, 2)], {"pads": [-1, 0]}, "pads must be 2 numbers of at least 0"),
        ("ConvTranspose", [IMAGE, ones(1, 2, 2)], {"output_padding": [-1]}, "output_padding must be"),
        ("ConvTranspose", [IMAGE, ones(1, 2, 2), ones(1, 2)], {}, r"B has shape \[1, 2\]"),
        ("DeformConv", [HEADS, ones(2, 1, 1, 1), ones(1, 2, 2, 2), ones(1, 2)], {}, r"B has shape \[1, 2\]"),
        ("Transpose", [ones(2, 3)], {"perm": [-1, 0]}, "not a permutation"),
        ("Tile", [ones(0, 2), [-1, 1]], {}, "repeats must be 2 numbers of at least 0"),
        ("Attention", [HEADS, HEADS, HEADS, None, None, None, [[2]]], {}, "nonpad_kv_seqlen has shape"),
        ("RotaryEmbedding", [HEADS, ones(4, 1), ones(4, 1), [0, 1]], {}, "position_ids has rank 1"),
        ("RotaryEmbedding", [HEADS, ones(4, 1), ones(5, 1), [[0, 1]]], {}, "sin_cache has shape"),
        ("OneHot", [[0], -1, ones(2)], {}, "depth is negative"),
        ("HannWindow", [-1], {}, "size is negative"),
        ("Softmax", [ones(2)], {"axis": 2**40}, "out of bounds for rank 1"),
    ],
)
def test_what_onnx_forbids_is_named(provider, op_type, inputs, attributes, message):
    with pytest.raises(InvalidArgument, match=message):
        run(provider, op_type, inputs, attributes)


def test_an_empty_auto_pad_is_notset(provider):
    got = run(provider, "Conv", [IMAGE, ones(1, 1, 2)], {"auto_pad": "", "pads": [1, 0]})
    assert_array_equal(got, [[[1, 2, 2, 2]]])


@pytest.mark.parametrize("registry", [kernels.REGISTRY, WEBGPU], ids=["cpu", "webgpu"])
@pytest.mark.parametrize("op_type", ["Conv", "QLinearConv", "ConvTranspose", "MaxPool", "Resize", "LSTM"])
def test_a_kernel_that_hands_its_attributes_on_declines_unknown_ones(registry, op_type):
    node = Node("n", "", op_type, 25, (), ("y",), {"novelty": 1}, (), ())
    assert registry.decline(node) == "attribute 'novelty' is not supported"


def test_a_kernel_that_hands_its_attributes_on_needs_the_required_ones():
    node = Node("n", "", "MaxPool", 25, (), ("y",), {}, (), ())
    assert kernels.REGISTRY.decline(node) == "required attribute 'kernel_shape' is missing"


@pytest.mark.parametrize(("auto_pad", "before", "after"), [("SAME_UPPER", 0, 1), ("SAME_LOWER", 1, 0)])
def test_windows_come_with_auto_pad_worked_out(auto_pad, before, after):
    found = windows.conv_windows((1, 4, 6), (2, 2, 3), auto_pad=auto_pad, group=2, strides=(2,))
    assert (found.before, found.after, found.output) == ((before,), (after,), (3,))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("length", [1, 2, 5])
def test_padding_reads_what_numpy_reads(mode, length):
    sources = movement.padding_sources(np.arange(-11, length + 12), length, mode)
    assert_array_equal(sources, np.pad(np.arange(length), (11, 12), mode))
