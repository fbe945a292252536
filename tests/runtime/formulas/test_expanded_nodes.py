"""How a session treats the nodes that it puts in the place of one of onnxruntime's operators."""

import numpy as np
import pytest

import modeleditor as me
import modeleditor_runtime as rt

X = np.cos(np.arange(48, dtype=np.float32)).reshape(2, 3, 8)
WEIGHTS = np.sin(np.arange(192, dtype=np.float32)).reshape(8, 24)


def attention(opset=17, lengths=(3, 2), **attributes):
    model = me.Model(opset)
    x = model.input("x", np.float32, ["batch", "tokens", "width"])
    operators = model.domain("com.microsoft")
    y = operators.Attention(x, WEIGHTS, WEIGHTS[0], np.int32(lengths), num_heads=2, name="mine", **attributes)
    model.output(y, "y")
    return model


@pytest.mark.parametrize("opset", [7, 11, 25])
def test_the_models_opset_changes_nothing(opset, provider, open_session):
    (expected,) = open_session(attention(), provider).run(None, {"x": X})
    np.testing.assert_array_equal(open_session(attention(opset), provider).run(None, {"x": X})[0], expected)


def test_placement_and_errors_name_the_users_node():
    session = rt.InferenceSession(attention(), providers=["cpu"])
    assert {entry.node.split("/")[0] for entry in session.placement()} == {"mine"}
    with pytest.raises(rt.InvalidArgument, match="'mine/"):
        session.run(None, {"x": X[..., :4]})


def test_forcing_the_node_to_the_cpu_forces_all_of_it():
    options = rt.SessionOptions()
    options.add_session_config_entry("session.force_cpu_nodes", "mine")
    with rt.InferenceSession(attention(), options, ["webgpu"]) as session:
        assert {entry.provider for entry in session.placement()} == {"cpu"}


def test_the_editor_infers_named_sizes_and_names_a_mistake():
    assert attention().outputs[0].shape == ("batch", "tokens", 8)
    with pytest.raises(me.ModelError, match=r"'mine'.*qkv_hidden_sizes must be three sizes"):
        attention(qkv_hidden_sizes=[8, 16])


def test_what_a_formula_does_not_cover_is_valid_but_declined():
    model = attention(past_present_share_buffer=1)
    assert model.outputs[0].dtype == np.float32
    with pytest.raises(rt.Unsupported, match="Attention node 'mine': past_present_share_buffer"):
        rt.InferenceSession(model)


def test_a_refusal_lists_every_missing_operator_and_none_that_only_follows_one():
    model = me.Model()
    x, other = model.input("x", np.float32, [2, 3, 8]), model.domain("com.example")
    y = other.Twice(other.Once(other.Twice(x, name="first")))
    y = model.domain("com.microsoft").BiasAdd(y, WEIGHTS[0, :8], x)
    model.output(y, "y", shape=[2, 3, 8])
    with pytest.raises(rt.Unsupported) as refusal:
        rt.InferenceSession(model, providers=["cpu"])
    heading, *lines = str(refusal.value).splitlines()
    assert heading == "no provider computes 3 nodes:"
    assert [line.split(",")[0] for line in lines] == ["  2 com.example.Twice", "  1 com.example.Once"]
    assert "'first'" in lines[0]


def test_the_domain_need_not_be_imported(provider, open_session):
    proto = attention().to_proto()
    (expected,) = open_session(proto, provider).run(None, {"x": X})
    proto.opset_import.remove(next(entry for entry in proto.opset_import if entry.domain))
    np.testing.assert_array_equal(open_session(proto, provider).run(None, {"x": X})[0], expected)


def test_a_stash_type_of_0_is_the_default(provider, open_session):
    def normalised(**attributes):
        model = me.Model(17)
        x = model.input("x", np.float32, X.shape)
        model.output(model.op.LayerNormalization(x, X[0, 0], **attributes), "y")
        return open_session(model, provider).run(None, {"x": X})[0]

    np.testing.assert_array_equal(normalised(stash_type=0), normalised())
