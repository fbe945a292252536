"""ONNX's node test models and published models: round trips, inference and conversion."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message
from numpy.testing import assert_allclose

import modeleditor as me
from modeleditor._files.loading import read_ir
from modeleditor._graph.schemas import find_schema
from modeleditor._graph.specs import UNKNOWN, conflicts, set_spec, spec_of
from modeleditor._graph.storage import as_tensor
from modeleditor._inference.engine import infer_graph

ROOT = Path(__file__).parents[2]
PUBLISHED = [
    ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
]
node_cases = runpy.run_path(str(ROOT / "tests/runtime/node_cases.py"))


@pytest.fixture(scope="module")
def cases():
    return node_cases["load_cases"]()


def meaning(message):
    """Every field of a proto, apart from how a tensor's numbers are encoded and the order of value_info."""
    fields = {}
    for field, content in message.ListFields():
        if isinstance(content, Message):
            fields[field.name] = meaning(content)
        elif field.message_type is not None:
            fields[field.name] = [meaning(item) for item in content]
        elif content or field.name == "dim_value":
            fields[field.name] = content if isinstance(content, bytes) else repr(content)
    if isinstance(message, onnx.TensorProto) and message.data_type != onnx.TensorProto.STRING:
        fields = {name: content for name, content in fields.items() if not name.endswith("_data")}
        fields["data"] = onnx.numpy_helper.to_array(message).tobytes()
    if "value_info" in fields:
        fields["value_info"] = {info["name"]: info for info in fields["value_info"]}
    return {name: content for name, content in fields.items() if content != {} or name == "shape"}


def test_node_models_lose_nothing(cases):
    changed = [name for name, proto, *_ in cases if meaning(me.load(proto).to_proto()) != meaning(proto)]
    assert len(cases) > 2000 and not changed


def test_rare_fields_are_kept(tmp_path):
    proto = onnx.parser.parse_model("""
        <ir_version: 11, opset_import: ["": 21, "local": 1], producer_name: "p", producer_version: "1",
         domain: "d", model_version: 7, doc_string: "doc", metadata_props: ["k": "v"]>
        g (float[n, 2] x, float[2] w) => (float[n, 2] y)
        <float[2] w = {1, 2}, float scale = {0.5}, float[n, 2] s>
        { s = Mul(x, w)  y = local.Leaky <slope = 0.5> (s) }
        <domain: "local", opset_import: ["": 21], doc_string: "function">
        Leaky <slope, unused: int = 3> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
    """)
    graph, node = proto.graph, proto.graph.node[0]
    graph.doc_string = node.doc_string = graph.input[0].doc_string = graph.initializer[1].doc_string = "doc"
    graph.input[0].type.denotation = "TENSOR"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    for holder in (graph, node, graph.value_info[0], graph.initializer[0], proto.functions[0]):
        holder.metadata_props.add(key="k", value="v")
    graph.quantization_annotation.add(tensor_name="s").quant_parameter_tensor_names.add(
        key="SCALE", value="scale"
    )
    sparse = onnx.helper.make_sparse_tensor(
        *map(onnx.numpy_helper.from_array, (np.ones(1), np.array([2]))), [4]
    )
    graph.node.append(onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    graph.node.append(onnx.helper.make_node("Blob", ["x", ""], ["", "o"], domain="local", data=b"\xff\0"))
    proto.configuration.add(name="pair", num_devices=2)
    node.device_configurations.add(configuration_id="pair").sharding_spec.add(tensor_name="x", device=[0, 1])
    proto.training_info.add().update_binding.add(key="w", value="s")
    model = me.load(proto)
    model.copy().save(tmp_path / "m.onnx")
    assert meaning(onnx.load(tmp_path / "m.onnx")) == meaning(proto)
    model.rename("scale", "step")
    model.rename("x", "features")
    model.prune()
    edited = model.to_proto().graph
    assert (
        edited.quantization_annotation[0].quant_parameter_tensor_names[0].value
        == edited.initializer[1].name
        == "step"
    )
    assert edited.node[0].device_configurations[0].sharding_spec[0].tensor_name == "features"


def test_inference_agrees_with_the_node_models(cases):
    """Their inputs are made constants, so that the rules that read elements are reached too."""
    for name, proto, data_sets, *_ in cases:
        model = read_ir(proto)
        expected = {value: spec_of(value) for value in model.graph.outputs if value.producer()}
        for value in expected:
            set_spec(value, UNKNOWN)
        for value, data in zip(model.graph.inputs, data_sets[0][0], strict=False):
            if spec_of(value).is_tensor:
                value.const_value = as_tensor(node_cases["plain"](data))
        model.graph.inputs.clear()
        infer_graph(model.graph, model.opset_imports, model.functions)
        for value, spec in expected.items():
            assert value.type is not None and not conflicts(spec_of(value), spec), name


@pytest.mark.slow
def test_converted_node_models_give_the_same_results(cases, run):
    """Down to an old opset and up again, wherever onnxruntime has the kernels."""
    compared, wrong, seen = 0, [], set()
    for name, proto, data_sets, rtol, atol in cases:
        # Random results cannot be compared, and onnxruntime's kernel leaves out the epsilon of the last one.
        if any(word in name for word in ("expanded", "training", "bernoulli", "mvn_zero_variance")):
            continue
        inputs, expected = ([node_cases["plain"](item) for item in items] for items in data_sets[0])
        for target in (7, 10, 12, 17):
            model = me.load(proto)
            feeds = dict(zip([value.name for value in model.inputs], inputs, strict=False))
            for value in model.inputs[1:]:
                if isinstance(value.type, me.TensorType):
                    model.replace(value, feeds.pop(value.name))
                    model.remove_input(value)
            for opset in (target, 23):
                try:
                    model.convert_opset(opset)
                except me.ModelError:
                    break
                converted = model.to_proto()
                try:
                    onnx.checker.check_model(converted, full_check=True)
                except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
                    wrong.append((name, target, opset, str(error)))
                # Several routes end at the same nodes in the same versions.
                schemas = [find_schema(node.op_type, node.domain, opset) for node in converted.graph.node]
                key = (name, converted.graph.SerializeToString(), *(s and s.since_version for s in schemas))
                if hash(key) in seen:
                    continue
                seen.add(hash(key))
                try:
                    found = run(converted, checked=False, **feeds)
                except Exception:
                    continue
                compared += 1
                try:
                    node_cases["assert_matches"](found, expected, rtol, max(atol, 1e-5))
                except AssertionError:
                    if agrees_unconverted(run, proto, inputs, found):
                        continue
                    wrong.append((name, target, opset))
    assert not wrong, "\n".join(map(str, wrong))
    assert compared > 1500


def agrees_unconverted(run, proto, inputs, found):
    """Where onnxruntime misses a case as it stands, the conversion only has to change nothing."""
    try:
        feeds = dict(zip([info.name for info in proto.graph.input], inputs, strict=False))
        node_cases["assert_matches"](found, run(proto, checked=False, **feeds), 1e-3, 1e-5)
    except Exception:
        return False
    return True


def download(repository, file):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, file)


