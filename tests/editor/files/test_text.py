"""ONNX's text formats, and the text inside a model."""

import re

import numpy as np
import onnx
import pytest

import modeleditor as me

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")

EXTENSIONS = [".onnxtxt", ".onnxtext", ".txtpb", ".textproto", ".prototxt", ".pbtxt", ".json", ".onnxjson"]


def sample():
    model = me.Model(opset=21)
    weight = np.random.default_rng(0).standard_normal(300).astype(np.float32)
    y = model.op.LeakyRelu(model.input("entrée/0", np.float32, ["n", 1]) * weight, alpha=1 / 3)
    model.output(y, "y")
    return model


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_text_formats_go_by_extension(tmp_path, extension, data):
    ours, theirs = tmp_path / f"ours{extension}", tmp_path / f"theirs{extension}"
    for _ in range(2):
        sample().save(ours, external_data=data)
    assert len(list(tmp_path.iterdir())) == 1 + data
    assert not me.diff(me.load(onnx.load(ours)), sample())
    onnx.save(sample().to_proto(), theirs)
    assert not me.diff(me.load(theirs), sample())
    theirs.write_text(theirs.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert not me.diff(me.load(theirs), sample())


@pytest.mark.parametrize("extension", [".onnxtxt", ".txtpb", ".json"])
def test_bad_text_names_the_cause(tmp_path, extension):
    sample().save(path := tmp_path / f"m{extension}")
    text = path.read_text("utf-8")
    for content, cause in ((text[:60].encode(), "not a model in ONNX's"), (text.encode("utf-16"), "UTF-8")):
        path.write_bytes(content)
        with pytest.raises(me.ModelFileError, match=cause):
            me.load(path)


def test_a_binary_model_loads_under_any_name(tmp_path):
    (tmp_path / "m.json").write_bytes(sample().to_proto().SerializeToString())
    assert not me.diff(me.load(tmp_path / "m.json"), sample())


def test_what_onnx_syntax_cannot_hold_is_not_dropped_in_silence(tmp_path):
    model = sample()
    model.nodes[0].metadata["origin"] = "layer 1"
    with pytest.warns(UserWarning, match="metadata_props"):
        model.save(tmp_path / "m.onnxtxt")
    model.output(model.op.Neg(model.sparse_initializer([1.0], [2], [4], "s")), "z")
    with pytest.raises(me.ModelFileError, match="sparse_initializer"):
        model.save(tmp_path / "m.onnxtxt")
    model.save(tmp_path / "m.json")
    assert me.load(tmp_path / "m.json").to_proto() == model.to_proto()


def with_every_string():
    proto = onnx.parser.parse_model("""
        <ir_version: 11, opset_import: ["": 21, "domain_Q": 1], producer_name: "producer_Q",
         producer_version: "version_Q", domain: "owner_Q", metadata_props: ["key_Q": "entry_Q"]>
        graph_Q (float[size_Q] input_Q) => (float[size_Q] output_Q) <float[1] weight_Q = {1}> {
            [node_Q] inner_Q = domain_Q.function_Q:overload_Q<attribute_Q = 1.0>(input_Q)
            tensor_Q = Constant<value = float[1] constant_Q {1}>()
            output_Q = Sum(inner_Q, weight_Q, tensor_Q)
        }
        <domain: "domain_Q", overload: "overload_Q", opset_import: ["": 21]>
        function_Q <attribute_Q> (formal_Q) => (result_Q) {
            result_Q = Elu<alpha: float = @attribute_Q>(formal_Q)
        }""")
    graph, node = proto.graph, proto.graph.node[0]
    for holder in (proto, graph, node, graph.input[0], graph.initializer[0], proto.functions[0]):
        holder.doc_string = "text_Q"
        holder.metadata_props.add(key="note_Q", value="remark_Q")
    node.attribute[0].doc_string = graph.input[0].type.denotation = "text_Q"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "text_Q"
    annotation = graph.quantization_annotation.add(tensor_name="inner_Q")
    annotation.quant_parameter_tensor_names.add(key="scale_Q", value="weight_Q")
    proto.configuration.add(name="devices_Q", num_devices=1, device=["device_Q"])
    node.device_configurations.add(configuration_id="devices_Q")
    return proto.SerializeToString()


def test_each_string_in_latin_1_loads_and_saves_or_is_named():
    data, refused = with_every_string(), set()
    damages = [
        (m[0], data[: m.end() - 1] + b"\xe9" + data[m.end() :]) for m in re.finditer(rb"[a-z]+_Q", data)
    ]
    damages += [(word, data.replace(word, word[:-1] + b"\xe9")) for word in dict(damages)]
    for word, damaged in damages:
        try:
            model = me.load(damaged)
        except me.ModelFileError as error:
            assert "not UTF-8" in str(error) and r"\xe9" in str(error)
            refused.add(word)
        except me.ModelError as error:
            assert word.decode() in str(error)  # its other mentions now lead nowhere
        else:
            assert b"\xe9" not in model.to_proto().SerializeToString() and repr(model)
    assert {b"node_Q", b"weight_Q", b"size_Q"} <= refused
    assert not refused & {b"text_Q", b"producer_Q", b"remark_Q"}