@pytest.mark.slow
@pytest.mark.parametrize(("repository", "file"), PUBLISHED)
def test_published_models_lose_nothing(tmp_path, repository, file):
    path = download(repository, file)
    model = me.load(path)
    model.save(tmp_path / "m.onnx")
    assert meaning(onnx.load(tmp_path / "m.onnx")) == meaning(onnx.load(path))
    assert all(value.type is not None for value in model.find_values())
    if "Kokoro" not in repository:  # ONNX's checker refuses the rank of its STFT's signal
        model.check()


@pytest.mark.slow
def test_minilm_keeps_its_embeddings_through_edits(run):
    model = me.load(download(*PUBLISHED[0]))
    ids = np.arange(100, 114).reshape(2, 7)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    (expected,) = run(model, **feeds)
    model.convert_opset(21)
    x = "x"
    erf = me.Pattern("Erf", me.Pattern("Div", x, 2**0.5))
    for found in model.match(me.Pattern("Mul", me.Pattern("Mul", x, me.Pattern("Add", erf, 1)), 0.5)):
        model.replace(found.node, model.op.Gelu(found[x]))
    model.prune()
    assert len(model.find("Gelu")) == 6 and not model.find("Erf")
    model.fix_dimension("batch_size", 2)
    model.fix_dimension("sequence_length", 7)
    assert all(isinstance(size, int) for value in model.find_values() for size in value.shape)
    assert_allclose(run(model, **feeds)[0], expected, atol=1e-5)
    model.convert_opset(13)
    assert_allclose(run(model, **feeds)[0], expected, atol=1e-5)


@pytest.mark.slow
def test_the_pooling_example(tmp_path, monkeypatch):
    for module in ("huggingface_hub", "onnxruntime", "tokenizers"):
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples/minilm_pooling.py"))
    assert_allclose(example["embeddings"], example["expected"], atol=1e-6)
    onnx.checker.check_model(tmp_path / "minilm_pooled.onnx", full_check=True)


@pytest.mark.slow
def test_three_gibibytes(tmp_path, open_session):
    import psutil

    size, path = 8192, tmp_path / "big.onnx"
    model = me.Model()
    value = model.input("x", np.float32, ["batch", size])
    for layer in range(12):
        weight = np.zeros((size, size), np.float32)
        weight[np.arange(size), np.arange(1, size + 1) % size] = 2
        value = model.op.MatMul(value, model.initializer(weight, f"w{layer}"), name=f"layer{layer}")
    model.output(value, "y")
    with pytest.raises(me.ModelError, match="2 GB"):
        model.to_proto()
    model.save(path)
    assert Path(f"{path}.data").stat().st_size == 3 * 2**30

    before = psutil.Process().memory_info().rss
    loaded = me.load(path)
    loaded.insert_after(loaded.node("layer1"), lambda v: v + 1)
    loaded.convert_opset(21)
    loaded.check()
    part = loaded.extract(outputs=[loaded.node("layer9").output])
    assert psutil.Process().memory_info().rss - before < 200 * 2**20
    del model, value, weight

    x = np.arange(size, dtype=np.float32)[None]
    assert_allclose(open_session(part).run(None, {"x": x})[0], np.roll(4 * x + 1, 10) * 2**8)
    loaded.save(path)
    onnx.checker.check_model(path)
    assert_allclose(open_session(path).run(None, {"x": x})[0], np.roll(4 * x + 1, 12) * 2**10)
    Path(f"{path}.data").unlink()
